"""The CPU's `Matrix` of dense or CSR rows."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from gramstep.backends.cpu import copies, descent, dual, passes
from gramstep.backends.cpu.gram import column_gram
from gramstep.backends.cpu.intrinsics import LANES, bits
from gramstep.backends.cpu.rows import Dense, Sparse, kernel_rows, read_only
from gramstep.backends.cpu.stepper import CpuStepper
from gramstep.backends.cpu.threaded import ThreadedMatrix
from gramstep.backends.protocols import CoordinateMatrix, DualSteps, StepRule
from gramstep.core.arrays import Array, Csr, DType, Rows, values_of
from gramstep.core.pool import in_parallel, pieces
from gramstep.objective.losses import Loss
from gramstep.objective.targets import Targets

_PIECE_WORK = 1 << 27  # of an epoch in one call: a fraction of a second
_ENTRIES_A_CURSOR = 8  # a thread that transposes has one for each column, which must stay small beside the copy
_PROBE_ROWS = 32  # a column that is not always stored is usually missing from one of so many


class CpuMatrix(ThreadedMatrix, CoordinateMatrix):
    def __init__(self, rows: Rows, threads: int = 1) -> None:
        self._rows, self.shape = rows, (rows.shape[0], rows.shape[1])
        self.dtype, self.sparse, self.stored = rows.dtype, isinstance(rows, Csr), values_of(rows).size
        row_bytes, work = values_of(rows).nbytes / max(1, self.shape[0]), copies.SPARSE_WORK if self.sparse else 1
        super().__init__(kernel_rows(rows), self.shape[0], row_bytes, self.stored * work, threads)

    def gram(self, rows: Array, weights: Array, centre: Array, dtype: DType) -> Array:
        return column_gram(self.kernel_rows, rows, weights, centre, dtype, self.threads)

    def moments(self, weights: Array, centre: Array) -> Array:
        X, weights = self.kernel_rows, read_only(np.ascontiguousarray(weights))
        if isinstance(X, Dense) and X.width >= LANES:
            terms = self._block, weights, centre
            return self._summed((3, X.width), lambda a, b, out: passes.dense_moments(X, a, b, *terms, out))
        return self._summed((X.width, 3), lambda a, b, out: passes.moments(X, a, b, weights, centre, out)).T

    def squared_norms(self) -> Array:
        out = np.empty(self.shape[0])
        self._over_rows(lambda a, b: passes.squared_norms(self.kernel_rows, a, b, out))
        return out

    def weighted_norms(self, factors: Array) -> Array:
        out = np.empty(self.shape[0])
        self._over_rows(lambda a, b: passes.weighted_norms(self.kernel_rows, a, b, bits(factors), out))
        return out

    def _counts_in(self, start: int, stop: int) -> Array:
        X = self.kernel_rows
        if not isinstance(X, Sparse):
            return np.full(X.width, stop - start)
        counts = np.zeros(X.width, np.int32 if self.shape[0] < 2**31 else np.int64)  # more stay in the cache
        passes.column_counts(X, start, stop, counts)
        return counts

    @cached_property
    def _counts(self) -> Array:
        first, *others = self._over_rows(self._counts_in)
        return sum(others, first).astype(np.int64)

    def column_counts(self) -> Array:
        return self._counts

    def always_stored(self) -> Array:
        X, rows = self.kernel_rows, self.shape[0]
        if isinstance(X, Sparse) and rows:  # a few rows usually decide it, and save a pass
            some = [X.indices[slice(*X.span(row))] for row in range(0, rows, rows // _PROBE_ROWS + 1)]
            if np.unique_counts(np.concatenate(some)).counts.max(initial=0) < len(some):
                return np.zeros(X.width, bool)
        return self._counts == rows

    def gather(self, rows: Array, columns: Array, centre: Array, scale: Array, dtype: DType) -> "CpuMatrix":
        copy: Callable[..., Rows] = copies.sparse_copy if self.sparse else copies.dense_copy
        return self.like(copy(self.kernel_rows, rows, columns, centre, scale, dtype, self.threads))

    def compressed(self) -> "CpuMatrix":
        height, width = self.shape
        unchanged = np.arange(height), np.arange(width), np.zeros(width), np.ones(width), self.dtype
        return self if self.sparse else self.like(copies.sparse_copy(self.kernel_rows, *unchanged, self.threads))

    def to_host(self) -> Rows:
        return self._rows

    def like(self, rows: Rows) -> "CpuMatrix":
        return CpuMatrix(rows, self.threads)

    def stepper(self, targets: Targets, rule: StepRule) -> CpuStepper:
        return CpuStepper(self, targets, rule)

    def by_columns(self, centre: Array) -> descent.CpuColumns:
        dtype = np.dtype(np.float64 if centre.any() or self.dtype.itemsize == 8 else np.float32)
        threads = min(self.threads, 1 + self.stored // (_ENTRIES_A_CURSOR * self.shape[1] + 1))
        parts = in_parallel(lambda a, b: ((a, b), self._counts_in(a, b)), self.shape[0], threads, self._work)
        transposed = copies.transposed_copy(self.kernel_rows, parts, centre, dtype)
        counts = np.append(sum(counts for _, counts in parts), self.shape[0])
        return descent.CpuColumns(kernel_rows(transposed), counts, self.threads)

    def dual_epoch(
        self, loss: Loss, order: Array, table: Array, steps: DualSteps, coef: Array, safety: float = 1.0
    ) -> None:
        for part in pieces(0, len(order), 1 + int(_PIECE_WORK * self.shape[0] / (self._work * loss.outputs or 1))):
            dual.epoch(self.kernel_rows, loss, order[part], table, steps, coef, safety)
