"""The one loop around every solver: when to stop, and what to record."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from gramstep.core.arrays import Array
from gramstep.problem.objective import Objective

_GOOD_GAIN = 0.3  # a step that leaves more of the gap than this is at the limit of rounding, or too slow to pay


@dataclass(kw_only=True, eq=False)
class State:
    """All that changes from step to step. `gap` is relative, and None if the solver cannot measure it."""

    objective: float
    gap: float | None
    steps: int = 0
    finished: bool = False
    """The solver has run its course, or can get no further."""


S = TypeVar("S", bound=State)


class Solver(ABC, Generic[S]):
    """Every method is collective. Coefficients are those of `problem`, which may be a centred view."""

    name: str
    problem: Objective
    step_limit: int
    """What `max_iter=None` means."""
    steps_in_place = False
    """A step overwrites arrays of its state, so one that is abandoned leaves no earlier state behind."""
    pause: Callable[[], None] | None = None
    """A long step calls this now and then, with its state still as it was, so that a signal need not wait."""

    @abstractmethod
    def init(self, start: Array | None, earlier: State | None = None) -> S:
        """`earlier` is the last state of another solve on the same design, of which a solver takes what it can use."""

    @abstractmethod
    def step(self, state: S) -> S:
        """The next state, which may be the same object."""

    @abstractmethod
    def solution(self, state: S) -> Array: ...

    def verify(self, state: S, tol: float) -> None:
        """Before any stop: make the gap one that can be defended. A solver that can mend it clears `finished`."""

    def resume(self, state: S, coef: Array) -> bool:
        """Take up a stored state, unless it no longer stands for these raw coefficients: releases centre otherwise."""
        return np.allclose(self.problem.raw(self.solution(state)), coef, rtol=1e-12, atol=0)

    def details(self, state: S) -> dict[str, Any]:
        """What the history should hold besides the objective and the gap."""
        return {}

    def stalls(self, state: S) -> bool:
        """Whether another method would probably finish sooner."""
        return False

    def running(self, state: S) -> "Solver[Any]":
        """The solver that this state belongs to, if this one is made of others."""
        return self


@dataclass(frozen=True)
class Stopping:
    """Past `tol`, go on towards `refine_to` for as long as each step gains well."""

    tol: float
    max_iter: int | None = None
    refine_to: float = 1.0
    verified: bool = True
    """A solve that only starts or serves another need not defend its gap."""

    def met(self, state: State, last_gap: float | None) -> bool:
        if state.gap is None or state.gap > self.tol:
            return False
        return state.gap <= self.refine_to or (last_gap is not None and state.gap >= _GOOD_GAIN * last_gap)


def drive(solver: Solver[S], state: S, stopping: Stopping, after_step: Callable[[S], None] | None = None) -> S:
    limit = stopping.max_iter or solver.step_limit
    while not state.finished and state.steps < limit:
        last_gap = state.gap
        state = solver.step(state)
        state.steps += 1
        state.objective, state.gap, state.finished = solver.problem.agreed((state.objective, state.gap, state.finished))
        if state.finished or stopping.met(state, last_gap):
            if stopping.verified:
                solver.verify(state, stopping.tol)
            state.finished = state.finished or (state.gap is not None and state.gap <= stopping.tol)
        if after_step is not None:
            after_step(state)
    return state


def inner_solve(solver: Solver[S], start: Array | None, stopping: Stopping) -> tuple[Array, S]:
    """Run a solver quietly, as a part of another."""
    state = drive(solver, solver.init(start), stopping)
    return solver.solution(state), state
