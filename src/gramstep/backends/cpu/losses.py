"""Each loss compiled on its own, as a C function over a block of rows. Kernels call it by address."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numba import carray, types
from numba.core.ccallback import CFunc
from numba.core.sigutils import normalize_signature

from gramstep.backends.cpu.intrinsics import call
from gramstep.backends.cpu.jit import OPTIONS, inlined, keep_on_disk, kernel, routine
from gramstep.backends.cpu.rows import read_only
from gramstep.core.arrays import Array
from gramstep.objective.losses import Loss, LossFunction, rebind, translated
from gramstep.objective.targets import Targets

MARGIN, SLOPE, CURVATURE, VALUE = range(4)
"""The planes of a kernel's scratch array, each of shape (outputs, rows of a block)."""

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
# As many terms as float64 needs on the reduced ranges.
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(14))
_ATANH_SERIES = tuple(2 / (2 * n + 1) for n in range(10))
_ERFC_UNDERFLOWS = 25.0  # soon after; from here on the asymptotic series is exact
_ERFCX_SERIES = tuple(math.gamma(n + 0.5) * (-1) ** n / math.pi for n in range(8))


@inlined
def _where(condition: bool, yes: float, no: float) -> float:
    return yes if condition else no


@inlined
def _polynomial(series: tuple[float, ...], x: float) -> float:
    square, even, odd = x * x, series[-2], series[-1]  # two chains halve the latency
    for n in range(len(series) - 4, -1, -2):
        even, odd = even * square + series[n], odd * square + series[n + 1]
    return odd * x + even


@inlined
def exp(x: float) -> float:
    """libm's is a call, which stops a loop from vectorising. This one is within two units in the last place."""
    shifted = x * (1 / _LN2_HIGH) + _ROUNDER
    k = shifted - _ROUNDER
    power_of_two = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    value = _polynomial(_EXP_SERIES, x - k * _LN2_HIGH - k * _LN2_LOW) * power_of_two
    return _where(x > 709.0, np.inf, _where(x < -700.0, 0.0, value))


@inlined
def _log1p(x: float) -> float:
    """For x in [0, 1], as 2 atanh((u - 1) / (u + 1)) with u = 1 + x, halved if that brings it nearer 1."""
    halved = x > 0.4142
    t = _where(halved, x - 1.0, x) / _where(halved, x + 3.0, x + 2.0)
    return t * _polynomial(_ATANH_SERIES, t * t) + _where(halved, _LN2_HIGH + _LN2_LOW, 0.0)


@inlined
def _erfcx(x: float) -> float:
    """exp(x * x) erfc(x), for x from 0 up."""
    if x < _ERFC_UNDERFLOWS:
        return exp(x * x) * math.erfc(x)
    return _polynomial(_ERFCX_SERIES, 1.0 / (x * x)) / x


loss_function: Any = None  # `compiled` gives each copy of a template its own


def _scalar_block(count: int, outputs: int, stride: int, y: Any, scratch: Any, parameter: float) -> float:
    planes = carray(scratch, (4, stride))
    margin, slope, curvature, value = planes[MARGIN], planes[SLOPE], planes[CURVATURE], planes[VALUE]
    for i in range(count):
        value[i], slope[i], curvature[i] = loss_function(y[i], margin[i], parameter)
    return 0.0


def _against_the_rest_block(count: int, outputs: int, stride: int, y: Any, scratch: Any, parameter: float) -> float:
    planes = carray(scratch, (4, outputs, stride))
    total = planes[VALUE, 0]
    for i in range(count):
        total[i] = 0.0
    for k in range(outputs):
        margin, slope, curvature = planes[MARGIN, k], planes[SLOPE, k], planes[CURVATURE, k]
        for i in range(count):
            value, slope[i], curvature[i] = loss_function(1.0 * (y[i] == k), margin[i], parameter)
            total[i] += value
    return 0.0


def _softmax_block(count: int, outputs: int, stride: int, y: Any, scratch: Any, parameter: float) -> float:
    planes = carray(scratch, (4, outputs, stride))
    margin, slope, probability = planes[MARGIN], planes[SLOPE], planes[CURVATURE]
    top, total = planes[VALUE, 0], planes[VALUE, 1]
    for i in range(count):
        top[i], total[i] = margin[0, i], 0.0
    for k in range(1, outputs):
        for i in range(count):
            top[i] = max(top[i], margin[k, i])
    for k in range(outputs):
        for i in range(count):
            probability[k, i] = exp(margin[k, i] - top[i])
            total[i] += probability[k, i]
    for k in range(outputs):
        for i in range(count):
            probability[k, i] /= total[i]
            slope[k, i] = probability[k, i] - (y[i] == k)
    for i in range(count):
        top[i] += math.log(total[i]) - margin[int(y[i]), i]
    return 0.0


DOUBLES = types.CPointer(types.float64)
_BLOCK = types.float64(types.intp, types.intp, types.intp, DOUBLES, DOUBLES, types.float64)


@functools.cache
def compiled(template: Any, signature: Any, scalar: LossFunction | None) -> CFunc:
    """`template` as a C function in which the global `loss_function` is `scalar`."""
    if scalar is not None:
        native = translated(scalar, "cpu", inlined, exp=exp, log=math.log, log1p=_log1p, erfcx=_erfcx, where=_where)
        template = rebind(template, scalar.__qualname__, loss_function=native)
    function = CFunc(template, normalize_signature(signature), locals={}, options=OPTIONS | {"_nrt": True})
    keep_on_disk(function, template).compile()
    return function


@functools.cache
def _block_address(scalar: LossFunction | None, several: bool) -> int:
    template = _softmax_block if scalar is None else _against_the_rest_block if several else _scalar_block
    return compiled(template, _BLOCK, scalar).address


class KernelLoss(NamedTuple):
    """A loss and its targets, as kernels take them. An absent weight or offset is an empty array."""

    address: int
    parameter: float
    y: Array
    weight: Array
    offset: Array

    @classmethod
    def of(cls, loss: Loss, targets: Targets) -> "KernelLoss":
        weight = np.empty(0) if targets.weight is None else targets.weight
        offset = np.empty((0, 0)) if targets.offset is None else targets.offset
        return cls(
            _block_address(loss.function, loss.outputs > 1),
            float(loss.parameter),
            read_only(targets.y),
            read_only(weight),
            read_only(offset),
        )


def scratch_for(outputs: int, rows: int) -> Array:
    return np.empty((4, outputs, max(rows, 1)))


@inlined
def block_sum(values: Array, count: int) -> float:
    a = b = c = d = 0.0
    for quarter in range(count >> 2):
        a, b = a + values[4 * quarter], b + values[4 * quarter + 1]
        c, d = c + values[4 * quarter + 2], d + values[4 * quarter + 3]
    for i in range(count & ~3, count):
        a += values[i]
    return (a + c) + (b + d)


@routine
def evaluate_loss(loss: KernelLoss, start: int, count: int, scratch: Array) -> float:
    """Add the offsets to the margins in `scratch` and fill its other planes, weighted. Returns the loss's sum."""
    outputs, stride = scratch.shape[1:]
    for k in range(len(loss.offset)):
        margin, offset = scratch[MARGIN, k], loss.offset[k, start:]
        for i in range(count):
            margin[i] += offset[i]
    call(loss.address, (count, outputs, stride, loss.y[start:], scratch, loss.parameter))
    if len(loss.weight):
        weight, planes = loss.weight[start:], scratch.shape[0] - 1
        for line in range(outputs, planes * outputs + 1):  # every slope and curvature, and the value
            terms = scratch[line // outputs, line % outputs]
            for i in range(count):
                terms[i] = terms[i] * weight[i] if weight[i] else 0.0  # a row of weight 0 may overflow
    return block_sum(scratch[VALUE, 0], count)


@kernel
def block_loss(loss: KernelLoss, start: int, count: int, scratch: Array) -> float:
    return evaluate_loss(loss, start, count, scratch)
