"""The inverse of the information matrix H, less the columns that are aliased with earlier ones.

Columns are taken in order, the intercept first, as in R. A Gram matrix resolves half of the digits, so it only proposes
which to drop, and a pass checks that. If that fails, or what is kept is ill-conditioned, the rows are factored by QR.

Cost: one Gram matrix; with aliased columns, a few passes more.
"""

from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack, qr, qr_delete, solve_triangular

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.core.errors import InputError
from gramstep.fitting.inference.absorbed import LevelBlock, redundant_levels
from gramstep.fitting.inference.products import Products

_LEAST_PIVOT = 1e-11  # of a Gram matrix with a unit diagonal: the rounding of sums over many rows comes near it
_MOST_INFLATION = 1e7  # of a variance, by the other columns: up to it, a Gram matrix leaves about eight digits
_ALIASED = 1e-10  # of a centred column's length, if the earlier ones leave no more. NIST's Filip has 5e-8
_ROUNDING = 1e-14, 2e-7  # of a raw column's length: the least and the most that its format's rounding is taken to be
_MOST_QR_WORK = 1e11  # rows times columns squared: some ten seconds
_TAKES_PART = 1e-7  # of a dependence whose largest term is 1: a smaller term is rounding
_PANEL = 64  # columns that are factored between two matrix products
_NO_MINIMUM = "the coefficients are not at a minimum, so they have no robust errors; use the rows that were fitted"


@dataclass(frozen=True, eq=False)
class Inverse:
    """Of the `kept` columns: root root', plus the inverse of the block of the absorbed `levels`."""

    root: Array
    kept: Array
    levels: LevelBlock | None = None
    by_qr: bool = False
    doubtful: bool = False
    """QR was called for, and would have cost too much."""

    def solve(self, targets: Array) -> Array:
        """For each column."""
        solution = self.root @ (self.root.T @ targets)
        if self.levels:
            solution[self.levels.columns] += self.levels.solve(targets[self.levels.columns])
        return solution

    def diagonal(self) -> Array:
        """With several absorbed categories, a lower bound for their levels."""
        diagonal = np.vecdot(self.root, self.root)
        if self.levels:
            diagonal[self.levels.columns] += self.levels.inverse_diagonal
        return diagonal


def inverse_of(products: Products, weights: Array, gram: Any, ridge: Array) -> Inverse:
    """Of `gram`, which is that of these weights, plus the ridge. Collective."""
    problem = products.problem
    matrix = gram + (sp.diags_array(ridge) if products.absorbed else np.diag(ridge)) if ridge.any() else gram
    diagonal = matrix.diagonal()
    order = np.roll(np.arange(problem.width + 1), 1)[not problem.fit_intercept :]
    order = order[diagonal[order] != 0]
    inverse = problem.agreed(
        _absorbing(matrix, order, products.absorbed) if products.absorbed else _by_cholesky(matrix, order)
    )
    dropped = order[~inverse.kept[order]]
    rounding = np.clip(2 * float(ml_dtypes.finfo(problem.X.dtype).eps), *_ROUNDING)
    raw_squares = np.abs(diagonal) + np.append(problem.centre, 0.0) ** 2 * abs(diagonal[-1])
    tolerances = np.maximum(_ALIASED * np.sqrt(np.abs(diagonal)), rounding * np.sqrt(raw_squares))
    if products.absorbed:
        return inverse
    accurate = problem.agreed(bool((inverse.diagonal() * diagonal).max() < _MOST_INFLATION))
    if accurate and (not len(dropped) or _are_aliased(products, weights, inverse, dropped, tolerances)):
        return inverse
    if problem.design.rows * len(diagonal) ** 2 > _MOST_QR_WORK:
        return replace(inverse, doubtful=True)
    return _by_qr(products, weights, ridge, order, tolerances)


def substituted(products: Products, weights: Array, inverse: Inverse, coef: Array) -> Array:
    """Coefficients of the kept columns alone that give the same margins, as nearly as there are any."""
    own, dropped = np.zeros_like(coef), coef * ~inverse.kept
    for _ in range(2):  # the second round removes what the normal equations lose
        sums = products.transposed(weights * products.margins(dropped - own))
        own += products.problem.agreed(inverse.solve(sums[:, None])[:, 0])
    return coef - dropped + own


def _are_aliased(products: Products, weights: Array, inverse: Inverse, dropped: Array, tolerances: Array) -> bool:
    """Whether the kept columns reproduce a random combination of the dropped ones."""
    probe = np.zeros(len(tolerances))
    probe[dropped] = np.random.default_rng(0).uniform(0.5, 1, len(dropped)) / tolerances[dropped]
    left = products.margins(probe - substituted(products, weights, inverse, probe))
    return bool(summed(products.problem.comm, np.abs(weights) @ left**2)[0] <= len(dropped))


def _by_cholesky(matrix: Array, order: Array) -> Inverse:
    return _inverse_from(*_ordered_cholesky(matrix[np.ix_(order, order)], matrix.diagonal()[order]), order, len(matrix))


def _inverse_from(upper: Array, chosen: Array, order: Array, size: int) -> Inverse:
    """`upper` is the factor of the `chosen` of the columns in `order`."""
    root, kept = np.zeros((size, len(upper))), np.zeros(size, bool)
    kept[order[chosen]] = True
    root[order[chosen]] = lapack.dtrtri(upper)[0] if len(upper) else upper
    return Inverse(root, kept)


def _ordered_cholesky(matrix: Array, squares: Array) -> tuple[Array, Array]:
    """The upper factor of the columns that the earlier ones leave enough of their `squares`, and which those are."""
    upper = np.zeros_like(matrix)
    for start in range(0, len(matrix), _PANEL):
        panel = matrix[start : start + _PANEL, start:] - upper[:start, start : start + _PANEL].T @ upper[:start, start:]
        for at, line in enumerate(panel, start):
            row = line[at - start :] - upper[start:at, at] @ upper[start:at, at:]
            if row[0] > _LEAST_PIVOT * abs(squares[at]):
                upper[at, at:] = row / np.sqrt(row[0])
    chosen = np.flatnonzero(upper.diagonal())
    return upper[np.ix_(chosen, chosen)], chosen


def _by_qr(products: Products, weights: Array, ridge: Array, order: Array, tolerances: Array) -> Inverse:
    """Rows of negative weight are first added, and then taken away twice."""
    rows = np.vstack([products.root(np.abs(weights)), np.diag(np.sqrt(ridge))])
    upper, chosen = qr(rows[:, order], mode="r")[0][: len(order)], np.arange(len(order))
    while len(short := np.flatnonzero(np.abs(upper.diagonal()) <= tolerances[order[chosen]])):
        upper, chosen = qr_delete(np.eye(len(upper)), upper, short[0], which="col")[1], np.delete(chosen, short[0])
    inverse = products.problem.agreed(_inverse_from(upper[: len(chosen)], chosen, order, len(ridge)))
    if not products.any(weights < 0):
        return replace(inverse, by_qr=True)
    negative = products.root(np.maximum(-weights, 0)) @ inverse.root
    correction, failed = products.problem.agreed(lapack.dpotrf(np.eye(negative.shape[1]) - 2 * negative.T @ negative))
    if failed:
        raise InputError(_NO_MINIMUM)
    return Inverse(solve_triangular(correction, inverse.root.T, trans="T").T, inverse.kept, by_qr=True)


def _absorbing(matrix: Any, order: Array, categories: list[range]) -> Inverse:
    """Elimination puts the levels first. Where that drops another column, the dependence tells which is the last."""
    wanted = np.zeros(matrix.shape[0], bool)
    wanted[order] = True
    wanted[redundant_levels(matrix, categories)] = False
    inverse = _eliminated(matrix, order, wanted, categories)
    if not len(dropped := np.flatnonzero(wanted & ~inverse.kept)):
        return inverse
    dependences = inverse.solve(matrix[dropped].toarray().T)
    dependences[dropped, np.arange(len(dropped))] = -1.0
    wanted[order[_last_terms(dependences[order].T * np.sqrt(np.abs(matrix.diagonal()[order])))]] = False
    return _eliminated(matrix, order, wanted, categories) if wanted[dropped].any() else inverse


def _eliminated(matrix: Any, order: Array, wanted: Array, categories: list[range]) -> Inverse:
    """Each other column, less its projection on the levels, is a column of `basis`."""
    levels, is_other = LevelBlock(matrix, categories, wanted), wanted.copy()
    is_other[levels.columns] = False
    others = order[is_other[order]]
    basis = np.zeros((len(wanted), len(others)))
    basis[others, np.arange(len(others))] = 1.0
    basis[levels.columns] = -levels.solve(matrix[others].toarray().T[levels.columns])
    schur = basis.T @ (matrix @ basis)  # in this form, an error of the projection counts only by its square
    small = _inverse_from(*_ordered_cholesky(schur, matrix.diagonal()[others]), np.arange(len(others)), len(others))
    kept = wanted.copy()
    kept[others] = small.kept
    return Inverse(basis @ small.root, kept, levels)


def _last_terms(dependences: Array) -> list[int]:
    """The pivots of the rows' echelon form, from the right."""
    found = []
    while len(dependences):
        dependences = dependences / np.abs(dependences).max(axis=1, keepdims=True)
        found.append(last := int(np.flatnonzero(np.abs(dependences).max(axis=0) > _TAKES_PART)[-1]))
        pivot = dependences[at := np.abs(dependences[:, last]).argmax()]
        dependences = np.delete(dependences, at, axis=0)
        dependences -= np.outer(dependences[:, last] / pivot[last], pivot)
    return found
