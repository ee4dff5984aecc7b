"""The log-likelihood: that of a model that fits every row exactly, less half the deviance over the dispersion.

Weights count as in statsmodels. A precision divides the row's dispersion, or multiplies its term if that is fixed.

Source for Tweedie's density: Dunn and Smyth, Statistics and Computing 2005.
"""

import numpy as np
from scipy import special

from gramstep.core.arrays import Array
from gramstep.objective.families import Family

_FIXED_DISPERSION = "logistic", "binomial", "poisson", "negative-binomial"


def has_dispersion(family: Family) -> bool:
    """Whether the variance has a factor to estimate."""
    return family.name not in _FIXED_DISPERSION


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def saturated(family: Family, y: Array, precisions: Array, counts: Array, dispersion: float) -> float:
    """Of this rank's rows. NaN for a Tweedie power above 2, other than 3, whose density has no such series."""
    rows = np.flatnonzero(_have_terms(family, y) & (precisions > 0) & (counts > 0))
    return float(counts[rows] @ _log_densities(family, y[rows], precisions[rows] / dispersion))


def _have_terms(family: Family, y: Array) -> Array:
    """A target at an end of its range is certain when the mean is there too."""
    have = np.ones(len(y), bool)
    for end in family.end_targets:
        have &= y != end
    return have


def _log_densities(family: Family, y: Array, precision: Array) -> Array:
    """Where the mean is y."""
    power, theta = family.power, family.theta
    if 1.0 in family.end_targets:
        return -precision * (special.gammaln(1 + y) + special.gammaln(2 - y) + special.entr(y) + special.entr(1 - y))
    if theta is not None and theta < np.inf:
        return -precision * (
            special.betaln(y, theta) + np.log(y) + y * np.log1p(theta / y) + theta * np.log1p(y / theta)
        )
    if power == 1:
        return precision * (y * np.log(y) - y - special.gammaln(y + 1))
    if power in (0, 3):
        return np.log(precision / (2 * np.pi * y**power)) / 2
    if power == 2:
        return precision * (np.log(precision) - 1) - special.gammaln(precision) - np.log(y)
    if power > 2:
        return np.full(len(y), np.nan)
    shape = (2 - power) / (power - 1)  # of the gammas
    rate = precision * y ** (2 - power) / (2 - power)  # of their count
    return special.log_wright_bessel(shape, 0, rate * (shape * rate) ** shape) - rate / (power - 1) - np.log(y)
