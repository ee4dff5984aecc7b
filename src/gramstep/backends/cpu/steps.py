"""The kernels of SGD.

Weights are held as `scale` times an array, so a decay costs O(1). L1 thresholds are applied lazily, when a column is
next read, so a sparse step costs O(non-zeros). A plain step is the s-step recurrence with one batch and no Gram block.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from gramstep.backends.cpu.intrinsics import read, write
from gramstep.backends.cpu.jit import inlined, kernel, routine
from gramstep.backends.cpu.losses import MARGIN, SLOPE, KernelLoss, block_sum, evaluate_loss
from gramstep.backends.cpu.rows import Dense, KernelRows
from gramstep.core.arrays import Array

CONSTANT, DECAY, INTERCEPT_DECAY, MARGIN_SCALE, SCALE, THRESHOLD, NEXT_THRESHOLD, LOSS, OVERFLOWS = range(9)
"""The entries of `Model.scalars`. THRESHOLD is the sum of rate / scale over past steps, less the last one's."""

_LEAST_SCALE = 1e-6  # below it the scale is multiplied into the weights, which grow as its inverse


class Model(NamedTuple):
    weights: Array
    scalars: Array
    l1: Array  # empty without an L1 penalty
    applied: Array  # how much of THRESHOLD has been applied to each column
    rounding: Array  # one number in the margins' storage format


@inlined
def _soft(value: float, threshold: float) -> float:
    return value - min(max(value, -threshold), threshold)


@inlined
def _apply_threshold(model: Model, j: int) -> None:
    pending = (model.scalars[THRESHOLD] - model.applied[j]) * model.l1[j]
    model.applied[j] = model.scalars[THRESHOLD]
    for k in range(len(model.weights)):
        model.weights[k, j] = _soft(model.weights[k, j], pending)


@inlined
def _commit_threshold(model: Model) -> None:
    """Add the last step's threshold to the running sum. The intercept, which is not scaled, gets it at once."""
    latest = model.scalars[NEXT_THRESHOLD]
    model.scalars[THRESHOLD] += latest
    model.scalars[NEXT_THRESHOLD] = 0.0
    for k in range(len(model.weights)):
        model.weights[k, -1] = _soft(model.weights[k, -1], latest * model.scalars[SCALE] * model.l1[-1])


@kernel
def materialise(model: Model, finish_step: bool) -> None:
    """Make `weights` hold the true weights, before or after the last step's threshold."""
    width, scale = model.weights.shape[1] - 1, model.scalars[SCALE]
    if len(model.l1):
        if finish_step:
            _commit_threshold(model)
        for j in range(width):
            _apply_threshold(model, j)
            model.applied[j] = 0.0
    if scale != 1.0:
        for k in range(len(model.weights)):
            for j in range(width):
                model.weights[k, j] *= scale
    model.scalars[NEXT_THRESHOLD] *= scale
    model.scalars[SCALE], model.scalars[THRESHOLD] = 1.0, 0.0


@routine
def _margins(X: KernelRows, model: Model, start: int, stop: int, sums: Array, out: Array) -> None:
    count, scalars = stop - start, model.scalars
    if len(model.l1):
        _commit_threshold(model)
        for row in range(start, stop):
            first, last = X.span(row)
            for entry in range(first, last):
                _apply_threshold(model, X.column(entry, first))
            if last - first == X.width:
                break
    up, down, overflows = scalars[SCALE] * scalars[MARGIN_SCALE], 1.0 / scalars[MARGIN_SCALE], 0
    for k in range(len(model.weights)):
        X.dots(start, stop, model.weights[k], sums[0], count if k == 0 else 0)
        for i in range(count):
            write(model.rounding, 0, sums[0, i] * up)
            stored = read(model.rounding, 0, sums)
            overflows += np.isinf(stored) & np.isfinite(sums[0, i])
            write(out, k * count + i, stored * down)
    scalars[OVERFLOWS] += overflows


@routine
def _advance(
    X: KernelRows,
    model: Model,
    loss: KernelLoss,
    start: int,
    stop: int,
    batch: int,
    rate: float,
    margins: Array,
    gram: Array,
    duals: Array,
    scratch: Array,
) -> None:
    """Before each batch, the current weights are `decayed` * w + Y' duals."""
    weights, scalars, rows = model.weights, model.scalars, stop - start
    outputs, keep, constant = len(weights), 1.0 - rate * scalars[DECAY], scalars[CONSTANT]
    decayed, at = 1.0, 0
    for done in range(0, rows, batch):
        count = min(batch, rows - done)
        for k in range(outputs):
            margin, intercept = scratch[MARGIN, k], constant * weights[k, X.width]
            if done:
                Dense(gram[at:], done, done).dots(0, count, duals[k], margin, count)
            for i in range(count):
                correction = margin[i] if done else 0.0
                margin[i] = decayed * read(margins, k * rows + done + i, margin) + correction + intercept
        scalars[LOSS] += evaluate_loss(loss, start + done, count, scratch)
        step = -rate / count
        for k in range(outputs):
            dual, slope = duals[k], scratch[SLOPE, k]
            if keep != 1.0:
                for i in range(done):
                    dual[i] *= keep
            for i in range(count):
                dual[uint64(done + i)] = step * slope[i]
            kept = (1.0 - rate * scalars[INTERCEPT_DECAY]) * weights[k, X.width]
            weights[k, X.width] = kept + step * constant * block_sum(slope, count)
        decayed *= keep
        at += count * done
    if not _LEAST_SCALE < scalars[SCALE] * decayed <= 1.0:
        materialise(model, False)
        scalars[SCALE] = decayed
        materialise(model, False)
    else:
        scalars[SCALE] *= decayed
    unscale = 1.0 / scalars[SCALE]
    scalars[NEXT_THRESHOLD] = rate * unscale
    for k in range(outputs):
        dual = duals[k]
        for i in range(rows):
            dual[i] *= unscale
        X.axpys(start, stop, dual, weights[k], rows if k == 0 else 0)


margins, advance = kernel(_margins), kernel(_advance)


@kernel
def run(
    X: KernelRows,
    model: Model,
    loss: KernelLoss,
    start: int,
    stop: int,
    batch: int,
    rate: float,
    margins: Array,
    sums: Array,
    duals: Array,
    scratch: Array,
) -> None:
    for first in range(start, stop, batch):
        last = min(first + batch, stop)
        _margins(X, model, first, last, sums, margins)
        _advance(X, model, loss, first, last, batch, rate, margins, margins, duals, scratch)
