"""A generalized linear model that chooses its own penalty."""

from dataclasses import replace
from typing import Any, Self

from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import check_choice
from gramstep.core.precision import Precision
from gramstep.core.protocols import Communicator
from gramstep.core.settings import ADMM, SGD
from gramstep.data.encoding.frames import GivenRows
from gramstep.estimators.base import job_of, with_origin
from gramstep.estimators.regressor import GLMRegressor
from gramstep.estimators.tuned import TunedModel, checked_ratios
from gramstep.fitting.options import Specification
from gramstep.fitting.paths.grid import Grid
from gramstep.fitting.paths.selection import RULES

_REMEDIES = "Give alphas that go higher", "Try alphas=np.geomspace({first:.3g}, {last:.3g}, 100)"


class GLMRegressorCV(TunedModel, GLMRegressor):
    """A generalized linear model whose penalty is chosen by the deviance of held-out rows.

    The objective is that of `GLMRegressor`. A warning says when the best penalty is at an end of the grid.

    Parameters
    ----------
    family : str, default="gaussian"
        The distribution of y, as in `GLMRegressor`.
    alphas : int or array-like, default=100
        The strengths to try. A count gives those of `path`, which are the same in every fold. If a still weaker
        penalty beats them all by over a standard error, as many are spread over a range that reaches it.
    l1_ratio : float or list of float, default=0.0
        The share of the penalty that is L1, from 0 to 1, or the shares to try.
    cv : int, splitter or iterable, default=5
        A count of shuffled folds, a scikit-learn splitter, or (train, test) pairs of indices.
    $rule
    power : float, default=1.5
        Tweedie's variance is proportional to the mean to this power, which is at least 1. Other families ignore it.
    $link
    $terms
    $parameters
    warm_start : bool, default=False
        It has no effect here, since each penalty starts from its neighbours.
    $running

    Attributes
    ----------
    alpha_ : float
        The chosen strength.
    l1_ratio_ : float
        The chosen L1 ratio.
    path_ : Path
        Of all the rows, at that ratio. Its `plot` also draws the held-out curve.
    cv_results_ : dict of ndarray
        An entry for each candidate under "alpha", "l1_ratio", "deviance" (the weighted mean over all held-out rows),
        "std_error" (of that mean, from the spread of the folds) and "nonzero" (coefficients, on all the rows).
    coef_ : ndarray of shape (n_coefficients,)
        Of the fit to all the rows, on the scale of the link.
    intercept_ : float
        On the same scale; 0 if `fit_intercept` is False.
    theta_ : float
        Of the negative binomial family alone: `theta`, or its estimate.
    n_iter_ : int
        The solver's steps at the chosen penalty.
    $attributes

    See Also
    --------
    GLMRegressor : One penalty, or a path of them.
    LogisticRegressionCV : The same for classes.

    Examples
    --------
    >>> import numpy as np
    >>> import gramstep as gs
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 20))
    >>> y = rng.poisson(np.exp(X[:, 3] / 2))
    >>> model = gs.GLMRegressorCV("poisson", l1_ratio=1, rule="1se").fit(X, y)
    >>> np.flatnonzero(model.coef_)
    array([3])
    """

    alphas: Any
    l1_ratio: Any
    cv: Any
    rule: str
    alpha_: float
    l1_ratio_: float

    def __init__(
        self,
        family: str = "gaussian",
        *,
        alphas: Any = 100,
        l1_ratio: Any = 0.0,
        cv: Any = 5,
        rule: str = "min",
        power: float = 1.5,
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

    def _untuned(self) -> GLMRegressor:
        return self._as(GLMRegressor, l1_ratio=self._only(checked_ratios(self.l1_ratio)))

    def _specification(self) -> Specification:
        return self._as(GLMRegressor, l1_ratio=0.0)._specification()

    def _fitted_specification(self) -> Specification:
        return replace(super()._fitted_specification(), alpha=self.alpha_, l1_ratio=self.l1_ratio_)

    def _search(self, rows: GivenRows, groups: Any, comm: Communicator, checkpoint: Any, observer: Any) -> Self:
        from gramstep.fitting.paths.jobs import by_deviance, search
        from gramstep.fitting.paths.splits import FOLDS, Splitting

        with same_error_everywhere(comm):
            grid, ratios = Grid.of(self.alphas), checked_ratios(self.l1_ratio).tolist()
            check_choice("rule", self.rule, RULES)
        job = job_of(self, rows, comm, checkpoint, grid=grid)
        splitting = Splitting(FOLDS if self.cv is None else self.cv, groups, rows[0])
        outcomes = search(job, grid, ratios, observer, splitting, growth="widen")
        tuned = by_deviance(outcomes, ratios, self.rule, _REMEDIES)
        path = with_origin(tuned.path, self._as(GLMRegressor, l1_ratio=tuned.l1_ratio))
        choice = {"alpha_": float(path.alphas[tuned.place]), "l1_ratio_": tuned.l1_ratio}
        return self._fitted(path.model(tuned.place), choice | {"path_": path, "cv_results_": tuned.results})
