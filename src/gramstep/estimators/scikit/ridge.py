"""Least squares, plain and with a ridge."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, check_choice, check_number
from gramstep.estimators.scikit.base import LeastSquaresModel, absent, refuse_checkpoint
from gramstep.fitting.options import Specification
from gramstep.fitting.paths.grid import checked_values
from gramstep.model.model import Model

if TYPE_CHECKING:
    from gramstep.fitting.least_squares.regression import Regression

_SOLVERS = "auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"


class LinearRegression(LeastSquaresModel):
    """Ordinary least squares, as in scikit-learn.

    Of the coefficients that fit equally well, these are the shortest, unless `positive` is True.

    Parameters
    ----------
    $fit_intercept
    $copy_X
    tol : float, default=1e-6
        Of dense X, singular values up to this share of the largest count as zero. So a column that is a million times
        smaller than another is lost: scale the columns, or use `GLMRegressor`. Other X is fitted to the optimum.
    $n_jobs
    $positive

    Attributes
    ----------
    $target_attributes
    rank_ : int
        How many singular values count. Present only if X was dense and `positive` is False.
    singular_ : ndarray of shape (min(n_samples, n_features),)
        Those of X, centred and weighted. Present with `rank_`.
    n_iter_ : int
        The solver's steps; 1 for the closed form.
    $attributes

    See Also
    --------
    GLMRegressor : The same with formulas, and a warning of aliased columns.

    Examples
    --------
    >>> import gramstep as gs
    >>> model = gs.LinearRegression().fit([[0, 0], [1, 1], [2, 2]], [1, 3, 5])
    >>> model.coef_.round(3), model.rank_
    (array([1., 1.]), 1)
    """

    path = absent("path", "it has no penalty, so use Ridge or Lasso")

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self._set_parameters(locals())

    def _specification(self) -> Specification:
        return self._squared_errors()

    def _solved(self, regression: "Regression") -> tuple[list[Model], dict[str, Any]]:
        from gramstep.fitting.least_squares import shortest

        refuse_checkpoint(self, regression.job.checkpoint)
        if self.positive:
            return regression.one_at_a_time(), {}
        if regression.job.shard.X.sparse:
            return shortest.of_sparse(regression), {}
        models, rank, singular = shortest.of_dense(regression, self.tol)
        return models, {"rank_": rank, "singular_": singular}


class Ridge(LeastSquaresModel):
    """Least squares with an L2 penalty, as in scikit-learn.

    The objective is the weighted sum of the squared errors, plus ``alpha * |w|^2``.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1.0
        The strength of the penalty. It is that of `GLMRegressor`, and of `path`, times the total weight.
    $fit_intercept
    $copy_X
    max_iter : int, default=None
        The most steps; None is the solver's own limit.
    $their_tol
    solver : {"auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"}, default="auto"
        All are ways to one optimum, and mean "auto".
    $positive
    $their_random_state

    Attributes
    ----------
    $target_attributes
    n_iter_ : ndarray of shape (n_targets,)
        The solver's steps; 1 for the closed form.
    solver_ : str
        The solver that ran: "svd", which is the closed form, or one of those of `GLMRegressor`.
    $attributes

    See Also
    --------
    RidgeCV : Chooses `alpha`.

    Examples
    --------
    >>> import gramstep as gs
    >>> gs.Ridge(2).fit([[0], [2]], [1, 5]).coef_.round(3)
    array([1.])
    """

    alpha: Any

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self._set_parameters(locals())

    def _specification(self) -> Specification:
        check_choice("solver", self.solver, _SOLVERS)
        return self._squared_errors(C=as_C(checked_ridges("alpha", self.alpha, "[0, inf)").max()))

    def _solved(self, regression: "Regression") -> tuple[list[Model], dict[str, Any]]:
        return regression.with_ridges(self._ridges(len(regression.y))), {}

    def _ridges(self, targets: int) -> Array:
        if len(ridges := checked_ridges("alpha", self.alpha, "[0, inf)")) not in (1, targets):
            raise InputError(f"alpha has {len(ridges)} values and y has {targets} targets; give one, or one for each")
        return np.broadcast_to(ridges, targets)

    def _holding(self, model: Model) -> Self:
        self._ridges(len(model.coef))  # `partial_fit` has not checked them
        return super()._holding(model)

    def _of_targets(self, models: list[Model]) -> dict[str, Any]:
        return {"n_iter_": np.array([each.steps for each in models]), "solver_": models[0].result.plan.solver}


def checked_ridges(name: str, given: Any, interval: str) -> Array:
    """A number or a list, as a vector."""
    if (values := np.asarray(given, object)).ndim:
        return checked_values(name, given, interval)
    check_number(name, values.item(), interval)
    return values.astype(np.float64)[None]


def as_C(ridge: float) -> float:
    """Both stand beside a sum over the rows."""
    return 1 / float(ridge) if ridge else np.inf
