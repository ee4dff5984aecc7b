"""What a scheduler that made the ranks tells each of them. A communicator carries it, as `placement`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import concatenated
from gramstep.core.protocols import Communicator


@dataclass(frozen=True)
class Placement:
    rows: Sequence[range] | None = None
    """Where this rank's rows stand in the whole data, ascending. None is after those of the lower ranks."""
    cores: int | None = None
    poll: Callable[..., None] | None = None
    """Raises once the job is cancelled. It ignores its arguments, so that it can observe a fit."""


def placement_of(comm: Any) -> Placement:
    return getattr(comm, "placement", None) or Placement()


def row_numbers(comm: Communicator, rows_by_rank: Any) -> Array:
    """Of this rank's rows, in the whole data."""
    first = int(sum(rows_by_rank[: comm.rank]))
    return _numbers(placement_of(comm).rows or [range(first, first + int(rows_by_rank[comm.rank]))])


def row_order(comm: Communicator) -> Array | None:
    """Collective. The indices that take all the ranks' rows from rank order to the data's; None if they are in it."""
    if (rows := placement_of(comm).rows) is None or comm.size == 1:
        return None
    return np.argsort(_numbers([span for theirs in comm.allgather(rows) for span in theirs]), kind="stable")


def in_row_order(comm: Communicator, own: Array) -> Array:
    """Collective. Every rank's array, joined along the last axis, which is that of the rows."""
    values, order = concatenated(comm, own), row_order(comm)
    return values if order is None else values.take(order, axis=-1)


def _numbers(spans: Sequence[range]) -> Array:
    return np.concatenate([np.arange(span.start, span.stop) for span in spans])
