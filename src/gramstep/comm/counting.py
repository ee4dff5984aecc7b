"""A communicator that counts its traffic, so that communication avoidance can be tested without a clock."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any

from gramstep.core.arrays import Array
from gramstep.core.placement import placement_of
from gramstep.core.protocols import Buffer, Communicator, Traffic


class Counting:
    """Groups made by `split` add to the same `traffic`. A group of one rank sends nothing."""

    def __init__(self, inner: Communicator, traffic: Traffic) -> None:
        self._inner, self.traffic, self.rank, self.size = inner, traffic, inner.rank, inner.size
        self.recordable: bool = getattr(inner, "recordable", False)
        self.placement = placement_of(inner)

    def _count(self, payload: int) -> None:
        if self.size > 1:
            self.traffic.collectives += 1
            self.traffic.bytes_sent += payload

    def allreduce(self, buffer: Buffer) -> None:
        self._count(buffer.nbytes)
        self._inner.allreduce(buffer)

    def start_allreduce(self, buffer: Buffer) -> Callable[[], object]:
        self._count(buffer.nbytes)
        return self._inner.start_allreduce(buffer)

    def allgather(self, value: Any) -> list[Any]:
        if self.size > 1:
            self._count(len(pickle.dumps(value)))
        return self._inner.allgather(value)

    def alltoall(self, pieces: Sequence[Array]) -> list[Array]:
        self._count(sum(piece.nbytes for peer, piece in enumerate(pieces) if peer != self.rank))
        return self._inner.alltoall(pieces)

    def split(self, colour: int) -> "Counting":
        return Counting(self._inner.split(colour), self.traffic)

    def interrupt(self) -> None:
        self._inner.interrupt()  # type: ignore[attr-defined]

    def close(self) -> None:
        self._inner.close()
