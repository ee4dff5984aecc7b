"""What a loss knows about each row."""

from dataclasses import dataclass

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.caching import cached


@dataclass(frozen=True, eq=False)
class Targets:
    """All float64; `offset` has shape (outputs, rows)."""

    y: Array
    weight: Array | None = None
    offset: Array | None = None

    @cached
    def weights(self) -> Array:
        return np.ones(len(self.y)) if self.weight is None else self.weight

    def take(self, rows: Array | slice) -> "Targets":
        return Targets(
            np.ascontiguousarray(self.y[rows]),
            None if self.weight is None else np.ascontiguousarray(self.weight[rows]),
            None if self.offset is None else np.ascontiguousarray(self.offset[:, rows]),
        )

    def repeated(self, counts: Array) -> "Targets":
        """With each row counted so many times, or not at all."""
        return Targets(self.y, counts.astype(np.float64) if self.weight is None else counts * self.weight, self.offset)

    def total(self, values: Array) -> Array:
        """The weighted sum over the last axis."""
        return values.sum(axis=-1) if self.weight is None else values @ self.weight
