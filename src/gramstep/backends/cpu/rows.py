"""Dense, sparse and coded rows behind the same few methods, so that each kernel is written once."""

import functools
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import int64, types, uint64
from numba.extending import overload_method
from numpy.lib.stride_tricks import as_strided

from gramstep.backends.cpu.intrinsics import (
    LANES,
    add_to,
    bits,
    fma,
    last_lanes,
    load,
    per_line,
    prefetch,
    read,
    splat,
    store,
    times,
    totals,
)
from gramstep.backends.cpu.jit import OPTIONS, inlined, routine
from gramstep.core.arrays import Array, Csr, Rows

CACHED_WEIGHTS = 1 << 17  # 1 MiB of float64; more overflow the second-level cache, and are prefetched
ENTRIES_AHEAD = 64  # between the prefetch of a weight and its use
_FETCH_ENTRIES = 128  # of a row out of sequence; the hardware's prefetcher follows on from there


@inlined
def _prefetch_half(values: Array, at: int) -> int:
    """Prefetch half as many entries as a vector of each of four rows holds, and return where they end."""
    for line in range(0, 2 * LANES, per_line(values)):
        prefetch(values, at + line)
    return at + 2 * LANES


class Dense(NamedTuple):
    """Rows `stride` apart. They are taken four at a time, and a ragged end is one vector that overlaps the last."""

    values: Array
    width: int
    stride: int

    def span(self, row: int) -> tuple[int, int]:
        """Where the row's entries lie in `values`."""
        return row * self.stride, row * self.stride + self.width

    def column(self, entry: int, first: int) -> int:
        """Of an entry of the row whose span starts at `first`."""
        return uint64(entry - first)

    def dots(self, start: int, stop: int, w: Array, out: Array, ahead: int) -> None:
        """out[i] = (row start + i) . w, in the type of w.

        This and `axpys` each prefetch half of the rows `ahead` further on, so that memory is busy through both.
        """
        x, width, stride = self
        if width < LANES:
            for i in range(stop - start):
                out[i] = 0.0
                for j in range(width):
                    out[i] += read(x, (start + i) * stride + j, w) * w[j]
            return
        end = width - LANES
        w_end = last_lanes(load(w, end, w), (width - 1) % LANES + 1)
        fours, coming = (stop - start) & ~3, (start + ahead) * stride
        for i in range(0, fours, 4):
            p, coming = (start + i) * stride, _prefetch_half(x, coming)
            q, r, s = p + stride, p + 2 * stride, p + 3 * stride
            a, b = times(load(x, p + end, w), w_end), times(load(x, q + end, w), w_end)
            c, d = times(load(x, r + end, w), w_end), times(load(x, s + end, w), w_end)
            for j in range(0, end, LANES):
                v, coming = load(w, j, w), _prefetch_half(x, coming)
                a, b = fma(load(x, p + j, w), v, a), fma(load(x, q + j, w), v, b)
                c, d = fma(load(x, r + j, w), v, c), fma(load(x, s + j, w), v, d)
            at = uint64(i)
            out[at], out[at + uint64(1)], out[at + uint64(2)], out[at + uint64(3)] = totals(a, b, c, d)
        for i in range(fours, stop - start):
            p = (start + i) * stride
            a, b, later = times(load(x, p + end, w), w_end), splat(0.0, w), p + ahead * stride
            pairs = (end + LANES - 1) & -(2 * LANES)
            for j in range(0, pairs, 2 * LANES):
                prefetch(x, later + (j >> 1))
                a = fma(load(x, p + j, w), load(w, j, w), a)
                b = fma(load(x, p + j + LANES, w), load(w, j + LANES, w), b)
            if pairs < end:
                a = fma(load(x, p + pairs, w), load(w, pairs, w), a)
            sums = totals(a, b, a, b)
            out[i] = sums[0] + sums[1]

    def axpys(self, start: int, stop: int, factors: Array, w: Array, ahead: int) -> None:
        """w += sum(factors[i] * (row start + i))."""
        x, width, stride = self
        if width < LANES:
            for i in range(stop - start):
                for j in range(width):
                    w[j] += factors[i] * read(x, (start + i) * stride + j, w)
            return
        end, ends = width - LANES, splat(0.0, w)
        fours = (stop - start) & ~3
        coming = (start + ahead + fours // 2) * stride
        for i in range(0, fours, 4):
            p, coming = (start + i) * stride, _prefetch_half(x, coming)
            q, r, s = p + stride, p + 2 * stride, p + 3 * stride
            a, b = splat(read(factors, i, w), w), splat(read(factors, i + 1, w), w)
            c, d = splat(read(factors, i + 2, w), w), splat(read(factors, i + 3, w), w)
            for j in range(0, end, LANES):
                coming = _prefetch_half(x, coming)
                first = fma(load(x, q + j, w), b, times(load(x, p + j, w), a))
                add_to(w, j, fma(load(x, s + j, w), d, fma(load(x, r + j, w), c, first)))
            ends = fma(load(x, q + end, w), b, fma(load(x, p + end, w), a, ends))
            ends = fma(load(x, s + end, w), d, fma(load(x, r + end, w), c, ends))
        for i in range(fours, stop - start):
            p, a = (start + i) * stride, splat(read(factors, i, w), w)
            for j in range(0, end, LANES):
                prefetch(x, p + ahead * stride + ((width + j) >> 1))
                add_to(w, j, times(load(x, p + j, w), a))
            ends = fma(load(x, p + end, w), a, ends)
        add_to(w, end, last_lanes(ends, (width - 1) % LANES + 1))

    def streams(self, last: int, cached: int) -> bool:
        return False

    def distance(self, row: int, later: int) -> int:
        """The `ahead` for one row out of sequence, given a row that will soon follow."""
        return later - row

    def fetch(self, row: int) -> None:
        """Prefetch the start of a row that is out of sequence."""
        for j in range(0, min(self.width, _FETCH_ENTRIES), per_line(self.values)):
            prefetch(self.values, row * self.stride + j)

    def fetch_span(self, row: int) -> None:
        """Prefetch what `fetch` will read."""

    def fetch_weights(self, row: int, w: Array, lanes: int) -> None:
        """Prefetch the scattered weights, so many for each column, of a row that has itself been fetched."""


class Sparse(NamedTuple):
    values: Array
    indices: Array
    indptr: Array
    width: int

    def span(self, row: int) -> tuple[int, int]:
        return self.indptr[uint64(row)], self.indptr[uint64(row + 1)]

    def column(self, entry: int, first: int) -> int:
        return uint64(self.indices[uint64(entry)])

    def dots(self, start: int, stop: int, w: Array, out: Array, ahead: int) -> None:
        for row in range(start, stop):
            first, last = self.span(row)
            even = odd = 0.0  # two chains hide the latency of the additions
            streaming = ahead > 1 and self.streams(last, CACHED_WEIGHTS)
            for p in range(first, last - 1, 2):
                if streaming:
                    prefetch(w, self.column(p + ENTRIES_AHEAD, first))
                    prefetch(w, self.column(p + ENTRIES_AHEAD + 1, first))
                even += read(self.values, p, out) * w[self.column(p, first)]
                odd += read(self.values, p + 1, out) * w[self.column(p + 1, first)]
            if (last - first) & 1:
                even += read(self.values, last - 1, out) * w[self.column(last - 1, first)]
            out[uint64(row - start)] = even + odd

    def axpys(self, start: int, stop: int, factors: Array, w: Array, ahead: int) -> None:
        for row in range(start, stop):
            first, last = self.span(row)
            factor, streaming = read(factors, row - start, w), ahead > 1 and self.streams(last, CACHED_WEIGHTS)
            for p in range(first, last):
                if streaming:
                    prefetch(w, self.column(p + ENTRIES_AHEAD, first))
                w[self.column(p, first)] += factor * read(self.values, p, w)

    def block_dots(self, rows: Array, w: Array, out: Array) -> None:
        """`block_dot` of each row, end to end, where `w` has one vector for each column."""
        for i in range(len(rows)):
            self.fetch_weights(rows[min(i + 1, len(rows) - 1)], w, LANES)
            block_dot(self, rows[i], w, out[i * LANES :])

    def block_axpys(self, rows: Array, factors: Array, w: Array) -> None:
        """The transpose of `block_dots`, added to `w`."""
        for i in range(len(rows)):
            self.fetch_weights(rows[min(i + 1, len(rows) - 1)], w, LANES)
            block_axpy(self, rows[i], factors[i * LANES :], factors[:0], w)
            add_to(w, self.width * LANES, load(factors, i * LANES, w))

    def streams(self, last: int, cached: int) -> bool:
        """Whether a pass that has come to this entry should prefetch the weights of those `ENTRIES_AHEAD`."""
        return self.width > cached and last + ENTRIES_AHEAD < len(self.indices)

    def distance(self, row: int, later: int) -> int:
        return 0

    def fetch(self, row: int) -> None:
        first, last = self.span(row)
        for p in range(first, min(last + 7, first + _FETCH_ENTRIES), 8):  # a cache line holds 8 entries or more
            prefetch(self.values, p)
            prefetch(self.indices, p)

    def fetch_span(self, row: int) -> None:
        prefetch(self.indptr, row)

    def fetch_weights(self, row: int, w: Array, lanes: int) -> None:
        first, last = self.span(row)
        for lane in range(0, lanes if self.width * lanes > CACHED_WEIGHTS else 0, per_line(w)):
            for entry in range(first, last):
                prefetch(w, int64(self.column(entry, first)) * lanes + lane)


class Codes(NamedTuple):
    """`Coded` rows. The cells whose level has no column share one more, the last of `width`."""

    codes: Array
    numbers: Array
    number_columns: Array
    width: int

    def dots(self, start: int, stop: int, w: Array, out: Array, ahead: int) -> None:
        for i in range(stop - start):
            out[i] = 0.0
        for category in range(len(self.codes)):
            codes = self.codes[category, start:]
            for i in range(stop - start):
                out[i] += w[codes[i]]
        for j in range(len(self.numbers)):
            numbers, weight = self.numbers[j, start:], w[self.number_columns[j]]
            for i in range(stop - start):
                out[i] += weight * numbers[i]

    def axpys(self, start: int, stop: int, factors: Array, w: Array, ahead: int) -> None:
        codes, numbers, count = self.codes, self.numbers, stop - start
        for i in range(count):  # by rows, so that an addition to a common level need not wait for the last one
            factor = factors[i]
            for category in range(len(codes)):
                w[codes[category, uint64(start + i)]] += factor
        for j in range(len(numbers)):
            line, sums, rest = numbers[j, start:], splat(0.0, w), 0.0
            for i in range(0, count - count % LANES, LANES):
                prefetch(line, count + i)
                sums = fma(load(line, i, w), load(factors, i, w), sums)
            for i in range(count - count % LANES, count):
                rest += line[i] * factors[i]
            w[self.number_columns[j]] += rest + totals(sums, sums, sums, sums)[0]

    def block_dots(self, rows: Array, w: Array, out: Array) -> None:
        codes, numbers, number_columns, width = self
        for i in range(len(rows)):
            row, total = uint64(rows[i]), load(w, width * LANES, w)
            for category in range(len(codes)):
                total = fma(load(w, int64(codes[category, row]) * LANES, w), splat(1.0, w), total)
            for j in range(len(numbers)):
                total = fma(load(w, number_columns[j] * LANES, w), splat(numbers[j, row], w), total)
            store(out, i * LANES, total)

    def block_axpys(self, rows: Array, factors: Array, w: Array) -> None:
        codes, numbers, number_columns, width = self
        for i in range(len(rows)):
            row, factor = uint64(rows[i]), load(factors, i * LANES, w)
            for category in range(len(codes)):
                add_to(w, int64(codes[category, row]) * LANES, factor)
            for j in range(len(numbers)):
                add_to(w, number_columns[j] * LANES, times(factor, splat(numbers[j, row], w)))
            add_to(w, width * LANES, factor)


KernelRows: TypeAlias = Dense | Sparse


@routine
def block_dot(X: KernelRows, row: int, w: Array, out: Array) -> None:
    """out = (row, 1) w, where `w` has a row of whole vectors for each column."""
    first, last = X.span(row)
    lanes = w.shape[1]
    for lane in range(0, lanes, LANES):
        even, odd = load(w, X.width * lanes + lane, w), splat(0.0, w)
        for p in range(first, last):
            x = splat(read(X.values, p, w), w)
            even, odd = odd, fma(x, load(w, int64(X.column(p, first)) * lanes + lane, w), even)
        store(out, lane, fma(even, splat(1.0, w), odd))


@routine
def block_axpy(X: KernelRows, row: int, factors: Array, scales: Array, w: Array) -> None:
    """w += (scales * row)' factors, for the same `w` but its last row. `scales` may be empty."""
    first, last = X.span(row)
    lanes = w.shape[1]
    for lane in range(0, lanes, LANES):
        factor, moves = load(factors, lane, w), False
        for k in range(LANES):
            moves |= factors[lane + k] != 0.0
        for p in range(first, last if moves else first):
            j, x = X.column(p, first), read(X.values, p, w)
            add_to(w, int64(j) * lanes + lane, times(splat(x * read(scales, j, w) if len(scales) else x, w), factor))


def read_only(array: Array) -> Array:
    """A read-only view. Numba compiles again for read-only arrays, so the caller's always arrive as such."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view


def kernel_rows(rows: Rows) -> KernelRows:
    if isinstance(rows, Csr):
        unsigned = rows.indices.view(f"u{rows.indices.itemsize}")
        return Sparse(read_only(bits(rows.data)), read_only(unsigned), read_only(rows.indptr), rows.width)
    height, width = rows.shape
    if rows.flags.c_contiguous:
        return Dense(read_only(bits(rows.reshape(-1))), width, width)
    stride = rows.strides[0] // rows.itemsize
    return Dense(read_only(as_strided(bits(rows), ((height - 1) * stride + width,), (rows.itemsize,))), width, stride)


def _expose(name: str, inline: bool) -> None:
    @overload_method(types.BaseNamedTuple, name, jit_options=OPTIONS | {"forceinline": inline})
    @functools.wraps(getattr(Sparse, name))
    def choose(self: Any, *_: Any, **__: Any) -> Any:
        return getattr(self.instance_class, name, None) if self.instance_class in (Dense, Sparse, Codes) else None


for _name in ("span", "column", "streams", "distance", "fetch", "fetch_span", "fetch_weights"):
    _expose(_name, inline=True)
for _name in ("dots", "axpys", "block_dots", "block_axpys"):
    _expose(_name, inline=False)
