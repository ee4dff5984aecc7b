"""A model's coefficients grouped into terms, for tables, tests, plots and settings that go by name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, suggestion
from gramstep.data.levels import in_display_order, label_of, level_of
from gramstep.data.schema import Column, Schema

__all__ = ["Term", "in_display_order", "positions_named", "term_columns", "terms_of", "values_of"]

_LISTED_TERMS = 12  # about a line of a message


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
    terms, first = [], 0
    for column in schema.columns:
        if not column.hashed:
            terms.append(_term(column, first))
            first += column.width
    if hashed := tuple(column.name for column in schema.columns if column.hashed):
        terms.append(Term("hashed", "hashed", range(first, schema.width), hashed))
    return terms


def _term(column: Column, first: int) -> Term:
    term = Term(column.name, "number", range(first, first + column.width), (column.name,))
    if column.levels is None:
        return term
    positions = dict(zip(column.levels, [*[None] * column.reference, *term.coefficients], strict=True))
    levels = in_display_order(column.levels)
    return replace(
        term, kind="category", levels=tuple(map(label_of, levels)), positions=tuple(map(positions.get, levels))
    )


def positions_named(schema: Schema | None, name: str) -> list[int]:
    """The coefficients that a name stands for: those of the terms that read a column, a term's, or a single one."""
    if not (terms := terms_of(schema)) or schema is None:
        raise InputError(f"{name!r} is a name, but X has no named columns; give an array over the coefficients")
    if found := [term for term in terms if name in term.columns or _squeezed(name) == _squeezed(term.name)]:
        return [at for term in found for at in term.coefficients]
    names = schema.coefficient_names() or []
    if name in names:
        return [names.index(name)]
    if any(name == f"{term.name}={term.reference}" for term in terms if term.reference):
        raise InputError(f"{name!r} is a reference level, and has no coefficient; choose another with reference=")
    known = ", ".join(repr(term.name) for term in terms[:_LISTED_TERMS]) + ", ..." * (len(terms) > _LISTED_TERMS)
    hint = suggestion(name, [*(column.name for column in schema.columns), *names])
    raise InputError(f"the model has no column, term or coefficient {name!r}.{hint} Its terms are {known}")


def _squeezed(name: object) -> str:
    return str(name).replace(" ", "")


def values_of(schema: Schema, column: str) -> tuple[str, ...] | Array | None:
    """What to draw a raw column at: its levels' labels, or a grid over its range in training, if that is known."""
    return next((term.levels for term in terms_of(schema) if term.name == column and term.levels), None)


def term_columns(schema: Schema, term: Term, values: Mapping[str, Any]) -> Array:
    """Shape (rows, the term's coefficients), from the values of the raw columns that it reads."""
    import pyarrow as pa

    from gramstep.data.encoding.arrays import as_dense
    from gramstep.data.encoding.columns import encode
    from gramstep.data.table import Table

    def cells(name: str) -> Any:
        given = np.asarray(values[name])
        return list(map(level_of, given.tolist())) if given.dtype.kind in "OU" else given

    table = Table("values", pa.table({name: cells(name) for name in term.columns}), "row {}".format, term.columns)
    columns = tuple(column for column in schema.columns if column.name in term.columns)
    return as_dense(encode([table], Schema(columns, schema.hash_bits if term.kind == "hashed" else None)))
