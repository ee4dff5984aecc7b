"""Objectives with an L1 penalty or bounds, by proximal Newton steps on a working set. Zeros and bounds are exact.

Each step minimises a quadratic model over the columns in use and the worst violators of the optimality conditions.

Sources: Yuan, Ho and Lin, JMLR 2012 (newGLMNET); Massias, Gramfort and Salmon, ICML 2018 (working sets).
Cost of a step: two passes and two AllReduces of d words, plus the model (see `subproblems`).
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gramstep.backends.protocols import Quadratic
from gramstep.core.arrays import Array, inner
from gramstep.objective.penalties import Penalty
from gramstep.problem.objective import Objective, Point, shifted_coef, shifted_gradient
from gramstep.solvers.costs import NEGLIGIBLE_COST
from gramstep.solvers.diagonal import reciprocal
from gramstep.solvers.driver import Solver, State
from gramstep.solvers.newton.selection import Selector
from gramstep.solvers.proximal.subproblems import border_by_columns, solve_model
from gramstep.solvers.verification import stiff_step, verified_gap

_FIRST_SET = 2048  # columns that may enter at once; most problems then need no second working set
_FEW = 256  # up to this many columns, a copy without some would cost more than it saves
_FORCING, _RTOL = 0.2, (1e-4, 0.1)  # a model is solved to this multiple of the root of the gap, within these limits
_ATOL = 0.01  # of the gap that is wanted: gains below it cannot matter
_COST_DECAY = 0.7  # the costs of iterating tend to rise, so their decaying sum is about the next one
_COST_AFTER_MISS = 100 * NEGLIGIBLE_COST  # what a Gram matrix may cost once iterating has missed a gain
_SLOWEST = 0.9  # the largest ratio of decrements that is extrapolated as a geometric series
_ARMIJO, _ROUNDING = 0.01, 1e-13  # the share of the predicted decrease that a step must achieve; the noise in F
_BACKTRACKING = np.full(99, 0.4).cumprod()  # a model of a nearly linear loss can overshoot by 1e30


@dataclass(kw_only=True, eq=False)
class ProxNewtonState(State):
    point: Point
    decrement: float = np.inf
    iterative_cost: float = 0.0
    """About what the next step would cost without a Gram matrix."""


class ProxNewton(Solver[ProxNewtonState]):
    name, step_limit = "prox-newton", 500

    def __init__(self, problem: Objective, tol: float) -> None:
        self.problem, self._tol = problem, tol

    def init(self, start: Array | None, earlier: State | None = None) -> ProxNewtonState:
        point = self.problem.first_point(start)
        cost = earlier.iterative_cost if isinstance(earlier, ProxNewtonState) else 0.0
        return ProxNewtonState(objective=point.objective, gap=None, point=point, iterative_cost=cost)

    def step(self, state: ProxNewtonState) -> ProxNewtonState:
        point = state.point
        step, decrement, remainder, cost = self._model_step(self.problem, point, state)
        state.iterative_cost = max(state.iterative_cost, _COST_DECAY * state.iterative_cost + cost)
        state.point = self._search(point, step, decrement) if decrement > 0 else point
        state.objective, state.finished = state.point.objective, state.point is point
        # The model vouches only for the gap before this step. When steps shrink slowly, more than that is left.
        ratio, state.decrement = min(max(decrement, 0.0) / state.decrement, _SLOWEST), max(decrement, 1e-300)
        gap = max(decrement, 0.0) * 2 * max(1.0, ratio / (1 - ratio)) + remainder
        state.gap = self._relative(gap, state.point)
        return state

    def _relative(self, gap: float, point: Point) -> float:
        return self.problem.relative(gap, point.objective)

    def verify(self, state: ProxNewtonState, tol: float) -> None:
        def newton_step(rest: Objective, point: Point, cost: float = state.iterative_cost) -> tuple[Array, float]:
            step, decrement, remainder, _ = self._model_step(rest, point, replace(state, iterative_cost=cost))
            return step, abs(decrement) + remainder

        claimed, cheap = state.gap, Selector(self.problem).exact_is_cheap
        by_steps = claimed is None or cheap or state.iterative_cost >= _COST_AFTER_MISS
        problem, point, step = self.problem, state.point, np.zeros_like(state.point.coef)
        kept = _movable(problem, point)
        narrowed = not by_steps and 1 < len(kept) < problem.width / 2
        kept = kept if narrowed else np.arange(problem.width + 1)
        part, at = problem.restricted_at(point, kept) if narrowed else (problem, point)
        state.gap = max(state.gap or 0.0, verified_gap(part, at, tol, newton_step if by_steps else None))
        if state.gap <= tol and not cheap:
            step[:, kept], gap = stiff_step(part, at, partial(newton_step, cost=np.inf))
            if gap > tol:
                state.point = self._search(point, step, 0.0)
                state.objective, state.gap = state.point.objective, gap
        if claimed is not None and claimed <= tol < state.gap and not cheap:
            state.finished = state.finished and state.iterative_cost >= _COST_AFTER_MISS
            state.iterative_cost = max(2 * state.iterative_cost, _COST_AFTER_MISS)

    def _model_step(
        self, problem: Objective, point: Point, state: ProxNewtonState
    ) -> tuple[Array, float, float, float]:
        """The step, its decrement, what the model may have left to gain, and its cost if that took no Gram matrix."""
        penalty, curvature = problem.penalty, problem.curvature(point)
        movable = np.arange(problem.width + 1) if problem.width < _FEW else _movable(problem, point)
        apart = 0 < state.iterative_cost < _COST_AFTER_MISS and len(movable) < problem.width / 2
        of_movable = border_by_columns(problem, curvature, movable) if apart else None
        view, diagonal, border = of_movable or problem.centred_border(curvature)
        coef, gradient = shifted_coef(point.coef, view.shift), shifted_gradient(point.gradient, view.shift)
        diagonal += penalty.l2
        diagonal *= view.varying(diagonal)
        movable = movable if view is problem else np.arange(problem.width + 1)
        excess = penalty.at(movable).steepest(coef[:, movable], gradient[:, movable]) * (coef[:, movable] == 0)
        gains = (excess**2 * reciprocal(2 * diagonal[:, movable])).sum(axis=0)
        chosen = problem.agreed(_working_set(coef[:, movable], gains)) | (problem.width < _FEW)
        columns = movable[chosen]
        own = penalty.at(columns)

        def cut(values: Array) -> Array:
            return values[:, columns].flatten()

        rtol = float(np.clip(_FORCING * np.sqrt(state.gap or 1.0), *_RTOL))
        atol = _ATOL * min(self._tol, state.gap or 0.0) * abs(point.objective)
        model = Quadratic(cut(coef), cut(gradient), cut(diagonal), own.tiled(len(coef)), rtol, atol)
        best, remainder, cost = solve_model(view, model, columns, curvature, cut(border), state.iterative_cost)
        start, step = coef[:, columns], np.zeros_like(coef)
        target = least_penalised(best.reshape(start.shape), diagonal[:, columns], own)
        step[:, columns] = target - start
        decrement = -inner(model.gradient, target - start) - inner(np.abs(target) - np.abs(start), model.penalty.l1)
        remainder += 2 * gains[~chosen].sum()
        return problem.agreed((shifted_coef(step, view.shift, -1.0), decrement, remainder, cost))

    def _search(self, point: Point, step: Array, decrement: float) -> Point:
        problem = self.problem
        allowed = point.objective + _ROUNDING * problem.magnitude(point.objective)
        trial = problem.evaluate(problem.penalty.moved(point.coef, step))
        if trial.finite and trial.objective <= allowed - _ARMIJO * decrement:
            return trial
        line = problem.line(point, trial)
        for fraction in _BACKTRACKING:
            if line(fraction)[0] <= point.objective - _ARMIJO * fraction * decrement:
                trial = problem.evaluate(problem.penalty.moved(point.coef, fraction * step))
                if trial.finite:  # rounding can take a margin over the edge of its range
                    return trial
        return point

    def solution(self, state: ProxNewtonState) -> Array:
        return state.point.coef


def _movable(problem: Objective, point: Point) -> Array:
    """The columns that may move, and the intercept. A weight that the penalty holds at zero gains nothing."""
    penalty, gradient = problem.penalty, point.gradient
    pulled = np.abs(gradient) > penalty.l1 if penalty.bounds is None else penalty.steepest(point.coef, gradient) != 0
    movable = ((point.coef != 0) | pulled).any(axis=0)
    movable[-1] = True
    return np.flatnonzero(movable)


def _working_set(coef: Array, gains: Array) -> Array:
    """Whether to take each column: those in use, as many again of those that would gain most, and the intercept."""
    chosen = np.count_nonzero(coef, axis=0) > 0
    chosen[-1] = True
    candidates, most = np.flatnonzero((gains > 0) & ~chosen), max(_FIRST_SET, int(chosen.sum()))
    if len(candidates) > most:
        candidates = candidates[np.argpartition(-gains[candidates], most)[:most]]
    chosen[candidates] = True
    return chosen


def least_penalised(coef: Array, diagonal: Array, penalty: Penalty) -> Array:
    """Moves that only the penalty knows of: weights that have no curvature, and what all classes of a softmax share.

    Moving the classes together is a step that single coordinates make slowly.
    """
    coef = penalty.projected(np.where((diagonal == 0) & (penalty.l1 > 0), 0.0, coef))
    if len(coef) == 1 or penalty.linear is not None:
        return coef
    shifted = coef - (np.sort(coef, axis=0)[(len(coef) - 1) // 2] if penalty.has_l1 else coef.mean(axis=0))
    before, after = (penalty.l1 * np.abs(w).sum(axis=0) + penalty.l2 * (w * w).sum(axis=0) / 2 for w in (coef, shifted))
    return np.where((after < (1 - 1e-9) * before) & (penalty.projected(shifted) == shifted).all(axis=0), shifted, coef)
