"""When a Newton decrement may stand for the gap.

It may not where curvature is about to collapse. One huge cell, heavy row or large offset can own the Hessian; each
step then moves that row's margin by about 1 and gains next to nothing, however far the optimum is. No loss is
negative, so F without such rows lies below F: the gap is at most their loss, plus the gap of the rest.

Cost: one step of the solver where that is cheap. Elsewhere only single coordinates are tried, which takes no pass if
a sample of the rows shows that they are at rest, and otherwise about four.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.core.protocols import Buffer
from gramstep.objective.families import GAUSSIAN
from gramstep.objective.softmax import own_curvature
from gramstep.problem.design import SUBSAMPLE, Design
from gramstep.problem.objective import Objective, Point, shifted_coef, shifted_gradient
from gramstep.solvers.costs import NEGLIGIBLE_COST, Costs
from gramstep.solvers.diagonal import reciprocal, without_intercept

NewtonStep: TypeAlias = Callable[[Objective, Point], tuple[Array, float]]
"""The step to the minimum of a quadratic model at this point, and the gap if the model holds that far."""

_LOOK_AHEAD = 1.5  # steps: one alone would leave a squared hinge's row exactly on its kink
_COLLAPSE = 0.5  # of a row's curvature; that of an exponential tail falls to 1 / e with each step
_HELD_FAST = 1e-7  # relative: rows that collapse for a smaller gain own their column, and are not merely unfinished
_ROUNDS = 4  # rows that were hidden behind the ones left out may collapse in their turn
_FEWEST_ROWS = 4  # of a sample, for its curvature in a column to say anything of the other rows'
_WIDEST_SAMPLED = 1 << 15  # a sample lacks most of more columns, and only a ridge can then vouch for them
STIFF = 1e6  # curvature over penalty: an iteration may miss a direction that much flatter than its columns
_STIFF_PASSES, _STIFFEST_BUDGET = 2, 100  # for their Gram matrix; negligible costs, if the penalty is as good as none
_NO_CLASS = -1e30  # an offset that leaves a class out of a row's softmax


def verified_gap(
    problem: Objective, point: Point, tol: float, newton_step: NewtonStep | None, if_needed: NewtonStep | None = None
) -> float:
    """Relative. With no `newton_step` it is only what one coordinate could gain, and 0 if that is within `tol`.

    If rows collapse although it gains next to nothing, `if_needed` takes over: correlated columns hide a joint gain.
    """
    if newton_step is None and any(
        problem.relative(gain, point.objective) <= tol for gain in _sampled_gains(problem, point)
    ):
        return 0.0
    rest, at, left_out = problem, point, 0.0
    for _ in range(_ROUNDS):
        step, gap = (newton_step or _coordinate_step)(rest, at)
        collapsing = collapsing_rows(rest, at, step) if gap < np.inf else None
        if collapsing is None:
            return problem.relative(min(left_out + gap, point.objective), point.objective)
        rest, loss = _without(rest, at, collapsing)
        at, left_out = rest.evaluate(point.coef), left_out + loss
        if newton_step is None and problem.relative(gap, point.objective) <= _HELD_FAST:
            newton_step = if_needed
    return problem.relative(point.objective, point.objective)


def stiff_step(problem: Objective, point: Point, newton_step: NewtonStep) -> tuple[Array, float]:
    """The step in the columns whose curvature is largest beside their penalty, and the relative gap that it shows.

    Two of them can be nearly collinear, as a start and an end time are. Neither alone then gains anything, and a
    method without a Gram matrix stops far from the optimum. The penalty keeps the other columns from doing that.
    """
    penalty, step, costs = problem.penalty, np.zeros_like(point.coef), Costs(problem)
    damping = penalty.l2[:-1] + penalty.l1[:-1] ** 2 / max(point.objective, 1e-300)
    stiffness = problem.typical_curvature * problem.rough_variances / np.maximum(damping, 1e-150)
    columns = np.flatnonzero(stiffness > STIFF)
    columns = columns[np.argsort(-stiffness[columns], kind="stable")]
    budget = max(
        _STIFF_PASSES * costs.one_pass, NEGLIGIBLE_COST * (_STIFFEST_BUDGET if stiffness.max() > STIFF**2 else 1)
    )
    while len(columns) > 1 and costs.newton_step(len(columns) + 1) > budget:
        columns = columns[: len(columns) * 3 // 4]
    if len(columns) < 2:
        return step, 0.0
    kept = np.append(np.sort(columns), problem.width)
    step[:, kept], gain = newton_step(*problem.restricted_at(point, kept))
    return step, problem.relative(min(gain / 2, point.objective), point.objective)


def collapsing_rows(problem: Objective, point: Point, step: Array) -> Buffer | None:
    """For each output of this rank's rows, whether its curvature collapses along the step. None if none's does."""
    if problem.family is GAUSSIAN:
        return None
    X, margins = problem.X, problem.margins(point)
    ahead = X.gradient(problem.loss, problem.targets, problem.raw(point.coef + _LOOK_AHEAD * step))[2]

    def curvature(z: Buffer) -> Buffer:
        _, slope, own = X.derivatives(problem.loss, problem.targets, z)
        return own if problem.family.convex else problem.model_curvature(z, slope, own)

    before, after = curvature(margins), curvature(ahead)
    collapsing = after < _COLLAPSE * before
    return collapsing if summed(problem.comm, collapsing.any())[0] else None


def _without(problem: Objective, point: Point, collapsing: Buffer) -> tuple[Objective, float]:
    """An objective that lies below this one everywhere, and how far below at this point."""
    targets, rows, constant = problem.targets, np.flatnonzero(collapsing.any(axis=0)), problem.family.constant
    y, margins, gone = targets.y[rows], problem.margins(point)[:, rows], collapsing[:, rows]
    losses, weights, offset = problem.loss.terms(y, margins)[0], targets.weights.copy(), targets.offset
    constants, whole = constant(y) if constant else 0.0 * y, np.ones_like(rows, bool)
    if len(collapsing) > 1:  # a row may rule out one class and still be in doubt between the others
        whole = gone[y.astype(np.intp), np.arange(len(rows), like=rows)]
        offset = np.where(collapsing, _NO_CLASS, 0.0 if offset is None else offset)
        losses -= np.where(whole, 0.0, problem.loss.terms(y, np.where(gone, _NO_CLASS, margins))[0])
    loss, lost = summed(problem.comm, weights[rows] @ np.abs(losses + constants), weights[rows] @ constants)
    weights[rows[whole]] = 0.0
    totals = replace(problem.totals, constant=problem.totals.constant - float(lost) / problem.totals.weight)
    rest = replace(problem, targets=replace(targets, weight=weights, offset=offset), totals=totals)
    return rest, float(loss) / totals.weight


def _coordinate_step(problem: Objective, point: Point) -> tuple[Array, float]:
    view, diagonal, border = problem.centred_border(problem.curvature(point))
    return _by_coordinates(view, point, diagonal * view.varying(diagonal), border, unknown=0.0)


def _by_coordinates(
    view: Objective, point: Point, diagonal: Array, border: Array, unknown: float
) -> tuple[Array, float]:
    """Each coordinate's own step, with the intercept following it, and the largest gain of one."""
    penalty, coef = view.penalty, point.coef
    means, centred = without_intercept(diagonal, border * (view.free_intercept & (diagonal > 0)))
    gradient = shifted_gradient(point.gradient, view.shift)
    gradient = penalty.steepest(coef, gradient - means * gradient[:, -1:])
    curvature = centred + penalty.l2
    step = -gradient * reciprocal(curvature)
    gain = np.where((curvature == 0) & (gradient != 0), unknown, -gradient * step / 2).max()
    step[:, -1] -= (means * step).sum(axis=1)
    return shifted_coef(step, view.shift, -1.0), float(gain)


def _sampled_gains(problem: Objective, point: Point) -> Iterator[float]:
    """The same gain by the curvature of ever more rows, counting only what is stable and rests on several of them."""
    design = problem.design
    if problem.width > _WIDEST_SAMPLED and not problem.penalty.l2[:-1].all():
        return
    for larger in (False, True)[: 1 + (design.rows > SUBSAMPLE * _FEWEST_ROWS * problem.width)]:
        some, rows = (
            design.subsample(SUBSAMPLE) if larger else (Design.of(design.sample[0], design.comm), design.sample[1])
        )
        totals = replace(problem.totals, weight=problem.totals.weight * some.rows / design.rows)
        sample = replace(problem, design=some, targets=problem.targets.take(rows), totals=totals)
        at = replace(point, margins=None)
        curvature = sample.curvature(at)
        step, gain = _sampled_step(sample, at, curvature)
        if gain < np.inf and (collapsing := collapsing_rows(sample, at, step)) is not None:
            gain = _sampled_step(sample, at, curvature * ~collapsing)[1]
        yield gain


def _sampled_step(sample: Objective, point: Point, curvature: Buffer) -> tuple[Array, float]:
    diagonal, border = sample.hessian_border(curvature)
    weights = np.square(own_curvature(curvature) / sample.totals.weight)
    (fourths,) = sample.X.many_moments(weights, sample.centre, (4,))
    squares = np.column_stack(summed(sample.comm, fourths, weights.sum(axis=1)))
    supported = diagonal**2 >= _FEWEST_ROWS * squares
    return _by_coordinates(sample, point, diagonal * supported, border, unknown=np.inf)
