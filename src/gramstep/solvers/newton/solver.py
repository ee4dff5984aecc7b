"""Smooth objectives, by L-BFGS on top of the best preconditioner that is worth its cost.

With the Gram matrix of all rows this is Newton's method; with that of a sample it gains about a digit a pass; with
the diagonal it needs only linear memory. Gradients are always exact. Tall data is first solved on a sample.
A few weights may have bounds (see `bounded`).

Source: Nocedal and Wright, Numerical Optimization, chapters 3 and 7.
Cost of a step: one pass, and one AllReduce of d words. A new Gram matrix adds one AllReduce of d^2 words.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.linalg.blas import daxpy

from gramstep.core.arrays import Array, inner
from gramstep.objective.families import GAUSSIAN
from gramstep.problem.design import SUBSAMPLE
from gramstep.problem.objective import Objective, Point
from gramstep.solvers.costs import NEGLIGIBLE_COST
from gramstep.solvers.driver import Solver, State, Stopping, inner_solve
from gramstep.solvers.line_search import line_search
from gramstep.solvers.newton.bounded import bounded_step
from gramstep.solvers.newton.elimination import Elimination
from gramstep.solvers.newton.kernel import Kernel
from gramstep.solvers.newton.preconditioners import Cholesky, Diagonal
from gramstep.solvers.newton.selection import Preconditioner, Selector
from gramstep.solvers.verification import stiff_step, verified_gap

_MEMORY = 12  # pairs that L-BFGS keeps; more seldom save a pass
_SUBSAMPLE = 16, SUBSAMPLE  # one row in so many is solved first: cheap, and near the optimum of all
_FEWEST_ROWS, _AMPLE_ROWS = 50, 3000  # of that subsample, for each unknown
_CALLS_A_SOLVE = 20  # of the backend, each with its overhead: a shorter pass costs less than the subsample saves
_ROUGHLY = Stopping(1e-3, max_iter=8, verified=False)  # a subsample's optimum is no nearer to the true one
_UNEVEN = 10  # rows for each effective one: with weights less even, a subsample misses the rows that matter
_WORSE_THAN_NULL = 1.2  # the null loss comes from a few rows, and may be that far off
_SLOW = 0.03  # of the predicted decrease: a step that leaves more would gain by a new preconditioner
_AMORTISED = 0.9  # of its cost: the work in passes after which a preconditioner may be replaced
_FAR_TOO_LONG = 1e-3  # a step cut to this share shows that the model has missed a row that owns the Hessian
_CAREFUL = 2  # misses, from which each step has the Hessian of all rows
_SLOWEST = 0.98  # the largest ratio of gains that is extrapolated as a geometric series
_FAST = 0.25  # of the last gain: a decrement below it shows that convergence is superlinear
_WINDOWS = 3, 10  # the fewest steps whose gains estimate a gap, under a Gram matrix and under the diagonal
_BOUNDED_STEPS = 200  # after which the proximal method takes over a problem with bounds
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
    misses: int = 0
    """How often the preconditioner has proved badly wrong."""


class Newton(Solver[NewtonState]):
    name, step_limit = "newton", 3000

    def __init__(self, problem: Objective, tol: float = 0.0, negligible: float = NEGLIGIBLE_COST) -> None:
        self.problem, self._tol, self._selector = problem, tol, Selector(problem, negligible)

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
            preconditioner=preconditioner or self._selector.build(problem.curvature(point), 0.0),
            direction=point.gradient,
        )
        state.work = state.work_at_build = state.preconditioner.cost
        state.direction = self._direction(state)
        return state

    def _solve_subsample(self) -> tuple[Array | None, Preconditioner | None]:
        """The rough optimum of a sample, and its preconditioner if that will serve for all rows."""
        problem, costs = self.problem, self._selector.costs
        unknowns = problem.loss.outputs * (problem.width + 1)
        rows = min(problem.design.rows, _UNEVEN * problem.totals.effective_rows)
        too_quick = costs.one_pass < max(NEGLIGIBLE_COST, _CALLS_A_SOLVE * costs.call)
        if too_quick or rows < max(_SUBSAMPLE[0] * _FEWEST_ROWS * unknowns, problem.design.rows):
            return None, None
        step = int(np.clip(problem.design.rows // (_AMPLE_ROWS * unknowns), *_SUBSAMPLE))
        sample = problem.on(*problem.design.subsample(step))
        if not sample.totals.weight:
            return None, None
        # A stronger ridge keeps the few rows of a rare column from pushing its weight far out.
        ridge = problem.penalty.l2 + step * np.minimum(problem.penalty.l2, 1 / problem.design.rows)
        sample = replace(sample, penalty=replace(problem.penalty, l2=ridge))
        coef, state = inner_solve(Newton(sample, _ROUGHLY.tol, negligible=0.0), None, _ROUGHLY)
        matrix = state.preconditioner.matrix
        # A column that the sample lacks is held fixed by its matrix, unless a ridge gives it some curvature.
        if state.finished and isinstance(matrix, Cholesky) and matrix.scales.reshape(coef.shape)[:, :-1].all():
            return coef, replace(state.preconditioner, exact=False, cost=costs.one_pass, from_subsample=True)
        return coef, None

    def step(self, state: NewtonState) -> NewtonState:
        before, predicted = state.point, -self.problem.inner(state.point.gradient, state.direction)
        if predicted > 0:
            lean = state.preconditioner.from_subsample
            state.point = line_search(self.problem, before, state.direction, lean, may_lengthen=state.misses > 0)
        missed = self._learn(state, before, predicted)
        fresh = self._selector.exact_is_cheap or state.misses >= _CAREFUL or missed
        if self.problem.family is GAUSSIAN and state.preconditioner.exact and not (missed or state.misses):
            fresh, state.moves = True, []  # its Hessian is the same everywhere
            state.direction = self._direction(state)
        elif fresh or (fresh := self._is_stale(state, predicted)):
            self._rebuild(state)
        state.objective = state.point.objective
        state.gap = self.problem.relative(self._gap(state, fresh), state.objective)
        return state

    def _learn(self, state: NewtonState, before: Point, predicted: float) -> bool:
        """Record the step from there. Returns whether the preconditioner proved badly wrong."""
        move, change = state.point.coef - before.coef, state.point.gradient - before.gradient
        descent, product = -self.problem.inner(before.gradient, move), self.problem.inner(move, change)
        state.gains = [*state.gains, max(descent - product / 2, 0.0)]
        state.work += self._selector.costs.one_pass
        if product > 0:
            state.moves = [*state.moves[1 - _MEMORY :], (move * product**-0.5, change * product**-0.5)]
        scaled = state.preconditioner.accurate or len(state.gains) > 1  # a first step on the diagonal has no scale
        missed = scaled and not self._selector.exact_is_cheap and descent < _FAR_TOO_LONG * predicted
        stuck, state.misses = not move.any(), state.misses + missed
        state.finished = stuck and not state.moves
        state.moves = [] if stuck else state.moves
        return missed

    def _is_stale(self, state: NewtonState, predicted: float) -> bool:
        """Find the next direction with the preconditioner as it is, and say whether a new one would pay."""
        state.direction = self._direction(state)
        slow = -self.problem.inner(state.point.gradient, state.direction) > _SLOW * predicted
        if not (slow and state.work - state.work_at_build >= _AMORTISED * state.preconditioner.cost):
            return False
        return not self.problem.relative(self._gap(state, fresh=False), state.point.objective) <= self._tol

    def verify(self, state: NewtonState, tol: float) -> None:
        problem, selector, built = self.problem, self._selector, state.preconditioner
        careful, on_kernel = selector.exact_is_cheap or state.misses >= _CAREFUL, isinstance(built.matrix, Kernel)

        def newton_step(rest: Objective, point: Point) -> tuple[Array, float]:
            if rest is problem and problem.family is GAUSSIAN and built.exact and not (state.moves or state.misses):
                return state.direction, abs(problem.inner(point.gradient, state.direction))
            matrix = built
            if not (rest is problem and careful and state.gap is not None and built.exact):
                matrix = Selector(rest).build(rest.curvature(point), state.work, careful or not on_kernel)
            step = rest.agreed(self._balanced(bounded_step(rest, point, partial(matrix.solve_unshared, rest))))
            return step, abs(problem.inner(point.gradient, step))

        bound = problem.relative(self._duality_gap(state), state.objective)
        if bound <= tol and not problem.free_intercept:
            state.gap = min(state.gap or bound, bound)
            return
        singular = isinstance(built.matrix, Cholesky) and built.matrix.singular
        by_steps = built.accurate and (careful or singular or on_kernel or state.gap is None)
        steps = newton_step if by_steps else None, None if isinstance(built.matrix, Diagonal) else newton_step
        claimed, gap = state.gap or 0.0, verified_gap(problem, state.point, tol, *steps)
        step, stiff = (
            stiff_step(problem, state.point, newton_step) if not built.accurate and gap <= tol < bound else (None, 0.0)
        )
        state.gap = max(claimed, gap, stiff)
        if claimed <= tol < state.gap and state.misses < _CAREFUL:
            state.misses, state.finished, state.moves = state.misses + 1, False, []
            self._rebuild(state)
        if step is not None and stiff > tol and not state.preconditioner.accurate:
            state.direction = step

    def _rebuild(self, state: NewtonState) -> None:
        built = self._selector.build(self.problem.curvature(state.point), state.work, careful=state.misses >= _CAREFUL)
        state.preconditioner = built
        state.work = state.work_at_build = state.work + built.cost
        if built.accurate and self.problem.family.convex:  # otherwise it is not the Hessian, and they mend it
            state.moves = []
        elif not built.accurate:  # a diagonal changes little, so rebuild it ever more rarely
            built.cost = max(built.cost, state.work / 2)
        state.direction = self._direction(state)

    def _balanced(self, coef: Array) -> Array:
        """Softmax ignores what all classes share, and the optimum has none of it."""
        return coef - coef.mean(axis=0) if len(coef) > 1 else coef

    def _direction(self, state: NewtonState) -> Array:
        inverse, moves = partial(state.preconditioner.solve_unshared, self.problem), state.moves
        curvature = inner(moves[-1][1], inverse(moves[-1][1])) if moves else 0.0

        def two_loop_recursion(q: Array) -> Array:
            shares = []
            for move, change in reversed(moves):
                shares.append(inner(move, q))
                q = _plus(q, -shares[-1], change)
            direction = self._balanced(inverse(q))
            if curvature > 0:
                direction /= curvature
            for (move, change), share in zip(moves, reversed(shares), strict=True):
                direction = _plus(direction, share - inner(change, direction), move)
            return direction

        return self.problem.agreed(bounded_step(self.problem, state.point, two_loop_recursion))

    def _gap(self, state: NewtonState, fresh: bool) -> float:
        """The Newton decrement where it can be trusted, else what recent steps gained; at most the duality gap."""
        gradient, gains, preconditioner = state.point.gradient, state.gains, state.preconditioner
        decrement = max(-self.problem.inner(gradient, state.direction), 0.0)  # twice the gap of a quadratic
        if (fresh and preconditioner.exact) or state.finished:
            return decrement
        if preconditioner.accurate and (fresh or decrement <= _FAST * gains[-1]):
            # Secant pairs that met a huge cell shrink the direction, and the preconditioner alone does not.
            inverse = partial(preconditioner.solve_unshared, self.problem)
            step = bounded_step(self.problem, state.point, inverse) if state.moves else None
            return 2 * max(decrement, 0.0 if step is None else -self.problem.inner(gradient, step))
        window = max(_WINDOWS[not preconditioner.accurate], len(gains) // 3)
        if len(gains) < window:
            return min(abs(state.objective), self._duality_gap(state))
        earlier, later = sum(gains[-window : -window // 2]), sum(gains[-window // 2 :])
        ratio = min(later / (earlier or 1.0), _SLOWEST)
        return min(2 * max(decrement, earlier + later, later * ratio / (1 - ratio)), self._duality_gap(state))

    def _duality_gap(self, state: NewtonState) -> float:
        problem = self.problem
        ridge, gradient = problem.penalty.l2.copy(), problem.penalty.steepest(state.point.coef, state.point.gradient)
        if not ridge[-1]:  # no bound covers a free intercept, so allow generously for it
            ridge[-1] = min(ridge[:-1].min(initial=np.inf), _INTERCEPT_CURVATURE * problem.typical_curvature)
        return float(np.sum(gradient**2 / ridge) / 2) if ridge.all() else np.inf

    def resume(self, state: NewtonState, coef: Array) -> bool:
        state.preconditioner.restore(self.problem.X)
        return super().resume(state, coef)

    def stalls(self, state: NewtonState) -> bool:
        """Bounds need the inverse of the Hessian, which aliased columns do not have."""
        matrix = state.preconditioner.matrix
        factor = matrix.factor if isinstance(matrix, Elimination) else matrix
        return self.problem.agreed(state.steps >= _BOUNDED_STEPS or (isinstance(factor, Cholesky) and factor.singular))

    def solution(self, state: NewtonState) -> Array:
        return state.point.coef


def _plus(total: Array, factor: float, term: Array) -> Array:
    """total + factor * term, in the memory of `total`: a temporary would double the time on wide data."""
    return daxpy(term.ravel(), total.ravel(), a=factor).reshape(total.shape)
