"""Kernels that stream rows once. Each takes a range of rows, so that threads can share a matrix."""

from numba import uint64

from gramstep.backends.cpu.intrinsics import LANES, add_to, fma, last_lanes, load, prefetch, read, splat, times, totals
from gramstep.backends.cpu.jit import inlined, kernel
from gramstep.backends.cpu.losses import CURVATURE, MARGIN, SLOPE, KernelLoss, block_sum, evaluate_loss
from gramstep.backends.cpu.rows import CACHED_WEIGHTS, ENTRIES_AHEAD, Dense, KernelRows, Sparse, block_axpy, block_dot
from gramstep.core.arrays import Array


@inlined
def _keep_margins(scratch: Array, first: int, count: int, margins: Array) -> None:
    for k in range(len(margins)):
        kept, margin = margins[k, first:], scratch[MARGIN, k]
        for i in range(count):
            kept[i] = margin[i]


@kernel
def gradient(
    X: KernelRows, start: int, stop: int, loss: KernelLoss, coef: Array, scratch: Array, margins: Array, out: Array
) -> float:
    """Margins, loss and gradient, a cache-sized block at a time. `margins` may have no outputs, to keep none."""
    total, block = 0.0, scratch.shape[2]
    for first in range(start, stop, block):
        count = min(block, stop - first)
        for k in range(len(coef)):
            margin, intercept = scratch[MARGIN, k], coef[k, X.width]
            X.dots(first, first + count, coef[k], margin, block if k == 0 else 0)
            for i in range(count):
                margin[i] += intercept
        total += evaluate_loss(loss, first, count, scratch)
        for k in range(len(coef)):
            X.axpys(first, first + count, scratch[SLOPE, k], out[k], block if k == 0 else 0)
            out[k, X.width] += block_sum(scratch[SLOPE, k], count)
        _keep_margins(scratch, first, count, margins)
    return total


@kernel
def interleaved_gradient(
    X: Sparse,
    start: int,
    stop: int,
    loss: KernelLoss,
    coef: Array,
    scratch: Array,
    margins: Array,
    out: Array,
    row: Array,
) -> float:
    """`gradient` for several outputs. A column's weights lie together in whole vectors, so an entry is read once."""
    total, (outputs, block) = 0.0, scratch.shape[1:]
    for first in range(start, stop, block):
        count = min(block, stop - first)
        for i in range(count):
            X.fetch_weights(min(first + i + 1, stop - 1), coef, len(row))
            block_dot(X, first + i, coef, row)
            for k in range(outputs):
                scratch[MARGIN, k, i] = row[k]
        total += evaluate_loss(loss, first, count, scratch)
        for i in range(count):
            X.fetch_weights(min(first + i + 1, stop - 1), out, len(row))
            for k in range(outputs):
                row[k] = scratch[SLOPE, k, i]
                out[X.width, k] += row[k]
            block_axpy(X, first + i, row, row[:0], out)
        _keep_margins(scratch, first, count, margins)
    return total


@kernel
def derivatives(
    start: int, stop: int, loss: KernelLoss, margins: Array, scratch: Array, slope: Array, curvature: Array
) -> float:
    total, block = 0.0, scratch.shape[2]
    for first in range(start, stop, block):
        count = min(block, stop - first)
        for k in range(len(margins)):
            for i in range(count):
                scratch[MARGIN, k, i] = margins[k, uint64(first + i)]
        total += evaluate_loss(loss, first, count, scratch)
        for k in range(len(margins)):
            for i in range(count):
                slope[k, uint64(first + i)] = scratch[SLOPE, k, i]
                curvature[k, uint64(first + i)] = scratch[CURVATURE, k, i]
    return total


@kernel
def margins(X: KernelRows, start: int, stop: int, block: int, coef: Array, out: Array) -> None:
    for first in range(start, stop, block):
        for k in range(len(coef)):
            X.dots(first, min(first + block, stop), coef[k], out[k, first:], block)


@kernel
def transposed(X: KernelRows, start: int, stop: int, block: int, values: Array, out: Array) -> None:
    for first in range(start, stop, block):
        for k in range(len(values)):
            X.axpys(first, min(first + block, stop), values[k, first:], out[k], block)


@kernel
def moments(X: KernelRows, start: int, stop: int, weights: Array, centre: Array, out: Array) -> None:
    """`out` has a row for each column, so that its three sums share a cache line."""
    for row in range(start, stop):
        first, last = X.span(row)
        weight, streaming = weights[uint64(row)], X.streams(last, CACHED_WEIGHTS // 3)
        for entry in range(first, last):
            if streaming:
                prefetch(out, uint64(3) * X.column(entry + ENTRIES_AHEAD, first) + uint64(1))
            j = X.column(entry, first)
            centred = read(X.values, entry, centre) - centre[j]
            square = weight * centred * centred
            out[j, 0] += weight * centred
            out[j, 1] += square
            out[j, 2] += square * centred * centred


@kernel
def dense_moments(X: Dense, start: int, stop: int, block: int, weights: Array, centre: Array, out: Array) -> None:
    """`moments` for rows of a vector or more. The sums over a block stay in registers."""
    for first in range(start, stop, block):
        coming = (first + block) * X.stride
        for wanted in range(0, X.width, LANES):
            j = min(wanted, X.width - LANES)
            middle = load(centre, j, out)
            sums = squares = fourths = splat(0.0, out)
            for row in range(first, min(first + block, stop)):
                prefetch(X.values, coming)
                coming += LANES
                centred = fma(middle, splat(-1.0, out), load(X.values, row * X.stride + j, out))
                weighted = times(centred, splat(read(weights, row, out), out))
                sums, squares = fma(weighted, splat(1.0, out), sums), fma(weighted, centred, squares)
                fourths = fma(times(weighted, centred), times(centred, centred), fourths)
            for line, total in enumerate((sums, squares, fourths)):
                add_to(out, line * X.width + j, last_lanes(total, X.width - wanted))


@kernel
def squared_norms(X: KernelRows, start: int, stop: int, out: Array) -> None:
    for row in range(start, stop):
        first, last = X.span(row)
        squares, rest, whole = splat(0.0, out), 0.0, last - (last - first) % LANES
        for entry in range(first, whole, LANES):
            x = load(X.values, entry, out)
            squares = fma(x, x, squares)
        for entry in range(whole, last):
            rest += read(X.values, entry, out) ** 2
        out[row] = rest + totals(squares, squares, squares, squares)[0]


@kernel
def weighted_norms(X: KernelRows, start: int, stop: int, factors: Array, out: Array) -> None:
    for row in range(start, stop):
        first, last = X.span(row)
        total = 0.0
        for entry in range(first, last):
            total += read(X.values, entry, out) ** 2 * read(factors, X.column(entry, first), out)
        out[row] = total


@kernel
def interleaved_margins(X: Sparse, start: int, stop: int, coef: Array, out: Array, row: Array) -> None:
    for i in range(start, stop):
        X.fetch_weights(min(i + 1, stop - 1), coef, len(row))
        block_dot(X, i, coef, row)
        for k in range(len(out)):
            out[k, i] = row[k]


@kernel
def interleaved_transposed(X: Sparse, start: int, stop: int, values: Array, out: Array, row: Array) -> None:
    for i in range(start, stop):
        X.fetch_weights(min(i + 1, stop - 1), out, len(row))
        for k in range(len(values)):
            row[k] = values[k, i]
        block_axpy(X, i, row, row[:0], out)


@kernel
def column_counts(X: Sparse, start: int, stop: int, out: Array) -> None:
    for j in X.indices[X.indptr[start] : X.indptr[stop]]:
        out[j] += 1


@kernel
def disorder(X: Sparse, start: int, stop: int) -> tuple[int, int]:
    """How many indices fail to exceed the one before them in their row, and the greatest index."""
    indices = X.indices[X.indptr[start] : X.indptr[stop]]
    if len(indices) == 0:
        return 0, uint64(0)
    earlier, later, descents, greatest = indices[:-1], indices[1:], 0, indices[0]
    for i in range(len(later)):  # one flat loop vectorises; the descents between rows are taken off below
        descents += later[i] <= earlier[i]
        greatest = max(greatest, later[i])
    for row in range(start, stop):
        first, last = X.span(row)
        if X.indptr[start] < first < last:
            descents -= X.indices[first] <= X.indices[first - 1]
    return descents, uint64(greatest)
