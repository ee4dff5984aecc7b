"""How far to go along a direction. Beyond the first trial it works on the margins alone, and does not read X."""

from collections.abc import Callable

import numpy as np

from gramstep.core.arrays import Array
from gramstep.problem.objective import Objective, Point

Line = Callable[[float], tuple[float, float, float]]

_ARMIJO, _OVERSHOOT, _FLAT = 0.01, 0.8, 0.2  # Wolfe's conditions, as shares of the first slope
_STEEP, _LONGEST = 0.25, 64  # a step down an exponential tail leaves 1 / e of the slope, and so many leave none
_ROUNDING = 1e-9  # of F's terms: a rise below it may be noise
_TRIALS, _NARROWEST = 120, 1e-9  # enough to shrink a step by 1e-60; a bracket that leaves only a kink to find
_FIRST, _CUT = 0.25, 0.1  # the first trial, and the share of a step that is tried while no shorter one descends


def line_search(problem: Objective, point: Point, direction: Array, lean: bool, may_lengthen: bool) -> Point:
    """The whole step if it descends, and otherwise near the minimum on the line.

    Near the optimum, differences of F are lost in rounding while slopes are not, so slopes decide.
    """
    moved = problem.penalty.moved
    trial = problem.evaluate(moved(point.coef, direction), lean)
    descent, slope = (problem.inner(each.gradient, direction) for each in (point, trial))
    level = point.objective + _ROUNDING * problem.magnitude(point.objective)
    if trial.finite and (
        trial.objective <= point.objective + _ARMIJO * descent
        or (trial.objective <= level and slope <= -_OVERSHOOT * descent)
    ):
        length = _lengthened(problem, point, trial) if may_lengthen and slope < _STEEP * descent else 1.0
        return trial if length == 1 else problem.evaluate(moved(point.coef, length * direction))
    fraction = _shortened(problem.line(point, trial), descent, level)
    found = problem.evaluate(moved(point.coef, fraction * direction)) if fraction else point
    return found if found.finite else point  # rounding can take a margin over the edge of its range


def _shortened(line: Line, descent: float, level: float) -> float:
    """Newton's method inside a bracket, which is cut in the logarithm whenever that gains too little."""
    low, high, fraction, beyond, by_newton = 0.0, 1.0, _FIRST, np.inf, False
    for _ in range(_TRIALS):
        (value, slope, curvature), width = line(fraction), high - low
        if abs(slope) <= -_FLAT * descent and value <= level:
            return fraction
        low, high, beyond = (fraction, high, beyond) if slope < 0 else (low, fraction, value)
        if high - low <= _NARROWEST * high:
            break
        fraction -= slope / curvature if 0 < curvature < np.inf else np.inf
        by_newton = low < fraction < high and not (by_newton and high - low > width / 2)
        if not by_newton:
            fraction = np.sqrt(low * high) if low else _CUT * high
    return high if beyond <= level else low  # past a sharp kink, the next model knows of it


def _lengthened(problem: Objective, point: Point, trial: Point) -> float:
    def is_within_bounds(length: float) -> bool:
        coef = point.coef + length * (trial.coef - point.coef)
        return problem.penalty.bounds is None or np.array_equal(problem.penalty.projected(coef), coef)

    line, length = problem.line(point, trial), 1.0
    while length < _LONGEST and is_within_bounds(2 * length) and line(2 * length)[1] < 0:
        length *= 2
    return length
