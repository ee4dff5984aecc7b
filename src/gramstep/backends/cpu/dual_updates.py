"""The best duals of one row, given its margins z. Each is compiled as a C function, which returns the gap it had.

They are minus the slopes at the tangent points t = z + diagonal * (-slope(t) - duals). Any t gives feasible duals, so
that root is found roughly. `safety` multiplies the diagonal.
"""

import functools
import math
from typing import Any

import numpy as np
from numba import carray, types

from gramstep.backends.cpu.jit import inlined
from gramstep.backends.cpu.losses import DOUBLES, compiled, exp
from gramstep.backends.protocols import DualTable
from gramstep.objective.losses import Loss, hinge, squared_hinge

TARGET, DIAGONAL, BLOCKS = DualTable.TARGET, DualTable.DIAGONAL, DualTable.BLOCKS
DUAL, TANGENT, CURVATURE = DualTable.DUAL, DualTable.TANGENT, DualTable.CURVATURE

WORK_LINES = 3
"""Of a block's scratch, each as long as the outputs. The margins arrive in the first, and the changes leave there."""

_ROOT_RTOL = 0.1  # of the first residual; the next epoch moves the root anyway
_ROOT_STEPS = 40  # a safeguard for Newton's method
_BRACKET_INSET = 1e-3  # of the bracket's width, so that Newton's method cannot cycle between its two ends

loss_function: Any = None  # `compiled` gives each copy of a template its own


def _smooth_update(row: Any, z: float, parameter: float, safety: float) -> float:
    """Newton's method from the old tangent point, kept inside a bracket. The gap is an estimate."""
    diagonal, old, tangent = safety * row[DIAGONAL], row[DUAL], row[TANGENT]
    if not np.isfinite(tangent):  # a row not yet visited
        tangent = z
        _, slope, row[CURVATURE] = loss_function(row[TARGET], z, parameter)
        row[DUAL] = -slope
    error = tangent - z - diagonal * (row[DUAL] - old)
    low, high, tolerance = min(tangent, tangent - error), max(tangent, tangent - error), _ROOT_RTOL * abs(error)
    distance = z - tangent
    for _ in range(_ROOT_STEPS):
        if not abs(error) > tolerance:
            break
        tangent -= error / (1.0 + diagonal * row[CURVATURE])
        if not low <= tangent <= high:
            tangent = 0.5 * (low + high)
        _, slope, row[CURVATURE] = loss_function(row[TARGET], tangent, parameter)
        row[DUAL] = -slope
        error = tangent - z - diagonal * (row[DUAL] - old)
        inset = _BRACKET_INSET * (high - low)
        low, high = (low, tangent - inset) if error > 0.0 else (tangent + inset, high)
    row[TANGENT] = tangent
    return 0.5 * abs(distance * (row[DUAL] - old)) * (1.0 + diagonal * row[CURVATURE])


@inlined
def _hinged(sign: float, z: float, dual: float, diagonal: float, softness: float) -> tuple[float, float, float]:
    """In closed form: the dual, its tangent point and the gap. `softness` is 0, or 1/2 for the squared hinge."""
    alpha, shortfall = sign * dual, 1.0 - sign * z
    best = max(alpha + (shortfall - softness * alpha) / max(diagonal + softness, 1e-300), 0.0)
    best, slack = best if softness else min(best, 1.0), max(shortfall, 0.0)
    gap = (slack - softness * alpha) ** 2 if softness else slack * (1.0 - alpha)
    return sign * best, sign * (1.0 - softness * best), gap + alpha * (slack - shortfall)


def _hinged_update(row: Any, z: float, softness: float, safety: float) -> float:
    row[DUAL], row[TANGENT], gap = _hinged(2.0 * row[TARGET] - 1.0, z, row[DUAL], safety * row[DIAGONAL], softness)
    return gap


def _against_the_rest_update(row: Any, work: Any, outputs: int, softness: float, safety: float) -> float:
    duals, tangents = carray(row, BLOCKS + 2 * outputs)[BLOCKS:], carray(row, BLOCKS + 2 * outputs)[BLOCKS + outputs :]
    total, diagonal = 0.0, safety * row[DIAGONAL]
    for k in range(outputs):
        dual, tangents[k], gap = _hinged(1.0 if k == row[TARGET] else -1.0, work[k], duals[k], diagonal, softness)
        work[k], duals[k], total = dual - duals[k], dual, total + gap
    return total


@inlined
def _normalised(logs: Any, probabilities: Any) -> float:
    """Softmax of `logs`; returns the logarithm of its denominator."""
    top, total = logs[0], 0.0
    for k in range(len(probabilities)):
        top = max(top, logs[k])
    for k in range(len(probabilities)):
        probabilities[k] = exp(logs[k] - top)
    for k in range(len(probabilities)):
        total += probabilities[k]
    for k in range(len(probabilities)):
        probabilities[k] *= 1.0 / total
    return top + math.log(total)


def _softmax_update(row: Any, work: Any, outputs: int, _: float, safety: float) -> float:
    """The tangents are log-probabilities. Newton's method solves t + diagonal * exp(t) = z, up to a constant."""
    duals, logs = carray(row, BLOCKS + 2 * outputs)[BLOCKS:], carray(row, BLOCKS + 2 * outputs)[BLOCKS + outputs :]
    lines = carray(work, (WORK_LINES, outputs))
    z, probability, residual, label, diagonal = lines[0], lines[1], lines[2], int(row[TARGET]), safety * row[DIAGONAL]
    knee, gap, visited = -math.log(diagonal + 1e-300), _normalised(z, probability), np.isfinite(logs[0])
    if visited:
        for k in range(outputs):
            probability[k] = (k == label) - duals[k]
            gap += probability[k] * (logs[k] - z[k])
            z[k] += diagonal * probability[k]
    else:
        gap, own = gap - z[label], z[label]
        for k in range(outputs):
            logs[k] = min(z[k] - own, knee)
        logs[label], z[label] = 0.0, own + diagonal
        denominator = _normalised(logs, probability)
        for k in range(outputs):
            logs[k] -= denominator
    tolerance = -1.0
    for _step in range(_ROOT_STEPS):
        weights = mean = error = 0.0
        anchor = z[label] - diagonal * probability[label] - logs[label]  # so that the sums below do not cancel
        for k in range(outputs):
            residual[k] = z[k] - diagonal * probability[k] - logs[k] - anchor
            weight = probability[k] / (1.0 + diagonal * probability[k])
            weights, mean, error = weights + weight, mean + weight * residual[k], error + weight * residual[k] ** 2
        mean /= weights
        error = max(error - weights * mean * mean, 0.0)
        if not error > tolerance:
            break
        tolerance = _ROOT_RTOL**2 * error if tolerance < 0.0 else tolerance
        for k in range(outputs):  # above the knee the exponential rules, and a whole step up would overshoot
            step = (residual[k] - mean) / (1.0 + diagonal * probability[k])
            logs[k] = min(logs[k] + step, max(logs[k], knee) + 1.0)
        denominator = _normalised(logs, probability)
        for k in range(outputs):
            logs[k] -= denominator
    probability[label], others = 0.0, 0.0
    for k in range(outputs):
        others += probability[k]
    probability[label] = -others  # 1 less its own would be all rounding
    for k in range(outputs):
        z[k], duals[k] = -probability[k] - duals[k], -probability[k]
    return max(gap, 0.0)


@functools.lru_cache
def update_for(loss: Loss) -> tuple[int, float]:
    """The function's address, and its parameter."""
    softness = 0.5 * loss.smooth
    if loss.outputs > 1:
        signature = types.float64(DOUBLES, DOUBLES, types.intp, types.float64, types.float64)
        return compiled(
            _softmax_update if loss.softmax else _against_the_rest_update, signature, None
        ).address, softness
    signature = types.float64(DOUBLES, types.float64, types.float64, types.float64)
    if loss.function in (hinge, squared_hinge):
        return compiled(_hinged_update, signature, None).address, softness
    return compiled(_smooth_update, signature, loss.function).address, float(loss.parameter)
