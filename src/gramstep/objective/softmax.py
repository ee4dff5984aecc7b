"""The Hessian of a row with several outputs, from the curvature that `Loss.terms` gives."""

import numpy as np

from gramstep.core.arrays import Array


def softmax_coupling(curvature: Array) -> Array:
    """The q for which a row's Hessian is diag(curvature) - q q'. With one output there is none."""
    if len(curvature) == 1:
        return np.zeros((1, 0))
    return curvature / np.sqrt(np.maximum(curvature.sum(axis=0), 1e-300))


def apply_curvature(curvature: Array, changes: Array) -> Array:
    """Each row's Hessian times the change of its margins."""
    if len(curvature) == 1:
        return curvature * changes
    coupling = softmax_coupling(curvature)
    return curvature * changes - coupling * (coupling * changes).sum(axis=0)


def own_curvature(curvature: Array) -> Array:
    """The diagonal of each row's Hessian."""
    if len(curvature) == 1:
        return curvature
    others = np.zeros_like(curvature)  # summed from both sides: the total less a near-certain class is all rounding
    others[1:] += np.cumsum(curvature[:-1], axis=0)
    others[:-1] += np.cumsum(curvature[:0:-1], axis=0)[::-1]
    return curvature * (others / np.maximum(curvature.sum(axis=0), 1e-300))


def curvature_roots(curvature: Array) -> Array:
    """For each row, which is the last axis, a matrix B with B'B = its Hessian."""
    if len(curvature) == 1:
        return np.sqrt(curvature)[None]
    shares = curvature / np.maximum(curvature.sum(axis=0), 1e-300)
    return np.sqrt(curvature)[:, None] * (np.eye(len(curvature))[:, :, None] - shares)
