"""Hashes of training rows, to tell whether a checkpoint belongs to them."""

import hashlib

import numpy as np
from numba import uint64

from gramstep.backends.cpu.intrinsics import read
from gramstep.backends.cpu.jit import inlined, kernel
from gramstep.backends.cpu.rows import KernelRows, kernel_rows
from gramstep.core.arrays import Array, Rows
from gramstep.core.pool import in_parallel
from gramstep.problem.objective import Objective


@inlined
def _mixed(word: int) -> int:
    word = (word ^ (word >> uint64(32))) * uint64(0xD6E8FEB86659FD93)
    return word ^ (word >> uint64(29))


@kernel
def _hash_rows(X: KernelRows, start: int, stop: int, like: Array, hashes: Array) -> None:
    for row in range(start, stop):
        first, last = X.span(row)
        total = hashes[row]
        for entry in range(first, last):
            x = read(X.values, entry, like)
            # The last bits are left out: a number that ranks computed together may differ there with their count.
            word = (np.float64(x).view(np.uint64) + uint64(128)) >> uint64(8)
            total += _mixed(_mixed(word) + X.column(entry, first)) if x != 0.0 else uint64(0)
        hashes[row] = _mixed(_mixed(total))


def _extended(hashes: Array, values: Rows, threads: int) -> Array:
    rows, like = kernel_rows(values), np.empty(0)
    in_parallel(lambda start, stop: _hash_rows(rows, start, stop, like, hashes), len(hashes), threads, len(rows.values))
    return hashes


def fingerprints(problem: Objective, *further: Array) -> tuple[str, list[str]]:
    """One of all the rows, whatever their order and split; and one of each rank's rows, in order.

    `further` are more numbers for each row.
    """
    X, targets, comm = problem.X, problem.targets, problem.comm
    hashes = problem.design.kept(
        "hashes", lambda: _extended(np.zeros(X.shape[0], np.uint64), X.to_host(), X.threads)
    ).copy()
    for column in [targets.y, targets.weights, *(() if targets.offset is None else targets.offset), *further]:
        _extended(hashes, np.asarray(column, np.float64)[:, None], X.threads)
    sums, shards = zip(*comm.allgather((int(hashes.sum()), hashlib.sha256(hashes.data).hexdigest()[:16])), strict=True)
    return f"{sum(sums) % 2**64:016x}", list(shards)
