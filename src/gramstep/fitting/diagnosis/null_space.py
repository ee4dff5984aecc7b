"""The part of a vector that leaves the margins of certain rows as they are, at any width and on any ranks."""

from dataclasses import replace

import numpy as np

from gramstep.core.arrays import Array
from gramstep.objective.penalties import Penalty
from gramstep.problem.objective import Objective, shifted_coef
from gramstep.solvers.newton.preconditioners import Cholesky
from gramstep.solvers.newton.selection import Preconditioner, Selector

_RIDGE = 1e-10  # of each column's own square: far above the rounding of a product, and far below any real direction
_INDEPENDENT = 1e-5  # a Gram matrix with no pivot below this has no direction as flat as that ridge
_NOTICEABLE = 1e-5  # of the vector's length: an entry below it is what the ridge and the iteration leave behind
_MOST_ITERATIONS, _RESIDUAL = 200, 1e-9  # of conjugate gradients; their error is then below what is noticeable


def null_part(problem: Objective, counted: Array, vector: Array) -> Array:
    """`counted` is 1 for each output of a row that must stay, and else 0. All zeros if no such part can be shown."""
    view, diagonal, _ = problem.centred_border(counted)
    diagonal *= view.varying(diagonal)
    vector, ridge = shifted_coef(vector, view.shift), _RIDGE * diagonal.max(axis=0)
    ridge[ridge == 0] = 1.0  # so that the rounding left in a constant column moves nothing
    damped = replace(view, penalty=Penalty(0 * ridge, ridge), shift=None)
    preconditioner = Selector(damped).build(counted, 0.0)
    matrix, filled = preconditioner.matrix, diagonal[:, : problem.width + problem.fit_intercept].all()
    if (
        filled
        and isinstance(matrix, Cholesky)
        and preconditioner.accurate
        and matrix.scales.all()
        and matrix.least_pivot > _INDEPENDENT
    ):
        return 0 * vector
    moved, converged = conjugate_gradients(damped, counted, preconditioner, view.hessian_times(counted, vector))
    part = vector - moved
    part -= part.mean(axis=0) * (len(part) > 1)  # softmax ignores what all classes share
    part *= converged & ((diagonal == 0) | (part**2 * diagonal > _NOTICEABLE**2 * np.sum(vector**2 * diagonal)))
    return problem.agreed(shifted_coef(part, view.shift, -1.0))


def conjugate_gradients(
    problem: Objective, curvature: Array, preconditioner: Preconditioner, target: Array, most: int = _MOST_ITERATIONS
) -> tuple[Array, bool]:
    """The step whose product with the Hessian is `target`, and whether it was found."""
    step, residual = np.zeros_like(target), target.copy()
    direction = preconditioner.solve(problem, residual)
    first = size = problem.inner(residual, direction)
    for _ in range(most):
        if size <= _RESIDUAL**2 * first:
            return step, True
        product = problem.hessian_times(curvature, direction)
        if not (along := problem.inner(direction, product)) > 0:
            break
        step, residual = step + size / along * direction, residual - size / along * product
        scaled = preconditioner.solve(problem, residual)
        size, before = problem.inner(residual, scaled), size
        direction = scaled + size / before * direction
    return step, False
