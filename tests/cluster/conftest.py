"""These tests run inside `with-slurm`. Every wait has a deadline."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from sklearn.datasets import dump_svmlight_file
from support import BIN, make_case, run

from gramstep.backends.cpu.jit import cache_folder


@pytest.fixture(scope="session", autouse=True)
def cluster():
    if "SLURM_CONF" not in os.environ or run("scontrol", "show", "config").stdout.count("= private\n") != 1:
        pytest.exit("these tests cancel jobs, so they need their own Slurm: run make test-cluster", 2)
    os.environ.update(PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}", GLOO_SOCKET_IFNAME="lo")
    os.environ.update(OMPI_MCA_mpi_yield_when_idle="1", OMPI_MCA_rmaps_base_oversubscribe="1")
    os.environ.pop("OMP_NUM_THREADS", None)


@pytest.fixture(autouse=True)
def case(tmp_path, monkeypatch):
    """Its rows are in clicks/, as the manual has them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    Path("gramstep-kernels").symlink_to(cache_folder().parent)
    Path("clicks").mkdir()
    case = make_case("logistic", 2000, plain=True)
    dump_svmlight_file(case.X, case.y, "clicks/part.svm", zero_based=False)
    yield case
    run("scancel", "--me")


@pytest.fixture(params=["pmi2", "pmix"], ids=["MPICH", "Open MPI"])
def mpi(request, monkeypatch):
    """The value for `srun --mpi`, with mpi4py set to load the MPI that speaks it."""
    if request.param == "pmix":
        monkeypatch.setenv("MPI4PY_LIBMPI", "libmpi.so.40")
    return request.param


class Job:
    """A launcher in the background, whose ranks keep checkpoints in clicks-state/."""

    manifest = Path("clicks-state/fit0.safetensors")

    def __init__(self, argv):
        with open("log", "w") as log:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.launcher = subprocess.Popen(list(map(str, argv)), start_new_session=True, **pipes)
        self.ranks = []

    @property
    def output(self):
        return Path("log").read_text()

    def until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, self.output
            time.sleep(0.1)

    def until_fitting(self):
        """Both ranks answer signals: of a job's processes in this folder, they alone have loaded Numba and catch it."""

        def fitting(process):
            with suppress(psutil.Error, OSError):
                if process.cwd() == os.getcwd() and "--checkpoint" in process.cmdline():
                    caught = int(Path(f"/proc/{process.pid}/status").read_text().split("SigCgt:")[1].split()[0], 16)
                    return caught >> signal.SIGTERM - 1 & 1 and "numba" in Path(f"/proc/{process.pid}/maps").read_text()
            return False

        def both():
            assert self.launcher.poll() is None, self.output
            self.ranks = list(filter(fitting, psutil.process_iter()))
            return len(self.ranks) == 2

        self.until(both)
        return self

    def until_ended(self):
        self.until(lambda: self.launcher.poll() is not None and not self.running_ranks())
        return self.launcher.returncode

    def running_ranks(self):
        running = []
        for rank in self.ranks:
            with suppress(psutil.NoSuchProcess):
                running += [rank] * (rank.is_running() and rank.status() != psutil.STATUS_ZOMBIE)
        return running


@pytest.fixture
def start():
    jobs = []
    yield lambda *argv: jobs.append(Job(argv)) or jobs[-1]
    for job in jobs:
        for rank in job.running_ranks():
            rank.kill()
        job.launcher.terminate()
        job.launcher.wait(60)
