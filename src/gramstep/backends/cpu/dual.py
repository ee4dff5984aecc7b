"""The kernels of dual coordinate ascent: for one output, and for a block of them."""

import numpy as np
from numba import uint64

from gramstep.backends.cpu.copies import AHEAD
from gramstep.backends.cpu.dual_updates import WORK_LINES, update_for
from gramstep.backends.cpu.intrinsics import call, per_line, prefetch
from gramstep.backends.cpu.jit import inlined, kernel
from gramstep.backends.cpu.rows import KernelRows, block_axpy, block_dot
from gramstep.backends.protocols import DualTable
from gramstep.core.arrays import Array
from gramstep.objective.losses import Loss

WEIGHT, OFFSET, DUAL, GAP, BLOCKS = DualTable.WEIGHT, DualTable.OFFSET, DualTable.DUAL, DualTable.GAP, DualTable.BLOCKS

_WEIGHTS_AHEAD = 2  # rows; fewer than AHEAD, since the row's indices must have arrived

Update = tuple[int, float, float]
"""The address of a row's update, its parameter, and the safety factor."""


@inlined
def _fetch(X: KernelRows, order: Array, i: int, table: Array, w: Array, lanes: int) -> int:
    """Prefetch for the rows that follow the i-th, and return one of them."""
    last = len(order) - 1
    coming, soon = order[min(i + AHEAD, last)], order[min(i + _WEIGHTS_AHEAD, last)]
    for column in range(0, table.shape[1], per_line(table)):
        prefetch(table, coming * table.shape[1] + column)
    X.fetch_span(order[min(i + 2 * AHEAD, last)])
    X.fetch(coming)
    X.fetch_weights(soon, w, lanes)
    return soon


@kernel
def _epoch(X: KernelRows, update: Update, order: Array, table: Array, steps: Array, w: Array, one: Array) -> None:
    address, parameter, safety = update
    for i in range(len(order)):
        row = order[i]
        entry, ahead = table[uint64(row)], X.distance(row, _fetch(X, order, i, table, w, 1))
        X.dots(row, row + 1, w, one, ahead)
        old = entry[DUAL]
        entry[GAP] = entry[WEIGHT] * call(address, (entry, one[0] + w[X.width] + entry[OFFSET], parameter, safety))
        change = entry[WEIGHT] * (entry[DUAL] - old)
        if change != 0.0:
            one[0] = change * steps[0]
            X.axpys(row, row + 1, one, w, ahead)
            w[X.width] += change * steps[1]


@kernel
def _block_epoch(
    X: KernelRows, update: Update, order: Array, table: Array, steps: Array, w: Array, outputs: int, work: Array
) -> None:
    address, parameter, safety = update
    for i in range(len(order)):
        _fetch(X, order, i, table, w, w.shape[1])
        entry = table[uint64(order[i])]
        block_dot(X, order[i], w, work)
        offsets = entry[BLOCKS + 2 * outputs :]
        for k in range(len(offsets)):
            work[k] += offsets[k]
        entry[GAP] = entry[WEIGHT] * call(address, (entry, work, outputs, parameter, safety))
        for k in range(w.shape[1]):
            change = entry[WEIGHT] * work[k] if k < outputs else 0.0
            w[X.width, k] += change * steps[1]
            work[k] = change * steps[0]
        block_axpy(X, order[i], work, w)


def epoch(
    X: KernelRows, loss: Loss, order: Array, table: Array, inverse_ridge: Array, coef: Array, safety: float
) -> None:
    arguments = X, (*update_for(loss), float(safety)), order, table, safety * inverse_ridge
    if loss.outputs == 1:
        _epoch(*arguments, coef[0], np.zeros(1))
    else:
        _block_epoch(*arguments, coef, loss.outputs, np.zeros(WORK_LINES * coef.shape[1]))
