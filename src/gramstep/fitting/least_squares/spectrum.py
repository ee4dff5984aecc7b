"""Ridge regression in closed form, for any targets and strengths, from the singular vectors of A = sqrt(W) (X - means).

They are the eigenvectors of the Gram matrix or of the rows' kernel, whichever is smaller. That squares the condition
number, so `sharpened` takes them from a QR factor or from A itself instead.

Source: Rifkin and Lippert, MIT-CSAIL-TR-2007-025 (leave-one-out); Bjorck, Linear Algebra Appl. 1987 (the corrections).
Cost: n d m + 10 m^3 with m = min(n, d), and a sum of m^2 words; then two to eight passes for each set of strengths.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import linalg

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.core.errors import DivergenceError
from gramstep.core.pool import pieces
from gramstep.problem.expansion import Expansion
from gramstep.problem.objective import Objective
from gramstep.solvers.hessian import symmetric
from gramstep.solvers.newton.kernel import row_kernel
from gramstep.solvers.newton.square_root import hessian_root

_FLOAT = np.dtype(np.float64)
_ROUNDING = 16 * np.finfo(float).eps  # of the largest value that a decomposition gives
_SHARP = 1e7  # a condition number of A'A up to which its eigenvalues have eight digits
_CLEAR = 1e13  # and up to which the least of them stands clear of rounding
_SOLVES = (1e3, 1), (1e8, 2), (np.inf, 4)  # up to each such condition number, so many solves give twelve digits
_SPANNED = 1e-13  # a row with less than this outside the singular vectors has only rounding there
_ROWS_A_COLUMN = 2  # up to which the left vectors are worth keeping: they may span some rows exactly
_BLOCK_ENTRIES = 1 << 20  # of the left vectors, at a time


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Vectors are columns, and `left` has this rank's rows. Targets have the shape (targets, rows).

    A ridge stands beside the weighted sum of the squared errors. Every method is collective.
    """

    problem: Objective
    means: Array
    singular: Array
    """Descending."""
    left: Any
    right: Any
    """One of these two may be None."""
    scale: float
    """The square of the size to which rounding errors are relative."""
    floor: float
    """A singular value up to this may be rounding."""
    gram: Array | None
    """As `Objective.grams` gives it, if it was formed."""

    @classmethod
    def of(cls, problem: Objective) -> Self:
        problem = problem.centred()
        X, weights, total = problem.X, problem.targets.weights, problem.totals.weight
        if is_tall := problem.design.rows > problem.width:
            (gram,) = problem.grams(X.row_numbers(), [weights], _FLOAT)
            shift, size = gram[-1, :-1], total * gram.diagonal()[:-1].max()
            square = total * (gram[:-1, :-1] - np.outer(shift, shift))
        else:
            gram, shift = None, problem.means(X.transposed(weights[None]))[0, :-1] * problem.fit_intercept
            square, size = _centred_kernel(problem)
        if not np.isfinite(square).all():
            raise DivergenceError("the squares of X overflow; rescale its largest columns")
        values, vectors = problem.agreed(linalg.eigh(square, driver="evd", overwrite_a=True, check_finite=False))
        singular, vectors, scale = np.sqrt(values[::-1].clip(0)), vectors[:, ::-1].copy(), max(size, values[-1])
        singular[-1] *= is_tall or not problem.fit_intercept  # centring takes one dimension from the rows
        left, right = (None, vectors) if is_tall else (vectors[problem.design.own_rows], None)
        return cls(problem, problem.centre + shift, singular, left, right, scale, np.sqrt(_ROUNDING * scale), gram)

    def condition(self, ridge: float) -> float:
        """Of A'A + ridge, on the span of the rows."""
        least = self.singular[: self.problem.design.rows - self.problem.fit_intercept].min(initial=np.inf)
        return self.scale / (least**2 + ridge) if least or ridge else np.inf

    def sharpened(self, ridge: float) -> Self:
        """With singular values that are accurate beside this ridge. Sparse rows have no room to be made dense."""
        problem, X = self.problem, self.problem.X
        if self.condition(ridge) <= _SHARP or (X.sparse and self.left is not None):
            return self
        if is_tall := problem.design.rows > _ROWS_A_COLUMN * problem.width:
            root = hessian_root(problem, problem.targets.weights[None], X.row_numbers(), X.ones())
            root = linalg.qr(np.roll(root, 1, axis=1), mode="r")[0][1:, 1:] if problem.fit_intercept else root[:, :-1]
            A = root * np.sqrt(problem.totals.weight)
        else:
            own = X.select(centre=problem.centre, dtype=_FLOAT).dense() - (self.means - problem.centre)
            A = np.vstack(problem.comm.allgather(self._roots[:, None] * own))
        left, singular, right = problem.agreed(linalg.svd(A, full_matrices=False, check_finite=False))
        left, floor = None if is_tall else left[problem.design.own_rows], _ROUNDING * np.sqrt(self.scale)
        return replace(self, singular=singular, left=left, right=right.T, floor=floor)

    def rank(self, cutoff: float) -> int:
        """How many singular values exceed this share of the largest."""
        return int(np.sum(self.singular > max(cutoff * self.singular[0], self.floor)))

    def solve(self, y: Array, ridges: Array, rank: int | None = None) -> tuple[Array, Array]:
        """For each target and its ridge: the coefficients with the intercept last, and the sum of squared errors."""
        problem, ridges, singular = self.problem, ridges[:, None], self.singular[:rank]
        if rank is None and self.condition(0.0) <= _CLEAR:  # the rest is the constant, which a tiny ridge would magnify
            singular = singular[: problem.design.rows - problem.fit_intercept]
        left: Any
        right: Any
        left, right = (None if side is None else side[:, : len(singular)] for side in (self.left, self.right))
        (centres, target), factors = self._centred(y), 1 / (singular**2 + ridges)
        coef, duals, errors = np.zeros((len(y), problem.width)), np.zeros_like(y), target
        condition = self.scale * factors.max(initial=0.0)
        for _ in range(next((count for most, count in _SOLVES if condition <= most), 1)):
            if left is None:
                coef += ((self._transposed(errors) - ridges * coef) @ right * factors) @ right.T
            else:
                step = summed(problem.comm, (errors - ridges * duals) @ left)[0] * factors
                duals += step @ left.T
                coef = self._transposed(duals) if right is None else coef + (step * singular) @ right.T
            errors = target - self._times(coef := problem.agreed(coef))
        coef = problem.agreed(np.column_stack([coef, centres - coef @ self.means]))
        return coef, summed(problem.comm, np.einsum("ki,ki->k", errors, errors))[0]

    def expansion(self, coef: Array, ridge: float, squares: float) -> Expansion | None:
        """Of the loss about one target's optimum, for a stream to go on from."""
        if self.gram is None:
            return None
        total = self.problem.totals.weight
        gradient, hessian = np.append(-ridge * coef[:-1], 0.0), total * symmetric(np.tril(self.gram))
        return Expansion(coef[None], self.problem.centre, squares / 2, gradient[None], hessian[None, :, None], total)

    def left_out_errors(self, y: Array, ridges: Array) -> Iterator[tuple[slice, Array]]:
        """For some rows at a time, of shape (ridges, targets, rows): each one's error in the fit to all the others.

        They are times the roots of the weights. The sums are of what a fit leaves, and not of what it explains, so
        that they do not cancel where it explains nearly all.
        """
        problem, rank, target = self.problem, self.rank(0.0), self._centred(y)[1]
        singular, shares = self.singular[:rank], problem.fit_intercept * problem.targets.weights / problem.totals.weight
        if self.left is None:
            vectors = self.right.T[:rank] / singular[:, None]
            coordinates = self._transposed(target) @ vectors.T
        else:
            (coordinates,) = summed(problem.comm, target @ self.left[:, :rank])
        remaining = ridges[:, None] / (singular**2 + ridges[:, None])
        weighted = (remaining[:, None] * coordinates).reshape(len(ridges) * len(y), rank)
        for rows in pieces(0, y.shape[1], 1 + _BLOCK_ENTRIES // max(rank, len(weighted))):
            left = self._times(vectors, rows) if self.left is None else self.left[rows, :rank].T
            outside = 1 - shares[rows] - (squares := left**2).sum(axis=0)
            counts = np.abs(outside) > _SPANNED
            errors = (weighted @ left).reshape(len(ridges), len(y), -1) + counts * (
                target[:, rows] - coordinates @ left
            )
            yield rows, errors / (remaining @ squares + counts * outside)[:, None]

    @property
    def _roots(self) -> Array:
        return np.sqrt(self.problem.targets.weights)

    def _centred(self, y: Array) -> tuple[Array, Array]:
        problem = self.problem
        means = summed(problem.comm, y @ problem.targets.weights)[0] * problem.fit_intercept / problem.totals.weight
        return means, self._roots * (y - means[:, None])

    def _times(self, coef: Array, rows: slice | None = None) -> Array:
        X, roots = self.problem.X, np.sqrt(self.problem.targets.weights[rows or slice(None)])
        X = X.select(np.arange(rows.start, rows.stop)) if rows and len(roots) < X.shape[0] else X
        if not len(coef):
            return np.empty((0, len(roots)))
        return roots * X.margins(np.ascontiguousarray(np.column_stack([coef, -coef @ self.means])))

    def _transposed(self, values: Array) -> Array:
        (sums,) = summed(self.problem.comm, self.problem.X.transposed(self._roots * values))
        return sums[:, :-1] - sums[:, -1:] * self.means


def _centred_kernel(problem: Objective) -> tuple[Array, float]:
    """A A' over all ranks' rows, and its largest entry before the means were taken out."""
    roots = np.sqrt(np.hstack(problem.comm.allgather(problem.targets.weights)))
    kernel = row_kernel(problem, np.ones(problem.width)) * roots * roots[:, None]
    size, unit = kernel.diagonal().max(), problem.fit_intercept * roots / np.sqrt(problem.totals.weight)
    kernel -= np.outer(unit, unit @ kernel)
    kernel -= np.outer(kernel @ unit, unit)
    return kernel, size
