"""Threads as ranks: the whole of a distributed fit in one process.

Ranks take turns, each running until its next collective. Thousands of them then never fight over the interpreter,
a run is repeatable, and ranks that wait for each other in vain are found out at once.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from gramstep.comm.segments import Segments, delivered
from gramstep.core.arrays import Array
from gramstep.core.errors import GramstepError
from gramstep.core.protocols import Buffer

T = TypeVar("T")


class _Abandoned(BaseException):
    """Unwinds a rank whose job has failed."""


class _Turns:
    """Each rank sleeps at a gate of its own, and only the rank that is running opens another's."""

    def __init__(self, size: int) -> None:
        self.gates = [threading.Lock() for _ in range(size)]
        self.ready, self.unfinished = deque(range(size)), set(range(size))
        self.failure: BaseException | None = None
        for gate in self.gates:
            gate.acquire()

    def fail(self, cause: BaseException) -> None:
        self.failure = self.failure or cause

    def pass_on(self) -> None:
        if self.unfinished and not self.ready:
            self.fail(RuntimeError(f"rank {min(self.unfinished)} waits in a collective that others never join"))
            self.ready.extend(sorted(self.unfinished))
        if self.ready:
            self.gates[self.ready.popleft()].release()

    def wait(self, seat: int) -> None:
        self.gates[seat].acquire()


class _Meeting:
    """Where a group's ranks leave their values. `seats` are their ranks in the whole job."""

    def __init__(self, turns: _Turns, seats: Sequence[int]) -> None:
        self.turns, self.seats = turns, seats
        self._values: list[Any] = [None] * len(seats)
        self._waiting: list[int] = []
        self._outcomes: dict[int, Any] = {}

    def join(self, rank: int, value: Any, combine: Callable[[list[Any]], Any]) -> Any:
        """The last to arrive combines the values for all, and goes on."""
        self._values[rank], seat = value, self.seats[rank]
        if len(self._waiting) + 1 < len(self.seats):
            self._waiting.append(seat)
            self.turns.pass_on()
            self.turns.wait(seat)
            if seat not in self._outcomes:
                raise _Abandoned
            return self._outcomes.pop(seat)
        if self.turns.failure:
            raise _Abandoned
        outcome = combine(self._values)
        self._outcomes = dict.fromkeys(self._waiting, outcome)
        self.turns.ready.extend(self._waiting)
        self._values, self._waiting = [None] * len(self.seats), []
        return outcome


class Threads:
    def __init__(self, meeting: _Meeting, rank: int) -> None:
        self._meeting, self.rank, self.size = meeting, rank, len(meeting.seats)

    def allreduce(self, buffer: Buffer) -> None:
        buffer[...] = self._meeting.join(self.rank, buffer, _sum_in_rank_order)

    def start_allreduce(self, buffer: Buffer) -> Callable[[], object]:
        return lambda: self.allreduce(buffer)

    def allgather(self, value: Any) -> list[Any]:
        return list(self._meeting.join(self.rank, value, tuple))

    def alltoall(self, pieces: Sequence[Array]) -> list[Array]:
        if isinstance(pieces, Segments):
            return self._meeting.join(self.rank, pieces, delivered)[self.rank]
        return [theirs[self.rank] for theirs in self._meeting.join(self.rank, tuple(pieces), tuple)]

    def split(self, colour: int) -> "Threads":
        parent = self._meeting

        def divide(colours: list[int]) -> dict[int, Threads]:
            groups = defaultdict(list)
            for seat, theirs in zip(parent.seats, colours, strict=True):
                groups[theirs].append(seat)
            meetings = [_Meeting(parent.turns, seats) for seats in groups.values()]
            return {seat: Threads(meeting, rank) for meeting in meetings for rank, seat in enumerate(meeting.seats)}

        return parent.join(self.rank, colour, divide)[parent.seats[self.rank]]

    def close(self) -> None:
        pass


def _sum_in_rank_order(buffers: list[Buffer]) -> Buffer:
    with np.errstate(over="ignore", invalid="ignore"):
        return sum(buffers[1:], buffers[0] * 1)


def run_on_threads(size: int, work: Callable[[Threads], T]) -> list[T]:
    """Call `work` on `size` ranks and return their results. The first failure ends the others, and is raised."""
    turns, results = _Turns(size), {}
    meeting = _Meeting(turns, range(size))

    def run(rank: int) -> None:
        turns.wait(rank)
        try:
            results[rank] = work(Threads(meeting, rank))
        except BaseException as cause:
            turns.fail(cause)
        turns.unfinished.remove(rank)
        turns.pass_on()

    threads = [threading.Thread(target=run, args=(rank,), daemon=True) for rank in range(size)]
    for started, thread in enumerate(threads):
        try:
            thread.start()
        except RuntimeError:
            raise GramstepError(f"this process may start only {started:,} threads; ask for fewer workers") from None
    try:
        turns.pass_on()
        for thread in threads:
            thread.join()
    except BaseException as interruption:
        turns.fail(interruption)
        raise
    if turns.failure:
        raise turns.failure
    return [results[rank] for rank in range(size)]
