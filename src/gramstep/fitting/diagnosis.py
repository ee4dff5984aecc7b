"""Why a model without a penalty may have no single finite optimum."""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.problem.objective import Objective, Point
from gramstep.solvers.costs import LARGEST_GRAM
from gramstep.solvers.newton.preconditioners import factored_hessian
from gramstep.solvers.newton.selection import draw_rows

_ALIASED = 1e-12  # the share of a column's variance that the others leave unexplained
_DOUBLE = np.dtype(np.float64)


def _gram_is_affordable(problem: Objective) -> bool:
    return problem.loss.outputs * (problem.width + 1) <= LARGEST_GRAM // 2


def without_aliasing(problem: Objective, coef: Array, tol: float) -> tuple[Array, list[int]]:
    """Of the coefficients that fit equally well, the shortest; and the columns that take part in a linear dependence.

    The intercept is the last column. A dependence may be exact or within rounding.
    """
    if not _gram_is_affordable(problem):
        return coef, []
    weights = problem.targets.weights
    sampled = 20 * (problem.width + 100) / problem.design.rows
    for fraction in (sampled, 1.0) if sampled < 0.25 else (1.0,):  # a sample can show independence, but not dependence
        rows, chances = draw_rows(problem, weights, fraction)
        null_space, involved = _dependences(problem, problem.grams(rows, [weights[rows] / chances], _DOUBLE)[0])
        if not involved:
            return coef, []
    shortest = coef - (null_space @ np.linalg.lstsq(null_space[:-1], coef[:, :-1].T)[0]).T
    before, after = problem.evaluate(coef).objective, problem.evaluate(shortest).objective
    return shortest if problem.relative(after - before, before) <= tol else coef, involved


def _dependences(problem: Objective, gram: Array) -> tuple[Array, list[int]]:
    diagonal = gram.diagonal()
    movable = problem.varying(diagonal[None])[0]
    constant = np.flatnonzero(~movable[:-1] & (problem.centre != 0))  # a column of zeros does no harm
    kept, involved = np.flatnonzero(movable), {*constant, problem.width} if len(constant) else set()
    if not len(kept):
        return np.zeros((len(gram), 0)), []
    scale = 1 / np.sqrt(diagonal[kept])
    factor, order, rank, _ = lapack.dpstrf((gram[np.ix_(kept, kept)] * scale * scale[:, None]).T, tol=_ALIASED)
    combinations = np.vstack([solve_triangular(factor[:rank, :rank], factor[:rank, rank:]), -np.eye(len(kept) - rank)])
    null_space = np.zeros((len(gram), len(kept) - rank))
    null_space[kept[order - 1]] = combinations * scale[order - 1, None]
    # Centring hides the intercept's part, so look at it in the raw columns.
    parts = np.abs(problem.raw(null_space.T)) * np.sqrt(diagonal)
    return null_space, sorted(map(int, involved | set(np.flatnonzero(parts.max(axis=0, initial=0) > 1e-5))))


def is_separated(problem: Objective, coef: Array) -> bool:
    """Whether the loss keeps falling as some weights grow without end."""
    if not problem.family.attains_bounds:
        return False
    point = problem.evaluate(coef)
    curvature, weights = problem.curvature(point), problem.targets.weights
    (certain,) = summed(problem.comm, (curvature < 1e-4 * problem.typical_curvature * weights).any())
    if not certain:
        return False
    if _falls_along(problem, point, coef):
        return True
    if not _gram_is_affordable(problem):
        return False
    rows = np.flatnonzero(weights)
    hessian = factored_hessian(problem, curvature, rows, np.ones(len(rows)), _DOUBLE, coupled=True)
    # One step settles the weights that have an optimum, so that the next moves only those that have none.
    point = problem.evaluate(coef - hessian.solve(point.gradient))
    return point.finite and _falls_along(problem, point, -20 * hessian.solve(point.gradient))


def _falls_along(problem: Objective, point: Point, step: Array) -> bool:
    far = problem.evaluate(point.coef + step)
    moves = np.abs(problem.X.on_host(far.margins - point.margins)) * (problem.targets.weights > 0)
    (moved_far,) = summed(problem.comm, (moves > 1).any())
    rounding = 1e-14 * problem.magnitude(point.objective)
    return bool(moved_far) and far.objective <= point.objective + rounding
