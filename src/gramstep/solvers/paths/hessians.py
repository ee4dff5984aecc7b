"""The folds' Hessians at a node, for about the price of one.

Where the folds' models are close to that of all rows, they take its curvature. The Gram matrix of each cell is then
formed once, and a fold's Hessian is the sum over its cells.
"""

from collections.abc import Iterator

import numpy as np

from gramstep.backends.protocols import Matrix
from gramstep.core.arrays import Array, DType
from gramstep.core.caching import cached
from gramstep.core.collective import summed
from gramstep.core.protocols import Buffer
from gramstep.objective.families import GAUSSIAN
from gramstep.objective.softmax import own_curvature
from gramstep.problem.folds import Folds
from gramstep.problem.objective import Point
from gramstep.solvers.diagonal import reciprocal
from gramstep.solvers.hessian import assembled_hessian, draw_rows, gram_weightings, importance_of, symmetric

_APART = 0.25  # the most that a margin may differ, overall or through one column, for its curvature to be shared


class Hessians:
    """From a `share` of the rows. The first fold is the one whose curvature the others may take."""

    def __init__(self, folds: Folds, share: float, dtype: DType) -> None:
        self._folds, self.share, self.dtype = folds, share, dtype
        self._apart = _APART * folds.problem.family.margin_unit(folds.problem.totals.mean)

    def at(self, coefs: Array, margins: Buffer) -> tuple[list[Array], Array]:
        """Each fold's, and its mean curvature. `margins` are those of the first fold's model."""
        folds, count = self._folds, len(self._folds)
        if count > 1 and folds.each[0].counts is None and self._may_share(coefs):
            hessians, curvatures = self._from_curvature_of(coefs[0], margins, np.arange(count))
            steps = (coefs - coefs[0]).reshape(count, -1)
            if folds.problem.family is GAUSSIAN or folds.problem.agreed(
                (steps @ hessians[0] * steps).sum(axis=1).max() <= self._apart**2 * curvatures[0]
            ):
                return hessians, curvatures
        each = [self._from_curvature_of(coefs[at], None if at else margins, np.array([at])) for at in range(count)]
        return [hessian for (hessian,), _ in each], np.concatenate([curvature for _, curvature in each])

    def _may_share(self, coefs: Array) -> bool:
        if self._folds.problem.family is GAUSSIAN:
            return True
        return bool((np.abs(coefs - coefs[0])[..., :-1] * self._cell_sizes).max() <= self._apart)

    @cached
    def _cell_sizes(self) -> Array:
        """Of the cells that hold most of each column's variance."""
        problem = self._folds.problem
        _, squares, fourths = summed(problem.comm, problem.X.moments(problem.targets.weights, problem.centre))[0]
        return np.sqrt(fourths * reciprocal(squares))

    def _from_curvature_of(self, coef: Array, margins: Buffer, wanted: Array) -> tuple[list[Array], Array]:
        folds, (cells, table) = self._folds, self._folds.cells
        problem, table = folds.problem, table[wanted]
        if len(wanted) == 1:
            problem, cells, table = folds.each[wanted[0]].objective(problem, 1.0), cells[:0], np.ones((1, 1))
        curvature = problem.curvature(Point(coef, 0.0, coef, margins))
        rows, chances = draw_rows(problem, importance_of(curvature), self.share)
        outputs, size = coef.shape
        grams = np.zeros((len(wanted), outputs * (outputs + 1) // 2, size, size), like=curvature)
        totals = np.zeros(len(wanted))
        for some, counts, factors in _parts(problem.X, cells[rows] if len(cells) else None, table):
            own = curvature.take(rows[some], axis=1) * (counts / chances[some])
            totals += factors * own_curvature(own).sum()
            for at, weights in enumerate(gram_weightings(own)):
                gram = problem.X.gram(rows[some], weights / problem.totals.weight, problem.centre, self.dtype)
                for fold in np.flatnonzero(factors):
                    grams[fold, at] += factors[fold] * gram
        grams, totals = summed(problem.comm, grams, totals)
        grams[:, :, -1] *= problem.fit_intercept
        grams *= (problem.totals.weight / folds.weights[wanted])[:, None, None, None]
        return [symmetric(assembled_hessian(each, outputs)) for each in grams], totals / folds.weights[wanted]


def _parts(X: Matrix, cells: Buffer | None, table: Array) -> Iterator[tuple[Buffer, Buffer, Array]]:
    """Some of the rows, how often to count each, and how often each fold then counts their Gram matrix."""
    if cells is None:
        yield slice(None), 1.0, table[:, 0]
    elif table.shape[1] <= 2 * len(table):
        for cell, factors in enumerate(table.T):
            yield np.flatnonzero(cells == cell), 1.0, factors
    else:  # folds that overlap have many small cells
        for counts, unit in zip(X.buffer(table), np.eye(len(table)), strict=True):
            yield (some := np.flatnonzero(counts[cells])), counts[cells[some]], unit
