"""The kernel of dual coordinate ascent.

Maximising the dual in one row means finding the margin z' with z' = z + reach * (-slope(z') - dual). That needs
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

_CACHED_WEIGHTS = 1 << 17

loss_function: Any = None  # `compiled` gives each copy of a template its own


def _smooth_update(row: Any, z: float, parameter: float) -> float:
    """Newton's method from the old anchor, kept inside a bracket. Returns about the gap that the row had."""
    reach, old, anchor = row[DIAGONAL], row[DUAL], row[TANGENT]
    if not np.isfinite(anchor):  # a row not yet visited
        anchor = z
        _, slope, row[CURVATURE] = loss_function(row[TARGET], z, parameter)
        row[DUAL] = -slope
    error = anchor - z - reach * (row[DUAL] - old)
    low, high, enough = min(anchor, anchor - error), max(anchor, anchor - error), 0.1 * abs(error)
    distance = z - anchor
    for _ in range(40):
        if not abs(error) > enough:
            break
        anchor -= error / (1.0 + reach * row[CURVATURE])
        if not low <= anchor <= high:
            anchor = 0.5 * (low + high)
        _, slope, row[CURVATURE] = loss_function(row[TARGET], anchor, parameter)
        row[DUAL] = -slope
        error = anchor - z - reach * (row[DUAL] - old)
        margin = 1e-3 * (high - low)  # so that Newton's method cannot cycle between the two ends
        low, high = (low, anchor - margin) if error > 0.0 else (anchor + margin, high)
    row[TANGENT] = anchor
    return 0.5 * abs(distance * (row[DUAL] - old)) * (1.0 + reach * row[CURVATURE])


def _hinge_update(row: Any, z: float, parameter: float) -> float:
    """In closed form. The anchor is the kink, where every feasible dual is a slope."""
    sign = 2.0 * row[TARGET] - 1.0
    pull, shortfall = sign * row[DUAL], 1.0 - sign * z
    row[DUAL] = sign * (min(max(pull + shortfall / row[DIAGONAL], 0.0), 1.0) if row[DIAGONAL] else shortfall > 0.0)
    row[TANGENT] = sign
    return max(shortfall, 0.0) - pull * shortfall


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
        prefetch(table, 8 * order[min(i + AHEAD, last)])
        X.fetch_span(order[min(i + 2 * AHEAD, last)])
        X.fetch(order[min(i + AHEAD, last)])
        if X.width > _CACHED_WEIGHTS:
            X.fetch_weights(order[min(i + 2, last)], w)
        row = order[i]
        entry = table[uint64(row)]
        ahead = order[min(i + 2, last)] - row
        X.dots(row, row + 1, w, one, ahead)
        old = entry[DUAL]
        entry[GAP] = entry[WEIGHT] * call(update, (entry, one[0] + w[X.width] + entry[OFFSET], parameter))
        change = entry[WEIGHT] * (entry[DUAL] - old)
        if change != 0.0:
            one[0] = change * inverse_ridge[0]
            X.axpys(row, row + 1, one, w, ahead)
            w[X.width] += change * inverse_ridge[1]
