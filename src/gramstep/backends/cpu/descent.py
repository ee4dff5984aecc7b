"""Coordinate descent on a quadratic with an L1 penalty and bounds, through a Gram matrix or through the columns.

Sweeps over all coordinates alternate with sweeps over an active set: through a Gram matrix the non-zero
coordinates, and through columns those whose recent gain per entry read is above the mean. Each sweep is in a fresh
pseudo-random order, which correlated columns need.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import uint64

from gramstep.backends.cpu.intrinsics import read
from gramstep.backends.cpu.jit import inlined, kernel, routine
from gramstep.backends.cpu.rows import KernelRows
from gramstep.backends.protocols import Quadratic
from gramstep.core.arrays import Array
from gramstep.core.pool import in_parallel
from gramstep.objective.penalties import Penalty
from gramstep.objective.softmax import softmax_coupling

_MOST_SWEEPS = 4000  # a safeguard; the tolerance normally ends the descent
_CALL_ENTRIES = 1 << 26  # a fraction of a second, after which Python gets to see a Ctrl-C
_VISIT_COST = 16  # the overhead of a column in entries, so that a short one does not seem free
_FULL_SWEEP_EVERY = 8  # through a Gram matrix, so that a coordinate that should leave zero soon can
_ACTIVE_WORK = 2  # the same through columns: active sweeps may cost this many full ones before the next

Stop = tuple[float, float, float]
"""`rtol`, `atol`, and the entries after which a call returns."""
Arrays = tuple[Array, ...]


class Kinks(NamedTuple):
    """The part of a penalty that is not smooth, as kernels take it. Absent bounds are empty arrays."""

    l1: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, penalty: Penalty) -> "Kinks":
        return cls(penalty.l1, *(penalty.bounds or np.empty((2, 0))))


@inlined
def _best(w: float, slope: float, curvature: float, kinks: Kinks, j: int) -> float:
    unshrunk, l1 = curvature * w - slope, kinks.l1[j]
    best = (unshrunk - min(max(unshrunk, -l1), l1)) / curvature
    return min(max(best, kinks.low[j]), kinks.high[j]) if len(kinks.low) else best


@routine
def _choose(priority: Array, cutoff: float, curvature: Array, sweep: int, order: Array) -> int:
    """Fill `order` with the coordinates whose priority exceeds the cutoff, shuffled, and return their number."""
    count, state = 0, uint64(sweep)
    for j in range(len(priority)):
        if curvature[j] > 0.0 and abs(priority[j]) > cutoff:
            state = state * uint64(6364136223846793005) + uint64(1442695040888963407)  # Knuth's MMIX generator
            place = ((state >> uint64(32)) * uint64(count + 1)) >> uint64(32)
            order[count] = order[place]
            order[place] = j
            count += 1
    return count


@inlined
def _output_and_column(coordinate: int, columns: Array) -> tuple[int, int]:
    output = 0 if coordinate < len(columns) else coordinate // len(columns)  # dividing takes as long as a short column
    return output, columns[coordinate - output * len(columns)]


@routine
def through_gram(
    hessian: Array, diagonal: Array, kinks: Kinks, sweeps: int, stop: Stop, order: Array, slope: Array, w: Array
) -> None:
    """Updates `w` and the `slope` there."""
    total, full = 0.0, True
    for sweep in range(sweeps):
        gain = 0.0
        for j in order[: _choose(w, -1.0 if full else 0.0, diagonal, sweep, order)]:
            best = _best(w[j], slope[j], diagonal[j], kinks, j)
            change, w[j] = best - w[j], best
            if change != 0.0:
                gain += diagonal[j] * change * change
                line = hessian[j]
                for i in range(len(w)):
                    slope[i] += change * line[i]
        total += gain
        converged = gain <= stop[0] * total + stop[1]
        if converged and full:
            break
        full = converged or (sweep + 1) % _FULL_SWEEP_EVERY == 0


@kernel
def _through_columns(
    Xt: KernelRows,
    columns: Array,
    curvature: Array,
    coupling: Array,
    model: Arrays,
    kinks: Kinks,
    stop: Stop,
    state: Arrays,
    sums: Array,
) -> bool:
    """With u the change of the margins, `weighted` is curvature * u and under softmax `coupled` is sum(coupling * u).

    A coordinate's `priority` is a moving average of its gain per entry read. Returns whether it is done; if not, `sums`
    lets another call go on. The last of them is the number of entries read.
    """
    w, order, priority, weighted, coupled, dot = state
    start, gradient, diagonal, ridge, means = model
    swept, partial, total, mean_change, expected_gain, full_cost, since_full, all_costs = sums
    full, done, limit = not partial, True, all_costs + stop[2]
    for sweep in range(int(swept), _MOST_SWEEPS):
        if all_costs > limit:
            swept, done = sweep, False
            break
        gain, cost = 0.0, 0.0
        cutoff = -1.0 if full else max(expected_gain / full_cost, 0.0)
        count = _choose(priority, cutoff, diagonal, sweep, order)
        for visit in range(count):
            c, (k, j) = order[visit], _output_and_column(order[visit], columns)
            Xt.fetch_span(_output_and_column(order[min(visit + 2, count - 1)], columns)[1])
            Xt.fetch(_output_and_column(order[min(visit + 1, count - 1)], columns)[1])
            first, last = Xt.span(j)
            weight, line = curvature[k], weighted[k]
            Xt.dots(j, j + 1, line, dot, 0)
            slope = gradient[c] + ridge[c] * (w[c] - start[c]) + dot[0] - means[c] * mean_change
            for entry in range(first, last if len(coupled) else first):
                i = Xt.column(entry, first)
                slope -= read(Xt.values, entry, w) * coupling[k, i] * coupled[i]
            best = _best(w[c], slope, diagonal[c], kinks, c)
            change, w[c] = best - w[c], best
            gained, entries = diagonal[c] * change * change, last - first + _VISIT_COST
            revision = (gained / entries - priority[c]) / 2
            priority[c] += revision
            gain, cost, expected_gain = gain + gained, cost + entries, expected_gain + revision * entries
            if change != 0.0:
                mean_change += change * means[c]
                for entry in range(first, last):
                    i = Xt.column(entry, first)
                    line[i] += change * read(Xt.values, entry, w) * weight[i]
                for entry in range(first, last if len(coupled) else first):
                    i = Xt.column(entry, first)
                    coupled[i] += change * read(Xt.values, entry, w) * coupling[k, i]
        total, all_costs = total + gain, all_costs + cost
        full_cost, since_full = (cost, 0.0) if full else (full_cost, since_full + cost)
        converged = gain * full_cost <= (stop[0] * total + stop[1]) * cost
        if converged and full:
            break
        full = converged or since_full > _ACTIVE_WORK * full_cost
    for at, value in enumerate(
        (swept, 1.0 - full, total, mean_change, expected_gain, full_cost, since_full, all_costs)
    ):
        sums[at] = value
    return done


@kernel
def _sums(Xt: KernelRows, start: int, stop: int, columns: Array, weights: Array, values: Array, out: Array) -> None:
    for c in range(start, stop):
        Xt.fetch(columns[min(c + 1, stop - 1)])
        first, last = Xt.span(columns[c])
        total = squares = product = 0.0
        for entry in range(first, last):
            x, i = read(Xt.values, entry, out), Xt.column(entry, first)
            weighted = x * weights[i]
            total, squares, product = total + weighted, squares + weighted * x, product + x * values[i]
        out[0, c], out[1, c], out[2, c] = total, squares, product


@kernel
def _add_margins(Xt: KernelRows, columns: Array, coef: Array, margins: Array) -> None:
    for k in range(len(coef)):
        for c in range(len(columns)):
            if coef[k, c] != 0.0:
                Xt.axpys(columns[c], columns[c] + 1, coef[k, c:], margins[k], 0)


@kernel
def _tighten(
    Xt: KernelRows, start: int, stop: int, values: Array, thresholds: Array, bounds: Array, slack: Array, dot: Array
) -> None:
    for j in range(start, stop):
        bounds[j] += slack[j]
        if bounds[j] > thresholds[j]:
            bounds[j] = 0.0
            for k in range(len(values)):
                Xt.dots(j, j + 1, values[k], dot, 0)
                bounds[j] = max(bounds[j], abs(dot[0]))


def _stop(model: Quadratic) -> Stop:
    return float(model.rtol), float(model.atol), float(_CALL_ENTRIES)


class CpuColumns:
    def __init__(self, transposed: KernelRows, counts: Array, threads: int) -> None:
        self._transposed, self._threads = transposed, threads
        self._costs = counts + _VISIT_COST
        self._ends = np.cumsum(self._costs)

    def _in_parallel(self, task: Callable[[int, int], None], ends: Array) -> None:
        """`ends` is the running sum of the columns' costs, by which they are divided."""
        total = int(ends[-1]) if len(ends) else 0
        in_parallel(lambda *span: task(*np.searchsorted(ends, span, "right")), total, self._threads, total)

    def sums(self, columns: Array, weights: Array, values: Array) -> Array:
        out, ends = np.empty((3, len(columns))), np.cumsum(self._costs[columns])
        self._in_parallel(lambda a, b: _sums(self._transposed, a, b, columns, weights, values, out), ends)
        return out

    def add_margins(self, columns: Array, coef: Array, margins: Array) -> None:
        _add_margins(self._transposed, columns, np.ascontiguousarray(coef), margins)

    def exceeding(self, values: Array, thresholds: Array, bounds: Array, slack: Array) -> Array:
        given = values, thresholds, bounds, slack
        self._in_parallel(lambda a, b: _tighten(self._transposed, a, b, *given, np.empty(1)), self._ends)
        return np.flatnonzero(bounds > thresholds)

    def descend(self, model: Quadratic, columns: Array, curvature: Array, means: Array) -> tuple[Array, int]:
        w, coupling = model.start.copy(), softmax_coupling(curvature)
        given = (model.start, model.gradient, model.diagonal, model.penalty.l2, means), Kinks.of(model.penalty)
        order, priority = np.zeros(len(w), np.int64), np.zeros(len(w))
        state = w, order, priority, np.zeros_like(curvature), np.zeros(coupling.shape[1]), np.zeros(1)
        sums, done = np.zeros(8), False
        while not done:
            done = _through_columns(self._transposed, columns, curvature, coupling, *given, _stop(model), state, sums)
        return w, int(sums[-1])
