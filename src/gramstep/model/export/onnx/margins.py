"""A model's margins, of shape (rows, outputs). They are NaN in the rows that `predict` would refuse."""

import math
from collections.abc import Sequence

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, option
from gramstep.data.formulas.bases import BSpline, NaturalSpline, Polynomial
from gramstep.data.formulas.formula import Factor, Formula, Layout
from gramstep.data.schema import Schema
from gramstep.model.export.onnx.arithmetic import polynomial
from gramstep.model.export.onnx.columns import Columns, input_names, thresholds
from gramstep.model.export.onnx.graph import Graph, Value
from gramstep.model.export.terms import formula_of, offsets_of, takes_offset
from gramstep.model.model import Model


def margins_of(graph: Graph, model: Model) -> Value:
    schema = model.schema or Schema()
    formula = formula_of(model)
    margins = _of_table(graph, model, schema, formula) if formula else _of_matrix(graph, model, schema)
    if not takes_offset(model):
        return margins
    name = graph.free_name("offset")
    if len(model.coef) > 1:
        offset = graph.input(name, np.float64, "offsets")
    else:
        offset = graph.column(graph.input(name, np.float64))
    return margins + offset + _zero_if_finite(graph, [offset])


def _of_matrix(graph: Graph, model: Model, schema: Schema) -> Value:
    X = graph.input(graph.free_name("X"), np.float64, model.width)
    if schema.fills:
        X = graph("Where", graph("IsNaN", X), np.array(schema.fills), X)
    margins = X @ model.coef.T + model.intercept
    return margins + _zero_if_finite(graph, [margins])


def _of_table(graph: Graph, model: Model, schema: Schema, formula: Formula) -> Value:
    if not (names := input_names(schema)) or "" in names:
        what = "a column whose name is empty" if names else "a model that reads no column"
        raise InputError(f"the onnx format cannot express {what}; use {option('format', 'csv')}")
    columns, coef = Columns(graph, schema, formula), model.coef.T
    layouts = [layout for layouts in formula.layouts for layout in layouts if layout.width]
    total = columns.numbers(("number", 0.0)) + model.intercept
    if plain := [layout for layout in layouts if not layout.categories]:
        weights = np.vstack([coef[layout.first : layout.first + layout.width] for layout in plain])
        total += graph("Concat", *(_products(columns, layout) for layout in plain), axis=1) @ weights
    for layout in layouts:
        if layout.categories:
            total += _by_cell(columns, layout, coef)
    for tree in offsets_of(schema):
        total += columns.numbers(tree)
    checked = [*columns.finite, total]
    if schema.exposure:
        exposure = columns.raw(schema.exposure)
        total += graph("Log", exposure)
        checked.append(graph("Sqrt", exposure))  # it may be 0
    return total + _zero_if_finite(graph, checked)


def _zero_if_finite(graph: Graph, matrices: Sequence[Value]) -> Value:
    """Or else NaN."""
    both = graph("Concat", *matrices, axis=1)
    return graph("ReduceSum", both - both, [1])


def _by_cell(columns: Columns, layout: Layout, coef: Array) -> Value:
    """The effect of a block that has categories, looked up and never expanded."""
    graph, count = columns.graph, len(layout.cells)
    table = coef[layout.column(np.arange(count)[:, None], np.arange(layout.cell_width))]
    table = np.concatenate([table, np.zeros_like(table[:1])])  # for a row that has no cell
    cell, *others = (columns.positions(factor) for factor, _ in layout.categories)
    sizes = [size + 1 for size in layout.sizes]  # with the unseen level
    if others:
        for at, positions in enumerate(others, 1):
            cell += positions * math.prod(sizes[:at])
        keys = np.ravel_multi_index(np.unravel_index(layout.cells, layout.sizes, "F"), sizes, order="F")
        cell = graph.look_up(cell, dict(zip(keys.tolist(), range(count), strict=True)), count)
    else:
        places = np.full(sizes[0], count)
        places[layout.cells] = np.arange(count)
        table = table[places]
    if not layout.numbers:
        return graph.rows_of(table[:, 0], cell)
    terms = graph.rows_of(table, cell) * graph("Unsqueeze", _products(columns, layout), [2])
    return graph("ReduceSum", terms, [1], keepdims=0)


def _products(columns: Columns, layout: Layout) -> Value:
    """Of a column from each of a block's numbers and bases. The first varies fastest."""
    graph, (total, *others) = columns.graph, (_basis(columns, *each) for each in layout.numbers)
    for other in others:
        total = graph("Flatten", graph("Unsqueeze", other, [2]) * graph("Unsqueeze", total, [1]))
    return total


def _basis(columns: Columns, factor: Factor, reduced: bool) -> Value:
    graph, basis = columns.graph, factor.basis
    x = values = columns.numbers(factor.tree)
    if isinstance(basis, BSpline | NaturalSpline):
        breaks, origins, powers = _pieces(basis)
        piece = graph.count_at_most(breaks, x)
        coefficients = [graph.rows_of(table[:, reduced:], piece) for table in powers]
        values = polynomial(x - graph("Gather", origins, piece), coefficients)
    elif isinstance(basis, Polynomial):
        values = _polynomials(graph, basis, x)
    elif basis:
        values = graph.real(x >= thresholds(basis.knots, factor.tree))
    return graph("Where", graph("IsNaN", x), 0.0, values) if columns.may_lack(factor.tree) else values


def _pieces(basis: BSpline | NaturalSpline) -> tuple[Array, Array, Array]:
    """The breaks; and for the pieces between and beyond them, an origin and the coefficients of the powers about it."""
    breaks, curves = np.unique(basis.knots), basis.curves()
    origins = np.append(breaks[0], breaks)
    powers = np.zeros((max(basis.degree, 1) + 1, len(origins), basis.width))
    for power in range(basis.degree + 1):
        powers[power] = curves(origins, power) / math.factorial(power)
    powers[1 + isinstance(basis, NaturalSpline) :, [0, -1]] = 0  # beyond the ends, a constant or a line
    return breaks, origins, powers


def _polynomials(graph: Graph, basis: Polynomial, x: Value) -> Value:
    """By the recurrence, which is stable at degrees where sums of powers are not."""
    monic = [graph.constant(1.0)]
    for degree, centre in enumerate(basis.centres or [0.0] * basis.width):
        following = (x - centre) * monic[-1]
        if degree and basis.norms:
            following -= monic[-2] * (basis.norms[degree] / basis.norms[degree - 1])
        monic.append(following)
    values = graph("Concat", *monic[1:], axis=1)
    return values / np.sqrt(basis.norms[1:]) if basis.norms else values
