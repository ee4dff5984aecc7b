"""What a loss knows about each row."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.buffers import contiguous
from gramstep.core.caching import cached
from gramstep.core.protocols import Buffer


@dataclass(frozen=True, eq=False)
class Targets:
    """All float64, and in an objective they are buffers. `offset` has shape (outputs, rows)."""

    y: Array
    weight: Array | None = None
    offset: Array | None = None

    @cached
    def weights(self) -> Array:
        return np.ones_like(self.y) if self.weight is None else self.weight

    def take(self, rows: Array | slice) -> "Targets":
        return self.map(lambda values: contiguous(values[rows] if values.ndim == 1 else values[:, rows]))

    def map(self, change: Callable[[Buffer], Buffer]) -> "Targets":
        weight, offset = (None if values is None else change(values) for values in (self.weight, self.offset))
        return Targets(change(self.y), weight, offset)

    def repeated(self, counts: Array) -> "Targets":
        """With each row counted so many times, or not at all."""
        return Targets(self.y, counts.astype(np.float64) if self.weight is None else counts * self.weight, self.offset)

    def total(self, values: Array) -> Array:
        """The weighted sum over the last axis."""
        return values.sum(axis=-1) if self.weight is None else values @ self.weight
