"""The kernel of dual coordinate ascent.

Maximising the dual in one row means finding the margin z' with z' = z + diagonal * (-slope(z') - dual). That needs
only the loss's own function, and any z' gives a feasible dual, so the root is found roughly.
"""

from typing import Any

import numpy as np
from numba import types, uint64

from gramstep.backends.cpu.copies import AHEAD
from gramstep.backends.cpu.intrinsics import call, prefetch
from gramstep.backends.cpu.jit import kernel
from gramstep.backends.cpu.losses import DOUBLES, compiled
from gramstep.backends.cpu.rows import KernelRows
from gramstep.backends.protocols import DualTable
from gramstep.core.arrays import Array
from gramstep.objective.losses import Loss

TARGET, WEIGHT, OFFSET, DIAGONAL = DualTable.TARGET, DualTable.WEIGHT, DualTable.OFFSET, DualTable.DIAGONAL
DUAL, TANGENT, CURVATURE, GAP = DualTable.DUAL, DualTable.TANGENT, DualTable.CURVATURE, DualTable.GAP

_CACHED_WEIGHTS = 1 << 17  # 1 MiB of float64; more overflow the second-level cache, and are prefetched
_WEIGHTS_AHEAD = 2  # rows; fewer than AHEAD, since the row's indices must have arrived
_ROOT_RTOL = 0.1  # of the first residual; the next epoch moves the root anyway
_ROOT_STEPS = 40  # a safeguard for the bracketed Newton's method
_BRACKET_INSET = 1e-3  # of the bracket's width, so that Newton's method cannot cycle between its two ends

loss_function: Any = None  # `compiled` gives each copy of a template its own


def _smooth_update(row: Any, z: float, parameter: float) -> float:
    """Newton's method from the old tangent point, kept inside a bracket. Returns about the gap that the row had."""
    diagonal, old, tangent = row[DIAGONAL], row[DUAL], row[TANGENT]
    if not np.isfinite(tangent):  # a row not yet visited
        tangent = z
        _, slope, row[CURVATURE] = loss_function(row[TARGET], z, parameter)
        row[DUAL] = -slope
    error = tangent - z - diagonal * (row[DUAL] - old)
    low, high, tolerance = min(tangent, tangent - error), max(tangent, tangent - error), _ROOT_RTOL * abs(error)
    distance = z - tangent
    for _ in range(_ROOT_STEPS):
        if not abs(error) > tolerance:
            break
        tangent -= error / (1.0 + diagonal * row[CURVATURE])
        if not low <= tangent <= high:
            tangent = 0.5 * (low + high)
        _, slope, row[CURVATURE] = loss_function(row[TARGET], tangent, parameter)
        row[DUAL] = -slope
        error = tangent - z - diagonal * (row[DUAL] - old)
        inset = _BRACKET_INSET * (high - low)
        low, high = (low, tangent - inset) if error > 0.0 else (tangent + inset, high)
    row[TANGENT] = tangent
    return 0.5 * abs(distance * (row[DUAL] - old)) * (1.0 + diagonal * row[CURVATURE])


def _hinge_update(row: Any, z: float, parameter: float) -> float:
    """In closed form. The tangent point is the kink, where every feasible dual is a slope."""
    sign = 2.0 * row[TARGET] - 1.0
    alpha, shortfall = sign * row[DUAL], 1.0 - sign * z
    row[DUAL] = sign * (min(max(alpha + shortfall / row[DIAGONAL], 0.0), 1.0) if row[DIAGONAL] else shortfall > 0.0)
    row[TANGENT] = sign
    return max(shortfall, 0.0) - alpha * shortfall


def update_address(loss: Loss) -> int:
    signature = types.float64(DOUBLES, types.float64, types.float64)
    template, scalar = (_smooth_update, loss.function) if loss.smooth else (_hinge_update, None)
    return compiled(template, signature, scalar).address


@kernel
def epoch(
    X: KernelRows, update: int, parameter: float, order: Array, table: Array, inverse_ridge: Array, w: Array, one: Array
) -> None:
    last = len(order) - 1
    for i in range(len(order)):
        prefetch(table, (GAP + 1) * order[min(i + AHEAD, last)])
        X.fetch_span(order[min(i + 2 * AHEAD, last)])
        X.fetch(order[min(i + AHEAD, last)])
        if X.width > _CACHED_WEIGHTS:
            X.fetch_weights(order[min(i + _WEIGHTS_AHEAD, last)], w)
        row = order[i]
        entry = table[uint64(row)]
        ahead = order[min(i + _WEIGHTS_AHEAD, last)] - row
        X.dots(row, row + 1, w, one, ahead)
        old = entry[DUAL]
        entry[GAP] = entry[WEIGHT] * call(update, (entry, one[0] + w[X.width] + entry[OFFSET], parameter))
        change = entry[WEIGHT] * (entry[DUAL] - old)
        if change != 0.0:
            one[0] = change * inverse_ridge[0]
            X.axpys(row, row + 1, one, w, ahead)
            w[X.width] += change * inverse_ridge[1]
