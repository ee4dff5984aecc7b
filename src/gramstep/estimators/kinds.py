"""The estimators by the names that models know them by, without scikit-learn's base classes."""

from gramstep.estimators.classifiers import LinearSVC, LogisticRegression
from gramstep.estimators.logistic_cv import LogisticRegressionCV
from gramstep.estimators.regressor import GLMRegressor
from gramstep.estimators.regressor_cv import GLMRegressorCV
from gramstep.estimators.scikit.glms import GammaRegressor, PoissonRegressor, TweedieRegressor
from gramstep.estimators.scikit.lasso import ElasticNet, Lasso
from gramstep.estimators.scikit.lasso_cv import ElasticNetCV, LassoCV
from gramstep.estimators.scikit.ridge import LinearRegression, Ridge
from gramstep.estimators.scikit.ridge_cv import RidgeCV

_OURS = GLMRegressor, GLMRegressorCV, LinearSVC, LogisticRegression, LogisticRegressionCV
_LEAST_SQUARES = LinearRegression, Ridge, RidgeCV, Lasso, LassoCV, ElasticNet, ElasticNetCV
KINDS: dict[str, type] = {
    kind.__name__: kind for kind in (*_OURS, *_LEAST_SQUARES, PoissonRegressor, GammaRegressor, TweedieRegressor)
}
