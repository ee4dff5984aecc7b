"""Threads as ranks: the whole of a distributed fit in one process.

Scheduling is cooperative: one rank runs at a time, until its next collective. Thousands of ranks then never contend
for the interpreter, a run is repeatable, and a deadlock is detected at once.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from gramstep.comm.segments import Segments, transposed
from gramstep.core.arrays import Array
from gramstep.core.errors import GramstepError
from gramstep.core.protocols import Buffer, Communicator

T = TypeVar("T")


class _Cancelled(BaseException):
    """Unwinds a rank whose job has failed."""


class _Scheduler:
    """Each rank blocks on a lock of its own, and only the rank that is running releases another's."""

    def __init__(self, size: int) -> None:
        self.locks = [threading.Lock() for _ in range(size)]
        self.ready, self.unfinished = deque(range(size)), set(range(size))
        self.failure: BaseException | None = None
        for lock in self.locks:
            lock.acquire()

    def fail(self, cause: BaseException) -> None:
        self.failure = self.failure or cause

    def run_next(self) -> None:
        if self.unfinished and not self.ready:
            self.fail(RuntimeError(f"rank {min(self.unfinished)} waits in a collective that others never join"))
            self.ready.extend(sorted(self.unfinished))
        if self.ready:
            self.locks[self.ready.popleft()].release()

    def wait(self, member: int) -> None:
        self.locks[member].acquire()


class _Group:
    """The state of a group's current collective. `members` are their ranks in the whole job."""

    def __init__(self, scheduler: _Scheduler, members: Sequence[int]) -> None:
        self.scheduler, self.members = scheduler, members
        self._values: list[Any] = [None] * len(members)
        self._waiting: list[int] = []
        self._outcomes: dict[int, Any] = {}

    def collective(self, rank: int, value: Any, combine: Callable[[list[Any]], Any]) -> Any:
        """The last to arrive combines the values for all, and goes on."""
        self._values[rank], member = value, self.members[rank]
        if len(self._waiting) + 1 < len(self.members):
            self._waiting.append(member)
            self.scheduler.run_next()
            self.scheduler.wait(member)
            if member not in self._outcomes:
                raise _Cancelled
            return self._outcomes.pop(member)
        if self.scheduler.failure:
            raise _Cancelled
        outcome = combine(self._values)
        self._outcomes = dict.fromkeys(self._waiting, outcome)
        self.scheduler.ready.extend(self._waiting)
        self._values, self._waiting = [None] * len(self.members), []
        return outcome


class Threads(Communicator):
    def __init__(self, group: _Group, rank: int) -> None:
        self._group, self.rank, self.size = group, rank, len(group.members)

    def allreduce(self, buffer: Buffer) -> None:
        buffer[...] = self._group.collective(self.rank, buffer, _sum_in_rank_order)

    def allgather(self, value: Any) -> list[Any]:
        return list(self._group.collective(self.rank, value, tuple))

    def alltoall(self, pieces: Sequence[Array]) -> list[Array]:
        if isinstance(pieces, Segments):
            return self._group.collective(self.rank, pieces, transposed)[self.rank]
        return [theirs[self.rank] for theirs in self._group.collective(self.rank, tuple(pieces), tuple)]

    def split(self, colour: int) -> "Threads":
        parent = self._group

        def divide(colours: list[int]) -> dict[int, Threads]:
            by_colour = defaultdict(list)
            for member, theirs in zip(parent.members, colours, strict=True):
                by_colour[theirs].append(member)
            groups = [_Group(parent.scheduler, members) for members in by_colour.values()]
            return {member: Threads(group, rank) for group in groups for rank, member in enumerate(group.members)}

        return parent.collective(self.rank, colour, divide)[parent.members[self.rank]]


def _sum_in_rank_order(buffers: list[Buffer]) -> Buffer:
    with np.errstate(over="ignore", invalid="ignore"):
        return sum(buffers[1:], buffers[0] * 1)


def run_on_threads(size: int, work: Callable[[Threads], T]) -> list[T]:
    """Call `work` on `size` ranks and return their results. The first failure ends the others, and is raised."""
    scheduler, results = _Scheduler(size), {}
    group = _Group(scheduler, range(size))

    def run(rank: int) -> None:
        scheduler.wait(rank)
        try:
            results[rank] = work(Threads(group, rank))
        except BaseException as cause:
            scheduler.fail(cause)
        scheduler.unfinished.remove(rank)
        scheduler.run_next()

    threads = [threading.Thread(target=run, args=(rank,), daemon=True) for rank in range(size)]
    for started, thread in enumerate(threads):
        try:
            thread.start()
        except RuntimeError:
            raise GramstepError(f"this process may start only {started:,} threads; ask for fewer workers") from None
    try:
        scheduler.run_next()
        for thread in threads:
            thread.join()
    except BaseException as interruption:
        scheduler.fail(interruption)
        raise
    if scheduler.failure:
        raise scheduler.failure
    return [results[rank] for rank in range(size)]
