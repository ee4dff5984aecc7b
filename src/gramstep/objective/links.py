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


IDENTITY = Link("identity", np.asarray, np.asarray)
LOG = Link("log", lambda mean: np.log(np.where(mean > 0, mean, _SMALLEST_MEAN)), np.exp)
LOGIT = Link("logit", lambda mean: special.logit(np.clip(mean, _SMALLEST_MEAN, 1 - _SMALLEST_MEAN)), special.expit)
MULTINOMIAL_LOGIT = Link("multinomial logit", _centred_logs, partial(special.softmax, axis=0))
SIGNED = Link("signed", lambda mean: 2 * mean - 1, np.asarray)
"""Of support vector machines, whose margins stand for the labels -1 and 1 and for no probability."""
