"""The findings on a solve with no penalty, which may have no finite optimum, or no single one."""

from dataclasses import dataclass, replace

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.fitting.diagnosis.aliasing import dependences, shortest
from gramstep.fitting.diagnosis.separation import separating_columns
from gramstep.fitting.solve import Solution, without_shared_part
from gramstep.problem.design import SUBSAMPLE
from gramstep.problem.objective import Objective
from gramstep.solvers.costs import NEGLIGIBLE_COST, Costs
from gramstep.solvers.driver import Stopping, solve
from gramstep.solvers.newton.solver import Newton

_ROWS_AN_UNKNOWN = 50  # of a subsample that is worth trying first: what is regular there is so in all rows
_NEAR = 1e-6  # a gap at which the coefficients that have a limit no longer move a margin
_FREE_STEPS, _STEPS_A_STEP = 60, 2  # towards that gap: where passes cost nothing, and else for each step of the fit


@dataclass(frozen=True)
class Findings:
    """Columns go by their position in the design, and the intercept is last."""

    separating: list[int]
    aliased: list[int]
    rows: int | None = None
    """Those that have any weight, if they are fewer than the unknowns."""


def diagnosed(problem: Objective, solution: Solution, tol: float) -> tuple[Solution, Findings]:
    """Of equally good coefficients, an exact solver's become the shortest. A separated fit has not converged."""
    mean, result = problem.totals.mean, solution.result
    at_bound = (
        problem.family.attains_bounds and len(mean) == 1 and mean[0] in ((0, 1) if problem.family.logistic else (0,))
    )
    if at_bound and problem.free_intercept:  # whatever the penalty
        return replace(solution, result=replace(result, converged=False)), Findings([problem.width], [])
    if problem.penalty.has_l1 or problem.penalty.has_l2:
        return solution, Findings([], [])
    view = problem.centred()
    coef = near = view.from_raw(solution.coef)
    if problem.design.rows > SUBSAMPLE * _ROWS_AN_UNKNOWN * coef.size:
        some = view.on(*problem.design.subsample(SUBSAMPLE))
        filled = some.totals.weight and some.hessian_border(some.targets.weights[None])[0][:, :-1].all()
        if filled and not dependences(some)[1] and not separating_columns(some, _polished(some, coef, _FREE_STEPS)):
            return solution, Findings([], [])
    if result.gap is None or (result.converged and result.gap > _NEAR):
        steps = max(_FREE_STEPS * (Costs(view).one_pass < NEGLIGIBLE_COST), _STEPS_A_STEP * len(result.history))
        near = _polished(view, coef, steps)
    separating, (null_space, aliased) = separating_columns(view, near), dependences(view)
    if null_space.size and result.gap is not None:
        coef = view.agreed(view.raw(shortest(view, coef, null_space, tol)))
        solution = replace(solution, coef=without_shared_part(problem, coef))
    rows = int(summed(problem.comm, np.count_nonzero(problem.targets.weights))[0])
    findings = Findings(separating, aliased, rows if rows < np.count_nonzero(problem.design.counts) else None)
    return replace(solution, result=replace(result, converged=result.converged and not separating)), findings


def _polished(problem: Objective, coef: Array, steps: int) -> Array:
    return solve(Newton(problem), coef, Stopping(_NEAR, steps))[0] if problem.family.attains_bounds else coef
