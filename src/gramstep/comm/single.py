"""One rank: every collective is the identity."""

from collections.abc import Sequence
from typing import Any, Self

from gramstep.core.arrays import Array
from gramstep.core.protocols import Buffer, Communicator


class Single(Communicator):
    rank = 0
    size = 1

    def allreduce(self, buffer: Buffer) -> None:
        pass

    def allgather(self, value: Any) -> list[Any]:
        return [value]

    def alltoall(self, pieces: Sequence[Array]) -> list[Array]:
        return list(pieces)

    def split(self, colour: int) -> Self:
        return self
