"""Whether the loss keeps falling as some coefficients grow without end, and which those are.

Near the infimum, the rows that can be fitted perfectly either have no curvature left or lose it with each Newton step.
A direction that separates moves only them, so it lies in the null space of the others.

Sources: Albert and Anderson, Biometrika 1984; Correia, Guimarães and Zylkin, arXiv 1903.01633.
"""

from functools import partial

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.fitting.diagnosis.null_space import null_part
from gramstep.problem.objective import Objective, Point
from gramstep.solvers.diagonal import reciprocal
from gramstep.solvers.newton.conjugate_gradients import conjugate_gradients
from gramstep.solvers.newton.preconditioners import Cholesky
from gramstep.solvers.newton.selection import Selector
from gramstep.solvers.verification import collapsing_rows

_CERTAIN = 1e-4  # of the null model's curvature: a row below it is as good as fitted
_STEPS = 20  # Newton steps at once: a direction that has a minimum is then far past it
_ROUNDING = 1e-13  # of F's terms
_CAUSE = 0.1  # of the largest effect on a margin: a column with less is not named


def separating_columns(problem: Objective, coef: Array) -> list[int]:
    """Largest effect first; the intercept is the last column. `coef` must be near the infimum."""
    if not problem.family.unattained_targets:
        return []
    point, weights = problem.evaluate(coef), problem.targets.weights
    curvature = problem.curvature(point)
    hessian = Selector(problem).build(curvature, 0.0)
    if isinstance(hessian.matrix, Cholesky) and not hessian.exact and not hessian.matrix.scales[:, :-1].all():
        # A sample misses the rows with little curvature.
        hessian = Selector(problem).build(curvature, 0.0, careful=True)
    if hessian.accurate:
        step = hessian.solve(problem, -point.gradient)
    else:
        step = conjugate_gradients(problem, curvature, partial(hessian.solve, problem), -point.gradient)[0]
    slope = problem.X.derivatives(problem.loss, problem.targets, problem.margins(point))[1]
    fitted = np.maximum(curvature, np.abs(slope)) <= _CERTAIN * problem.typical_curvature * weights
    if (collapsing := collapsing_rows(problem, point, step)) is not None:
        fitted |= collapsing
    if not summed(problem.comm, (fitted & (weights > 0)).any())[0]:
        return []
    for candidate in (coef, _STEPS * step):
        direction = null_part(problem, (~fitted).astype(float), candidate)
        if direction.any() and _falls_along(problem, point, direction):
            return problem.agreed(_causes(problem, direction))
    return []


def _falls_along(problem: Objective, point: Point, step: Array) -> bool:
    far = problem.evaluate(point.coef + step)
    moves = np.abs(far.margins - point.margins)
    (moved_far,) = summed(
        problem.comm,
        (
            (moves > problem.agreed(problem.family.margin_unit(problem.totals.mean))) & (problem.targets.weights > 0)
        ).any(),
    )
    return bool(moved_far) and far.objective <= point.objective + _ROUNDING * problem.magnitude(point.objective)


def _causes(problem: Objective, direction: Array) -> list[int]:
    (moments,) = summed(problem.comm, problem.X.moments((problem.targets.weights > 0).astype(float), problem.centre))
    sizes = np.sqrt(moments[2] * reciprocal(moments[1]))  # of the entries that matter: about 1 for a level's column
    effects = np.abs(direction[:, :-1]).max(axis=0) * sizes
    order = np.argsort(-effects, kind="stable")
    moves_all = np.abs(problem.raw(direction)[:, -1]).max() > _CAUSE * effects.max()
    return order[effects[order] > _CAUSE * effects.max()].tolist() + [problem.width] * bool(moves_all)
