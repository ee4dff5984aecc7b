"""The hinge loss on any number of ranks, by the method of multipliers.

Each step minimises a hinge whose kink is rounded over a short width and shifted by the row's multiplier, then
updates the multipliers. The shift is an offset, so the inner problem is an ordinary smooth one. The multipliers
converge to the exact dual at any fixed width, and a narrower one only hastens that.

Source: Rockafellar, Mathematics of Operations Research 1976 (the augmented Lagrangian as a proximal point method).
Cost of a step: one smooth solve, warm started; one pass; one AllReduce of two words.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.core.protocols import Buffer
from gramstep.objective.families import smoothed_hinge
from gramstep.problem.objective import Objective
from gramstep.solvers.driver import Solver, State, Stopping, inner_solve

_NARROWEST, _NARROWING = 1e-5, 4  # of the kink; a narrower one leaves too few rows with any curvature
_EASY_STEPS, _INNER_STEPS = 30, 300  # an inner solve within the first narrows the kink; one cut off widens it
_INNER_TOL = 0.03  # of the last gap, so that the inner error does not show in the next
_INNER_SAFETY = 3  # on the inner solver's estimate of its gap


@dataclass(kw_only=True, eq=False)
class MultiplierState(State):
    coef: Array
    multipliers: Buffer
    width: float = 1.0
    careful: bool = False
    """An inner gap has proved wrong, so each is now verified."""


class Multipliers(Solver[MultiplierState]):
    name, step_limit = "multipliers", 200

    def __init__(self, problem: Objective, smooth_solver: Callable[[Objective, float], Solver[Any]]) -> None:
        self.problem, self._smooth_solver = problem, smooth_solver
        self._inner: tuple[Solver[Any], State] | None = None

    def init(self, start: Array | None, earlier: State | None = None) -> MultiplierState:
        point = self.problem.first_point(start)
        known = isinstance(earlier, MultiplierState) and (earlier.multipliers, earlier.width)
        multipliers, width = known or (np.zeros_like(self.problem.targets.y), 1.0)
        return MultiplierState(
            objective=point.objective, gap=None, coef=point.coef, multipliers=multipliers, width=width
        )

    def step(self, state: MultiplierState) -> MultiplierState:
        problem, targets, width = self.problem, self.problem.targets, state.width
        signs, offset = 2 * targets.y - 1, np.zeros((1, 1)) if targets.offset is None else targets.offset
        shifted = replace(targets, offset=offset - signs * width * state.multipliers)
        smooth = replace(problem, family=smoothed_hinge(width), targets=shifted)
        # An error e in the margins costs the hinge about e, and the rounded hinge only e^2 / width.
        last_gap = min(state.gap or 1.0, _INNER_TOL)
        tol = max(_INNER_TOL * last_gap * min(1.0, last_gap / width), 1e-18)
        solver = self._smooth_solver(smooth, tol)
        state.coef, inner = inner_solve(solver, state.coef, Stopping(tol, _INNER_STEPS, verified=state.careful))
        self._inner = solver, inner

        shortfalls = 1 - signs * (problem.X.margins(problem.raw(state.coef)) + offset)[0]
        hinges, squares = summed(
            problem.comm, targets.total(np.maximum(shortfalls, 0)), targets.total(state.multipliers**2)
        )
        state.objective = problem.objective(float(hinges), state.coef)
        # The bound rests on the inner solver's estimate, which a kink can fool. So none is kept from a looser solve,
        # and one above the objective is a sign of error, not of success.
        smooth_minimum = inner.objective / (1 + _INNER_SAFETY * (inner.gap or 0.0))
        lower_bound = max(smooth_minimum - width * float(squares) / (2 * problem.totals.weight), 0.0)
        state.gap = problem.relative(abs(state.objective - lower_bound), state.objective)
        state.multipliers = np.clip(state.multipliers + shortfalls / width, 0, 1)
        if inner.steps <= _EASY_STEPS:
            state.width = max(width / _NARROWING, _NARROWEST)
        elif inner.steps == _INNER_STEPS:
            state.width = min(2 * width, 1.0)
        return state

    def verify(self, state: MultiplierState, tol: float) -> None:
        if self._inner is not None and state.gap is not None:
            solver, inner = self._inner
            solver.verify(inner, tol / _INNER_SAFETY)
            state.careful |= state.gap <= tol < (inner.gap or 0.0)
            state.gap = max(state.gap, inner.gap or 0.0)

    def resume(self, state: MultiplierState, coef: Array) -> bool:
        state.multipliers = self.problem.X.buffer(state.multipliers)
        return super().resume(state, coef)

    def solution(self, state: MultiplierState) -> Array:
        return state.coef
