"""Where a path begins: the best model in which every penalised weight is zero, or as near to it as its bounds allow."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.errors import DivergenceError, InputError
from gramstep.fitting.diagnosis.edges import rows_on_edge
from gramstep.fitting.options import Options
from gramstep.fitting.paths.grid import RIDGE_RATIO
from gramstep.fitting.solve import Solution, Start, solve
from gramstep.objective.penalties import Bounds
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
            for at, (fold, solution) in enumerate(zip(folds.each, _solved(folds, options, near), strict=True)):
                own = fold.objective(problem, 0.0).with_theta(solution.theta)
                point, coefs[at], thetas[at] = own.evaluate(own.from_raw(solution.coef)), solution.coef, solution.theta
                objectives[at], gradients[at] = point.objective, point.gradient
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


def _solved(folds: Folds, options: Options, near: Array | None) -> Iterator[Solution]:
    """On the unpenalised columns alone. An objective needs a column, so with none the first stays, held by bounds."""
    problem = folds.problem.uncentred()
    resting, free = problem.penalty.projected(np.zeros_like(problem.null_model())), problem.penalty.free[:-1]
    places = np.append(np.flatnonzero(free) if free.any() else 0, -1)
    part = problem.holding(resting, places[:-1])
    if not free.any():
        held = Bounds(*(np.array([resting[0, 0], end]) for end in (-np.inf, np.inf)))
        part = replace(part, penalty=replace(part.penalty, bounds=held))
    start: Start | Solution | None = None if near is None else Start(near[:, places])
    for fold in folds.each:
        exact = Options(tol=min(_TOL, options.tol) if fold.counts is None else options.tol, threads=options.threads)
        try:
            start = solve(fold.objective(part, 0.0), exact, start)
        except InputError as error:
            raise InputError(f"a path begins where every penalised weight is zero, and there {error}") from None
        coef = resting.copy()
        coef[:, places] = start.coef
        yield replace(start, coef=coef)
