"""The models as scikit-learn estimators. Importing scikit-learn takes a second, which the command line saves."""

import os
from typing import Any

from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin

from gramstep.estimators import classifiers, logistic_cv, regressor, regressor_cv
from gramstep.estimators.docstrings import completed
from gramstep.estimators.kinds import KINDS
from gramstep.estimators.scikit import glms, lasso, lasso_cv, ridge, ridge_cv
from gramstep.model import file
from gramstep.model.model import Model


class _Estimator(BaseEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, getattr(self, "impute", False) is True
        tags.target_tags.positive_only = getattr(self, "family", "gaussian") != "gaussian"
        return tags


class LogisticRegression(classifiers.LogisticRegression, ClassifierMixin, _Estimator):
    __doc__ = completed(classifiers.LogisticRegression)


class LinearSVC(classifiers.LinearSVC, ClassifierMixin, _Estimator):
    __doc__ = completed(classifiers.LinearSVC)


class GLMRegressor(regressor.GLMRegressor, RegressorMixin, _Estimator):
    __doc__ = completed(regressor.GLMRegressor)


class LogisticRegressionCV(logistic_cv.LogisticRegressionCV, ClassifierMixin, _Estimator):
    __doc__ = completed(logistic_cv.LogisticRegressionCV)


class GLMRegressorCV(regressor_cv.GLMRegressorCV, RegressorMixin, _Estimator):
    __doc__ = completed(regressor_cv.GLMRegressorCV)


class ElasticNet(lasso.ElasticNet, MultiOutputMixin, RegressorMixin, _Estimator):
    __doc__ = completed(lasso.ElasticNet)


class ElasticNetCV(lasso_cv.ElasticNetCV, RegressorMixin, _Estimator):
    __doc__ = completed(lasso_cv.ElasticNetCV)


class GammaRegressor(glms.GammaRegressor, RegressorMixin, _Estimator):
    __doc__ = completed(glms.GammaRegressor)


class Lasso(lasso.Lasso, MultiOutputMixin, RegressorMixin, _Estimator):
    __doc__ = completed(lasso.Lasso)


class LassoCV(lasso_cv.LassoCV, RegressorMixin, _Estimator):
    __doc__ = completed(lasso_cv.LassoCV)


class LinearRegression(ridge.LinearRegression, MultiOutputMixin, RegressorMixin, _Estimator):
    __doc__ = completed(ridge.LinearRegression)


class PoissonRegressor(glms.PoissonRegressor, RegressorMixin, _Estimator):
    __doc__ = completed(glms.PoissonRegressor)


class Ridge(ridge.Ridge, MultiOutputMixin, RegressorMixin, _Estimator):
    __doc__ = completed(ridge.Ridge)


class RidgeCV(ridge_cv.RidgeCV, MultiOutputMixin, RegressorMixin, _Estimator):
    __doc__ = completed(ridge_cv.RidgeCV)


class TweedieRegressor(glms.TweedieRegressor, RegressorMixin, _Estimator):
    __doc__ = completed(glms.TweedieRegressor)


def estimator_of(model: Model) -> Any:
    return globals()[KINDS[model.estimator].__name__](**model.parameters)._holding(model)


def load(path: str | os.PathLike[str]) -> Any:
    """Read the fitted estimator that `save` or ``gramstep train`` wrote.

    Loading runs no code from the file.

    Parameters
    ----------
    path : str or path
        The model file.

    Returns
    -------
    object
        The estimator, with its parameters and fitted attributes.

    Raises
    ------
    ValueError
        If the file is damaged, or is not a model.

    Examples
    --------
    >>> import gramstep as gs
    >>> gs.GLMRegressor().fit([[0], [1], [2]], [1, 3, 5]).save("line.safetensors")
    >>> gs.load("line.safetensors").predict([[3]]).round(3)
    array([7.])
    """
    model = file.load(path)
    with file.usable(path):
        return estimator_of(model)
