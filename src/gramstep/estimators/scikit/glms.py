"""Poisson, Gamma and Tweedie regression with a ridge."""

from typing import Any

from gramstep.core.errors import InputError, check_choice, check_number
from gramstep.estimators.scikit.base import ScikitModel
from gramstep.fitting.options import Specification
from gramstep.model.attributes import tweedie_family


class _RidgeGLM(ScikitModel):
    def __init__(
        self,
        *,
        alpha: float = 1.0,
        fit_intercept: bool = True,
        solver: str = "lbfgs",
        max_iter: int = 100,
        tol: float = 1e-4,
        warm_start: bool = False,
        verbose: int = 0,
    ) -> None:
        self._set_parameters(locals())

    def _specification(self) -> Specification:
        return self._with_ridge(self.family, None)

    def _with_ridge(self, family: str, link: str | None) -> Specification:
        check_choice("solver", self.solver, ("lbfgs", "newton-cholesky", "auto"))
        check_number("alpha", self.alpha, "[0, inf)")
        return self._specifying(family, False, alpha=self.alpha, power=self.power, link=link)


class PoissonRegressor(_RidgeGLM):
    """Poisson regression under the log link, as in scikit-learn.

    The objective is half the weighted mean deviance, plus ``alpha / 2 * |w|^2``.

    Parameters
    ----------
    $glm_alpha
    $fit_intercept
    $glm_parameters
    $warm_start
    $verbose

    Attributes
    ----------
    $glm_attributes
    $attributes

    See Also
    --------
    GLMRegressor : The same with formulas, an L1 penalty and other links.

    Examples
    --------
    >>> import gramstep as gs
    >>> gs.PoissonRegressor(alpha=0).fit([[0], [0], [1], [1]], [1, 3, 5, 7]).predict([[0], [1]]).round(3)
    array([2., 6.])
    """

    family = "poisson"


class GammaRegressor(_RidgeGLM):
    """Gamma regression under the log link, as in scikit-learn.

    The objective is half the weighted mean deviance, plus ``alpha / 2 * |w|^2``.

    Parameters
    ----------
    $glm_alpha
    $fit_intercept
    $glm_parameters
    $warm_start
    $verbose

    Attributes
    ----------
    $glm_attributes
    $attributes

    See Also
    --------
    GLMRegressor : The same with formulas, an L1 penalty and other links.

    Examples
    --------
    >>> import gramstep as gs
    >>> gs.GammaRegressor(alpha=0).fit([[0], [0], [1], [1]], [1, 3, 5, 7]).predict([[0], [1]]).round(3)
    array([2., 6.])
    """

    family = "gamma"


class TweedieRegressor(_RidgeGLM):
    """Regression with a variance that is a power of the mean, as in scikit-learn.

    The objective is half the weighted mean deviance, plus ``alpha / 2 * |w|^2``.

    Parameters
    ----------
    power : float, default=0.0
        0 (Gaussian), or at least 1: 1 is Poisson, 2 Gamma and 3 inverse Gaussian. Other powers below 1 are refused.
    $glm_alpha
    $fit_intercept
    link : {"auto", "identity", "log"}, default="auto"
        "auto" is the identity for the power 0, and otherwise the logarithm.
    $glm_parameters
    $warm_start
    $verbose

    Attributes
    ----------
    $glm_attributes
    $attributes

    See Also
    --------
    GLMRegressor : The same with formulas, an L1 penalty and other links.

    Examples
    --------
    >>> import gramstep as gs
    >>> model = gs.TweedieRegressor(power=1.5, alpha=0).fit([[0], [0], [1], [1]], [0, 4, 5, 7])
    >>> model.predict([[0], [1]]).round(3)
    array([2., 6.])
    """

    link: Any

    def __init__(
        self,
        *,
        power: float = 0.0,
        alpha: float = 1.0,
        fit_intercept: bool = True,
        link: str = "auto",
        solver: str = "lbfgs",
        max_iter: int = 100,
        tol: float = 1e-4,
        warm_start: bool = False,
        verbose: int = 0,
    ) -> None:
        self._set_parameters(locals())

    @property
    def family(self) -> str:  # type: ignore[override]
        return tweedie_family(self.power, self.link)[0]

    def _specification(self) -> Specification:
        check_number("power", self.power, "(-inf, inf)")
        if self.power < 1 and self.power != 0:
            raise InputError(f"power={self.power!r} is not supported; use 0, or a power of at least 1")
        check_choice("link", self.link, ("auto", "identity", "log"))
        return self._with_ridge(*tweedie_family(self.power, self.link))
