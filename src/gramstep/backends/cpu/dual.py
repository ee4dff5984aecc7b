"""The kernels of dual coordinate ascent: for one output, and for a block of them."""

import numpy as np
from numba import uint64

from gramstep.backends.cpu.copies import AHEAD
from gramstep.backends.cpu.dual_updates import WORK_LINES, update_for
from gramstep.backends.cpu.intrinsics import bits, call, per_line, prefetch, read
from gramstep.backends.cpu.jit import inlined, kernel
from gramstep.backends.cpu.rows import KernelRows, block_axpy, block_dot
from gramstep.backends.protocols import DualSteps, DualTable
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
def _epoch(X: KernelRows, update: Update, order: Array, table: Array, steps: DualSteps, w: Array, one: Array) -> None:
    address, parameter, safety = update
    for i in range(len(order)):
        row, soon = order[i], _fetch(X, order, i, table, w, 1)
        if len(steps.factors):
            X.fetch_weights(soon, steps.factors, 1)
        entry, ahead = table[uint64(row)], X.distance(row, soon)
        X.dots(row, row + 1, w, one, ahead)
        old = entry[DUAL]
        entry[GAP] = entry[WEIGHT] * call(address, (entry, one[0] + w[X.width] + entry[OFFSET], parameter, safety))
        change = safety * entry[WEIGHT] * (entry[DUAL] - old)
        if change == 0.0 or steps.columns == 0.0:
            continue
        w[X.width] += change * steps.intercept
        one[0] = change = change * steps.columns
        if len(steps.factors):
            first, last = X.span(row)
            for p in range(first, last):
                j = X.column(p, first)
                w[j] += change * read(X.values, p, w) * read(steps.factors, j, w)
        else:
            X.axpys(row, row + 1, one, w, ahead)


@kernel
def _block_epoch(
    X: KernelRows, update: Update, order: Array, table: Array, steps: DualSteps, w: Array, outputs: int, work: Array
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
        if steps.columns == 0.0:
            continue
        for k in range(w.shape[1]):
            change = safety * entry[WEIGHT] * work[k] if k < outputs else 0.0
            w[X.width, k] += change * steps.intercept
            work[k] = change * steps.columns
        block_axpy(X, order[i], work, steps.factors, w)


def epoch(X: KernelRows, loss: Loss, order: Array, table: Array, steps: DualSteps, coef: Array, safety: float) -> None:
    arguments = X, (*update_for(loss), float(safety)), order, table, steps._replace(factors=bits(steps.factors))
    if loss.outputs == 1:
        _epoch(*arguments, coef[0], np.zeros(1))
    else:
        _block_epoch(*arguments, coef, loss.outputs, np.zeros(WORK_LINES * coef.shape[1]))
