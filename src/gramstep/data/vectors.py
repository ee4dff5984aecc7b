"""A column of vectors, as Spark ML writes or as lists of numbers, gives a feature for each entry: v[0], v[1], ..."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from gramstep.core.arrays import Array, starts_of
from gramstep.core.errors import InputError
from gramstep.data import limits
from gramstep.data.schema import Schema
from gramstep.data.table import Table, sparse_column

_SPARK_FIELDS = ["type", "size", "indices", "values"]
_SPARSE = 0  # Spark's `type` of a row that has indices
_MOST_DENSE_ENTRIES = 4096  # each is then an Arrow column, and adding one takes time in proportion to the others


def is_vector(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return [field.name for field in kind] == _SPARK_FIELDS
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return is_list and pa.types.is_floating(kind.value_type)


def entry_name(name: str, at: int) -> str:
    return f"{name}[{at}]"


def with_vector(table: Table, name: str, model: Schema | None) -> Table:
    """Dense vectors become columns of their own. If any row is sparse, all stay in one sparse column."""
    column = table.cells[name].combine_chunks()
    is_spark = pa.types.is_struct(column.type)
    lists = pc.struct_field(column, "values") if is_spark else column
    _refuse(table, name, _as_numpy(lists.is_null()), "the vector is missing; fill it in, or remove the row")
    counts, values = _as_numpy(pc.list_value_length(lists)), _as_numpy(lists.flatten())
    is_sparse = _as_numpy(pc.struct_field(column, "type")) == _SPARSE if is_spark else np.zeros(len(counts), bool)
    sizes = (
        np.where(is_sparse, _as_numpy(pc.struct_field(column, "size").fill_null(-1)), counts) if is_spark else counts
    )
    names = [entry_name(name, at) for at in range(_common_size(table, name, sizes, model))]
    cells = table.cells.drop_columns([name])
    if taken := set(table.header).intersection(names):
        raise InputError(f"{table.name} has a column {min(taken)!r} beside the vectors {name!r}; rename one")
    if is_sparse.any() or len(names) > _MOST_DENSE_ENTRIES:
        indices = np.arange(len(values)) - np.repeat(starts_of(counts)[:-1], counts)
        if is_sparse.any():
            indices[np.repeat(is_sparse, counts)] = _indices(table, name, column, is_sparse, counts, len(names))
        matrix = csr_array((values, indices, starts_of(counts)), (len(counts), len(names)))
        cells = cells.append_column(name, sparse_column(matrix))
    else:
        entries = values.reshape(len(counts), len(names)).T
        cells = pa.table([*cells.columns, *map(pa.array, entries)], [*cells.column_names, *names]) if names else cells
    return replace(table, cells=cells, vectors={**table.vectors, name: names})


def _common_size(table: Table, name: str, sizes: Array, model: Schema | None) -> int:
    known = sum(column.name.startswith(f"{name}[") for column in model.columns) if model and not model.formula else 0
    size = known or (int(sizes[0]) if len(sizes) else 0)
    if not 0 <= size <= limits.VECTOR_ENTRIES:
        raise table.error(0, name, f"the size {size:,} is not from 0 to {limits.VECTOR_ENTRIES:,}; use LIBSVM text")
    others = "the model's have" if known else "the first has"
    _refuse(table, name, sizes != size, f"this vector has another size than the {size:,} that {others}")
    return size


def _indices(table: Table, name: str, column: pa.Array, is_sparse: Array, counts: Array, size: int) -> Array:
    lists = pc.struct_field(column, "indices")
    uneven = is_sparse & (_as_numpy(pc.list_value_length(lists).fill_null(0)) != counts)
    _refuse(table, name, uneven, "the vector is damaged: it has not one index for each value")
    indices = _as_numpy(lists.filter(pa.array(is_sparse)).flatten().fill_null(-1))
    if (outside := (indices < 0) | (indices >= size)).any():
        row = np.repeat(np.flatnonzero(is_sparse), counts[is_sparse])[np.argmax(outside)]
        raise table.error(row, name, f"the vector is damaged: an index lies outside its {size:,} entries")
    return indices


def _refuse(table: Table, name: str, bad: Array, reason: str) -> None:
    if bad.any():
        raise table.error(int(np.argmax(bad)), name, reason)


def _as_numpy(values: Any) -> Array:
    return values.to_numpy(zero_copy_only=False)
