"""Real ranks through mpi4py."""

import functools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from gramstep.core import collective
from gramstep.core.arrays import Array
from gramstep.core.protocols import Buffer
from gramstep.core.system import allocate

_FLUSH_SECONDS = 0.2  # on an abort, the launcher drops the output that it has not yet passed on


class Mpi:
    def __init__(self, comm: Any) -> None:
        self._comm, self.rank, self.size = comm, comm.Get_rank(), comm.Get_size()

    def allreduce(self, buffer: Buffer) -> None:
        datatype, operation = _summation(buffer.dtype)
        for piece in _pieces(buffer):
            self._comm.Allreduce(MPI.IN_PLACE, (piece, datatype), operation)

    def start_allreduce(self, buffer: Buffer) -> Callable[[], object]:
        datatype, operation = _summation(buffer.dtype)
        requests = [self._comm.Iallreduce(MPI.IN_PLACE, (piece, datatype), operation) for piece in _pieces(buffer)]
        return lambda: MPI.Request.Waitall(requests)

    def allreduce_dlpack(self, buffer: Buffer) -> None:
        """Of a tensor where it lies, which for a GPU's takes a CUDA-aware MPI."""
        for piece in buffer.view(-1).split(max(1, collective.MESSAGE_BYTES // buffer.itemsize)):
            self._comm.Allreduce(MPI.IN_PLACE, piece)

    def allgather(self, value: Any) -> list[Any]:
        return self._comm.allgather(value)

    def alltoall(self, pieces: Sequence[Array]) -> list[Array]:
        private = self._comm.Dup()  # the caller's own messages must not match ours
        layouts = private.alltoall([(piece.shape, piece.dtype) for piece in pieces])
        received = [pieces[peer] if peer == self.rank else allocate(*layouts[peer]) for peer in range(self.size)]
        requests = []
        for distance in range(1, self.size):
            source, target = (self.rank - distance) % self.size, (self.rank + distance) % self.size
            requests += [private.Irecv((part, MPI.BYTE), source) for part in _pieces(received[source])]
            outgoing = np.ascontiguousarray(pieces[target])
            requests += [private.Isend((part, MPI.BYTE), target) for part in _pieces(outgoing)]
        MPI.Request.Waitall(requests)
        private.Free()
        return received

    def split(self, colour: int) -> "Mpi":
        return Mpi(self._comm.Split(colour, self.rank))

    def close(self) -> None:
        self._comm.Free()

    def abort(self, status: int) -> None:
        time.sleep(_FLUSH_SECONDS)
        MPI.COMM_WORLD.Abort(status)
        os._exit(status)  # MPICH only asks the launcher, and may return before it is killed


def _pieces(array: Array) -> Iterator[Array] | tuple[Array]:
    """Views that share the array's memory, each short enough for one message."""
    if array.itemsize == 2:
        array = array.view(np.uint16)  # bfloat16 exports no buffer
    if array.nbytes <= collective.MESSAGE_BYTES:
        return (array,)
    flat, length = array.reshape(-1), max(1, collective.MESSAGE_BYTES // array.itemsize)
    return (flat[start : start + length] for start in range(0, flat.size, length))


@functools.cache
def _summation(dtype: np.dtype[Any]) -> tuple[MPI.Datatype, MPI.Op]:
    if dtype.itemsize != 2:
        return MPI.Datatype.fromcode(dtype.char), MPI.SUM

    # MPI has no portable 2-byte float, so the bits travel as integers and we do the adding.
    def add(incoming: Any, total: Any, _: MPI.Datatype) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            np.frombuffer(total, dtype)[:] += np.frombuffer(incoming, dtype)

    return MPI.UINT16_T, MPI.Op.Create(add, commute=True)
