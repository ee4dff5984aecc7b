"""Least squares with an L1 penalty, alone or beside a ridge."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy.sparse as sp

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, check_choice, check_flag, check_number
from gramstep.estimators.scikit.base import LeastSquaresModel
from gramstep.fitting.options import Specification
from gramstep.model.model import Model

if TYPE_CHECKING:
    from gramstep.fitting.least_squares.regression import Regression

_SAME_GRAM = 1e-3  # one that was summed in float32 is this near


class L1Model(LeastSquaresModel):
    precompute: Any
    selection: str

    def _elastic_net(self, alpha: float, l1_ratio: float) -> Specification:
        check_number("alpha", alpha, "[0, inf)")
        check_number("l1_ratio", l1_ratio, "[0, 1]")
        check_choice("selection", self.selection, ("cyclic", "random"))
        if isinstance(self.precompute, str):
            check_choice("precompute", self.precompute, ("auto",))
        elif (shape := np.shape(self.precompute)) != shape[:1] * 2 or not shape:
            check_flag("precompute", self.precompute)
        return self._squared_errors(alpha=alpha, l1_ratio=l1_ratio)

    def _of_targets(self, models: list[Model]) -> dict[str, Any]:
        gaps = [max(each.result.gap or 0.0, 0.0) * each.result.objective for each in models]
        if len(models) == 1:
            return {"dual_gap_": gaps[0]}
        return {"dual_gap_": np.array(gaps), "n_iter_": [each.steps for each in models]}


class ElasticNet(L1Model):
    """Least squares with L1 and L2 penalties, as in scikit-learn.

    The objective is half the weighted mean of the squared errors, plus
    ``alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) / 2 * |w|^2)``.

    Parameters
    ----------
    alpha : float, default=1.0
        The strength of the penalty; 0 means none.
    l1_ratio : float, default=0.5
        The share of the penalty that is L1, from 0 to 1.
    $fit_intercept
    $precompute
    $l1_max_iter
    $copy_X
    $their_tol
    $warm_start
    $positive
    $their_random_state
    $selection

    Attributes
    ----------
    $target_attributes
    $l1_attributes
    $attributes

    See Also
    --------
    ElasticNetCV : Chooses `alpha` and `l1_ratio`.

    Examples
    --------
    >>> import gramstep as gs
    >>> gs.ElasticNet(2).fit([[0], [2]], [1, 5]).coef_.round(3)
    array([0.5])
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int | None = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._set_parameters(locals())

    def _specification(self) -> Specification:
        return self._elastic_net(self.alpha, self.l1_ratio)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        check_input: bool = True,
        *,
        offset: Any = None,
        comm: Any = None,
        checkpoint: Any = None,
    ) -> Self:
        """Fit a model to each column of y.

        Parameters
        ----------
        $rows_and_targets
        $sample_weight
        check_input : bool, default=True
            The input is checked either way, since that takes no pass over X.
        $least_squares_keywords

        Returns
        -------
        object
            This estimator, fitted.

        Raises
        ------
        ValueError
            On bad input or parameters. Rows in messages count from 0.

        Examples
        --------
        >>> import gramstep as gs
        >>> gs.Lasso().fit([[0], [2]], [[1, 1], [5, 7]]).coef_.round(3)
        array([[1.],
               [2.]])
        """
        check_flag("check_input", check_input)
        return super().fit(X, y, sample_weight, offset=offset, comm=comm, checkpoint=checkpoint)

    def _solved(self, regression: "Regression") -> tuple[list[Model], dict[str, Any]]:
        if np.ndim(self.precompute):
            _check_gram(np.asarray(self.precompute, np.float64), regression)
        start = self._model() if self.warm_start and hasattr(self, "coef_") else None
        if start and len(start.coef) != len(regression.y):
            raise InputError(
                f"warm_start=True, but the last fit had {len(start.coef)} targets, not {len(regression.y)}"
            )
        return regression.one_at_a_time(start), {}

    @property
    def sparse_coef_(self) -> sp.csr_array:
        return sp.csr_array(self._model().coef)


def _check_gram(gram: Array, regression: "Regression") -> None:
    """Collective. By its diagonal, which may be that of the centred columns. The weights have a mean of 1."""
    problem = regression.objective(regression.of_target(0))
    squares, means = (each[0, :-1] for each in problem.hessian_border(problem.targets.weights[None]))
    given = gram.diagonal() / problem.design.rows
    if len(given) != len(squares) or not any(
        np.allclose(given, own, _SAME_GRAM) for own in (squares, squares - means**2)
    ):
        raise InputError("precompute is not the Gram matrix of X; leave it out, since the solver forms its own")


class Lasso(ElasticNet):
    """Least squares with an L1 penalty, as in scikit-learn.

    The objective is half the weighted mean of the squared errors, plus ``alpha * |w|_1``.

    Parameters
    ----------
    alpha : float, default=1.0
        The strength of the penalty; 0 means none.
    $fit_intercept
    $precompute
    $copy_X
    $l1_max_iter
    $their_tol
    $warm_start
    $positive
    $their_random_state
    $selection

    Attributes
    ----------
    $target_attributes
    $l1_attributes
    $attributes

    See Also
    --------
    LassoCV : Chooses `alpha`.

    Examples
    --------
    >>> import gramstep as gs
    >>> gs.Lasso(0.5).fit([[0, 1], [2, 1]], [1, 5]).coef_.round(3)
    array([1.5, 0. ])
    """

    l1_ratio = 1.0

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int | None = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._set_parameters(locals())
