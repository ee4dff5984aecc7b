"""The rates that the cost model needs, and how they are measured."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, inf, log2

import numpy as np

from gramstep.core.protocols import Communicator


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
        return inside + _allreduce(
            -(-ranks // near), payload * min(stride, self.node_size), self.latency, self.bandwidth
        )


def _allreduce(ranks: int, payload: float, latency: float, bandwidth: float) -> float:
    return latency * ceil(log2(ranks)) + payload * 2 * (ranks - 1) / ranks / bandwidth


def _least_seconds(action: Callable[[], object], tries: int, run: int = 1) -> float:
    """The least, because a busy host only ever adds. A run of calls hides which rank came first."""
    times = []
    for _ in range(tries):
        start = time.perf_counter()
        for _ in range(run):
            action()
        times.append((time.perf_counter() - start) / run)
    return min(times)


def measure(comm: Communicator) -> Machine:
    """In a few milliseconds, on all ranks at once. Each gets the same figures."""
    small, square, stream = np.zeros(16, np.float32), np.ones((192, 192), np.float32), np.ones(1 << 20, np.float32)
    short = max(comm.allgather(_least_seconds(lambda: comm.allreduce(small), 3, run=3)))
    large = np.zeros(1 << (17 if short < 5e-4 else 15), np.float32)  # a slow link must not make measuring slow
    mine = [
        _least_seconds(lambda: comm.allreduce(large), 2),
        _least_seconds(stream.max, 3),
        _least_seconds(lambda: square @ square, 3),
    ]
    long, read, product = np.median(comm.allgather(mine), axis=0).tolist()
    ranks = max(comm.size, 2)
    bandwidth = large.nbytes * 2 * (ranks - 1) / ranks / max(long - short, 0.1 * long)
    return Machine(short / ceil(log2(ranks)), bandwidth, stream.nbytes / read / 2, len(square) ** 3 / product)
