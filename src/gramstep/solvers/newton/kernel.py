"""Newton's system on the n x n kernel K = X L^-1 X', for more columns than rows and a ridge L.

With D the rows' curvatures, (X'DX + L)^-1 = L^-1 - L^-1 X' (D^-1 + K)^-1 X L^-1. The intercept is then eliminated.
A few columns may have no ridge. They are lent a slight one, and the result then only preconditions.

Source: Chapelle, Neural Computation 2007 (training in the primal).
Cost: n^2 d for K, once for a design, for which the ranks exchange their rows; n^3 / 3 a factor; two passes a solve.
Its vectors over the rows are on the host, where they are shorter than the coefficients.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from gramstep.core.arrays import Array, Csr
from gramstep.core.buffers import add_to_diagonals, on_host
from gramstep.core.collective import summed
from gramstep.core.pool import in_parallel, pieces
from gramstep.core.protocols import Buffer
from gramstep.objective.softmax import own_curvature
from gramstep.problem.objective import Objective
from gramstep.solvers.diagonal import reciprocal
from gramstep.solvers.newton.preconditioners import Cholesky

_BLOCK_WORK = 1 << 33  # multiply-adds at a time: a fraction of a second, and a small copy of X
_BLOCK_ENTRIES, _BLOCK_COLUMNS = 1 << 22, 1024  # the most for a message, and enough for the BLAS
_FREE_SHARE, _LOAN = 0.25, 1e-4  # unpenalised columns a row; their ridge, beside the curvature that the others leave
_WIDTH_A_THREAD = 4  # columns a row, so that the threads' own sums are small beside X


@dataclass(eq=False)
class Kernel:
    """Of each output on its own. `roots` are those of all ranks' curvatures, and `factors` of I + roots K roots."""

    factors: Cholesky
    roots: Array
    border: Array
    """How the weights follow a change of the intercept, negated."""
    inverse_schur: Array

    @classmethod
    def at(cls, problem: Objective, curvature: Buffer) -> Self:
        ridge = _ridge(problem)
        shares = ridge / ridge.max()
        kernel = problem.design.kept("kernel", lambda: row_kernel(problem, shares**-0.5), shares, problem.centre)
        roots = np.sqrt(np.hstack(problem.comm.allgather(on_host(own_curvature(curvature)))) / problem.totals.weight)
        blocks = kernel * (roots[:, :, None] / ridge.max())
        blocks *= roots[:, None]
        add_to_diagonals(blocks, 1.0)
        factors = Cholesky.of(blocks, np.ones(roots.shape))
        duals = roots * factors.solve(roots)
        schur = duals.sum(axis=1) + problem.penalty.l2[-1]
        return cls(factors, roots, _weights_of(problem, duals), reciprocal(schur) * problem.fit_intercept)

    def solve(self, problem: Objective, gradient: Array) -> Array:
        step = np.zeros_like(gradient)
        step[:, :-1] = gradient[:, :-1] / _ridge(problem)
        margins = np.hstack(problem.comm.allgather(on_host(problem.X.margins(problem.raw(step)))))
        step[:, :-1] -= _weights_of(problem, self.roots * self.factors.solve(self.roots * margins))
        step[:, -1] = self.inverse_schur * (gradient[:, -1] - (self.border * gradient[:, :-1]).sum(axis=1))
        step[:, :-1] -= self.border * step[:, -1:]
        return step


def suits_kernel(problem: Objective) -> bool:
    return int(np.sum(problem.penalty.l2[:-1] == 0)) <= _FREE_SHARE * problem.design.rows and problem.penalty.has_l2


def _ridge(problem: Objective) -> Array:
    """Collective. With its loan, a column weighs far more in the kernel than all the penalised ones together."""
    if (ridge := problem.penalty.l2[:-1]).all():
        return ridge
    variances = np.where(problem.rough_variances > 0, problem.rough_variances, problem.rough_variances.mean() or 1.0)
    return np.where(ridge > 0, ridge, _LOAN * variances / np.sum(variances * reciprocal(ridge)))


def _weights_of(problem: Objective, duals: Array) -> Array:
    """L^-1 X' duals, given those of all ranks' rows."""
    (sums,) = summed(problem.comm, problem.X.transposed(problem.agreed(duals)[:, problem.design.own_rows]))
    return (sums[:, :-1] - sums[:, -1:] * problem.centre) / _ridge(problem)


def row_kernel(problem: Objective, scale: Array) -> Buffer:
    """Each rank forms its own rows of it, so that all of them end with the same bits."""
    X, comm, rows = problem.X, problem.comm, problem.design.rows
    density = max(problem.design.stored, 1) / (rows * problem.width)
    entries = _BLOCK_ENTRIES if comm.size > 1 or X.sparse else min(_BLOCK_ENTRIES, _BLOCK_COLUMNS * rows)
    block = 1 + int(min(_BLOCK_WORK / (rows * density) ** 2, entries / (rows * density)))

    def of_columns(start: int, stop: int) -> Buffer:
        own = np.zeros((X.shape[0], rows), like=None if X.sparse else X.ones())
        for some in pieces(start, stop, block):
            panel = X.select(None, np.arange(some.start, some.stop), problem.centre, scale, np.dtype(float))
            part: Any = panel.to_host() if X.sparse else panel.dense()
            if isinstance(part, Csr):
                part = sp.csr_array(part[:3], part.shape)
                own += (part @ sp.vstack(comm.allgather(part)).T).toarray()
            else:
                own += part @ (part if comm.size == 1 else np.vstack(comm.allgather(part))).T
        return own

    threads = 1 if comm.size > 1 or X.sparse else min(X.threads, problem.width // (_WIDTH_A_THREAD * rows))
    first, *others = in_parallel(of_columns, problem.width, threads, rows * problem.design.stored)
    return X.for_factoring(np.vstack(comm.allgather(sum(others, first))))
