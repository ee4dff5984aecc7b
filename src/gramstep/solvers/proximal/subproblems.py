"""Four ways to minimise proximal Newton's quadratic model, and the choice among them.

by Gram matrix   few columns            one AllReduce of m^2 words; indifferent to conditioning
by levels        many, of one category  the same, once the levels are eliminated
by columns       many, on one rank      coordinate descent through the data
by products      many, on several       accelerated proximal gradient; one AllReduce of m words an iteration
"""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from gramstep.backends.protocols import Columns, CoordinateMatrix, Quadratic
from gramstep.core.arrays import Array
from gramstep.core.buffers import on_host
from gramstep.objective.softmax import own_curvature
from gramstep.problem.objective import Objective
from gramstep.solvers.costs import LARGEST_GRAM, NEGLIGIBLE_COST, Costs
from gramstep.solvers.diagonal import CANCELLATION
from gramstep.solvers.hessian import lower_hessian, symmetric
from gramstep.solvers.proximal.levels import by_levels, levels_cost

_PASSES_BY_COLUMNS, _PASSES_BY_PRODUCTS = 8, 100  # what each way takes, roughly
_PASSES_BY_LEVELS = 60  # that it may cost: levels beside other columns are slow to iterate on
_REMAINDER = 10  # what an iteration may have left to gain, in units of the gain at which it stopped
SWEEPS, GRAM_RTOL = 20, 1e-6  # by Gram matrix; sweeps are cheap there, so the model is solved closely
_MOST_PRODUCTS, _FEWEST_PRODUCTS = 2000, 8  # momentum needs a few iterations before its gains mean anything
_RELAXATION = 0.95  # of the Lipschitz estimate at each iteration, so that one hard direction does not slow the rest


class Solved(NamedTuple):
    minimiser: Array
    remainder: float
    """What may be left to gain, by a way that stops once its gains are negligible."""
    cost: float
    """What it cost to do without a Gram matrix."""


def solve_model(
    problem: Objective, model: Quadratic, columns: Array, curvature: Array, border: Array, iterative_cost: float
) -> Solved:
    """`columns` ends with the intercept, and `border` is the intercept's row of the Hessian.

    `iterative_cost` is about what doing without a Gram matrix has cost a step.
    """
    costs = Costs(problem)
    local = is_local(problem)
    limit = max(
        NEGLIGIBLE_COST, iterative_cost, costs.one_pass * (_PASSES_BY_COLUMNS if local else _PASSES_BY_PRODUCTS)
    )
    whole, eliminated = gram_cost(costs, columns, model), levels_cost(problem, costs, columns)
    if eliminated <= (limit_by_levels := max(limit, _PASSES_BY_LEVELS * costs.one_pass)):
        if whole > max(eliminated, NEGLIGIBLE_COST):
            return Solved(*by_levels(_part(problem, columns), replace(model, rtol=GRAM_RTOL), curvature), 0.0)
        limit = limit_by_levels
    if whole <= limit:
        return Solved(*by_gram(problem, model, columns, curvature), 0.0)
    if local:
        w, entries = by_columns(problem, model, columns, curvature, border)
        return Solved(w, _REMAINDER * model.atol, 2 * entries * costs.entry)
    w, products = _by_products(_part(problem, columns), model, curvature)
    return Solved(w, _REMAINDER * model.atol, 2 * products * costs.one_pass)


def gram_cost(costs: Costs, columns: Array, model: Quadratic) -> float:
    if len(model.start) > LARGEST_GRAM // 2:
        return np.inf
    return costs.newton_step(len(columns)) + costs.host_factor(len(model.start))


def _part(problem: Objective, columns: Array) -> Objective:
    return problem if len(columns) > problem.width else problem.restricted(columns[:-1])


def is_local(problem: Objective) -> bool:
    return problem.comm.size == 1 and isinstance(problem.X, CoordinateMatrix)


def transposed_of(problem: Objective) -> Columns:
    X = cast(CoordinateMatrix, problem.X)
    return problem.design.kept("transposed", lambda: X.by_columns(problem.centre), problem.centre)


def border_by_columns(problem: Objective, curvature: Array, columns: Array) -> tuple[Objective, Array, Array] | None:
    """`Objective.centred_border` for these columns alone, if they can be read apart and need no other centre."""
    if not is_local(problem):
        return None
    diagonal, border = np.zeros((2, len(curvature), problem.width + 1))
    for k, weights in enumerate(own_curvature(curvature) / problem.totals.weight):
        border[k, columns], diagonal[k, columns] = transposed_of(problem).sums(columns, weights, weights)[:2]
    border *= problem.fit_intercept
    return (problem, diagonal, border) if problem.recentred(diagonal, border) is problem else None


def by_columns(
    problem: Objective, model: Quadratic, columns: Array, curvature: Array, border: Array
) -> tuple[Array, int]:
    """The minimiser, and about how many entries were read."""
    transposed, curvature = transposed_of(problem), curvature / problem.totals.weight
    if not (problem.free_intercept and len(curvature) == 1 and border[-1] > 0):
        return transposed.descend(model, columns, curvature, np.zeros(len(border)))
    # Eliminate the intercept, which would otherwise be correlated with every column.
    means, shift = border / np.sqrt(border[-1]), model.gradient[-1] / border[-1]
    diagonal = model.diagonal - means**2
    diagonal[diagonal <= CANCELLATION * model.diagonal] = 0.0
    reduced = replace(model, gradient=model.gradient - shift * border, diagonal=diagonal)
    w, entries = transposed.descend(reduced, columns, curvature, means)
    w[-1] -= shift + border @ (w - model.start) / border[-1]
    return w, entries


def by_gram(problem: Objective, model: Quadratic, columns: Array, curvature: Array) -> tuple[Array, float]:
    """The minimiser, and what may be left to gain."""
    problem, rows = _part(problem, columns), np.flatnonzero(curvature.any(axis=0))
    lower = lower_hessian(problem, curvature, rows, np.ones_like(rows, float), np.dtype(np.float64))
    hessian = symmetric(on_host(lower))
    minimum = problem.X.minimise(replace(model, rtol=GRAM_RTOL, atol=0.0), hessian, SWEEPS)
    return minimum.w, minimum.remainder


def _by_products(problem: Objective, model: Quadratic, curvature: Array) -> tuple[Array, int]:
    """FISTA in the metric of the diagonal, with a step found by trial and a restart when momentum misleads."""
    w = ahead = model.start
    slope = slope_ahead = model.gradient
    lipschitz, run, gains = 1.0, 0, [0.0]
    for _ in range(_MOST_PRODUCTS):
        trial = model.penalty.coordinate_minima(ahead, slope_ahead, lipschitz * model.diagonal)
        move = trial - ahead
        product = problem.hessian_times(curvature, move.reshape(len(curvature), -1)).ravel()
        if problem.agreed(move @ product > lipschitz * (model.diagonal @ move**2)):
            lipschitz *= 2
            continue
        new_slope = slope_ahead + product
        gained = gains[-1] - (slope + new_slope) @ (trial - w) / 2 - model.penalty.l1 @ (np.abs(trial) - np.abs(w))
        gains.append(problem.agreed(gained))
        run = run + 1 if gains[-1] > gains[-2] else 0
        momentum = max(run - 1, 0) / (run + 2)
        ahead, slope_ahead = trial + momentum * (trial - w), new_slope + momentum * (new_slope - slope)
        w, slope, lipschitz = trial, new_slope, _RELAXATION * lipschitz
        recent = gains[-1] - gains[len(gains) * 2 // 3]
        if len(gains) > _FEWEST_PRODUCTS and recent <= _REMAINDER * (model.rtol * gains[-1] + model.atol):
            break
    return w, len(gains)
