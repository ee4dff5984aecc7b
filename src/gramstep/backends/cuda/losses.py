"""The losses of `objective.losses` as Triton functions, and their targets on the device.

Per-row quantities are tiles of shape (lanes, rows), with a lane for each output and the rest masked.
"""

import functools
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from gramstep.backends.cuda import device
from gramstep.backends.cuda.arrays import tensor_of
from gramstep.core.errors import InputError, option
from gramstep.objective.losses import Loss, LossFunction, translated
from gramstep.objective.targets import Targets


class DeviceTargets(NamedTuple):
    """`parameter` is a tensor because a Python float would reach a kernel as fp32."""

    y: torch.Tensor
    weight: torch.Tensor | None
    offset: torch.Tensor | None
    parameter: torch.Tensor


def on_device(loss: Loss, targets: Targets) -> DeviceTargets:
    arrays = targets.y, targets.weight, targets.offset
    y, weight, offset = (None if each is None else tensor_of(each, float).contiguous() for each in arrays)
    return DeviceTargets(y, weight, offset, _scalar(loss.parameter, device.current()))


@functools.lru_cache
def _scalar(value: float, where: torch.device) -> torch.Tensor:
    return torch.full((1,), value, dtype=torch.float64, device=where)


def constants_of(loss: Loss, width: int) -> dict[str, Any]:
    """What a kernel that evaluates the loss is compiled for. Softmax has no function."""
    if loss.outputs * (width + 1) >= 1 << 31:  # kernels find a class's weights in 32 bits
        raise InputError(
            f"{loss.outputs:,} classes of {width:,} columns are too many for a GPU; use {option('device', 'cpu')}"
        )
    loss_function = None if loss.function is None else _compiled(loss.function)
    return {"LOSS_FUNCTION": loss_function, "OUTPUTS": loss.outputs, "LANES": triton.next_power_of_2(loss.outputs)}


@triton.jit
def _exp(x: tl.tensor) -> tl.tensor:
    return tl.exp(x)


@triton.jit
def _log1p(x: tl.tensor) -> tl.tensor:
    """The quotient cancels the rounding of 1 + x. libdevice has a log1p, but the interpreter cannot call it."""
    u = 1.0 + x
    return tl.where(u == 1.0, x, tl.log(u) * (x / (u - 1.0)))


@triton.jit
def _log(x: tl.tensor) -> tl.tensor:
    return tl.log(x)


@triton.jit
def _erfcx(x: tl.tensor) -> tl.tensor:
    """exp(x * x) erfc(x), for x from 0 up. From 2 on, where 1 - erf would cancel, by Laplace's continued fraction."""
    near, inverse = tl.minimum(x, 2.0), 1.0 / tl.where(x < 2.0, 2.0, x)
    above, below = 0.0 * inverse + 1.0, 0.0 * inverse + 1.0  # the fraction over x, kept apart to save its divisions
    for n in tl.static_range(40, 0, -1):
        above, below = above + 0.5 * n * (inverse * inverse) * below, above
    return tl.where(x < 2.0, tl.exp(near * near) * (1.0 - tl.erf(near)), 0.5641895835477563 * inverse * below / above)


@triton.jit
def _where(condition: tl.tensor, yes: tl.tensor, no: tl.tensor) -> tl.tensor:
    return tl.where(condition, yes, no)


@functools.cache
def _compiled(loss_function: LossFunction) -> Any:
    annotations = {"Any": tl.tensor, "Terms": tl.tuple, "Pair": tl.tuple}  # Triton accepts only its own
    primitives = {"exp": _exp, "log": _log, "log1p": _log1p, "erfcx": _erfcx, "where": _where}
    return translated(loss_function, "cuda", triton.jit, tl=tl, **primitives, **annotations)


@triton.jit
def _softmax(y: tl.tensor, z: tl.tensor, lanes: tl.tensor, OUTPUTS: tl.constexpr) -> tl.tuple:
    z = tl.where(lanes < OUTPUTS, z, -float("inf"))
    z -= tl.max(z, 0, keep_dims=True)
    odds, is_target = tl.exp(z), lanes == y.to(tl.int64)
    total = tl.sum(odds, 0, keep_dims=True)
    probability = odds * (1.0 / total)
    return tl.where(is_target, tl.log(total) - z, 0.0), probability - is_target.to(z.dtype), probability


@triton.jit
def with_offset(T: tl.tuple, z: tl.tensor, places: tl.tensor, mask: tl.tensor) -> tl.tensor:
    if T.offset is not None:
        z += tl.load(T.offset + places, mask, 0.0).to(z.dtype)
    return z


@triton.jit
def loss_terms(
    T: tl.tuple, rows: tl.tensor, live: tl.tensor, z: tl.tensor, LOSS_FUNCTION: tl.constexpr, OUTPUTS: tl.constexpr
) -> tl.tuple:
    """The weighted value, slope and curvature at margins z. A row's values add up to its loss."""
    y = tl.load(T.y + rows, live, 0.0).to(z.dtype)[None, :]
    if LOSS_FUNCTION is None:
        value, slope, curvature = _softmax(y, z, tl.arange(0, z.shape[0])[:, None], OUTPUTS)
    else:
        value, slope, curvature = LOSS_FUNCTION(y, z, tl.load(T.parameter).to(z.dtype))
    weight = live.to(z.dtype)[None, :]
    if T.weight is not None:
        weight = tl.load(T.weight + rows, live, 0.0).to(z.dtype)[None, :]
    weighted = weight > 0  # a row of weight 0 may overflow
    value, slope = tl.where(weighted, weight * value, 0.0), tl.where(weighted, weight * slope, 0.0)
    return value, slope, tl.where(weighted, weight * curvature, 0.0)
