"""One chunk of one objective: its optimum beside the earlier rows, and the expansion that stands for all of them.

The chunk is expanded near that optimum. A coefficient that the rows so far would send to infinity, as that of a level
with no claim yet, has no curvature there, and its rows would be forgotten. So the point is found under a further weak
ridge. The expansion keeps the gradient there, and so the answer needs no more than a trace of that ridge.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.core.result import Plan, Result
from gramstep.fitting.options import Options
from gramstep.fitting.solve import Observer, Solution, Start, solve
from gramstep.fitting.streaming.expanding import expansion_of
from gramstep.objective.families import GAUSSIAN
from gramstep.objective.penalties import Penalty
from gramstep.objective.softmax import own_curvature
from gramstep.problem.design import Design
from gramstep.problem.expansion import Expansion
from gramstep.problem.objective import Objective, shifted_coef
from gramstep.solvers.diagonal import reciprocal
from gramstep.solvers.proximal.beside_earlier import BesideEarlier
from gramstep.solvers.theta import Likelihood

_PRIOR = 0.25  # of one informative row, on each column: under a log or logit link, a deviation of about 2
_TRACE = 1e-6  # of that ridge stays in the answer, or separated rows send it so far that the expansion loses its digits
_NEAR = 1e-6  # a gap at which a point is good enough to expand about
_DIAGONAL_TOL = 1e-4  # of a chunk's own objective: beyond it, the diagonal's error is the larger


class ThetaEstimate(NamedTuple):
    """Of the negative binomial, where it is estimated."""

    estimate: float
    information: float


class Learned(NamedTuple):
    expansion: Expansion
    """Of all rows so far, about the new coefficients."""
    result: Result
    theta: ThetaEstimate | None


def learn(
    problem: Objective, earlier: Expansion, theta: ThetaEstimate | None, options: Options, observer: Observer | None
) -> Learned:
    """Collective. The problem's penalty is that of all rows, over the weight of the chunk's."""
    if not earlier.is_diagonal:
        return _learn(problem, earlier, theta, options, observer)
    earlier = earlier.about(earlier.centre * problem.design.always_stored)
    if len(touched := np.flatnonzero(problem.design.counts)) == problem.width:
        return _learn(problem, earlier, theta, options, observer)
    places = np.append(touched if len(touched) else 0, problem.width)
    alone = _minima_alone(problem, earlier)
    alone[:, places] = earlier.coef[:, places]
    earlier = earlier.at(alone)
    learned = _learn(problem.restricted(places[:-1]), earlier.take(places), theta, options, observer)
    return learned._replace(expansion=earlier.put(places, learned.expansion))


def _learn(
    problem: Objective, earlier: Expansion, theta: ThetaEstimate | None, options: Options, observer: Observer | None
) -> Learned:
    def optimum(objective: Objective, options: Options, near: Expansion | None = None) -> Solution:
        if not earlier.weight:
            return _with_absent_classes(problem, solve(objective, options, observer=observer))
        objective = objective.with_theta(theta and theta.estimate)
        if earlier.is_diagonal:
            return _beside_diagonal(objective, earlier, options)
        return _beside_whole(objective, earlier, options, observer, near)

    def stabilised(share: float) -> Objective:
        return replace(problem, penalty=replace(problem.penalty, l2=problem.penalty.l2 + share * prior))

    prior = _prior(problem, earlier)
    is_final = not (prior.any() or theta)
    solution = optimum(
        problem if is_final else stabilised(1.0), options if is_final else replace(options, tol=max(options.tol, _NEAR))
    )
    if theta:
        likelihood = Likelihood(problem, *theta)
        estimate = likelihood.best(solution.coef, theta.estimate)
        theta = ThetaEstimate(estimate, likelihood.information(solution.coef, estimate))
    own = expansion_of(problem.with_theta(theta and theta.estimate), solution.coef, earlier.is_diagonal)
    solution = solution if is_final else optimum(stabilised(_TRACE), options, own)
    theta = theta if earlier.weight or not theta else theta._replace(estimate=solution.theta or np.inf)
    return Learned(problem.agreed(earlier.at(solution.coef).plus(own.at(solution.coef))), solution.result, theta)


def _with_absent_classes(problem: Objective, solution: Solution) -> Solution:
    """No ridge holds an intercept, so that of a class with no row is raised until it expects half a row."""
    is_absent, coef = problem.totals.mean == 0, solution.coef.copy()
    if len(coef) == 1 or not (is_absent.any() and problem.free_intercept):
        return solution
    shares = problem.evaluate(coef).gradient[is_absent, -1].clip(np.finfo(float).tiny)
    coef[is_absent, -1] -= np.log(2 * (problem.totals.effective_rows + 1) * shares)
    coef[:, -1] -= coef[:, -1].mean()
    return replace(solution, coef=problem.agreed(coef))


def _prior(problem: Objective, earlier: Expansion) -> Array:
    """The ridge to add, in the unit of the problem's own. An L1 penalty keeps its weights finite already."""
    penalty, targets, prior = problem.penalty, problem.targets, np.zeros(problem.width + 1)
    if problem.family is GAUSSIAN or penalty.l1[:-1].all():
        return prior
    # Only beside the earlier rows does a single row have a spread, or a chunk with one target any information.
    centre = earlier.centre * problem.design.always_stored if earlier.weight else problem.centred().centre
    least = earlier.diagonal[-1] / (earlier.weight or 1.0) * problem.totals.weight / problem.totals.effective_rows
    margins = problem.X.buffer(problem.totals.null_intercept[:, None]) * problem.X.ones() + problem.offset
    _, slope, curvature = problem.X.derivatives(problem.loss, targets, margins)
    information, above, below, (_, squares, fourths) = summed(
        problem.comm,
        np.abs(own_curvature(curvature)).sum(),
        np.count_nonzero(slope > 0),
        np.count_nonzero(slope < 0),
        problem.X.moments(targets.weights, centre),
    )
    # Fourth over second moments: 1 for an indicator however rare, and about the variance for a number.
    prior[:-1] = _PRIOR * max(information / np.minimum(above, below).clip(1), least) * fourths * reciprocal(squares)
    known = earlier.hessian if earlier.is_diagonal else 0.0
    prior = ((prior - known) / problem.totals.weight - penalty.l2).clip(0) * (penalty.l1 == 0)
    return problem.agreed(np.nan_to_num(prior, posinf=0.0))


def _beside_whole(
    problem: Objective, earlier: Expansion, options: Options, observer: Observer | None, near: Expansion | None
) -> Solution:
    view = problem.centred()
    solver = BesideEarlier(view, earlier.about(view.centre), options.tol, None if near is None else near.hessian)
    name = "newton" if problem.penalty.smooth else "prox-newton"
    plan = Plan(name, "a chunk of a stream, beside the Hessian of the earlier rows", problem.X.backend)
    return solve(solver.problem, options, Start((near or earlier).coef), observer, planned=(solver, plan))


def _beside_diagonal(problem: Objective, earlier: Expansion, options: Options) -> Solution:
    """To any solver, a diagonal quadratic is a ridge that is centred elsewhere than at zero."""
    own, weight, centre = problem.penalty, problem.totals.weight, earlier.centre
    if centre.any():
        problem = replace(problem, design=Design.of(problem.X.select(centre=centre), problem.comm))
    start, least = shifted_coef(earlier.coef, centre), _minima_alone(problem, earlier)
    least[:, -1] += earlier.coef[:, :-1] @ centre
    ridge, options = own.l2 + earlier.hessian / weight, replace(options, tol=max(options.tol, _DIAGONAL_TOL))
    if own.smooth:  # in the distance from that centre, which makes an offset
        targets = replace(problem.targets, offset=problem.X.margins(least) + problem.offset)
        totals = replace(problem.totals, null_intercept=np.zeros(len(start)))
        solution = solve(replace(problem, targets=targets, totals=totals, penalty=Penalty(own.l1, ridge)), options)
        coef = solution.coef + least
    else:
        penalty = replace(own, l2=ridge, linear=(earlier.gradient - earlier.hessian * start) / weight)
        totals = replace(problem.totals, constant=problem.totals.constant - problem.agreed(penalty.value(least)))
        solution = solve(
            replace(problem, penalty=penalty, totals=totals), replace(options, solver="prox-newton"), Start(start)
        )
        coef = solution.coef
    plan = replace(solution.result.plan, reason="a chunk of a stream, beside the diagonal of the earlier rows' Hessian")
    result = replace(solution.result, plan=plan)
    return replace(solution, coef=problem.agreed(shifted_coef(coef, centre, -1.0)), result=result)


def _minima_alone(problem: Objective, earlier: Expansion) -> Array:
    """Of a diagonal expansion and the penalty, with no chunk. The intercept's move is that in the expansion's view."""
    penalty, weight = problem.penalty, problem.totals.weight
    gradient = earlier.gradient / weight + penalty.l2 * earlier.coef
    return penalty.coordinate_minima(earlier.coef, gradient, earlier.hessian / weight + penalty.l2)
