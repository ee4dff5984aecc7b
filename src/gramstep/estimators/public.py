"""The models as scikit-learn estimators. Importing scikit-learn takes a second, which the command line saves."""

import os
from typing import Any

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from gramstep.estimators import classifiers, regressor
from gramstep.model import file


class _Estimator(BaseEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.positive_only = getattr(self, "family", "gaussian") != "gaussian"
        return tags


class LogisticRegression(classifiers.LogisticRegression, ClassifierMixin, _Estimator):
    __doc__ = classifiers.LogisticRegression.__doc__


class LinearSVC(classifiers.LinearSVC, ClassifierMixin, _Estimator):
    __doc__ = classifiers.LinearSVC.__doc__


class GLMRegressor(regressor.GLMRegressor, RegressorMixin, _Estimator):
    __doc__ = regressor.GLMRegressor.__doc__


def load(path: str | os.PathLike[str]) -> Any:
    """The fitted estimator that `save` or `gramstep train` wrote. Loading runs no code from the file."""
    model, kinds = file.load(path), {kind.__name__: kind for kind in (GLMRegressor, LinearSVC, LogisticRegression)}
    with file.usable(path):
        return kinds[model.estimator](**model.parameters)._holding(model)
