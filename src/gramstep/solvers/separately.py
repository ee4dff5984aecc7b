"""Each class against the rest by a solver of its own, where solving them together has stalled."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.objective.targets import Targets
from gramstep.problem.objective import Objective, Totals
from gramstep.solvers.driver import Solver, State, Stopping, solve


@dataclass(kw_only=True, eq=False)
class SeparateState(State):
    starts: list[Array | None]


class Separately(Solver[SeparateState]):
    """One step solves them all. Objectives add up, and the worst gap stands for all."""

    name, step_limit = "each class's own solver", 1

    def __init__(self, problem: Objective, solver_for: Callable[[Objective], Solver[Any]], stopping: Stopping) -> None:
        self.problem, self._solver_for, self._stopping = problem, solver_for, stopping

    def init(self, start: Array | None, earlier: State | None = None) -> SeparateState:
        starts = [None if start is None else start[k : k + 1] for k in range(self.problem.loss.outputs)]
        return SeparateState(objective=self.problem.null_loss, gap=None, starts=starts)

    def step(self, state: SeparateState) -> SeparateState:
        solved = [
            solve(self._solver_for(one_class(self.problem, k)), start, self._stopping)
            for k, start in enumerate(state.starts)
        ]
        state.starts, state.finished = [coef for coef, _ in solved], True
        state.objective = sum(each.objective for _, each in solved)
        state.gap = max(np.inf if each.gap is None else each.gap for _, each in solved)
        return state

    def solution(self, state: SeparateState) -> Array:
        null = self.problem.null_model()
        return np.vstack([null[k] if coef is None else coef for k, coef in enumerate(state.starts)])


def one_class(problem: Objective, code: int) -> Objective:
    """The part of an objective of all classes against the rest that is this one's."""
    targets, family = problem.targets, replace(problem.family, loss=replace(problem.loss, outputs=1))
    offset = None if targets.offset is None else targets.offset[code : code + 1]
    targets = Targets((targets.y == code).astype(np.float64), targets.weight, offset)
    return replace(problem, family=family, targets=targets, totals=Totals.of(targets, family, problem.comm))
