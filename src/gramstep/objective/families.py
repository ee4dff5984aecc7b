"""A family is a value: a link, the loss under that link, and the targets that it can produce."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from gramstep.core.arrays import Array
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
    power: float = 0.0
    """Under the log link, the variance is this power of the mean. Above 2 the loss is not convex."""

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
        if self.loss.hinged:
            return 2.0 if self.loss.function is losses.squared_hinge else 1.0
        if self.loss.outputs > 1:
            return float(max((mean * (1 - mean)).max(), 1e-12))
        return float(max(self.loss.terms(mean, self.link.margin(mean)[None])[2].item(), 1e-300))

    def deviance(self, y: Array, margins: Array, weight: Array | None = None) -> float:
        """The weighted mean unit deviance."""
        y = np.asarray(y, np.float64)
        value = self.loss.terms(y, np.atleast_2d(margins))[0] + (self.constant(y) if self.constant else 0.0)
        return 2 * float(np.average(value if weight is None else np.where(weight > 0, value, 0.0), weights=weight))

    def deviance_explained(self, targets: Targets, margins: Array) -> float:
        deviance, null = self.deviance(targets.y, margins, targets.weight), self.null_deviance(targets)
        return 1 - deviance / null if null > 0 else float(deviance <= 0)

    def null_deviance(self, targets: Targets) -> float:
        """The mean deviance at the best intercept."""
        intercept = self.null_intercept(targets, np.average(targets.y, weights=targets.weight)[None], lambda own: [own])
        offset = np.zeros((1, len(targets.y))) if targets.offset is None else targets.offset
        return self.deviance(targets.y, offset + intercept, targets.weight)

    def null_intercept(self, targets: Targets, mean: Array, allgather: Callable[[Any], list[Any]]) -> Array:
        """The best with no other coefficient, given the mean target. With an offset, softmax and hinges get a guess."""
        margin, offset = self.link.margin(mean), targets.offset
        if offset is None:
            return margin
        weights = targets.weights
        if self.link is LOG:  # in closed form, and in logarithms, which no offset overflows
            own = [
                _log_sum(weights * targets.y, (1 - self.power) * offset[0]),
                _log_sum(weights, (2 - self.power) * offset[0]),
            ]
            observed, fitted = np.logaddexp.reduce(allgather(own))
            return np.array([observed - fitted]) if mean.all() else margin - np.nan_to_num(fitted / (2 - self.power))
        sums, totals, extents = zip(
            *allgather((offset @ weights, weights.sum(), np.abs(offset).max(initial=0))), strict=True
        )
        intercept, low, high = margin - sum(sums) / (sum(totals) or 1.0), margin - max(extents), margin + max(extents)
        for _ in range(_NULL_STEPS if self.link is LOGIT else 0):  # Newton's method, inside a bracket
            slope, curvature = np.sum(
                allgather([terms @ weights for terms in self.loss.terms(targets.y, offset + intercept)[1:]]), axis=0
            )
            if abs(slope) <= _NULL_PRECISION * curvature:
                break
            low, high = (intercept, high) if slope < 0 else (low, intercept)
            inside = abs(slope) < (high - low) * curvature / 2
            intercept = intercept - slope / curvature if inside else (low + high) / 2
        return intercept


def _log_sum(factors: Array, exponents: Array) -> float:
    """log(sum(factors * exp(exponents)))"""
    top = exponents.max(initial=-np.inf, where=factors > 0)
    return top if top == -np.inf else top + np.log(factors @ np.exp(np.minimum(exponents - top, 0)))


def _poisson_constant(y: Array) -> Array:
    return y * (np.log(y, out=np.zeros_like(y), where=y > 0) - 1)


GAUSSIAN = Family("gaussian", IDENTITY, Loss(losses.gaussian))
LOGISTIC = Family("logistic", LOGIT, Loss(losses.logistic), attains_bounds=True)
BINOMIAL = replace(LOGISTIC, name="binomial", constant=lambda y: -special.entr(y) - special.entr(1 - y))
POISSON = Family("poisson", LOG, Loss(losses.poisson), _poisson_constant, attains_bounds=True, power=1)
GAMMA = Family("gamma", LOG, Loss(losses.gamma), lambda y: -np.log(y) - 1, power=2)
HINGE = Family("hinge", SIGNED, Loss(losses.hinge))
SQUARED_HINGE = Family("squared_hinge", SIGNED, Loss(losses.squared_hinge))
_BY_NAME = {family.name: family for family in (GAUSSIAN, BINOMIAL, POISSON, GAMMA, HINGE, SQUARED_HINGE)}


def tweedie(power: float) -> Family:
    if power in (1, 2):
        return replace(POISSON if power == 1 else GAMMA, name="tweedie")

    def constant(y: Array) -> Array:
        return y ** (2 - power) / ((1 - power) * (2 - power))

    return Family("tweedie", LOG, Loss(losses.tweedie, power), constant, attains_bounds=power < 2, power=power)


def multinomial(classes: int) -> Family:
    """With an output for each class."""
    return Family("softmax", MULTINOMIAL_LOGIT, Loss(None, outputs=classes), attains_bounds=True)


def smoothed_hinge(width: float) -> Family:
    return Family("smoothed_hinge", SIGNED, Loss(losses.smoothed_hinge, width))


def family_named(name: str, *, power: float = 1.5, classes: int = 2) -> Family:
    if name in ("logistic", "softmax"):
        return LOGISTIC if classes == 2 else multinomial(classes)
    return tweedie(float(power)) if name == "tweedie" else _BY_NAME[name]
