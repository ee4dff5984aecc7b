"""The Hessian of a row with several outputs, from the curvature that `Loss.terms` gives."""

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.buffers import on_host


def softmax_coupling(curvature: Array) -> Array:
    """The q for which a row's Hessian is diag(curvature) - q q'. With one output there is none."""
    if len(curvature) == 1:
        return curvature[:, :0]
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
    totals = np.maximum(curvature.sum(axis=0), 1e-300)
    likely, others = curvature > totals / 2, totals - curvature
    np.copyto(others, curvature.sum(axis=0, where=~likely), where=likely)  # the difference would be all rounding
    others /= totals
    return np.multiply(others, curvature, out=others)


def summed_hessian(curvature: Array) -> Array:
    """Of all the rows. Each line of it sums to zero, which gives its diagonal without cancellation."""
    coupling = softmax_coupling(curvature)
    pairs = on_host(coupling @ coupling.T)
    np.fill_diagonal(pairs, 0.0)
    return np.diag(pairs.sum(axis=1)) - pairs


def curvature_roots(curvature: Array) -> Array:
    """For each row, which is the last axis, a matrix B with B'B = its Hessian."""
    if len(curvature) == 1:
        return np.sqrt(curvature)[None]
    shares = curvature / np.maximum(curvature.sum(axis=0), 1e-300)
    return np.sqrt(curvature)[:, None] * (np.eye(len(curvature))[:, :, None] - shares)
