"""The Hessian as a dense matrix, from all the rows or from a sample that is drawn by their curvature."""

from dataclasses import replace

import numpy as np

from gramstep.core.arrays import Array, DType
from gramstep.core.buffers import add_to_diagonals, on_host
from gramstep.core.protocols import Buffer
from gramstep.objective.softmax import own_curvature, softmax_coupling
from gramstep.problem.objective import Objective, Point

_HESSIAN_ROWS = 1 << 20  # at a time, since a Gram matrix takes five vectors as long as its rows
_CERTAIN = 1e-15  # of a row's weight: the trace of a row that is sure of its class is lost in rounding below it
_FEWEST_DRAWN = 64  # rows: fewer are taken whole
_CAPPING_ROUNDS = 8  # each finds heavy rows a thousand times lighter than the last


def lower_hessian(problem: Objective, curvature: Buffer, rows: Buffer, chances: Buffer, dtype: DType) -> Buffer:
    """Its lower triangle from these rows, ridge included, one output after another."""
    outputs = len(curvature)
    grams = problem.grams(rows, gram_weightings(curvature.take(rows, axis=1) / chances), dtype)
    add_to_diagonals(grams[:outputs], problem.penalty.l2)
    return assembled_hessian(grams, outputs)


def loss_hessian(problem: Objective, point: Point) -> Array:
    """Summed over all rows, in the shape that an `Expansion` has."""
    curvature, unpenalised = problem.curvature(point), replace(problem, penalty=problem.penalty.times(0.0))
    rows, lower = np.flatnonzero(curvature.any(axis=0)), np.zeros(())
    for start in range(0, max(problem.design.rows_by_rank), _HESSIAN_ROWS):
        some = rows[start : start + _HESSIAN_ROWS]
        part = lower_hessian(unpenalised, curvature, some, np.ones_like(some, float), np.dtype(np.float64))
        lower = lower + on_host(part)
    return symmetric(lower * problem.totals.weight).reshape(point.coef.shape * 2)


def gram_weightings(curvature: Buffer) -> list[Buffer]:
    """The rows' weights in each block of the Hessian: those on its diagonal, and then the others, negated."""
    coupling = softmax_coupling(curvature)
    return [*own_curvature(curvature), *(coupling[k] * coupling[j] for k, j in _pairs(len(curvature)))]


def assembled_hessian(grams: Buffer, outputs: int) -> Buffer:
    """Its lower triangle, from the Gram matrices of `gram_weightings`."""
    if outputs == 1:
        return grams[0]
    size = grams.shape[1]
    whole = np.zeros((outputs, size, outputs, size), grams.dtype, like=grams)
    for k in range(outputs):
        whole[k, :, k] = grams[k]
    for (k, j), gram in zip(_pairs(outputs), grams[outputs:], strict=True):
        whole[k, :, j] = -symmetric(gram)
    return whole.reshape(outputs * size, outputs * size)


def _pairs(outputs: int) -> list[tuple[int, int]]:
    return [(k, j) for k in range(outputs) for j in range(k)]


def symmetric(lower: Array) -> Array:
    return lower + np.tril(lower, -1).T


def importance_of(curvature: Buffer) -> Buffer:
    """The trace of each row's Hessian."""
    if len(curvature) == 1:
        return curvature[0]
    totals = curvature.sum(axis=0)
    squares = np.einsum("ki,ki->i", curvature, curvature)
    return np.maximum(totals - squares / np.maximum(totals, 1e-300), _CERTAIN * totals)


def draw_rows(problem: Objective, importance: Buffer, fraction: float) -> tuple[Buffer, Buffer]:
    """About `fraction` of this rank's rows, and the chance that each had, by which it must be reweighted.

    Long rows and those with a rare column are favoured: a Gram matrix that misses them is far below the true one.
    """
    wanted = fraction * len(importance)
    if np.count_nonzero(importance) <= max(wanted, _FEWEST_DRAWN) or fraction >= 1:
        rows = np.flatnonzero(importance)
        return rows, np.ones_like(rows, float)
    chances = importance * (wanted / importance.sum())
    for _ in range(_CAPPING_ROUNDS):  # a heavy row is drawn only once, so the others get the rest of its share
        if chances.max() <= 1 or np.minimum(chances, 1.0).sum() >= wanted / 2:
            break
        chances *= (wanted - np.count_nonzero(chances >= 1)) / max(chances.sum(where=chances < 1), 1e-30)
    chances *= problem.design.leverage(problem.centre)
    rows = np.flatnonzero(problem.design.uniforms < chances)
    return rows, np.minimum(chances[rows], 1.0)
