"""What a transport offers: the collectives that ranks take part in."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar, runtime_checkable

from gramstep.core.arrays import Array

T = TypeVar("T")

Buffer: TypeAlias = Any
"""An array in the backend's own memory, on which NumPy's code runs: see `core.buffers`. SGD only hands its on."""


@dataclass
class Traffic:
    collectives: int = 0
    bytes_sent: int = 0


@runtime_checkable
class Communicator(Protocol):
    """A transport subclasses this for the two methods that have a body here."""

    rank: int
    size: int

    def allreduce(self, buffer: Buffer) -> None:
        """Sum in place, in the buffer's own format. Every rank gets the same bits."""

    def start_allreduce(self, buffer: Buffer) -> Callable[[], object]:
        """The same without blocking; call what it returns before reading the buffer."""
        return lambda: self.allreduce(buffer)

    def allgather(self, value: Any) -> list[Any]:
        """Every rank's value, in rank order. For small Python objects."""

    def alltoall(self, pieces: Sequence[Array]) -> list[Array]:
        """Send piece i to rank i; return what each rank sent here."""

    def split(self, colour: int) -> "Communicator":
        """The ranks that name the same colour, in their present order."""

    def close(self) -> None:
        """Release a communicator that `split` made."""
        return


@runtime_checkable
class Metered(Protocol):
    """A communicator that counts. It is `recordable` if its sums are only queued on the device, as NCCL's are."""

    traffic: Traffic
    recordable: bool

    def interrupt(self) -> None:
        """If it is `recordable`: make its queued sums return, and refuse any more. Any thread may call this."""


class Unlike(ABC):
    """A communicator whose ranks may get different last bits from the same numbers. See `collective.agreed`."""

    @abstractmethod
    def broadcast(self, value: T) -> T:
        """Rank 0's."""

    @abstractmethod
    def check(self, doing: str) -> object:
        """Raise an error on every rank, unless all say the same."""
