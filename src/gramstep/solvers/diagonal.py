"""Arithmetic on a Hessian's diagonal."""

import numpy as np

from gramstep.core.arrays import Array

CANCELLATION = 1e-12  # of a column's sum of squares: a variance below it is the rounding of the subtraction


def reciprocal(values: Array) -> Array:
    return np.divide(1.0, values, out=np.zeros_like(values), where=values > 1e-300)


def without_intercept(diagonal: Array, border: Array) -> tuple[Array, Array]:
    """The columns' means under the curvature, and the diagonal about them. `border` is the intercept's row."""
    means = border * reciprocal(diagonal[:, -1:])
    means[:, -1] = 0.0
    return means, np.maximum(diagonal - means * border, CANCELLATION * diagonal)
