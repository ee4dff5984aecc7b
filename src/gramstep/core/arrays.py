"""Rows in host memory, in any storage format."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BLOCK_LANES = 8  # float64s in a cache line
_DOUBLE = np.dtype(np.float64)


class Csr(NamedTuple):
    """Sparse rows with sorted, unique indices. SciPy's class cannot hold 2-byte floats."""

    data: Array
    indices: Array
    indptr: Array
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indptr) - 1, self.width

    @property
    def dtype(self) -> DType:
        return self.data.dtype


Rows: TypeAlias = Array | Csr


def starts_of(lengths: Array | Sequence[int]) -> Array:
    """Where each of a run of pieces starts, and where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def aligned_zeros(shape: tuple[int, int], dtype: DType = _DOUBLE) -> Array:
    """Starting on a cache line, if they are float64."""
    memory = np.zeros(shape[0] * shape[1] + BLOCK_LANES, dtype)
    start = -(memory.ctypes.data // memory.itemsize) % BLOCK_LANES
    return memory[start : start + shape[0] * shape[1]].reshape(shape)


def block_of_zeros(columns: int, outputs: int, dtype: DType = _DOUBLE) -> Array:
    """A row for each column, padded to whole cache lines, in which its outputs' weights lie together."""
    return aligned_zeros((columns, outputs + -outputs % BLOCK_LANES), dtype)


def side_by_side(coef: Array) -> Array:
    """As `block_of_zeros` lays them out."""
    block = block_of_zeros(coef.shape[1], len(coef), coef.dtype)
    block[:, : len(coef)] = coef.T
    return block


def inner(a: Array, b: Array) -> float:
    return float(np.vdot(a, b))


def values_of(rows: Rows) -> Array:
    return rows.data if isinstance(rows, Csr) else rows
