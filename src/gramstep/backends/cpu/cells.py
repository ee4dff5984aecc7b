"""Two scans of every cell that no solver needs: the rows' hashes, and a search for certain values."""

import numpy as np
from numba import uint64

from gramstep.backends.cpu.intrinsics import read
from gramstep.backends.cpu.jit import inlined, kernel
from gramstep.backends.cpu.rows import KernelRows, kernel_rows
from gramstep.core.arrays import Array, Rows, values_of
from gramstep.core.pool import in_parallel

_FEW_CELLS = 1 << 20  # their extremes cost next to nothing, and usually spare a first fit the compiling of a search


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


def extend_hashes(hashes: Array, values: Rows, threads: int) -> Array:
    """In place, with further cells of each row."""
    rows, like = kernel_rows(values), np.empty(0)
    in_parallel(lambda start, stop: _hash_rows(rows, start, stop, like, hashes), len(hashes), threads, len(rows.values))
    return hashes


@inlined
def _is_among(size: float, sizes: Array, least: float) -> bool:
    found = size >= least
    for each in sizes:
        found |= size == each
    return found


@kernel
def _find(X: KernelRows, start: int, stop: int, sizes: Array, least: float, found: Array) -> None:
    """`sizes` ascend, and few numbers are as large as the third."""
    for row in range(start, stop):
        first, last = X.span(row)
        large = 0
        for entry in range(first, last):
            size = abs(read(X.values, entry, found))
            large += (size == sizes[0]) | (size == sizes[1]) | (size >= sizes[2])
        for entry in range(first, last if large else first):
            x, j = read(X.values, entry, found), X.column(entry, first)
            if abs(x) >= sizes[0] and abs(x) > abs(found[j]) and _is_among(abs(x), sizes, least):
                found[j] = x


def cells_among(values: Rows, sizes: Array, least: float, threads: int) -> Array:
    rows, cells = kernel_rows(values), values_of(values)
    by_extremes = cells.size <= _FEW_CELLS or values.shape[1] == 1  # rows of one cell are slow to search
    if by_extremes and max(cells.max(initial=0), -cells.min(initial=0)) < min(sizes[0], least):
        return np.zeros(values.shape[1])

    def search(start: int, stop: int) -> Array:
        _find(rows, start, stop, sizes, least, found := np.zeros(values.shape[1]))
        return found

    found, *others = in_parallel(search, values.shape[0], threads, len(rows.values))
    for other in others:
        np.copyto(found, other, where=np.abs(other) > np.abs(found))
    return found
