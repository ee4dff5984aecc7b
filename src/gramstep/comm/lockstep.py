"""The communicator of a job on unlike nodes, whose ranks get different last bits from the same numbers.

It broadcasts rank 0's results, and turns any disagreement that is left into an error on every rank. For that, each
collective is preceded by a short AllReduce of fixed length, which says where in the program each rank is.
"""

import pickle
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from gramstep.comm.counting import Counting
from gramstep.core.arrays import Array
from gramstep.core.errors import GramstepError, Interrupted
from gramstep.core.protocols import Buffer, Communicator, Unlike

T = TypeVar("T")

_SHORT_WORDS = 32  # of a broadcast, that travel with the check: enough for a few numbers


class Lockstep(Unlike):
    """Groups made by `split` are not checked: they carry the steps of SGD, whose schedule is fixed beforehand."""

    def __init__(self, inner: Counting) -> None:
        self.unchecked, self.rank, self.size = inner, inner.rank, inner.size
        self.traffic, self.recordable, self.has_failed = inner.traffic, False, False
        self.placement = inner.placement

    def check(self, doing: str, words: Array | None = None) -> Array:
        """That every rank is doing this, in the same functions. Returns the sum of the ranks' `words`."""
        functions = _functions()
        halves = np.array(divmod(zlib.crc32(repr((doing, functions)).encode()), 1 << 16), np.int64)
        message = np.concatenate([halves, halves**2, np.zeros(1 + _SHORT_WORDS, np.int64) if words is None else words])
        self.unchecked.allreduce(message)
        sums, squares = message[:4].reshape(2, 2).tolist()
        if [total**2 for total in sums] == [self.size * total for total in squares]:  # their variance is zero
            return message[4:]
        self.has_failed, places = True, self.unchecked.allgather((doing, functions))
        rank = next(rank for rank, place in enumerate(places) if place != places[0])
        ours, theirs = (f"{what} in {' < '.join(where[:3])}" for what, where in (places[0], places[rank]))
        raise GramstepError(
            f"rank {rank}: it has reached {theirs}, but rank 0 has reached {ours}. Their processors or libraries "
            "differ, and so did their results; run the job on nodes of one kind"
        )

    def broadcast(self, value: T) -> T:
        """Rank 0's bytes, summed as integers with the others' zeros: any transport can do that, and exactly."""
        stored = b"" if self.rank else pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        words = np.zeros(max(_SHORT_WORDS, -(-len(stored) // 8)), np.int64)
        words.view(np.uint8)[: len(stored)] = np.frombuffer(stored, np.uint8)
        first = self.check("a broadcast", np.append(words[:_SHORT_WORDS], len(words) - _SHORT_WORDS))
        if self.rank:
            words = np.append(first[:-1], np.zeros(first[-1], np.int64))
        if len(words) > _SHORT_WORDS:
            self.unchecked.allreduce(words[_SHORT_WORDS:])
        return pickle.loads(words.data) if self.rank else value

    def allreduce(self, buffer: Buffer) -> None:
        self.check(f"a sum of {buffer.nbytes} bytes")
        self.unchecked.allreduce(buffer)

    def start_allreduce(self, buffer: Buffer) -> Callable[[], object]:
        self.check(f"a sum of {buffer.nbytes} bytes")
        return self.unchecked.start_allreduce(buffer)

    def allgather(self, value: Any) -> list[Any]:
        self.check("a gather")
        return self.unchecked.allgather(value)

    def alltoall(self, pieces: Sequence[Array]) -> list[Array]:
        self.check("an exchange")
        return self.unchecked.alltoall(pieces)

    def split(self, colour: int) -> Counting:
        self.check("a split")
        return self.unchecked.split(colour)

    def close(self) -> None:
        self.unchecked.close()


@contextmanager
def ending_together(comm: Communicator) -> Iterator[None]:
    """On unlike nodes, a rank that leaves this block alone raises an error, and so do those that wait for it."""
    try:
        yield
    except (GramstepError, Interrupted, Warning) as error:  # any other ends the job
        if isinstance(comm, Lockstep) and not comm.has_failed:
            comm.check(f"a {type(error).__name__}")
        raise
    if isinstance(comm, Lockstep):
        comm.check("the end")


def _functions() -> list[str]:
    """Ours that are running, innermost first. Lines and comprehensions are left out: they vary with the Python."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    ours = (frame for frame in frames if frame.f_globals.get("__name__", "").startswith("gramstep."))
    return [
        frame.f_code.co_name for frame in ours if frame.f_globals is not globals() and frame.f_code.co_name[0] != "<"
    ]
