"""A link maps a mean to the margin that predicts it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from gramstep.core.arrays import Array

_SMALLEST_MEAN = 1e-12  # stands in for 0, so that the null model of targets that are all 0 has a finite margin


@dataclass(frozen=True)
class Link:
    """`margin` is the link function, kept finite, and `mean` its inverse. The first axis is that of the outputs."""

    name: str
    margin: Callable[[Array], Array]
    mean: Callable[[Array], Array]


def _centred_logs(probabilities: Array) -> Array:
    logs = np.log(np.maximum(probabilities, _SMALLEST_MEAN))
    return logs - logs.mean()


def _inside(probability: Array) -> Array:
    return np.clip(probability, _SMALLEST_MEAN, 1 - _SMALLEST_MEAN)


@np.errstate(over="ignore")
def _cloglog_mean(margin: Array) -> Array:
    return -np.expm1(-np.exp(margin))


IDENTITY = Link("identity", lambda mean: mean, lambda margin: margin)
LOG = Link("log", lambda mean: np.log(np.where(mean > 0, mean, _SMALLEST_MEAN)), np.exp)
INVERSE = Link("inverse", lambda mean: 1 / np.where(mean == 0, _SMALLEST_MEAN, mean), lambda z: 1 / z)
LOGIT = Link("logit", lambda mean: special.logit(_inside(mean)), special.expit)
PROBIT = Link("probit", lambda mean: special.ndtri(_inside(mean)), special.ndtr)
CLOGLOG = Link("cloglog", lambda mean: np.log(-np.log1p(-_inside(mean))), _cloglog_mean)
MULTINOMIAL_LOGIT = Link("multinomial logit", _centred_logs, partial(special.softmax, axis=0))
SIGNED = Link("signed", lambda mean: 2 * mean - 1, lambda margin: margin)
"""Of support vector machines, whose margins stand for the labels -1 and 1 and for no probability."""

LINKS = {link.name: link for link in (IDENTITY, LOG, LOGIT, PROBIT, CLOGLOG, INVERSE)}
"""Those that a user may name."""
