"""The CPU's `Matrix` of a table's rows. A pass looks up each cell's level, and a Gram matrix is cross-tabulations.

What works on one row or one column at a time uses a CSR copy.
"""

from dataclasses import replace
from functools import cached_property
from itertools import combinations

import numpy as np
import scipy.sparse as sp
from numba import int64, uint64

from gramstep.backends.cpu.blas import syrk
from gramstep.backends.cpu.copies import SPARSE_WORK
from gramstep.backends.cpu.intrinsics import LANES, add_to, fma, load, splat, times
from gramstep.backends.cpu.jit import kernel
from gramstep.backends.cpu.losses import KernelLoss
from gramstep.backends.cpu.matrix import CpuMatrix
from gramstep.backends.cpu.rows import Codes, read_only
from gramstep.backends.cpu.threaded import ThreadedMatrix
from gramstep.backends.protocols import (
    Columns,
    CoordinateMatrix,
    CrossTables,
    DualSteps,
    LevelMatrix,
    ModelBlock,
    Stepper,
    StepRule,
)
from gramstep.core.arrays import Array, Csr, DType, Rows, aligned_zeros
from gramstep.core.coded import Coded
from gramstep.core.pool import in_parallel, pieces
from gramstep.objective.losses import Loss
from gramstep.objective.targets import Targets

_BLOCK_ROWS, _BLOCK_ENTRIES = 512, 1 << 16  # of numbers, at least both, so that a call outweighs its overhead
_RUN, _FEW_LANES = 128, 48  # rows that stay in the first-level cache; columns from which the BLAS is quicker
_CELLS_A_ROW = 8  # of a dense table of pairs: clearing and scanning more takes longer than sorting the rows


@kernel
def _tabulate(
    X: Codes, rows: Array, weights: Array, centre: Array, block: Array, by_level: Array, pairs: Array
) -> None:
    """With u = (numbers - centre, 1): `block` gets root(weight) * u, and each of a row's levels weight * u.

    Their rows are padded to whole vectors. `pairs`, unless it is empty, gets the weight for each two of a row's levels.
    """
    codes, numbers, number_columns, _ = X
    lanes, last = block.shape[1], len(numbers)
    for first in range(0, len(rows), _RUN):
        some, own = rows[first : first + _RUN], block[first:]
        for i in range(len(some)):
            own[i, last] = np.sqrt(weights[first + i])
        for j in range(last):
            line, middle = numbers[j], centre[number_columns[j]]
            for i in range(len(some)):
                own[i, j] = own[i, last] * (line[uint64(some[i])] - middle)
        for lane in range(0, lanes, LANES):
            for i in range(len(some)):
                row, terms = uint64(some[i]), times(load(own, i * lanes + lane, own), splat(own[i, last], own))
                for a in range(len(codes)):
                    add_to(by_level, int64(codes[a, row]) * lanes + lane, terms)
        for a in range(len(codes) if len(pairs) else 0):
            for b in range(a):
                these, those, own_weights = codes[a], codes[b], weights[first:]
                for i in range(len(some)):
                    pairs[these[uint64(some[i])], those[uint64(some[i])]] += own_weights[i]


@kernel
def _add_products(block: Array, out: Array) -> None:
    """The lower triangle of block' block, four rows of it at a time. On so few columns the BLAS is slow."""
    height, lanes = block.shape
    for first in range(0, height, _RUN):
        for j in range(0, lanes, 4):
            for lane in range(0, j + 1, LANES):
                a = b = c = d = splat(0.0, out)
                for i in range(first, min(first + _RUN, height)):
                    u, line = load(block, i * lanes + lane, out), block[i, j:]
                    a, b = fma(splat(line[0], out), u, a), fma(splat(line[1], out), u, b)
                    c, d = fma(splat(line[2], out), u, c), fma(splat(line[3], out), u, d)
                for k, sums in enumerate((a, b, c, d)):
                    add_to(out, (j + k) * lanes + lane, sums)


@kernel
def _count_pairs(
    codes: Array, start: int, stop: int, weights: Array, order: Array, small: int, places: Array, table: Array
) -> None:
    """`table` has a row for every level, and at its `places` a column for each level of the `small` categories."""
    for row in range(start, stop):
        for a in range(1, len(order)):
            level = codes[uint64(order[a]), uint64(row)]
            for b in range(min(a, small)):
                table[level, places[codes[uint64(order[b]), uint64(row)]]] += weights[row]


class CodedMatrix(ThreadedMatrix, CoordinateMatrix, LevelMatrix):
    sparse, dtype = True, Coded.dtype

    def __init__(self, rows: Coded, threads: int = 1) -> None:
        self.coded, self.shape, self.levels = rows, rows.shape, rows.levels
        self.number_columns, self.stored = rows.number_columns, rows.codes.size + rows.numbers.size
        X = Codes(read_only(rows.codes), read_only(rows.numbers), read_only(rows.number_columns), rows.width + 1)
        super().__init__(X, rows.shape[0], 0, SPARSE_WORK * rows.codes.size + rows.numbers.size, threads)

    def fused_pass(
        self, kernel_loss: KernelLoss, coef: Array, start: int, stop: int, margins: Array
    ) -> tuple[float, Array]:
        total, gradient = super().fused_pass(kernel_loss, _padded(coef), start, stop, margins)
        return total, _unpadded(gradient)

    def block_pass(
        self, loss: Loss, targets: Targets, block: ModelBlock, rows: Array, margins: Array | None
    ) -> tuple[Array, Array]:
        totals, gradients = super().block_pass(loss, targets, block._replace(coefs=_padded(block.coefs)), rows, margins)
        return totals, _unpadded(gradients)

    def margins(self, coef: Array) -> Array:
        return super().margins(_padded(coef))

    def transposed(self, values: Array) -> Array:
        return _unpadded(super().transposed(values))

    def _tables(self, rows: Array, weights: Array, centre: Array, size: int) -> tuple[Array, Array]:
        """`CrossTables.with_numbers`, and the pairs of levels in a square of this size."""
        X, columns = self.kernel_rows, np.append(self.number_columns, self.shape[1])
        lanes = len(columns) + -len(columns) % LANES
        height = max(_BLOCK_ROWS, _BLOCK_ENTRIES // lanes)

        def part(start: int, stop: int) -> tuple[Array, Array, Array]:
            by_level, among = aligned_zeros((X.width, lanes)), aligned_zeros((lanes, lanes))
            pairs, buffer = np.zeros((size, size)), aligned_zeros((min(height, stop - start), lanes))
            for some in pieces(start, stop, height):
                block = buffer[: some.stop - some.start]
                _tabulate(X, rows[some], weights[some], centre, block, by_level, pairs)
                if lanes <= _FEW_LANES:
                    _add_products(block, among)
                else:
                    syrk(block, among, of_rows=False, keep=1.0)
            return by_level[:, : len(columns)], np.tril(among[: len(columns), : len(columns)]), pairs

        work = len(rows) * SPARSE_WORK * (len(X.codes) + len(columns)) ** 2
        parts = in_parallel(part, len(rows), min(self.threads, work // (SPARSE_WORK * size**2 + 1)), work)
        by_level, among, pairs = (sum(rest, first) for first, *rest in zip(*parts, strict=True))
        by_level[columns] = among + np.tril(among, -1).T
        return by_level, pairs

    def gram(self, rows: Array, weights: Array, centre: Array, dtype: DType) -> Array:
        with_numbers, gram = self._tables(rows, weights, centre, self.shape[1] + 1)
        np.fill_diagonal(gram, with_numbers[:, -1])
        columns = np.append(self.number_columns, self.shape[1])
        gram[columns], gram[:, columns] = with_numbers.T, with_numbers
        return np.tril(gram).astype(dtype, copy=False)

    def cross_tables(self, weights: Array, centre: Array) -> CrossTables:
        """Pairs with the smallest categories are counted in a dense table, and the others are sorted."""
        (height, width), codes, sizes = self.shape, self.coded.codes, self.levels[:, 1] - self.levels[:, 0]
        order = np.argsort(sizes, kind="stable")
        small = int(np.count_nonzero(np.cumsum(sizes[order]) * width <= _CELLS_A_ROW * height))
        pairs = self._counted_pairs(weights, order, small)
        for a, b in combinations(np.sort(order[small:]), 2):
            pairs += _cross_table(codes[a], codes[b], weights, width + 1)
        pairs.resize(width, width)
        return CrossTables(pairs, self._tables(self._every_row, weights, centre, 0)[0])

    def _counted_pairs(self, weights: Array, order: Array, small: int) -> sp.csr_array:
        """Those of the first so many categories in this order with the later ones."""
        X, spans = self.kernel_rows, self.levels[order[:small]]
        levels = np.concatenate([np.empty(0, np.intp), *(np.arange(*ends) for ends in spans)])
        places = np.full(X.width, len(levels), np.uint32)
        places[levels] = np.arange(len(levels))

        def part(start: int, stop: int) -> Array:
            _count_pairs(X.codes, start, stop, weights, order, small, places, own := np.zeros(shape))
            return own

        height, shape = self.shape[0], (X.width, len(levels) + 1)
        threads = min(self.threads, _CELLS_A_ROW * height // (shape[0] * shape[1]))
        first, *others = in_parallel(part, height, threads, SPARSE_WORK * height * small * len(order))
        table = sp.coo_array(sum(others, first)[:-1, :-1])
        ends = table.row, levels[table.col]
        return sp.csr_array((table.data, (np.minimum(*ends), np.maximum(*ends))), (X.width, X.width))

    def moments(self, weights: Array, centre: Array) -> Array:
        out = np.tile(self.transposed(weights[None])[0, :-1], (3, 1))
        for column, line in zip(self.number_columns, self.coded.numbers, strict=True):
            centred = line - centre[column]
            out[0, column] = weights @ centred
            out[1, column] = weights @ np.square(centred, out=centred)
            out[2, column] = (weights * centred) @ centred
        return out

    def squared_norms(self) -> Array:
        numbers = self.coded.numbers
        return np.einsum("ji,ji->i", numbers, numbers) + np.count_nonzero(self.coded.codes < self.shape[1], axis=0)

    def cells_among(self, sizes: Array, least: float) -> Array:
        found = np.zeros(self.shape[1])
        for column, line in zip(self.number_columns, self.coded.numbers, strict=True):
            (found[column],) = self.like(line[:, None]).cells_among(sizes, least)
        return found

    def weighted_norms(self, factors: Array) -> Array:
        return self._csr.weighted_norms(factors)

    def column_counts(self) -> Array:
        counts = self.transposed(np.ones((1, self.shape[0])))[0, :-1].astype(np.int64)
        counts[self.number_columns] = self.shape[0]
        return counts

    def always_stored(self) -> Array:
        """A level never counts, since it has no value to centre."""
        return np.isin(np.arange(self.shape[1]), self.number_columns)

    def gather(  # type: ignore[override]
        self, rows: Array, columns: Array, centre: Array, scale: Array, dtype: DType
    ) -> "CodedMatrix | CpuMatrix":
        whole = self.coded
        if len(rows) != self.shape[0] or (np.diff(rows) != 1).any():
            whole = replace(whole, codes=whole.codes.take(rows, axis=1), numbers=whole.numbers.take(rows, axis=1))
        if dtype != self.dtype or centre.any() or (scale != 1).any():
            return _as_csr(whole, True, self.threads).select(None, columns, centre, scale, dtype)
        return CodedMatrix(whole if len(columns) == whole.width else _with_columns(whole, columns), self.threads)

    @cached_property
    def _csr(self) -> CpuMatrix:
        return _as_csr(self.coded, True, self.threads)

    def compressed(self) -> CpuMatrix:  # type: ignore[override]
        return _as_csr(self.coded, False, self.threads)

    def to_host(self) -> Rows:
        return _as_csr(self.coded, True, self.threads).to_host()

    def like(self, rows: Rows) -> CpuMatrix:  # type: ignore[override]
        return CpuMatrix(rows, self.threads)

    def stepper(self, targets: Targets, rule: StepRule) -> Stepper:
        return self._csr.stepper(targets, rule)

    def by_columns(self, centre: Array) -> Columns:
        return _as_csr(self.coded, True, self.threads).by_columns(centre)

    def dual_epoch(
        self, loss: Loss, order: Array, table: Array, steps: DualSteps, coef: Array, safety: float = 1.0
    ) -> None:
        self._csr.dual_epoch(loss, order, table, steps, coef, safety)


def _padded(coef: Array) -> Array:
    """With a zero before the intercept, for the cells whose level has no column."""
    return np.concatenate([coef[..., :-1], np.zeros((*coef.shape[:-1], 1)), coef[..., -1:]], axis=-1)


def _unpadded(sums: Array) -> Array:
    return np.concatenate([sums[..., :-2], sums[..., -1:]], axis=-1)


def _as_csr(rows: Coded, keep_zeros: bool, threads: int) -> CpuMatrix:
    X = rows.tocsr(keep_zeros)
    return CpuMatrix(Csr(X.data, X.indices, X.indptr.astype(np.int64), rows.width), threads)


def _with_columns(rows: Coded, columns: Array) -> Coded:
    places = np.full(rows.width + 1, len(columns), np.uint32)
    places[columns] = np.arange(len(columns))
    levels, numbered = np.searchsorted(columns, rows.levels), places[rows.number_columns].astype(np.int64)
    categories, numbers = levels[:, 0] < levels[:, 1], numbered < len(columns)
    codes = np.empty((np.count_nonzero(categories), rows.shape[0]), np.uint32)
    for line, at in zip(codes, np.flatnonzero(categories), strict=True):
        places.take(rows.codes[at], out=line, mode="clip")
    values = rows.numbers if numbers.all() else rows.numbers[numbers]
    return Coded(codes, levels[categories], values, numbered[numbers], len(columns))


def _cross_table(first: Array, second: Array, weights: Array, size: int) -> sp.csr_array:
    return sp.csr_array((weights, (first.view(np.int32), second.view(np.int32))), (size, size))
