"""The graph's outputs: means, or labels with their probabilities and margins."""

from collections.abc import Callable

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, option
from gramstep.model.attributes import fitted_attributes
from gramstep.model.export.onnx.arithmetic import expit, normal_cdf, one_less_exp
from gramstep.model.export.onnx.columns import input_names
from gramstep.model.export.onnx.graph import Graph, Value
from gramstep.model.export.onnx.margins import margins_of
from gramstep.model.model import Model

_MOST_BYTES = 1 << 30  # of coefficients; a file cannot reach 2 GiB, and the levels need room too
_MEANS: dict[str, Callable[[Graph, Value], Value]] = {
    "identity": lambda graph, margin: margin,
    "log": lambda graph, margin: graph("Exp", margin),
    "inverse": lambda graph, margin: 1.0 / margin,
    "logit": expit,
    "probit": normal_cdf,
    "cloglog": lambda graph, margin: one_less_exp(graph, graph("Exp", margin)),
}


def as_onnx(model: Model) -> list[bytes]:
    if model.coef.nbytes > _MOST_BYTES:
        raise InputError(f"the onnx format cannot hold {model.coef.size:,} coefficients; use {option('format', 'csv')}")
    graph = Graph(input_names(model.schema) if model.schema else ())
    margins = margins_of(graph, model)
    if model.classes is not None:
        _add_labels(graph, model, model.classes, margins)
    else:
        shape = fitted_attributes(model)["coef_"].shape[:-1]  # as `predict` does, this may keep the axis of one target
        _add_numbers(graph, "prediction", _means(graph, model, margins), *shape)
    return [graph.serialized(model.estimator)]


def _means(graph: Graph, model: Model, margins: Value) -> Value:
    family = model.family
    if family.confined:
        (low, high), inside = family.margins, family.in_range(np.array(family.margins)).tolist()
        margins = graph("Where", margins <= low, inside[0], graph("Where", margins >= high, inside[1], margins))
    return _MEANS[family.link.name](graph, margins)


def _add_labels(graph: Graph, model: Model, classes: Array, margins: Value) -> None:
    outputs = len(model.coef)
    codes = graph.integer(margins > 0.0) if outputs == 1 else graph("ArgMax", margins, axis=1)
    is_refused = graph("IsNaN", graph("ReduceSum", margins, [1]))
    codes = graph.failing_where(is_refused, "a number is missing, infinite or undefined", codes, len(classes))
    labels = classes if classes.dtype.kind in "biuf" else classes.astype(str).astype(object)
    graph.output("label", graph.rows_of(labels, codes), labels.dtype)
    if model.family.logistic:
        both = graph("Concat", -margins, margins, axis=1) if outputs == 1 else None
        probabilities = expit(graph, both) if both else graph("Softmax", margins, axis=1)
        _add_numbers(graph, "probabilities", probabilities, len(classes))
    _add_numbers(graph, "margins", margins, *[outputs] * (outputs > 1))


def _add_numbers(graph: Graph, name: str, matrix: Value, *shape: int) -> None:
    """`shape` is that of a row."""
    graph.output(name, matrix if shape else graph.vector(matrix), np.float64, *shape)
