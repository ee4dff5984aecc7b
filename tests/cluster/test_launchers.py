"""Hydra, Open MPI's mpirun, srun and torchrun: joining, signals, threads and leaving."""

import os
import signal
import sys
from pathlib import Path

import pytest
import typer
from support import ISOLATED, forked_ranks, run, torchrun

import gramstep as gs
from gramstep.cli import app

OPEN_MPI = ["env", "MPI4PY_LIBMPI=libmpi.so.40"]
LAUNCHERS = {
    "Hydra": ["mpiexec", "-n", 2],
    "Open MPI": [*OPEN_MPI, "mpirun.openmpi", "-n", 2],
    "srun": ["srun", "--mpi=pmi2", "--disable-status", "-n", 2],
    "torchrun": [*ISOLATED, "torchrun", "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--no-python", "--"],
}
TRAIN = ["train", "clicks/", "-o", "model"]
ENDLESS = [*TRAIN, "--epochs", 10**7, "--checkpoint", "clicks-state"]
MAIN = "from gramstep.cli import main; main()"
STUCK_AFTER_A_SLOW_STEP = f"""
import time
from gramstep.solvers.newton.solver import Newton
def step(self, state, step=Newton.step):
    if state.steps:
        print("stuck", flush=True)
    time.sleep(600 if state.steps else 1)
    return step(self, state)
Newton.step = step
{MAIN}
"""


@pytest.mark.parametrize("launcher", [["mpiexec", "-pmi-port"], ["mpiexec.gforker"]], ids=" ".join)
def test_mpichs_other_ways_to_start(launcher):
    done = run(*launcher, "-n", 2, "gramstep", *TRAIN)
    assert done.returncode == 0, done.stderr
    assert gs.load("model").result_.plan.ranks == 2


@pytest.mark.parametrize("launcher", [["mpirun.openmpi"], [*OPEN_MPI, "mpiexec"]], ids=["Open MPI's", "Hydra"])
def test_the_launcher_of_another_mpi_trains_nothing(launcher):
    done = run(*launcher, "-n", 2, "gramstep", *TRAIN)
    assert done.returncode != 0
    assert not Path("model").exists()


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_signals_write_checkpoints(launcher, stop, start):
    job = start(*LAUNCHERS[launcher], "gramstep", *ENDLESS, "--checkpoint-every", "inf").until_fitting()
    (job.ranks[1] if launcher == "torchrun" else job.launcher).send_signal(signal.SIGUSR1)
    job.until(job.manifest.exists)
    assert len(job.running_ranks()) == 2
    job.manifest.unlink()
    if (launcher, stop) == ("srun", signal.SIGTERM):
        run("scancel", "--me")
    else:
        os.killpg(job.launcher.pid, stop)
    job.until_ended()
    assert job.manifest.exists(), job.output


def test_ctrl_c_in_a_long_step_under_open_mpi_keeps_the_steps_before(start):
    train = [*TRAIN, "--solver", "newton", "--checkpoint", "clicks-state"]
    job = start(*LAUNCHERS["Open MPI"], sys.executable, "-c", STUCK_AFTER_A_SLOW_STEP, *train).until_fitting()
    job.until(lambda: job.output.count("stuck") == 2)
    os.killpg(job.launcher.pid, signal.SIGINT)
    job.until_ended()
    done = run(*LAUNCHERS["Open MPI"], "gramstep", *train)
    assert (done.returncode, done.stderr.count("resuming from step 1")) == (0, 1), done.stderr


def test_ranks_write_and_stop_when_sigusr1_kills_torchrun(start):
    job = start(*LAUNCHERS["torchrun"], "gramstep", *ENDLESS).until_fitting()
    job.launcher.send_signal(signal.SIGUSR1)
    job.until_ended()
    assert job.manifest.exists()
    assert "run the same fit again" in job.output


def test_torchrun_passes_on_every_flag():
    from torch.distributed.run import parse_args

    commands = typer.main.get_command(app).commands.values()
    flags = sorted({flag for command in commands for option in command.params for flag in option.opts})
    assert parse_args(["--no-python", "--", "gramstep", *flags]).training_script_args == flags
    flags.remove("--s")
    assert "-s" in flags
    assert parse_args(["--no-python", "gramstep", *flags]).training_script_args == flags


@pytest.mark.parametrize(("given", "threads"), [({}, 4), ({"OMP_NUM_THREADS": "1"}, 1)])
def test_torchrun_leaves_no_core_idle_unless_told(given, threads):
    eight_cores = (
        "import os, gramstep.core.system as s; os.sched_getaffinity = lambda _: range(8); s.cpu_quota = lambda: 8"
    )
    program = f"{eight_cores}\ntry:\n    {MAIN}\nfinally:\n    import pyarrow; print(f'arrow={{pyarrow.cpu_count()}}')"
    done = torchrun(2, "--no-python", sys.executable, "-c", program, *TRAIN, "-s", 2, env=given)
    assert done.stdout.count(f"arrow={threads}") == 2, done.stdout + done.stderr
    assert gs.load("model").result_.plan.threads == threads


@pytest.mark.parametrize("owner", ["gramstep", "program"])
def test_gloos_threads_end_before_the_interpreter(owner):
    done = forked_ranks(3, ["torch.distributed"], Path(__file__).with_name("leave_gloo.py"), owner)
    assert (done.returncode, done.stdout.count("0 threads left")) == (0, 3), done.stdout + done.stderr
