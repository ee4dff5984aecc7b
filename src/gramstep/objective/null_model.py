"""The best intercept beside an offset, with no other coefficient. All ranks take part."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from gramstep.core.arrays import Array
from gramstep.objective.bracketing import bracketed_newton
from gramstep.objective.losses import Loss
from gramstep.objective.targets import Targets

Allgather: TypeAlias = Callable[[Any], list[Any]]
_LEAST_PLAIN_SUM = 1e-100  # of exponentials: terms that underflow are nothing beside it


def under_log_link(targets: Targets, power: float, allgather: Allgather) -> tuple[float, float]:
    """Where the variance is a power of the mean, the intercept is the first of these logarithms less the second."""
    assert targets.offset is not None
    weights, offset = targets.weights, targets.offset[0]
    own = (
        _log_sum(targets.y if targets.weight is None else weights * targets.y, 1 - power, offset),
        _log_sum(weights, 2 - power, offset),
    )
    observed, fitted = np.logaddexp.reduce(allgather(own))
    return observed, fitted


def _log_sum(factors: Array, slope: float, offset: Array) -> float:
    """log(sum(factors * exp(slope * offset))), which no offset overflows."""
    with np.errstate(over="ignore", invalid="ignore"):
        plain = float(factors @ np.exp(offset if slope == 1 else slope * offset) if slope else factors.sum())
    if _LEAST_PLAIN_SUM < plain < np.inf:
        return float(np.log(plain))
    exponents = slope * offset
    top = float(np.where(factors > 0, exponents, -np.inf).max(initial=-np.inf))
    return top if top == -np.inf else top + float(np.log(factors @ np.exp(np.minimum(exponents - top, 0))))


def offset_extent(targets: Targets, allgather: Allgather) -> tuple[float, float, float]:
    """The least, the mean and the greatest offset of the rows that have weight."""
    assert targets.offset is not None
    offset, weights = targets.offset[0], targets.weights
    least, greatest = (float(np.where(weights > 0, s * offset, np.inf).min(initial=np.inf)) * s for s in (1, -1))
    lows, highs, sums, totals = zip(
        *allgather((least, greatest, float(offset @ weights), float(weights.sum()))), strict=True
    )
    return (min(lows), sum(sums) / sum(totals), max(highs)) if sum(totals) else (0.0, 0.0, 0.0)


def by_newton(
    loss: Loss, targets: Targets, start: float, bracket: tuple[float, float], scale: float, allgather: Allgather
) -> float:
    offset, weights = targets.offset, targets.weights
    assert offset is not None

    def derivatives(intercept: float) -> tuple[float, float]:
        own = [
            float(np.where(weights > 0, each[0], 0.0) @ weights)
            for each in loss.terms(targets.y, offset + intercept)[1:]
        ]
        slope, curvature = np.sum(allgather(own), axis=0)
        return slope, curvature

    return bracketed_newton(derivatives, start, bracket, scale)
