"""One pass for a block of models. The margins of a row under all of them lie together, in whole vectors.

Dense rows go through the BLAS, some hundreds at a time. Other rows take a vector of models at a time, so that each
entry costs one vector operation.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from gramstep.backends.cpu.gram import widened
from gramstep.backends.cpu.intrinsics import LANES, add_to, call, fma, load, splat, store, times, weighted
from gramstep.backends.cpu.jit import kernel, routine
from gramstep.backends.cpu.losses import MARGIN, SLOPE, VALUE, KernelLoss
from gramstep.backends.cpu.rows import Dense
from gramstep.backends.protocols import ModelBlock
from gramstep.core.arrays import Array, aligned_zeros
from gramstep.core.pool import pieces

_ROWS = 48  # whose losses are taken together: their scratch stays in the first-level cache beside the weights
_DENSE_ROWS, _DENSE_ENTRIES = 256, 1 << 17  # at least both, so that a call of the BLAS outweighs its overhead
_PIECE_WORK = 1 << 28  # in one call, a fraction of a second


class _Scratch(NamedTuple):
    """For a few rows under one vector of models. `y` holds each row's target once for each model."""

    planes: Array
    y: Array

    @classmethod
    def of(cls, outputs: int) -> "_Scratch":
        return cls(_zeros((4, outputs, _ROWS, LANES)).reshape(4, outputs, -1), _zeros((_ROWS, LANES)).ravel())


@routine
def _evaluate(loss: KernelLoss, rows: Array, cells: Array, counts: Array, scratch: _Scratch, totals: Array) -> None:
    """`evaluate_loss` for one vector of models, with the sums added to `totals` and the curvature unweighted."""
    planes, y = scratch
    for i in range(len(rows)):
        store(y, i * LANES, splat(loss.y[uint64(rows[i])], planes))
    for k in range(len(loss.offset)):
        margins, offset = planes[MARGIN, k], loss.offset[k]
        for i in range(len(rows)):
            add_to(margins, i * LANES, splat(offset[uint64(rows[i])], planes))
    call(loss.address, (len(rows) * LANES, planes.shape[1], planes.shape[2], y, planes, loss.parameter))
    total, values, slopes = splat(0.0, planes), planes[VALUE, 0], planes[SLOPE]
    for i in range(len(rows)):
        row = uint64(rows[i])
        weight, cell = loss.weight[row] if len(loss.weight) else 1.0, cells[row] if len(cells) else 0
        weights = times(load(counts, cell * LANES, planes), splat(weight, planes))
        total = fma(weighted(load(values, i * LANES, planes), weights), splat(1.0, planes), total)
        for at in range(i * LANES, slopes.size, planes.shape[2]):
            store(slopes, at, weighted(load(slopes, at, planes), weights))
    add_to(totals, 0, total)


@routine
def _keep_first(planes: Array, rows: Array, margins: Array) -> None:
    for k in range(len(margins)):
        for i in range(len(rows)):
            margins[k, rows[i]] = planes[MARGIN, k, i * LANES]


@kernel
def _by_vectors(
    X: Any, rows: Array, loss: KernelLoss, cells: Array, counts: Array, coef: Array, scratch: _Scratch, sums: Any
) -> None:
    """`coef` and the gradients have shape (vectors, outputs, columns + 1, LANES). The latter may be empty."""
    totals, gradients, margins = sums
    for first in range(0, len(rows), _ROWS):
        some = rows[first : first + _ROWS]
        for vector in range(len(coef)):
            for k in range(coef.shape[1]):
                X.block_dots(some, coef[vector, k], scratch.planes[MARGIN, k])
            _evaluate(loss, some, cells, counts[vector], scratch, totals[vector])
            for k in range(coef.shape[1] if len(gradients) else 0):
                X.block_axpys(some, scratch.planes[SLOPE, k], gradients[vector, k])
            if vector == 0:
                _keep_first(scratch.planes, some, margins)


@kernel
def _to_slopes(
    rows: Array, loss: KernelLoss, cells: Array, counts: Array, z: Array, scratch: _Scratch, sums: Any
) -> None:
    """Replace margins of shape (rows, vectors, outputs, LANES) by their weighted slopes."""
    (totals, _, margins), planes = sums, scratch.planes
    vectors, outputs = z.shape[1:3]
    for first in range(0, len(rows), _ROWS):
        some = rows[first : first + _ROWS]
        for vector in range(vectors):
            for k in range(outputs):
                at, line = ((first * vectors + vector) * outputs + k) * LANES, planes[MARGIN, k]
                for i in range(len(some)):
                    store(line, i * LANES, load(z, at + i * vectors * outputs * LANES, planes))
            _evaluate(loss, some, cells, counts[vector], scratch, totals[vector])
            for k in range(outputs):
                at, line = ((first * vectors + vector) * outputs + k) * LANES, planes[SLOPE, k]
                for i in range(len(some)):
                    store(z, at + i * vectors * outputs * LANES, load(line, i * LANES, z))
            if vector == 0:
                _keep_first(planes, some, margins)


class BlockPass:
    """Called with some rows, it returns each model's summed loss, and its gradient if `margins` are given.

    Those get the first model's.
    """

    def __init__(self, X: Any, loss: KernelLoss, block: ModelBlock, margins: Array | None, row_work: float) -> None:
        self._X, self._loss, self._block, self._wants_gradients = X, loss, block, margins is not None
        self._margins = np.empty((0, 0)) if margins is None else margins
        self._counts = _in_vectors(block.counts)
        coefs = block.coefs.copy() if isinstance(X, Dense) else block.coefs
        if isinstance(X, Dense):
            coefs[..., -1] += coefs[..., :-1] @ block.centre
        self._coef = _in_vectors(coefs)
        self._piece_rows = 1 + int(_PIECE_WORK / (row_work * len(self._coef) * coefs.shape[1]))

    def __call__(self, rows: Array) -> tuple[Array, Array]:
        coef, count = self._coef, len(self._block.coefs)
        totals, gradients = np.zeros((len(coef), LANES)), _zeros((len(coef) * self._wants_gradients, *coef.shape[1:]))
        scratch, sums = _Scratch.of(coef.shape[1]), (totals, gradients, self._margins)
        if isinstance(self._X, Dense):
            self._by_products(rows, scratch, sums)
        else:
            for part in pieces(0, len(rows), self._piece_rows):
                _by_vectors(self._X, rows[part], self._loss, self._block.cells, self._counts, coef, scratch, sums)
        return totals.ravel()[:count], np.moveaxis(gradients, -1, 1).reshape(-1, *coef.shape[1:3])[:count]

    def _by_products(self, rows: Array, scratch: _Scratch, sums: tuple[Array, Array, Array]) -> None:
        (vectors, outputs, size, _), block = self._coef.shape, self._block
        weights = np.moveaxis(self._coef, 2, 0).reshape(size, -1).astype(block.dtype)
        height = min(max(_DENSE_ROWS, _DENSE_ENTRIES // (size + weights.shape[1])), len(rows))
        buffer, ones, total = np.empty((height, size), block.dtype), np.ones(height), np.zeros(weights.shape)
        for part in pieces(0, len(rows), height or 1):
            U = widened(self._X, rows[part], ones, block.centre, buffer)
            z = U @ weights
            shaped = z.reshape(len(U), vectors, outputs, LANES)
            _to_slopes(rows[part], self._loss, block.cells, self._counts, shaped, scratch, sums)
            if self._wants_gradients:
                total += U.T @ z
        if self._wants_gradients:
            total[:-1] += np.outer(block.centre, total[-1])
            sums[1][:] = np.moveaxis(total.reshape(size, vectors, outputs, LANES), 0, 2)


def _zeros(shape: tuple[int, ...]) -> Array:
    return aligned_zeros((int(np.prod(shape[:-1])), LANES)).reshape(shape)


def _in_vectors(each: Array) -> Array:
    """From (models, ...) to (vectors, ..., LANES), padded with zeros."""
    out = _zeros((-(-len(each) // LANES), *each.shape[1:], LANES))
    for vector, first in zip(out, range(0, len(each), LANES), strict=True):
        vector[..., : len(each) - first] = np.moveaxis(each[first : first + LANES], 0, -1)
    return out
