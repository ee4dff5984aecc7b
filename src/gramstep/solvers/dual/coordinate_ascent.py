"""Ridge-penalised objectives, by coordinate ascent on the dual: one row at a time, in random order.

A few epochs suffice where no row alone can move its own margin far, as with wide sparse data. A free intercept is
a multiplier for the constraint that the duals sum to zero, which `damping` holds near its value.
With several outputs a row's duals move together, so each entry of X is read once for all classes.

Sources: Hsieh et al., ICML 2008; Yu, Huang and Lin, Machine Learning 2011; Shalev-Shwartz and Zhang, JMLR 2013.
Cost of a step: one pass, and another to measure the duality gap once it may be small enough.
"""

from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gramstep.backends.protocols import CoordinateMatrix, DualSteps, DualTable
from gramstep.core.arrays import Array, block_of_zeros
from gramstep.core.caching import cached
from gramstep.core.collective import summed
from gramstep.objective.links import LOG
from gramstep.problem.objective import Objective
from gramstep.solvers.driver import Solver, State
from gramstep.solvers.dual.averaging import Averaging
from gramstep.solvers.dual.damping import SMALLEST_PART, Damping
from gramstep.solvers.dual.gap import dual_point, duality_gap
from gramstep.solvers.dual.momentum import Momentum
from gramstep.solvers.dual.parallel import ParallelSweep
from gramstep.solvers.dual.schedule import RowSchedule
from gramstep.solvers.dual.table import duals_in, new_table, set_tangents, tangents_in

_MOST_SWEEPS, _STEP_VISITS = 50, 0.75  # a step sweeps until it has made about an epoch's visits
_RUN, _CACHED_ENTRIES = 8, 4e6  # past the cache, visiting a few neighbours in turn halves an epoch's time
_MEASURE_EVERY = 8  # steps, in case the estimate of the gap misleads
_MOMENTUM_EVERY = 4  # steps, which damp what an extrapolation stirs up
_SLOW = 0.3  # of the last gap: a step on one rank leaves about a tenth
_TIGHT, _CORRECT_EVERY = 2e-5, 3  # even shuffled shards need corrections for such a tol, and early ones cost no epoch
_PERIOD, _PROGRESS = 40, 3  # it has stalled once two periods of steps fail to divide the gap by this
_BAND = 4, 0.05, 0.5  # a hinge's row is set aside past this multiple of the root of the gap, plus this, or at most this
_DRIFT_STEPS, _DRIFT_DIAGONAL = 32, 1e5  # below these, with bounded duals, updates cannot round the weights far


@dataclass(kw_only=True, eq=False)
class DualState(State):
    coef: Array
    """With several outputs, as `side_by_side` lays them out."""
    table: Array
    schedule: RowSchedule
    proximal_centre: Array
    last_estimate: float = np.inf
    least_gaps: list[float] = field(default_factory=list)
    """The least gap by the end of each period so far."""
    momentum: Momentum = field(default_factory=Momentum)
    slow: bool = False
    """The last step was, so ranks take the trouble to correct the next."""
    drift: float = 0.0
    """What `Averaging.drift` has added up to since the weights were made from the duals."""


class DualCoordinateAscent(Solver[DualState]):
    name, step_limit, steps_in_place = "dual-cd", 1000, True

    def __init__(self, problem: Objective, tol: float, seed: int) -> None:
        self.problem, self._tol, self._seed = problem, tol, seed
        assert isinstance(problem.X, CoordinateMatrix)
        self._X, self._run = problem.X, _RUN if problem.X.stored > _CACHED_ENTRIES else 1
        self._outputs, weights = problem.loss.outputs, problem.targets.weights
        self._damping = damping = Damping(problem)
        longest = damping.norms.max(initial=0) * weights.max(initial=0) * damping.steps.columns
        rows, long = summed(problem.comm, np.count_nonzero(weights), longest > _DRIFT_DIAGONAL)
        self._rows, self._may_drift = int(rows), problem.family.link is LOG or bool(long)
        self._ranks = Averaging(problem, tol, bool(long)) if problem.comm.size > 1 else None
        self._parallel = ParallelSweep(problem, damping.move, self._ranks)

    def _by_output(self, coef: Array) -> Array:
        """A view of a state's weights in the usual shape."""
        return coef if self._outputs == 1 else coef.T[: self._outputs]

    def init(self, start: Array | None, earlier: State | None = None) -> DualState:
        problem, table = self.problem, self._new_table()
        columns, duals = self._damping.columns, None if start is None else self._take_duals(table, start, earlier)
        null = np.outer(problem.totals.null_intercept * problem.fit_intercept, columns == problem.width)
        centre = null if start is None else start[:, columns]
        return DualState(
            objective=problem.null_loss,
            gap=None,
            coef=self._weights(duals, centre),
            table=table,
            schedule=RowSchedule(np.flatnonzero(problem.targets.weights)),
            proximal_centre=centre,
        )

    def _weights(self, duals: Array | None, centre: Array) -> Array:
        """A state's, from its duals, or from none."""
        size = self.problem.width + 1
        coef = np.zeros((1, size)) if self._outputs == 1 else block_of_zeros(size, self._outputs)
        if duals is not None:
            self._add(coef, duals * self.problem.targets.weights)
        self._by_output(coef)[:, self._damping.columns] += self._damping.pull * centre
        return coef

    def _add(self, coef: Array, duals: Array) -> None:
        """What a change of the weighted duals does to a state's weights."""
        self._by_output(coef)[:] += self._scaled(self._products(duals, exactly=True))

    def _products(self, duals: Array, exactly: bool = False) -> Array:
        own = self._X.transposed(duals)
        return self._ranks.summed(own, exactly) if self._ranks else own

    def _scaled(self, products: Array) -> Array:
        steps = self._damping.steps
        products[:, :-1] *= steps.columns * (steps.factors.astype(float) if len(steps.factors) else 1.0)
        products[:, -1] *= steps.intercept
        return products

    def _new_table(self) -> Array:
        return new_table(self.problem, self._damping.steps, self._damping.norms)

    def _take_duals(self, table: Array, start: Array, earlier: State | None) -> Array:
        """Set the table's duals to those of these coefficients, and return them."""
        problem, y = self.problem, self.problem.targets.y
        duals, tangents = duals_in(problem, table), tangents_in(problem, table)
        set_tangents(problem, table, problem.first_point(start).margins)
        same_targets = isinstance(earlier, DualState) and np.array_equal(earlier.table[:, DualTable.TARGET], y)
        if isinstance(earlier, DualState) and same_targets and not problem.loss.smooth:
            # At the hinge's kink, a margin does not tell the dual.
            duals[:] = duals_in(problem, earlier.table).clip(-1, 1)
            tangents[:] = problem.loss.signs(y)
        return duals

    def step(self, state: DualState) -> DualState:
        problem, shrunk = self.problem, summed(self.problem.comm, len(state.schedule.active))[0] < self._rows / 2
        if state.steps % _MOMENTUM_EVERY == 0 and state.momentum.is_needed(state.last_estimate):
            self._extrapolate(state)
        if self._ranks:
            self._ranks.correction = None
            if state.slow or (self._tol < _TIGHT and state.steps % _CORRECT_EVERY == _CORRECT_EVERY - 1):
                self._ranks.foresee(self._pull(state))
        self._sweep(state)
        state.drift += self._ranks.drift() if self._ranks else 0.0
        if state.steps == 1 and state.gap is None:  # near enough to tell how small a gap is
            coef = self._by_output(state.coef)
            state.objective = min(
                state.objective, problem.rough_loss(coef) + problem.agreed(problem.penalty.value(coef))
            )
        # The estimate is of the gap during the epoch; by its end the gap has fallen further.
        lag = self._damping.lag(self._by_output(state.coef), state.proximal_centre)
        gaps = float(summed(problem.comm, state.table[:, DualTable.GAP].sum())[0])
        estimate = problem.relative((gaps + lag**2 / 2) / problem.totals.weight, state.objective)
        forecast = estimate * min(estimate / state.last_estimate, 1.0) if state.steps > 1 else np.inf
        state.slow = state.steps > 1 and estimate > _SLOW * state.last_estimate
        state.last_estimate, state.gap = estimate or np.inf, None
        if state.drift and problem.relative(state.drift**2 / problem.totals.weight, state.objective) > self._tol / 10:
            state.coef, state.drift = self._weights(duals_in(problem, state.table), state.proximal_centre), 0.0
        if forecast <= self._tol or shrunk or (state.steps + 1) % _MEASURE_EVERY == 0:
            self._measure(state)
        least = min([state.gap or np.inf, *state.least_gaps[-1:]])
        state.least_gaps[state.steps // _PERIOD :] = [least]
        return state

    def _pull(self, state: DualState) -> Array:
        """How this rank's rows would move the weights, if each took its step from them as they are."""
        table, still = state.table.copy(), DualSteps(0.0, np.empty(0), 0.0)
        self._X.dual_epoch(self.problem.loss, state.schedule.active, table, still, state.coef, self.problem.comm.size)
        change = duals_in(self.problem, table) - duals_in(self.problem, state.table)
        return self._scaled(self._X.transposed(change * self.problem.targets.weights))

    def _sweep(self, state: DualState) -> None:
        comm, visits, gaps = self.problem.comm, 0, state.table[:, DualTable.GAP]
        rng = np.random.default_rng([self._seed, state.steps, comm.rank])

        def epoch(order: Array, coef: Array, safety: float) -> None:
            self._X.dual_epoch(self.problem.loss, order, state.table, self._damping.steps, coef, safety)

        for _ in range(_MOST_SWEEPS):
            order = state.schedule.sweep(gaps, rng, self._run)
            total = int(summed(comm, len(order))[0])
            parts = min(self._damping.recentrings, 1 + total // SMALLEST_PART)
            with self._ranks.sweeping(state.coef) if self._ranks else nullcontext():
                for part in np.array_split(order, parts):
                    state.proximal_centre = self._damping.recentre(
                        self._by_output(state.coef), state.proximal_centre, state.steps
                    )
                    self._parallel.sweep(epoch, part, state.coef, total / (parts * self._rows), state.schedule.even)
            if (visits := visits + total) >= _STEP_VISITS * self._rows:
                break

    def _extrapolate(self, state: DualState) -> None:
        of_weights = self.problem.agreed(self._damping.conjugate(self._by_output(state.coef), state.proximal_centre))
        if (change := state.momentum.extrapolate(self.problem, state.table, of_weights)) is not None:
            self._add(state.coef, change)

    def stalls(self, state: DualState) -> bool:
        if state.steps % _PERIOD or not state.least_gaps:
            return False
        before = state.least_gaps[-3] if len(state.least_gaps) > 2 else _PROGRESS**2
        return state.least_gaps[-1] > before / _PROGRESS or state.steps >= self.step_limit

    @cached
    def _classes(self) -> list[Objective]:
        return [self.problem.one_class(code) for code in range(self._outputs)]

    def _measure(self, state: DualState, last: bool = False) -> None:
        problem, table, coef = self.problem, state.table, self._by_output(state.coef)
        targets, margins, centre = problem.targets, self._X.margins(coef), np.atleast_2d(state.proximal_centre)
        if targets.offset is not None:
            margins += targets.offset
        duals, tangents = duals_in(problem, table).copy(), tangents_in(problem, table).copy()
        if self._rows < problem.design.rows:
            tangents[:, targets.weights == 0] = 0.0
        rounding_matters = self._may_drift or state.steps >= _DRIFT_STEPS

        def measured(part: Objective, outputs: slice) -> tuple[float, float]:
            loss, point = (
                self._X.derivatives(part.loss, part.targets, margins[outputs])[0],
                dual_point(part, duals[outputs], tangents[outputs]),
            )
            point = point._replace(moved=point.moved + state.drift + self._damping.lag(coef[outputs], centre[outputs]))
            return duality_gap(
                part, coef[outputs], margins[outputs], loss, point, self._tol, rounding_matters, self._products
            )

        state.objective, state.gap = measured(problem, slice(None))
        if problem.loss.against_the_rest and (last or state.gap <= self._tol):  # the sum can hide a rare class's
            state.gap = max(measured(part, slice(k, k + 1))[1] for k, part in enumerate(self._classes))
        if problem.loss.hinged:
            shortfalls = 1 - problem.loss.signs(targets.y) * margins
            band = min(_BAND[0] * np.sqrt(state.gap) + _BAND[1], _BAND[2])
            pinned = ((shortfalls < -band) & (duals == 0) | (shortfalls > band) & (np.abs(duals) == 1)).all(axis=0)
            state.schedule.active = np.flatnonzero((targets.weights > 0) & ~pinned)
            table[pinned, DualTable.GAP] = 0.0

    def verify(self, state: DualState, tol: float) -> None:
        if state.gap is None or state.finished or (self.problem.loss.against_the_rest and state.gap > tol):
            self._measure(state, last=True)

    def resume(self, state: DualState, coef: Array) -> bool:
        """The duals of a release that damped otherwise are kept, and the weights are made from them again."""
        diagonal, columns = self._new_table()[:, DualTable.DIAGONAL], self._damping.columns
        same_columns = np.size(state.proximal_centre) == self._outputs * len(columns)
        same = same_columns and np.allclose(state.table[:, DualTable.DIAGONAL], diagonal, rtol=1e-12, atol=0)
        if not all(self.problem.comm.allgather(same)):
            state.table[:, DualTable.DIAGONAL], state.proximal_centre = diagonal, coef[:, columns]
            state.coef = self._weights(duals_in(self.problem, state.table), state.proximal_centre)
        return True

    def solution(self, state: DualState) -> Array:
        return self._by_output(state.coef).copy()

    def details(self, state: DualState) -> dict[str, Any]:
        return {"objective": None} if state.gap is None else {}
