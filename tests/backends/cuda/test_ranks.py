"""Real ranks: NCCL where each has a GPU, otherwise gloo; and MPI with device buffers."""

import os
import sys
from pathlib import Path

import pytest
from support import ALL_TESTS, BIN, forked_ranks, mpiexec, torchrun

from gramstep.backends.cuda.device import INTERPRETED

SCRIPT = Path(__file__).with_name("on_ranks.py")
ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join([str(SCRIPT.parents[2]), os.environ.get("PYTHONPATH", "")]),
    "NCCL_SOCKET_IFNAME": "lo",
}


@pytest.mark.parametrize(
    ("checks", "ranks"), [("protocol", 3)] + [("recorded_sum", 1)] * (ALL_TESTS or not INTERPRETED)
)
def test_on_forked_ranks(checks, ranks):
    done = forked_ranks(ranks, ["torch.distributed"], SCRIPT, checks, env=ENVIRONMENT)
    assert (done.returncode, done.stdout.count("passed")) == (0, ranks), done.stderr


def test_fits_under_torchrun():
    done = torchrun(2, SCRIPT, "fits", env=ENVIRONMENT)
    assert (done.returncode, done.stdout.count("passed")) == (0, 2), done.stderr


@pytest.mark.skipif(not (BIN / "mpiexec").exists(), reason="needs the mpich extra")
def test_mpi_stages_through_the_host():
    done = mpiexec(2, sys.executable, SCRIPT, "staging", env=ENVIRONMENT)
    assert (done.returncode, done.stdout.count("passed")) == (0, 2), done.stderr
