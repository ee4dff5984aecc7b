"""A pandas, Polars or Arrow frame as a `Table`, sharing its memory where Arrow can."""

from collections.abc import Collection
from typing import Any

import narwhals
import numpy as np
import pyarrow as pa
from scipy.sparse import csc_array

from gramstep.core.arrays import starts_of
from gramstep.core.errors import InputError
from gramstep.data.arrow_types import PandasNotes, with_plain_types
from gramstep.data.encoding.arrays import is_sparse_type
from gramstep.data.schema import Schema
from gramstep.data.table import Table, check_header, sparse_column
from gramstep.data.vectors import entry_name


def as_table(X: Any, wanted: Collection[str] | None, model: Schema | None, keep_sparse: bool) -> Table:
    """Columns that are not `wanted` may hold anything. `model` is that of the model which the rows are for."""
    X = pa.table(X) if isinstance(X, pa.RecordBatch) else X
    is_arrow, is_pandas = isinstance(X, pa.Table), hasattr(X, "iloc")
    labels = X.column_names if is_arrow else list(X.columns)
    names = [str(label) for label in labels]
    if not (names or len(X)):
        raise InputError("X has no columns")
    sparse = set()
    if keep_sparse and is_pandas:
        sparse = {name for name, dtype in zip(names, X.dtypes, strict=True) if is_sparse_type(dtype)}
        sparse -= {column.name for column in model.columns if not column.is_number} if model and sparse else set()
    check_header("X", names, len(sparse))
    notes = PandasNotes(X.schema if is_arrow else pa.schema([]), len(X), names)

    columns, entries = {}, {}
    for name, label in zip(names, labels, strict=True):
        if wanted is None or name in wanted or entry_name(name, 0) in wanted:
            if name in sparse:
                entries[name] = X[label].array
            else:
                columns[name] = _as_arrow(X[label], name)
    columns |= {name: pa.array(labels) for name, labels in notes.ranges.items() if name in (wanted or ())}
    categories = [name for name, column in columns.items() if pa.types.is_dictionary(column.type)]
    vectors = {}
    if entries:
        key = max(names, key=len) + "_"  # which no column is called
        columns[key], vectors[key] = _as_sparse(list(entries.values()), len(X)), list(entries)
    table = Table(
        "X",
        pa.table(columns) if columns else pa.table({"": pa.nulls(len(X))}).select([]),
        lambda row: f"X, row {row}",
        notes.header(names, wanted or ()),
        [name for name in categories if is_arrow or is_pandas or _type_of(X[name]) == narwhals.Enum],
        categories=categories,
        index=notes.index | notes.ranges.keys(),
        vectors=vectors,
    )
    return with_plain_types(table, model)


def _type_of(series: Any) -> Any:
    return narwhals.from_native(series, series_only=True).dtype


def _as_sparse(columns: list[Any], rows: int) -> pa.Array:
    values = np.concatenate([column.sp_values for column in columns], dtype=np.float64)
    places = np.concatenate([column.sp_index.indices for column in columns])
    starts = starts_of([column.npoints for column in columns])
    return sparse_column(csc_array((values, places, starts), (rows, len(columns))).tocsr())


def _as_arrow(series: Any, name: str) -> Any:
    try:
        if isinstance(series, pa.ChunkedArray):
            return series
        if hasattr(series, "iloc"):
            return _of_pandas(series)
        if _type_of(series) == narwhals.Object:  # Polars would give their addresses
            raise TypeError("it holds Python objects")
        return series.to_arrow()
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise InputError(f"X, column {name!r} must hold only numbers or only text: {error}") from None


def _of_pandas(series: Any) -> Any:
    """Arrow reads a column cell by cell to find the missing ones, though its codes or numbers can be shared."""
    if hasattr(series.dtype, "fill_value"):
        series = series.sparse.to_dense()
    if isinstance(series.dtype, np.dtype) and series.dtype.kind == "f":
        numbers = series.to_numpy()
        if not np.isnan(numbers.max(initial=0.0)):
            return pa.array(numbers)
    elif series.dtype == "category":
        codes, levels = series.array.codes, pa.array(series.dtype.categories)
        levels = levels.combine_chunks() if isinstance(levels, pa.ChunkedArray) else levels
        missing = codes < 0 if codes.min(initial=0) < 0 else None
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=missing), levels, safe=False)
    return pa.array(series, from_pandas=True)
