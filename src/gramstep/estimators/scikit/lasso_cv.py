"""The lasso and the elastic net, with a penalty chosen as scikit-learn chooses it."""

import numbers
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError, check_number
from gramstep.core.protocols import Communicator
from gramstep.data.encoding.frames import GivenRows
from gramstep.display.paths import Curve
from gramstep.estimators.base import job_of, with_origin
from gramstep.estimators.scikit.lasso import ElasticNet, L1Model, Lasso
from gramstep.estimators.tuned import TunedModel, checked_ratios, unshuffled
from gramstep.fitting.options import Specification
from gramstep.fitting.paths.grid import Grid
from gramstep.fitting.paths.selection import least


class _L1CV(TunedModel, L1Model):
    alphas: Any
    l1_ratio: Any
    cv: Any
    eps: float
    alpha_: float

    def _at_ratio(self, l1_ratio: float) -> ElasticNet:
        return self._as(ElasticNet, l1_ratio=l1_ratio)

    def _untuned(self) -> ElasticNet:
        return self._at_ratio(self._only(checked_ratios(self.l1_ratio)))

    def _specification(self) -> Specification:
        return self._elastic_net(0.0, 0.0)

    def _fitted_specification(self) -> Specification:
        return self._elastic_net(self.alpha_, getattr(self, "l1_ratio_", 1.0))

    def _search(self, rows: GivenRows, groups: Any, comm: Communicator, checkpoint: Any, observer: Any) -> Self:
        from gramstep.fitting.paths.jobs import search
        from gramstep.fitting.paths.splits import Splitting

        with same_error_everywhere(comm):
            is_count, ratios = isinstance(self.alphas, numbers.Integral), checked_ratios(self.l1_ratio).tolist()
            check_number("eps", self.eps, "(0, 1]")
            if np.ndim(self.precompute):
                raise InputError('precompute cannot be a matrix here, since each fold has its own; use "auto"')
            grid, cv = replace(Grid.of(self.alphas), min_ratio=self.eps), unshuffled(self.cv, groups)
        job = job_of(self, rows, comm, checkpoint, grid=grid)
        outcomes = search(job, grid, ratios, observer, Splitting(cv, groups, rows[0]))
        errors = np.array([outcome.fold_deviances.T for outcome in outcomes])
        alphas, means = np.array([outcome.path.alphas for outcome in outcomes]), errors.mean(axis=2)
        row, place = least(means)
        spread = errors.std(axis=2) / np.sqrt(max(errors.shape[2] - 1, 1))
        curve = Curve("mean squared error", np.array(ratios), alphas, means, spread, (row, place))
        path = with_origin(replace(outcomes[row].path, curve=curve), self._at_ratio(ratios[row]))
        tuning = {
            "alpha_": float(alphas[row, place]),
            "alphas_": alphas if is_count and len(ratios) > 1 else alphas[0],
            "mse_path_": errors.squeeze(),
            "path_": path,
        }
        return self._fitted(
            path.model(place), tuning | ({} if isinstance(self, LassoCV) else {"l1_ratio_": ratios[row]})
        )


class LassoCV(_L1CV):
    """The lasso, with `alpha` chosen by cross-validation, as in scikit-learn.

    Parameters
    ----------
    $l1_grid
    $fit_intercept
    $precompute_auto
    $l1_max_iter
    $their_tol
    $copy_X
    $their_cv
    verbose : bool or int, default=False
        Show a progress bar on a terminal or in a notebook, and elsewhere print each step to standard error.
    $n_jobs
    $positive
    $their_random_state
    $selection

    Attributes
    ----------
    $l1_cv_attributes
    $attributes

    See Also
    --------
    GLMRegressorCV : The same for any family, with shuffled folds and the rule of one standard error.

    Examples
    --------
    >>> import gramstep as gs
    >>> gs.LassoCV(alphas=20, cv=2).fit([[0], [1], [2], [3]], [1, 3, 5, 7]).mse_path_.shape
    (20, 2)
    """

    l1_ratio = 1.0

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        verbose: int = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._set_parameters(locals())

    def _at_ratio(self, l1_ratio: float) -> ElasticNet:
        return self._as(Lasso)


class ElasticNetCV(_L1CV):
    """The elastic net, with `alpha` and `l1_ratio` chosen by cross-validation, as in scikit-learn.

    Parameters
    ----------
    l1_ratio : float or list of float, default=0.5
        The share of the penalty that is L1, from 0 to 1, or the shares to try.
    $l1_grid
    $fit_intercept
    $precompute_auto
    $l1_max_iter
    $their_tol
    $their_cv
    $copy_X
    $verbose
    $n_jobs
    $positive
    $their_random_state
    $selection

    Attributes
    ----------
    l1_ratio_ : float
        The chosen L1 ratio. With several to try, `mse_path_` has a first axis for them, as does a count's `alphas_`.
    $l1_cv_attributes
    $attributes

    See Also
    --------
    GLMRegressorCV : The same for any family, with shuffled folds and the rule of one standard error.

    Examples
    --------
    >>> import gramstep as gs
    >>> gs.ElasticNetCV(l1_ratio=[0.5, 1], cv=2).fit([[0], [1], [2], [3]], [1, 3, 5, 7]).l1_ratio_
    1.0
    """

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._set_parameters(locals())
