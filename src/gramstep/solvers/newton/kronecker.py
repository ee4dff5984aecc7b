"""An approximation of softmax's Hessian whose cost does not grow with the square of the classes.

The Hessian is the mean over the rows of kron(A, x x'), where A = diag(p) - p p'. This is kron(mean A, G), with one Gram
matrix G for all classes, each of which is first centred on its own mean under its curvature. Both factors are
diagonalised, so the ridge is added exactly.

Source: Martens and Grosse, ICML 2015 (K-FAC).
Cost: half a pass, one Gram matrix and its eigenvectors; then four small matrix products a solve.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.buffers import add_to_diagonals, on_host
from gramstep.core.collective import summed
from gramstep.core.protocols import Buffer
from gramstep.objective.softmax import own_curvature, summed_hessian
from gramstep.problem.objective import Objective
from gramstep.solvers.diagonal import CANCELLATION, reciprocal
from gramstep.solvers.newton.preconditioners import Cholesky

_LEAST_CURVATURE = 1e-8  # of the classes' mean: one that is all but ruled out must not get a step without bound


@dataclass(eq=False)
class Kronecker:
    """`classes` and `columns` are the eigenvectors, and `inverse` has an entry for each two. The intercept is last."""

    classes: Array
    columns: Buffer
    inverse: Array
    means: Array

    @classmethod
    def at(cls, problem: Objective, curvature: Buffer, rows: Buffer, chances: Buffer) -> tuple[Objective, Self]:
        """G comes from these rows. Also returns the view that it is formed in, which may be recentred."""
        (among,) = summed(problem.comm, summed_hessian(curvature) / problem.totals.weight)
        border = problem.means(problem.X.transposed(own_curvature(curvature)))
        drawn = own_curvature(curvature.take(rows, axis=1)) / chances
        (lower,) = on_host(problem.grams(rows, [drawn.sum(axis=0)], np.dtype(np.float64)))
        diagonal = lower.diagonal()[None].copy()
        if (view := problem.recentred(diagonal, lower[-1:])) is not problem:
            return cls.at(view, curvature, rows, chances)
        typical, ridge = max(among.trace() / len(among), 1e-300), problem.penalty.l2
        # Adding the same vector to every class changes no probability. Give it curvature; no step goes that way.
        values, classes = np.linalg.eigh(among + typical / len(among))
        means = border[:, :-1] * reciprocal(border[:, -1:])
        within = (lower[:-1, :-1] - _between_classes(problem, rows, drawn)) / len(among)
        np.fill_diagonal(within, np.maximum(within.diagonal(), CANCELLATION * diagonal[0, :-1] / len(among)))
        movable = problem.varying(diagonal + ridge)[:, :-1]
        columns, of_ridge = _diagonalised(problem.X.for_factoring(within), ridge[:-1], movable)
        ratios = np.maximum(values / typical, _LEAST_CURVATURE)[:, None]
        of_intercept = problem.fit_intercept / (ratios * typical + ridge[-1])
        return problem, cls(
            classes, columns, np.hstack([1 / (ratios * (1 - of_ridge) + of_ridge), of_intercept]), means
        )

    def solve(self, gradient: Array) -> Array:
        centred = gradient[:, :-1] - self.means * gradient[:, -1:]
        rotated = np.hstack([on_host(centred @ self.columns), gradient[:, -1:]])
        step = self.classes @ (self.inverse * (self.classes.T @ rotated))
        step[:, :-1] = on_host(step[:, :-1] @ self.columns.T)
        step[:, -1] -= np.einsum("kj,kj->k", self.means, step[:, :-1])
        return step


def _diagonalised(lower: Buffer, ridge: Array, movable: Array) -> tuple[Buffer, Array]:
    """A basis in which this matrix plus the ridge is the identity, and the ridge is diagonal; and that diagonal."""
    add_to_diagonals(lower, ridge)
    (whitening,) = Cholesky.of(lower[None], movable).whitening
    values, vectors = np.linalg.eigh((whitening * ridge) @ whitening.T)
    return whitening.T @ vectors, on_host(values).clip(0, 1)


def _between_classes(problem: Objective, rows: Buffer, weights: Buffer) -> Array:
    """The part of these rows' Gram matrix that the classes' own means among them account for."""
    border = problem.means(problem.X.select(rows).transposed(weights))
    return (border[:, :-1].T * reciprocal(border[:, -1])) @ border[:, :-1]
