"""One solver until it stalls, and then another from where the first one got to."""

from collections.abc import Callable
from typing import Any

from gramstep.core.arrays import Array
from gramstep.core.caching import cached
from gramstep.solvers.driver import Solver, State


class Handover(Solver[State]):
    """Its state is that of whichever solver is running, and the steps of both count towards the limit."""

    def __init__(self, first: Solver[Any], first_state: type[State], build_second: Callable[[], Solver[Any]]) -> None:
        self._first, self._first_state, self._build_second = first, first_state, build_second
        self.name, self.problem, self.step_limit = first.name, first.problem, 4 * first.step_limit

    @cached
    def _second(self) -> Solver[Any]:
        return self._build_second()

    def running(self, state: State) -> Solver[Any]:
        return self._first if isinstance(state, self._first_state) else self._second

    def init(self, start: Array | None, earlier: State | None = None) -> State:
        return self._first.init(start, earlier)

    def step(self, state: State) -> State:
        if self.running(state) is self._first and self._first.stalls(state):
            start = self._second.problem.from_raw(self.problem.raw(self.solution(state)))
            steps, state = state.steps, self._second.init(start if state.objective < self.problem.null_loss else None)
            state.steps = steps
        return self.running(state).step(state)

    def verify(self, state: State, tol: float) -> None:
        self.running(state).verify(state, tol)

    def solution(self, state: State) -> Array:
        solver = self.running(state)
        return self.problem.from_raw(solver.problem.raw(solver.solution(state)))
