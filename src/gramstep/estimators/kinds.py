"""The estimators by the names that models know them by, without scikit-learn's base classes."""

from gramstep.estimators.classifiers import LinearSVC, LogisticRegression
from gramstep.estimators.logistic_cv import LogisticRegressionCV
from gramstep.estimators.regressor import GLMRegressor
from gramstep.estimators.regressor_cv import GLMRegressorCV

KINDS = {
    kind.__name__: kind for kind in (GLMRegressor, GLMRegressorCV, LinearSVC, LogisticRegression, LogisticRegressionCV)
}
