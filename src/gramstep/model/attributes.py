"""A model under scikit-learn's names and shapes, as both an estimator and a model file hold it."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.data.schema import Schema
from gramstep.model.model import Model
from gramstep.objective.families import family_named

_FAMILY_PARAMETER = {"GLMRegressor": "family", "LinearSVC": "loss", "LogisticRegression": None}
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
        return fitted | {"coef_": model.coef[0], "intercept_": model.intercept[0]} | model.tuning
    if model.family.logistic:
        fitted["n_iter_"] = np.array([model.steps])
    elif not model.parameters["fit_intercept"]:
        fitted["intercept_"] = 0.0
    return fitted | {"classes_": model.classes} | model.tuning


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
    coef, key = _as_matrix(fitted["coef_"]), _FAMILY_PARAMETER[estimator.removesuffix("CV")]
    classes = None if key == "family" else np.asarray(fitted["classes_"])
    count = 0 if classes is None else len(classes)
    shape = {"link": parameters.get("link"), "theta": fitted.get("theta_", parameters.get("theta"))}
    name, power = parameters[key] if key else "logistic", parameters.get("power", 1.5)
    family = _family_named(name, power=power, classes=count, **shape)
    intercept, steps = np.empty(len(coef)), int(max(np.asarray(fitted.get("n_iter_", 0)).ravel().tolist()))
    intercept[:] = fitted["intercept_"]
    result: Any = fitted.get("result_")
    return Model(family, coef, intercept, classes, schema, had_offset, result, steps, estimator, parameters)


def _as_matrix(coef: Any) -> Array:
    coef = np.asarray(coef)
    coef = coef if coef.dtype == np.float64 or coef.dtype == np.float32 else coef.astype(np.float64)
    return coef if coef.ndim > 1 else coef.reshape(1, -1)
