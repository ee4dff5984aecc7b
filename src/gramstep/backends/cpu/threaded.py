"""The passes that every kind of rows has. Each is split among threads, whose parts are added in a fixed order."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gramstep.backends.cpu import active_set, cells, passes, products
from gramstep.backends.cpu.losses import KernelLoss, scratch_for
from gramstep.backends.cpu.model_blocks import BlockPass
from gramstep.backends.cpu.rows import Dense, Sparse
from gramstep.backends.protocols import Matrix, Minimum, ModelBlock, Quadratic
from gramstep.core.arrays import Array, aligned_zeros, block_of_zeros, side_by_side
from gramstep.core.caching import cached
from gramstep.core.pool import in_parallel
from gramstep.core.protocols import Buffer
from gramstep.objective.losses import Loss
from gramstep.objective.targets import Targets

T = TypeVar("T")

_BLOCK_BYTES = 16 << 10  # a block is read twice, and should still be in the first-level cache
_LOSS_WORK = 24  # the cost of a row's loss, in dense entries
_LEAST_BLOCK, _MOST_BLOCK = 8, 128  # rows: whole vectors of losses, whose scratch also stays in that cache
_BLOCK_SPEEDUP = 4  # of a model in a block, over a pass of its own
_CHEAP_MARGINS = 1 << 20  # more come from fresh pages, which can take as long as the pass


class ThreadedMatrix(Matrix):
    backend = "cpu"

    def __init__(self, X: Any, rows: int, row_bytes: float, work: float, threads: int) -> None:
        """X has `dots` and `axpys`. `work` is the cost of reading it, in dense entries."""
        self.kernel_rows, self.threads, self._work = X, threads, work + rows * _LOSS_WORK
        self._block = min(_MOST_BLOCK, _LEAST_BLOCK * max(1, int(_BLOCK_BYTES / max(row_bytes, 1)) // _LEAST_BLOCK))

    def _over_rows(self, task: Callable[[int, int], T], outputs: int = 1) -> list[T]:
        return in_parallel(task, self.shape[0], self.threads, self._work * outputs)

    def _summed(self, shape: tuple[int, ...], add: Callable[[int, int, Array], object]) -> Array:
        def part(start: int, stop: int) -> Array:
            out = np.zeros(shape)
            add(start, stop, out)
            return out

        return _total(self._over_rows(part))

    def _kernels(self, outputs: int) -> Any:
        return (
            products
            if isinstance(self.kernel_rows, Dense) and products.are_quicker(self.kernel_rows, outputs)
            else passes
        )

    def _interleaves(self, outputs: int) -> bool:
        return isinstance(self.kernel_rows, Sparse) and outputs > 1

    def _laid_out(self, coef: Array) -> Array:
        return side_by_side(coef) if self._interleaves(len(coef)) else np.ascontiguousarray(coef)

    def fused_pass(
        self, kernel_loss: KernelLoss, coef: Array, start: int, stop: int, margins: Array
    ) -> tuple[float, Array]:
        """The loss and gradient of these rows, in the type of `coef`."""
        X, outputs = self.kernel_rows, len(coef)
        interleaved, coef = self._interleaves(outputs), self._laid_out(coef)

        def part(first: int, last: int) -> tuple[float, Array]:
            out, rows = aligned_zeros(coef.shape, coef.dtype), (start + first, start + last)
            if self._kernels(outputs) is products:
                return products.gradient(X, *rows, kernel_loss, coef, margins, out), out
            arguments = *rows, kernel_loss, coef, scratch_for(outputs, self._block), margins, out
            if interleaved:
                return passes.interleaved_gradient(X, *arguments, np.empty_like(coef[0])), out
            return passes.gradient(X, *arguments), out

        work = self._work * outputs * (stop - start) / max(1, self.shape[0])
        losses, gradients = zip(*in_parallel(part, stop - start, self.threads, work), strict=True)
        gradient = _total(list(gradients))
        return sum(losses), gradient[:, :outputs].T.copy() if interleaved else gradient

    def gradient(self, loss: Loss, targets: Targets, coef: Array, lean: bool = False) -> tuple[float, Array, Buffer]:
        rows, kernel_loss = self.shape[0], KernelLoss.of(loss, targets)
        margins = np.empty((0 if lean and rows * len(coef) > _CHEAP_MARGINS else len(coef), rows))
        total, gradient = self.fused_pass(kernel_loss, coef, 0, rows, margins)
        return total, gradient, margins if len(margins) else None

    def block_pass(
        self, loss: Loss, targets: Targets, block: ModelBlock, rows: Array, margins: Array | None
    ) -> tuple[Array, Array]:
        row_work = max(self._work / max(1, self.shape[0]), _LOSS_WORK)
        over = BlockPass(self.kernel_rows, KernelLoss.of(loss, targets), block, margins, row_work)
        work = len(rows) * row_work * block.coefs[..., 0].size / _BLOCK_SPEEDUP
        totals, gradients = zip(*in_parallel(lambda a, b: over(rows[a:b]), len(rows), self.threads, work), strict=True)
        return _total(list(totals)), _total(list(gradients))

    def gradients(self, loss: Loss, targets: Targets, block: ModelBlock) -> tuple[Array, Array, Buffer]:
        if len(block.coefs) == 1:
            return super().gradients(loss, targets, block)
        margins = np.empty((loss.outputs, self.shape[0]))
        return *self.block_pass(loss, targets, block, self._every_row, margins), margins

    def losses(self, loss: Loss, targets: Targets, coefs: Array, rows: Array) -> Array:
        block = ModelBlock(coefs, np.empty(0, np.int32), np.ones((len(coefs), 1)), np.zeros(self.shape[1]))
        return self.block_pass(loss, targets, block, rows, None)[0]

    @cached
    def _every_row(self) -> Array:
        return np.arange(self.shape[0])

    def derivatives(self, loss: Loss, targets: Targets, margins: Array) -> tuple[float, Array, Array]:
        kernel_loss = KernelLoss.of(loss, Targets(targets.y, targets.weight))
        slope, curvature = np.empty_like(margins), np.empty_like(margins)

        def part(start: int, stop: int) -> float:
            scratch = scratch_for(len(margins), _MOST_BLOCK)
            return passes.derivatives(start, stop, kernel_loss, margins, scratch, slope, curvature)

        return sum(in_parallel(part, self.shape[0], self.threads, margins.size * _LOSS_WORK)), slope, curvature

    def margins(self, coef: Array) -> Array:
        X, outputs = self.kernel_rows, len(coef)
        out, coef = np.empty((outputs, self.shape[0])), self._laid_out(coef)
        if self._interleaves(outputs):
            self._over_rows(
                lambda a, b: passes.interleaved_margins(X, a, b, coef, out, np.zeros(coef.shape[1])), outputs
            )
            return out
        kernel = self._kernels(outputs).margins
        self._over_rows(lambda a, b: kernel(X, a, b, self._block, coef, out), outputs)
        out += coef[:, -1:]
        return out

    def transposed(self, values: Array) -> Array:
        X, values, outputs = self.kernel_rows, np.ascontiguousarray(values), len(values)

        def part(start: int, stop: int) -> Array:
            if self._interleaves(outputs):
                out = block_of_zeros(X.width + 1, outputs)
                passes.interleaved_transposed(X, start, stop, values, out, np.zeros(out.shape[1]))
            else:
                self._kernels(outputs).transposed(
                    X, start, stop, self._block, values, out := np.zeros((outputs, X.width + 1))
                )
            return out

        out = _total(self._over_rows(part, outputs))
        out = out[:, :outputs].T.copy() if self._interleaves(outputs) else out
        out[:, -1] = values.sum(axis=1)
        return out

    def row_hashes(self) -> Array:
        return cells.extend_hashes(np.zeros(self.shape[0], np.uint64), self.to_host(), self.threads)

    def cells_among(self, sizes: Array, least: float) -> Array:
        return cells.cells_among(self.to_host(), sizes, least, self.threads)

    def minimise(self, model: Quadratic, hessian: Array, sweeps: int) -> Minimum:
        return active_set.minimise(model, hessian, sweeps)


def _total(parts: list[Array]) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        for part in parts[1:]:
            parts[0] += part
    return parts[0]
