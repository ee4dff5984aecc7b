"""The expansion of an objective's loss: its value, gradient and Hessian, summed over all ranks' rows."""

from dataclasses import replace

from gramstep.core.arrays import Array
from gramstep.problem.expansion import Expansion, shared_diagonal
from gramstep.problem.objective import Objective, shifted_gradient
from gramstep.solvers.hessian import loss_hessian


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
