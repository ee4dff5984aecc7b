"""The minimum of a quadratic with an L1 penalty and bounds, given its Hessian.

Coordinate descent finds the signs and the active bounds, and a Cholesky factor of the free weights' Hessian finishes
what would take it thousands of sweeps. A weight that reaches zero or a bound leaves the factor by plane rotations.

Source: Osborne, Presnell and Turlach, IMA J. Numer. Anal. 2000.
"""

from typing import NamedTuple

import numpy as np

from gramstep.backends.cpu.blas import lapack
from gramstep.backends.cpu.descent import Kinks, through_gram
from gramstep.backends.cpu.intrinsics import call
from gramstep.backends.cpu.jit import inlined, kernel, routine
from gramstep.backends.protocols import Minimum, Quadratic
from gramstep.core.arrays import Array
from gramstep.objective.penalties import Penalty

_ROUNDS = 50  # of guessing the signs and solving; two or three are usual
_JITTER, _JITTER_GROWTH = 8 * np.finfo(float).eps, 100  # first added to a unit diagonal, and after each failure
_EXACT_PIVOT = 1e-8  # above it, the jitter changes a step too little to need another
_REMOVAL_WORK = 3e8  # the square of the size, times the weights that may leave in a round: a fraction of a second
_UPLO, _SIZE, _ONE, _INFO = range(4)


class _Face(NamedTuple):
    """The weights that are `free`, with U'U = their Hessian, scaled to a unit diagonal. The rest is scratch."""

    free: Array
    upper: Array
    scales: Array
    gradient: Array
    step: Array
    moves: Array
    integers: Array
    potrf: int
    potrs: int


@routine
def _factor(hessian: Array, size: int, face: _Face) -> float:
    """Returns the least pivot, or 0 if no jitter helps."""
    free, upper, scales, integers = face.free, face.upper, face.scales, face.integers
    jitter, integers[_SIZE] = _JITTER * np.sqrt(size), size
    while jitter < size:
        for a in range(size):
            line, source = upper[a * size :], hessian[free[a]]
            for b in range(a + 1, size):
                line[np.uint64(b)] = source[np.uint64(free[np.uint64(b)])] * scales[a] * scales[np.uint64(b)]
            line[a] = 1 + jitter
        call(face.potrf, (integers, integers[_SIZE:], upper, integers[_SIZE:], integers[_INFO:]))
        if integers[_INFO] == 0:
            least = 1.0
            for a in range(size):
                least = min(least, upper[a * size + a] ** 2)
            return least
        jitter *= _JITTER_GROWTH
    return 0.0


@routine
def _remove(upper: Array, size: int, gone: int, row: Array) -> None:
    """Make this row and column of U'U those of the identity."""
    for b in range(gone + 1, size):
        row[b], upper[gone * size + b] = upper[gone * size + b], 0.0
    for a in range(gone + 1):
        upper[a * size + gone] = a == gone
    for a in range(gone + 1, size):
        line, rest = upper[a * size + a : (a + 1) * size], row[a:size]
        length = np.sqrt(line[0] ** 2 + rest[0] ** 2)
        cosine, sine = line[0] / length, rest[0] / length
        for b in range(len(line)):
            line[b], rest[b] = cosine * line[b] + sine * rest[b], cosine * rest[b] - sine * line[b]


@inlined
def _piece(kinks: Kinks, j: int, w: float) -> tuple[float, float]:
    """The ends of the interval about w on which its penalty is smooth. On a kink, w is one of them."""
    low, high = (kinks.low[j], kinks.high[j]) if len(kinks.low) else (-np.inf, np.inf)
    if kinks.l1[j] > 0.0:
        return max(low, 0.0) if w >= 0.0 else low, min(high, 0.0) if w <= 0.0 else high
    return low, high


@routine
def _descend_face(kinks: Kinks, size: int, face: _Face, w: Array) -> float:
    """Towards the minimum with the signs held. Returns what it would still gain, if too many weights reach a kink."""
    free, upper, scales, gradient, step, moves, integers = face[:7]
    sizes, promised = integers[_SIZE:], 0.0
    for _ in range(2 + int(_REMOVAL_WORK / size**2)):
        for a in range(size):
            step[a] = -gradient[a]
        call(face.potrs, (integers, sizes, integers[_ONE:], upper, sizes, step, sizes, integers[_INFO:]))
        length, gone, kink, promised = 1.0, -1, 0.0, 0.0
        for a in range(size):
            j, change = free[a], scales[a] * step[a]
            promised -= gradient[a] * step[a] / 2
            low, high = _piece(kinks, j, w[j])
            end = high if change > 0.0 else low
            if change != 0.0 and (end - w[j]) / change <= length:
                length, gone, kink = (end - w[j]) / change, a, end
        for a in range(size):
            j = free[a]
            low, high = _piece(kinks, j, w[j])
            moved = kink if a == gone else min(max(w[j] + length * scales[a] * step[a], low), high)
            moves[a], w[j] = moves[a] + (moved - w[j]), moved
            gradient[a] *= 1 - length
        if gone < 0:
            return 0.0
        gradient[gone] = 0.0
        _remove(upper, size, gone, step)
    return promised


@inlined
def _pull(kinks: Kinks, j: int, w: float, slope: float) -> float:
    """The size of the least subgradient."""
    l1, bounded = kinks.l1[j], len(kinks.low) > 0
    up = 0.0 if bounded and w >= kinks.high[j] else -slope - (l1 if w >= 0.0 else -l1)
    down = 0.0 if bounded and w <= kinks.low[j] else slope - (l1 if w <= 0.0 else -l1)
    return max(up, down, 0.0)


@kernel
def _round(
    hessian: Array, diagonal: Array, kinks: Kinks, sweeps: int, rtol: float, face: _Face, slope: Array, w: Array
) -> tuple[float, float, float]:
    """Returns what the face has left to gain, what the other weights would gain alone, and the least pivot."""
    through_gram(hessian, diagonal, kinks, sweeps, (rtol, 0.0, 0.0), face.free, slope, w)
    l1, size, remainder, outside, pivot = kinks.l1, 0, 0.0, 0.0, 1.0
    for j in range(len(w)):
        low, high = _piece(kinks, j, w[j])
        if diagonal[j] > 0.0 and low < w[j] < high:
            face.free[size], face.scales[size], face.moves[size] = j, 1 / np.sqrt(diagonal[j]), 0.0
            face.gradient[size] = (slope[j] + l1[j] * np.sign(w[j])) * face.scales[size]
            size += 1
    if size:
        pivot = _factor(hessian, size, face)
        remainder = _descend_face(kinks, size, face, w) if pivot else np.inf
    for a in range(size):
        line, change = hessian[face.free[a]], face.moves[a]
        for j in range(len(w)):
            slope[j] += change * line[j]
    for j in range(len(w)):
        low, high = _piece(kinks, j, w[j])
        if diagonal[j] > 0.0 and not low < w[j] < high:
            outside += _pull(kinks, j, w[j], slope[j]) ** 2 / diagonal[j]
    return remainder, outside, pivot


def _faces_differ(penalty: Penalty, w: Array, other: Array) -> bool:
    return bool(((np.sign(w) != np.sign(other)) | (penalty.on_bound(w) != penalty.on_bound(other))).any())


def minimise(model: Quadratic, hessian: Array, sweeps: int) -> Minimum:
    size, penalty, kinks, total = len(hessian), model.penalty, Kinks.of(model.penalty), 0.0
    w, slope, sweeps = model.start.copy(), model.gradient.copy(), 0 if penalty.smooth else sweeps
    integers = np.array([int.from_bytes(b"LLLL"), 0, 1, 0], np.int32)  # Fortran sees the transpose
    vectors, routines = np.empty((4, size)), (lapack("dpotrf"), lapack("dpotrs"))
    face = _Face(np.empty(size, np.int64), np.empty(size * size), *vectors, integers, *routines)  # type: ignore[call-arg]
    for _ in range(_ROUNDS):
        before, slope_before = w.copy(), slope.copy()
        remainder, outside, pivot = _round(hessian, model.diagonal, kinks, sweeps, float(model.rtol), face, slope, w)
        gain = -(slope_before + slope) @ (w - before) / 2 - penalty.l1 @ (np.abs(w) - np.abs(before))
        total += gain
        # Between nearly equal columns, a change of face that gains nothing can open the way to a large gain.
        goes_on = pivot <= _EXACT_PIVOT and outside and _faces_differ(penalty, w, before)
        exact = pivot > _EXACT_PIVOT and not remainder and not outside
        if exact or not (goes_on or gain > model.rtol * total + model.atol):
            break
    return Minimum(w, total, remainder + outside, pivot)
