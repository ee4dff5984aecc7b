"""A smooth loss with an L1 penalty on many columns, on one rank: coordinate descent on a set that follows the path.

Each point starts on the line through the last two, with the columns that the strong rule keeps, and takes proximal
Newton steps; one is usual. After each, the optimality conditions of every other column are checked. The folds are
independent, and each has a thread.

Sources: Friedman, Hastie and Tibshirani, J. Stat. Softw. 2010; Tibshirani and others, JRSS B 2012 (strong rules).
Cost of a point: about ten readings of the columns in use, and few of the others.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gramstep.backends.protocols import Quadratic
from gramstep.core.arrays import Array, inner
from gramstep.core.pool import in_parallel
from gramstep.objective.penalties import Penalty
from gramstep.objective.softmax import own_curvature
from gramstep.problem.folds import Fold, Folds
from gramstep.problem.objective import Objective, relative_gap
from gramstep.solvers.costs import Costs
from gramstep.solvers.diagonal import without_intercept
from gramstep.solvers.driver import Stopping
from gramstep.solvers.paths.points import Origin, PathPoint
from gramstep.solvers.paths.screening import Screen
from gramstep.solvers.proximal.solver import ProxNewton, least_penalised
from gramstep.solvers.proximal.subproblems import by_columns, by_gram, gram_cost, transposed_of
from gramstep.solvers.verification import STIFF

_WIDEST, _ROUGHLY = np.log(1.4), 1e-3  # a longer step in the strength is made in parts, which are solved to this gap
_LONGEST_EXTRAPOLATION = 1.5  # times the last step
_TAIL, _TAIL_A_SWEEP = 20, 3  # the gap over a sweep's gain, which grows with the sweeps that a model has needed
_FORCING = 1e-4  # of its gain: the model of a long step is not worth solving more closely
_COLLAPSE = 0.45  # of a column's curvature; a step leaves 1 / e of it if a row in an exponential tail owns it
_MOST_STEPS = 20
_BACKTRACKING, _ROUNDING = 0.5 ** np.arange(30), 1e-13  # the shares of a step that are tried; the noise in F
_VERIFIED_EVERY = 10  # points, if columns are stiff: a gain that they hide only grows as the penalty falls


class WorkingSets:
    name = "path-cd"

    def __init__(self, folds: Folds, stopping: Stopping, null_objectives: Array, pause: Callable[[], None]) -> None:
        self._folds, self._stopping, self._nulls, self._pause = folds, stopping, null_objectives, pause

    def follow(self, origin: Origin, strengths: Array) -> Iterator[list[PathPoint]]:
        problem = self._folds.problem
        walks = [
            _FoldPath(problem, fold, self._stopping, null, origin.strength, coef).follow(strengths)
            for fold, null, coef in zip(self._folds.each, self._nulls, origin.coefs, strict=True)
        ]

        @np.errstate(over="ignore", invalid="ignore")
        def advance(start: int, stop: int) -> list[PathPoint | None]:
            return [next(walk, None) for walk in walks[start:stop]]

        for _ in strengths:
            self._pause()
            parts = in_parallel(advance, len(walks), problem.X.threads, len(walks) * problem.design.stored)
            if len(points := [point for part in parts for point in part if point]) < len(walks):
                return
            yield points


class _Local(NamedTuple):
    """The mean loss and its derivatives: by row, and for the columns of the working set."""

    loss: float
    slopes: Array
    curvature: Array
    border: Array
    diagonal: Array
    gradient: Array


@dataclass(eq=False)
class _Iterate:
    """`coef` is zero outside `columns`, which ascend to the intercept."""

    strength: float
    columns: Array
    coef: Array
    margins: Array

    def over(self, columns: Array) -> Array:
        """The coefficients of these columns."""
        places = np.searchsorted(self.columns, columns)
        return np.where(self.columns[places] == columns, self.coef[:, places], 0.0)


class _FoldPath:
    def __init__(
        self, problem: Objective, fold: Fold, stopping: Stopping, null_objective: float, strength: float, coef: Array
    ) -> None:
        self._problem = problem = fold.objective(problem, 1.0)
        self._stopping, self._null, self._costs = stopping, null_objective, Costs(problem)
        self._columns, self._screen = transposed_of(problem), Screen(problem)
        coef, offset = problem.from_raw(coef), problem.targets.offset
        used = np.append(np.flatnonzero(coef[:, :-1].any(axis=0)), problem.width)
        margins = np.zeros((len(coef), problem.X.shape[0])) if offset is None else offset.copy()
        self._columns.add_margins(used, coef[:, used], margins)
        self._now = self._before = _Iterate(strength, used, coef[:, used], margins)
        self._loss, self._sweeps, self._descent_cost, self._stiff = np.inf, 0.0, 0.0, False

    def follow(self, strengths: Array) -> Iterator[PathPoint]:
        logs = np.log([self._now.strength, *strengths])
        stops = [np.linspace(a, b, 2 + int((a - b) / _WIDEST))[1:] for a, b in pairwise(logs)]
        ratios = iter(np.exp(-np.diff([logs[0], *np.concatenate(stops), stops[-1][-1]])))
        local, unverified = self._local(self._now), list[PathPoint]()
        self._loss, self._candidates = local.loss, self._near(local, self._now, next(ratios))
        for at, (strength, parts) in enumerate(zip(strengths, stops, strict=True)):
            for part in np.exp(parts[:-1]):
                self._solve(part, max(self._stopping.tol, _ROUGHLY), next(ratios))
            objective, gap, steps = self._solve(strength, self._stopping.tol, next(ratios))
            if not gap <= self._stopping.tol:
                return
            coef = np.zeros((len(self._now.coef), self._problem.width + 1))
            coef[:, self._now.columns] = self._now.coef
            coef[:, -1] -= self._now.coef[:, :-1] @ self._problem.centre[self._now.columns[:-1]]
            unverified.append(PathPoint(coef, objective, gap, steps))
            if not self._stiff or len(unverified) == _VERIFIED_EVERY or at == len(strengths) - 1:
                if self._stiff and not self._is_verified(unverified[-1]):
                    return
                yield from unverified
                unverified, self._stiff = [], False

    def _solve(self, strength: float, tol: float, next_ratio: float) -> tuple[float, float, int]:
        """Returns the objective, the gap and the number of steps."""
        now = self._now
        in_use = now.columns[now.coef.any(axis=0)]
        columns = np.union1d(np.append(in_use, self._problem.width), self._candidates)
        at, local = self._start(strength, columns)
        self._before, objective, gap, steps = now, np.inf, np.inf, 0
        while not gap <= tol and steps < (self._stopping.max_iter or _MOST_STEPS):
            remainder, earlier, steps = self._step(at, local, tol), local, steps + 1
            local = self._local(at)
            collapsed = (local.diagonal < _COLLAPSE * earlier.diagonal)[at.coef != 0].any()
            self._candidates = self._near(local, at, next_ratio)
            at, local = self._with_violators(at, local)
            objective = local.loss + self._penalty(at).value(at.coef)
            gap = relative_gap(max(remainder, self._tail() * self._gains(at, local)), objective, self._null)
            gap = np.inf if collapsed else gap
        self._now, self._loss, penalty = at, local.loss, self._penalty(at)
        stiffness = local.diagonal.max(axis=0) > STIFF * (penalty.l2 + penalty.l1**2 / max(objective, 1e-300))
        self._stiff |= int(stiffness[:-1].sum()) > 1
        return objective, gap, steps

    def _start(self, strength: float, columns: Array) -> tuple[_Iterate, _Local]:
        """On the line through the last two points, without a change of sign, unless the last point is better."""
        now, before = self._now, self._before
        last = _Iterate(strength, columns, now.over(columns), now.margins.copy())
        if before.strength > now.strength:
            share = min(
                np.log(now.strength / strength) / np.log(before.strength / now.strength), _LONGEST_EXTRAPOLATION
            )
            both = np.union1d(columns, before.columns)
            coef, penalty = now.over(both), self._penalty(last)
            line = coef + share * (coef - before.over(both))
            own = self._problem.penalty.at(both)
            kept = own.projected(np.where((line * coef > 0) | own.free, line, 0.0))
            margins = now.margins + share * (now.margins - before.margins)
            self._columns.add_margins(both, kept - line, margins)
            ahead = _Iterate(strength, columns, kept[:, np.searchsorted(both, columns)], margins)
            local = self._local(ahead)
            if local.loss + penalty.value(ahead.coef) <= self._loss + penalty.value(last.coef):
                return ahead, local
        return last, self._local(last)

    def _step(self, at: _Iterate, local: _Local, tol: float) -> float:
        """Move `at`, and return what its model may have had left to gain."""
        problem, penalty = self._problem, self._penalty(at)
        objective, diagonal = local.loss + penalty.value(at.coef), local.diagonal + penalty.l2
        diagonal *= problem.varying(diagonal, at.columns[:-1])
        gradient, atol = local.gradient + penalty.l2 * at.coef, tol * objective / self._tail()
        model = Quadratic(
            at.coef.flatten(), gradient.ravel(), diagonal.ravel(), penalty.tiled(len(at.coef)), _FORCING, atol
        )
        if gram_cost(self._costs, at.columns, model) + 2 * self._costs.one_pass < self._descent_cost:
            (best, remainder), self._sweeps = by_gram(self._at(at.strength), model, at.columns, local.curvature), 0.0
        else:
            best, entries = by_columns(problem, model, at.columns, local.curvature, local.border.ravel())
            sweep = len(at.coef) * (problem.design.counts[at.columns[:-1]].sum() + problem.design.rows)
            self._sweeps, self._descent_cost, remainder = entries / sweep, 4 * entries * self._costs.entry, 0.0
        step, change = (
            least_penalised(best.reshape(at.coef.shape), diagonal, penalty) - at.coef,
            np.zeros_like(at.margins),
        )
        self._columns.add_margins(at.columns, step, change)
        for share in _BACKTRACKING:
            coef, margins = penalty.moved(at.coef, share * step), at.margins + share * change
            total = problem.X.derivatives(problem.loss, problem.targets, margins)[0]
            loss = total / problem.totals.weight + problem.totals.constant
            if loss + penalty.value(coef) <= objective + _ROUNDING * problem.magnitude(objective):
                at.coef, at.margins = coef, margins
                return remainder if share == 1 else np.inf
        return np.inf

    def _tail(self) -> float:
        return _TAIL + _TAIL_A_SWEEP * self._sweeps

    def _gains(self, at: _Iterate, local: _Local) -> float:
        """The sum of what each weight would gain alone, with a free intercept following it."""
        penalty, gradient, diagonal = self._penalty(at), local.gradient, local.diagonal
        if self._problem.free_intercept:
            means, diagonal = without_intercept(diagonal, local.border)
            gradient = gradient - means * gradient[:, -1:]
        gradient, diagonal = gradient + penalty.l2 * at.coef, diagonal + penalty.l2
        best = penalty.coordinate_minima(at.coef, gradient, diagonal)
        step = best - at.coef
        return -inner(step, gradient + diagonal * step / 2) - inner(
            np.abs(best) - np.abs(at.coef), penalty.l1 + 0 * best
        )

    def _near(self, local: _Local, at: _Iterate, next_ratio: float) -> Array:
        """The strong rule's columns for a penalty that is so many times weaker."""
        l1, share = self._penalty(at).l1, min(2 / next_ratio - 1, 1.0)
        inside = at.columns[(np.abs(local.gradient) > share * l1).any(axis=0)]
        slopes = local.slopes / (at.strength * self._problem.totals.weight)
        self._outside = self._screen.outside(at.columns, slopes, share)
        return np.append(inside, self._outside)

    def _with_violators(self, at: _Iterate, local: _Local) -> tuple[_Iterate, _Local]:
        sums = self._sums(self._outside, local.slopes, local.curvature)
        penalty = self._problem.penalty.at(self._outside).times(at.strength)
        if not (violating := penalty.steepest(np.zeros_like(sums[2]), sums[2]).any(axis=0)).any():
            return at, local
        columns = np.append(at.columns, self._outside[violating])
        order = np.argsort(columns)
        sums = np.concatenate([local[3:], sums[..., violating]], axis=-1)[..., order]
        return replace(at, columns=columns[order], coef=at.over(columns[order])), _Local(*local[:3], *sums)

    def _local(self, at: _Iterate) -> _Local:
        problem = self._problem
        total, slopes, curvature = problem.X.derivatives(problem.loss, problem.targets, at.margins)
        curvature = problem.model_curvature(at.margins, slopes.copy(), curvature)
        sums = self._sums(at.columns, slopes, curvature)
        sums[0] *= problem.fit_intercept
        sums[2, :, -1] *= problem.fit_intercept
        return _Local(total / problem.totals.weight + problem.totals.constant, slopes, curvature, *sums)

    def _sums(self, columns: Array, slopes: Array, curvature: Array) -> Array:
        each = [self._columns.sums(columns, *rows) for rows in zip(own_curvature(curvature), slopes, strict=True)]
        return np.stack(each, axis=1) / self._problem.totals.weight

    def _penalty(self, at: _Iterate) -> Penalty:
        return self._problem.penalty.at(at.columns).times(at.strength)

    def _at(self, strength: float) -> Objective:
        return replace(self._problem, penalty=self._problem.penalty.times(strength))

    def _is_verified(self, point: PathPoint) -> bool:
        solver = ProxNewton(problem := self._at(self._now.strength), self._stopping.tol)
        state = solver.init(problem.from_raw(point.coef))
        state.gap = point.gap
        solver.verify(state, self._stopping.tol)
        return state.gap is not None and state.gap <= self._stopping.tol
