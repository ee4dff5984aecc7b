"""Each class against the rest by a solver of its own, where solving them together has stalled."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.problem.objective import Objective
from gramstep.solvers.driver import Solver, State, Stopping, inner_solve


@dataclass(kw_only=True, eq=False)
class SeparateState(State):
    starts: list[Array | None]


class Separately(Solver[SeparateState]):
    """One step solves each in the steps that are left. Objectives add up, and the worst gap stands for all."""

    name, step_limit = "each class's own solver", 1

    def __init__(self, problem: Objective, solver_for: Callable[[Objective], Solver[Any]], stopping: Stopping) -> None:
        self.problem, self._solver_for, self._stopping = problem, solver_for, stopping

    def init(self, start: Array | None, earlier: State | None = None) -> SeparateState:
        starts = [None if start is None else start[k : k + 1] for k in range(self.problem.loss.outputs)]
        return SeparateState(objective=self.problem.null_loss, gap=None, starts=starts)

    def step(self, state: SeparateState) -> SeparateState:
        limit = self._stopping.max_iter
        stopping = replace(self._stopping, max_iter=limit and limit - state.steps)
        solved = [
            inner_solve(self._solver_for(self.problem.one_class(k)), start, stopping)
            for k, start in enumerate(state.starts)
        ]
        state.starts, state.finished = [coef for coef, _ in solved], True
        state.objective = sum(each.objective for _, each in solved)
        state.gap = max(np.inf if each.gap is None else each.gap for _, each in solved)
        return state

    def solution(self, state: SeparateState) -> Array:
        null = self.problem.null_model()
        return np.vstack([null[k] if coef is None else coef for k, coef in enumerate(state.starts)])
