"""Regression with an exponential-family deviance."""

from typing import Any

from gramstep.core.arrays import Array
from gramstep.core.errors import check_choice, check_number
from gramstep.core.precision import Precision
from gramstep.core.settings import ADMM, SGD
from gramstep.estimators.base import LinearModel
from gramstep.fitting.options import Specification

FAMILIES = ("gaussian", "binomial", "poisson", "gamma", "tweedie")


class GLMRegressor(LinearModel):
    """A generalized linear model, with the objective of glum and of scikit-learn's GLMs.

    family: "gaussian" (identity link), "binomial" (logit; y in [0, 1]), or "poisson", "gamma" or "tweedie" (log).
    power: Tweedie's, at least 1.
    alpha: the strength of the penalty.
    l1_ratio: the share of it that is L1.

    The other parameters are common to all estimators; see docs/api.md.
    """

    family: str
    power: float
    alpha: float
    l1_ratio: float

    def __init__(
        self,
        family: str = "gaussian",
        *,
        power: float = 1.5,
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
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
        return Specification(self.family, False, None, self.alpha, self.l1_ratio, self.power, self.fit_intercept)

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """The fitted means."""
        model = self._model()
        return model.predictions(model.margins(X, offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The share of the deviance explained, beside the best model that has only an intercept and the offset."""
        return self._model().deviance_explained(X, y, sample_weight, offset)
