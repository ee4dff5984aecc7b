"""The expansion of an objective's loss: of a chunk, or of the rows of a whole fit, so that a stream can go on from it."""

from dataclasses import replace

import numpy as np

from gramstep.core.arrays import Array
from gramstep.problem.design import SUBSAMPLE
from gramstep.problem.expansion import Expansion, shared_diagonal
from gramstep.problem.objective import Objective, shifted_gradient
from gramstep.solvers.costs import NEGLIGIBLE_COST, Costs
from gramstep.solvers.proximal.beside_earlier import loss_hessian

_WHOLE_AFTER_FIT = 256  # unknowns: with more, the Hessian would dwarf the model's file
_BUDGET = NEGLIGIBLE_COST / 3  # most fits are never updated, so they spend next to nothing on it
_DIAGONAL_PASSES, _ROWS_AN_UNKNOWN = 3, 20  # what the diagonal costs; a sample that gives a Hessian to about a fifth


def expansion_of(problem: Objective, coef: Array, diagonal: bool) -> Expansion:
    """Collective. `coef` is for X as given."""
    view, weight = problem.centred(), problem.totals.weight
    view = replace(view, penalty=view.penalty.times(0.0))
    point, centre = view.evaluate(view.from_raw(coef)), view.centre
    value, gradient = point.objective * weight, point.gradient * weight
    if not diagonal:
        return Expansion(coef, centre, value, gradient, loss_hessian(view, point), weight)
    squares, sums = (weight * shared_diagonal(each) for each in view.hessian_border(view.curvature(point)))
    squares[-1] *= problem.fit_intercept
    if problem.free_intercept and sums[-1] and (dense := problem.design.always_stored).any():
        means = dense * sums[:-1] / sums[-1]
        squares[:-1] = (squares[:-1] - means * sums[:-1]).clip(0)
        centre, gradient = centre + means, shifted_gradient(gradient, means)
    return Expansion(coef, centre, value, gradient, squares, weight)


def expansions_after_fit(problem: Objective, coef: Array, from_all_rows: bool) -> list[Expansion]:
    """Collective. One for each class against the rest, or else one, for all of the user's columns."""
    design, costs, apart = problem.design, Costs(problem), problem.loss.against_the_rest
    diagonal = len(coef) * (design.columns[-1] + 1) > _WHOLE_AFTER_FIT
    if diagonal:
        step = min(_DIAGONAL_PASSES * costs.one_pass / _BUDGET, SUBSAMPLE)
    else:
        cost = costs.one_pass + costs.newton_step(problem.width + 1)
        step = min(cost / _BUDGET, design.rows / (_ROWS_AN_UNKNOWN * coef.size))
    sample = problem if from_all_rows or step < 2 else problem.on(*design.subsample(int(step)))
    sample = sample if sample.totals.weight else problem
    parts = zip(map(sample.one_class, range(len(coef))), coef[:, None], strict=True) if apart else [(sample, coef)]
    found = [expansion_of(part, own, diagonal) for part, own in parts]
    if sample is not problem:
        found = [_for_all_rows(each, problem) for each in found]
    if diagonal and problem.penalty.has_l1:
        found = [_without_zeros(each) for each in found]
    return [problem.agreed(each).widened(design.columns) for each in found]


def _for_all_rows(sampled: Expansion, problem: Objective) -> Expansion:
    """At the optimum, the gradient of all rows balances the penalty's."""
    penalty, weight, coef = problem.penalty, problem.totals.weight, sampled.coef
    whole = replace(sampled.times(weight / sampled.weight), gradient=-weight * (penalty.l2 * coef + penalty.l1 * np.sign(coef)))
    if whole.is_diagonal and problem.X.sparse and (rare := (whole.hessian[:-1] == 0)).any() and not rare.all():
        counts, known = problem.design.counts, ~rare & ~problem.design.always_stored
        whole.hessian[:-1] += rare * counts * (whole.hessian[:-1] @ known / (counts @ known or 1.0))
    return whole


def _without_zeros(expansion: Expansion) -> Expansion:
    """A sparse model's file stays small. A weight that is zero then enters on the evidence of later rows alone."""
    used = expansion.coef.any(axis=0)
    used[-1] = True
    gradient, hessian = expansion.gradient * used, expansion.hessian * used
    return replace(expansion, centre=expansion.centre * used[:-1], gradient=gradient, hessian=hessian)
