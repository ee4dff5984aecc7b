"""Regression with an exponential-family deviance."""

from typing import Any

from gramstep.core.arrays import Array
from gramstep.core.errors import check_choice, check_number
from gramstep.core.precision import Precision
from gramstep.core.settings import ADMM, SGD
from gramstep.estimators.dask import from_margins, lazily
from gramstep.estimators.inference import LikelihoodModel
from gramstep.estimators.streaming import StreamingModel
from gramstep.fitting.options import Specification
from gramstep.objective.families import FAMILIES


class GLMRegressor(StreamingModel, LikelihoodModel):
    """A generalized linear model.

    The objective is that of glum and of scikit-learn's GLMs: half the weighted mean deviance, plus
    ``alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) / 2 * |w|^2)``. The intercept is not penalised.

    Parameters
    ----------
    family : str, default="gaussian"
        The distribution of y: "gaussian", "binomial" (y from 0 to 1), "poisson", "gamma", "tweedie",
        "inverse-gaussian" or "negative-binomial".
    power : float, default=1.5
        Tweedie's variance is proportional to the mean to this power, which is at least 1. Other families ignore it.
    alpha : float, default=0.0
        The strength of the penalty; 0 means none.
    l1_ratio : float, default=0.0
        The share of the penalty that is L1, from 0 to 1.
    $link
    $terms
    $parameters
    $warm_start
    $running

    Attributes
    ----------
    coef_ : ndarray of shape (n_coefficients,)
        The coefficients, on the scale of the link.
    intercept_ : float
        On the same scale; 0 if `fit_intercept` is False.
    theta_ : float
        Of the negative binomial family alone: `theta`, or its estimate.
    n_iter_ : int
        The solver's steps.
    $attributes

    See Also
    --------
    LogisticRegression : The binomial family as a classifier.

    Examples
    --------
    >>> import numpy as np
    >>> import gramstep as gs
    >>> model = gs.GLMRegressor("poisson").fit([[0], [0], [1], [1]], [1, 3, 5, 7])
    >>> np.exp(model.coef_).round(3)
    array([3.])
    >>> model.predict([[0], [1]]).round(3)
    array([2., 6.])
    """

    family: str
    power: float
    alpha: float
    l1_ratio: float
    link: str | None
    theta: float | None

    def __init__(
        self,
        family: str = "gaussian",
        *,
        power: float = 1.5,
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        link: str | None = None,
        theta: float | None = None,
        formula: str | None = None,
        reference: Any = None,
        penalty_factor: Any = None,
        bounds: Any = None,
        hash_bits: int | None = None,
        impute: bool = False,
        fit_intercept: bool = True,
        solver: str | SGD | ADMM = "auto",
        precision: str | Precision = "auto",
        device: str = "cpu",
        tol: float = 1e-8,
        max_iter: int | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self._set_parameters(locals())

    def _specification(self) -> Specification:
        check_choice("family", self.family, FAMILIES)
        check_number("alpha", self.alpha, "[0, inf)")
        check_number("l1_ratio", self.l1_ratio, "[0, 1]")
        if self.family == "tweedie":
            check_number("power", self.power, "[1, inf)")
        if self.theta is not None:
            check_number("theta", self.theta, "(0, inf]")
        own = {"alpha": self.alpha, "l1_ratio": self.l1_ratio, "power": self.power}
        return self._specifying(self.family, False, link=self.link, theta=self.theta, **own)

    @lazily
    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """Predict the mean of each row.

        Parameters
        ----------
        $X
        $offset

        Returns
        -------
        ndarray of shape (n_samples,)
            The inverse link of ``X @ coef_ + intercept_ + offset``.

        Examples
        --------
        >>> import numpy as np
        >>> import gramstep as gs
        >>> model = gs.GLMRegressor("poisson").fit([[0], [0], [1], [1]], [1, 3, 5, 7])
        >>> model.predict([[1], [1]], offset=np.log([1, 0.5])).round(3)
        array([6., 3.])
        """
        model = self._model()
        means = model.predictions(model.margins(X, offset))
        return means[:, None] if means.ndim < getattr(self.coef_, "ndim", 1) else means

    @from_margins
    def score(self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Compute the share of the deviance that the model explains.

        The null model is the best that has only an intercept and the offset. For the Gaussian family with no offset,
        this is R squared.

        Parameters
        ----------
        $X
        $y
        $sample_weight
        $offset

        Returns
        -------
        float
            At most 1, and negative if the null model does better.

        Examples
        --------
        >>> import gramstep as gs
        >>> X, y = [[0], [0], [1], [1]], [1, 3, 5, 7]
        >>> round(gs.GLMRegressor().fit(X, y).score(X, y), 3)
        0.8
        """
        return self._model().deviance_explained(X, y, sample_weight, offset)
