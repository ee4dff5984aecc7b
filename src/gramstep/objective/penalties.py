"""The elastic net, with a strength for each coefficient, and bounds."""

from collections.abc import Callable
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
    linear: Array | None = None
    """Adds sum(linear * w), with a line for each output. Only proximal Newton solves with it."""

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
    def smooth(self) -> bool:
        return not self.has_l1 and self.bounds is None

    @property
    def free(self) -> Array:
        """Which coefficients have no penalty. They may have bounds."""
        return (self.l1 == 0) & (self.l2 == 0)

    @property
    def bounded(self) -> Array:
        """Which coefficients have a finite bound."""
        return np.zeros(len(self.l1), bool) if self.bounds is None else np.logical_or(*np.isfinite(self.bounds))

    @property
    def free_intercept(self) -> bool:
        return not (self.l1[-1] or self.l2[-1])

    def value(self, coef: Array) -> float:
        smooth = np.einsum("kj,kj->j", coef, coef) @ self.l2 / 2
        smooth += 0.0 if self.linear is None else np.vdot(self.linear, coef)
        return float(smooth + (np.abs(coef) @ self.l1).sum() if self.has_l1 else smooth)

    def slope(self, coef: Array) -> Array:
        """Of all but the L1 term."""
        return self.l2 * coef if self.linear is None else self.l2 * coef + self.linear

    def prox(self, coef: Array, strength: Array) -> Array:
        """The minimiser of this penalty plus sum(strength * (w - coef)**2) / 2."""
        return self.projected(soft_threshold(strength * coef, self.l1) / (strength + self.l2))

    # Below, a gradient and a curvature are those of F without its L1 term.

    def steepest(self, coef: Array, gradient: Array) -> Array:
        """The least subgradient of F, which is zero where a coefficient gains nothing by moving."""
        if self.has_l1:
            gradient = np.where(coef == 0, soft_threshold(gradient, self.l1), gradient + self.l1 * np.sign(coef))
        if self.bounds is None:
            return gradient
        return np.where(np.where(gradient > 0, coef <= self.bounds.low, coef >= self.bounds.high), 0.0, gradient)

    def coordinate_minima(self, coef: Array, gradient: Array, curvature: Array) -> Array:
        """Where each coefficient would go if it moved alone. One with no curvature stays."""
        shrunk = soft_threshold(curvature * coef - gradient, self.l1)
        return self.projected(np.divide(shrunk, curvature, out=coef.copy(), where=curvature > 1e-300))

    def projected(self, coef: Array) -> Array:
        return coef if self.bounds is None else np.clip(coef, *self.bounds)

    def moved(self, coef: Array, step: Array) -> Array:
        """coef + step, which rounding neither takes past a bound nor leaves short of the one that it was aimed at."""
        if self.bounds is None:
            return coef + step
        low, high = self.bounds
        return np.where(step <= low - coef, low, np.where(step >= high - coef, high, self.projected(coef + step)))

    def on_bound(self, coef: Array) -> Array:
        if self.bounds is None:
            return np.zeros(coef.shape, bool)
        return (coef <= self.bounds.low) | (coef >= self.bounds.high)

    def smooth_at(self, coef: Array) -> Array:
        """Which coefficients are neither on a bound nor at the kink of L1."""
        return ((coef != 0) | (self.l1 == 0)) & ~self.on_bound(coef)

    def times(self, factor: float) -> "Penalty":
        return replace(self, l1=factor * self.l1, l2=factor * self.l2)

    def at(self, places: Array | slice) -> "Penalty":
        return self._mapped(lambda values: values[..., places])

    def take(self, columns: Array) -> "Penalty":
        """Of these columns and the intercept."""
        return self.at(np.append(columns, -1))

    def tiled(self, outputs: int) -> "Penalty":
        """For a `Quadratic`, whose coefficients are flat and whose gradient has the linear term."""
        plain = self if self.linear is None else replace(self, linear=None)
        return plain if outputs == 1 else plain._mapped(lambda values: np.tile(values, outputs))

    def _mapped(self, change: Callable[[Array], Array]) -> "Penalty":
        bounds = None if self.bounds is None else Bounds(*map(change, self.bounds))
        return Penalty(change(self.l1), change(self.l2), bounds, None if self.linear is None else change(self.linear))


def soft_threshold(values: Array, threshold: Array | float) -> Array:
    return values - np.clip(values, -threshold, threshold)
