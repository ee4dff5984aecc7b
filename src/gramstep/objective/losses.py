"""Every scalar loss, written once: (target, margin, parameter) -> (value, slope, curvature) in the margin.

Each is a family's deviance under one link, less the terms that `Family.constant` holds. Class targets are 0 and 1.
A backend compiles these same functions with `rebind`, giving its own `exp`, `log1p` and `where`, so they must use
nothing else, and `log1p` only on [0, 1].
"""

import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy import exp, log1p, where
from scipy import special

from gramstep.core.arrays import Array

Terms: TypeAlias = tuple[Any, Any, Any]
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

    @np.errstate(over="ignore", invalid="ignore")
    def terms(self, y: Array, margins: Array) -> tuple[Array, Array, Array]:
        """Value, slope and curvature of each row. Under softmax, curvature p stands for diag(p) - p p'."""
        truth = y if self.outputs == 1 else np.arange(self.outputs)[:, None] == y
        if self.function is not None:
            value, slope, curvature = self.function(np.asarray(truth, float), margins, self.parameter)
            return value.sum(axis=0), slope, curvature
        logs = special.log_softmax(margins, axis=0)
        return -logs[y.astype(np.intp), np.arange(len(y))], np.exp(logs) - truth, np.exp(logs)


def gaussian(y: Any, z: Any, _: Any) -> Terms:
    error = z - y
    return 0.5 * error * error, error, 0.0 * z + 1.0


def logistic(y: Any, z: Any, _: Any) -> Terms:
    odds = exp(where(z > 0.0, -z, z))  # of the less likely class, so it cannot overflow
    larger = 1.0 / (1.0 + odds)
    error = where(z > 0.0, 1.0 - y, -y)
    smaller = odds * larger
    return error * z + log1p(odds), error + where(z > 0.0, -smaller, smaller), smaller * larger


def poisson(y: Any, z: Any, _: Any) -> Terms:
    mean = exp(z)
    return mean - y * z, mean - y, mean


def gamma(y: Any, z: Any, _: Any) -> Terms:
    ratio = y * exp(-z)
    return ratio + z, 1.0 - ratio, ratio


def tweedie(y: Any, z: Any, power: Any) -> Terms:
    fitted, observed = exp((2.0 - power) * z), where(y > 0.0, y * exp((1.0 - power) * z), 0.0)
    value = fitted / (2.0 - power) - observed / (1.0 - power)
    curvature = (2.0 - power) * fitted - (1.0 - power) * observed
    # Above a power of 2 the loss is not convex; there the expected curvature stands in.
    return value, fitted - observed, where(curvature > 0.0, curvature, fitted)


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
