"""Approximations of the Hessian that are cheap to solve with: its diagonal, or a factored Gram matrix."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import get_lapack_funcs, solve_triangular

from gramstep.core.arrays import Array, DType
from gramstep.core.buffers import OffHost, on_host
from gramstep.core.caching import cached
from gramstep.core.errors import DivergenceError
from gramstep.core.protocols import Buffer
from gramstep.problem.objective import Objective
from gramstep.solvers.diagonal import reciprocal, without_intercept
from gramstep.solvers.hessian import lower_hessian

_TALL, _LEAST_SCALING = 4, 0.01  # rows a column from which columns are scaled in full, and the share for far fewer
_JITTER, _JITTER_GROWTH = 8, 100  # epsilons first added to a unit diagonal, and the factor after each failure
LEAST_PIVOT = 1e5  # epsilons of a unit diagonal: a pivot near the rounding error has no correct digit
_PANEL, _WHOLE = 512, 3072  # columns factored at a time in a larger matrix, so that Ctrl-C need not wait for LAPACK


@dataclass(eq=False)
class Diagonal:
    """The Hessian's diagonal once the columns are centred under the curvature, which frees them of the intercept."""

    inverse: Array
    means: Array

    @classmethod
    def of(cls, problem: Objective, diagonal: Array, border: Array) -> "Diagonal":
        diagonal += problem.penalty.l2
        means, centred = without_intercept(diagonal, border)
        # With more columns than rows, most eigenvalues are the ridge itself. Full scaling would scatter that cluster.
        share, ridge = np.clip(problem.design.rows / (_TALL * problem.width), _LEAST_SCALING, 1.0), problem.penalty.l2
        return cls(reciprocal(ridge + share * (centred - ridge)) * problem.varying(diagonal), means)

    def solve(self, gradient: Array) -> Array:
        step = self.inverse * (gradient - self.means * gradient[:, -1:])
        step[:, -1] -= np.einsum("kj,kj->k", self.means, step)
        return step


@dataclass(eq=False)
class Cholesky:
    """The factors of diagonal blocks of the Hessian, scaled to a unit diagonal. A scale of 0 holds a weight fixed."""

    factors: Buffer
    scales: Array

    @classmethod
    def of(cls, blocks: Buffer, movable: Array) -> "Cholesky":
        """From lower triangles, which are overwritten."""
        scales = np.sqrt(reciprocal(_diagonals(blocks))) * movable.reshape(len(blocks), -1)
        for block, scale in zip(blocks, scales.astype(blocks.dtype), strict=True):
            block *= scale
            block *= scale[:, None]
            factor_in_place(block)
        return cls(blocks, scales)

    @cached
    def whitening(self) -> Buffer:
        """For each block, the W with W'W its inverse."""
        if isinstance(self.factors, OffHost):
            return self.factors.triangular_inverse() * self.scales[:, None]
        pairs = zip(self.factors, map(np.diag, self.scales), strict=True)
        return np.array([solve_triangular(*pair, lower=True, check_finite=False) for pair in pairs])

    def solve(self, gradient: Buffer) -> Buffer:
        """In the memory that the gradient is in."""
        if isinstance(self.factors, OffHost):  # a triangular solve is serial, and would leave the card idle
            step = (self.whitening @ gradient.reshape(*self.scales.shape, 1)).reshape(len(self.scales), 1, -1)
            step = (step @ self.whitening).reshape(gradient.shape)
            return step if isinstance(gradient, OffHost) else on_host(step)
        step = self.scales * on_host(gradient).reshape(self.scales.shape)
        size = np.abs(step).max() or 1.0  # keeps a float32 solve in range
        (potrs,) = get_lapack_funcs(("potrs",), (self.factors,))
        for factor, part in zip(self.factors, step, strict=True):
            part[:] = potrs(factor.T, (part / size).astype(factor.dtype))[0]
        return (size * self.scales * step).reshape(gradient.shape)

    @property
    def least_pivot(self) -> float:
        return float(_diagonals(self.factors).min() ** 2)

    @property
    def singular(self) -> bool:
        """As far as a Gram matrix can tell: squaring the rows has lost half of their digits."""
        return bool(self.least_pivot < LEAST_PIVOT * np.finfo(self.factors.dtype).eps)


def _diagonals(blocks: Buffer) -> Array:
    return on_host(blocks.diagonal(0, 1, 2)).astype(float)


def factor_in_place(block: Buffer) -> None:
    """Of a unit diagonal. Aliased columns make the matrix singular, so add to its diagonal the least that will do."""
    lower, jitter = block.copy(), _JITTER * float(np.finfo(block.dtype).eps) * np.sqrt(len(block))
    while jitter < _JITTER_GROWTH * len(block):
        np.fill_diagonal(block, 1 + jitter)
        if _is_factored(block):
            return
        block[:], jitter = lower, _JITTER_GROWTH * jitter
    raise DivergenceError("the Hessian overflows; rescale the largest columns")


def _is_factored(lower: Buffer) -> bool:
    if isinstance(lower, OffHost):
        return lower.factor()
    (potrf,) = get_lapack_funcs(("potrf",), (lower,))
    if len(lower) <= _WHOLE:
        return potrf(lower.T, overwrite_a=True, clean=False)[1] == 0
    for start in range(0, len(lower), _PANEL):
        panel, done = lower[start:, start : start + _PANEL], lower[start:, :start]
        panel -= done @ done[:_PANEL].T
        panel[:_PANEL], failed = potrf(panel[:_PANEL], lower=True)
        if failed:
            return False
        panel[_PANEL:] = solve_triangular(panel[:_PANEL], panel[_PANEL:].T, lower=True, check_finite=False).T
    return True


def factored_hessian(
    problem: Objective, curvature: Buffer, rows: Buffer, chances: Buffer, dtype: DType
) -> tuple[Objective, Cholesky]:
    """The view that it is formed in, which may be recentred, and its factor."""
    outputs, size = len(curvature), problem.width + 1
    lower = problem.X.for_factoring(lower_hessian(problem, curvature, rows, chances, dtype))
    blocks, diagonals = lower.reshape(outputs, size, outputs, size), _diagonals(lower[None]).reshape(outputs, size)
    borders = on_host(blocks[:, -1].diagonal().T).astype(float)
    if (view := problem.recentred(diagonals, borders)) is not problem:
        return factored_hessian(view, curvature, rows, chances, dtype)
    if outputs > 1:
        # Adding the same vector to every class changes no probability. Give it curvature; no step goes that way.
        at = np.arange(size, like=lower)
        blocks[:, at, :, at] += (diagonals.mean(axis=0) / outputs)[:, None, None] * np.tri(outputs)
    return problem, problem.agreed(Cholesky.of(lower[None], problem.varying(diagonals)))
