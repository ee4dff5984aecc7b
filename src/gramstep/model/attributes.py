"""A model under scikit-learn's names and shapes, as both an estimator and a model file hold it."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.data.schema import Schema
from gramstep.model.model import Model
from gramstep.objective.families import family_named

_FAMILY_PARAMETER = {"GLMRegressor": "family", "LinearSVC": "loss"}
_FAMILY = {"LogisticRegression": "logistic", "PoissonRegressor": "poisson", "GammaRegressor": "gamma"}
LEAST_SQUARES = ("LinearRegression", "Ridge", "RidgeCV", "Lasso", "LassoCV", "ElasticNet", "ElasticNetCV")
_FAMILY |= dict.fromkeys(LEAST_SQUARES, "gaussian")
_family_named = functools.lru_cache(family_named)


def fitted_attributes(model: Model) -> dict[str, Any]:
    names = model.feature_names
    fitted: dict[str, Any] = {"coef_": model.coef, "intercept_": model.intercept, "n_iter_": model.steps}
    fitted |= {"n_features_in_": len(names) or model.width, "result_": model.result}
    if names:
        fitted["feature_names_in_"] = np.array(names, object)
    if model.family.theta is not None:
        fitted["theta_"] = model.family.theta
    if model.classes is None:
        return fitted | _of_regressor(model) | model.tuning
    if model.family.logistic:
        fitted["n_iter_"] = np.array([model.steps])
    elif not model.parameters["fit_intercept"]:
        fitted["intercept_"] = 0.0
    return fitted | {"classes_": model.classes} | model.tuning


def _of_regressor(model: Model) -> dict[str, Any]:
    """Where y was a single column, scikit-learn keeps the intercept's axis, and in one class the coefficients'."""
    if not (len(model.coef) > 1 or model.tuning.get("_y_had_columns")):
        return {"coef_": model.coef[0], "intercept_": model.intercept[0]}
    coef = model.coef if len(model.coef) > 1 or model.estimator == "LinearRegression" else model.coef[0]
    return {
        "coef_": coef,
        "intercept_": model.intercept if model.parameters["fit_intercept"] or model.intercept.any() else 0.0,
    }


def tweedie_family(power: float, link: str) -> tuple[str, str | None]:
    """The family and the link that `TweedieRegressor` means."""
    return "gaussian" if power == 0 else "tweedie", None if link == "auto" else link


def encoding_parameters(schema: Schema | None) -> dict[str, Any]:
    """Those that a schema implies, so that a file need not hold them."""
    fills = schema and (schema.fills or any(column.fill is not None for column in schema.columns))
    return {"hash_bits": schema and schema.hash_bits, "impute": bool(fills)}


def from_attributes(
    estimator: str, parameters: dict[str, Any], fitted: Mapping[str, Any], schema: Schema | None, had_offset: bool
) -> Model:
    """Of `fitted`, only the coefficients and a classifier's classes are needed to predict.

    This runs for every prediction, so it copies no coefficients, and calls none of NumPy's slower functions.
    """
    coef, kind, link = _as_matrix(fitted["coef_"]), estimator.removesuffix("CV"), parameters.get("link")
    if kind == "TweedieRegressor":
        name, link = tweedie_family(parameters["power"], parameters["link"])
    else:
        name = _FAMILY.get(kind) or parameters[_FAMILY_PARAMETER[kind]]
    classes = np.asarray(fitted["classes_"]) if kind in ("LinearSVC", "LogisticRegression") else None
    count, theta = 0 if classes is None else len(classes), fitted.get("theta_", parameters.get("theta"))
    family = _family_named(name, power=parameters.get("power", 1.5), classes=count, link=link, theta=theta)
    intercept, steps = np.empty(len(coef)), int(max(np.asarray(fitted.get("n_iter_", 0)).ravel().tolist()))
    intercept[:] = fitted["intercept_"]
    result: Any = fitted.get("result_")
    return Model(family, coef, intercept, classes, schema, had_offset, result, steps, estimator, parameters)


def _as_matrix(coef: Any) -> Array:
    coef = np.asarray(coef)
    coef = coef if coef.dtype == np.float64 or coef.dtype == np.float32 else coef.astype(np.float64)
    return coef if coef.ndim > 1 else coef.reshape(1, -1)
