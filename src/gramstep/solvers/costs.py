"""What the exact solvers' operations cost, roughly, in units of one dense entry of a pass: about 0.1 ns."""

from gramstep.problem.objective import Objective

NEGLIGIBLE_COST = 3e7  # a few milliseconds, too little to economise on
LARGEST_GRAM = 8192  # rows and columns: half a gigabyte

# Fitted to timings of the CPU kernels.
_SPARSE_ENTRY, _ROW_LOSS, _CALL = 4, 24, 1e5  # of a pass
_GATHER_ROW, _GATHER_ENTRY, _SPARSE_PAIR, _SYRK_BYTES = 40, 3, 2, 80  # of a Gram matrix; bytes of products a unit
_SPARSE_PRODUCT = 40  # of a pair of entries in SciPy's product of sparse matrices
_FACTOR_BYTES, _FACTOR_ENTRY = 120, 30  # of a Cholesky factor, with the scaling and copies around it


class Costs:
    """They use only totals, so every rank has the same."""

    def __init__(self, problem: Objective) -> None:
        self._design = design = problem.design
        self._ranks, self._entries = problem.comm.size, design.stored / max(design.rows, 1)
        self._outputs = problem.loss.outputs
        self.sparse = design.stored < design.rows * problem.width
        self.entry = _SPARSE_ENTRY if self.sparse else 1
        self.one_pass = design.rows * problem.loss.outputs * (self._entries * self.entry + _ROW_LOSS) + _CALL

    def gram_row(self, size: int, itemsize: int) -> float:
        by_blas = size * (_GATHER_ENTRY + size * itemsize / _SYRK_BYTES)
        by_pairs = _SPARSE_PAIR * self._entries * (self._entries + _SPARSE_ENTRY)
        return _GATHER_ROW + (min(by_blas, by_pairs) if self.sparse else by_blas)

    def hessian(self, size: int, itemsize: int = 8) -> tuple[float, float]:
        """Of factoring it for so many columns, and of adding a row to it."""
        outputs = self._outputs
        return self.factor(outputs * size, itemsize), self.gram_row(size, itemsize) * outputs * (outputs + 1) / 2

    def newton_step(self, size: int) -> float:
        """By the whole Hessian of so many columns."""
        fixed, each_row = self.hessian(size)
        return fixed + self._design.rows * each_row

    def dense_product(self, multiplications: float) -> float:
        return multiplications * 8 / _SYRK_BYTES

    def sparse_product(self, multiplications: float) -> float:
        return multiplications * _SPARSE_PRODUCT

    def kernel(self) -> float:
        """Of X X'. Sparse rows cost by the pairs of entries in a column, which frequent columns hold most of."""
        design = self._design
        if self.sparse:
            return self.sparse_product(float(design.counts @ design.counts))
        return self.dense_product(design.rows**2 * design.X.shape[1])

    def factor(self, size: int, itemsize: int) -> float:
        """Every rank factors the same matrix, so this part does not shrink with their number."""
        return self._ranks * size**2 * (size * itemsize / _FACTOR_BYTES + _FACTOR_ENTRY)
