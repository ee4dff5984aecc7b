"""The features of tables, whether from frames or files: their columns as they are, or the terms of a formula."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError, warn
from gramstep.core.protocols import Communicator
from gramstep.data.arrow_types import UNNAMED_INDEX
from gramstep.data.encoding.columns import encode, learn_encoding
from gramstep.data.encoding.many_levels import warn_of_many_levels
from gramstep.data.encoding.references import References, with_references
from gramstep.data.formulas.encoding import encode_formula, values_for
from gramstep.data.formulas.learning import learn_formula
from gramstep.data.formulas.values import Values
from gramstep.data.request import Request
from gramstep.data.schema import Schema
from gramstep.data.table import Table
from gramstep.data.vectors import entry_name


def learn_features(
    tables: Sequence[Table],
    names: Sequence[str],
    request: Request,
    weight: Array | None,
    comm: Communicator,
    *,
    penalised: bool,
    threads: int = 1,
) -> tuple[Any, Schema]:
    """Collective. The matrix, and the encoding that the ranks agreed on. `names` are the columns that have no role."""
    names = _feature_names(tables, names, request, comm)
    if not names and request.formula is None:
        request = replace(request, formula="1")  # a schema with no columns would be that of a matrix
    if request.formula is not None:
        formula_schema, values = learn_formula(
            tables, names, request, weight, comm, penalised=penalised, threads=threads
        )
        assert formula_schema.formula
        factors = [each for each in formula_schema.formula.factors if each.tree[0] == "column" and not each.bands]
        warn_of_many_levels({each.tree[1]: each.levels or () for each in factors}, tables, request, comm)
        with same_error_everywhere(comm):
            return encode_formula(formula_schema.formula, values), formula_schema
    schema = learn_encoding(tables, names, request, comm)
    warn_of_many_levels({each.name: each.levels or () for each in schema.columns}, tables, request, comm)
    free = set() if not request.intercept else set(request.unpenalised if penalised else names)
    columns = (replace(each, reference=True) if each.levels and each.name in free else each for each in schema.columns)
    schema = replace(schema, columns=tuple(columns))
    if request.reference is not None:
        schema = with_references(schema, References(request.reference, Values(tables), weight, comm))
    with same_error_everywhere(comm):
        return encode(tables, schema, threads), schema


def _feature_names(tables: Sequence[Table], names: Sequence[str], request: Request, comm: Communicator) -> list[str]:
    """Collective. Without an index that nobody asked for, and with a column of vectors as its entries."""
    own = (
        {name for table in tables for name in table.index},
        {
            (name, len(entries))
            for table in tables
            if len(table)
            for name, entries in table.vectors.items()
            if name in names
        },
    )
    index, vectors = (set().union(*theirs) for theirs in zip(*comm.allgather(own), strict=True))
    sizes = dict(vectors)
    for name, size in sorted(vectors - sizes.items()):
        raise InputError(f"column {name!r} has vectors of sizes {size:,} and {sizes[name]:,}; give all one size")
    index -= {*request.categorical, *(request.parsed.named if request.parsed else ())}
    if request.formula is None or (request.parsed and request.parsed.has_dot):
        for name in sorted(index.intersection(names)):
            if not name.startswith(UNNAMED_INDEX):
                warn(f"left out {name!r}, which is pandas' index; to learn from it, save the frame after reset_index()")
    kept = (name for name in names if name not in index)
    return [
        each
        for name in kept
        for each in (map(partial(entry_name, name), range(sizes[name])) if name in sizes else [name])
    ]


def features_of(tables: Sequence[Table], schema: Schema, threads: int = 1) -> Any:
    """Encoded as in training, with the columns matched by name."""
    if schema.formula:
        return encode_formula(schema.formula, values_for(schema, tables, threads))
    return encode(tables, schema, threads)
