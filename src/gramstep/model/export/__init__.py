"""A model in the formats of other programs. docs/exports.md describes each.

A format is a function from a `Model` to the pieces of its file. It refuses before it gives the first.
"""

import os
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from gramstep.core.errors import InputError, MissingExtraError, check_choice, option
from gramstep.core.files.atomic import check_writable, replacing
from gramstep.model.export.liblinear import as_liblinear
from gramstep.model.export.table import as_csv
from gramstep.model.model import Model


def _as_onnx(model: Model) -> Iterable[bytes]:
    if find_spec("onnx") is None:
        raise MissingExtraError("An export to ONNX", "onnx")
    from gramstep.model.export.onnx.predictions import as_onnx

    return as_onnx(model)


_FORMATS: dict[str, Callable[[Model], Iterable[bytes]]] = {"onnx": _as_onnx, "liblinear": as_liblinear, "csv": as_csv}


def export(model: Model, path: str | os.PathLike[str], format: str | None) -> None:
    if format is None and (format := Path(path).suffix[1:].lower()) not in _FORMATS:
        suffixes = ", ".join(f".{name}" for name in _FORMATS)
        raise InputError(f"cannot tell the format of {path}; end its name in {suffixes}, or give {option('format')}")
    check_choice("format", format, _FORMATS)
    check_writable(path)
    if model.schema and model.schema.hash_bits:
        raise InputError(
            f"the {format} format cannot express hashing, and the model was fitted with "
            f"{option('hash_bits', model.schema.hash_bits)}; fit it without, or predict with gramstep"
        )
    if not (np.isfinite(model.coef).all() and np.isfinite(model.intercept).all()):
        raise InputError("a coefficient of the model is not a finite number; fit it again")
    pieces = _FORMATS[str(format)](model)
    with replacing(path) as file:
        file.writelines(pieces)
