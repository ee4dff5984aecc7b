"""A job on several ranks that one rank does sooner, because its rows are smaller than the sums over them would be.

Rank 0 gets all the rows and works alone. The others hear of each step, and get the answer, its warnings or its error.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gramstep.backends.protocols import CoordinateMatrix, LevelMatrix, Matrix, stored_bytes
from gramstep.comm.counting import Counting
from gramstep.comm.single import Single
from gramstep.core.arrays import Array, Csr, Rows
from gramstep.core.collective import SHARED_ERRORS, broadcast, shared_error, summed
from gramstep.core.errors import GramstepError, Interrupted, deferring_warnings, warn
from gramstep.core.placement import in_row_order, row_order
from gramstep.core.protocols import Communicator, Traffic
from gramstep.core.result import Result
from gramstep.core.system import available_memory
from gramstep.fitting.job import Job

T = TypeVar("T")

_WIDE = 1024  # coefficients; with fewer, a Gram matrix keeps the sums few
_SMALL_BYTES, _MODELS = 64 << 20, 48  # one rank solves so much in under a second; Newton's method sums about so many
_LARGE_BYTES, _MANY_MODELS, _FEW_RANKS = 1 << 30, 2000, 16  # the same under L1, which one rank does in far fewer passes
_COPIES = 6  # of the rows, that rank 0 must have room for: as they arrive, joined, transposed, and the solver's own


class Hardness(NamedTuple):
    """What makes the sums of a job on many columns far more than usual."""

    has_l1: bool
    hinge: bool
    path: bool = False


def size_worth_gathering(X: Matrix, outputs: int, ranks: int, hard: Hardness) -> float:
    """The most bytes, over all ranks, of rows like these."""
    unknowns = outputs * X.shape[1]
    if ranks == 1 or not isinstance(X, CoordinateMatrix):
        return 0
    if isinstance(X, LevelMatrix) and not (hard.has_l1 or hard.hinge):  # as CSR, its levels could not be eliminated
        return 0
    by_sums = 8 * unknowns * (_MANY_MODELS if any(hard) else _MODELS) * (unknowns > _WIDE)
    limit = min(by_sums, _LARGE_BYTES if hard.has_l1 and ranks <= _FEW_RANKS else _SMALL_BYTES)
    return max(limit, _SMALL_BYTES) if hard.hinge and X.sparse else limit  # its sums are many on few columns too


class Gathering:
    """Every method is collective."""

    def __init__(self, job: Job, size: float) -> None:
        self._job, self._size = job, size
        self._comm = Counting(getattr(job.comm, "unchecked", job.comm), Traffic())  # the ranks are in other functions

    @classmethod
    def if_worthwhile(cls, job: Job, outputs: int, has_l1: bool, path: bool = False) -> "Gathering | None":
        X, comm, hard = job.shard.X, job.comm, Hardness(has_l1, job.specification.family == "hinge", path)
        if job.specification.bounds is not None and not isinstance(X, LevelMatrix):  # the same solver takes them
            hard = hard._replace(has_l1=True)
        if job.options.solver != "auto" or not (limit := size_worth_gathering(X, outputs, comm.size, hard)):
            return None
        size, room = map(float, summed(comm, stored_bytes(X), 0.0 if comm.rank else available_memory()))
        return cls(job, size) if size <= min(limit, room / _COPIES) else None

    def run(self, work: Callable[[Job, Callable[..., None]], T], observer: Callable[..., None] | None) -> T:
        """`work` gets the whole job and an observer. That takes a record, the share done, and perhaps a function."""
        comm, shard = self._comm, self._job.shard.host
        rows, order = _gathered(shard.X.to_host(), comm), row_order(comm)
        y = in_row_order(comm, shard.y)
        weight, offset = (None if own is None else in_row_order(comm, own) for own in (shard.weight, shard.offset))

        def observe(record: dict[str, Any], done: float | None, *getters: Callable[[], Any]) -> None:
            record |= vars(comm.traffic)
            if not comm.rank:
                broadcast(comm, (record, done, len(getters)))
            if self._job.checkpoint:
                self._job.checkpoint.pass_on(comm)
            if observer:
                observer(record, done, *(partial(_shared, comm, getter) for getter in getters))

        message: Any
        if comm.rank:
            while isinstance(message := broadcast(comm, None), tuple):
                observe(*message[:2], *[lambda: None] * message[2])
        else:
            X = shard.X.like(rows) if order is None else shard.X.like(rows).select(order)
            whole = replace(shard, X=X, y=y, weight=weight, offset=offset)
            with deferring_warnings() as warnings:
                try:
                    outcome: Any = work(replace(self._job, shard=whole, comm=Single()), observe)
                except (GramstepError, Interrupted) as error:
                    outcome = error
                except SHARED_ERRORS as error:
                    outcome = shared_error(error, 0)
            message = broadcast(comm, [outcome, warnings])
        for warning in message[1]:
            warn(*warning)
        if isinstance(message[0], BaseException):
            raise message[0]
        return message[0]

    def described(self, result: Result) -> Result:
        """With the plan and the traffic of the whole job."""
        reason = f"{result.plan.reason}; the rows, only {self._size / 1e6:.3g} MB, were gathered on rank 0"
        plan = replace(result.plan, reason=reason, ranks=self._comm.size)
        return replace(result, plan=plan, **vars(self._comm.traffic))


def _shared(comm: Communicator, getter: Callable[[], T]) -> T:
    return broadcast(comm, getter())


def _gathered(rows: Rows, comm: Communicator) -> Rows:
    """Every rank's on rank 0, and none on the others."""

    def to_first(own: Array) -> Array:
        return np.concatenate(comm.alltoall([own, *[own[:0]] * (comm.size - 1)]))

    if not isinstance(rows, Csr):
        return to_first(np.asarray(rows))
    stored, lengths = slice(rows.indptr[0], rows.indptr[-1]), to_first(np.diff(rows.indptr))
    indices = to_first(rows.indices[stored].astype(np.int32 if rows.width < 2**31 else np.int64, copy=False))
    return Csr(to_first(rows.data[stored]), indices, np.append(0, np.cumsum(lengths, dtype=np.int64)), rows.width)
