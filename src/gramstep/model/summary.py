"""A model's standard errors and tests. Reading and printing them needs no compiler."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy import special

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError
from gramstep.data.schema import Schema, feature_names
from gramstep.data.terms import Term, terms_of
from gramstep.model.model import Model

if TYPE_CHECKING:
    from gramstep.display.report import Report

COVARIANCES = "model", "quasi", "robust", "cluster"
WEIGHTS = "precisions", "counts"
INTERCEPT = "(intercept)"
RATIOS = {"log": "relativity", "logit": "odds ratio"}
"""What the exponential of a coefficient is called, under the links that give it a meaning."""

_SINGULAR = 1e-12  # of a correlation matrix's largest eigenvalue: a smaller one is rounding


@dataclass(frozen=True, eq=False)
class Estimates:
    """All that a summary takes from the rows. Model files know these fields by name. The intercept is first."""

    family: str
    link: str
    shape: float | None
    """Tweedie's power, or the negative binomial's theta."""
    cov: str
    weights_are: str
    level: float
    has_intercept: bool
    coef: Array
    variances: Array
    covariance: Array
    covered: Array
    """The coefficients that `covariance` is of."""
    rows: float
    row_sums: tuple[float, ...]
    """They tell other rows apart, and are the same for any model of this family."""
    parameters: float
    clusters: int | None
    has_ridge: bool
    dispersion: float
    is_scaled: bool
    """Whether the dispersion is an estimate."""
    deviance: float
    null_deviance: float
    log_likelihood: float
    is_off_optimum: bool
    remarks: tuple[str, ...]

    def stored(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any], width: int) -> Self:
        own = cls(**stored)
        shape, covered = (width + own.has_intercept,), np.arange(len(own.coef))[own.covered]
        if own.coef.shape != shape or own.variances.shape != shape or own.covariance.shape != 2 * covered.shape:
            raise ValueError("its summary is not of its coefficients")
        return own


class WaldTest(NamedTuple):
    """That all of a term's coefficients are zero. The statistic is chi-squared."""

    df: int
    statistic: float
    p_value: float


class Summary:
    """The standard errors, tests and likelihood of a fitted model, from its `summary` method.

    It prints as a table, in a notebook too. The arrays have an entry for each of `names`, and NaN where a coefficient
    is aliased with earlier ones.

    Attributes
    ----------
    names : list of str
        "(intercept)", if the model has one, and then its `coef_names_`.
    coef : ndarray
        The estimates. If some are aliased, the others are those of the model without them.
    std_error : ndarray
        Their standard errors.
    statistic : ndarray
        The z statistics.
    p_value : ndarray
        Two-sided, from the normal distribution.
    lower : ndarray
        The lower ends of the confidence intervals.
    upper : ndarray
        Their upper ends.
    covariance : ndarray of shape (len(covered), len(covered))
        Of the coefficients that are `covered`.
    covered : ndarray of int
        Positions in `names`: all of them, unless a category has too many levels for a dense matrix.
    dispersion : float
        Pearson's estimate, or 1 for the binomial, Poisson and negative binomial families unless `cov` was "quasi".
    deviance : float
        The weighted sum over the rows.
    null_deviance : float
        That of an intercept and the offset.
    df_residual : float
        The rows, or their counts, less the coefficients that are not aliased; under a ridge, their effective number.
    log_likelihood : float
        At the estimates, without any penalty.
    aic : float
        Akaike's information criterion.
    bic : float
        Schwarz's.
    terms : dict of str to (df, statistic, p_value)
        For each term by name, a named tuple with the Wald test that all its coefficients are zero.

    Examples
    --------
    >>> import gramstep as gs
    >>> X, y = [[0], [0], [1], [1]], [1, 3, 4, 8]
    >>> summary = gs.GLMRegressor().fit(X, y).summary(X, y)
    >>> summary.names, summary.std_error.round(3), round(summary.dispersion, 3)
    (['(intercept)', '0'], array([1.581, 2.236]), 5.0)
    """

    def __init__(self, estimates: Estimates, schema: Schema | None) -> None:
        self._estimates, self._schema = estimates, schema
        self.coef, self.std_error = estimates.coef, np.sqrt(estimates.variances)
        with np.errstate(divide="ignore", invalid="ignore"):
            self.statistic = self.coef / self.std_error
        self.p_value = 2 * special.ndtr(-np.abs(self.statistic))
        reach = -special.ndtri((1 - estimates.level) / 2) * self.std_error
        self.lower, self.upper = self.coef - reach, self.coef + reach
        self.covariance, self.covered, self.dispersion = estimates.covariance, estimates.covered, estimates.dispersion
        self.deviance, self.null_deviance = estimates.deviance, estimates.null_deviance
        self.df_residual, self.log_likelihood = estimates.rows - estimates.parameters, estimates.log_likelihood
        self.aic = 2 * (estimates.parameters - self.log_likelihood)
        self.bic = estimates.parameters * float(np.log(estimates.rows)) - 2 * self.log_likelihood

    @cached_property
    def names(self) -> list[str]:
        has_intercept = self._estimates.has_intercept
        return [INTERCEPT] * has_intercept + list(
            map(feature_names(self._schema), range(len(self.coef) - has_intercept))
        )

    @cached_property
    def terms(self) -> dict[str, WaldTest]:
        return {term.name: self._test(term) for term in self._terms}

    @cached_property
    def _terms(self) -> list[Term]:
        if terms := terms_of(self._schema):
            return terms
        names = self.names[self._estimates.has_intercept :]
        return [Term(name, "number", range(at, at + 1), ()) for at, name in enumerate(names)]

    def _test(self, term: Term) -> WaldTest:
        coef, covariance = term_estimates(self._estimates, term)
        kept = np.flatnonzero(~np.isnan(coef))
        testable = covariance.ndim == 2 and 0 < len(kept) < (self._estimates.clusters or np.inf)
        if not testable or not (errors := np.sqrt(covariance.diagonal()[kept])).all():
            return WaldTest(len(kept), np.nan, np.nan)
        sizes, directions = np.linalg.eigh(covariance[np.ix_(kept, kept)] / errors / errors[:, None])
        used = sizes > _SINGULAR * sizes[-1]
        statistic = float(np.sum((coef[kept] / errors @ directions[:, used]) ** 2 / sizes[used]))
        return WaldTest(int(used.sum()), statistic, float(special.chdtrc(used.sum(), statistic)))

    def to_frame(self) -> Any:
        """Make a pandas frame of the coefficients, indexed by `names`.

        Returns
        -------
        pandas.DataFrame
            `coef`, `std_error`, `statistic`, `p_value`, `lower` and `upper`. Under a log or logit link, also their
            exponentials `relativity`, `relativity_lower` and `relativity_upper`.

        Examples
        --------
        >>> import gramstep as gs
        >>> X, y = [[0], [0], [1], [1]], [1, 3, 5, 7]
        >>> gs.GLMRegressor("poisson").fit(X, y).summary(X, y).to_frame()["relativity"].round(3).to_dict()
        {'(intercept)': 2.0, '0': 3.0}
        """
        import pandas as pd

        return pd.DataFrame(columns_of(self), pd.Index(self.names, name="name"))

    def _report(self) -> "Report":
        from gramstep.model.summary_report import report_of

        return report_of(self, self._estimates, self._terms, self._schema)

    def __repr__(self) -> str:
        return self._report().as_text()

    def _repr_html_(self) -> str:
        return self._report().as_html()


def columns_of(summary: Summary) -> dict[str, Array]:
    """The arrays that have an entry for each name."""
    columns = {name: getattr(summary, name) for name in ("coef", "std_error", "statistic", "p_value", "lower", "upper")}
    if summary._estimates.link in RATIOS:
        with np.errstate(over="ignore"):
            ratios = np.exp([summary.coef, summary.lower, summary.upper])
        columns |= zip(("relativity", "relativity_lower", "relativity_upper"), ratios, strict=True)
    return columns


def term_estimates(estimates: Estimates, term: Term) -> tuple[Array, Array]:
    """Its coefficients and their covariance; or only their variances, if it has too many."""
    start, stop = (end + estimates.has_intercept for end in (term.coefficients.start, term.coefficients.stop))
    first, last = np.searchsorted(estimates.covered, [start, stop])
    whole = last - first == stop - start
    return estimates.coef[start:stop], (
        estimates.covariance[first:last, first:last] if whole else estimates.variances[start:stop]
    )


def refuse_softmax(model: Model, what: str) -> None:
    if model.classes is None and len(model.coef) > 1:
        raise InputError(f"{what} is for one target, and this model has {len(model.coef):,}; fit one at a time")
    if model.classes is not None and len(model.classes) > 2:
        raise InputError(
            f"{what} is for two classes, and this softmax model has {len(model.classes):,}; fit one against another"
        )
