"""The duality gap of a ridge-penalised objective.

Each dual is the slope, negated, of a tangent to its row's loss. The tangents and the ridge together lie below F, and
have a minimum only if the weighted duals sum to zero wherever the intercept is free.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gramstep.core.arrays import Array, inner
from gramstep.core.collective import summed
from gramstep.objective.families import GAUSSIAN
from gramstep.objective.softmax import summed_hessian
from gramstep.problem.objective import Objective
from gramstep.solvers.diagonal import reciprocal

_SHIFTS, _GROWTH = 40, 4  # tries at a shift of the tangents that turns the sum's sign, each this much longer
_BALANCED = 1e-15  # of the total weight: a sum of duals below it is rounding


class DualPoint(NamedTuple):
    """The tangents of this rank's rows sum to `height - inner(duals, margins)`.

    `moved` bounds how far X' duals is from ridge * w, in the metric of the inverse ridge, both summed over the rows.
    """

    duals: Array
    height: float
    moved: float


def dual_point(problem: Objective, duals: Array, tangents: Array) -> DualPoint:
    """A feasible one."""
    weighted = duals if problem.targets.weight is None else problem.targets.weight * duals
    loss, _, curvature = problem.X.derivatives(problem.loss, problem.targets, tangents)
    own = DualPoint(weighted, loss + inner(weighted, tangents), 0.0)
    if not (problem.free_intercept and (imbalance := summed(problem.comm, weighted.sum(axis=1))[0]).any()):
        return own
    feasible = (_mixed if len(duals) == 1 else _shifted)(problem, own, imbalance, tangents, curvature)
    if feasible is None:
        return own._replace(height=-np.inf)
    change = np.abs(feasible.duals - weighted)
    lengths, sizes = summed(problem.comm, change @ problem.design.squared_norms, change.sum(axis=1))
    moved = (lengths * sizes).sum() / problem.totals.weight
    return feasible._replace(moved=np.sqrt(moved / problem.penalty.l2[:-1].min()))


def _mixed(problem: Objective, own: DualPoint, sums: Array, tangents: Array, curvature: Array) -> DualPoint | None:
    """With the duals of tangents that are shifted until their sum is off the other way."""
    (imbalance,) = sums
    farthest = np.inf if problem.family is GAUSSIAN else 1.0  # its margins have the targets' scale
    shift = np.clip(2 * imbalance / (summed(problem.comm, curvature.sum())[0] or 1e-300), -farthest, farthest)
    for _ in range(_SHIFTS):
        loss, slopes, _ = problem.X.derivatives(problem.loss, problem.targets, tangents + shift)
        if (opposite := summed(problem.comm, mine := slopes.sum())[0]) * imbalance >= 0:
            share, height = imbalance / (imbalance + opposite), loss - inner(slopes, tangents) - mine * shift
            return DualPoint(own.duals - share * (slopes + own.duals), own.height + share * (height - own.height), 0.0)
        shift *= _GROWTH
    return None


def _shifted(
    problem: Objective, own: DualPoint, imbalance: Array, tangents: Array, curvature: Array
) -> DualPoint | None:
    """Under softmax, by Newton's method on a shift of each class's tangents."""
    for _ in range(_SHIFTS):
        shift = np.linalg.lstsq(summed(problem.comm, summed_hessian(curvature))[0], imbalance)[0]
        tangents = tangents + (shift / max(1.0, np.abs(shift).max()))[:, None]
        loss, slopes, curvature = problem.X.derivatives(problem.loss, problem.targets, tangents)
        (imbalance,) = summed(problem.comm, -slopes.sum(axis=1))
        if np.abs(imbalance).max() <= _BALANCED * problem.totals.weight:
            return DualPoint(-slopes, loss - inner(slopes, tangents), 0.0)
    return None


def duality_gap(
    problem: Objective,
    coef: Array,
    margins: Array,
    loss: float,
    point: DualPoint,
    tol: float,
    recompute: bool,
    products: Callable[[Array], Array],
) -> tuple[float, float]:
    """The objective, and the relative gap. Unless `recompute`, `point.moved` is trusted, which may save a pass.

    `products` gives X' duals over all ranks.
    """
    loss, above = map(float, summed(problem.comm, loss, loss - point.height + inner(point.duals, margins)))
    weight, ridge, objective = problem.totals.weight, problem.penalty.l2, problem.objective(loss, coef)
    above = max(above, 0.0) / weight
    gap = above + point.moved**2 / (2 * weight)
    if problem.relative(above, objective) <= tol and (recompute or problem.relative(gap, objective) > tol):
        gradient = ridge * coef - products(point.duals) / weight
        gradient[:, -1] *= problem.fit_intercept
        gap = above + np.sum(gradient**2 * reciprocal(ridge)) / 2
    return objective, problem.relative(gap if gap < objective else objective, objective)
