"""Where a fit runs: the user's X as a backend's matrix. Nothing here imports torch unless the user's call needs it."""

from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.sparse as sp

from gramstep.backends.cpu import passes
from gramstep.backends.cpu.coded import CodedMatrix
from gramstep.backends.cpu.matrix import CpuMatrix
from gramstep.backends.cpu.rows import Sparse, kernel_rows
from gramstep.backends.protocols import Matrix
from gramstep.core.arrays import Array, Csr, DType, Rows
from gramstep.core.coded import Coded
from gramstep.core.errors import GramstepError, MissingExtraError, option
from gramstep.core.pool import in_parallel
from gramstep.core.precision import format_of
from gramstep.core.protocols import Communicator
from gramstep.core.system import allocate
from gramstep.data.encoding.arrays import as_numeric, as_readable, check_index, tensor_or_none

_BLOCK_ROWS, _BLOCK_ENTRIES = 64, 8192  # in blocks, a transposition stays in the cache
_FEW_ENTRIES = 1 << 20  # SciPy checks so many in a millisecond, which is not worth compiling a kernel for


def as_matrix(X: Any, device: str, threads: int) -> Matrix:
    if device == "cpu":
        if isinstance(X, Coded):
            return CodedMatrix(as_numeric(X), threads)
        return CpuMatrix(_kernel_input(X, threads), threads)
    _select_gpu()
    from gramstep.backends.cuda import copies
    from gramstep.backends.cuda.levels import CudaLevelMatrix
    from gramstep.backends.cuda.matrix import CudaMatrix

    if isinstance(X, Coded):
        return CudaLevelMatrix.of(as_numeric(X))
    tensor = tensor_or_none(X)
    rows = None if tensor is None else copies.from_tensor(tensor)
    return CudaMatrix.like(_kernel_input(X, threads)) if rows is None else CudaMatrix(rows)


def as_row_values(values: Any, device: str) -> Any:
    """Targets, weights or offsets. A vector of plain numbers that is on the fit's GPU stays there."""
    if device == "cuda" and (tensor := tensor_or_none(values)) is not None:
        from gramstep.backends.cuda.arrays import in_place

        if tensor.ndim == 1 and (buffer := in_place(tensor)) is not None:
            return buffer
    return as_readable(values)


def _kernel_input(X: Any, threads: int) -> Rows:
    """Row-major, or CSR with sorted and unique indices."""
    X = as_numeric(X)
    if not sp.issparse(X):
        return _row_major(X, threads)
    end = X.indptr[-1]
    data, indices = np.ascontiguousarray(X.data[:end], _storage_for(X.dtype)), np.ascontiguousarray(X.indices[:end])
    entries = kernel_rows(rows := Csr(data, indices, X.indptr.astype(np.int64), X.shape[1]))
    assert isinstance(entries, Sparse)
    if len(data) <= _FEW_ENTRIES:
        fresh = sp.csr_array((data, indices, X.indptr), X.shape)  # X may remember an order that it no longer has
        parts = [(int(not fresh.has_canonical_format), int(entries.indices.max(initial=0)))]
    else:
        parts = in_parallel(lambda start, stop: passes.disorder(entries, start, stop), X.shape[0], threads, len(data))
    check_index(max(greatest for _, greatest in parts), X.shape[1])
    if not any(descents for descents, _ in parts):
        return rows
    tidy = sp.csr_array((data, indices, X.indptr), X.shape, copy=True)
    tidy.sum_duplicates()
    return Csr(tidy.data, tidy.indices, tidy.indptr.astype(np.int64), X.shape[1])


def _storage_for(dtype: DType) -> DType:
    """The narrowest of float32 and float64 that holds every value exactly."""
    if format_of(dtype):
        return dtype
    return np.dtype(np.float32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else np.float64)


def _row_major(X: Array, threads: int) -> Array:
    dtype = _storage_for(X.dtype)
    whole_rows = X.strides[1] == X.itemsize and X.strides[0] >= X.shape[1] * X.itemsize  # as in table[:, 1:]
    if (X.flags.c_contiguous or whole_rows) and X.flags.aligned and X.dtype == dtype:
        return X
    out, block = allocate(X.shape, dtype), max(_BLOCK_ROWS, _BLOCK_ENTRIES // X.shape[1])

    def copy(start: int, stop: int) -> None:
        for first in range(start, stop, block):
            out[first : min(first + block, stop)] = X[first : min(first + block, stop)]

    in_parallel(copy, len(X), threads, X.size)
    return out


def for_device(comm: Communicator, device: str) -> Communicator:
    """A communicator that can sum this device's buffers."""
    if device == "cuda":
        with suppress(GramstepError):  # `as_matrix` raises it again, where every rank gets to hear of it
            _select_gpu()
            from gramstep.comm.staging import Staged
            from gramstep.comm.torch import Torch

            return comm if isinstance(comm, Torch) else Staged(comm)
    return comm


def card_fingerprint(device: str) -> bytes:
    """Ranks whose cards differ in this get different last bits, and so count as unlike nodes."""
    if device == "cuda":
        with suppress(GramstepError):  # as above
            _select_gpu()
            from gramstep.backends.cuda.device import arithmetic

            return repr(arithmetic()).encode()
    return b""


def _select_gpu() -> None:
    if not (find_spec("torch") and find_spec("triton")):
        raise MissingExtraError(option("device", "cuda"), "cuda")
    from gramstep.backends.cuda.device import select_gpu

    select_gpu()
