"""Sums over all ranks' rows u = (x - centre, 1), in host memory. The intercept is last, and nothing is a mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from gramstep.backends.protocols import LevelMatrix
from gramstep.core.arrays import Array
from gramstep.core.buffers import on_host
from gramstep.core.collective import summed
from gramstep.problem.objective import Objective
from gramstep.solvers.hessian import symmetric
from gramstep.solvers.newton.elimination import summed_tables
from gramstep.solvers.newton.square_root import hessian_root


@dataclass(frozen=True, eq=False)
class Products:
    """`absorbed` are the categories that have too many levels for a dense matrix, the largest first."""

    problem: Objective
    absorbed: list[range]

    def margins(self, coef: Array) -> Array:
        return on_host(self.problem.X.margins(self.problem.raw(coef[None])))[0]

    def transposed(self, values: Array) -> Array:
        (sums,) = summed(self.problem.comm, self.problem.X.transposed(values[None]))
        return self.problem.agreed(self.problem.in_view(sums, 1.0)[0])

    def any(self, own: Array) -> bool:
        return bool(summed(self.problem.comm, own.any())[0])

    def gram(self, weights: Array) -> Any:
        """sum(weight * u u'): sparse if a category is absorbed. The kernels take roots, so signs go apart."""
        if self.any(weights < 0):
            return self.gram(np.maximum(weights, 0)) - self.gram(np.maximum(-weights, 0))
        if self.absorbed:
            return self._sparse_gram(weights)
        problem = self.problem
        X = problem.X
        own = X.gram(X.row_numbers(), X.buffer(weights), problem.centre, np.dtype(np.float64))
        (lower,) = summed(problem.comm, np.tril(on_host(own)))
        return symmetric(lower)

    def _sparse_gram(self, weights: Array) -> sp.csr_array:
        problem = self.problem
        assert isinstance(problem.X, LevelMatrix)
        pairs, with_numbers = summed_tables(problem, problem.X.buffer(weights[None] * problem.totals.weight))
        numbers, (size, count) = np.append(problem.X.number_columns, problem.width), with_numbers.shape
        diagonal = with_numbers[:, -1].copy()
        diagonal[numbers] = 0.0
        with_numbers[numbers] /= 2  # the transpose adds them again
        side = sp.csr_array((with_numbers.ravel(), np.tile(numbers, size), count * np.arange(size + 1)), (size, size))
        return side + side.T + (pairs + sp.diags_array(diagonal))

    def root(self, weights: Array) -> Array:
        """An upper triangle R with R'R = `gram`, by QR of the rows. No weight is negative."""
        rows, problem = np.flatnonzero(weights), self.problem
        arguments = weights[None], rows, np.full(len(rows), 1 / problem.totals.weight)
        return problem.agreed(hessian_root(problem, *map(problem.X.buffer, arguments)))
