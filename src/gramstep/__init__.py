"""Fast generalized linear models on one core or a cluster. `__all__` is the whole public surface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gramstep.core.precision import Precision
    from gramstep.core.settings import ADMM, SGD
    from gramstep.data.readers.libsvm import read_libsvm
    from gramstep.estimators.path import Path
    from gramstep.estimators.public import (
        ElasticNet,
        ElasticNetCV,
        GammaRegressor,
        GLMRegressor,
        GLMRegressorCV,
        Lasso,
        LassoCV,
        LinearRegression,
        LinearSVC,
        LogisticRegression,
        LogisticRegressionCV,
        PoissonRegressor,
        Ridge,
        RidgeCV,
        TweedieRegressor,
        load,
    )
    from gramstep.model.summary import Summary

__version__ = "0.2.0"
__all__ = [
    "ADMM",
    "SGD",
    "ElasticNet",
    "ElasticNetCV",
    "GLMRegressor",
    "GLMRegressorCV",
    "GammaRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LinearSVC",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Path",
    "PoissonRegressor",
    "Precision",
    "Ridge",
    "RidgeCV",
    "Summary",
    "TweedieRegressor",
    "load",
    "read_libsvm",
]

# Imported on first use, so that `gramstep --help` pays for neither scikit-learn nor Numba.
_HOMES = dict.fromkeys(__all__, "estimators.public") | {
    "ADMM": "core.settings",
    "SGD": "core.settings",
    "Path": "estimators.path",
    "Precision": "core.precision",
    "Summary": "model.summary",
    "read_libsvm": "data.readers.libsvm",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gramstep' has no attribute {name!r}")
    return getattr(import_module(f"gramstep.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
