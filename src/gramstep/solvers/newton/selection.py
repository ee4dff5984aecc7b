"""Which preconditioner Newton's method builds next, and from which rows.

A Gram matrix is formed only while progress is slow, and never for much more than the work done so far, so the total
stays within a small factor of the best choice for data of any shape.
"""

from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from gramstep.backends.protocols import LevelMatrix, Matrix
from gramstep.core.arrays import Array, DType
from gramstep.core.caching import cached
from gramstep.core.collective import summed
from gramstep.core.protocols import Buffer
from gramstep.problem.objective import Objective, shifted_coef, shifted_gradient
from gramstep.solvers.costs import LARGEST_GRAM, NEGLIGIBLE_COST, Costs
from gramstep.solvers.hessian import draw_rows, importance_of
from gramstep.solvers.newton.elimination import Elimination, Partition
from gramstep.solvers.newton.kernel import Kernel, suits_kernel
from gramstep.solvers.newton.kronecker import Kronecker
from gramstep.solvers.newton.preconditioners import Cholesky, Diagonal, factored_hessian
from gramstep.solvers.newton.square_root import factor_of, hessian_root

_FIRST_GRAM_PASSES = 12  # that a first Gram matrix may cost, since the diagonal seldom needs fewer
_EXACT_PASSES = 60  # that the kernel or an elimination may cost: on such data, the diagonal needs about as many
_ROWS_A_COLUMN = 200  # a sample of m rows leaves about columns / m of the gap after a step, so more gain little
_SINGLE_FROM, _SINGLE_ERROR = 256, 1e-5  # the columns from which float32 pays, and its error in a long sum
_CLASS_SUMS = 2  # passes that the Kronecker product costs, besides its rows and its eigenvectors
_AMPLE_ROWS = 16  # times the fewest: a row informs few classes, so softmax's whole Hessian is poor with less
_KRONECKER_ROWS = 8  # times the fewest: the error of the product itself then outweighs that of the sample
_QR, _QR_FACTORS = 0.4, 40  # its cost: for each entry of a row's outer product, and in Cholesky factors
_QR_BUDGET = 100  # negligible costs


@dataclass(eq=False)
class Preconditioner:
    matrix: Diagonal | Cholesky | Kernel | Elimination | Kronecker
    cost: float
    exact: bool
    """It is the Hessian itself at the point where it was made."""
    accurate: bool
    """It is near enough to the Hessian for a Newton decrement to measure the gap."""
    from_subsample: bool = False
    """It was made for a subsample of the problem, whose optimum was the start."""
    shift: Array | None = None
    """How far its own centre lies from the problem's."""

    def restore(self, X: Matrix) -> None:
        """After a checkpoint was read: put its matrices back in the memory where they were."""
        matrix = self.matrix.factors if isinstance(self.matrix, Kernel) else self.matrix
        if isinstance(matrix, Cholesky):
            matrix.factors = X.for_factoring(matrix.factors)
        elif isinstance(matrix, Kronecker):
            matrix.columns = X.for_factoring(matrix.columns)

    def solve(self, problem: Objective, gradient: Array) -> Array:
        return problem.agreed(self.solve_unshared(problem, gradient))

    def solve_unshared(self, problem: Objective, gradient: Array) -> Array:
        """With this rank's own last bits, for a caller that goes on to agree on what it makes of them."""
        if isinstance(self.matrix, Kernel):
            return self.matrix.solve(problem, gradient)
        step = self.matrix.solve(shifted_gradient(gradient, self.shift))
        return step if self.shift is None else shifted_coef(step, self.shift, -1.0)


class _Gram(NamedTuple):
    """The costs of a preconditioner that is made from some rows' Gram matrix."""

    fixed: float
    each_row: float
    fewest_rows: int

    @property
    def least(self) -> float:
        return self.fixed + self.each_row * self.fewest_rows


class Selector:
    def __init__(self, problem: Objective, negligible: float = NEGLIGIBLE_COST) -> None:
        self._problem, self.costs = problem, Costs(problem)
        self._size, self._outputs = problem.width + 1, problem.loss.outputs
        self._whole = self._gram_costs(8)
        self.exact_cost = self._whole.fixed + self._whole.each_row * problem.design.rows
        self._negligible, self.exact_is_cheap = negligible, self.exact_cost <= negligible

    def _dtype(self) -> DType:
        """float32 halves the cost, and is safe where the ridge hides its rounding."""
        problem = self._problem
        if self._size < _SINGLE_FROM or not problem.penalty.l2[:-1].all() or self.costs.sparse:
            return np.dtype(np.float64)
        hidden = _SINGLE_ERROR * problem.typical_curvature * problem.rough_variances <= problem.penalty.l2[:-1]
        return np.dtype(np.float32 if hidden.all() else np.float64)

    def _gram_costs(self, itemsize: int) -> _Gram:
        unknowns = self._size * self._outputs
        fixed, each_row = self.costs.hessian(self._size, itemsize)
        return _Gram(
            fixed if unknowns <= LARGEST_GRAM else np.inf, each_row, min(self._problem.design.rows, 2 * unknowns)
        )

    def _kronecker_costs(self) -> _Gram:
        size, costs = self._size, self.costs
        fixed = costs.eigenvectors(size) + costs.host_eigenvectors(self._outputs) + _CLASS_SUMS * costs.one_pass
        fewest = min(self._problem.design.rows, 2 * (size + self._outputs))
        return _Gram(fixed if size <= LARGEST_GRAM // 2 else np.inf, costs.gram_row(size, 8), fewest)

    @cached
    def _kernel_costs(self) -> tuple[float, float]:
        """Of forming the n x n kernel and of factoring it, where that is the smaller system."""
        problem, rows = self._problem, self._problem.design.rows
        if rows >= problem.width or self._outputs * rows**2 > LARGEST_GRAM**2 or not suits_kernel(problem):
            return np.inf, np.inf
        return self.costs.kernel(), self._outputs * self.costs.factor(rows, 8)

    @cached
    def _elimination_cost(self) -> float:
        """Where it is below that of merely factoring the whole Hessian."""
        problem, X = self._problem, self._problem.X
        is_table = isinstance(X, LevelMatrix) and len(X.levels)
        if not is_table or self.exact_is_cheap or self._outputs > 1 or self._whole.fixed < self.costs.one_pass:
            return np.inf
        cost = Partition.of(cast(LevelMatrix, X), problem.design.rows).cost(problem, self.costs)
        return cost if cost < self._whole.fixed else np.inf

    @property
    def prefers_kernel(self) -> bool:
        return not self.exact_is_cheap and self._pays(sum(self._kernel_costs), self._allowance(0.0))

    @property
    def prefers_elimination(self) -> bool:
        return self._pays(self._elimination_cost, self._allowance(0.0))

    def _pays(self, cost: float, allowance: float) -> bool:
        """Whether the exact Hessian is worth this much."""
        return cost <= max(allowance, _EXACT_PASSES * self.costs.one_pass)

    def _allowance(self, work: float) -> float:
        return max(_FIRST_GRAM_PASSES * self.costs.one_pass, self._negligible, work)

    def build(self, curvature: Buffer, work: float, careful: bool = False) -> Preconditioner:
        """`work` is the cost of the solve so far. `careful` asks for every row and every digit that can be had."""
        problem, single = self._problem, self._outputs == 1
        dtype = np.dtype(np.float64) if careful else self._dtype()
        allowance = max(self._allowance(work), careful * _QR_BUDGET * NEGLIGIBLE_COST)
        gram = self._gram_costs(dtype.itemsize)
        affordable = gram.least <= allowance
        if not (affordable and (careful or self.exact_is_cheap)):
            if self._pays(sum(self._kernel_costs), allowance):
                exact = single and bool(problem.penalty.l2[:-1].all())
                return Preconditioner(Kernel.at(problem, curvature), self._kernel_costs[1], exact, single)
            if self._pays(self._elimination_cost, allowance):
                view, eliminated = Elimination.at(problem, curvature)
                return Preconditioner(eliminated, self._elimination_cost, True, True, shift=view.shift)
        if not (single or (careful and affordable)):
            ample = gram._replace(fewest_rows=min(problem.design.rows, _AMPLE_ROWS * gram.fewest_rows))
            if ample.least <= allowance:
                gram = ample
            elif (shared := self._kronecker_costs()).least <= allowance:
                return self._from_kronecker(shared, curvature)
        if affordable:
            return self._from_gram(gram, curvature, work, careful, dtype)
        view, *border = problem.centred_border(curvature)
        return Preconditioner(Diagonal.of(view, *border), 2 * self.costs.one_pass, False, False, shift=view.shift)

    def _share(self, gram: _Gram, work: float) -> float:
        """Of the rows, that are worth drawing: about as many as cost a pass, or half the work so far."""
        rows, one_pass = self._problem.design.rows, self.costs.one_pass
        most = rows if self.exact_is_cheap else _ROWS_A_COLUMN * self._size * (1 + work / one_pass)
        budget = max(max(one_pass, self._negligible, work / 2) - gram.fixed, gram.fixed)
        wanted = max(gram.fewest_rows, min(most, budget / gram.each_row))
        return 1.0 if 2 * wanted > rows else wanted / rows

    def _from_gram(self, gram: _Gram, curvature: Buffer, work: float, careful: bool, dtype: DType) -> Preconditioner:
        problem, importance = self._problem, importance_of(curvature)
        share = 1.0 if careful else self._share(gram, work)
        rows, chances = draw_rows(problem, importance, share)
        view, matrix = factored_hessian(problem, curvature, rows, chances, dtype)
        taken, skipped = (
            (problem.design.rows, 0) if share == 1 else summed(problem.comm, len(rows), (chances < 1).any())
        )
        if (careful or self.exact_is_cheap) and matrix.singular:
            matrix = self._by_qr(view, curvature, importance, matrix)
        cost = gram.fixed + gram.each_row * float(taken)
        return Preconditioner(matrix, cost, not skipped, True, shift=view.shift)

    def _from_kronecker(self, gram: _Gram, curvature: Buffer) -> Preconditioner:
        problem = self._problem
        wanted = min(problem.design.rows, _KRONECKER_ROWS * gram.fewest_rows)
        view, matrix = Kronecker.at(
            problem, curvature, *draw_rows(problem, importance_of(curvature), wanted / problem.design.rows)
        )
        return Preconditioner(matrix, gram.fixed + gram.each_row * wanted, False, False, shift=view.shift)

    def _by_qr(self, view: Objective, curvature: Buffer, importance: Buffer, factor: Cholesky) -> Cholesky:
        """In place of a singular `factor`, if enough rows are affordable."""
        problem, size = self._problem, self._outputs * self._size
        budget = _QR_BUDGET * NEGLIGIBLE_COST - _QR_FACTORS * self.costs.factor(size, 8)
        if (rows := budget / (_QR * self._outputs * size**2)) < self._whole.fewest_rows:
            return factor
        root = hessian_root(view, curvature, *draw_rows(problem, importance, rows / problem.design.rows))
        factor = factor_of(root, np.tile(problem.penalty.l2, self._outputs), factor.scales[0])
        return problem.agreed(Cholesky(problem.X.for_factoring(factor.factors), factor.scales))
