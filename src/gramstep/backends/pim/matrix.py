"""A DPU's rows. The host scales them and measures the objective in floating point; the DPU takes every step."""

from typing import Any

import numpy as np

from gramstep.backends.cpu.matrix import CpuMatrix
from gramstep.backends.pim.stepper import PimStepper
from gramstep.backends.protocols import StepRule
from gramstep.core.arrays import Array, Rows
from gramstep.objective.targets import Targets


class PimMatrix(CpuMatrix):
    backend = "pim"

    def __init__(self, rows: Rows, saturations: Array | None = None) -> None:
        super().__init__(rows)
        self._saturations = np.zeros(1, np.int64) if saturations is None else saturations

    @property
    def saturations(self) -> int:
        """How many numbers have been clamped, in steps on these rows or on any copy of them."""
        return int(self._saturations[0])

    def like(self, rows: Rows) -> "PimMatrix":
        return PimMatrix(rows, self._saturations)

    def stepper(self, targets: Targets, rule: StepRule) -> Any:
        return PimStepper(self.to_host(), targets, rule, self._saturations)
