"""Hashes of training rows, to tell whether a checkpoint belongs to them."""

import hashlib

import numpy as np

from gramstep.backends.cpu.cells import extend_hashes
from gramstep.core.arrays import Array
from gramstep.core.buffers import on_host
from gramstep.problem.objective import Objective


def fingerprints(problem: Objective, *further: Array) -> tuple[str, list[str]]:
    """One of all the rows, whatever their order and split; and one of each rank's rows, in order.

    `further` are more numbers for each row.
    """
    X, targets, comm = problem.X, problem.targets, problem.comm
    hashes = problem.design.kept("hashes", X.row_hashes).copy()
    for column in [targets.y, targets.weights, *(() if targets.offset is None else targets.offset), *further]:
        extend_hashes(hashes, np.asarray(on_host(column), np.float64)[:, None], X.threads)
    sums, shards = zip(*comm.allgather((int(hashes.sum()), hashlib.sha256(hashes.data).hexdigest()[:16])), strict=True)
    return f"{sum(sums) % 2**64:016x}", list(shards)
