"""The best intercept beside an offset, with no other coefficient. All ranks take part."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from gramstep.core.arrays import Array
from gramstep.objective.losses import Loss
from gramstep.objective.targets import Targets

Allgather: TypeAlias = Callable[[Any], list[Any]]

_STEPS, _PRECISION = 200, 1e-10  # of Newton's method, which takes about five; bisection towards an edge takes 30
_LONGEST_STEP = 4.0  # beside the intercept's own size, while the bracket is open on that side


def under_log_link(targets: Targets, power: float, allgather: Allgather) -> tuple[float, float]:
    """Where the variance is a power of the mean, the intercept is the first of these logarithms less the second."""
    assert targets.offset is not None
    weights, offset = targets.weights, targets.offset[0]
    own = _log_sum(weights * targets.y, (1 - power) * offset), _log_sum(weights, (2 - power) * offset)
    observed, fitted = np.logaddexp.reduce(allgather(own))
    return observed, fitted


def _log_sum(factors: Array, exponents: Array) -> float:
    """log(sum(factors * exp(exponents))), which no offset overflows."""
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


def by_newton(loss: Loss, targets: Targets, start: float, bracket: tuple[float, float], allgather: Allgather) -> float:
    """Newton's method, inside a bracket whose ends may be infinite."""
    assert targets.offset is not None
    intercept, (low, high), weights = start, bracket, targets.weights
    scale, last_step = abs(start) or 1.0, np.inf
    for _ in range(_STEPS):
        terms = loss.terms(targets.y, targets.offset + intercept)[1:]
        own = [float(np.where(weights > 0, each[0], 0.0) @ weights) for each in terms]
        slope, curvature = np.sum(allgather(own), axis=0)
        if abs(slope) <= _PRECISION * min(scale, 1.0) * curvature < np.inf or high - low <= _PRECISION * scale:
            break
        low, high = (intercept, high) if slope < 0 else (low, intercept)
        step = -slope / curvature if 0 < curvature < np.inf else np.inf
        if not (low < intercept + step < high and abs(step) < abs(last_step) / 2):
            reach = _LONGEST_STEP * max(scale, abs(intercept))
            step = float(np.clip((low + high) / 2 - intercept, -reach, reach))
        intercept, last_step = intercept + step, step
    return intercept
