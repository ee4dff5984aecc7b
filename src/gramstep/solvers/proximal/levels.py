"""Proximal Newton's quadratic model for a table in which one category has many levels.

Their block of the Hessian is diagonal (see `newton.elimination`), so given the other weights each level's best is in
closed form, L1 and bounds included. What is left is a smooth, piecewise quadratic function of the other weights. Its
Hessian is the Schur complement over the levels that are neither at zero nor on a bound, and Newton's method ends on it.

Cost: the cross-tabulations, once; then for each of a few iterations, the levels times the square of the other columns.
"""

import numpy as np

from gramstep.backends.protocols import LevelMatrix, Quadratic
from gramstep.core.arrays import Array
from gramstep.core.protocols import Buffer
from gramstep.problem.objective import Objective
from gramstep.solvers.costs import Costs
from gramstep.solvers.diagonal import CANCELLATION, reciprocal
from gramstep.solvers.newton.elimination import dense_blocks

_MOST_CELLS = 1 << 25  # of the levels' rows of the Hessian: a quarter of a gigabyte
_USUAL_ITERATIONS, _MOST_ITERATIONS, _SWEEPS = 3, 50, 20
_ARMIJO, _BACKTRACKING = 0.01, 0.25 ** np.arange(30)  # with every level in use, the intercept's model has no curvature


def levels_cost(problem: Objective, costs: Costs, columns: Array) -> float:
    """Of `by_levels` on these columns."""
    if not isinstance(problem.X, LevelMatrix) or problem.loss.outputs > 1:
        return np.inf
    sizes = np.diff(np.searchsorted(columns, problem.X.levels)).ravel()
    levels = int(sizes.max(initial=0))
    if (rest := len(columns) - levels) > levels or levels * rest > _MOST_CELLS:
        return np.inf
    iteration = costs.dense_product(levels * rest**2) + costs.host_factor(rest)
    return costs.cross_tables(large=1) + _USUAL_ITERATIONS * iteration


def by_levels(problem: Objective, model: Quadratic, curvature: Buffer) -> tuple[Array, float]:
    """The minimiser, and what may be left to gain."""
    levels, rest, across, among = dense_blocks(problem, curvature)
    of_levels, of_rest, diagonal = model.penalty.at(levels), model.penalty.at(rest), model.diagonal[levels]
    np.fill_diagonal(among, model.diagonal[rest])

    def completed(others: Array) -> tuple[Array, Array, float]:
        """With the best levels for these other weights: all of them, the others' gradient, and the model's value."""
        w, step = model.start.copy(), others - model.start[rest]
        slope = model.gradient[levels] + across @ step
        w[rest], w[levels] = others, of_levels.coordinate_minima(w[levels], slope, diagonal)
        moves, own = w[levels] - model.start[levels], among @ step
        value = step @ (model.gradient[rest] + own / 2) + moves @ (slope + diagonal * moves / 2)
        value += model.penalty.l1 @ (np.abs(w) - np.abs(model.start))
        return w, model.gradient[rest] + own + moves @ across, value

    (w, gradient, value), left = completed(model.start[rest]), np.inf
    for _ in range(_MOST_ITERATIONS):
        scaled = across * np.sqrt(reciprocal(diagonal) * of_levels.smooth_at(w[levels]))[:, None]
        schur = among - scaled.T @ scaled
        np.fill_diagonal(schur, np.maximum(schur.diagonal(), 0.0) + CANCELLATION * among.diagonal())
        reduced = Quadratic(w[rest], gradient, schur.diagonal() * (among.diagonal() > 0), of_rest, model.rtol)
        minimum = problem.X.minimise(reduced, schur, _SWEEPS)
        left = minimum.gain + minimum.remainder
        for share in _BACKTRACKING if minimum.gain > model.rtol * -value else ():
            trial = completed(of_rest.moved(w[rest], share * (minimum.w - w[rest])))
            if trial[2] <= value - _ARMIJO * share * minimum.gain:
                w, gradient, value = trial
                break
        else:
            break
    return w, max(left, 0.0)
