"""Where a path begins: the best model in which every penalised weight is zero, or as near to it as its bounds allow."""

from dataclasses import dataclass, replace

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.errors import DivergenceError
from gramstep.fitting.diagnosis.edges import rows_on_edge
from gramstep.fitting.options import Options
from gramstep.fitting.paths.grid import RIDGE_RATIO
from gramstep.fitting.solve import Start, solve
from gramstep.objective.penalties import Bounds, Penalty
from gramstep.problem.folds import Folds
from gramstep.problem.objective import Objective

_TOL = 1e-11  # the gradient there gives the first penalty, to half as many digits


@dataclass(frozen=True, eq=False)
class Nulls:
    """Of each fold. `coefs` are for the columns as given, and `objectives` leave out the penalty."""

    coefs: Array
    objectives: Array
    steepest: Array
    """For each coefficient, how steeply the loss falls in a direction that its bounds allow."""
    thetas: list[float | None]
    smooth: bool = True
    """Otherwise some rows are on a kink or an edge, and the gradient only suggests where the weights leave zero."""

    @classmethod
    def of(cls, folds: Folds, options: Options, near: Array | None = None) -> "Nulls":
        """`near` is the null model of similar rows."""
        problem, smooth = folds.problem, True
        coefs, thetas = np.array([problem.null_model() for _ in folds.each]), [problem.family.theta] * len(folds)
        if _has_closed_form(problem):
            coefs[..., -1] = [fold.totals.null_intercept * problem.free_intercept for fold in folds.each]
            objectives, gradients, _ = folds.evaluate(coefs, np.arange(len(folds)), np.dtype(np.float64))
        else:
            objectives, gradients = np.empty(len(folds)), np.empty_like(coefs)
            exact = Options(tol=min(_TOL, options.tol), threads=options.threads)
            for at, fold in enumerate(folds.each):
                own = fold.objective(problem, 0.0)
                solution = solve(_pinned(own, problem.penalty), exact, None if near is None else Start(near))
                own = own.with_theta(solution.theta)
                point = own.evaluate(own.from_raw(solution.coef))
                coefs[at], objectives[at], gradients[at], thetas[at] = (
                    solution.coef,
                    point.objective,
                    point.gradient,
                    solution.theta,
                )
                smooth &= problem.loss.smooth and not rows_on_edge(own, solution.coef, _TOL)
        if not (np.isfinite(objectives).all() and np.isfinite(gradients).all()):
            raise DivergenceError(
                "the objective overflows at the start; rescale the largest columns, targets or offsets"
            )
        steepest = np.abs(problem.penalty.times(0.0).steepest(coefs, gradients)).max(axis=1)
        return cls(coefs, np.maximum(objectives, 0.0), steepest, thetas, smooth)

    def tops(self, folds: Folds) -> Array:
        """The least strength that leaves each fold at its null model; under a ridge, nearly so."""
        penalty = folds.problem.penalty
        slopes = (penalty.l1 if penalty.has_l1 else RIDGE_RATIO * penalty.l2) + penalty.l2 * np.abs(self.coefs[0, 0])
        ratios = self.steepest[:, slopes > 0] / slopes[slopes > 0]
        return ratios.max(axis=1, initial=0.0) / [fold.scale for fold in folds.each]


def _has_closed_form(problem: Objective) -> bool:
    """Whether only the intercept is to be found, and the totals have it."""
    family, has_offset = problem.family, problem.targets.offset is not None
    if problem.penalty.free[:-1].any() or problem.null_model()[:, :-1].any() or family.estimates_theta:
        return False
    if family.confined:
        return problem.free_intercept and not has_offset
    return not (problem.free_intercept and problem.loss.softmax and has_offset)


def _pinned(problem: Objective, penalty: Penalty) -> Objective:
    """With bounds that hold each weight that this penalty applies to, and for the columns as given."""
    free, resting = np.append(penalty.free[:-1], True), penalty.projected(np.zeros(problem.width + 1))
    bounds = Bounds(*(np.where(free, end, resting) for end in penalty.bounds or (-np.inf, np.inf)))
    pinned, intercept = replace(problem.penalty, bounds=bounds), problem.fit_intercept and penalty.free_intercept
    return replace(problem, penalty=pinned, fit_intercept=intercept, centre=np.zeros(problem.width))
