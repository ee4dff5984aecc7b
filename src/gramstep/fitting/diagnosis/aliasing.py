"""Columns that depend on each other, so that with no penalty many coefficients fit equally well."""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack, solve_triangular

from gramstep.core.arrays import Array
from gramstep.core.buffers import on_host
from gramstep.fitting.diagnosis.null_space import null_part
from gramstep.objective.families import GAUSSIAN
from gramstep.problem.objective import Objective
from gramstep.solvers.costs import LARGEST_GRAM
from gramstep.solvers.diagonal import reciprocal
from gramstep.solvers.hessian import draw_rows

_ALIASED = 1e-12  # the share of a column's variance that the others leave unexplained
_TAKES_PART = 1e-5  # of a dependence whose largest term is about 1: a smaller term is rounding
_ROWS_A_COLUMN, _SPARE_ROWS, _WORTH_SAMPLING = 20, 2000, 0.25  # a sample that has full rank if the rows do


def dependences(problem: Objective) -> tuple[Array, list[int]]:
    """A basis of the null space, if a Gram matrix can be had, and the columns that take part; the intercept is last."""
    counted, size = (problem.targets.weights > 0).astype(float), problem.width + 1
    if size > LARGEST_GRAM // 2:
        scalar = replace(problem, family=GAUSSIAN)
        lengths = np.sqrt(scalar.hessian_border(counted[None])[0])
        part = null_part(scalar, counted[None], np.random.default_rng(0).normal(size=size) * reciprocal(lengths))
        return np.zeros((size, 0)), np.flatnonzero(
            np.abs(problem.agreed(problem.raw(part))) * lengths > _TAKES_PART
        ).tolist()
    sampled = (_ROWS_A_COLUMN * size + _SPARE_ROWS) / problem.design.rows
    for fraction in (sampled, 1.0) if sampled < _WORTH_SAMPLING else (1.0,):  # a sample can show only independence
        rows, chances = draw_rows(problem, counted, fraction)
        (gram,) = on_host(problem.grams(rows, [1 / chances], np.dtype(np.float64)))
        null_space, involved = problem.agreed(_of_gram(problem, gram))
        if not involved:
            break
    return null_space, involved


def shortest(problem: Objective, coef: Array, null_space: Array, tol: float) -> Array:
    """Of the coefficients that fit as well as these."""
    short = problem.agreed(coef - (null_space @ np.linalg.lstsq(null_space[:-1], coef[:, :-1].T)[0]).T)
    before, after = problem.evaluate(coef).objective, problem.evaluate(short).objective
    return short if problem.relative(after - before, before) <= tol else coef


def _of_gram(problem: Objective, gram: Array) -> tuple[Array, list[int]]:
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
    return null_space, sorted(map(int, involved | set(np.flatnonzero(parts.max(axis=0, initial=0) > _TAKES_PART))))
