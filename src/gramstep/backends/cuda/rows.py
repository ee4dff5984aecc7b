"""Rows in device memory, and the tiles through which every kernel reads them.

A tile is ROWS rows by COLUMNS stored entries. Dense and CSR rows differ only in `span` and `entries`, and Triton
picks the branch when it compiles.
"""

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from gramstep.backends.cuda import device

INTERPRETED = tl.constexpr(device.INTERPRETED)

STAGES = tl.constexpr(3)  # of a pipelined loop: two tiles are on their way to shared memory while one is used
VECTOR_BYTES = 16  # the longest load of a thread
_MOST_PADDING = 0.25  # of a row: more would cost more bandwidth than longer loads gain

_PROGRAMS = 12  # for each multiprocessor: whether it holds 1, 2, 3, 4 or 6 at a time, the last wave is full
PART_ROWS = 256  # the fewest that are worth writing a part of a sum and reading it again

# Few shapes, because each is compiled apart. Rows of up to _SHORT_ROW entries would leave a wide tile half empty.
TALL_TILE, _WIDE_TILE, _SHORT_ROW = {"ROWS": 64, "COLUMNS": 32}, {"ROWS": 16, "COLUMNS": 128}, 64


class DeviceRows(NamedTuple):
    """CSR rows, or dense ones, which have no `indices` and no `indptr` and whose `data` is a matrix.

    Dense rows lie `stride` entries apart, and are loaded `vector` entries at a time. So each is aligned to a vector,
    and is followed by zeros up to the end of its last.
    """

    data: torch.Tensor
    indices: Any
    indptr: Any
    height: int
    width: int
    stride: int | None = None
    vector: tl.constexpr | None = None

    @classmethod
    def dense(cls, X: torch.Tensor) -> "DeviceRows":
        """In the memory of a matrix whose rows are each contiguous."""
        (height, width), stride = X.shape, X.stride(0)
        vector = 1 if X.data_ptr() % VECTOR_BYTES else math.gcd(width, stride, VECTOR_BYTES // X.itemsize)
        return cls(X, None, None, height, width, stride, tl.constexpr(vector))

    @classmethod
    def empty(cls, height: int, width: int, dtype: torch.dtype) -> "DeviceRows":
        """Dense rows for the caller to fill, padded to the longest vector that wastes little."""
        vector = VECTOR_BYTES // dtype.itemsize
        while -width % vector > _MOST_PADDING * width:
            vector //= 2
        padded = device.empty(height, width + -width % vector, dtype=dtype)
        padded[:, width:].zero_()
        return cls.dense(padded)._replace(data=padded[:, :width], width=width)

    @property
    def stored(self) -> int:
        return self.data.numel()


def tiling(X: DeviceRows) -> dict[str, int]:
    return TALL_TILE if X.stored <= _SHORT_ROW * X.height else _WIDE_TILE


def splits(rows: int, programs: int, per_multiprocessor: int = _PROGRAMS) -> int:
    """Into how many parts to split a sum over so many rows, where each part takes so many programs."""
    return max(1, min(per_multiprocessor * device.multiprocessors() // max(programs, 1), rows // PART_ROWS))


@triton.jit
def widened(values: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    if values.dtype.primitive_bitwidth == 16:
        values = values.to(tl.float32)
    return values.to(dtype)


@triton.jit
def rounded(values: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    if INTERPRETED and dtype == tl.bfloat16:  # the interpreter truncates where a GPU rounds to nearest even
        bits = values.to(tl.uint32, bitcast=True)
        values = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).to(tl.uint16).to(dtype, bitcast=True)
    return values.to(dtype)


@triton.jit
def iota(first: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    """In 64 bits, since a row's number times the width may not fit in 32."""
    return first + tl.arange(0, COUNT).to(tl.int64)


@triton.jit
def _aligned(X: tl.tuple, count: tl.tensor) -> tl.tensor:
    """Rounded up to whole vectors. Triton sees that this is a multiple, where of an argument it knows only 16."""
    return (count + (X.vector - 1)) // X.vector * X.vector


@triton.jit
def chosen_rows(chosen: tl.tensor, first: tl.tensor, count: tl.tensor, ROWS: tl.constexpr) -> tl.tuple:
    """The rows from place `first` on in a list of `count`, and which of those places it has. None lists all rows."""
    rows = iota(first, ROWS)
    live = tl.arange(0, ROWS) < tl.minimum(count - first, ROWS).to(tl.int32)  # in 32 bits, to save registers
    if chosen is not None:
        rows = tl.load(chosen + rows, live, 0)
    return rows, live


@triton.jit
def cells(X: tl.tuple, first: tl.tensor, live: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """Of the dense rows that start at `first`, and zero outside X. The arguments are broadcast together."""
    return tl.load(X.data + first + columns, live & (columns < _aligned(X, X.width)), 0.0)


@triton.jit
def dense_tile(X: tl.tuple, rows: tl.tensor, live: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """`cells`, by the rows' numbers."""
    return cells(X, rows * _aligned(X, X.stride), live, columns)


@triton.jit
def span(X: tl.tuple, rows: tl.tensor, live: tl.tensor) -> tl.tuple:
    """Where each row's entries start, how many it has, and the most that any has."""
    if X.indptr is None:
        first, length, longest = rows * _aligned(X, X.stride), tl.where(live, X.width, 0), X.width
    else:
        first = tl.load(X.indptr + rows, live, 0)
        length = (tl.load(X.indptr + rows + 1, live, 0) - first).to(tl.int32)
        longest = tl.max(length)
    return first, length, longest


@triton.jit
def entries(X: tl.tuple, first: tl.tensor, length: tl.tensor, at: tl.tensor, COLUMNS: tl.constexpr) -> tl.tuple:
    """From each row's entry `at` on: the values, zero past its end; their columns; and which columns are valid.

    Dense rows share their columns, so those have one row.
    """
    places = at + tl.arange(0, COLUMNS)[None, :]
    if X.indptr is None:
        columns, valid = places, places < X.width
        values = cells(X, first[:, None], length[:, None] > 0, places)
    else:
        valid = places < length[:, None]
        columns = tl.load(X.indices + first[:, None] + places, valid, 0)
        values = tl.load(X.data + first[:, None] + places, valid, 0.0)
    return values, columns, valid


@triton.jit
def dots(X: tl.tuple, rows: tl.tensor, live: tl.tensor, w: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    """X[rows] w, in the type of w."""
    first, length, longest = span(X, rows, live)
    sums = tl.zeros((rows.shape[0], COLUMNS), w.dtype.element_ty)
    for at in range(0, longest, COLUMNS):
        values, columns, valid = entries(X, first, length, at, COLUMNS)
        sums += widened(values, sums.dtype) * tl.load(w + columns, valid, 0.0)
    return tl.sum(sums, 1)


@triton.jit
def axpys(X: tl.tuple, rows: tl.tensor, live: tl.tensor, v: tl.tensor, out: tl.tensor, COLUMNS: tl.constexpr) -> None:
    """out += X[rows]' v, for CSR rows."""
    first, length, longest = span(X, rows, live)
    for at in range(0, longest, COLUMNS):
        values, columns, valid = entries(X, first, length, at, COLUMNS)
        tl.atomic_add(out + columns, widened(values, v.dtype) * v[:, None], valid, sem="relaxed")
