"""Kernels that copy rows: gathered, centred, scaled, rounded, compressed or transposed on the way."""

from collections.abc import Sequence

import numpy as np
from numba import uint64

from gramstep.backends.cpu.intrinsics import bits, prefetch, read, write
from gramstep.backends.cpu.jit import kernel
from gramstep.backends.cpu.rows import Dense, KernelRows, Sparse
from gramstep.core.arrays import Array, Csr, DType, Rows, starts_of
from gramstep.core.pool import in_parallel
from gramstep.core.system import allocate

AHEAD = 8  # rows between a prefetch and its use, to cover the latency of memory
SPARSE_WORK = 4  # the cost of a sparse entry in dense ones: it has an index, and is not vectorised
_WRITES_AHEAD = 16  # entries between the prefetch of a scattered place and the write to it

Span = tuple[int, int]


@kernel
def _gather_span(X: Dense, rows: Array, left: int, centre: Array, scale: Array, out: Array) -> None:
    """The columns from `left` on; `centre` and `scale` are already cut to them."""
    width = len(centre)
    for i in range(len(rows)):
        X.fetch(rows[min(i + AHEAD, len(rows) - 1)])
        source = rows[i] * X.stride + left
        for j in range(width):
            write(out, i * width + j, (read(X.values, source + j, centre) - centre[j]) * scale[j])


@kernel
def widen(X: Dense, start: int, out: Array) -> None:
    """As many rows as `out` has, in its type."""
    for i in range(len(out)):
        line, source = out[i], (start + i) * X.stride
        for j in range(X.width):
            line[j] = read(X.values, source + j, out)


@kernel
def _gather_columns(X: Dense, rows: Array, columns: Array, centre: Array, scale: Array, out: Array) -> None:
    width = len(columns)
    for i in range(len(rows)):
        source = rows[i] * X.stride
        for j in range(width):
            write(out, i * width + j, (read(X.values, source + columns[j], centre) - centre[j]) * scale[j])


@kernel
def _count_entries(X: KernelRows, rows: Array, places: Array, keep_zeros: bool, like: Array, lengths: Array) -> None:
    """Per row, in the columns whose new place is not negative."""
    for i in range(len(rows)):
        first, last = X.span(rows[i])
        kept = 0
        for entry in range(first, last):
            kept += (places[X.column(entry, first)] >= 0) & (keep_zeros | (read(X.values, entry, like) != 0.0))
        lengths[i] = kept


@kernel
def _gather_entries(
    X: KernelRows, rows: Array, places: Array, keep_zeros: bool, centre: Array, scale: Array, out: Sparse
) -> None:
    values, indices, starts, _ = out
    for i in range(len(rows)):
        X.fetch(rows[min(i + AHEAD, len(rows) - 1)])
        entry = first = X.span(rows[i])[0]
        at, end = starts[i], starts[i + 1]
        while at < end:  # write every entry, and move on only past those to keep: no branch to mispredict
            j, x = X.column(entry, first), read(X.values, entry, centre)
            indices[uint64(at)] = places[j]
            write(values, at, (x - centre[j]) * scale[j])
            at += (places[j] >= 0) & (keep_zeros | (x != 0.0))
            entry += 1


@kernel
def _transpose(X: KernelRows, rows: Span, centre: Array, cursors: Array, indices: Array, values: Array) -> None:
    """`cursors` holds where these rows start in each column, and is used up. Dense columns have no `indices`."""
    for row in range(rows[0], rows[1]):
        first, last = X.span(row)
        streaming = X.streams(last, 0)
        for entry in range(first, last):
            if streaming:
                coming = cursors[X.column(entry + _WRITES_AHEAD, first)]
                prefetch(values, coming)
                prefetch(indices, coming)
            j = X.column(entry, first)
            write(values, cursors[j], read(X.values, entry, centre) - centre[j])
            if len(indices):
                indices[uint64(cursors[j])] = row
            cursors[j] += 1


def dense_copy(X: Dense, rows: Array, columns: Array, centre: Array, scale: Array, dtype: DType, threads: int) -> Array:
    out, centre, scale = allocate((len(rows), len(columns)), dtype), centre[columns], scale[columns]

    def copy(start: int, stop: int) -> None:
        if columns[-1] - columns[0] == len(columns) - 1:
            _gather_span(X, rows[start:stop], int(columns[0]), centre, scale, bits(out[start:stop]))
        else:
            _gather_columns(X, rows[start:stop], columns, centre, scale, bits(out[start:stop]))

    if out.size:
        in_parallel(copy, len(rows), threads, out.size)
    return out


def sparse_copy(
    X: KernelRows, rows: Array, columns: Array, centre: Array, scale: Array, dtype: DType, threads: int
) -> Csr:
    """Sparse rows keep what they store; dense rows keep their non-zeros."""
    places, keep_zeros = np.full(X.width, -1, np.int32), isinstance(X, Sparse)
    places[columns] = np.arange(len(columns))
    if isinstance(X, Sparse) and len(columns) == X.width:
        lengths = X.indptr[rows + 1] - X.indptr[rows]
    else:
        lengths = np.empty(len(rows), np.int64)

        def count(start: int, stop: int) -> None:
            _count_entries(X, rows[start:stop], places, keep_zeros, centre, lengths[start:stop])

        in_parallel(count, len(rows), threads, len(X.values))
    starts = starts_of(lengths)
    out = Csr(allocate((starts[-1],), dtype), allocate((starts[-1],), np.int32), starts, len(columns))

    def copy(start: int, stop: int) -> None:
        part = Sparse(bits(out.data), out.indices, starts[start : stop + 1], out.width)
        _gather_entries(X, rows[start:stop], places, keep_zeros, centre, scale, part)

    in_parallel(copy, len(rows), threads, SPARSE_WORK * len(out.data))
    return out


def transposed_copy(X: KernelRows, parts: Sequence[tuple[Span, Array]], centre: Array, dtype: DType) -> Rows:
    """Of (X - centre, 1). A thread copies each of the `parts`: a run of rows, with its entries in each column."""
    rows, ends = parts[-1][0][1], np.cumsum([counts for _, counts in parts], axis=0)
    starts = starts_of(np.append(ends[-1], rows))
    values, indices = allocate((starts[-1],), dtype), allocate((starts[-1] * isinstance(X, Sparse),), np.int32)

    def copy(first: int, last: int) -> None:
        for (span, counts), end in zip(parts[first:last], ends[first:last], strict=True):
            _transpose(X, span, centre, starts[:-2] + end - counts, indices, values)

    in_parallel(copy, len(parts), len(parts), SPARSE_WORK * len(values))
    values[starts[-2] :] = 1
    if isinstance(X, Dense):
        return values.reshape(X.width + 1, rows)
    indices[starts[-2] :] = np.arange(rows)
    return Csr(values, indices, starts, rows)
