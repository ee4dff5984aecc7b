"""Newton's step within bounds on a few weights, from any way to apply the inverse Hessian.

With E those weights' unit vectors the step is -H^-1 (g + E m). Their multipliers m minimise a quadratic whose Hessian
is the small E' H^-1 E, and whose kink at 0 is where a weight is between its bounds.

Source: Nocedal and Wright, Numerical Optimization, section 12.9 (the dual of a quadratic program).
Cost: one application of the inverse for each bounded weight.
"""

from collections.abc import Callable

import numpy as np

from gramstep.backends.protocols import Quadratic
from gramstep.core.arrays import Array
from gramstep.objective.penalties import Bounds, Penalty
from gramstep.problem.objective import Objective, Point

_MOST_BOUNDED = 64  # with more, the proximal method's own steps are cheaper
_SWEEPS, _RTOL = 20, 1e-12  # they cost nothing at this size


def has_few_bounds(problem: Objective) -> bool:
    penalty = problem.penalty
    return not penalty.has_l1 and problem.loss.outputs == 1 and 0 < int(penalty.bounded.sum()) <= _MOST_BOUNDED


def bounded_step(problem: Objective, point: Point, inverse: Callable[[Array], Array]) -> Array:
    """`inverse` may overwrite its argument. The last bits are this rank's own."""
    penalty = problem.penalty
    if penalty.bounds is None or not len(places := np.flatnonzero(penalty.bounded)):
        return inverse(-point.gradient)
    # What the bounds hold back now is known. Solving only for the rest keeps its rounding out of a small step.
    gradient = penalty.steepest(point.coef, point.gradient)
    step, known = inverse(-gradient), (gradient - point.gradient)[0, places]
    units = (np.eye(1, problem.width + 1, place) for place in places.tolist())
    responses = np.vstack([inverse(unit) for unit in units])
    down, up = ((end - point.coef[0])[places] for end in penalty.bounds)

    # A multiplier m costs m * up if it is positive and m * down if it is negative. An open side forbids its sign.
    near, far = np.where(down > -np.inf, down, up), np.where(up < np.inf, up, down)
    signs = Bounds(np.where(down > -np.inf, -np.inf, 0.0), np.where(up < np.inf, np.inf, 0.0))
    hessian = (responses[:, places] + responses[:, places].T) / 2
    kink = Penalty((far - near) / 2, np.zeros(len(places)), signs)
    dual = Quadratic(known, (far + near) / 2 - step[0, places], hessian.diagonal().copy(), kink, _RTOL)
    multipliers = problem.X.minimise(dual, hessian, _SWEEPS).w
    step[0] -= (multipliers - known) @ responses
    step[0, places] = np.where(multipliers > 0, up, np.where(multipliers < 0, down, np.clip(step[0, places], down, up)))
    return step
