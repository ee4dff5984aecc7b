"""A rating table as CSV, which holds all that a prediction needs.

A row is a coefficient times the product of its parts. A part is a `variable` as a number, or the indicator of its
`level`, or a `function` of it.
"""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

import numpy as np

from gramstep.core.errors import InputError, option
from gramstep.data.formulas.bases import BSpline, NaturalSpline, Polynomial, number_text
from gramstep.data.formulas.expressions import Tree, columns_of, text_of
from gramstep.data.formulas.formula import Factor, Formula, Layout
from gramstep.data.levels import MISSING, label_of
from gramstep.data.schema import Schema, feature_names
from gramstep.data.terms import Term, terms_of
from gramstep.display.text import spreadsheet_text
from gramstep.model.export.terms import fills_of, formula_of, offsets_of, takes_offset
from gramstep.model.model import Model
from gramstep.objective.links import LOG, LOGIT, MULTINOMIAL_LOGIT

Cells = dict[str, Any]
Row = tuple[int | None, Cells]
"""The position of its coefficient, or None for a base level, and the cells that all outputs share."""

_ALWAYS = "term", "level", "coefficient", "relativity"
_IF_USED = "class", "against", "target", "base", "link", "range", "if_missing", "variable", "function"


def as_csv(model: Model) -> Iterable[bytes]:
    schema = model.schema or Schema()
    formula = formula_of(model)
    rows = list(_term_rows(schema, formula) if formula else _matrix_rows(schema, model.width))
    offsets, outputs, intercept = _offsets(model, schema), _outputs(model), _intercept(model)
    used = dict.fromkeys(key for cells in (intercept, *outputs, *offsets, *(row[1] for row in rows)) for key in cells)
    header = list(dict.fromkeys([*_ALWAYS, *(name for name in _IF_USED if name in used), *used]))
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)  # quotes keep a semicolon inside its cell
    writer.writerow(header)

    def write(cells: Cells) -> None:
        writer.writerow(_cell(cells.get(name, "")) for name in header)

    is_multiplicative = model.family.link in (LOG, LOGIT, MULTINOMIAL_LOGIT)
    for output, coef in zip(outputs, model.stacked, strict=True):
        with np.errstate(over="ignore"):
            numbers = {"coefficient": coef} | ({"relativity": np.exp(coef)} if is_multiplicative else {})
        of_base = {"coefficient": 0.0} | ({"relativity": 1.0} if is_multiplicative else {})
        for at, cells in [(-1, intercept), *rows]:
            write(cells | output | (of_base if at is None else {key: each[at].item() for key, each in numbers.items()}))
        for cells in offsets:
            write(cells | output | {"coefficient": 1.0})
    content = text.getvalue()
    return [content.encode("ascii" if content.isascii() else "utf-8-sig")]  # Excel knows UTF-8 only by the mark


def _cell(value: Any) -> Any:
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return spreadsheet_text(value) if isinstance(value, str) else value


def _outputs(model: Model) -> list[Cells]:
    if model.classes is None:
        return [{"target": at} for at in range(len(model.coef))] if len(model.coef) > 1 else [{}]
    labels = [label if isinstance(label, int | float) else str(label) for label in model.classes.tolist()]
    return [{"class": labels[1], "against": labels[0]}] if len(model.coef) == 1 else [{"class": one} for one in labels]


def _intercept(model: Model) -> Cells:
    family = model.family
    cells: Cells = {"term": "(intercept)", "link": family.link.name}
    if family.confined:
        ends = zip(("lower", "upper"), family.in_range(np.array(family.margins)).tolist(), strict=True)
        cells["range"] = {name: end for name, end in ends if math.isfinite(end)}
    return cells


def _offsets(model: Model, schema: Schema) -> list[Cells]:
    trees = offsets_of(schema) + ([("log", ("column", schema.exposure))] if schema.exposure else [])
    fills = fills_of(schema)
    own = [
        {"term": f"offset({text_of(tree)})", "variable": text_of(tree)} | _if_missing([tree], fills) for tree in trees
    ]
    return [*own, *[{"term": "(offset)"}] * takes_offset(model)]


def _matrix_rows(schema: Schema, width: int) -> Iterator[Row]:
    for at, name in enumerate(map(feature_names(schema), range(width))):
        yield (
            at,
            {"term": name, "variable": f"`{name}`"}
            | ({"if_missing": {name: schema.fills[at]}} if schema.fills else {}),
        )


def _term_rows(schema: Schema, formula: Formula) -> Iterator[Row]:
    fills, present = fills_of(schema), [each for each in zip(formula.terms, formula.layouts, strict=True) if each[1]]
    for term, (own, layouts) in zip(terms_of(schema), present, strict=True):
        factors = [formula.factors[at] for at in own.factors]
        parts = [_parts(factor) for factor in factors]
        computed = [each.tree for each in factors if each.levels is None or each.bands or each.tree[0] != "column"]
        shared = {"term": term.name} | _if_missing(computed, fills)
        if term.kind == "category":
            yield from _level_rows(term, parts[0], shared)
            continue
        for block, layout in zip(own.blocks, layouts, strict=True):
            places = [own.factors.index(at) for at in block.factors]
            for position, chosen in sorted(_choices(layout, [factors[place] for place in places])):
                cells = dict(shared)
                for place, at in zip(places, chosen, strict=True):
                    cells |= {f"{key}_{place + 1}" if place else key: cell for key, cell in parts[place][at].items()}
                yield position, cells


def _level_rows(term: Term, parts: list[Cells], shared: Cells) -> Iterator[Row]:
    by_label = {part["level"]: part for part in parts}
    for label, position in zip(term.levels, term.positions, strict=True):
        yield position, shared | by_label[label] | ({"base": "yes"} if position is None else {})


def _choices(layout: Layout, factors: list[Factor]) -> Iterator[tuple[int, list[int]]]:
    """For each coefficient of a block, its position and which part of each factor it takes."""
    cells = np.transpose(np.unravel_index(layout.cells, layout.sizes, "F")).tolist() if layout.sizes else [[]]
    columns = (range(reduced, each.basis.width) if each.basis else [0] for each, reduced in reversed(layout.numbers))
    for (number, backwards), (cell, levels) in product(enumerate(product(*columns)), enumerate(cells)):
        of_numbers, of_levels = reversed(backwards), iter(levels)
        yield layout.column(cell, number), [next(of_numbers if each.levels is None else of_levels) for each in factors]


def _if_missing(trees: list[Tree], fills: dict[str, float | None]) -> Cells:
    own = {name: fills[name] for name in columns_of(*trees, read_by=("column",)) if name in fills}
    return {"if_missing": own} if own else {}


def _parts(factor: Factor) -> list[Cells]:
    """One for each of its levels or columns."""
    variable, basis = {"variable": text_of(factor.tree)}, factor.basis
    if bands := factor.bands:
        signs, inner = (">", "<=") if bands.right else (">=", "<"), bands.breaks[1:-1]
        ends = zip(bands.labels(), [None, *inner], [*inner, None], strict=True)
        limits = {
            label: {s: end for s, end in zip(signs, pair, strict=True) if end is not None} for label, *pair in ends
        }
        return [variable | {"level": level, "function": limits[level]} for level in factor.levels or ()]
    if factor.levels is not None:
        if (label := label_of(MISSING)) in factor.levels:
            raise InputError(
                f"the csv format cannot express the level {label!r} of {variable['variable']}, since that is its word "
                f"for an empty cell; rename the level, or use {option('format', 'onnx')}"
            )
        return [variable | {"level": label_of(level)} for level in factor.levels]
    functions: list[Cells]
    if isinstance(basis, BSpline):
        spline = basis.curves()
        functions = [
            {"knots": spline.t.tolist(), "degree": basis.degree, "b_spline": int(c.argmax())} for c in spline.c.T
        ]
    elif isinstance(basis, NaturalSpline):
        functions = [{"knots": basis.knots, "values": values} for values in basis(np.array(basis.knots)).tolist()]
    elif isinstance(basis, Polynomial):
        origin, powers = basis.in_powers()
        functions = [{"origin": origin, "powers": row[: at + 2]} for at, row in enumerate(powers.tolist())]
    elif basis:
        return [variable | {"level": f">={number_text(knot)}", "function": {">=": knot}} for knot in basis.knots]
    else:
        return [variable]
    return [variable | {"level": f"[{at + 1}]", "function": function} for at, function in enumerate(functions)]
