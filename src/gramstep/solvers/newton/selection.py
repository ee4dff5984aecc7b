"""Which preconditioner Newton's method builds next, and from which rows.

A Gram matrix is formed only while progress is slow, and never for much more than the work done so far, so the total
stays within a small factor of the best choice for data of any shape.
"""

from dataclasses import dataclass

import numpy as np

from gramstep.core.arrays import Array, DType
from gramstep.core.caching import cached
from gramstep.core.collective import summed
from gramstep.objective.softmax import own_curvature
from gramstep.problem.objective import Objective, shifted_coef, shifted_gradient
from gramstep.solvers.costs import LARGEST_GRAM, NEGLIGIBLE_COST, Costs
from gramstep.solvers.newton.kernel import Kernel
from gramstep.solvers.newton.preconditioners import Cholesky, Diagonal, factored_hessian
from gramstep.solvers.newton.square_root import factor_of, hessian_root

_FIRST_GRAM_PASSES = 12  # that a first Gram matrix may cost, since the diagonal seldom needs fewer
_KERNEL_PASSES = 60  # that the kernel may cost: with more columns than rows, the diagonal needs about as many
_ROWS_A_COLUMN = 200  # a sample of m rows leaves about columns / m of the gap after a step, so more gain little
_SINGLE_FROM, _SINGLE_ERROR = 256, 1e-5  # the columns from which float32 pays, and its error in a long sum
_FEWEST_DRAWN = 64  # rows: fewer are taken whole
_QR, _QR_FACTORS, _QR_BUDGET = (
    0.4,
    40,
    100,
)  # its cost: for each entry of a row's outer product, in factors, and at most
_CAPPING_ROUNDS = 8  # each finds heavy rows a thousand times lighter than the last


@dataclass(eq=False)
class Preconditioner:
    matrix: Diagonal | Cholesky | Kernel
    cost: float
    exact: bool
    """It is the Hessian itself at the point where it was made."""
    accurate: bool
    """It is near enough to the Hessian for a Newton decrement to measure the gap."""
    from_subsample: bool = False
    """It was made for a subsample of the problem, whose optimum was the start."""
    shift: Array | None = None
    """How far its own centre lies from the problem's."""

    def solve(self, problem: Objective, gradient: Array) -> Array:
        if isinstance(self.matrix, Kernel):
            return self.matrix.solve(problem, gradient)
        step = self.matrix.solve(shifted_gradient(gradient, self.shift))
        return step if self.shift is None else shifted_coef(step, self.shift, -1.0)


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

    @cached
    def _kernel_costs(self) -> tuple[float, float]:
        """Of forming the n x n kernel and of factoring it, where that is the smaller system."""
        problem, rows = self._problem, self._problem.design.rows
        if rows >= problem.width or self._outputs * rows**2 > LARGEST_GRAM**2 or not problem.penalty.l2[:-1].all():
            return np.inf, np.inf
        return self.costs.kernel(), self._outputs * self.costs.factor(rows, 8)

    @property
    def prefers_kernel(self) -> bool:
        return not self.exact_is_cheap and self._kernel_pays(self._allowance(0.0))

    def _kernel_pays(self, allowance: float) -> bool:
        return sum(self._kernel_costs) <= max(allowance, _KERNEL_PASSES * self.costs.one_pass)

    def _allowance(self, work: float) -> float:
        return max(_FIRST_GRAM_PASSES * self.costs.one_pass, self._negligible, work)

    def build(self, curvature: Array, work: float, careful: bool = False) -> Preconditioner:
        """`work` is the cost of the solve so far. `careful` asks for every row and every digit that can be had."""
        problem, rows, one_pass = self._problem, self._problem.design.rows, self.costs.one_pass
        single = self._outputs == 1
        dtype, fewest = np.dtype(np.float64) if careful else self._dtype(), min(rows, 2 * self._size)
        allowance = max(self._allowance(work), careful * _QR_BUDGET * NEGLIGIBLE_COST)
        affordable = [
            (coupled, *terms)
            for coupled in ((True,) if single else (True, False))
            if (terms := self._terms(coupled, dtype.itemsize))[0] + terms[1] * fewest <= allowance
        ]
        if not (affordable and (careful or self.exact_is_cheap)) and self._kernel_pays(allowance):
            return Preconditioner(Kernel.at(problem, curvature), self._kernel_costs[1], exact=single, accurate=single)
        if not affordable:
            view, *border = problem.centred_border(curvature)
            return Preconditioner(Diagonal.of(view, *border), 2 * one_pass, False, False, shift=view.shift)
        coupled, fixed, each = affordable[0]
        most = rows if self.exact_is_cheap else _ROWS_A_COLUMN * self._size * (1 + work / one_pass)
        wanted = max(fewest, min(most, max(max(one_pass, self._negligible, work / 2) - fixed, fixed) / each))
        whole, importance = careful or 2 * wanted > rows, own_curvature(curvature).sum(axis=0)
        chosen, chances = draw_rows(problem, importance, 1.0 if whole else wanted / rows)
        view, matrix = factored_hessian(problem, curvature, chosen, chances, dtype, coupled)
        taken, skipped = (rows, 0) if whole else summed(problem.comm, len(chosen), (chances < 1).any())
        if coupled and (careful or self.exact_is_cheap) and matrix.singular:
            matrix = self._by_qr(view, curvature, importance, matrix, fewest)
        return Preconditioner(matrix, fixed + each * float(taken), coupled and not skipped, coupled, shift=view.shift)

    def _by_qr(self, view: Objective, curvature: Array, importance: Array, factor: Cholesky, fewest: int) -> Cholesky:
        """In place of a singular `factor`, if at least `fewest` rows are affordable."""
        problem, size = self._problem, self._outputs * self._size
        budget = _QR_BUDGET * NEGLIGIBLE_COST - _QR_FACTORS * self.costs.factor(size, 8)
        if (rows := budget / (_QR * self._outputs * size**2)) < fewest:
            return factor
        root = hessian_root(view, curvature, *draw_rows(problem, importance, rows / problem.design.rows))
        return factor_of(root, np.tile(problem.penalty.l2, self._outputs), factor.scales[0])


def draw_rows(problem: Objective, importance: Array, fraction: float) -> tuple[Array, Array]:
    """About `fraction` of this rank's rows, and the chance that each had, by which it must be reweighted.

    Long rows and those with a rare column are favoured: a Gram matrix that misses them is far below the true one.
    """
    wanted = fraction * len(importance)
    if np.count_nonzero(importance) <= max(wanted, _FEWEST_DRAWN) or fraction >= 1:
        rows = np.flatnonzero(importance)
        return rows, np.ones(len(rows))
    chances = importance * (wanted / importance.sum())
    for _ in range(_CAPPING_ROUNDS):  # a heavy row is drawn only once, so the others get the rest of its share
        if chances.max() <= 1 or np.minimum(chances, 1.0).sum() >= wanted / 2:
            break
        chances *= (wanted - np.count_nonzero(chances >= 1)) / max(chances.sum(where=chances < 1), 1e-30)
    chances *= problem.design.leverage(problem.centre)
    rows = np.flatnonzero(problem.design.uniforms < chances)
    return rows, np.minimum(chances[rows], 1.0)
