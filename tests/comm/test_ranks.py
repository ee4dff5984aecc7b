"""Real processes, over MPI and torch.distributed. Every run has a deadline."""

import json
import signal
import sys
from pathlib import Path

import pytest
from support import ALL_TESTS, forked_ranks, in_test_all, mpiexec, run

PROGRAM = Path(__file__).with_name("on_ranks.py")


def launch(transport, ranks, *arguments):
    if transport == "mpi":
        return mpiexec(ranks, sys.executable, PROGRAM, transport, *arguments, timeout=200)
    modules = ["torch.distributed", "gramstep.backends.cpu.matrix", "gramstep.estimators.classifiers", "support"]
    return forked_ranks(ranks, modules, PROGRAM, transport, *arguments, timeout=200)


@pytest.mark.parametrize(
    ("transport", "ranks", "scenario"),
    [
        ("mpi", 3, "everything_that_should_work"),
        ("mpi", 2, "everything_that_should_work" if ALL_TESTS else "two_byte_wire_in_small_messages"),
        ("torch", 3, "everything_that_should_work" if ALL_TESTS else "each_kind_of_solver"),
    ],
)
def test_fits_awkward_shards_and_bad_input(transport, ranks, scenario):
    done = launch(transport, ranks, scenario)
    assert done.stdout.count("is done") == ranks, done.stderr
    assert done.returncode == 0


@pytest.mark.parametrize(
    ("transport", "how", "solver"),
    [
        ("mpi", "killed", "ca-sgd"),
        ("mpi", "raises", "auto"),
        ("torch", "raises", "fedavg"),
        *in_test_all(("torch", "killed", "admm")),  # the Dask run kills a rank of gloo too
    ],
)
def test_a_failure_on_one_rank_ends_the_job(transport, how, solver, tmp_path):
    done = launch(transport, 2, "failure", how, solver, tmp_path / "reached")
    assert (tmp_path / "reached").exists(), done.stderr
    assert done.returncode != 0
    assert "is done" not in done.stdout
    assert "returned from the fit" not in done.stdout
    assert ("ZeroDivisionError: planted" in done.stderr) == (how == "raises")
    if transport == "mpi":
        assert ("rank 1 failed, so the job ends" in done.stderr) == (how == "raises")
    else:  # nothing ends rank 0 but the failure of its own collective
        waiting, failing = json.loads(done.stdout.splitlines()[-1])
        assert waiting != 0
        assert "RuntimeError" in done.stderr
        assert (failing == -signal.SIGKILL) == (how == "killed")


def test_a_launcher_of_another_mpi_is_refused(tmp_path):
    done = run("gramstep", "train", "rows.svm", "-o", tmp_path / "model", env={"SLURM_STEP_NUM_TASKS": "4"})
    assert done.returncode == 1
    assert "started 4 tasks" in done.stderr
    assert "MPI joined 1" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_file_that_one_rank_lacks_is_named(tmp_path):
    (tmp_path / "rows.svm").write_text("1 1:1\n0 1:2\n")
    train = ["gramstep", "train", "-o", tmp_path / "model"]
    done = mpiexec(1, *train, tmp_path / "rows.svm", ":", "-n", 1, *train, tmp_path / "lost" / "rows.svm")
    assert done.returncode == 1
    assert done.stderr.count("rank 1: ") == done.stderr.count("no such file") == 1
