"""Newton's system by preconditioned conjugate gradients, which need only products with the Hessian.

Cost of an iteration: two passes, and one AllReduce of d words.
"""

from collections.abc import Callable

import numpy as np

from gramstep.core.arrays import Array
from gramstep.problem.objective import Objective

_MOST_ITERATIONS, _RESIDUAL = 200, 1e-9  # the error is then below what a diagnosis would notice


def conjugate_gradients(
    problem: Objective,
    curvature: Array,
    precondition: Callable[[Array], Array],
    target: Array,
    most: int = _MOST_ITERATIONS,
) -> tuple[Array, bool]:
    """The step whose product with the Hessian is `target`, and whether it was found. `precondition` must be agreed."""
    step, residual = np.zeros_like(target), target.copy()
    direction = precondition(residual)
    first = size = problem.inner(residual, direction)
    for _ in range(most):
        if size <= _RESIDUAL**2 * first:
            return step, True
        product = problem.hessian_times(curvature, direction)
        if not (along := problem.inner(direction, product)) > 0:
            break
        step, residual = step + size / along * direction, residual - size / along * product
        scaled = precondition(residual)
        size, before = problem.inner(residual, scaled), size
        direction = scaled + size / before * direction
    return step, False
