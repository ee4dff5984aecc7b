"""A plain thread pool for `nogil` kernels: no OpenMP runtime to meet another, and safe across `fork`."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_LEAST_WORK = 200_000  # numbers to touch; waking a thread costs about as much
_worker = threading.local()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="gramstep")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_parallel(task: Callable[[int, int], T], count: int, threads: int, work: float) -> list[T]:
    """Call `task(start, stop)` on even parts of range(count), and return the results in order.

    The parts depend only on the arguments, so sums over them give the same bits on every run. A task that
    calls this again gets one part, since the threads are taken.
    """
    parts = min(threads, count, int(work // _LEAST_WORK))
    if parts <= 1 or getattr(_worker, "abandoned", None) is not None:
        return [task(0, count)]
    edges = [count * part // parts for part in range(parts + 1)]
    abandoned: list[bool] = []

    def run(part: int) -> T:
        _worker.abandoned = abandoned
        try:
            return task(edges[part], edges[part + 1])
        finally:
            _worker.abandoned = None

    try:
        others = [_pool().submit(run, part) for part in range(1, parts)]
        return [run(0), *(future.result() for future in others)]
    finally:
        abandoned.append(True)


def pieces(start: int, stop: int, length: int) -> Iterator[slice]:
    """For a long task. Ctrl-C is answered between pieces, and then the other threads stop too."""
    for first in range(start, stop, length):
        if getattr(_worker, "abandoned", None):
            return
        yield slice(first, min(first + length, stop))
