"""Data frames as input to `fit` and `predict`. Arrow is imported only once a frame is seen."""

import sys
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import refuse_differences, same_error_everywhere
from gramstep.core.errors import InputError, warn
from gramstep.core.protocols import Communicator
from gramstep.data.encoding import arrays, imputing
from gramstep.data.formulas.expressions import columns_of
from gramstep.data.request import Request
from gramstep.data.schema import Schema

if TYPE_CHECKING:
    from gramstep.data.table import Table

GivenRows = tuple[Any, Any, Any, Any]
"""X, y, the weights and the offset, as the user or a reader gave them."""

_FRAMES = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch"))


def learn_rows(
    rows: GivenRows,
    request: Request,
    settings: dict[str, str],
    comm: Communicator,
    *,
    penalised: bool,
    threads: int = 1,
) -> tuple[GivenRows, Schema | None]:
    """The rows with X as numbers, and the encoding that the ranks agreed on. Only frames are changed.

    A formula supplies y if that is None, and adds to the offset. `settings` must be the same on every rank.
    """
    X, y, weight, offset = rows
    with same_error_everywhere(comm):
        arrays.refuse_lazy(X)
        arrays.warn_of_other_order(X, y=y, sample_weight=weight, offset=offset)
        is_table = _is_frame(X) and (request.formula is not None or not _is_plain_matrix(X))
        for name in ("formula", "reference"):
            if getattr(request, name) is not None and not is_table:
                raise InputError(f"{name}= needs named columns; give X as a pandas, Polars or Arrow frame")
        if request.hash_bits and not is_table and np.shape(X)[1:] != (1 << request.hash_bits,):  # or hashed already
            raise InputError("hash_bits= hashes categories; give X as a pandas, Polars or Arrow frame that has some")
        parsed = request.parsed
        wanted = set(parsed.named) if parsed and not parsed.has_dot else None
        table = _as_table(X, wanted, None, keep_sparse=not parsed) if is_table else None
        if table is not None and (parsed or request.reference is not None):
            weight = arrays.as_weights(arrays.as_readable(weight), len(table))
    headers, everyones = zip(*comm.allgather((None if table is None else list(table.header), settings)), strict=True)
    refuse_differences(everyones)
    for rank, header in enumerate(headers):
        if set(header or ()) != set(headers[0] or ()):
            raise InputError(f"rank {rank}: X has the columns {header}, but on rank 0 it has {headers[0]}")
    if table is None:
        X, fills = imputing.learn_fills(X, comm) if request.impute else (X, None)
        return (X, y, weight, offset), fills

    from gramstep.data.encoding.tables import learn_features

    encoded, schema = learn_features([table], headers[0], request, weight, comm, penalised=penalised, threads=threads)
    if request.hash_bits and not schema.hash_bits:
        raise InputError("hash_bits= hashes categories, but every column holds numbers; make some text or categories")
    if not schema.formula:
        return (encoded, y, weight, offset), schema
    more_offset, weighted = map(any, zip(*comm.allgather((offset is not None, rows[2] is not None)), strict=True))
    schema = replace(schema, formula=replace(schema.formula, more_offset=more_offset, weighted=weighted))
    with same_error_everywhere(comm):
        y, total = target_in(X, y, schema, request.classes), with_offsets(X, offset, schema)
        if offset is not None and total is not offset and _is_doubled(total, offset):
            warn("offset= equals the offset() of the formula and is added to it, so it counts twice; leave one out")
    return (encoded, y, weight, total), schema


def _is_doubled(total: Array, offset: Any) -> bool:
    given: Any = arrays.as_offset(arrays.as_readable(offset), len(total))
    return bool(given.any()) and np.allclose(total.T, 2 * given)


def apply_columns(X: Any, schema: Schema | None, threads: int = 1) -> Any:
    """A frame encoded as in training, its columns matched by name."""
    if schema is None or not (schema.formula or (schema.columns and _is_frame(X))):
        arrays.refuse_lazy(X)
        return imputing.filled(X, schema.fills) if schema and schema.fills else X

    from gramstep.data.encoding.tables import features_of

    return features_of([_with_columns(X, [column.name for column in schema.columns], schema)], schema, threads)


def grown_schema(X: Any, schema: Schema | None, comm: Communicator) -> Schema | None:
    """Collective. With the levels of one more frame."""
    if schema is None or not any(comm.allgather(bool(schema.formula or (schema.columns and _is_frame(X))))):
        return schema

    from gramstep.data.encoding.growth import grown

    with same_error_everywhere(comm):
        table = _with_columns(X, [column.name for column in schema.columns], schema)
    return grown(schema, [table], comm)


def target_in(X: Any, y: Any, schema: Schema | None, classes: bool) -> Any:
    """`y` if it is given, or else the formula's left side. A column of labels keeps its own type."""
    if y is not None or not (schema and schema.formula and (response := schema.formula.response)):
        return arrays.as_readable(y) if np.ma.isMaskedArray(y) else y

    from gramstep.data.formulas.encoding import target_of
    from gramstep.data.formulas.values import Values

    table = _with_columns(X, columns_of(response), schema)
    if classes and response[0] == "column":
        if table.column(name := response[1]).null_count:
            raise table.error(
                int(np.argmax(table.column(name).is_null())), name, "the label is missing; remove the row"
            )
        return table.column(name).to_numpy()
    return target_of(response, Values([table]), classes)


def with_offsets(X: Any, offset: Any, schema: Schema | None) -> Any:
    """`offset` plus those of the formula."""
    if not (schema and schema.formula and (trees := schema.formula.offsets)):
        return offset

    from gramstep.data.formulas.encoding import offset_of, values_for

    own: Any = offset_of(trees, values_for(schema, [_with_columns(X, columns_of(*trees), schema)]))
    given = arrays.as_offset(arrays.as_readable(offset), len(own))
    return own if given is None else (given + own).T


def offset_in(X: Any, schema: Schema | None) -> Array | None:
    """A frame's own values of the column that was the offset in training."""
    if schema is None or not schema.offset or not _is_frame(X):
        return None
    return _with_columns(X, [schema.offset], schema).finite_numbers(schema.offset, "fill it in")


def exposure_of(X: Any, schema: Schema | None) -> Array | None:
    """A frame's own values of the column that was the exposure in training."""
    if schema is None or not schema.exposure or not _is_frame(X):
        return None
    cells = _as_table(X, {schema.exposure}, schema).cells
    if not cells.num_columns:
        return None
    name = f"X, column {schema.exposure!r}"
    exposure = arrays.as_numbers(cells[0].to_numpy(), name)
    arrays.refuse(exposure < 0, exposure, name, "is negative, which an exposure cannot be")
    return exposure


def _is_frame(X: Any) -> bool:
    return any(isinstance(X, getattr(sys.modules.get(module), name, ())) for module, name in _FRAMES)


def _is_plain_matrix(frame: Any) -> bool:
    """A pandas frame of numbers with no names to match its columns by, which scikit-learn treats as an array."""
    if not hasattr(frame, "iloc"):
        return False
    if any(isinstance(name, str) for name in frame.columns):
        return not frame.columns.is_unique and all(map(arrays.is_sparse_type, frame.dtypes))
    return frame.shape[1] > 0 and all(dtype.kind in "biuf" for dtype in frame.dtypes)


def _with_columns(X: Any, names: Collection[str], schema: Schema) -> "Table":
    if not _is_frame(X):
        arrays.refuse_lazy(X)
        raise InputError(
            "the model has a formula, which needs named columns; give X as a pandas, Polars or Arrow frame"
        )
    table = _as_table(X, set(names), schema, keep_sparse=not schema.formula)
    table.require(names)
    return table


def _as_table(X: Any, wanted: set[str] | None, model: Schema | None, keep_sparse: bool = False) -> "Table":
    from gramstep.data.encoding.frame_tables import as_table

    return as_table(X, wanted, model, keep_sparse)
