"""What a worker runs: one rank of a fit, on the partitions that it holds."""

import gc
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import cloudpickle
from distributed import get_worker, secede

from gramstep.comm.single import Single
from gramstep.core.errors import GramstepError, InputError, MissingExtraError
from gramstep.core.placement import Placement
from gramstep.core.protocols import Communicator
from gramstep.estimators.dask.partitions import Partition, Piece, joined, joined_pieces
from gramstep.estimators.dask.recording import Recorded, recording_warnings


@dataclass
class Report:
    """Errors are returned, since Dask would log one that is raised, and might run the task again."""

    warnings: Recorded = field(default_factory=list)
    error: Exception | None = None
    value: Any = None
    """From rank 0, what the method returned; None if that was the estimator."""
    attributes: dict[str, Any] = field(default_factory=dict)
    """From rank 0, those that the method set."""


def check_extra() -> None:
    if not find_spec("torch"):
        raise MissingExtraError("fitting on Dask workers", "dask")


def open_store() -> tuple[str, int]:
    check_extra()
    from gramstep.comm.gloo import store_address

    return store_address(get_worker().ip)


def run_rank(
    call: bytes,
    meeting: tuple[Any, str, int, int],
    rows: list[range],
    X: list[Partition],
    others: dict[str, list[Piece]],
) -> Report:
    """`call` is the method, the estimator and the arguments that have no rows. `meeting` is for `Groups.joined`."""
    secede()  # or two fits could each hold a thread that the other waits for
    report = Report()
    with recording_warnings() as report.warnings:
        try:
            method, estimator, arguments = cloudpickle.loads(call)
            arguments |= {"X": joined(X)} | {name: joined_pieces(pieces) for name, pieces in others.items()}
            before = dict(vars(estimator))
            with _communicator(meeting, rows) as comm:
                value = method(estimator, **arguments | {"comm": comm})
            if comm.rank == 0:
                report.value = None if value is estimator else value
                report.attributes = {
                    name: now for name, now in vars(estimator).items() if name not in before or before[name] is not now
                }
        except Exception as error:
            report.error = _portable(error)
    if report.error and not isinstance(report.error, InputError):  # which every rank raises
        gc.collect()  # a sum that a solver had started holds the sockets open
    return report


@contextmanager
def _communicator(meeting: tuple[Any, str, int, int], rows: list[range]) -> Iterator[Communicator]:
    worker, poll = get_worker(), _poller()
    placement = Placement(rows, worker.state.nthreads, poll)
    if meeting[-1] == 1:
        yield _placed(Single(), placement)
        return
    check_extra()
    from gramstep.comm.gloo import Groups

    with Groups(worker.ip, poll).joined(*meeting) as comm:
        yield _placed(comm, placement)


def _placed(comm: Any, placement: Placement) -> Communicator:
    comm.placement = placement
    return comm


def _poller() -> Callable[..., None]:
    """Dask cannot stop a running task, but marks it once the client cancels it or goes away."""
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def poll(*_: object) -> None:
        if task.state not in ("executing", "long-running") or worker.status.name in ("closing", "closed"):
            raise GramstepError(f"the fit was cancelled on the Dask worker {worker.address}")

    return poll


def _portable(error: Exception) -> Exception:
    """A copy that holds no frames. One that is not ours keeps their text."""
    text = "".join(traceback.format_exception(error))
    try:
        error = cloudpickle.loads(cloudpickle.dumps(error.with_traceback(None)))
    except Exception:
        error = RuntimeError(repr(error))
    error.__cause__ = error.__context__ = None
    if not isinstance(error, GramstepError):
        error.add_note(f"On the Dask worker {get_worker().address}:\n{text}")
    return error
