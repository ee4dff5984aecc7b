"""Least squares with no penalty. Of the coefficients that fit equally well, the answer is the shortest."""

from functools import partial

import numpy as np

from gramstep.core.arrays import Array
from gramstep.fitting.diagnosis.unpenalised import Findings, diagnosed
from gramstep.fitting.job import Job
from gramstep.fitting.least_squares.regression import Regression
from gramstep.fitting.messages import Messages
from gramstep.fitting.solve import solve
from gramstep.model.model import Model
from gramstep.problem.objective import Objective
from gramstep.solvers.diagonal import reciprocal
from gramstep.solvers.newton.conjugate_gradients import conjugate_gradients

_FEW_COLUMNS = 500  # up to which a basis of the null space costs less than an iteration does
_ITERATIONS = 5000  # enough for categories whose levels' counts span six decades
_STATIONARY = 1e-14  # of the null model's objective: what all the columns could still gain, each on its own
_WHY_CG = "many sparse columns, and unscaled steps end at the shortest answer"


def of_dense(regression: Regression, cutoff: float) -> tuple[list[Model], int, Array]:
    """With the rank and the singular values. Those up to `cutoff` times the largest count as zero."""
    with regression.job.running():
        spectrum = regression.spectrum.sharpened(0.0)
        rank = spectrum.rank(cutoff)
        return regression.in_closed_form(spectrum, np.zeros(len(regression.y)), rank), rank, spectrum.singular


def of_sparse(regression: Regression) -> list[Model]:
    with regression.job.running():
        return [_of_target(regression, regression.of_target(at)) for at in range(len(regression.y))]


def _of_target(regression: Regression, job: Job) -> Model:
    """Aliased columns draw a warning only where the answer may not be the shortest."""
    problem, tol = regression.objective(job), job.options.tol
    is_narrow = problem.width <= _FEW_COLUMNS
    if not (is_narrow or job.shard.schema) and (found := _in_the_rows_span(problem)):
        return regression.model(job, found[0], regression.result(found[1], None, "cg", _WHY_CG))
    solution, findings = diagnosed(problem, solve(problem, job.options, None, regression.observer), tol)
    findings = Findings([], []) if is_narrow else findings
    Messages(job.shard.schema, problem.design.columns).of_solve(solution.result, findings, tol, False)
    return regression.model(job, solution.coef, solution.result)


def _in_the_rows_span(problem: Objective) -> tuple[Array, float] | None:
    """The coefficients and their objective. None if any gradient is left beside its own column's size."""
    view, weights = problem.centred(), problem.targets.weights[None]
    diagonal, border = view.hessian_border(weights)
    null, centring = view.first_point(None), partial(_centring, view, border[0, :-1])
    point = view.evaluate(null.coef - conjugate_gradients(view, weights, centring, null.gradient, _ITERATIONS)[0])
    if not view.inner(point.gradient, point.gradient * reciprocal(diagonal)) <= _STATIONARY * null.objective:
        return None
    return view.agreed(view.raw(point.coef)), point.objective


def _centring(problem: Objective, means: Array, gradient: Array) -> Array:
    """A preconditioner that eliminates the intercept. It scales no column, so its steps are sums of centred rows."""
    weights = gradient[:, :-1] - gradient[:, -1:] * means
    intercept = (gradient[:, -1] - weights @ means) * problem.fit_intercept
    return problem.agreed(np.column_stack([weights, intercept]))
