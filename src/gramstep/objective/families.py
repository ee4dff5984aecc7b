"""A family is a value: a link, the loss under that link, and the targets that it can produce."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from gramstep.core.arrays import Array
from gramstep.core.buffers import on_host
from gramstep.core.errors import InputError, worded
from gramstep.objective import losses, null_model
from gramstep.objective.links import (
    CLOGLOG,
    IDENTITY,
    INVERSE,
    LINKS,
    LOG,
    LOGIT,
    MULTINOMIAL_LOGIT,
    PROBIT,
    SIGNED,
    Link,
)
from gramstep.objective.losses import Loss
from gramstep.objective.targets import Targets

FAMILIES = "gaussian", "binomial", "poisson", "gamma", "tweedie", "inverse-gaussian", "negative-binomial"
"""Those of regression."""

_REALS, _POSITIVE, _UNIT = (-np.inf, np.inf), (0.0, np.inf), (0.0, 1.0)
_BLOCK_ROWS = 1 << 16  # of a deviance at a time, since a loss makes many arrays as long
_OFF_EDGE = 1e-12  # how far inside its range the null model stays when every target is on the edge


@dataclass(frozen=True)
class Family:
    name: str
    link: Link
    loss: Loss
    constant: Callable[[Array], Array] | None = None
    """Of each target: what makes the loss half the unit deviance, which is zero at a perfect fit."""
    means: tuple[float, float] = _REALS
    """The range of the means, and so of the targets."""
    power: float = 0.0
    """The variance is this power of the mean, unless the family has a `theta` or its means are probabilities."""
    theta: float | None = None
    """Of the negative binomial. Infinity is Poisson's limit."""
    margins: tuple[float, float] = _REALS
    """The range of the margins that the link maps to a mean. Outside it the loss is NaN."""
    convex: bool = True
    estimates_theta: bool = False

    @property
    def logistic(self) -> bool:
        return self.link in (LOGIT, MULTINOMIAL_LOGIT)

    @property
    def confined(self) -> bool:
        """Whether some margins stand for no mean."""
        return self.margins != _REALS

    @property
    def may_leave_range(self) -> bool:
        """Whether a step can end where the loss is not finite: outside those margins, or on a pole."""
        return self.confined or self.link is INVERSE

    @property
    def unattained_targets(self) -> list[float]:
        """The targets that only an infinite margin fits."""
        if self.means == _REALS and self.link in (LOG, INVERSE):
            return [0.0]
        return [target for target, margin in self.end_targets.items() if np.isinf(margin)]

    @property
    def edge_targets(self) -> list[float]:
        """The targets that a margin at a finite end of its range fits."""
        return [target for target, margin in self.end_targets.items() if np.isfinite(margin)]

    @property
    def reaches_edge(self) -> bool:
        """Whether an optimum can lie at a finite end of the margins' range. Otherwise the loss is too steep there."""
        return bool(self.edge_targets) or (self.link is INVERSE and self.power >= 3)

    @property
    def end_targets(self) -> dict[float, float]:
        """The targets that can lie at an end of the range of means, each with the margin that would fit it."""
        if self.means == _UNIT:
            return dict(zip(self.means, self.margins, strict=True))
        if self.means == _POSITIVE and self.power < 2:
            return {0.0: self.margins[self.link is INVERSE]}
        return {}

    def margins_about(self, margin: float) -> tuple[float, float]:
        """Their range, as far as it can be reached from this one: the inverse link has a pole."""
        return (_POSITIVE if margin > 0 else (-np.inf, 0.0)) if self.link is INVERSE else self.margins

    def with_theta(self, theta: float | None) -> "Family":
        return self if theta is None else family_named(self.name, link=self.link.name, theta=theta)

    def variance(self, mean: Array) -> Array:
        """Of a target, at a dispersion of 1."""
        if self.means == _UNIT:
            return mean * (1 - mean)
        return mean**self.power if self.theta is None else mean + mean * mean / self.theta

    def unsupported(self, y: Array) -> Iterator[tuple[Array, str]]:
        """For each way in which a target can be out of range: which are, and what to tell the user."""
        if self.means == _UNIT:
            yield (y < 0) | (y > 1), "is outside [0, 1]; give proportions, with the trials as weights"
        if self.means == _POSITIVE:
            yield y < 0, f"is negative, which the {self.name} family cannot produce"
            if self.power >= 2:
                yield y == 0, "is not positive; for zeros use the tweedie family with a power below 2"

    def typical_curvature(self, mean: Array) -> float:
        """The curvature at the null model. The hinge has none, and gets that of a kink spread over one unit."""
        if self.loss.hinged:
            return 2.0 if self.loss.function is losses.squared_hinge else 1.0
        if self.loss.outputs > 1:
            return float(max((mean * (1 - mean)).max(), 1e-12))
        return float(max(self.loss.terms(mean, self.margin_of(mean)[None])[2].item(), 1e-300))

    def margin_unit(self, mean: Array) -> float:
        """A change of a margin that changes its curvature by a good part. Some links give it the targets' scale."""
        return float(abs(self.margin_of(mean)[0])) if self.link in (IDENTITY, INVERSE) and self is not GAUSSIAN else 1.0

    def deviance(self, y: Array, margins: Array, weight: Array | None = None) -> float:
        """The weighted mean unit deviance. A mean beyond its range counts as if it were at the end."""
        margins, value = np.atleast_2d(margins), np.empty(len(y))
        for first in range(0, len(y), _BLOCK_ROWS):
            own, rows = np.asarray(y[first : first + _BLOCK_ROWS], np.float64), slice(first, first + _BLOCK_ROWS)
            terms = self.loss.terms(own, self.in_range(margins[:, rows]) if self.confined else margins[:, rows])
            value[rows] = terms[0] + (self.constant(own) if self.constant else 0.0)
        if weight is not None:
            value[weight <= 0] = 0.0
        return 2 * float(np.average(value, weights=weight))

    def in_range(self, margins: Array) -> Array:
        """Those that are beyond their range are moved to just inside it."""
        low, high = self.margins
        return np.where(margins <= low, low + _OFF_EDGE, np.where(margins >= high, high - _OFF_EDGE, margins))

    def deviance_explained(self, targets: Targets, margins: Array) -> float:
        deviance, null = self.deviance(targets.y, margins, targets.weight), self.null_deviance(targets)
        return 1 - deviance / null if null > 0 else float(deviance <= 0)

    def null_deviance(self, targets: Targets) -> float:
        """The mean deviance at the best intercept."""
        intercept = self.null_intercept(targets, np.average(targets.y, weights=targets.weight)[None], lambda own: [own])
        offset = np.zeros((1, len(targets.y))) if targets.offset is None else targets.offset
        return self.deviance(targets.y, offset + intercept, targets.weight)

    def null_intercept(self, targets: Targets, mean: Array, allgather: null_model.Allgather) -> Array:
        """The best with no other coefficient, given the mean target.

        With an offset, softmax and hinges get a guess; so do offsets that no intercept brings into the margins' range.
        """
        margin = self.margin_of(mean)
        if targets.offset is None:
            return margin
        if self.link is LOG and self.means == _POSITIVE and self.theta in (None, np.inf):
            observed, fitted = null_model.under_log_link(targets, self.power, allgather)
            return np.array([observed - fitted]) if mean.all() else margin - np.nan_to_num(fitted / (2 - self.power))
        if self.loss.outputs > 1 or self.loss.hinged or self.loss.function is losses.gaussian:
            weights = targets.weights
            sums, totals = zip(*allgather((on_host(targets.offset @ weights), weights.sum())), strict=True)
            return margin - sum(sums) / (sum(totals) or 1.0)
        (own,), (least, average, greatest) = margin, null_model.offset_extent(targets, allgather)
        floor, ceiling = self.margins_about(own)
        low, high, start = floor - least, ceiling - greatest, own - average
        if low < high and not low < start < high:
            start = (low + high) / 2 if high - low < np.inf else own - (least if start <= low else greatest)
        if not low < high or mean[0] in self.unattained_targets:
            return np.array([start])
        return np.array(
            [null_model.by_newton(self.loss, targets, start, (low, high), self.margin_unit(mean), allgather)]
        )

    def margin_of(self, mean: Array) -> Array:
        """Finite, and inside the range."""
        return self.in_range(self.link.margin(mean))


def _poisson_constant(y: Array) -> Array:
    return y * (np.log(np.maximum(y, np.finfo(float).tiny)) - 1)


GAUSSIAN = Family("gaussian", IDENTITY, Loss(losses.gaussian))
LOGISTIC = Family("logistic", LOGIT, Loss(losses.logistic), means=_UNIT)
BINOMIAL = replace(LOGISTIC, name="binomial", constant=lambda y: -special.entr(y) - special.entr(1 - y))
POISSON = Family("poisson", LOG, Loss(losses.poisson), _poisson_constant, _POSITIVE, power=1)
GAMMA = Family("gamma", LOG, Loss(losses.gamma), lambda y: -np.log(y) - 1, _POSITIVE, power=2)
HINGE = Family("hinge", SIGNED, Loss(losses.hinge))
SQUARED_HINGE = Family("squared_hinge", SIGNED, Loss(losses.squared_hinge))


def tweedie(power: float, name: str = "tweedie") -> Family:
    if power in (1, 2):
        return replace(POISSON if power == 1 else GAMMA, name=name)

    def constant(y: Array) -> Array:
        return y ** (2 - power) / ((1 - power) * (2 - power))

    return Family(name, LOG, Loss(losses.tweedie, power), constant, _POSITIVE, power, convex=power < 2)


def negative_binomial(theta: float) -> Family:
    limit = replace(POISSON, name="negative-binomial", theta=theta)
    if theta == np.inf:
        return limit

    def constant(y: Array) -> Array:
        return _poisson_constant(y) + y - (y + theta) * np.log1p(y / theta)

    return replace(limit, loss=Loss(losses.negative_binomial, theta), constant=constant)


def multinomial(classes: int) -> Family:
    """With an output for each class."""
    return Family("softmax", MULTINOMIAL_LOGIT, Loss(None, outputs=classes), means=_UNIT)


def smoothed_hinge(width: float) -> Family:
    return Family("smoothed_hinge", SIGNED, Loss(losses.smoothed_hinge, width))


_INVERSE_GAUSSIAN = tweedie(3.0, "inverse-gaussian")
_BY_NAME = {each.name: each for each in (GAUSSIAN, BINOMIAL, POISSON, GAMMA, _INVERSE_GAUSSIAN, HINGE, SQUARED_HINGE)}


def family_named(
    name: str, *, link: str | None = None, theta: float | None = None, power: float = 1.5, classes: int = 2
) -> Family:
    """No `link` means the family's usual one. No `theta` means Poisson's limit, from which it is estimated."""
    if name in ("logistic", "softmax"):
        family = LOGISTIC if classes == 2 else multinomial(classes)
    elif name == "negative-binomial":
        family = replace(negative_binomial(np.inf if theta is None else float(theta)), estimates_theta=theta is None)
    else:
        family = tweedie(float(power)) if name == "tweedie" else _BY_NAME[name]
    if link is None or link == family.link.name:
        return family
    others = _under_other_links(family)
    if link not in (names := [family.link.name, *(other.link.name for other in others)]):
        problem = f"does not suit the {name} family" if link in list(LINKS) else "is unknown"
        raise InputError(f"{worded('link=', '--link ')}{link!r} {problem}; use one of {', '.join(map(repr, names))}")
    return others[names.index(link) - 1]


def _under_other_links(family: Family) -> list[Family]:
    def under(link: Link, function: losses.LossFunction, margins: tuple[float, float], convex: bool) -> Family:
        return replace(family, link=link, loss=replace(family.loss, function=function), margins=margins, convex=convex)

    if family is GAUSSIAN:
        return [under(LOG, losses.gaussian_log, _REALS, False), under(INVERSE, losses.gaussian_inverse, _REALS, False)]
    if family is BINOMIAL:
        return [
            under(PROBIT, losses.probit, _REALS, True),
            under(CLOGLOG, losses.cloglog, _REALS, True),
            under(LOG, losses.binomial_log, (-np.inf, 0.0), True),
            under(IDENTITY, losses.binomial_identity, _UNIT, True),
        ]
    if family.means == _POSITIVE and (function := family.loss.function):
        return [
            under(IDENTITY, losses.composed(losses.identity_link, function), _POSITIVE, function is losses.poisson),
            under(INVERSE, losses.composed(losses.inverse_link, function), _POSITIVE, 2 <= family.power <= 3),
        ]
    return []
