"""A fitted estimator as a model file, and back. docs/files.md gives the format."""

import inspect
import os
from dataclasses import asdict
from typing import Any

import numpy as np

from gramstep import __version__
from gramstep.core.errors import InputError
from gramstep.core.precision import Precision
from gramstep.core.result import Result
from gramstep.core.settings import ADMM, SGD
from gramstep.data.schema import Schema
from gramstep.store.archive import read_archive, write_archive
from gramstep.store.codec import MALFORMED, PLAN, Codec, Record

VERSION = 1
_RECORDS = (
    Record("SGD", SGD, "batch_size learning_rate epochs s tau grid shuffle gram_memory"),
    Record("ADMM", ADMM, "rho local_epochs"),
    Record("Precision", Precision, "data gram margin vector_wire gram_wire correction residual gradient weights"),
    Record("Result", Result, "converged objective gap seconds collectives bytes_sent plan history"),
    PLAN,
)
_CODEC = Codec(_RECORDS)


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    kind = next(kind for kind in type(estimator).__mro__ if kind.__module__.startswith("gramstep."))
    parameters = inspect.signature(kind).parameters
    fitted = ("classes_", "feature_names_in_", "n_features_in_", "n_iter_", "result_")
    document = {
        "estimator": kind.__name__,
        "written_by": __version__,
        "parameters": {key: _CODEC.encode(getattr(estimator, key)) for key in sorted(parameters)},
        "fitted": {key: _CODEC.encode(getattr(estimator, key)) for key in fitted if hasattr(estimator, key)},
        "schema": estimator._schema and asdict(estimator._schema),
        "had_offset": estimator._had_offset,
    }
    write_archive(path, "model", VERSION, {"coef": estimator.coef_, "intercept": estimator.intercept_}, document)


def restore(path: str | os.PathLike[str], kinds: tuple[type, ...]) -> Any:
    """The stored model, as the one of `kinds` that has its name."""
    arrays, document = read_archive(path, "model", VERSION)
    try:
        parameters = {key: _CODEC.decode(value) for key, value in document["parameters"].items()}
        estimator = {kind.__name__: kind for kind in kinds}[document["estimator"]](**parameters)
        fitted = document["fitted"]
        optional = [key for key in ("classes_", "feature_names_in_") if key in fitted]
        for key in ("n_features_in_", "n_iter_", "result_", *optional):
            setattr(estimator, key, _CODEC.decode(fitted[key]))
        estimator.coef_, estimator.intercept_ = arrays["coef"], arrays["intercept"][()]
        estimator._schema = document["schema"] and Schema.from_dict(document["schema"])
        estimator._had_offset = bool(document.get("had_offset"))
        _check_consistent(estimator)
    except MALFORMED as error:
        raise InputError(f"{path} is not a usable gramstep model ({error!r}); train it again") from None
    return estimator


def _check_consistent(estimator: Any) -> None:
    coef, intercept = estimator.coef_, estimator.intercept_
    width = (estimator._schema and estimator._schema.width) or estimator.n_features_in_
    if hasattr(estimator, "family"):
        shape: tuple[int, ...] = (width,)
    else:
        shape = (1 if len(estimator.classes_) == 2 else len(estimator.classes_), width)
    if coef.shape != shape or np.shape(intercept) not in ((), shape[:-1]) or not isinstance(estimator.result_, Result):
        raise ValueError("its parts do not fit together")
    if coef.dtype.kind != "f" or not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
        raise ValueError("a coefficient is not a finite number")
