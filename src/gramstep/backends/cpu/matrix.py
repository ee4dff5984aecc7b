"""The `Matrix` of the CPU backend: it splits each pass among threads, and adds their parts in a fixed order."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import numpy as np

from gramstep.backends.cpu import copies, descent, dual, passes
from gramstep.backends.cpu.gram import column_gram
from gramstep.backends.cpu.intrinsics import LANES
from gramstep.backends.cpu.losses import KernelLoss, scratch_for
from gramstep.backends.cpu.rows import Dense, Sparse, kernel_rows, read_only
from gramstep.backends.cpu.stepper import CpuStepper
from gramstep.backends.protocols import CoordinateMatrix, Quadratic, StepRule
from gramstep.core.arrays import Array, Csr, DType, Rows, values_of
from gramstep.core.pool import in_parallel, pieces
from gramstep.core.protocols import Buffer
from gramstep.objective.losses import Loss
from gramstep.objective.targets import Targets

T = TypeVar("T")

_BLOCK_BYTES = 16 << 10  # a block is read twice, and should still be in the first-level cache
_PIECE_WORK = 1 << 27  # of an epoch in one call: a fraction of a second
_LOSS_WORK = 24  # the cost of a row's loss, in dense entries
_LEAST_BLOCK, _MOST_BLOCK = 8, 128  # rows: whole vectors of losses, whose scratch also stays in that cache
_PROBE_ROWS = 32  # a column that is not always stored is usually missing from one of so many
_CHEAP_MARGINS = 1 << 20  # more come from fresh pages, which can take as long as the pass


class CpuMatrix(CoordinateMatrix):
    backend = "cpu"

    def __init__(self, rows: Rows, threads: int = 1) -> None:
        self._rows, self.kernel_rows, self.threads = rows, kernel_rows(rows), threads
        self.shape: tuple[int, int] = (rows.shape[0], rows.shape[1])
        self.dtype, self.sparse, self.stored = rows.dtype, isinstance(rows, Csr), values_of(rows).size
        row_bytes = max(1, self.stored * self.dtype.itemsize // max(1, self.shape[0]))
        self._block = min(_MOST_BLOCK, _LEAST_BLOCK * max(1, _BLOCK_BYTES // row_bytes // _LEAST_BLOCK))
        self._work = self.stored * (copies.SPARSE_WORK if self.sparse else 1) + self.shape[0] * _LOSS_WORK

    def _over_rows(self, task: Callable[[int, int], T], outputs: int = 1) -> list[T]:
        return in_parallel(task, self.shape[0], self.threads, self._work * outputs)

    def _summed(self, shape: tuple[int, ...], add: Callable[[int, int, Array], object], dtype: type = float) -> Array:
        def part(start: int, stop: int) -> Array:
            out: Array = np.zeros(shape, dtype)
            add(start, stop, out)
            return out

        return _total(self._over_rows(part))

    def fused_pass(
        self, kernel_loss: KernelLoss, coef: Array, start: int, stop: int, margins: Array
    ) -> tuple[float, Array]:
        """The loss and gradient of these rows, in the type of `coef`."""
        X, outputs = self.kernel_rows, len(coef)
        if interleaved := isinstance(X, Sparse) and outputs > 1:
            by_output, coef = coef, np.zeros((X.width + 1, outputs + -outputs % LANES), coef.dtype)
            coef[:, :outputs] = by_output.T

        def part(first: int, last: int) -> tuple[float, Array]:
            out = np.zeros(coef.shape, coef.dtype)
            arguments = start + first, start + last, kernel_loss, coef, scratch_for(outputs, self._block), margins, out
            if interleaved:
                assert isinstance(X, Sparse)
                return passes.interleaved_gradient(X, *arguments, np.empty_like(coef[0])), out
            return passes.gradient(X, *arguments), out

        work = self._work * outputs * (stop - start) / max(1, self.shape[0])
        losses, gradients = zip(*in_parallel(part, stop - start, self.threads, work), strict=True)
        gradient = _total(list(gradients))
        return sum(losses), gradient[:, :outputs].T.copy() if interleaved else gradient

    def gradient(self, loss: Loss, targets: Targets, coef: Array, lean: bool = False) -> tuple[float, Array, Buffer]:
        rows, kernel_loss = self.shape[0], KernelLoss.of(loss, targets)
        margins = np.empty((0 if lean and rows > _CHEAP_MARGINS else len(coef), rows))
        total, gradient = self.fused_pass(kernel_loss, np.ascontiguousarray(coef), 0, rows, margins)
        return total, gradient, margins if len(margins) else None

    def derivatives(self, loss: Loss, targets: Targets, margins: Array) -> tuple[float, Array, Array]:
        kernel_loss = KernelLoss.of(loss, Targets(targets.y, targets.weight))
        slope, curvature = np.empty_like(margins), np.empty_like(margins)

        def part(start: int, stop: int) -> float:
            scratch = scratch_for(len(margins), _MOST_BLOCK)
            return passes.derivatives(start, stop, kernel_loss, margins, scratch, slope, curvature)

        return sum(in_parallel(part, self.shape[0], self.threads, margins.size * _LOSS_WORK)), slope, curvature

    def margins(self, coef: Array) -> Array:
        out, coef = np.empty((len(coef), self.shape[0])), np.ascontiguousarray(coef)
        self._over_rows(lambda a, b: passes.margins(self.kernel_rows, a, b, self._block, coef, out), len(coef))
        out += coef[:, -1:]
        return out

    def transposed(self, values: Array) -> Array:
        X, block, values = self.kernel_rows, self._block, np.ascontiguousarray(values)
        out = self._summed((len(values), X.width + 1), lambda a, b, out: passes.transposed(X, a, b, block, values, out))
        out[:, -1] = values.sum(axis=1)
        return out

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

    @cached_property
    def _counts(self) -> Array:
        X = self.kernel_rows
        if not isinstance(X, Sparse):
            return np.full(X.width, self.shape[0])
        return self._summed((X.width,), lambda a, b, out: passes.column_counts(X, a, b, out), np.int64)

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

    def descend_gram(self, model: Quadratic, hessian: Array, sweeps: int) -> Array:
        return descent.descend_gram(model, hessian, sweeps)

    def by_columns(self, centre: Array) -> descent.CpuColumns:
        dtype = np.dtype(np.float64 if centre.any() or self.dtype.itemsize == 8 else np.float32)
        transposed = copies.transposed_copy(self.kernel_rows, self.shape[0], self._counts, centre, dtype)
        return descent.CpuColumns(kernel_rows(transposed))

    def dual_epoch(self, loss: Loss, order: Array, table: Array, inverse_ridge: Array, coef: Array) -> None:
        update = dual.update_address(loss), float(loss.parameter)
        for part in pieces(0, len(order), 1 + _PIECE_WORK * self.shape[0] // self._work):
            dual.epoch(self.kernel_rows, *update, order[part], table, inverse_ridge, coef[0], np.zeros(1))


def _total(parts: list[Array]) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        for part in parts[1:]:
            parts[0] += part
    return parts[0]
