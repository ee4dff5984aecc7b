"""One solve: from an objective and the user's options to coefficients, a result, and a state to go on from."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import check_same
from gramstep.core.errors import DivergenceError, option
from gramstep.core.precision import PRESETS
from gramstep.core.protocols import Traffic
from gramstep.core.result import Plan, Result
from gramstep.core.settings import SGD
from gramstep.fitting import choice
from gramstep.fitting.checkpoints.checkpointer import Checkpointer
from gramstep.fitting.options import Options
from gramstep.fitting.sgd.setup import sgd_solver
from gramstep.problem.objective import Objective
from gramstep.solvers.driver import Solver, State, Stopping, drive
from gramstep.solvers.theta import ThetaState

Observer = Callable[[dict[str, Any], float | None, Callable[[], Array]], None]
"""Called on every rank after each step: its record, the share of the work done, and a way to get the coefficients."""

_NOISE = 1.05  # times the null objective: where there is nothing to learn, SGD's noise alone can end this high
_SHRINKAGE = 0.5 ** np.arange(1, 12)  # shares of the way from the null model that are tried


class Start(NamedTuple):
    """Coefficients for the design's columns as given, and the state in which a solve on that design found them."""

    coef: Array
    state: State | None = None


@dataclass(frozen=True, eq=False)
class Solution:
    coef: Array
    state: State
    result: Result
    fell_back: bool = False
    """A method with no gap ended well above the null model, and these coefficients lie between the two."""
    theta: float | None = None
    """Of the negative binomial, as given or estimated."""


def solve(
    problem: Objective,
    options: Options,
    start: Start | Solution | None = None,
    observer: Observer | None = None,
    checkpointer: Checkpointer | None = None,
    planned: tuple[Solver[Any], Plan] | None = None,
) -> Solution:
    """`planned` takes the place of the solver that the options ask for."""
    started, found = time.perf_counter(), checkpointer.found if checkpointer else None
    options = checkpointer.pinned(options) if checkpointer else options
    choice.check_solver(problem, options)
    refine_to = choice.refinement(problem, options.tol) if options.solver == "auto" else 1.0
    stopping = Stopping(options.tol, options.max_iter, refine_to)
    resumed = found.plan if checkpointer and found and checkpointer.exact else None
    history = History(problem, started, [])
    warm = isinstance(start, Start)
    with nullcontext(planned) if planned else _planned(problem, options, stopping, resumed, warm) as (solver, plan):
        if found or isinstance(options.settings, SGD):  # their setting up is not counted
            history = History(problem, started, found.history if found else [])

        def save(state: State) -> None:
            assert checkpointer is not None
            checkpointer.write(
                solver.running(state), state, _as_run(plan, solver, state), options.seed, history.records
            )

        def after_step(state: State) -> None:
            if checkpointer:
                checkpointer.between_steps()
            record, done = history.add(solver.running(state), state), state.steps / solver.step_limit
            if state.gap and 0 < options.tol < 1:
                done = float(np.clip(np.log(state.gap) / np.log(options.tol), done, 1))
            if observer:
                observer(record, done, lambda: solver.problem.raw(solver.solution(state)))
            if checkpointer:
                checkpointer.after_step(solver.running(state), state, len(history.records))

        if checkpointer and found:
            state = checkpointer.restored(solver)
            if state.finished and state.gap is not None:  # an earlier release may have stopped too soon
                solver.verify(state, options.tol)
                state.finished = state.gap <= options.tol
        else:
            coef = choice.first_coefficients(solver.problem, solver.problem.from_raw(start.coef) if start else None)
            state = solver.init(coef, start.state if start else None)
        with checkpointer.keeping(solver, state, save) if checkpointer else nullcontext():
            state = drive(solver, state, stopping, after_step)
        return _concluded(solver.running(state), state, _as_run(plan, solver, state), options, history)


class History:
    """A record of each step, with the time and the traffic so far. Those of a resumed solve go on from its last."""

    def __init__(self, problem: Objective, started: float, records: list[dict[str, Any]]) -> None:
        last = records[-1] if records else {}
        self.records, self._started = list(records), started - last.get("seconds", 0.0)
        self._traffic: Traffic = getattr(problem.comm, "traffic", None) or Traffic()
        self._traffic.collectives, self._traffic.bytes_sent = last.get("collectives", 0), last.get("bytes_sent", 0)

    def totals(self) -> dict[str, Any]:
        return {"seconds": time.perf_counter() - self._started, **vars(self._traffic)}

    def add(self, solver: Solver[Any], state: State) -> dict[str, Any]:
        record = {
            "step": len(self.records) + 1,
            "objective": float(state.objective),
            "gap": state.gap and float(state.gap),
        }
        self.records.append(record | self.totals() | solver.details(state))
        return self.records[-1]


@contextmanager
def _planned(
    problem: Objective, options: Options, stopping: Stopping, resumed: Plan | None, warm: bool
) -> Iterator[tuple[Solver[Any], Plan]]:
    if isinstance(options.settings, SGD):
        with sgd_solver(problem, options.settings, options) as (solver, plan):
            yield solver, resumed or plan
    else:
        asked = str(options.solver), "as asked"
        plan = resumed or Plan(*(choice.choose(problem, warm) if asked[0] == "auto" else asked), problem.X.backend)
        yield choice.build(plan.solver, problem, options, stopping), plan


def _as_run(plan: Plan, solver: Solver[Any], state: State) -> Plan:
    name = solver.running(state).name
    ending = f"; it was slow, so {name} finished" * (name != solver.name)
    return replace(plan, reason=plan.reason.removesuffix(ending) + ending)


def _concluded(solver: Solver[Any], state: State, plan: Plan, options: Options, history: History) -> Solution:
    if not state.finished:
        solver.verify(state, options.tol)
    view, coef, exact = solver.problem, solver.solution(state), state.gap is not None
    objective, fell_back = state.objective if exact else view.evaluate(coef, lean=True).objective, False
    as_given = isinstance(options.settings, SGD) and options.settings.learning_rate != "auto"
    if not (exact or as_given or objective <= view.null_objective):
        fell_back, (coef, objective) = not objective <= _NOISE * view.null_objective, _shrunk(view, coef)
    if not (np.isfinite(objective) and np.isfinite(coef).all()):
        advice = 'lower the learning rate, or use "auto"' if as_given else f"use {option('solver', 'auto')}"
        raise DivergenceError(f"{plan.solver} diverged in its last step; {advice}")
    check_same(view.comm, coef)
    coef, totals = view.agreed(view.raw(coef)), history.totals()
    complete = state.steps >= solver.step_limit if state.gap is None else state.gap <= options.tol
    result = Result(
        converged=bool(complete and not fell_back),
        objective=max(float(objective), 0.0),
        gap=state.gap and float(state.gap),
        plan=replace(plan, precision=precision_name(options), ranks=view.comm.size, threads=view.X.threads),
        history=history.records,
        **totals,
    )
    theta = state.theta if isinstance(state, ThetaState) else view.family.theta
    return Solution(without_shared_part(view, coef), state, result, fell_back, theta)


def precision_name(options: Options) -> str:
    names = {preset: name for name, preset in PRESETS.items()}
    return names.get(options.precision, str(options.precision)) if options.precision else "auto"


def _shrunk(problem: Objective, coef: Array) -> tuple[Array, float]:
    """The best of some points on the way to the null model, and its objective."""
    best = null = problem.evaluate(problem.null_model())
    for share in _SHRINKAGE:
        point = problem.evaluate(null.coef + share * (coef - null.coef), lean=True)
        if point.objective < best.objective:
            best = point
        elif best is not null:
            break
    return best.coef, best.objective


def without_shared_part(problem: Objective, coef: Array) -> Array:
    """Softmax ignores what all classes share, so remove it wherever no penalty or bound has a say."""
    if problem.loss.softmax:
        free = problem.unidentified
        coef[:, free] -= coef[:, free].mean(axis=0)
    return coef
