"""The job that this process is part of: joining it, and ending it."""

import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from gramstep.comm.launchers import (
    across_nodes_by_slurms_pmi,
    announced_tasks,
    inner_launcher_started,
    size_is_given,
    torch_size,
    under_torchrun,
)
from gramstep.comm.single import Single
from gramstep.core.errors import GramstepError, InputError, Interrupted, MissingExtraError, warn
from gramstep.core.protocols import Communicator
from gramstep.core.system import available_cores

_IF_MEANT = "If each task is meant to work alone, set GRAMSTEP_ALONE=1"


def world(device: str = "cpu") -> Communicator:
    """All the ranks that mpiexec, srun or torchrun started."""
    announced = announced_tasks()
    tasks = max(announced.values(), default=0)
    if torch_size() > 1 or under_torchrun():
        if tasks > 1 and os.environ.get("GROUP_WORLD_SIZE") == "1" and os.environ.get("RANK") == "0":
            warn(f"this torchrun is one of {tasks} tasks, and runs apart from the others; to join them, give --nnodes")
        return _torch_world(device) if torch_size() > 1 else Single()
    if tasks == 0 or (tasks == 1 and size_is_given(announced)):
        return Single()
    try:
        comm = mpi_world()
    except MissingExtraError:
        if tasks > 1 and not inner_launcher_started(1, announced):
            raise
        comm = Single()  # if there are other tasks after all, their ranks make them refuse
    check_joined(comm.size)
    return comm


def check_joined(ranks: int) -> None:
    """`ranks` is the size of MPI's world."""
    announced = announced_tasks()
    name = max(announced, key=announced.__getitem__, default=None)
    if name is None or announced[name] <= ranks or torch_size() > 1:
        return
    started = f"started {'' if size_is_given([name]) else 'at least '}{announced[name]} tasks ({name})"
    if not inner_launcher_started(ranks, announced):
        raise InputError(
            f"the launcher {started}, but MPI joined {ranks}, so each would train alone. Give srun --mpi=pmi2 for "
            f"MPICH or --mpi=pmix for Open MPI, or start the job with the mpiexec of mpi4py's own MPI. {_IF_MEANT}"
        )
    warn(f"an outer launcher {started}, but MPI joined {ranks}, which run apart from the others. {_IF_MEANT}")


def _torch_world(device: str) -> Communicator:
    if find_spec("torch") is None:
        raise MissingExtraError("running under torchrun", "cuda")
    from gramstep.comm.torch import world as torch_world

    comm = torch_world(device)
    if under_torchrun():  # Arrow's readers would follow torchrun's default of 1
        os.environ["OMP_NUM_THREADS"] = str(available_cores(comm))
    return comm


def mpi_world() -> Communicator:
    if across_nodes_by_slurms_pmi() and _uses_mpich_wheel():
        # Its default, UCX, pads addresses with whatever follows them in memory, often past Slurm's longest message.
        os.environ.setdefault("MPIR_CVAR_CH4_NETMOD", "ofi")
    try:
        from gramstep.comm.mpi import MPI, Mpi
    except (ImportError, RuntimeError):  # mpi4py raises RuntimeError when it finds no MPI library
        raise MissingExtraError("running on several ranks", "mpich") from None
    return Mpi(MPI.COMM_WORLD)


def _uses_mpich_wheel() -> bool:
    from importlib.metadata import distributions

    return "MPI4PY_LIBMPI" not in os.environ and any(True for _ in distributions(name="mpich"))


@contextmanager
def ending_job_on_failure(comm: Communicator) -> Iterator[None]:
    """Our own errors and warnings reach every rank. Any other would leave the rest waiting, so it ends the job.

    MPI must be told to. When a torch process dies, its peers' collectives fail, but NCCL's groups must be ended here.
    """
    end_job = getattr(comm, "end_job", lambda failed, alone: None)
    try:
        yield
    except (GramstepError, Interrupted, Warning):
        end_job(failed=True, alone=False)
        raise
    except (Exception, KeyboardInterrupt) as error:
        end_job(failed=True, alone=True)
        abort = getattr(comm, "abort", None)
        if abort is None or comm.size == 1:
            raise
        if isinstance(error, KeyboardInterrupt):
            print(f"rank {comm.rank} was interrupted, so the job ends", file=sys.stderr, flush=True)
            abort(128 + signal.SIGINT)
        expected = isinstance(error, MemoryError | OSError)
        cause = traceback.format_exception_only(error) if expected else traceback.format_exception(error)
        print(f"rank {comm.rank} failed, so the job ends: {''.join(cause)}", end="", file=sys.stderr, flush=True)
        abort(1)
    else:
        end_job(failed=False, alone=False)
