"""Gram matrices: of the columns, for Newton steps, and of a block's rows, for s-step SGD.

Dense rows are widened a block at a time and given to the BLAS. Sparse rows cost by their non-zeros, unless there
are so many that the BLAS is quicker.
"""

from collections.abc import Sequence

import numpy as np
from numba import uint64

from gramstep.backends.cpu.blas import syrk
from gramstep.backends.cpu.copies import AHEAD
from gramstep.backends.cpu.intrinsics import bits, read, write
from gramstep.backends.cpu.jit import kernel
from gramstep.backends.cpu.rows import Dense, KernelRows, Sparse
from gramstep.backends.protocols import gram_words
from gramstep.core.arrays import Array, DType, starts_of
from gramstep.core.pool import in_parallel, pieces

_SCATTER_COST = 16  # of one scattered multiply-add, in those of the BLAS
_PIECE_PAIRS, _PIECE_PRODUCTS = 1 << 26, 1 << 32  # in one call, sparse and by the BLAS: a fraction of a second
_PRIVATE_BYTES = 1 << 30  # for all threads' own copies of a Gram matrix
_WORK_PER_CELL = 4  # below it, clearing and adding a thread's own copy costs more than the thread saves
_BLOCK_ROWS, _BLOCK_ENTRIES = 512, 1 << 15  # at least both, so that a call of the BLAS outweighs its overhead
_SAMPLE_ROWS = 1024  # enough to estimate the mean square of the rows' lengths
_LINK_COST = 8 * _SCATTER_COST  # following a linked list misses the cache, and costs several scattered adds


@kernel
def _widen(X: KernelRows, rows: Array, roots: Array, centre: Array, out: Array) -> None:
    """out[i] = roots[i] * (row - centre, 1) in the stored entries; `out` may have no column for the 1."""
    for i in range(len(rows)):
        X.fetch(rows[min(i + AHEAD, len(rows) - 1)])
        first, last = X.span(rows[i])
        line, root = out[i], roots[i]
        for entry in range(first, last):
            j = X.column(entry, first)
            line[j] = root * (read(X.values, entry, centre) - centre[j])
        if len(line) > X.width:
            line[X.width] = root


def widened(X: KernelRows, rows: Array, roots: Array, centre: Array, buffer: Array) -> Array:
    """`_widen` into the first rows of `buffer`."""
    block = buffer[: len(rows)]
    if isinstance(X, Sparse):
        block.fill(0)
    _widen(X, rows, roots, centre, block)
    return block


@kernel
def _add_outer_products(X: Sparse, rows: Array, weights: Array, centre: Array, line: Array, out: Array) -> None:
    ones = out[X.width]
    for i in range(len(rows)):
        X.fetch(rows[min(i + AHEAD, len(rows) - 1)])
        first, last = X.span(rows[i])
        columns = X.indices[first:last]
        for a in range(last - first):
            line[a] = read(X.values, first + a, centre) - centre[columns[a]]
            factor, target = weights[i] * line[a], out[columns[a]]
            ones[columns[a]] += factor
            for b in range(a + 1):
                target[columns[b]] += factor * line[b]
        ones[X.width] += weights[i]


def column_gram(X: KernelRows, rows: Array, weights: Array, centre: Array, dtype: DType, threads: int) -> Array:
    size = X.width + 1

    def by_blas(start: int, stop: int) -> Array:
        total = np.zeros((size, size), dtype)
        height = min(max(_BLOCK_ROWS, _BLOCK_ENTRIES // size), 1 + _PIECE_PRODUCTS // size**2)
        buffer = np.empty((min(stop - start, height), size), dtype)
        for part in pieces(start, stop, len(buffer) or 1):
            syrk(widened(X, rows[part], np.sqrt(weights[part]), centre, buffer), total, of_rows=False, keep=1.0)
        return total

    def by_entries(start: int, stop: int) -> Array:
        assert isinstance(X, Sparse)
        total = np.zeros((size, size))
        for part in pieces(start, stop, 1 + int(_PIECE_PAIRS * len(rows) / (work + 1))):
            _add_outer_products(X, rows[part], weights[part], centre, np.empty(size), total)
        return total

    task, work = by_blas, len(rows) * size * (1 + size / _SCATTER_COST)
    if isinstance(X, Sparse):
        some = rows[:: len(rows) // _SAMPLE_ROWS + 1]
        pairs = np.square(X.indptr[some + 1] - X.indptr[some], dtype=float).sum() * len(rows) / max(len(some), 1)
        if pairs < work:
            task, work = by_entries, pairs
    most_threads = int(min(_PRIVATE_BYTES / 8, work / _WORK_PER_CELL) // size**2)
    total, *others = in_parallel(task, len(rows), min(threads, most_threads), work)
    for other in others:
        total += other
    return total.astype(dtype, copy=False)


@kernel
def _pack(square: Array, rows: int, batch: int, out: Array) -> None:
    at = 0
    for i in range(batch, rows):
        line, earlier = square[i], i - i % batch
        for j in range(earlier):
            write(out, at + j, line[j])
        at += earlier


@kernel
def _matching_products(X: Sparse, start: int, stop: int, batch: int, latest: Array, chain: Array, out: Array) -> None:
    """Each column's entries in earlier batches form a linked list, so only pairs that share a column are met."""
    base, at = X.indptr[start], 0
    for first in range(start, stop, batch):
        last = min(first + batch, stop)
        for row in range(first, last):
            line = out[at:]
            for entry in range(*X.span(row)):
                x, other = read(X.values, entry, out), latest[X.indices[entry]]
                while other >= 0:
                    line[uint64(chain[uint64(other), 1])] += x * read(X.values, base + other, out)
                    other = chain[uint64(other), 0]
            at += first - start
        for row in range(first, last):
            for entry in range(*X.span(row)):
                chain[entry - base, 0], chain[entry - base, 1] = latest[X.indices[entry]], row - start
                latest[X.indices[entry]] = entry - base
    for entry in range(base, X.indptr[stop]):
        latest[X.indices[entry]] = -1


class RowGrams:
    """Packed Gram blocks of one tile, summed in `dtype` and returned in `wire`."""

    def __init__(self, X: KernelRows, counts: Array, batch: int, dtype: DType, wire: DType) -> None:
        self._X, self._batch, self._dtype, self._wire = X, batch, dtype, wire
        self._latest: Array | None = None
        if isinstance(X, Sparse):
            shared_columns = np.square(counts / max(len(X.indptr) - 1, 1)).sum()
            if shared_columns * _LINK_COST <= X.width:
                self._latest = np.full(X.width, -1, np.int64)

    def __call__(self, blocks: Sequence[tuple[int, int]]) -> Array:
        edges = starts_of([gram_words(stop - start, self._batch) for start, stop in blocks])
        if isinstance(self._X, Dense) or self._latest is None:
            return self._by_blas(blocks, edges)
        X, out = self._X, np.zeros(edges[-1], self._dtype)
        for (start, stop), at in zip(blocks, edges, strict=False):
            chain = np.empty((X.indptr[stop] - X.indptr[start], 2), np.int64)
            _matching_products(X, start, stop, self._batch, self._latest, chain, out[at:])
        return out.astype(self._wire, copy=False)

    def _by_blas(self, blocks: Sequence[tuple[int, int]], edges: Array) -> Array:
        X, longest = self._X, max(stop - start for start, stop in blocks)
        out, square = np.empty(edges[-1], self._wire), np.empty((longest, longest), self._dtype)
        buffer, ones, zeros = np.empty((longest, X.width), self._dtype), np.ones(longest), np.zeros(X.width)
        for (start, stop), at in zip(blocks, edges, strict=False):
            if stop - start > self._batch:
                syrk(widened(X, np.arange(start, stop), ones, zeros, buffer), square, of_rows=True, keep=0.0)
                _pack(square, stop - start, self._batch, bits(out[at:]))
        return out
