"""The features of tables, whether from frames or files: their columns as they are, or the terms of a formula."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere
from gramstep.core.protocols import Communicator
from gramstep.data.encoding.columns import encode, learn_encoding
from gramstep.data.encoding.references import References, with_references
from gramstep.data.formulas.encoding import encode_formula, values_for
from gramstep.data.formulas.learning import learn_formula
from gramstep.data.formulas.values import Values
from gramstep.data.request import Request
from gramstep.data.schema import Schema
from gramstep.data.table import Table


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
    if request.formula is not None:
        formula_schema, values = learn_formula(
            tables, names, request, weight, comm, penalised=penalised, threads=threads
        )
        assert formula_schema.formula
        with same_error_everywhere(comm):
            return encode_formula(formula_schema.formula, values), formula_schema
    schema = learn_encoding(tables, names, request, comm)
    free = set() if not request.intercept else set(request.unpenalised if penalised else names)
    columns = (replace(each, reference=True) if each.levels and each.name in free else each for each in schema.columns)
    schema = replace(schema, columns=tuple(columns))
    if request.reference is not None:
        schema = with_references(schema, References(request.reference, Values(tables), weight, comm))
    with same_error_everywhere(comm):
        return encode(tables, schema, threads), schema


def features_of(tables: Sequence[Table], schema: Schema, threads: int = 1) -> Any:
    """Encoded as in training, with the columns matched by name."""
    if schema.formula:
        return encode_formula(schema.formula, values_for(schema, tables, threads))
    return encode(tables, schema, threads)
