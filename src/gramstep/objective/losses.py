"""Every scalar loss, written once: (target, margin, parameter) -> (value, slope, curvature) in the margin.

Each is a family's deviance under one link, less the terms that `Family.constant` holds. Class targets are 0 and 1.
Where the loss is not convex its curvature may be negative. A margin that stands for no mean gives NaN.

A backend compiles these same functions with `translated`, giving its own `exp`, `log`, `log1p`, `erfcx` and `where`.
So they must use nothing else but each other; `log1p` only on [0, 1], and `erfcx` only from 0 up.
"""

import functools
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy import exp, log, log1p, where
from scipy.special import erfcx

from gramstep.core.arrays import Array

Terms: TypeAlias = tuple[Any, Any, Any]
Pair: TypeAlias = tuple[Any, Any]
LossFunction: TypeAlias = Callable[[Any, Any, Any], Terms]


@dataclass(frozen=True)
class Loss:
    """What a kernel needs of a family. With several outputs, targets are the codes of classes.

    Softmax has no `function`. A loss that has one applies it to each class against the rest, and only dual
    coordinate ascent solves those together.
    """

    function: LossFunction | None
    parameter: float = 0.0
    outputs: int = 1

    @property
    def smooth(self) -> bool:
        return self.function is not hinge

    @property
    def softmax(self) -> bool:
        return self.function is None

    @property
    def against_the_rest(self) -> bool:
        return self.outputs > 1 and not self.softmax

    @property
    def hinged(self) -> bool:
        return self.function in (hinge, squared_hinge, smoothed_hinge)

    def signs(self, y: Array) -> Array:
        """For each output, 1 in the rows of its class and -1 in the others."""
        return 2.0 * (y[None] if self.outputs == 1 else np.arange(self.outputs)[:, None] == y) - 1

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def terms(self, y: Array, margins: Array) -> tuple[Array, Array, Array]:
        """Value, slope and curvature of each row. Under softmax, curvature p stands for diag(p) - p p'."""
        truth = y if self.outputs == 1 else np.arange(self.outputs)[:, None] == y
        if self.function is not None:
            value, slope, curvature = self.function(1.0 * truth, margins, self.parameter)
            return value.sum(axis=0), slope, curvature
        logs = margins - margins.max(axis=0)
        logs -= np.log(np.exp(logs).sum(axis=0))
        return -np.where(truth, logs, 0.0).sum(axis=0), np.exp(logs) - truth, np.exp(logs)


def gaussian(y: Any, z: Any, _: Any) -> Terms:
    error = z - y
    return 0.5 * error * error, error, 0.0 * z + 1.0


def gaussian_log(y: Any, z: Any, _: Any) -> Terms:
    mean = exp(z)
    error = mean - y
    return 0.5 * error * error, error * mean, mean * (mean + error)


def gaussian_inverse(y: Any, z: Any, _: Any) -> Terms:
    mean = 1.0 / z
    error = mean - y
    return 0.5 * error * error, -error * mean * mean, mean * mean * mean * (mean + 2.0 * error)


def logistic(y: Any, z: Any, _: Any) -> Terms:
    odds = exp(where(z > 0.0, -z, z))  # of the less likely class, so it cannot overflow
    larger = 1.0 / (1.0 + odds)
    error = where(z > 0.0, 1.0 - y, -y)
    smaller = odds * larger
    return error * z + log1p(odds), error + where(z > 0.0, -smaller, smaller), smaller * larger


def probit(y: Any, z: Any, _: Any) -> Terms:
    size, unlikely = where(z > 0.0, z, -z), where(z > 0.0, 1.0 - y, y)  # the target's share on the less likely side
    scaled = 0.5 * erfcx(size * 0.7071067811865476)  # that side's probability, over exp(-z * z / 2)
    tail = scaled * exp(-0.5 * z * z)
    odds, hazard = tail / (1.0 - tail), 0.3989422804014327 / scaled
    likely, other = 1.0 - unlikely, hazard * odds
    excess = where(size > 1000.0, 1.0 / size, hazard - size)  # the difference would be rounding
    outward = unlikely * hazard - likely * other
    value = unlikely * (0.5 * z * z - log(scaled)) + likely * log1p(odds)
    return value, where(z > 0.0, outward, -outward), unlikely * hazard * excess + likely * other * (other + size)


def _complement(z: Any) -> Pair:
    """1 - exp(z) and its logarithm. The quotient by log(u) cancels the rounding of u."""
    u = exp(z)
    rest = where(z < -0.7, 1.0 - u, where(u == 1.0, -z, (1.0 - u) * z / log(u)))
    return rest, where(z < -0.7, -log1p(u / rest), log(rest))


def cloglog(y: Any, z: Any, _: Any) -> Terms:
    hazard = exp(z)
    mean, log_mean = _complement(-hazard)
    rare = z < -20.0  # here two terms of each series are exact, and the hazard may underflow
    log_mean, rate = where(rare, z - 0.5 * hazard, log_mean), where(rare, 1.0 - 0.5 * hazard, exp(z - hazard) / mean)
    bend = where(rare, 0.5 * hazard, rate * (rate - 1.0) + exp(2.0 * z - hazard) / mean)
    failures = where(y < 1.0, (1.0 - y) * hazard, 0.0)
    return failures - y * log_mean, failures - y * rate, failures + y * bend


def binomial_log(y: Any, z: Any, _: Any) -> Terms:
    rest, log_rest = _complement(z)
    odds = (1.0 - y) * exp(z) / rest + 0.0 * log_rest  # NaN where the logarithm is
    return -y * z - (1.0 - y) * log_rest, odds - y, odds / rest


def binomial_identity(y: Any, z: Any, _: Any) -> Terms:
    rest = 1.0 - z
    value = -y * log(z) - (1.0 - y) * log(rest)
    successes, failures = y / z + 0.0 * value, (1.0 - y) / rest  # NaN where the value is
    return value, failures - successes, successes / z + failures / rest


def poisson(y: Any, z: Any, _: Any) -> Terms:
    mean = exp(z)
    return mean - y * z, mean - y, mean


def gamma(y: Any, z: Any, _: Any) -> Terms:
    ratio = y * exp(-z)
    return ratio + z, 1.0 - ratio, ratio


def tweedie(y: Any, z: Any, power: Any) -> Terms:
    fitted, observed = exp((2.0 - power) * z), where(y > 0.0, y * exp((1.0 - power) * z), 0.0)
    value = fitted / (2.0 - power) - observed / (1.0 - power)
    return value, fitted - observed, (2.0 - power) * fitted - (1.0 - power) * observed


def negative_binomial(y: Any, z: Any, theta: Any) -> Terms:
    """The logistic loss of y successes in y + theta trials, at the odds of mean / theta."""
    value, probability, curvature = logistic(0.0 * y, z - log(theta), theta)
    return (y + theta) * value - y * z, (y + theta) * probability - y, (y + theta) * curvature


under_log_link: Any = None  # `composed` gives each copy of the next two its own


def identity_link(y: Any, z: Any, parameter: Any) -> Terms:
    value, slope, curvature = under_log_link(y, log(z), parameter)
    return value, slope / z, (curvature - slope) / (z * z)


def inverse_link(y: Any, z: Any, parameter: Any) -> Terms:
    value, slope, curvature = under_log_link(y, -log(z), parameter)
    return value, -slope / z, (curvature + slope) / (z * z)


@functools.cache
def composed(link: LossFunction, loss: LossFunction) -> LossFunction:
    """A loss of the log link under `identity_link` or `inverse_link`, by the chain rule."""
    return rebind(link, loss.__name__, under_log_link=loss)


def barred_inverse_gaussian(y: Any, z: Any, strength: Any) -> Terms:
    """Under the inverse link, where it is a parabola, with a barrier at 0."""
    value = (0.5 * y * z - 1.0) * z - strength * log(z)
    return value, y * z - 1.0 - strength / z + 0.0 * value, y + strength / (z * z)


def outside(y: Any, z: Any, width: Any) -> Terms:
    """Half the squared distance from the interval between y and y + width."""
    low, high = where(width < 0.0, y + width, y), where(width < 0.0, y, y + width)
    error = where(z < low, z - low, where(z > high, z - high, 0.0))
    return 0.5 * error * error, error, where(error == 0.0, 0.0, 1.0)


def hinge(y: Any, z: Any, _: Any) -> Terms:
    sign = 2.0 * y - 1.0
    slack = 1.0 - sign * z
    return where(slack <= 0.0, 0.0, slack), where(slack <= 0.0, 0.0, -sign), 0.0 * z


def squared_hinge(y: Any, z: Any, _: Any) -> Terms:
    sign = 2.0 * y - 1.0
    slack = where(sign * z >= 1.0, 0.0, 1.0 - sign * z)
    return slack * slack, -2.0 * sign * slack, where(slack > 0.0, 2.0, 0.0)


def smoothed_hinge(y: Any, z: Any, width: Any) -> Terms:
    sign = 2.0 * y - 1.0
    slack = where(sign * z >= 1.0, 0.0, 1.0 - sign * z)
    fraction = where(slack >= width, 1.0, slack / width)
    curvature = where(slack >= width, 0.0, where(slack > 0.0, 1.0 / width, 0.0))
    return fraction * (slack - 0.5 * width * fraction), -sign * fraction, curvature


def rebind(function: Callable[..., Any], label: str, **names: Any) -> Callable[..., Any]:
    """A copy of `function` that sees `names` as globals. `label` tells the copies apart in a compiler's cache."""
    copy = types.FunctionType(function.__code__, function.__globals__ | names, function.__name__)
    copy.__qualname__ = f"{function.__qualname__}_{label}"
    return copy


def translated(function: Callable[..., Any], label: str, jit: Callable[..., Any], **primitives: Any) -> Any:
    """`function` as compiled by `jit`, with a backend's own primitives; and so each function here that it calls."""
    called = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    helpers = {
        name: translated(helper, label, jit, **primitives)
        for name, helper in called.items()
        if isinstance(helper, types.FunctionType)
    }
    return jit(rebind(function, label, **primitives, **helpers))
