"""The part of a vector that leaves the margins of certain rows as they are, at any width and on any ranks."""

from dataclasses import replace
from functools import partial

import numpy as np

from gramstep.core.arrays import Array
from gramstep.objective.penalties import Penalty
from gramstep.problem.objective import Objective, shifted_coef
from gramstep.solvers.newton.conjugate_gradients import conjugate_gradients
from gramstep.solvers.newton.preconditioners import Cholesky
from gramstep.solvers.newton.selection import Selector

_RIDGE = 1e-10  # of each column's own square: far above the rounding of a product, and far below any real direction
_INDEPENDENT = 1e-5  # a Gram matrix with no pivot below this has no direction as flat as that ridge
_NOTICEABLE = 1e-5  # of the vector's length: an entry below it is what the ridge and the iteration leave behind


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
    precondition = partial(preconditioner.solve, damped)
    moved, converged = conjugate_gradients(damped, counted, precondition, view.hessian_times(counted, vector))
    part = vector - moved
    part -= part.mean(axis=0) * (len(part) > 1)  # softmax ignores what all classes share
    part *= converged & ((diagonal == 0) | (part**2 * diagonal > _NOTICEABLE**2 * np.sum(vector**2 * diagonal)))
    return problem.agreed(shifted_coef(part, view.shift, -1.0))
