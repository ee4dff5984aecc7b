"""A whole job of paths: for each L1 ratio, that of all the rows and that of each fold."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from gramstep.core.arrays import Array
from gramstep.core.collective import agreed
from gramstep.core.result import Plan, Result
from gramstep.fitting.checkpoints.paths import PathCheckpointer
from gramstep.fitting.checkpoints.request import CheckpointRequest
from gramstep.fitting.diagnosis.missing_codes import suspects
from gramstep.fitting.diagnosis.unpenalised import diagnosed
from gramstep.fitting.job import Job
from gramstep.fitting.messages import Messages
from gramstep.fitting.paths.following import Follower, path_solver
from gramstep.fitting.paths.grid import RIDGE_RATIO, Grid
from gramstep.fitting.paths.held_out import HeldOut, mean_and_error
from gramstep.fitting.paths.nulls import Nulls
from gramstep.fitting.paths.problems import Problems
from gramstep.fitting.paths.selection import chosen
from gramstep.fitting.paths.trace import Trace
from gramstep.fitting.solve import History, Solution, precision_name
from gramstep.model.path import ModelPath
from gramstep.problem.folds import Fold, Folds
from gramstep.solvers.driver import State

PathObserver = Callable[[dict[str, Any], float], None]
"""Called on every rank after each penalty: its record, and the share of the work done."""

Growth = Literal["extend", "widen"] | None
"""For a grid whose weakest penalty is the best. "extend" adds weaker ones until it is not. "widen" keeps their count,
and spreads them further down only if that gains over a standard error, so the grid is otherwise that of a path."""

_REASONS = {
    "path-newton": "few columns, so many penalties share each pass",
    "path-cd": "an L1 penalty on many columns, so a working set follows the path",
}
_EXTENSIONS, _EXTENSION_POINTS, _EXTENSION_RATIO = 4, 30, 1e-3  # of a grid that may grow; each is three decades
_BEYOND_BEST = 0.1  # a widened grid shows a decade of the curve past its least


@dataclass(frozen=True, eq=False)
class Outcome:
    """For one L1 ratio. Arrays have a column for each penalty."""

    path: ModelPath
    deviance: Array
    std_error: Array
    fold_deviances: Array
    fold_coefs: list[tuple[Any, Array]]
    """If they were asked for, each fold's coefficients and intercepts."""
    fold_steps: Array
    fold_rows: list[Array]
    """Those of this rank that each fold holds out."""


class Search:
    """Every method is collective. A trace is known by its L1 ratio, its class against the rest, and its fold."""

    def __init__(self, job: Job, problems: Problems, observer: PathObserver | None, keep_folds: bool) -> None:
        self._job, self._problems, self._observer, self._keep_folds = job, problems, observer, keep_folds
        self._history = History(problems.each[0], time.perf_counter(), [])
        self._checkpointer = job.checkpoint and _checkpointer_of(job.checkpoint, problems)
        self._traces: dict[str, Trace] = self._checkpointer.traces if self._checkpointer else {}
        self._nulls = [Nulls.of(Folds(problem, [Fold.of(problem)]), job.options) for problem in problems.each]
        self._total = self._steps = 0

    def run(self, grid: Grid, l1_ratios: Sequence[float], growth: Growth = None) -> list[Outcome]:
        problems, grids = self._problems, [self._strengths(grid, ratio) for ratio in l1_ratios]
        self._total = len(l1_ratios) * len(problems.each) * len(problems.folds[0]) * grid.count
        kept = list(range(len(l1_ratios)))
        with self._checkpointer.keeping() if self._checkpointer else nullcontext():
            for at, ratio in enumerate(l1_ratios):
                self._follow(at, ratio, grids[at])
                if growth == "extend":
                    grids[at] = self._extended(at, ratio, grids[at])
                elif growth == "widen" and grid.values is None and grid.count > 1:
                    kept[at], grids[at] = self._widened(at, at + len(l1_ratios), ratio, grids[at])
        self._traces = {
            _key(at, part, fold): self._trace(kept[at], part, fold).first(len(strengths))
            for at, strengths in enumerate(grids)
            for part, folds in enumerate(problems.folds)
            for fold in range(len(folds))
        }
        return self._concluded(l1_ratios, grids)

    def _extended(self, at: int, ratio: float, strengths: Array) -> Array:
        for _ in range(_EXTENSIONS):
            if np.argmin(self._deviance(at, len(strengths))[0]) < len(strengths) - 1:
                break
            further = strengths[-1] * np.geomspace(1, _EXTENSION_RATIO, _EXTENSION_POINTS + 1)[1:]
            strengths = np.append(strengths, agreed(self._job.comm, further))
            self._follow_more(at, ratio, strengths, len(further))
        return strengths

    def _widened(self, at: int, spare: int, ratio: float, strengths: Array) -> tuple[int, Array]:
        """The traces to keep, `at` or `spare`, and their penalties."""
        count, extended = len(strengths), self._extended(at, ratio, strengths)
        deviance, error, _ = self._deviance(at, len(extended))
        best = int(np.argmin(deviance))
        if chosen(deviance, error, best, "1se") < count:
            return at, strengths
        last = max(extended[best] * _BEYOND_BEST, extended[-1])
        wider = agreed(self._job.comm, np.geomspace(strengths[0], last, count))
        self._follow_more(spare, ratio, wider, count)
        is_better = self._deviance(spare, count)[0].min() < deviance[count - 1]  # a few points may all miss the best
        return (spare, wider) if is_better else (at, strengths)

    def _follow_more(self, at: int, ratio: float, strengths: Array, new: int) -> None:
        self._total += len(self._problems.each) * len(self._problems.folds[0]) * new
        self._follow(at, ratio, strengths)

    def _strengths(self, grid: Grid, ratio: float) -> Array:
        problems = self._problems
        each = (
            Folds(problem, folds[:1])
            for problem, folds in zip(problems.with_ratio(ratio or RIDGE_RATIO), problems.folds, strict=True)
        )
        top = max(nulls.tops(folds)[0] for nulls, folds in zip(self._nulls, each, strict=True))
        rows, columns = problems.design.rows, int(problems.design.columns[-1])
        return agreed(self._job.comm, grid.strengths(top, rows, columns, problems.total_weight))

    def _trace(self, at: int, part: int, fold: int) -> Trace:
        return self._traces.setdefault(_key(at, part, fold), Trace())

    def _follow(self, at: int, ratio: float, strengths: Array) -> None:
        problems, options = self._problems, self._job.options
        for part, problem in enumerate(problems.with_ratio(ratio)):
            for group in _groups(len(problems.folds[part]), path_solver(problem, options)[1]):
                traces = [self._trace(at, part, fold) for fold in group]
                if any(len(trace.points) < len(strengths) for trace in traces):
                    folds = Folds(problem, [problems.folds[part][fold] for fold in group])
                    nulls = self._nulls[part] if group == [0] else Nulls.of(folds, options, self._nulls[part].coefs[0])
                    for done in Follower(folds, nulls, traces, options, self._pause).follow(strengths):
                        self._report(ratio, strengths[done], group, traces[0].points[done])
                for fold, trace in zip(group, traces, strict=True):
                    self._finish(trace, problems.held_out[part][fold], wanted=fold == 0 or self._keep_folds)

    def _finish(self, trace: Trace, held_out: HeldOut | None, wanted: bool) -> None:
        known = 0 if trace.losses is None else trace.losses.shape[1]
        if held_out and known < len(trace.points):
            # Deviances compare only under one theta. Where each fit has its own, the null model's serves.
            losses = held_out.with_theta(self._nulls[0].thetas[0]).losses(Trace(trace.points[known:]))
            trace.losses = losses if trace.losses is None else np.hstack([trace.losses, losses])
        if not wanted:
            trace.drop_coefficients()

    def _pause(self) -> None:
        if self._checkpointer:
            self._checkpointer.poll()

    def _report(self, ratio: float, strength: float, group: list[int], point: Any) -> None:
        self._pause()
        if self._observer:
            self._steps += 1
            where = {
                "step": self._steps,
                "fold": group[0] - 1 if group[0] else None,
                "l1_ratio": ratio,
                "alpha": float(strength),
            }
            record = where | {"objective": float(point.objective), "gap": point.gap and float(point.gap)}
            done = sum(len(trace.points) for trace in self._traces.values()) / self._total
            self._observer(record | self._history.totals(), min(done, 1.0))

    def _deviance(self, at: int, count: int) -> tuple[Array, Array, Array]:
        """Of the first `count` penalties, over all held-out rows, with its standard error; and that of each fold."""
        problems = self._problems
        losses = sum(
            np.vstack([self._trace(at, part, fold).first(count).losses for fold, rows in enumerate(each) if rows])  # type: ignore[misc]
            for part, each in enumerate(problems.held_out)
        )
        weights = problems.held_out_weights
        each = 2 * losses / np.where(weights > 0, weights, 1.0)[:, None]
        deviance, error = mean_and_error(each, weights)
        return (
            np.where(np.isnan(deviance), np.inf, deviance),
            error,
            each if len(problems.splits) > 1 else deviance[None],
        )

    # What is returned

    def _concluded(self, l1_ratios: Sequence[float], grids: list[Array]) -> list[Outcome]:
        problems, tol = self._problems, self._job.options.tol
        messages, result = Messages(self._job.shard.schema, problems.design.columns), self._result()
        gaps = [point.gap for trace in self._traces.values() for point in trace.points]
        unbounded = [self._diagnosed(at, ratio, grids[at], result, messages) for at, ratio in enumerate(l1_ratios)]
        if not any(map(np.any, unbounded)):
            messages.of_path([gap for gap in gaps if gap is not None and not gap <= tol], len(gaps), tol)
        messages.of_missing_codes(suspects(problems.design, self._job.shard.weight, result), problems.design.comm.size)
        outcomes, rows = [], [split.held_out for split in problems.splits]
        for at, (ratio, strengths) in enumerate(zip(l1_ratios, grids, strict=True)):
            folds = [self._trace(at, 0, fold) for fold in range(1, len(problems.folds[0]))]
            deviance, error, by_fold = (
                self._deviance(at, len(strengths)) if any(problems.held_out[0]) else (np.empty(0),) * 3
            )
            steps = np.array([[max(point.steps, 1) for point in trace.points] for trace in folds])
            kept = [trace.stacked(problems.design.columns, ratio > 0) for trace in folds if self._keep_folds]
            path = self._path(at, ratio, strengths, result, unbounded[at])
            outcomes.append(Outcome(path, deviance, error, by_fold, kept, steps, rows))
        return outcomes

    def _result(self) -> Result:
        X, options = self._problems.design.X, self._job.options
        names = dict.fromkeys(name for trace in self._traces.values() for name in trace.solvers)
        first, *others = list(names) or ["none"]
        reason = _REASONS.get(first, "each penalty from the one before") if first != "none" else "every weight is zero"
        reason += f"; some penalties by {', '.join(others)}" * bool(others)
        plan = Plan(first, reason, X.backend, precision_name(options), self._problems.design.comm.size, X.threads)
        return Result(True, 0.0, None, plan=plan, **self._history.totals())

    def _diagnosed(self, at: int, ratio: float, strengths: Array, result: Result, messages: Messages) -> Array:
        """Which points have no finite optimum. The weakest penalty stands for all in the warnings."""
        unbounded, tol = np.zeros(len(strengths), bool), self._job.options.tol
        for part, problem in enumerate(self._problems.with_ratio(ratio)):
            trace, weakest = self._trace(at, part, 0), Fold.of(problem).objective(problem, strengths[-1])
            last = trace.points[-1]
            own = replace(result, objective=last.objective, gap=last.gap, history=[{}] * last.steps)
            solution = Solution(trace.coef(-1), State(objective=last.objective, gap=last.gap), own, theta=last.theta)
            solution, findings = diagnosed(weakest.uncentred(), solution, tol)
            messages.of_solve(solution.result, findings, tol, False)
            unbounded |= bool(findings.separating) & ((strengths == 0) | (strengths[-1] > 0))
        return unbounded

    def _path(self, at: int, ratio: float, strengths: Array, result: Result, unbounded: Array) -> ModelPath:
        problems, shard = self._problems, self._job.shard
        traces = [self._trace(at, part, 0) for part in range(len(problems.each))]
        objectives, gaps, steps = (
            np.array([[getattr(point, name) for point in trace.points] for trace in traces], float)
            for name in ("objective", "gap", "steps")
        )
        coefs, intercepts = zip(*(trace.stacked(problems.design.columns, ratio > 0) for trace in traces), strict=True)
        joined = coefs[0] if len(coefs) == 1 else sp.hstack(coefs, "csr") if sp.issparse(coefs[0]) else np.hstack(coefs)
        gaps, steps = gaps.max(axis=0), np.maximum(steps.max(axis=0), 1).astype(np.int64)
        converged = ~(gaps > self._job.options.tol) & ~unbounded
        family, thetas = problems.each[0].family, None
        if family.theta is not None:
            thetas = np.array([point.theta if family.estimates_theta else family.theta for point in traces[0].points])
        convex = [family.convex] if thetas is None else [family.with_theta(theta).convex for theta in thetas]
        measures = (
            np.maximum(objectives, 0.0).sum(axis=0),
            np.where(convex, gaps, np.nan),
            steps,
            converged,
            problems.total_weight,
        )
        fitted = problems.classes, shard.schema, shard.offset is not None, result
        return ModelPath(strengths, joined, np.hstack(intercepts), *measures, *fitted, "", {}, thetas=thetas)


def _key(at: int, part: int, fold: int) -> str:
    return f"{at} {part} {fold}"


def _checkpointer_of(request: CheckpointRequest, problems: Problems) -> PathCheckpointer:
    return PathCheckpointer(
        request, problems.each, problems.splits, [each[0].problem for each in problems.held_out if each[0]]
    )


def _groups(count: int, size: int) -> Iterator[list[int]]:
    """Of folds. That of all the rows is first in the last group, whose answers then take the place of the others'."""
    for first in reversed(range(0, count, size)):
        yield list(range(first, min(first + size, count)))
