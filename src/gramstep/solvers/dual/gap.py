"""The duality gap of a ridge-penalised objective on one rank.

Each dual is the slope, negated, of a tangent to its row's loss. The tangents and the ridge together lie below F, and
have a minimum only if the weighted duals sum to zero wherever the intercept is free.
"""

from typing import NamedTuple

import numpy as np

from gramstep.core.arrays import Array
from gramstep.problem.objective import Objective
from gramstep.solvers.newton.preconditioners import reciprocal

_SHIFTS, _GROWTH = 40, 4  # tries at a shift of the tangents that turns the sum's sign, each this much longer


class DualPoint(NamedTuple):
    """The tangents sum to `height - duals @ margins`. `moved` bounds how far X' duals is from the solver's own."""

    duals: Array
    height: float
    moved: float


def dual_point(problem: Objective, duals: Array, tangents: Array) -> DualPoint:
    """A feasible one. Where the sum is off, it is mixed with that of tangents shifted until it is off the other way."""
    X, weighted = problem.X, problem.targets.weights * duals
    loss, _, curvature = X.derivatives(problem.loss, problem.targets, tangents[None])
    own, imbalance = DualPoint(weighted, loss + weighted @ tangents, 0.0), weighted.sum()
    if not (problem.free_intercept and imbalance):
        return own
    shift = np.clip(2 * imbalance / (curvature.sum() or 1e-300), -1, 1)
    for _ in range(_SHIFTS):
        loss, (slopes,), _ = X.derivatives(problem.loss, problem.targets, tangents[None] + shift)
        if (opposite := slopes.sum()) * imbalance >= 0:
            share = imbalance / (imbalance + opposite)
            change, height = -share * (slopes + weighted), loss - slopes @ tangents - opposite * shift
            moved = np.sqrt(np.abs(change) @ problem.design.squared_norms * np.abs(change).sum())
            return DualPoint(weighted + change, own.height + share * (height - own.height), moved)
        shift *= _GROWTH
    return own._replace(height=-np.inf)


def duality_gap(
    problem: Objective, coef: Array, margins: Array, loss: float, point: DualPoint, tol: float, recompute: bool
) -> float:
    """Relative. Unless `recompute`, `coef` is taken to be what the solver's duals give, which may save a pass."""
    weight, ridge, objective = problem.totals.weight, problem.penalty.l2, problem.objective(loss, coef)
    above = max(loss - point.height + point.duals @ margins, 0.0) / weight
    gap = above + (point.moved / weight) ** 2 / (2 * ridge[:-1].min())
    if problem.relative(above, objective) <= tol and (recompute or problem.relative(gap, objective) > tol):
        gradient = ridge * coef - problem.X.transposed(point.duals[None]) / weight
        gradient[:, -1] *= problem.fit_intercept
        gap = above + np.sum(gradient**2 * reciprocal(ridge)) / 2
    return problem.relative(gap if gap < objective else objective, objective)
