"""The elastic net, with a strength for each coefficient, and bounds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gramstep.core.arrays import Array


class Bounds(NamedTuple):
    """The lowest and the highest value of each coefficient. Those of the intercept are infinite."""

    low: Array
    high: Array


@dataclass(frozen=True, eq=False)
class Penalty:
    """sum(l1 * |w|) + sum(l2 * w**2) / 2 inside `bounds`. Each has an entry per column, and one for the intercept."""

    l1: Array
    l2: Array
    bounds: Bounds | None = None

    @classmethod
    def elastic_net(
        cls, factors: Array, strength: float, l1_ratio: float, intercept_scaling: float | None
    ) -> "Penalty":
        """With an `intercept_scaling` the intercept is penalised, as the weight of a column of that value."""
        share = 0.0 if intercept_scaling is None else 1 / intercept_scaling
        l1, l2 = np.append(factors, share), np.append(factors, share**2)
        return cls(strength * l1_ratio * l1, strength * (1 - l1_ratio) * l2)

    @cached_property
    def has_l1(self) -> bool:
        return bool(self.l1.any())

    @cached_property
    def has_l2(self) -> bool:
        return bool(self.l2.any())

    @property
    def free_intercept(self) -> bool:
        return not (self.l1[-1] or self.l2[-1])

    def value(self, coef: Array) -> float:
        ridge = np.einsum("kj,kj->j", coef, coef) @ self.l2 / 2
        return float(ridge + (np.abs(coef) @ self.l1).sum() if self.has_l1 else ridge)

    def prox(self, coef: Array, strength: Array) -> Array:
        """The minimiser of this penalty plus sum(strength * (w - coef)**2) / 2."""
        return self.projected(soft_threshold(strength * coef, self.l1) / (strength + self.l2))

    def projected(self, coef: Array) -> Array:
        return coef if self.bounds is None else np.clip(coef, *self.bounds)

    def on_bound(self, coef: Array) -> Array:
        return (
            np.zeros(coef.shape, bool)
            if self.bounds is None
            else (coef <= self.bounds.low) | (coef >= self.bounds.high)
        )

    def times(self, factor: float) -> "Penalty":
        return replace(self, l1=factor * self.l1, l2=factor * self.l2)

    def take(self, columns: Array) -> "Penalty":
        kept = np.append(columns, -1)
        return Penalty(self.l1[kept], self.l2[kept], self.bounds and Bounds(*(end[kept] for end in self.bounds)))


def soft_threshold(values: Array, threshold: Array | float) -> Array:
    return values - np.clip(values, -threshold, threshold)
