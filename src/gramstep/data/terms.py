"""A model's coefficients grouped into terms, for tables, tests, plots and settings that go by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, deferring_warnings, option, suggestion
from gramstep.data.formulas.bases import Steps
from gramstep.data.formulas.formula import Formula, FormulaTerm, Layout
from gramstep.data.levels import in_display_order, label_of, level_labelled, listing, same_name
from gramstep.data.schema import Column, Schema

__all__ = ["Term", "in_display_order", "positions_named", "term_columns", "terms_of", "values_of"]

_GRID_POINTS = 201  # enough for a curve to look smooth


@dataclass(frozen=True)
class Term:
    """kind: "number", "category", "spline", "steps", "interaction" or "hashed". columns: the raw ones that it reads.

    levels: a category's labels in display order. positions: of each one's coefficient, or None for the reference.
    """

    name: str
    kind: str
    coefficients: range
    columns: tuple[str, ...]
    levels: tuple[str, ...] = ()
    positions: tuple[int | None, ...] = ()

    @property
    def reference(self) -> str | None:
        return self.levels[self.positions.index(None)] if None in self.positions else None


def terms_of(schema: Schema | None) -> list[Term]:
    """In the order of the coefficients. A matrix has none."""
    if schema is None:
        return []
    if formula := schema.formula:
        terms = [_formula_term(formula, *each) for each in zip(formula.terms, formula.layouts, strict=True) if each[1]]
    else:
        own = [column for column in schema.columns if not column.hashed]
        terms = list(map(_term, own, accumulate((column.width for column in own), initial=0)))
    if hashed := schema.hashed_columns:
        terms.append(Term("hashed", "hashed", range(schema.width - schema.buckets, schema.width), hashed))
    return terms


def _term(column: Column, first: int) -> Term:
    term = Term(column.name, "number", range(first, first + column.width), (column.name,))
    if column.levels is None:
        return term
    positions = dict(zip(column.levels, [*[None] * column.reference, *term.coefficients], strict=True))
    return _with_levels(term, column.levels if column.declared else in_display_order(column.levels), positions)


def _formula_term(formula: Formula, own: FormulaTerm, layouts: list[Layout]) -> Term:
    coefficients, factor = (
        range(layouts[0].first, layouts[-1].first + layouts[-1].width),
        formula.factors[own.factors[0]],
    )
    term = Term(formula.name_of(own), "interaction", coefficients, formula.columns_of(own))
    if len(own.factors) > 1:
        return term
    if factor.levels is None:
        kind = "steps" if isinstance(factor.basis, Steps) else "spline" if factor.basis else "number"
        return replace(term, kind=kind)
    kept = (factor.levels[at] for at in layouts[0].cells.tolist())
    return _with_levels(term, factor.levels, dict(zip(kept, coefficients, strict=True)))


def _with_levels(term: Term, levels: Sequence[str], positions: Mapping[str, int | None]) -> Term:
    labels = tuple(map(label_of, levels))
    return replace(term, kind="category", levels=labels, positions=tuple(map(positions.get, levels)))


def positions_named(schema: Schema | None, name: str, terms: list[Term] | None = None) -> list[int]:
    """The coefficients that a name stands for: a term's, or else those of all terms that read a column, or else one."""
    if not (terms := terms or terms_of(schema)) or schema is None:
        raise InputError(f"{name!r} is a name, but X has no named columns; give an array over the coefficients")
    spelled = {schema.formula.name_of(own): own.text for own in schema.formula.terms} if schema.formula else {}
    found = [term for term in terms if same_name(name, term.name) or same_name(name, spelled.get(term.name, ""))]
    if found := found or [term for term in terms if name in term.columns]:
        return [at for term in found for at in term.coefficients]
    names = schema.coefficient_names() or []
    if name in names:
        return [names.index(name)]
    if any(name == f"{term.name}={term.reference}" for term in terms if term.reference):
        raise InputError(
            f"{name!r} is a reference level, and has no coefficient; choose another with {option('reference')}"
        )
    hint = suggestion(name, [*(column.name for column in schema.columns), *names])
    known = listing([term.name for term in terms])
    raise InputError(f"the model has no column, term or coefficient {name!r}.{hint} Its terms are {known}")


def values_of(schema: Schema, column: str) -> tuple[str, ...] | Array | None:
    """What to draw a raw column at: its levels' labels, or a grid over its range in training, if that is known."""
    if not schema.formula:
        return next((term.levels for term in terms_of(schema) if term.name == column and term.levels), None)
    for factor in schema.formula.factors:
        if factor.stem == column and factor.levels and not factor.bands:
            return tuple(map(label_of, factor.levels))
    grids = (np.linspace(low, high, _GRID_POINTS) for name, low, high in schema.formula.spans if name == column)
    return next(grids, None)


def term_columns(schema: Schema, term: Term, values: Mapping[str, Any]) -> Array:
    """Shape (rows, the term's coefficients), from the values of the raw columns that it reads."""
    import pyarrow as pa

    from gramstep.data.encoding.arrays import as_dense
    from gramstep.data.encoding.tables import features_of
    from gramstep.data.table import Table

    def cells(name: str) -> Any:
        given = np.asarray(values[name])
        return list(map(level_labelled, given.tolist())) if given.dtype.kind in "OU" else given

    table = Table("values", pa.table({name: cells(name) for name in term.columns}), "row {}".format, term.columns)
    formula = schema.formula
    if formula:
        terms = tuple(own for own in formula.terms if formula.name_of(own) == term.name)
        formula = replace(formula, terms=terms, hashed=(), buckets=0)
    columns = tuple(column for column in schema.columns if column.name in term.columns)
    alone = Schema(columns, schema.hash_bits if term.kind == "hashed" else None, formula=formula)
    with deferring_warnings():  # a grid has combinations that training lacked
        return as_dense(features_of([table], alone))
