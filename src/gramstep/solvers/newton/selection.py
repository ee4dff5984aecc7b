"""Which preconditioner Newton's method builds next, and from which rows.

A Gram matrix is formed only while progress is slow, and never for much more than the work done so far, so the total
stays within a small factor of the best choice for data of any shape.
"""

from dataclasses import dataclass

import numpy as np

from gramstep.core.arrays import Array, DType
from gramstep.core.collective import summed
from gramstep.objective.softmax import own_curvature
from gramstep.problem.objective import Objective, Point
from gramstep.solvers.costs import LARGEST_GRAM, NEGLIGIBLE_COST, Costs
from gramstep.solvers.newton.preconditioners import Cholesky, Diagonal, factored_hessian

_FIRST_GRAM_PASSES = 12  # that a first Gram matrix may cost, since the diagonal seldom needs fewer
_ROWS_A_COLUMN = 200  # a sample of m rows leaves about columns / m of the gap after a step, so more gain little
_SINGLE_FROM, _SINGLE_ERROR = 256, 1e-5  # the columns from which float32 pays, and its error in a long sum
_FEWEST_DRAWN = 64  # rows: fewer are taken whole


@dataclass(eq=False)
class Preconditioner:
    matrix: Diagonal | Cholesky
    cost: float
    exact: bool
    """It is the Hessian itself at the point where it was made."""
    accurate: bool
    """It is near enough to the Hessian for a Newton decrement to measure the gap."""
    from_subsample: bool = False
    """It was made for a subsample of the problem, whose optimum was the start."""


class Selector:
    def __init__(self, problem: Objective, negligible: float = NEGLIGIBLE_COST) -> None:
        self._problem, self.costs = problem, Costs(problem)
        self._size, self._outputs = problem.width + 1, problem.loss.outputs
        fixed, each = self._terms(coupled=True)
        self.exact_cost = fixed + each * problem.design.rows
        self._negligible, self.exact_is_cheap = negligible, self.exact_cost <= negligible

    def _dtype(self) -> DType:
        """float32 halves the cost, and is safe where the ridge hides its rounding."""
        problem = self._problem
        if self._size < _SINGLE_FROM or not problem.penalty.l2[:-1].all() or self.costs.sparse:
            return np.dtype(np.float64)
        hidden = _SINGLE_ERROR * problem.typical_curvature * problem.rough_variances <= problem.penalty.l2[:-1]
        return np.dtype(np.float32 if hidden.all() else np.float64)

    def _terms(self, coupled: bool, itemsize: int = 8) -> tuple[float, float]:
        """The fixed cost of a factored Gram matrix, and that of each row."""
        outputs, size = self._outputs, self._size
        if size**2 * (outputs**2 if coupled else outputs) > LARGEST_GRAM**2:
            return np.inf, np.inf
        row = self.costs.gram_row(size, itemsize)
        if coupled:
            return self.costs.factor(outputs * size, itemsize), row * outputs * (outputs + 1) / 2
        return outputs * self.costs.factor(size, itemsize), row * outputs

    def build(self, point: Point, work: float) -> Preconditioner:
        """`work` is the cost of the solve so far."""
        problem, rows, one_pass = self._problem, self._problem.design.rows, self.costs.one_pass
        curvature, dtype = problem.curvature(point), self._dtype()
        budget, fewest = max(one_pass, self._negligible, work / 2), min(rows, 2 * self._size)
        for coupled in (True, False) if self._outputs > 1 else (True,):
            fixed, each = self._terms(coupled, dtype.itemsize)
            if fixed + each * fewest <= max(_FIRST_GRAM_PASSES * one_pass, self._negligible, work):
                break
        else:
            return Preconditioner(Diagonal.at(problem, curvature), 2 * one_pass, exact=False, accurate=False)
        most = rows if self.exact_is_cheap else _ROWS_A_COLUMN * self._size * (1 + work / one_pass)
        wanted = max(fewest, min(most, max(budget - fixed, fixed) / each))
        whole = 2 * wanted > rows
        chosen, chances = draw_rows(problem, own_curvature(curvature).sum(axis=0), 1.0 if whole else wanted / rows)
        matrix = factored_hessian(problem, curvature, chosen, chances, dtype, coupled)
        taken, skipped = (rows, 0) if whole else summed(problem.comm, len(chosen), (chances < 1).any())
        return Preconditioner(matrix, fixed + each * float(taken), exact=coupled and not skipped, accurate=coupled)


def draw_rows(problem: Objective, importance: Array, fraction: float) -> tuple[Array, Array]:
    """About `fraction` of this rank's rows, and the chance that each had, by which it must be reweighted.

    Rows that hold a rare column are favoured: a Gram matrix that misses them is singular where the true one is not.
    """
    wanted, total = fraction * len(importance), importance.sum()
    if np.count_nonzero(importance) <= max(wanted, _FEWEST_DRAWN) or fraction >= 1:
        rows = np.flatnonzero(importance)
        return rows, np.ones(len(rows))
    chances = importance * (wanted / total)
    chances *= problem.design.leverage(problem.centre)
    rows = np.flatnonzero(np.random.default_rng(0).random(len(chances), np.float32) < chances)
    return rows, np.minimum(chances[rows], 1.0)
