"""The rates that the cost model needs, and how they are measured."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, inf, log2

import numpy as np

from gramstep.core.protocols import Buffer, Communicator

# The probes, in float32 numbers: each is large enough to time, and all together take milliseconds.
_SHORT_MESSAGE, _LONG_MESSAGE, _STREAM, _GEMM_SIDE = 16, 1 << 17, 1 << 20, 192
_SLOW_LINK, _SLOW_LINK_MESSAGE = 5e-4, 1 << 15  # past this latency in seconds, the long message would take too long
_TRIES = 3  # the first warms the caches
_LEAST_TRANSFER = 0.1  # of the long message's time, so that noise cannot make the bandwidth infinite or negative


@dataclass(frozen=True)
class Machine:
    """For one rank, in seconds, bytes and multiply-adds."""

    latency: float
    """Of one hop of an AllReduce, which takes log2(ranks) of them."""
    bandwidth: float
    memory_bandwidth: float
    gemm_rate: float
    call: float = 12e-6
    """Python and kernel launches around each collective."""
    step: float = 0.0
    """The least that a step takes however small it is, as on a GPU."""
    half_gemm_speedup: float = 1.0
    """Of a GEMM on 2-byte numbers."""
    memory: float = inf
    node_size: int = 1
    """Ranks on a node. They share its `bandwidth`, and reach each other at the two rates below."""
    node_latency: float = 0.0
    node_bandwidth: float = inf

    def allreduce(self, ranks: int, payload: float, stride: int = 1) -> float:
        """Among every `stride`th rank, while the ranks between do the same: first inside nodes, then across them."""
        near = min(ranks, max(1, self.node_size // stride))
        inside = _allreduce(near, payload, self.node_latency, self.node_bandwidth)
        nodes, node_payload = -(-ranks // near), payload * min(stride, self.node_size)
        return inside + _allreduce(nodes, node_payload, self.latency, self.bandwidth)


def _allreduce(ranks: int, payload: float, latency: float, bandwidth: float) -> float:
    return latency * ceil(log2(ranks)) + payload * 2 * (ranks - 1) / ranks / bandwidth


def _least_seconds(
    action: Callable[[], object], tries: int = _TRIES, run: int = 1, wait: Callable[[], None] = lambda: None
) -> float:
    """The least, because a busy host only ever adds. A run of calls hides which rank came first."""
    times = []
    for _ in range(tries):
        start = time.perf_counter()
        for _ in range(run):
            action()
        wait()
        times.append((time.perf_counter() - start) / run)
    return min(times)


def measure(
    comm: Communicator,
    message: Callable[[int], Buffer] = lambda length: np.zeros(length, np.float32),
    wait: Callable[[], None] = lambda: None,
) -> Machine:
    """In a few milliseconds, on all ranks at once. Each gets the same figures.

    To time sums in a device's memory, give a way to make a float32 `message` there, and to `wait` for the device.
    """
    small, stream = message(_SHORT_MESSAGE), np.ones(_STREAM, np.float32)
    short = max(comm.allgather(_least_seconds(lambda: comm.allreduce(small), run=_TRIES, wait=wait)))
    large = message(_LONG_MESSAGE if short < _SLOW_LINK else _SLOW_LINK_MESSAGE)
    square = np.ones((_GEMM_SIDE, _GEMM_SIDE), np.float32)
    sending = _least_seconds(lambda: comm.allreduce(large), 2, wait=wait)
    mine = sending, _least_seconds(stream.max), _least_seconds(lambda: square @ square)
    long, read, product = np.median(comm.allgather(mine), axis=0).tolist()
    ranks = max(comm.size, 2)
    bandwidth = large.nbytes * 2 * (ranks - 1) / ranks / max(long - short, _LEAST_TRANSFER * long)
    return Machine(short / ceil(log2(ranks)), bandwidth, stream.nbytes / read / 2, len(square) ** 3 / product)
