"""A model as a file, and back. docs/files.md gives the format."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from gramstep import __version__
from gramstep.core.errors import InputError
from gramstep.core.files.archive import read_archive, write_archive
from gramstep.core.files.codec import MALFORMED, PLAN, Codec, Record
from gramstep.core.files.sparse import compressed, expanded
from gramstep.core.precision import Precision
from gramstep.core.result import Result
from gramstep.core.settings import ADMM, SGD
from gramstep.data.schema import Schema
from gramstep.display.paths import Curve
from gramstep.model.attributes import LEAST_SQUARES, encoding_parameters, fitted_attributes, from_attributes
from gramstep.model.model import Model
from gramstep.model.path import ModelPath

VERSION = 2
_PLAIN_VERSION = 1  # enough for a model with none of the later fields, which earlier releases can then read
_LATER_PARAMETERS: dict[str, Any] = dict.fromkeys(["link", "theta", "formula", "reference", "penalty_factor", "bounds"])
_LATER_BY_ESTIMATOR: dict[str, dict[str, Any]] = {
    "GLMRegressor": {},
    "LinearSVC": {"dual": "auto", "multi_class": "ovr"},
    "LogisticRegression": {"penalty": "deprecated", "dual": False, "intercept_scaling": 1},
}
"""The estimators of that version, and the defaults of the parameters that they have gained, which are not stored."""
_FITTED = ("classes_", "feature_names_in_", "n_features_in_", "n_iter_", "result_", "theta_")
_KEPT_AS_IS = ("summary", "stream")
_RECORDS = (
    Record("SGD", SGD, "batch_size learning_rate epochs s tau grid shuffle gram_memory"),
    Record("ADMM", ADMM, "rho local_epochs"),
    Record("Precision", Precision, "data gram margin vector_wire gram_wire correction residual gradient weights"),
    Record("Result", Result, "converged objective gap seconds collectives bytes_sent plan history"),
    PLAN,
    Record(
        "Path",
        ModelPath,
        "alphas coefs intercepts objectives gaps steps converged total_weight classes schema had_offset result "
        "estimator parameters curve thetas",
    ),
    Record("Curve", Curve, "measure l1_ratios alphas values errors chosen"),
)
_CODEC = Codec(_RECORDS)


def save(model: Model, path: str | os.PathLike[str]) -> None:
    fitted, given = fitted_attributes(model), sorted(model.parameters.items())
    implied = _LATER_PARAMETERS | _LATER_BY_ESTIMATOR.get(model.estimator, {})
    implied |= encoding_parameters(model.schema) if model.estimator in _LATER_BY_ESTIMATOR else {}
    parameters = {key: value for key, value in given if not (key in implied and _is_same(value, implied[key]))}
    document = {
        "estimator": model.estimator,
        "written_by": __version__,
        "parameters": {key: _CODEC.encode(_plain(value)) for key, value in parameters.items()},
        "fitted": {key: _CODEC.encode(fitted[key]) for key in _FITTED if key in fitted},
        "schema": model.schema and model.schema.to_dict(),
        "had_offset": model.had_offset,
    }
    arrays = {"coef": fitted["coef_"], "intercept": fitted["intercept_"]}
    if model.tuning:
        document["tuning"] = Codec(_RECORDS, arrays).encode(_with_schema(model.tuning, None))
    for name in _KEPT_AS_IS:
        if kept := getattr(model, name):
            document[name] = Codec(_RECORDS, arrays).encode(dict(kept))
    is_plain = not (model.tuning or model.summary or "theta_" in fitted or parameters.keys() & implied)
    is_plain &= model.estimator in _LATER_BY_ESTIMATOR
    is_plain &= model.schema is None or model.schema.is_plain
    is_plain &= (tensors := compressed(arrays)).keys() == arrays.keys()
    write_archive(path, "model", _PLAIN_VERSION if is_plain else VERSION, tensors, document)


def _is_same(value: Any, implied: Any) -> bool:
    return type(value) is type(implied) and value == implied


def _plain(value: Any) -> Any:
    """A series of factors or a frame of bounds is kept as an array."""
    return value.to_numpy() if hasattr(value, "to_numpy") else value


def _with_schema(tuning: dict[str, Any], schema: Schema | None) -> dict[str, Any]:
    """The path's is the model's own, and is stored once."""
    return tuning | {"path_": replace(tuning["path_"], schema=schema)} if "path_" in tuning else tuning


def load(path: str | os.PathLike[str]) -> Model:
    tensors, document = read_archive(path, "model", VERSION)
    with usable(path):
        arrays = expanded(tensors)
        parameters, fitted = (
            {key: _CODEC.decode(item) for key, item in document[part].items()} for part in ("parameters", "fitted")
        )
        fitted |= {"coef_": arrays["coef"], "intercept_": arrays["intercept"]}
        schema = document["schema"] and Schema.from_dict(document["schema"])
        if document["estimator"] in _LATER_BY_ESTIMATOR:
            parameters = encoding_parameters(schema) | parameters
        model = from_attributes(document["estimator"], parameters, fitted, schema, bool(document.get("had_offset")))
        outputs = 1 if model.classes is None or len(model.classes) == 2 else len(model.classes)
        outputs = max(len(model.coef), 1) if model.estimator in LEAST_SQUARES else outputs
        width = (
            schema.width if schema and (schema.width or schema.columns or schema.formula) else fitted["n_features_in_"]
        )
        if model.coef.shape != (outputs, width) or not isinstance(model.result, Result) or "n_iter_" not in fitted:
            raise ValueError("its parts do not fit together")
        if arrays["coef"].dtype.kind != "f" or not (
            np.isfinite(model.coef).all() and np.isfinite(model.intercept).all()
        ):
            raise ValueError("a coefficient is not a finite number")
        if "tuning" in document:
            model = replace(model, tuning=_with_schema(Codec(_RECORDS, arrays).decode(document["tuning"]), schema))
        kept = {name: Codec(_RECORDS, arrays).decode(document[name]) for name in _KEPT_AS_IS if name in document}
    return replace(model, **kept)


@contextmanager
def usable(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        raise InputError(f"{path} is not a usable gramstep model ({error!r}); train it again") from None
