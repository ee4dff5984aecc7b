"""L1 and elastic-net objectives, by proximal Newton steps on a working set of columns. Zeros are exact.

Each step minimises a quadratic model over the columns in use and the worst violators of the optimality conditions.

Sources: Yuan, Ho and Lin, JMLR 2012 (newGLMNET); Massias, Gramfort and Salmon, ICML 2018 (working sets).
Cost of a step: two passes and two AllReduces of d words, plus the model (see `subproblems`).
"""

from dataclasses import dataclass

import numpy as np

from gramstep.backends.protocols import Quadratic
from gramstep.core.arrays import Array, inner
from gramstep.objective.penalties import soft_threshold
from gramstep.problem.objective import Objective, Point
from gramstep.solvers.driver import Solver, State
from gramstep.solvers.proximal.subproblems import Subproblems

_FIRST_SET = 2048  # columns that may enter at once; most problems then need no second working set
_FEW = 256  # up to this many columns, a copy without some would cost more than it saves
_LEAST_CURVATURE = 1e-10  # of the null model's: where the loss is flat, it gives the model a minimum
_FORCING, _RTOL = 0.2, (1e-4, 0.1)  # a model is solved to this multiple of the root of the gap, within these limits
_ATOL = 0.01  # of the gap that is wanted: gains below it cannot matter
_COST_DECAY = 0.7  # the costs of iterating tend to rise, so their decaying sum is about the next one
_SLOWEST = 0.9  # the largest ratio of decrements that is extrapolated as a geometric series
_ARMIJO, _ROUNDING = 0.01, 1e-13  # the share of the predicted decrease that a step must achieve; the noise in F
_BACKTRACKING = 0.4 ** np.arange(1, 40)  # down to epsilon


@dataclass(kw_only=True, eq=False)
class ProxNewtonState(State):
    point: Point
    decrement: float = np.inf
    iterative_cost: float = 0.0
    """About what the next step would cost without a Gram matrix."""


class ProxNewton(Solver[ProxNewtonState]):
    name, step_limit = "prox-newton", 500

    def __init__(self, problem: Objective, tol: float) -> None:
        self.problem, self._tol, self._subproblems = problem, tol, Subproblems(problem)

    def init(self, start: Array | None, earlier: State | None = None) -> ProxNewtonState:
        point = self.problem.first_point(start)
        cost = earlier.iterative_cost if isinstance(earlier, ProxNewtonState) else 0.0
        return ProxNewtonState(objective=point.objective, gap=None, point=point, iterative_cost=cost)

    def step(self, state: ProxNewtonState) -> ProxNewtonState:
        problem, point, penalty = self.problem, state.point, self.problem.penalty
        curvature = problem.curvature(point)
        np.maximum(curvature, _LEAST_CURVATURE * problem.typical_curvature * problem.targets.weights, out=curvature)
        diagonal, border = problem.hessian_border(curvature)
        diagonal += penalty.l2
        diagonal *= problem.varying(diagonal)
        excess = np.where(point.coef == 0, soft_threshold(point.gradient, penalty.l1), 0.0)
        gains = np.divide(excess**2, 2 * diagonal, out=np.zeros_like(excess), where=diagonal > 0).sum(axis=0)
        columns = _working_set(point.coef, gains)

        def cut(values: Array) -> Array:
            return np.broadcast_to(values, point.coef.shape)[:, columns].ravel()

        rtol = float(np.clip(_FORCING * np.sqrt(state.gap or 1.0), *_RTOL))
        atol = _ATOL * min(self._tol, state.gap or 0.0) * abs(point.objective)
        model = Quadratic(
            cut(point.coef), cut(point.gradient), cut(diagonal), cut(penalty.l2), cut(penalty.l1), rtol, atol
        )
        best, remainder, cost = self._subproblems.solve(model, columns, curvature, cut(border), state.iterative_cost)
        state.iterative_cost = max(state.iterative_cost, _COST_DECAY * state.iterative_cost + cost)
        target = point.coef.copy()
        target[:, columns] = _least_penalised(best.reshape(len(target), -1), penalty.l1[columns], penalty.l2[columns])

        decrement = (
            -inner(point.gradient, target - point.coef) - ((np.abs(target) - np.abs(point.coef)) @ penalty.l1).sum()
        )
        state.point = self._search(point, target, decrement) if decrement > 0 else point
        state.objective, state.finished = state.point.objective, state.point is point
        gains[columns] = 0.0
        # The model vouches only for the gap before this step. When steps shrink slowly, more than that is left.
        ratio, state.decrement = min(max(decrement, 0.0) / state.decrement, _SLOWEST), max(decrement, 1e-300)
        gap = state.decrement * 2 * max(1.0, ratio / (1 - ratio)) + 2 * gains.sum() + remainder
        state.gap = problem.relative(gap, state.objective)
        return state

    def _search(self, point: Point, target: Array, decrement: float) -> Point:
        problem = self.problem
        allowed = point.objective + _ROUNDING * problem.magnitude(point.objective)
        trial = problem.evaluate(target)
        if trial.finite and trial.objective <= allowed - _ARMIJO * decrement:
            return trial
        line = problem.line(point, trial)
        for fraction in _BACKTRACKING:
            if line(fraction)[0] <= point.objective - _ARMIJO * fraction * decrement:
                return problem.evaluate(point.coef + fraction * (target - point.coef))
        return point

    def solution(self, state: ProxNewtonState) -> Array:
        return state.point.coef


def _working_set(coef: Array, gains: Array) -> Array:
    """The columns in use, as many again of those that would gain most, and the intercept."""
    chosen = np.count_nonzero(coef, axis=0) > 0
    chosen[-1] = True
    candidates, most = np.flatnonzero((gains > 0) & ~chosen), max(_FIRST_SET, int(chosen.sum()))
    if len(chosen) <= _FEW:
        return np.arange(len(chosen))
    if len(candidates) > most:
        candidates = candidates[np.argpartition(-gains[candidates], most)[:most]]
    chosen[candidates] = True
    return np.flatnonzero(chosen)


def _least_penalised(coef: Array, l1: Array, l2: Array) -> Array:
    """Softmax ignores what all classes share. Moving them together is a step that single coordinates make slowly."""
    if len(coef) == 1:
        return coef
    shifted = coef - np.sort(coef, axis=0)[(len(coef) - 1) // 2]
    before, after = (l1 * np.abs(w).sum(axis=0) + l2 * (w * w).sum(axis=0) / 2 for w in (coef, shifted))
    return np.where(after < (1 - 1e-9) * before, shifted, coef)
