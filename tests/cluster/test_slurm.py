"""The manual's script, and the shell of `srun --pty`."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from support import ISOLATED, coefficients, run

import gramstep as gs

MANUAL = Path(__file__).parents[2] / "docs" / "clusters.md"
SCRIPT = re.search(r"```bash\n(#!/bin/bash\n#SBATCH.*?)```", MANUAL.read_text(), re.DOTALL)[1]
SBATCH = ["sbatch", "--wait", "--output", "log", "--open-mode", "append"]
TRAIN = "gramstep train clicks/ -o"


def ranks_of(model):
    return gs.load(model).result_.plan.ranks


@pytest.fixture
def script(mpi, monkeypatch):
    if mpi != "pmi2":
        monkeypatch.setenv("SLURM_MPI_TYPE", mpi)
    Path("job.sh").write_text(SCRIPT)
    return Path("job.sh")


def test_the_manuals_script_gives_the_model_of_one_process(script, mpi, case, start):
    job = start(*SBATCH, script)
    assert job.until_ended() == 0, job.output
    assert ("Open MPI" if mpi == "pmix" else "MPICH") in job.output
    assert "8 rank(s) running" in job.output
    assert ranks_of("model.safetensors") == 8
    alone = gs.LogisticRegression().fit(case.X, case.y)
    assert_allclose(coefficients(gs.load("model.safetensors")), coefficients(alone), atol=1e-7)


def test_the_manuals_script_answers_signals_resumes_and_ends_with_a_killed_rank(script, start):
    script.write_text(SCRIPT.replace("$launch gramstep doctor\n", "").rstrip() + " --epochs 10000000\n")
    submit = [*SBATCH, "--nodes", 2, "--ntasks-per-node", 1, script]
    job = start(*submit).until_fitting()
    run("scancel", "--signal=USR1", run("squeue", "-ho", "%i").stdout.strip())
    job.until(job.manifest.exists)
    assert len(job.running_ranks()) == 2
    job.manifest.unlink()
    run("scancel", "--me")
    job.until_ended()
    assert job.manifest.exists(), job.output

    job = start(*submit).until_fitting()
    job.until(lambda: "resuming from step" in job.output)
    job.ranks[1].kill()
    assert job.until_ended() != 0


def in_a_terminal(*argv, typed=""):
    terminal = ["script", "-qec", shlex.join(argv), "/dev/null"]
    done = subprocess.run(terminal, input=typed, capture_output=True, text=True, timeout=200)
    assert "disregarding --pty" not in done.stdout
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("protocol", ["none", "pmi2", "pmix"])
def test_commands_in_an_interactive_shell(protocol):
    fit = "import gramstep as gs; gs.LogisticRegression().fit(*gs.read_libsvm('clicks/part.svm')).save('python')"
    mpich = "env -u PMIX_NAMESPACE"  # which it refuses to inherit
    commands = [
        f"{TRAIN} alone",
        f'said=$({TRAIN} substituted) && {sys.executable} -c "{fit}"',
        f"{mpich} srun --overlap --mpi=pmi2 -n 2 timeout 100 bash -c 'timeout 100 {TRAIN} step; exit'",
        f"{mpich} mpiexec -launcher fork -hosts localhost -n 2 {TRAIN} hydra",
        f"MPI4PY_LIBMPI=libmpi.so.40 mpirun.openmpi --mca ras ^slurm --mca plm ^slurm -n 2 {TRAIN} open-mpi",
        f"sbatch --wait --wrap '{TRAIN} batch'",
        "gramstep doctor --json >doctor",
    ]
    Path("commands").write_text(" &&\n".join(commands))
    shell = ["srun", f"--mpi={protocol}", "-n", "4", "--pty", "bash", "--norc"]
    in_a_terminal(*shell, typed=". ./commands; exit\n")
    models = {"alone": 1, "substituted": 1, "python": 1, "step": 2, "hydra": 2, "open-mpi": 2, "batch": 1}
    assert {name: ranks_of(name) for name in models} == models
    assert "measured on 2 local ranks" in json.loads(Path("doctor").read_text())["link_figures_from"]


@pytest.mark.parametrize("command", [f"{TRAIN} model".split(), ["bash", "-c", f"{TRAIN} model; exit"]], ids=str)
def test_a_terminal_does_not_part_real_ranks(command):
    in_a_terminal("srun", "--mpi=pmi2", "-n", "2", "--pty", *command)
    assert ranks_of("model") == 2


def test_tasks_that_mpi_cannot_join_are_refused_unless_meant_to_be_alone():
    launch = ["srun", "--mpi=none", "-n", 2, "bash", "-c", f"{TRAIN} model$SLURM_PROCID"]
    done = run(*launch)
    assert (done.returncode, done.stderr.count("--mpi=pmi2"), list(Path().glob("model*"))) == (1, 2, [])
    assert run(*launch, env={"GRAMSTEP_ALONE": "1"}).returncode == 0
    assert ranks_of("model0") == ranks_of("model1") == 1


def test_torchruns_that_are_not_joined_say_so():
    done = run("srun", "-n", 2, *ISOLATED, "torchrun", "--master-addr", "127.0.0.1", "--no-python", *TRAIN.split(), "m")
    assert (done.returncode, done.stderr.count("give --nnodes")) == (0, 2), done.stderr
