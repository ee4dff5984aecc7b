"""The findings on a solve. Its unpenalised columns may have no finite optimum, or no single one."""

from dataclasses import dataclass, replace

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.buffers import contiguous
from gramstep.core.collective import summed
from gramstep.core.result import Result
from gramstep.fitting.diagnosis.aliasing import dependences, shortest
from gramstep.fitting.diagnosis.edges import rows_on_edge
from gramstep.fitting.diagnosis.separation import separating_columns
from gramstep.fitting.solve import Solution, without_shared_part
from gramstep.objective.families import LOGISTIC
from gramstep.objective.penalties import Penalty
from gramstep.problem.design import SUBSAMPLE, Design
from gramstep.problem.objective import Objective
from gramstep.solvers.costs import NEGLIGIBLE_COST, Costs
from gramstep.solvers.driver import Stopping, inner_solve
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
    on_edge: int = 0
    """Rows whose fitted mean is at an end of its range."""
    overdispersed: bool = True
    """False if an estimated theta is infinite."""


def diagnosed(problem: Objective, solution: Solution, tol: float) -> tuple[Solution, Findings]:
    """Of equally good coefficients, an exact solver's become the shortest. A separated fit has not converged."""
    mean, overdispersed = problem.totals.mean, not (problem.family.estimates_theta and solution.theta == np.inf)
    problem = problem.with_theta(solution.theta)
    if len(mean) == 1 and mean[0] in problem.family.unattained_targets and problem.free_intercept:
        findings = Findings([problem.width], [])  # whatever the penalty
    else:
        solution, findings = _of_unpenalised(problem, solution, tol)
        on_edge = rows_on_edge(problem, solution.coef, solution.result.gap)
        findings = replace(findings, on_edge=on_edge, overdispersed=overdispersed)
    converged = solution.result.converged and not findings.separating
    return replace(solution, result=replace(solution.result, converged=converged)), findings


def _of_unpenalised(problem: Objective, solution: Solution, tol: float) -> tuple[Solution, Findings]:
    """The other columns are held where they are."""
    penalty, result = problem.penalty, solution.result
    free = np.flatnonzero(penalty.free[:-1])
    if not len(free := free[~penalty.at(free).on_bound(solution.coef[:, free]).any(axis=0)]):
        return solution, Findings([], [])
    view = problem.centred()
    coef, places = view.from_raw(solution.coef), np.append(free, problem.width)
    if _sample_is_regular(view, coef, free):
        return solution, Findings([], [])
    part = _unbounded(view, coef, free)
    separating, (null_space, aliased) = _separating(view, part, coef, free, result), dependences(part)
    if null_space.size and result.gap is not None:
        own = _own(view, coef, free)
        coef[:, places] = shortest(part, own, null_space, tol) + (coef[:, places] - own)
        if (penalty.projected(coef) == coef).all():
            solution = replace(solution, coef=without_shared_part(problem, view.agreed(view.raw(coef))))
    rows = int(summed(problem.comm, np.count_nonzero(problem.targets.weights))[0])
    too_few = len(free) == problem.width and rows < np.count_nonzero(problem.design.counts)
    return solution, Findings(separating, places[aliased].tolist(), rows if too_few else None)


def _unbounded(problem: Objective, coef: Array, columns: Array) -> Objective:
    """In these unpenalised columns alone."""
    part = problem.holding(coef, columns)
    return replace(part, penalty=Penalty(*np.zeros((2, len(columns) + 1))))


def _sample_is_regular(view: Objective, coef: Array, free: Array) -> bool:
    if view.design.rows <= SUBSAMPLE * _ROWS_AN_UNKNOWN * len(coef) * (len(free) + 1):
        return False
    if (inner := _inner_rows(view)) is not None and _has_full_rank(_unbounded(inner, coef, free)):
        return True
    if not (some := view.on(*view.design.subsample(SUBSAMPLE))).totals.weight:
        return False
    some, own = _unbounded(some, coef, free), _own(view, coef, free)
    return _has_full_rank(some) and not separating_columns(some, _polished(some, own, _FREE_STEPS))


def _inner_rows(view: Objective) -> Objective | None:
    """Some rows whose targets a finite margin fits, such as counts above 0. A separating direction moves none."""
    ends, targets = view.family.unattained_targets, view.targets
    if not ends or view.family is LOGISTIC or view.loss.outputs > 1:
        return None
    rows = np.flatnonzero((targets.y > 0) & (targets.y < (1 if 1 in ends else np.inf)))
    rows = contiguous(rows[:: 1 + len(rows) * SUBSAMPLE // max(len(targets.y), 1)])
    inner = view.on(Design.of(view.X.select(rows), view.comm), rows)
    return inner if inner.totals.weight else None


def _has_full_rank(problem: Objective) -> bool:
    filled = problem.hessian_border(problem.targets.weights[None])[0][:, :-1].all()
    return bool(filled) and not dependences(problem)[1]


def _own(view: Objective, coef: Array, columns: Array) -> Array:
    """The coefficients of `_unbounded`."""
    return np.column_stack([coef[:, columns], coef[:, -1] * view.free_intercept])


def _separating(view: Objective, part: Objective, coef: Array, free: Array, result: Result) -> list[int]:
    """`part` has the `free` columns. A weight that is heading for a bound cannot grow without end."""
    if (bounds := view.penalty.bounds) is not None:
        free = free[np.isinf(np.where(coef > 0, bounds.high, bounds.low)[:, free]).all(axis=0)]
        if not len(free):
            return []
        part = _unbounded(view, coef, free) if len(free) < part.width else part
    near = _own(view, coef, free)
    if result.gap is None or (result.converged and result.gap > _NEAR):
        steps = max(_FREE_STEPS * (Costs(view).one_pass < NEGLIGIBLE_COST), _STEPS_A_STEP * len(result.history))
        near = _polished(part, near, steps)
    return np.append(free, view.width)[separating_columns(part, near)].tolist()


def _polished(problem: Objective, coef: Array, steps: int) -> Array:
    return inner_solve(Newton(problem), coef, Stopping(_NEAR, steps))[0] if problem.family.unattained_targets else coef
