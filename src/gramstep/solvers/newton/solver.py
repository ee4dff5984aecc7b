"""Smooth objectives, by L-BFGS on top of the best preconditioner that is worth its cost.

With the Gram matrix of all rows this is Newton's method; with that of a sample it gains about a digit a pass; with
the diagonal it needs only linear memory. Gradients are always exact. Tall data is first solved on a sample.

Source: Nocedal and Wright, Numerical Optimization, chapters 3 and 7.
Cost of a step: one pass, and one AllReduce of d words. A new Gram matrix adds one AllReduce of d^2 words.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg.blas import daxpy

from gramstep.core.arrays import Array, inner
from gramstep.objective.penalties import Penalty
from gramstep.problem.objective import Objective, Point
from gramstep.solvers.costs import NEGLIGIBLE_COST
from gramstep.solvers.driver import Solver, State, Stopping, solve
from gramstep.solvers.newton.preconditioners import Cholesky
from gramstep.solvers.newton.selection import Preconditioner, Selector

_MEMORY = 12  # pairs that L-BFGS keeps; more seldom save a pass
_SUBSAMPLE = 16, 48  # one row in so many is solved first: cheap beside a pass, and near the optimum of all
_FEWEST_ROWS, _AMPLE_ROWS = 50, 3000  # of that subsample, for each unknown
_ROUGHLY = Stopping(tol=1e-3, max_iter=8)  # a subsample's optimum is no nearer than this to the true one
_WORSE_THAN_NULL = 1.2  # the null loss comes from a few rows, and may be that far off
_SLOW = 0.03  # of the predicted decrease: a step that leaves more would gain by a new preconditioner
_AMORTISED = 0.9  # of its cost: the work in passes after which a preconditioner may be replaced
_ARMIJO, _OVERSHOOT, _FLAT = 0.01, 0.8, 0.2  # Wolfe's conditions, as shares of the first slope
_ROUNDING = 1e-9  # of F's terms: a rise below it may be noise
_SEARCH_STEPS, _SEARCH_WIDTH = 60, 1e-3  # enough to shrink a step by 1e-60; the bracket at which to stop
_FAST = 0.25  # of the last gain: a decrement below it shows that convergence is superlinear
_WINDOWS = 3, 10  # the fewest steps whose gains estimate a gap, under a Gram matrix and under the diagonal
_INTERCEPT_CURVATURE = 1e-3  # of the null model's: the least that a free intercept is taken to have


@dataclass(kw_only=True, eq=False)
class NewtonState(State):
    point: Point
    preconditioner: Preconditioner
    direction: Array
    moves: list[tuple[Array, Array]] = field(default_factory=list)
    """Recent changes of the coefficients and of the gradient, scaled so that each pair's product is 1."""
    gains: list[float] = field(default_factory=list)
    """What each step took off the objective."""
    work: float = 0.0
    work_at_build: float = 0.0


class Newton(Solver[NewtonState]):
    name, step_limit = "newton", 3000

    def __init__(self, problem: Objective, negligible: float = NEGLIGIBLE_COST) -> None:
        self.problem, self._selector = problem, Selector(problem, negligible)

    def init(self, start: Array | None, earlier: State | None = None) -> NewtonState:
        problem, preconditioner = self.problem, None
        if isinstance(earlier, NewtonState):  # made for another objective, so it cannot vouch for a gap
            preconditioner = replace(earlier.preconditioner, exact=False, accurate=False, cost=0.0)
        if start is None and preconditioner is None:
            start, preconditioner = self._solve_subsample()
            point = problem.first_point(start, lean=preconditioner is not None)
            if start is not None and not point.objective < _WORSE_THAN_NULL * problem.null_loss:
                point, preconditioner = problem.first_point(None), None
        else:
            point = problem.first_point(None if start is None else self._balanced(start))
        state = NewtonState(
            objective=point.objective,
            gap=None,
            point=point,
            preconditioner=preconditioner or self._selector.build(point, 0.0),
            direction=point.gradient,
        )
        state.work = state.work_at_build = state.preconditioner.cost
        state.direction = self._direction(state)
        return state

    def _solve_subsample(self) -> tuple[Array | None, Preconditioner | None]:
        """The rough optimum of a sample, and its preconditioner if that will serve for all rows."""
        problem, costs = self.problem, self._selector.costs
        unknowns = problem.loss.outputs * (problem.width + 1)
        if problem.design.rows < _SUBSAMPLE[0] * _FEWEST_ROWS * unknowns or costs.one_pass < NEGLIGIBLE_COST:
            return None, None
        step = int(np.clip(problem.design.rows // (_AMPLE_ROWS * unknowns), *_SUBSAMPLE))
        sample = problem.on(*problem.design.subsample(step))
        if not sample.totals.weight:
            return None, None
        # A stronger ridge keeps the few rows of a rare column from pushing its weight far out.
        ridge = problem.penalty.l2 + step * np.minimum(problem.penalty.l2, 1 / problem.design.rows)
        sample = replace(sample, penalty=Penalty(problem.penalty.l1, ridge))
        coef, state = solve(Newton(sample, negligible=0.0), None, _ROUGHLY)
        matrix = state.preconditioner.matrix
        # A column that the sample lacks is held fixed by its matrix, unless a ridge gives it some curvature.
        if state.finished and isinstance(matrix, Cholesky) and matrix.scales.reshape(coef.shape)[:, :-1].all():
            return coef, replace(state.preconditioner, exact=False, cost=costs.one_pass, from_subsample=True)
        return coef, None

    def step(self, state: NewtonState) -> NewtonState:
        before, predicted = state.point, -inner(state.point.gradient, state.direction)
        after = self._search(before, state.direction, state.preconditioner.from_subsample) if predicted > 0 else before
        move, change = after.coef - before.coef, after.gradient - before.gradient
        state.point, state.objective = after, after.objective
        state.gains.append(max(-inner(before.gradient + after.gradient, move) / 2, 0.0))
        state.work += self._selector.costs.one_pass
        if (product := inner(move, change)) > 0:
            state.moves = [*state.moves[1 - _MEMORY :], (move * product**-0.5, change * product**-0.5)]
        state.direction = self._direction(state)
        slow = -inner(after.gradient, state.direction) > _SLOW * predicted
        amortised = state.work - state.work_at_build >= _AMORTISED * state.preconditioner.cost
        stuck = not move.any()
        state.finished = stuck and not state.moves
        fresh = self._selector.exact_is_cheap or (slow and amortised)
        if fresh:
            self._rebuild(state)
        if fresh or stuck:
            state.moves = [] if stuck else state.moves
            state.direction = self._direction(state)
        state.gap = self.problem.relative(self._gap(state, fresh), state.objective)
        return state

    def _rebuild(self, state: NewtonState) -> None:
        state.preconditioner = self._selector.build(state.point, state.work)
        state.work += state.preconditioner.cost
        state.work_at_build = state.work
        if state.preconditioner.accurate:
            state.moves = []
        else:  # a diagonal changes little, so rebuild it ever more rarely
            state.preconditioner.cost = max(state.preconditioner.cost, state.work / 2)

    def _balanced(self, coef: Array) -> Array:
        """Softmax ignores what all classes share, and the optimum has none of it."""
        return coef - coef.mean(axis=0) if len(coef) > 1 else coef

    def _direction(self, state: NewtonState) -> Array:
        """The two-loop recursion."""
        matrix, moves = state.preconditioner.matrix, state.moves
        q, shares = -state.point.gradient, []
        for move, change in reversed(moves):
            shares.append(inner(move, q))
            q = _plus(q, -shares[-1], change)
        direction = self._balanced(matrix.solve(q))
        if moves and (curvature := inner(moves[-1][1], matrix.solve(moves[-1][1]))) > 0:
            direction /= curvature
        for (move, change), share in zip(moves, reversed(shares), strict=True):
            direction = _plus(direction, share - inner(change, direction), move)
        return direction

    def _search(self, point: Point, direction: Array, lean: bool) -> Point:
        """The whole step if it descends; otherwise near the minimum on the line, found from the margins alone.

        Near the optimum, differences of F are lost in rounding while slopes are not, so slopes decide.
        """
        problem, descent = self.problem, inner(point.gradient, direction)
        trial = problem.evaluate(point.coef + direction, lean)
        rounding = _ROUNDING * problem.magnitude(point.objective)
        if trial.finite and trial.objective <= point.objective + _ARMIJO * descent:
            return trial
        level = trial.finite and trial.objective <= point.objective + rounding
        if level and inner(trial.gradient, direction) <= -_OVERSHOOT * descent:
            return trial
        line, low, high, fraction = problem.line(point, trial), 0.0, 1.0, 0.25
        for _ in range(_SEARCH_STEPS):
            value, slope, curvature = line(fraction)
            if abs(slope) <= -_FLAT * descent and value <= point.objective + rounding:
                low = fraction
                break
            low, high = (fraction, high) if slope < 0 else (low, fraction)
            fraction -= slope / curvature if 0 < curvature < np.inf else np.inf
            if not low + 0.05 * (high - low) < fraction < high - 0.3 * (high - low):
                fraction = max(np.sqrt(low * high), low + 0.1 * (high - low))
            if high - low <= _SEARCH_WIDTH * high:
                break
        return problem.evaluate(point.coef + low * direction) if low else point

    def _gap(self, state: NewtonState, fresh: bool) -> float:
        """The Newton decrement where it can be trusted, else what recent steps gained; at most the duality gap."""
        gradient, gains, preconditioner = state.point.gradient, state.gains, state.preconditioner
        decrement = max(-inner(gradient, state.direction), 0.0)  # twice the gap of a quadratic
        if (fresh and preconditioner.exact) or state.finished:
            return decrement
        if preconditioner.accurate and (fresh or decrement <= _FAST * gains[-1]):
            return 2 * decrement
        window = max(_WINDOWS[not preconditioner.accurate], len(gains) // 3)
        recent = 2 * max(decrement, sum(gains[-window:])) if len(gains) >= window else abs(state.objective)
        return min(recent, self._duality_gap(state))

    def _duality_gap(self, state: NewtonState) -> float:
        problem, gradient = self.problem, state.point.gradient
        ridge = problem.penalty.l2.copy()
        if not ridge[-1]:  # no bound covers a free intercept, so allow generously for it
            ridge[-1] = min(ridge[:-1].min(initial=np.inf), _INTERCEPT_CURVATURE * problem.typical_curvature)
        return float(np.sum(gradient**2 / ridge) / 2) if ridge.all() else np.inf

    def solution(self, state: NewtonState) -> Array:
        return state.point.coef


def _plus(total: Array, factor: float, term: Array) -> Array:
    """total + factor * term, in the memory of `total`: a temporary would double the time on wide data."""
    return daxpy(term.ravel(), total.ravel(), a=factor).reshape(total.shape)
