"""The likelihood-ratio test of a model against a larger one that contains it."""

from typing import NamedTuple

import numpy as np
from scipy import special

from gramstep.core.collective import summed
from gramstep.fitting.inference.information import Information
from gramstep.fitting.inference.inverse import inverse_of
from gramstep.fitting.job import Job
from gramstep.model.model import Model
from gramstep.model.summary import Estimates

_REPRODUCED = 1e-6  # of a margin's length, if another model's columns leave no more: float32 data leaves a tenth


class RatioTest(NamedTuple):
    """`test` is the statistic's distribution: "chi-squared", or "F" where the dispersion is an estimate."""

    test: str
    statistic: float
    df: float
    p_value: float


def ratio_test(smaller: Estimates, larger: Estimates) -> RatioTest:
    """Negative binomial models may each have their own theta, and then their deviances cannot be compared."""
    df, gain = larger.parameters - smaller.parameters, max(smaller.deviance - larger.deviance, 0.0)
    if smaller.shape != larger.shape:
        gain = max(2 * (larger.log_likelihood - smaller.log_likelihood), 0.0)
    if not larger.is_scaled:
        return RatioTest("chi-squared", gain, df, float(special.chdtrc(df, gain)))
    statistic = gain / df / larger.dispersion if larger.dispersion else np.inf
    return RatioTest("F", statistic, df, float(special.fdtrc(df, larger.rows - larger.parameters, statistic)))


def is_nested(smaller: tuple[Job, Model], larger: tuple[Job, Model]) -> bool:
    """Whether the larger can give the margins of the smaller at random coefficients, on the same rows. Collective."""
    with larger[0].running():
        inner, outer = (Information.of(*each, observed=False) for each in (smaller, larger))
        lengths = np.sqrt(inner.gram.diagonal())
        draws = np.random.default_rng(0).uniform(0.5, 1, len(lengths)) * inner.inverse.kept
        probe = inner.products.margins(np.divide(draws, lengths, out=np.zeros_like(draws), where=lengths > 0))
        products, weights, comm = outer.products, outer.weights, larger[0].comm
        inverse = inverse_of(products, weights, outer.gram, 0 * outer.ridge) if outer.ridge.any() else outer.inverse
        for margins in (probe, inner.margins):  # the second holds the smaller model's offset
            left = margins if margins is probe else margins - outer.margins
            for _ in range(2):  # the second round removes what the normal equations lose
                left = left - products.margins(inverse.solve(products.transposed(weights * left)[:, None])[:, 0])
            unexplained, whole = summed(comm, weights @ left**2, weights @ margins**2)
            if unexplained > _REPRODUCED**2 * whole:
                return False
    return True
