"""What a DPU computes, in integers alone: 32-bit numbers, 64-bit products and sums.

Weights, margins, slopes and rates have POINT bits after the binary point. A product is rounded half up, and any
number that leaves 32 bits is clamped and counted. Each kernel adds to `counters`, indexed by LOSS and SATURATIONS.
"""

import numpy as np
from numba import int64
from scipy import special

from gramstep.backends.cpu.jit import inlined, kernel
from gramstep.backends.cpu.rows import KernelRows
from gramstep.core.arrays import Array
from gramstep.objective.losses import hinge, logistic, squared_hinge

POINT = 24  # leaves a range of 128 either way, ample for scaled columns
ONE, LARGEST = 1 << POINT, (1 << 31) - 1
LOSS, SATURATIONS = range(2)
LOSSES = (logistic, hinge, squared_hinge)
CELL_BITS = POINT - 8  # 256 cells of a table to a unit of margin

_CELLS = (np.arange(4096) + 0.5) / 256  # to a margin of 16, where the sigmoid is within two units of its limit
TABLES = np.rint(ONE * np.array([special.expit(-_CELLS), np.log1p(np.exp(-_CELLS))])).astype(np.int32)
"""sigmoid(-m) and log(1 + exp(-m)) at the middle of each cell of m >= 0: half of a DPU's scratchpad."""


@inlined
def _clamped(value: int, counters: Array) -> int:
    if abs(value) <= LARGEST:
        return value
    counters[SATURATIONS] += 1
    return LARGEST if value > 0 else -LARGEST


@inlined
def _times(a: int, b: int, point: int, counters: Array) -> int:
    """`point` is that of b, so the product has a's."""
    return _clamped((int64(a) * int64(b) + ((1 << point) >> 1)) >> point, counters)


@inlined
def _loss_and_descent(loss: int, margin: int, tables: Array, counters: Array) -> tuple[int, int]:
    """The loss and minus its slope, at a margin that is positive where the row is classified correctly."""
    if loss == 0:
        cell = min(abs(margin) >> CELL_BITS, tables.shape[1] - 1)
        tail, excess = int64(tables[0, cell]), int64(tables[1, cell])
        return (excess, tail) if margin >= 0 else (excess - margin, ONE - tail)
    shortfall = _clamped(max(ONE - margin, 0), counters)
    if loss == 1:
        return shortfall, ONE * (shortfall > 0)
    return (shortfall * shortfall) >> POINT, _clamped(2 * shortfall, counters)


@kernel
def run(
    X: KernelRows,
    labels: Array,
    weights: Array,
    tables: Array,
    duals: Array,
    counters: Array,
    loss: int,
    point: int,
    constant: int,
    start: int,
    stop: int,
    rate: int,
    keep: int,
    keep_intercept: int,
) -> None:
    """Steps on batches of len(duals) rows. X and `constant` have `point` bits after the point.

    A row of `labels` holds the sign of its class, its weight and its offset.
    """
    width = X.width
    for first in range(start, stop, len(duals)):
        count = min(len(duals), stop - first)
        for i in range(count):
            row, (begin, end) = first + i, X.span(first + i)
            sign, weight = labels[row, 0], labels[row, 1]
            total = labels[row, 2] + _times(weights[width], constant, point, counters)
            for entry in range(begin, end):
                total += _times(weights[X.column(entry, begin)], X.values[entry], point, counters)
            value, descent = _loss_and_descent(loss, sign * _clamped(total, counters), tables, counters)
            counters[LOSS] += ((value >> 8) * weight) >> (POINT - 8)  # a squared hinge can fill 38 bits
            dual = _times(_times(descent, weight, POINT, counters), rate, POINT, counters)
            duals[i] = sign * ((dual + count // 2) // count)
        if keep != ONE:
            for j in range(width):
                weights[j] = _times(weights[j], keep, POINT, counters)
        weights[width] = _times(weights[width], keep_intercept, POINT, counters)
        for i in range(count):
            begin, end = X.span(first + i)
            for entry in range(begin, end):
                j = X.column(entry, begin)
                weights[j] = _clamped(weights[j] + _times(duals[i], X.values[entry], point, counters), counters)
            weights[width] = _clamped(weights[width] + _times(duals[i], constant, point, counters), counters)


@kernel
def rescale(weights: Array, factors: Array, counters: Array) -> None:
    for j in range(len(weights)):
        weights[j] = _times(weights[j], factors[j], POINT, counters)


@kernel
def change(weights: Array, averaged: Array, share: int, out: Array, counters: Array) -> None:
    """Differences are held to half the range, so that the host's sum of shares of them cannot wrap."""
    for j in range(len(weights)):
        out[j] = _times(_clamped(2 * (int64(weights[j]) - averaged[j]), counters), share, POINT + 1, counters)


@kernel
def apply_average(weights: Array, averaged: Array, total: Array, counters: Array) -> None:
    for j in range(len(weights)):
        weights[j] = averaged[j] = _clamped(int64(averaged[j]) + total[j], counters)
