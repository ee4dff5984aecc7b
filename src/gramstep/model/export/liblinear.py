"""LIBLINEAR's model file: a header, then a line of weights for each feature and one for the bias."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from gramstep.core.errors import InputError, option, warn
from gramstep.data.levels import listing
from gramstep.data.schema import Schema
from gramstep.model.model import Model
from gramstep.objective.links import IDENTITY

_SOLVERS = {
    "logistic": "L2R_LR",
    "softmax": "MCSVM_CS",  # as L2R_LR it would get the wrong probabilities, those of one class against the rest
    "squared_hinge": "L2R_L2LOSS_SVC",
    "hinge": "L2R_L1LOSS_SVC_DUAL",
    "gaussian": "L2R_L2LOSS_SVR",
}
"""To LIBLINEAR's `predict`, the solver says only what kind of output there is."""
_LABELS = np.iinfo(np.int32)


def as_liblinear(model: Model) -> Iterable[bytes]:
    if obstacles := list(_obstacles(model)):
        raise InputError(
            f"the liblinear format cannot express {'; '.join(obstacles)}. "
            f"Use {option('format', 'onnx')} or {option('format', 'csv')}"
        )
    if model.family.name == "softmax":
        warn("LIBLINEAR has no softmax, so this file gives the labels and no probabilities; ONNX gives both")
    if model.schema and model.schema.zero_based:
        warn("the training file's indices start at 0, and LIBLINEAR's at 1; add 1 to each index of the rows it gets")
    header = {"solver_type": _SOLVERS[model.family.name], "nr_class": "2"}
    if model.classes is not None:
        labels = model.classes[::-1] if len(model.coef) == 1 else model.classes  # a positive margin means the first
        header |= {"nr_class": str(len(labels)), "label": " ".join(str(int(label)) for label in labels)}
    has_bias = model.intercept.any()
    header |= {"nr_feature": str(model.width), "bias": "1" if has_bias else "-1"}
    weights = (" ".join(map(repr, row.tolist())) for row in chain(model.coef.T, [model.intercept] if has_bias else []))
    return (f"{line}\n".encode() for line in chain(map(" ".join, header.items()), ["w"], weights))


def _obstacles(model: Model) -> Iterator[str]:
    schema, family = model.schema or Schema(), model.family
    if schema.formula:
        yield "a formula"
    elif categories := [column.name for column in schema.columns if not column.is_number]:
        yield f"the categories {listing(categories)}"
    if schema.fills or any(column.fill is not None for column in schema.columns):
        yield f"imputing ({option('impute', True)})"
    if model.had_offset or schema.exposure or schema.offset:
        yield "an exposure, which is an offset" if schema.exposure else "an offset"
    if model.classes is not None:
        if others := [label for label in model.classes.tolist() if not _is_label(label)]:
            yield f"labels other than 32-bit integers, such as {others[0]!r}"
        return
    if family.link is not IDENTITY or family.confined:
        yield f"the {family.name} family under the {family.link.name} link"
    if len(model.coef) > 1:
        yield "several targets"


def _is_label(label: object) -> bool:
    return isinstance(label, int | float) and _LABELS.min <= label <= _LABELS.max and label == int(label)
