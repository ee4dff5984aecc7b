"""Small patterns built on the `Communicator` protocol."""

import os
import pickle
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.buffers import OffHost, on_host
from gramstep.core.errors import GramstepError, InputError
from gramstep.core.protocols import Buffer, Communicator, Unlike

T = TypeVar("T")

SHARED_ERRORS = GramstepError, ValueError, TypeError, OSError, MemoryError, Warning
_SHORT_BYTES = 4096
MESSAGE_BYTES = int(os.environ.get("GRAMSTEP_MESSAGE_BYTES", 1 << 30))
"""The longest single message: MPI counts are 32-bit."""


def summed(comm: Communicator, *parts: Any) -> list[Array]:
    """Sum several float64 quantities over the ranks in one AllReduce."""
    arrays = [np.asarray(on_host(part), np.float64) for part in parts]
    if comm.size == 1:
        return arrays
    message = np.concatenate([array.ravel() for array in arrays])
    comm.allreduce(message)
    ends = accumulate(array.size for array in arrays)
    return [message[end - array.size : end].reshape(array.shape) for end, array in zip(ends, arrays, strict=True)]


def sum_in_place(comm: Communicator, values: Buffer) -> None:
    """Over the ranks, in whichever memory they are."""
    comm.allreduce(values.tensor if isinstance(values, OffHost) else values)


def concatenated(comm: Communicator, own: Array) -> Array:
    """Every rank's array, joined along the last axis. Empty ones have no say in the type."""
    return own if comm.size == 1 else np.concatenate([part for part in comm.allgather(own) if part.size] or [own], -1)


def broadcast(comm: Communicator, value: T) -> T:
    """Rank 0's. A long one is summed as integers with the others' zeros, so that rank 0 sends it only once."""
    stored = b"" if comm.rank else pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    length, stored_if_short = comm.allgather((len(stored), stored if len(stored) <= _SHORT_BYTES else b""))[0]
    if length <= _SHORT_BYTES:
        return pickle.loads(stored_if_short) if comm.rank else value
    words = np.zeros(-(-length // 8), np.int64)
    words.view(np.uint8)[: len(stored)] = np.frombuffer(stored, np.uint8)
    comm.allreduce(words)
    return pickle.loads(words.data) if comm.rank else value


def agreed(comm: Communicator, value: T) -> T:
    """Collective. Rank 0's result of what each rank has computed from shared numbers. Like nodes send nothing.

    Elementwise + - * / and sqrt, NumPy's sums and stable sorts give the same bits anywhere. The BLAS, LAPACK, einsum,
    exp, log, powers and our kernels do not: their results must pass through here before any rank branches on them.
    """
    return comm.broadcast(value) if comm.size > 1 and isinstance(comm, Unlike) else value


def check_same(comm: Communicator, coef: Array) -> None:
    """Collective. On unlike nodes, raise an error unless every rank has these bits."""
    if isinstance(comm, Unlike):
        comm.check(f"coefficients with the checksum {zlib.crc32(coef.tobytes()):08x}")


@contextmanager
def same_error_everywhere(comm: Communicator) -> Iterator[None]:
    """Bad input or a lack of memory on one rank in this block is raised on all. The block must not communicate."""
    if comm.size == 1:
        yield
        return
    failure = None
    try:
        yield
    except SHARED_ERRORS as error:
        failure = shared_error(error, comm.rank)
    for theirs in comm.allgather(failure):
        if theirs is not None:
            raise theirs


def shared_error(error: Exception, rank: int) -> Exception:
    """One of `SHARED_ERRORS`, in a form that can be sent."""
    if isinstance(error, Warning):  # the user's filter has made it an error
        return next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")(f"rank {rank}: {error}")
    if isinstance(error, MemoryError):
        return InputError(f"rank {rank}: {str(error) or 'out of memory'}; use more nodes, or fewer ranks on each")
    return InputError(f"rank {rank}: {error}")


def refuse_differences(settings: Sequence[dict[str, str]]) -> None:
    """Given each rank's."""
    for rank, theirs in enumerate(settings):
        for name in theirs | settings[0]:
            if theirs.get(name) != settings[0].get(name):
                raise InputError(
                    f"rank {rank}: {name} is {theirs.get(name)}, but on rank 0 it is {settings[0].get(name)}"
                )
