"""When a fit writes a checkpoint, and how it takes one up again."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.core.errors import InputError, Interrupted, InterruptedByKeyboard
from gramstep.core.result import Plan
from gramstep.core.settings import SGD
from gramstep.planning.options import Options
from gramstep.problem import Point, Problem
from gramstep.solvers.admm import AdmmState
from gramstep.solvers.agenda import Agenda
from gramstep.solvers.driver import Solver, State
from gramstep.solvers.dual_cd import DualState
from gramstep.solvers.metrics import Cholesky, Diagonal
from gramstep.solvers.multipliers import MultiplierState
from gramstep.solvers.newton import NewtonState
from gramstep.solvers.preconditioning import Purchase
from gramstep.solvers.prox_newton import ProxNewtonState
from gramstep.solvers.sgd import SgdState
from gramstep.store.checkpoint import CheckpointFiles
from gramstep.store.codec import PLAN, Record
from gramstep.store.fingerprint import fingerprints

_SECONDS_BETWEEN = 300.0
_STOPS = (signal.SIGTERM, signal.SIGINT)
_SIGNALS = (*_STOPS, *([signal.SIGUSR1] if hasattr(signal, "SIGUSR1") else []))


@dataclass(eq=False)
class Checkpointing:
    """What the user asked for, and the signals that have come since."""

    folder: Path
    every: float | None = None
    received: set[int] = field(default_factory=set)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Note signals for the next step to act on. A second Ctrl-C stops at once."""

        def note(number: int, _: object) -> None:
            if number == signal.SIGINT and number in self.received:
                raise KeyboardInterrupt
            self.received.add(number)

        in_main_thread = threading.current_thread() is threading.main_thread()
        theirs = {number: signal.signal(number, note) for number in _SIGNALS if in_main_thread}
        try:
            yield
        finally:
            for number, handler in theirs.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)


@dataclass(eq=False)
class Manifest:
    settings: dict[str, str]
    data: str
    shards: list[str]
    seed: int
    plan: Plan
    solver: str
    """The one that was running, which after a hand-over is not the plan's."""
    history: list[dict[str, Any]]
    coef: Array
    steps: int
    state: State | None
    """Unless each rank has its own."""


_STATE = "objective gap steps finished"
_RECORDS = (
    Record("Manifest", Manifest, "settings data shards seed plan solver history coef steps state"),
    PLAN,
    Record("Point", Point, "coef objective gradient margins"),
    Record("Purchase", Purchase, "metric price exact faithful borrowed"),
    Record("Cholesky", Cholesky, "factors scales"),
    Record("Diagonal", Diagonal, "inverse means"),
    Record("Agenda", Agenda, "active urgency owed"),
    Record("AdmmState", AdmmState, f"{_STATE} consensus local scaled_dual rho"),
    Record("DualState", DualState, f"{_STATE} coef ledger agenda resting_intercept last_estimate"),
    Record("MultiplierState", MultiplierState, f"{_STATE} coef multipliers width"),
    Record("NewtonState", NewtonState, f"{_STATE} point purchase direction moves gains spent spent_at_purchase"),
    Record("ProxNewtonState", ProxNewtonState, f"{_STATE} point decrement rent"),
    Record("SgdState", SgdState, f"{_STATE} weights rate ceiling margin_scale overflows"),
)


class Keeper:
    """The checkpoint of one problem. Every method is collective."""

    def __init__(self, request: Checkpointing, name: str, problem: Problem, settings: dict[str, str]) -> None:
        self._request, self._comm, self._settings, self._written = request, problem.comm, settings, time.monotonic()
        self._files = CheckpointFiles(request.folder, name, _RECORDS, problem.comm)
        self._data, self._shards = fingerprints(problem.X, problem.targets, problem.comm)
        self.found: Manifest | None = self._files.read_manifest()
        self.exact = self.found is not None and self.found.shards == self._shards
        if self.found is not None:
            self._check(self.found)
            if problem.comm.rank == 0:
                how = "" if self.exact else ", with its weights alone, because the rows are split another way"
                print(f"resuming from step {len(self.found.history)}{how}", file=sys.stderr, flush=True)

    def _check(self, found: Manifest) -> None:
        advice = f"use another folder, or empty {self._request.folder} to start again"
        for name, value in self._settings.items():
            if found.settings.get(name, value) != value and (self.exact or name != "grid"):
                was = f"{name}={found.settings[name]}, and this fit has {value}"
                raise InputError(f"the settings changed: the checkpoint {self._files.manifest} has {was}; {advice}")
        if found.data != self._data:
            raise InputError(f"the data changed since the checkpoint {self._files.manifest} was written; {advice}")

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
        if not self.exact:
            state = solver.init(solver.problem.from_raw(self.found.coef))
            state.steps = self.found.steps if isinstance(state, SgdState) else 0  # the schedule goes on
            return state
        return self.found.state or self._files.read_own()

    def is_due(self, has_moved: bool) -> tuple[bool, int | None]:
        """Whether any rank wants a checkpoint now, and the signal after which to stop."""
        every = _SECONDS_BETWEEN if self._request.every is None else self._request.every
        received, late = set(self._request.received), time.monotonic() - self._written >= every
        (flags,) = summed(self._comm, [*(number in received for number in _SIGNALS), late and has_moved])
        self._request.received -= received - set(_STOPS)
        return bool(flags.any()), next((int(number) for number, flag in zip(_STOPS, flags, strict=False) if flag), None)

    def write(self, solver: Solver[Any], state: State, name: str, plan: Plan, seed: int, history: list[Any]) -> None:
        coef, shared = solver.problem.raw(solver.solution(state)), None
        if isinstance(state, NewtonState | ProxNewtonState):  # the same on all ranks, but for the margins
            shared = replace(state, point=replace(state.point, margins=None))
        about = self._settings, self._data, self._shards, seed, plan, name
        self._files.write(Manifest(*about, history, coef, state.steps, shared), None if shared else state)
        self._written = time.monotonic()

    def stop(self, number: int, step: int) -> None:
        kind = InterruptedByKeyboard if number == signal.SIGINT else Interrupted
        raise kind(number, f"stopped after step {step}; run the same fit again to resume from {self._request.folder}")
