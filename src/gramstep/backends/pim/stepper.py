"""The `Stepper` of a DPU. The host converts to and from fixed point; the steps themselves are in `kernels`."""

from math import frexp
from typing import Any, NoReturn

import numpy as np

from gramstep.backends.cpu.rows import kernel_rows
from gramstep.backends.pim import kernels
from gramstep.backends.pim.kernels import LARGEST, LOSS, ONE, POINT, SATURATIONS
from gramstep.backends.protocols import Stepper, StepRule
from gramstep.core.arrays import Array, Csr, Rows, values_of
from gramstep.core.errors import InputError
from gramstep.objective.losses import Loss
from gramstep.objective.targets import Targets


def check_supported(loss: Loss, has_l1: bool) -> None:
    if loss.function not in kernels.LOSSES or has_l1:
        raise InputError("a DPU fits logistic regression and SVMs of two classes, with no L1; use another machine")


def binary_point(largest: float) -> int:
    """As many bits after the point as still let `largest` be represented."""
    return min(max(30 - frexp(largest)[1], 0), 30)


class PimStepper(Stepper):
    def __init__(self, rows: Rows, targets: Targets, rule: StepRule, saturations: Array) -> None:
        """Each `unload` adds the numbers that were clamped to `saturations`, an array of one."""
        check_supported(rule.loss, rule.l1 is not None)
        self._rule, self._saturations, (height, width) = rule, saturations, rows.shape
        self._counters = np.zeros(2, np.int64)
        point = binary_point(max(float(np.abs(values_of(rows)).max(initial=0)), rule.constant))
        fixed = self._fixed(values_of(rows), point)
        offset = np.zeros(height) if targets.offset is None else targets.offset[0]
        signs = (2 * targets.y - 1).astype(np.int32)
        self._weights, self._averaged, self._change = np.zeros((3, width + 1), np.int32)
        self._arguments = (
            kernel_rows(rows._replace(data=fixed) if isinstance(rows, Csr) else fixed),
            np.column_stack([signs, self._fixed(targets.weights), self._fixed(offset)]),
            self._weights,
            kernels.TABLES,
            np.empty(rule.batch, np.int32),
            self._counters,
            kernels.LOSSES.index(rule.loss.function),
            point,
            round(rule.constant * 2**point),
        )

    def _fixed(self, values: Array, point: int = POINT) -> Array:
        units = np.rint(values.astype(np.float64) * 2.0**point)
        self._counters[SATURATIONS] += np.count_nonzero(np.abs(units) > LARGEST)
        return np.minimum(np.maximum(units, -LARGEST), LARGEST).astype(np.int32)

    def _scalar(self, value: float) -> int:
        units = round(value * ONE)
        if abs(units) <= LARGEST:
            return units
        return int(self._fixed(np.array(value)))

    def load(self, weights: Array, margin_scale: float) -> None:
        self._weights[:] = self._averaged[:] = self._fixed(weights[0])
        self._counters[LOSS] = 0

    def unload(self) -> tuple[Array, float, int]:
        """A clamped number is still usable, so it is no overflow."""
        self._saturations += self._counters[SATURATIONS]
        self._counters[SATURATIONS] = 0
        return self._weights[None] / ONE, int(self._counters[LOSS]) / ONE, 0

    def run(self, start: int, stop: int, rate: float) -> None:
        keeps = self._scalar(1 - rate * self._rule.decay), self._scalar(1 - rate * self._rule.intercept_decay)
        kernels.run(*self._arguments, start, stop, self._scalar(rate), *keeps)

    def shrink(self, rate: float) -> None:
        factors = self._fixed(1 / (1 + rate * self._rule.ridge))
        kernels.rescale(self._weights, factors, self._counters)
        kernels.rescale(self._averaged, factors, self._counters)

    def change(self, share: float) -> Array:
        kernels.change(self._weights, self._averaged, round(share * ONE), self._change, self._counters)
        return self._change

    def apply_average(self, change: Array) -> None:
        kernels.apply_average(self._weights, self._averaged, change, self._counters)

    def margins(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("DPUs have no links between them, so they cannot split columns; use ma-sgd, ga-sgd or admm")

    gram = advance = margins
