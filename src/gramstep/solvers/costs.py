"""What the exact solvers' operations cost, roughly, in the unit of the backend's `Prices`."""

from gramstep.backends.protocols import Prices
from gramstep.problem.objective import Objective

NEGLIGIBLE_COST = 3e7  # a few milliseconds on a CPU and one on a GPU, too little to economise on
LARGEST_GRAM = 8192  # rows and columns: half a gigabyte

_HOST = Prices()
_SPARSE_PRODUCT = 40  # of a pair of entries in SciPy's product of sparse matrices
_TABLE_ROW = 2.5  # a row in a sorted cross-tabulation, over one that is gathered for a Gram matrix


class Costs:
    """They use only totals, so every rank has the same."""

    def __init__(self, problem: Objective) -> None:
        self._design, self._prices = design, prices = problem.design, problem.X.prices
        self._ranks, self._entries = problem.comm.size, design.stored / max(design.rows, 1)
        self._outputs = outputs = problem.loss.outputs
        self.sparse, self.call = design.stored < design.rows * problem.width, prices.call
        self.entry = prices.sparse_entry if self.sparse else prices.dense_entry
        reads = outputs if self.sparse else 1 + (outputs - 1) * prices.further_output
        self.one_pass = design.rows * (reads * self._entries * self.entry + outputs * prices.row_loss) + prices.call
        self.one_pass += outputs * problem.width * prices.coefficient

    def gram_row(self, size: int, itemsize: int) -> float:
        prices = self._prices
        by_blas = size * (prices.gather_entry + size * itemsize * prices.product_byte)
        by_pairs = prices.sparse_pair * self._entries * (self._entries + _HOST.sparse_entry)
        return prices.gather_row + (min(by_blas, by_pairs) if self.sparse else by_blas)

    def hessian(self, size: int, itemsize: int = 8) -> tuple[float, float]:
        """Of factoring it for so many columns, and of adding a row to it."""
        outputs = self._outputs
        return self.factor(outputs * size, itemsize), self.gram_row(size, itemsize) * outputs * (outputs + 1) / 2

    def newton_step(self, size: int) -> float:
        """By the whole Hessian of so many columns."""
        fixed, each_row = self.hessian(size)
        return fixed + self._design.rows * each_row

    def cross_tables(self, large: int) -> float:
        """Pairs of `large` categories are sorted. The others are counted, as for a Gram matrix."""
        sorting = large * (large - 1) / 2 * _TABLE_ROW * self._prices.gather_row
        return self._design.rows * (self.gram_row(LARGEST_GRAM, 8) + sorting)

    def kernel(self) -> float:
        """Of X X'. Sparse rows cost by the pairs of entries in a column, which frequent columns hold most of."""
        design = self._design
        if self.sparse:
            return self.sparse_product(float(design.counts @ design.counts))
        return design.rows**2 * design.X.shape[1] * 8 * self._prices.product_byte

    def factor(self, size: int, itemsize: int) -> float:
        """Every rank factors the same matrix, so this part does not shrink with their number."""
        return min(self._ranks * self._prices.factor(size, itemsize), self.host_factor(size, itemsize))

    def eigenvectors(self, size: int) -> float:
        return self._prices.eigenvectors * self.factor(size, 8)

    # What the host does, whatever the backend

    def host_eigenvectors(self, size: int) -> float:
        return _HOST.eigenvectors * self.host_factor(size)

    def host_factor(self, size: int, itemsize: int = 8) -> float:
        return self._ranks * self._prices.host * _HOST.factor(size, itemsize)

    def dense_product(self, multiplications: float) -> float:
        return self._prices.host * multiplications * 8 * _HOST.product_byte

    def sparse_product(self, multiplications: float) -> float:
        return self._prices.host * multiplications * _SPARSE_PRODUCT
