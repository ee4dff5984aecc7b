"""The minimum of a function of one number."""

from collections.abc import Callable

import numpy as np

_STEPS, _PRECISION = 200, 1e-10  # Newton's method takes about five; bisection towards an end of the bracket takes 35
_LONGEST_STEP = 4.0  # times the scale or the point's own size, while the bracket is open on that side


def bracketed_newton(
    derivatives: Callable[[float], tuple[float, float]], start: float, bracket: tuple[float, float], scale: float
) -> float:
    """Given the slope and the curvature. The bracket's ends may be infinite, and are never tried."""
    at, (low, high), last_step = start, bracket, np.inf
    for _ in range(_STEPS):
        slope, curvature = derivatives(at)
        if abs(slope) <= _PRECISION * scale * curvature < np.inf or high - low <= _PRECISION * scale:
            break
        low, high = (at, high) if slope < 0 else (low, at)
        step, reach = -slope / curvature if 0 < curvature < np.inf else np.inf, _LONGEST_STEP * max(scale, abs(at))
        if not (low < at + step < high and abs(step) < min(abs(last_step) / 2, reach)):
            step = float(np.clip((low + high) / 2 - at, -reach, reach))
        at, last_step = at + step, step
    return at
