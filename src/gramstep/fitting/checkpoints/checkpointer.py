"""When a fit writes a checkpoint, and how it takes one up again."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import Any

from gramstep.core.result import Plan
from gramstep.core.settings import SGD
from gramstep.fitting.checkpoints.files import CheckpointFiles
from gramstep.fitting.checkpoints.fingerprint import fingerprints
from gramstep.fitting.checkpoints.records import RECORDS, Manifest
from gramstep.fitting.checkpoints.request import CheckpointRequest
from gramstep.fitting.options import Options
from gramstep.problem.objective import Objective
from gramstep.solvers.driver import Solver, State
from gramstep.solvers.newton.solver import NewtonState
from gramstep.solvers.proximal.solver import ProxNewtonState
from gramstep.solvers.sgd.solver import SgdState


class Checkpointer:
    """The checkpoint of one problem. Every method is collective."""

    def __init__(self, request: CheckpointRequest, name: str, problem: Objective) -> None:
        self._request, self._comm = request, problem.comm
        self._settings = request.settings_for(problem.design.columns)
        self._files = CheckpointFiles(request.folder, name, RECORDS, problem.comm)
        self._data, self._shards = fingerprints(problem)
        self.found: Manifest | None = self._files.read_manifest()
        self.exact = self.found is not None and self.found.shards == self._shards
        if self.found is not None:
            fixed = {name: value for name, value in self._settings.items() if self.exact or name != "grid"}
            self._files.check(self.found, fixed, self._data)
            if problem.comm.rank == 0:
                how = "" if self.exact else ", with its weights alone, because the rows are split another way"
                print(f"resuming from step {len(self.found.history)}{how}", file=sys.stderr, flush=True)

    def pinned(self, options: Options) -> Options:
        """With what was left to chance or to measurement set as it was before."""
        if self.found is None:
            return options
        plan, settings = self.found.plan, options.settings
        if self.exact and isinstance(settings, SGD):
            chosen = {name: getattr(plan, name) for name in ("grid", "batch_size", "s", "tau", "gram_memory")}
            settings = replace(settings, **{name: value for name, value in chosen.items() if value is not None})
        return replace(options, seed=self.found.seed, settings=settings)

    def restored(self, solver: Solver[Any]) -> State:
        assert self.found is not None
        if self.exact:
            state = self.found.state or self._files.read_own()
            if all(self._comm.allgather(solver.running(state).resume(state, self.found.coef))):
                return state
        state = solver.init(solver.problem.from_raw(self.found.coef))
        state.steps = self.found.steps if isinstance(state, SgdState) else 0  # the schedule goes on
        return state

    @contextmanager
    def keeping(self, solver: Solver[Any], state: State, save: Callable[[State], None]) -> Iterator[None]:
        """Around the steps. On one rank, Ctrl-C abandons a step, and the state before it is what is saved."""
        self._save, solver.pause = save, self._poll
        self._remember(solver.running(state), state, len(self.found.history) if self.found else 0)
        try:
            yield
        except KeyboardInterrupt:
            if not self._request.deferring:
                self._poll()
            raise
        self.between_steps()
        save(self._last)
        self._request.deferring = self._comm.size > 1

    def between_steps(self) -> None:
        self._request.deferring = True

    def after_step(self, solver: Solver[Any], state: State, step: int) -> None:
        self._last, self._step = state, step
        self._poll(has_moved=True)
        self._remember(solver, state, step)

    def _remember(self, solver: Solver[Any], state: State, step: int) -> None:
        self._last, self._step = copy(state), step
        self._request.deferring = self._comm.size > 1 or solver.steps_in_place

    def _poll(self, has_moved: bool = False) -> None:
        age = self._files.seconds_since_written if has_moved else None
        self._request.poll(self._comm, age, lambda: self._save(self._last), f"after step {self._step}")

    def write(self, solver: Solver[Any], state: State, plan: Plan, seed: int, history: list[Any]) -> None:
        coef, shared = solver.problem.raw(solver.solution(state)), None
        if isinstance(state, NewtonState | ProxNewtonState):  # the same on all ranks, but for the margins
            shared = replace(state, point=replace(state.point, margins=None))
        about = self._settings, self._data, self._shards, seed, plan, solver.name
        self._files.write(Manifest(*about, history, coef, state.steps, shared), None if shared else state)
