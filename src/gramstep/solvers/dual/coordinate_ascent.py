"""Ridge-penalised objectives on one rank, by coordinate ascent on the dual: one row at a time, in random order.

A few epochs suffice where no row alone can move its own margin far, as with wide sparse data. A free intercept is
a multiplier for the constraint that the duals sum to zero: within an epoch a proximal term holds it near its value.

Sources: Hsieh et al., ICML 2008; Shalev-Shwartz and Zhang, JMLR 2013.
Cost of a step: one pass, and another to measure the duality gap once it may be small enough.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gramstep.backends.protocols import CoordinateMatrix, DualTable
from gramstep.core.arrays import Array
from gramstep.core.errors import DivergenceError
from gramstep.objective.links import LOG
from gramstep.problem.objective import Objective
from gramstep.solvers.driver import Solver, State
from gramstep.solvers.dual.gap import dual_point, duality_gap
from gramstep.solvers.dual.schedule import RowSchedule

_MOST_SWEEPS, _STEP_VISITS = 50, 0.75  # a step sweeps until it has made about an epoch's visits
_RUN, _CACHED_ENTRIES = 8, 4e6  # past the cache, visiting a few neighbours in turn halves an epoch's time
_PROXIMAL_COLUMN = 0.05  # the squared size of a free intercept's column, over that of a typical row
_MEASURE_EVERY = 8  # steps, in case the estimate of the gap misleads
_PERIOD, _PROGRESS = 40, 3  # it has stalled once two periods of steps fail to divide the gap by this
_BAND = 4, 0.05, 0.5  # a hinge's row is set aside past this multiple of the root of the gap, plus this, or at most this
_DRIFT_STEPS, _DRIFT_DIAGONAL = 32, 1e5  # below these, with bounded duals, updates cannot round the weights far
_TABLE_BLOCK = 4096  # rows of the table that stay in the cache while their columns are filled


@dataclass(kw_only=True, eq=False)
class DualState(State):
    coef: Array
    table: Array
    schedule: RowSchedule
    proximal_centre: float
    last_estimate: float = np.inf
    least_gaps: list[float] = field(default_factory=list)
    """The least gap by the end of each period so far."""


class DualCoordinateAscent(Solver[DualState]):
    name, step_limit, steps_in_place = "dual-cd", 1000, True

    def __init__(self, problem: Objective, tol: float, seed: int) -> None:
        self.problem, self._tol, self._seed = problem, tol, seed
        self._scaled, self._scale = problem, _ = _with_even_ridge(problem)
        assert isinstance(problem.X, CoordinateMatrix)
        self._X, self._run = problem.X, _RUN if problem.X.stored > _CACHED_ENTRIES else 1
        typical = float(problem.targets.total(problem.design.squared_norms)) / problem.totals.weight
        if not np.isfinite(typical):
            raise DivergenceError("the squared length of a row overflows; rescale the largest columns")
        ridge, intercept_ridge = problem.penalty.l2[-2:] * problem.totals.weight
        of_intercept = 1 / intercept_ridge if intercept_ridge else _PROXIMAL_COLUMN * (typical or 1.0) / ridge
        self._inverse_ridge = np.array([1 / ridge, of_intercept * problem.fit_intercept])
        self._may_drift = (
            problem.family.link is LOG
            or problem.design.squared_norms.max() * problem.targets.weights.max() > _DRIFT_DIAGONAL * ridge
        )

    def init(self, start: Array | None, earlier: State | None = None) -> DualState:
        problem, targets, weights = self._scaled, self.problem.targets, self.problem.targets.weights
        offset = 0.0 if targets.offset is None else targets.offset[0]
        diagonal = weights * (self._inverse_ridge[0] * problem.design.squared_norms + self._inverse_ridge[1])
        duals: tuple[Any, ...] = (0.0, np.inf, 0.0)
        coef, centre = np.zeros((1, problem.width + 1)), (problem.null_model() if start is None else start)[0, -1]
        if start is not None:
            margins = problem.first_point(start / self._scale).margins
            _, slope, curvature = problem.loss.terms(targets.y, margins)
            duals = -slope[0], margins[0], curvature[0]
            same_targets = isinstance(earlier, DualState) and np.array_equal(
                earlier.table[:, DualTable.TARGET], targets.y
            )
            if isinstance(earlier, DualState) and same_targets and not problem.loss.smooth:
                # At the hinge's kink, a margin does not tell the dual.
                duals = np.clip(earlier.table[:, DualTable.DUAL], -1, 1), 2 * targets.y - 1, 0.0
            coef = self._X.transposed(duals[0][None] * weights) * np.repeat(self._inverse_ridge, [problem.width, 1])
        coef[0, -1] += centre * problem.free_intercept
        table, schedule = (
            _table(targets.y, weights, offset, diagonal, *duals, 0.0),
            RowSchedule(np.flatnonzero(weights)),
        )
        return DualState(
            objective=problem.null_loss, gap=None, coef=coef, table=table, schedule=schedule, proximal_centre=centre
        )

    def step(self, state: DualState) -> DualState:
        problem, rng = self._scaled, np.random.default_rng([self._seed, state.steps])
        rows, visits, gaps = np.count_nonzero(problem.targets.weights), 0, state.table[:, DualTable.GAP]
        everything = len(state.schedule.active) == rows
        for _ in range(_MOST_SWEEPS):
            if problem.free_intercept:  # centre the proximal term where the intercept now is
                move = state.coef[0, -1] - state.proximal_centre
                state.proximal_centre += move
                state.coef[0, -1] += move
            order = state.schedule.sweep(gaps, rng, self._run)
            self._X.dual_epoch(problem.loss, order, state.table, self._inverse_ridge, state.coef)
            if (visits := visits + len(order)) >= _STEP_VISITS * rows:
                break
        # The estimate is of the gap during the epoch; by its end the gap has fallen further.
        estimate = problem.relative(gaps.sum() / problem.totals.weight, state.objective)
        forecast = estimate * min(estimate / state.last_estimate, 1.0) if state.steps > 1 else np.inf
        state.last_estimate, state.gap = estimate or np.inf, None
        if forecast <= self._tol or not everything or (state.steps + 1) % _MEASURE_EVERY == 0:
            self._measure(state)
        least = min([state.gap or np.inf, *state.least_gaps[-1:]])
        state.least_gaps[state.steps // _PERIOD :] = [least]
        return state

    def stalls(self, state: DualState) -> bool:
        if state.steps % _PERIOD or not state.least_gaps:
            return False
        before = state.least_gaps[-3] if len(state.least_gaps) > 2 else _PROGRESS**2
        return state.least_gaps[-1] > before / _PROGRESS or state.steps >= self.step_limit

    def _measure(self, state: DualState) -> None:
        problem, table = self._scaled, state.table
        targets, weights = problem.targets, problem.targets.weights
        margins = self._X.margins(state.coef) + (0.0 if targets.offset is None else targets.offset)
        duals, tangents = table[:, DualTable.DUAL].copy(), np.where(weights > 0, table[:, DualTable.TANGENT], 0.0)
        loss, point = self._X.derivatives(problem.loss, targets, margins)[0], dual_point(problem, duals, tangents)
        state.objective = problem.objective(loss, state.coef)
        rounding_matters = self._may_drift or state.steps >= _DRIFT_STEPS
        state.gap = duality_gap(problem, state.coef, margins[0], loss, point, self._tol, rounding_matters)
        if problem.loss.hinged:
            shortfalls = 1 - (2 * targets.y - 1) * margins[0]
            band = min(_BAND[0] * np.sqrt(state.gap) + _BAND[1], _BAND[2])
            pinned = (shortfalls < -band) & (duals == 0) | (shortfalls > band) & (np.abs(duals) == 1)
            state.schedule.active = np.flatnonzero((weights > 0) & ~pinned)
            table[pinned, DualTable.GAP] = 0.0

    def verify(self, state: DualState, tol: float) -> None:
        if state.gap is None or state.finished:
            self._measure(state)

    def solution(self, state: DualState) -> Array:
        return state.coef * self._scale

    def details(self, state: DualState) -> dict[str, Any]:
        return {"objective": None} if state.gap is None else {}


def _with_even_ridge(problem: Objective) -> tuple[Objective, Array | float]:
    """The kernel knows one strength for all columns. Where they differ, it gets columns scaled to make them equal."""
    ridge = problem.penalty.l2
    if (strongest := ridge[:-1].max()) == ridge[:-1].min():
        return problem, 1.0
    scale = np.append(np.sqrt(strongest / ridge[:-1]), 1.0)
    design = replace(problem.design, X=problem.X.select(scale=scale[:-1], dtype=np.dtype(np.float64)))
    return replace(problem, design=design, penalty=replace(problem.penalty, l2=ridge * scale**2)), scale


def _table(*columns: Array | float) -> Array:
    """Filled a block at a time, so that each cache line is fetched once."""
    whole = np.broadcast_arrays(*columns)
    table = np.empty((len(whole[0]), len(whole)))
    for start in range(0, len(table), _TABLE_BLOCK):
        table[start : start + _TABLE_BLOCK].T[:] = [column[start : start + _TABLE_BLOCK] for column in whole]
    return table
