"""A family is a value: a link, the loss under that link, and the targets that it can produce."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError
from gramstep.objective import losses
from gramstep.objective.links import IDENTITY, LOG, LOGIT, MULTINOMIAL_LOGIT, SIGNED, Link
from gramstep.objective.losses import Loss
from gramstep.objective.targets import Targets

_NULL_STEPS, _NULL_PRECISION = 100, 1e-10  # of Newton's method on the intercept alone, which takes about five


@dataclass(frozen=True)
class Family:
    name: str
    link: Link
    loss: Loss
    constant: Callable[[Array], Array] | None = None
    """Of each target: what makes the loss half the unit deviance, which is zero at a perfect fit."""
    attains_bounds: bool = False
    """A target can lie at an end of the range of means, where no finite margin fits it."""
    convex: bool = True

    @property
    def logistic(self) -> bool:
        return self.link in (LOGIT, MULTINOMIAL_LOGIT)

    def unsupported(self, y: Array) -> Iterator[tuple[Array, str]]:
        """For each way in which a target can be out of range: which are, and what to tell the user."""
        if self.link is LOGIT:
            yield (y < 0) | (y > 1), "is outside [0, 1]; give proportions, with the trials as weights"
        if self.link is LOG:
            yield y < 0, f"is negative, which the {self.name} family cannot produce"
            if not self.attains_bounds:
                yield y == 0, "is not positive; for zeros use the tweedie family with a power below 2"

    def typical_curvature(self, mean: Array) -> float:
        """The curvature at the null model. The hinge has none, and gets that of a kink spread over one unit."""
        if self.loss.outputs > 1:
            return float(max((mean * (1 - mean)).max(), 1e-12))
        if self.loss.hinged:
            return 2.0 if self == SQUARED_HINGE else 1.0
        return float(max(self.loss.terms(mean, self.link.margin(mean)[None])[2].item(), 1e-300))

    def deviance(self, y: Array, margins: Array, weight: Array | None = None) -> float:
        """The weighted mean unit deviance."""
        y = np.asarray(y, np.float64)
        value = self.loss.terms(y, np.atleast_2d(margins))[0]
        return 2 * float(np.average(value + self.constant(y) if self.constant else value, weights=weight))

    def deviance_explained(self, targets: Targets, margins: Array) -> float:
        if not targets.weights.any():
            raise InputError("there are no rows with any weight to score")
        deviance, null = self.deviance(targets.y, margins, targets.weight), self.null_deviance(targets)
        return 1 - deviance / null if null > 0 else float(deviance <= 0)

    def null_deviance(self, targets: Targets) -> float:
        """The mean deviance at the best intercept, found by Newton's method with a bounded step."""
        offset = np.zeros((1, len(targets.y))) if targets.offset is None else targets.offset
        shift = np.average(np.exp(offset[0] - offset.max()) if self.link is LOG else offset[0], weights=targets.weight)
        shift = np.log(shift) + offset.max() if self.link is LOG else shift
        intercept = self.link.margin(np.average(targets.y, weights=targets.weight)) - shift
        for _ in range(0 if targets.offset is None or self.link is IDENTITY else _NULL_STEPS):
            _, slope, curvature = self.loss.terms(targets.y, offset + intercept)
            step = float(np.clip(targets.total(slope[0]) / targets.total(curvature[0]), -1, 1))
            intercept -= step
            if abs(step) < _NULL_PRECISION:
                break
        return self.deviance(targets.y, offset + intercept, targets.weight)


def _poisson_constant(y: Array) -> Array:
    return y * (np.log(y, out=np.zeros_like(y), where=y > 0) - 1)


GAUSSIAN = Family("gaussian", IDENTITY, Loss(losses.gaussian))
LOGISTIC = Family("logistic", LOGIT, Loss(losses.logistic), attains_bounds=True)
BINOMIAL = replace(LOGISTIC, name="binomial", constant=lambda y: -special.entr(y) - special.entr(1 - y))
POISSON = Family("poisson", LOG, Loss(losses.poisson), _poisson_constant, attains_bounds=True)
GAMMA = Family("gamma", LOG, Loss(losses.gamma), lambda y: -np.log(y) - 1)
HINGE = Family("hinge", SIGNED, Loss(losses.hinge))
SQUARED_HINGE = Family("squared_hinge", SIGNED, Loss(losses.squared_hinge))
_BY_NAME = {family.name: family for family in (GAUSSIAN, BINOMIAL, POISSON, GAMMA, HINGE, SQUARED_HINGE)}


def tweedie(power: float) -> Family:
    if power in (1, 2):
        return replace(POISSON if power == 1 else GAMMA, name="tweedie")

    def constant(y: Array) -> Array:
        return y ** (2 - power) / ((1 - power) * (2 - power))

    return Family("tweedie", LOG, Loss(losses.tweedie, power), constant, attains_bounds=power < 2, convex=power < 2)


def multinomial(classes: int) -> Family:
    """With an output for each class."""
    return Family("softmax", MULTINOMIAL_LOGIT, Loss(None, outputs=classes), attains_bounds=True)


def smoothed_hinge(width: float) -> Family:
    return Family("smoothed_hinge", SIGNED, Loss(losses.smoothed_hinge, width))


def family_named(name: str, *, power: float = 1.5, classes: int = 2) -> Family:
    if name in ("logistic", "softmax"):
        return LOGISTIC if classes == 2 else multinomial(classes)
    return tweedie(float(power)) if name == "tweedie" else _BY_NAME[name]
