"""Coordinate descent on a quadratic with an L1 penalty, through a Gram matrix or through the columns themselves.

Sweeps over all coordinates alternate with sweeps over those worth a visit: the non-zero ones through a Gram matrix,
and through columns those that have lately gained most for their length. Each sweep is in a fresh pseudo-random
order, which correlated columns need.
"""

import numpy as np
from numba import uint64

from gramstep.backends.cpu.intrinsics import read
from gramstep.backends.cpu.jit import inlined, kernel, routine
from gramstep.backends.cpu.rows import KernelRows
from gramstep.backends.protocols import Quadratic
from gramstep.core.arrays import Array
from gramstep.objective.softmax import softmax_coupling

_MOST_SWEEPS = 4000
_VISIT_COST = 16  # of coming to a column, in entries

Stop = tuple[float, float]


@inlined
def _best(w: float, slope: float, curvature: float, l1: float) -> float:
    pulled = curvature * w - slope
    return (pulled - min(max(pulled, -l1), l1)) / curvature


@routine
def _choose(worth: Array, bar: float, curvature: Array, sweep: int, order: Array) -> int:
    """Fill `order` with the coordinates whose worth is above the bar, shuffled, and return their number."""
    count, state = 0, uint64(sweep)
    for j in range(len(worth)):
        if curvature[j] > 0.0 and abs(worth[j]) > bar:
            state = state * uint64(6364136223846793005) + uint64(1442695040888963407)
            place = ((state >> uint64(32)) * uint64(count + 1)) >> uint64(32)
            order[count] = order[place]
            order[place] = j
            count += 1
    return count


@kernel
def _through_gram(
    hessian: Array, diagonal: Array, l1: Array, sweeps: int, stop: Stop, order: Array, slope: Array, w: Array
) -> None:
    total, everything = 0.0, True
    for sweep in range(sweeps):
        gain = 0.0
        for j in order[: _choose(w, -1.0 if everything else 0.0, diagonal, sweep, order)]:
            best = _best(w[j], slope[j], diagonal[j], l1[j])
            change, w[j] = best - w[j], best
            if change != 0.0:
                gain += diagonal[j] * change * change
                line = hessian[j]
                for i in range(len(w)):
                    slope[i] += change * line[i]
        total += gain
        calm = gain <= stop[0] * total + stop[1]
        if calm and everything:
            break
        everything = calm or sweep % 8 == 7


@kernel
def _through_columns(
    Xt: KernelRows,
    columns: Array,
    curvature: Array,
    coupling: Array,
    model: tuple[Array, ...],
    stop: Stop,
    order: Array,
    worth: Array,
    pushed: Array,
    mixed: Array,
    one: Array,
    w: Array,
) -> int:
    """With u the change of the margins, `pushed` is curvature * u and, under softmax, `mixed` is sum(coupling * u)."""
    start, gradient, diagonal, ridge, l1, means = model
    total, drift, worths, everything = 0.0, 0.0, 0.0, True
    whole_cost = since_whole = all_costs = 0
    for sweep in range(_MOST_SWEEPS):
        gain, cost = 0.0, 0
        for c in order[: _choose(worth, -1.0 if everything else max(worths / whole_cost, 0.0), diagonal, sweep, order)]:
            k, j = c // len(columns), columns[c % len(columns)]
            first, last = Xt.span(j)
            weight, push = curvature[k], pushed[k]
            Xt.dots(j, j + 1, push, one, 0)
            slope = gradient[c] + ridge[c] * (w[c] - start[c]) + one[0] - means[c] * drift
            for entry in range(first, last if len(mixed) else first):
                i = Xt.column(entry, first)
                slope -= read(Xt.values, entry, w) * coupling[k, i] * mixed[i]
            best = _best(w[c], slope, diagonal[c], l1[c])
            change, w[c] = best - w[c], best
            gained, price = diagonal[c] * change * change, last - first + _VISIT_COST
            news = (gained / price - worth[c]) / 2
            worth[c] += news
            gain, cost, worths = gain + gained, cost + price, worths + news * price
            if change != 0.0:
                drift += change * means[c]
                for entry in range(first, last):
                    i = Xt.column(entry, first)
                    push[i] += change * read(Xt.values, entry, w) * weight[i]
                for entry in range(first, last if len(mixed) else first):
                    i = Xt.column(entry, first)
                    mixed[i] += change * read(Xt.values, entry, w) * coupling[k, i]
        total, all_costs = total + gain, all_costs + cost
        whole_cost, since_whole = (cost, 0) if everything else (whole_cost, since_whole + cost)
        calm = gain * whole_cost <= (stop[0] * total + stop[1]) * cost
        if calm and everything:
            break
        everything = calm or since_whole > 2 * whole_cost
    return all_costs


def _stop(model: Quadratic) -> Stop:
    return float(model.rtol), float(model.atol)


def descend_gram(model: Quadratic, hessian: Array, sweeps: int) -> Array:
    w, order = model.start.copy(), np.zeros(len(hessian), np.int64)
    _through_gram(hessian, model.diagonal, model.l1, sweeps, _stop(model), order, model.gradient.copy(), w)
    return w


class CpuColumns:
    def __init__(self, transposed: KernelRows) -> None:
        self._transposed = transposed

    def descend(self, model: Quadratic, columns: Array, curvature: Array, means: Array) -> tuple[Array, int]:
        w, coupling = model.start.copy(), softmax_coupling(curvature)
        arrays = (model.start, model.gradient, model.diagonal, model.ridge, model.l1, means)
        visits = np.zeros(len(w), np.int64), np.zeros(len(w))
        work = *visits, np.zeros_like(curvature), np.zeros(coupling.shape[1]), np.zeros(1)
        return w, _through_columns(self._transposed, columns, curvature, coupling, arrays, _stop(model), *work, w)
