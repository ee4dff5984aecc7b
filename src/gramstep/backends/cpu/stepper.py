"""The `Stepper` of the CPU backend: buffers around the kernels of `steps`."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gramstep.backends.cpu import steps
from gramstep.backends.cpu.gram import RowGrams
from gramstep.backends.cpu.intrinsics import bits
from gramstep.backends.cpu.jit import pinned
from gramstep.backends.cpu.losses import KernelLoss, scratch_for
from gramstep.backends.protocols import Stepper, StepRule
from gramstep.core.arrays import Array
from gramstep.core.precision import FORMATS
from gramstep.objective.targets import Targets

if TYPE_CHECKING:
    from gramstep.backends.cpu.matrix import CpuMatrix

CACHE_BYTES = 4 << 20  # a larger batch would have left the cache before its second use
_ENTRIES_PER_COLUMN = 4  # of a batch taken by the fused pass, which also sweeps every weight


class CpuStepper(Stepper):
    def __init__(self, matrix: "CpuMatrix", targets: Targets, rule: StepRule) -> None:
        self._matrix, self._X, self._rule = matrix, matrix.kernel_rows, rule
        self._kernel_loss = KernelLoss.of(rule.loss, targets)
        self._wire = FORMATS[rule.precision.vector_wire]
        rows, columns = matrix.shape
        self._model = steps.Model(
            weights=np.zeros((rule.loss.outputs, columns + 1), FORMATS[rule.precision.weights]),
            scalars=np.zeros(steps.OVERFLOWS + 1),
            l1=np.empty(0) if rule.l1 is None else rule.l1,
            applied=np.zeros(0 if rule.l1 is None else columns),
            rounding=bits(np.zeros(1, FORMATS[rule.precision.margin])),
        )
        self._margins_kernel = pinned(steps.margins, self._X, self._model)
        self._advance_kernel = pinned(steps.advance, self._X, self._model, self._kernel_loss)
        self._averaged = self._model.weights.copy()
        self._ridge = rule.ridge.astype(self._averaged.dtype)
        self._scratch = scratch_for(rule.loss.outputs, min(rule.batch, rows))
        self._no_gram = bits(np.empty(0, FORMATS[rule.precision.gram_wire]))
        self._reserve(min(rule.batch, rows))
        entries = rule.batch * matrix.stored / max(rows, 1)
        self._outgrows_cache = entries * matrix.dtype.itemsize > CACHE_BYTES and entries > _ENTRIES_PER_COLUMN * columns

    def _reserve(self, rows: int) -> None:
        outputs = self._rule.loss.outputs
        self._capacity, self._margins = rows, np.empty(outputs * rows, self._wire)
        self._margin_bits = bits(self._margins)
        self._sums, self._duals = np.empty((1, rows)), np.empty((outputs, rows), self._averaged.dtype)

    def load(self, weights: Array, margin_scale: float) -> None:
        rule, model = self._rule, self._model
        model.weights[:] = self._averaged[:] = weights
        model.scalars[:] = model.applied[:] = 0.0
        model.scalars[: steps.SCALE + 1] = rule.constant, rule.decay, rule.intercept_decay, margin_scale, 1.0

    def unload(self) -> tuple[Array, float, int]:
        weights, scalars = self._model[:2]
        steps.materialise(self._model, True)
        return weights.astype(np.float64), float(scalars[steps.LOSS]), int(scalars[steps.OVERFLOWS])

    def run(self, start: int, stop: int, rate: float) -> None:
        batch = self._rule.batch
        if self._outgrows_cache:
            for first in range(start, stop, batch):
                self._step_in_pieces(first, min(first + batch, stop), rate)
        else:
            buffers = self._margin_bits, self._sums, self._duals, self._scratch
            steps.run(self._X, self._model, self._kernel_loss, start, stop, batch, rate, *buffers)

    def _step_in_pieces(self, start: int, stop: int, rate: float) -> None:
        """By the fused full-batch pass, on every thread. Its margins are never stored, so never rounded."""
        rule, (weights, scalars) = self._rule, self._model[:2]
        steps.materialise(self._model, True)
        coef = weights.copy()
        coef[:, -1] *= rule.constant
        loss, gradient = self._matrix.fused_pass(self._kernel_loss, coef, start, stop, np.empty((0, 0)))
        gradient[:, -1] *= rule.constant
        weights[:, :-1] *= 1 - rate * rule.decay
        weights[:, -1] *= 1 - rate * rule.intercept_decay
        weights -= rate / (stop - start) * gradient
        scalars[steps.LOSS] += loss
        scalars[steps.NEXT_THRESHOLD] = rate

    def margins(self, start: int, stop: int) -> Array:
        if stop - start > self._capacity:
            self._reserve(stop - start)
        self._margins_kernel(start, stop, self._sums, self._margin_bits)
        return self._margins[: (stop - start) * len(self._duals)]

    @cached_property
    def _grams(self) -> RowGrams:
        precision, counts = self._rule.precision, self._matrix.column_counts()
        return RowGrams(self._X, counts, self._rule.batch, FORMATS[precision.gram], FORMATS[precision.gram_wire])

    def gram(self, blocks: Sequence[tuple[int, int]]) -> Array:
        return self._grams(blocks)

    def advance(self, start: int, stop: int, margins: Array, gram: Array | None, rate: float) -> None:
        buffers = bits(margins), self._no_gram if gram is None else bits(gram), self._duals, self._scratch
        self._advance_kernel(start, stop, self._rule.batch, rate, *buffers)

    def shrink(self, rate: float) -> None:
        steps.materialise(self._model, True)
        self._model.weights[:] /= 1 + rate * self._ridge
        self._averaged /= 1 + rate * self._ridge

    def change(self, share: float) -> Array:
        steps.materialise(self._model, False)
        return (share * (self._model.weights - self._averaged)).astype(self._wire, copy=False)

    def apply_average(self, change: Array) -> None:
        self._averaged += change
        self._model.weights[:] = self._averaged
        if self._rule.l1 is not None:
            steps.materialise(self._model, True)
            self._averaged[:] = self._model.weights
