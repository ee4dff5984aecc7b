"""Least squares with no penalty. Of the coefficients that fit equally well, the answer is the shortest."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.fitting.diagnosis.null_space import conjugate_gradients
from gramstep.fitting.diagnosis.unpenalised import Findings, diagnosed
from gramstep.fitting.least_squares.regression import Regression
from gramstep.fitting.messages import Messages
from gramstep.fitting.solve import Solution, solve
from gramstep.model.model import Model
from gramstep.problem.objective import Objective

_FEW_COLUMNS = 500  # up to which a basis of the null space costs less than an iteration does
_ITERATIONS = 5000  # enough for categories whose levels' counts span six decades
_AS_GOOD = 1e-10  # of the null model's objective


def of_dense(regression: Regression, cutoff: float) -> tuple[list[Model], int, Array]:
    """With the rank and the singular values. Those up to `cutoff` times the largest count as zero."""
    with regression.job.running():
        spectrum = regression.spectrum.sharpened(0.0)
        rank = spectrum.rank(cutoff)
        return regression.in_closed_form(spectrum, np.zeros(len(regression.y)), rank), rank, spectrum.singular


def of_sparse(regression: Regression) -> list[Model]:
    models = []
    with regression.job.running():
        for job in map(regression.of_target, range(len(regression.y))):
            problem, tol = regression.objective(job), job.options.tol
            solution, findings = solve(problem, job.options), Findings([], [])
            if problem.width <= _FEW_COLUMNS:
                solution = diagnosed(problem, solution, tol)[0]
            elif (shortest := _in_the_rows_span(problem, solution)) is not None:
                solution = shortest
            else:
                solution, findings = diagnosed(problem, solution, tol)
            Messages(job.shard.schema, problem.design.columns).of_solve(solution.result, findings, tol, False)
            models.append(regression.model(job, solution.coef, solution.result))
    return models


@dataclass(frozen=True, eq=False)
class _Centring:
    """A preconditioner that eliminates the intercept. It scales no column, so its steps are sums of centred rows."""

    means: Array

    def solve(self, problem: Objective, gradient: Array) -> Array:
        weights = gradient[:, :-1] - gradient[:, -1:] * self.means
        intercept = (gradient[:, -1] - weights @ self.means) * problem.fit_intercept
        return problem.agreed(np.column_stack([weights, intercept]))


def _in_the_rows_span(problem: Objective, solution: Solution) -> Solution | None:
    """None if the iteration does not come to fit as well."""
    view, weights = problem.centred(), problem.targets.weights[None]
    centring: Any = _Centring(view.means(view.X.transposed(weights))[0, :-1] * view.fit_intercept)
    null = view.evaluate(view.null_model())
    coef = null.coef - conjugate_gradients(view, weights, centring, null.gradient, _ITERATIONS)[0]
    if not view.evaluate(coef).objective - solution.result.objective <= _AS_GOOD * null.objective:
        return None
    return replace(solution, coef=view.agreed(view.raw(coef)))
