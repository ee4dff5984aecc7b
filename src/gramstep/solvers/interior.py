"""Links that confine the margins, such as the identity for counts, by an interior-point method.

The loss itself keeps a row's mean off the edge of its range, unless the row's target lies on that edge. Moving such a
target inward by e adds a barrier of strength e, so each step is an ordinary smooth problem. It leaves the row at about
e / multiplier from the edge. Each row's e is then cut so that those which the edge holds come to the same distance, and
that distance shrinks. The barriers of the others fade faster than geometrically.

Source: Boyd and Vandenberghe, Convex Optimization, sections 11.2 to 11.4.
Cost of a step: one smooth solve, warm started; one pass; one AllReduce of two words.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.core.errors import InputError
from gramstep.core.protocols import Buffer
from gramstep.objective import losses
from gramstep.objective.families import Family
from gramstep.objective.links import IDENTITY
from gramstep.objective.losses import Loss
from gramstep.objective.penalties import Penalty
from gramstep.objective.targets import Targets
from gramstep.problem.objective import Objective, Point
from gramstep.problem.totals import Totals
from gramstep.solvers.driver import Solver, State, Stopping, drive, inner_solve

SmoothSolver = Callable[[Objective, float], Solver[Any]]

_FIRST, _FIRST_IF_WARM = 0.1, 1e-3  # of the null model's distance
_NEAR_ENOUGH, _NEAREST = 1e-10, 1e-15  # in the same: once tol is met, and at all; margins are rounded there
_SHRINK = 0.03  # of that distance in a step; a smaller factor costs more inner steps
_HELD = 10  # times the distance that is aimed at: a row within it may be on the edge
_INNER_TOL, _INNER_STEPS = 1e-4, 100  # of the last gap, so that each row that the edge holds is in its place
_CLEARANCES = 0.5 * 0.01 ** np.arange(4)  # of the null margin, that a start is tried at
_START_STEPS = 50


@dataclass(kw_only=True, eq=False)
class BarrierState(State):
    coef: Array
    shifts: Buffer
    """How far each target is moved, with its sign."""
    distance: float
    """From the edge, that is aimed at, as a share of the null model's."""


class Barrier(Solver[BarrierState]):
    step_limit = 40

    def __init__(self, problem: Objective, name: str, smooth_solver: SmoothSolver, tol: float) -> None:
        self.problem, self.name, self._smooth_solver, self._tol = problem, name, smooth_solver, tol
        self._unit = null_distance(problem)

    def init(self, start: Array | None, earlier: State | None = None) -> BarrierState:
        problem, (low, high) = self.problem, self.problem.family.means
        point, mean, y = problem.first_point(start), problem.totals.mean[0], problem.targets.y
        share = _FIRST_IF_WARM if isinstance(earlier, BarrierState) else _FIRST
        if start is not None:  # it may be on the edge, which Newton's method would leave only by doubling the distance
            inside = problem.evaluate(problem.penalty.moved(point.coef, share * (problem.null_model() - point.coef)))
            point = inside if inside.finite else point
        shifts = np.zeros_like(y)
        for target in problem.family.edge_targets:
            shifts += (
                (y == target) * (share if target == low else -share) * (min(mean - low, high - mean) or _NEAR_ENOUGH)
            )
        return BarrierState(objective=point.objective, gap=None, coef=point.coef, shifts=shifts, distance=share)

    def step(self, state: BarrierState) -> BarrierState:
        problem, barred = self.problem, self._barred(state)
        wanted = _INNER_TOL * min(state.gap or 1.0, state.distance)
        stopping = Stopping(max(wanted, self._tol / 10), _INNER_STEPS, wanted)
        solver = self._smooth_solver(barred, stopping.tol)
        inner = drive(solver, solver.init(state.coef), stopping, lambda _: self.pause and self.pause())
        point = problem.evaluate(solver.solution(inner))
        distances = edge_distances(problem, point) / self._unit
        slack, held = summed(problem.comm, self._slack(barred, point), (distances < _HELD * state.distance).any())
        gap = problem.relative(float(slack) / problem.totals.weight, point.objective) + (inner.gap or 0.0)
        gap, distance = min(max(gap, state.distance * bool(held)), 1.0), state.distance * _SHRINK
        return replace(
            state,
            objective=point.objective,
            gap=gap,
            finished=distance < (_NEAR_ENOUGH * _SHRINK if gap <= self._tol else _NEAREST),
            coef=point.coef,
            shifts=state.shifts * np.minimum(distance / distances, 1.0),
            distance=distance,
        )

    def _barred(self, state: BarrierState) -> Objective:
        problem, family = self.problem, self.problem.family
        if not family.edge_targets:  # an infinite mean fits no target
            barred = Loss(losses.barred_inverse_gaussian, state.distance * self._unit)
            return replace(problem, family=replace(family, loss=barred))
        return problem.under(family, replace(problem.targets, y=problem.targets.y + state.shifts))

    def _slack(self, barred: Objective, point: Point) -> float:
        """The duality gap of the barred optimum: the slope of each row's barrier, times its distance."""
        margins, (low, high) = self.problem.margins(point), self.problem.family.margins
        own, with_barrier = (each.X.derivatives(each.loss, each.targets, margins)[1] for each in (self.problem, barred))
        multipliers = own - with_barrier
        ends = (end for end in (low, high) if np.isfinite(end))
        return sum(
            np.where(multipliers != 0, np.maximum(multipliers * (margins - end), 0.0), 0.0).sum() for end in ends
        )

    def resume(self, state: BarrierState, coef: Array) -> bool:
        state.shifts = self.problem.X.buffer(state.shifts)
        return super().resume(state, coef)

    def solution(self, state: BarrierState) -> Array:
        return state.coef


def needs_barrier(problem: Objective) -> bool:
    """Collective. Whether the loss of some row stays finite at an edge."""
    family, targets = problem.family, problem.targets
    if not family.edge_targets:
        return family.reaches_edge and family.power == 3
    on_edge = sum(targets.total(1.0 * (targets.y == target)) for target in family.edge_targets)
    return bool(summed(problem.comm, on_edge)[0])


def null_distance(problem: Objective) -> float:
    """Collective. Of the mean target's margin from the nearest edge."""
    (margin,), (low, high) = problem.family.margin_of(problem.totals.mean), problem.family.margins
    return problem.agreed(float(min(margin - low, high - margin)))


def edge_distances(problem: Objective, point: Point) -> Buffer:
    """Of each of this rank's margins. A row with no weight is free to go anywhere."""
    (margins,), (low, high) = problem.margins(point), problem.family.margins
    return np.where(problem.targets.weights > 0, np.minimum(margins - low, high - margins), np.inf)


def feasible_start(problem: Objective, start: Array | None, smooth_solver: SmoothSolver) -> Array | None:
    """`start`, unless neither it nor the null model gives every row a mean; then coefficients that do.

    They minimise the squared distances of the margins from a little inside their range.
    """
    family, targets, zeros = problem.family, problem.targets, np.zeros(problem.width + 1)
    if start is not None and problem.evaluate(problem.penalty.projected(start), lean=True).finite:
        return start
    (margin,), null = problem.agreed(family.margin_of(problem.totals.mean)), problem.evaluate(problem.null_model())
    (low, high), (margins,) = family.margins_about(margin), problem.margins(null)
    # Across the inverse link's pole the Gaussian loss is finite too, but its local minima there are poor.
    if (
        null.finite
        and not summed(problem.comm, (((margins <= low) | (margins >= high)) & (targets.weights > 0)).any())[0]
    ):
        return start
    sign, clearance = 1.0 if low > -np.inf else -1.0, min(margin - low, high - margin)
    for share in _CLEARANCES:
        end = (low if sign > 0 else high) + sign * share * clearance
        outside = Family("start", IDENTITY, Loss(losses.outside, sign * (high - low - 2 * share * clearance)))
        ends = Targets(np.zeros_like(targets.y) + end, targets.weight, targets.offset)
        totals, penalty = Totals.of(ends, outside, problem.comm), Penalty(zeros, zeros, problem.penalty.bounds)
        distances = replace(problem, family=outside, targets=ends, totals=totals, penalty=penalty)
        coef, _ = inner_solve(smooth_solver(distances, 0.0), None, Stopping(_INNER_TOL, _START_STEPS, verified=False))
        if problem.evaluate(coef, lean=True).finite:
            return coef
    if null.finite:
        return start
    raise InputError(
        f"under the {family.link.name} link no coefficients give every row a mean that the {family.name} family "
        "allows. Fit an intercept, widen the bounds, check the offset, or use the family's usual link"
    )
