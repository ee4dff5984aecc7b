"""Small patterns built on the `Communicator` protocol."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.errors import GramstepError, InputError
from gramstep.core.protocols import Communicator

MESSAGE_BYTES = int(os.environ.get("GRAMSTEP_MESSAGE_BYTES", 1 << 30))
"""The longest single message: MPI counts are 32-bit."""


def summed(comm: Communicator, *parts: Any) -> list[Array]:
    """Sum several float64 quantities over the ranks in one AllReduce."""
    arrays = [np.asarray(part, np.float64) for part in parts]
    if comm.size == 1:
        return arrays
    message = np.concatenate([array.ravel() for array in arrays])
    comm.allreduce(message)
    ends = accumulate(array.size for array in arrays)
    return [message[end - array.size : end].reshape(array.shape) for end, array in zip(ends, arrays, strict=True)]


def concatenated(comm: Communicator, own: Array) -> Array:
    """Every rank's array, joined along the last axis. Empty ones have no say in the type."""
    return own if comm.size == 1 else np.concatenate([part for part in comm.allgather(own) if part.size] or [own], -1)


@contextmanager
def same_error_everywhere(comm: Communicator) -> Iterator[None]:
    """Bad input found by one rank inside this block is raised on all. The block must not communicate."""
    if comm.size == 1:
        yield
        return
    reason = None
    try:
        yield
    except (GramstepError, ValueError, TypeError, OSError) as error:
        reason = str(error)
    for rank, theirs in enumerate(comm.allgather(reason)):
        if theirs is not None:
            raise InputError(f"rank {rank}: {theirs}")
