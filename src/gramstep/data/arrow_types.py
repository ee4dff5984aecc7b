"""The types that pandas, Polars and Spark leave in Arrow, as the numbers, text and categories that a `Table` reads."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from gramstep.core.errors import InputError
from gramstep.data.schema import Column, Schema
from gramstep.data.table import Table
from gramstep.data.vectors import is_vector, with_vector

UNNAMED_INDEX = "__index_level_"  # as pandas stores one, and Polars keeps it
_FOR_VIEWS = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}


class PandasNotes:
    """What pandas' metadata says of a table. Another tool may since have removed some of the columns.

    index: the columns that hold the index. ranges: the named indexes that are stored as a start and a step,
    if they fit so many `rows`.
    categoricals: the columns that were categories. texts: those, and the ones that were text.
    """

    def __init__(self, schema: pa.Schema, rows: int, names: Sequence[str]) -> None:
        self.index = {name for name in names if name.startswith(UNNAMED_INDEX)}
        self.ranges: dict[str, range] = {}
        self.categoricals: set[str] = set()
        self.texts: set[str] = set()
        with suppress(ValueError, LookupError, TypeError):  # the columns can be read without it
            notes = json.loads((schema.metadata or {})[b"pandas"])
            for level in notes["index_columns"]:
                if isinstance(level, str):
                    self.index.add(level)
                elif level["name"] is not None and str(level["name"]) not in names:
                    labels = range(level["start"], level["stop"], level["step"])
                    self.ranges |= {str(level["name"]): labels} if len(labels) == rows else {}
            for column in notes["columns"]:
                name = column.get("field_name", column["name"])
                if column["pandas_type"] == "categorical":
                    self.categoricals.add(name)
                if column["pandas_type"] in ("categorical", "unicode") or column["numpy_type"] in ("str", "string"):
                    self.texts.add(name)

    def header(self, names: Sequence[str], asked: Collection[str]) -> tuple[str, ...]:
        """An index that has no name or no column is listed only if it is `asked` for, and then comes last."""
        unlisted = (name for name in (*names, *self.ranges) if name in asked)
        return tuple(dict.fromkeys([*(name for name in names if not name.startswith(UNNAMED_INDEX)), *unlisted]))


def with_plain_types(table: Table, model: Schema | None, unread: Collection[str] = ()) -> Table:
    """`model` is that of the model which the rows are for. Vector columns among `unread` stay as they are."""
    cells, vectors = table.cells, []
    for at, field in enumerate(cells.schema):
        if pa.types.is_primitive(field.type) and b"ARROW:extension:name" not in (field.metadata or ()):
            continue
        try:
            column = _plain(field, cells.column(at), model)
        except pa.ArrowException as error:
            raise InputError(f"{table.name}, column {field.name!r}: cannot use its values ({error}); drop it") from None
        if column.type != field.type:
            cells = cells.set_column(at, field.name, column)
        if is_vector(column.type) and field.name not in unread:
            vectors.append(field.name)
    table = replace(table, cells=cells)
    for name in vectors:
        table = with_vector(table, name, model)
    return table


def _plain(field: pa.Field, column: pa.ChunkedArray, model: Schema | None) -> pa.ChunkedArray:
    is_coded = pa.types.is_dictionary(column.type)
    kind = column.type.value_type if is_coded else column.type
    if isinstance(kind, pa.ExtensionType):
        name, settings = kind.extension_name.encode(), kind.__arrow_ext_serialize__()
    else:  # Arrow knows pandas' types only once pandas has registered them
        name, settings = ((field.metadata or {}).get(b"ARROW:extension:" + key) for key in (b"name", b"metadata"))
    is_pandas = name in (b"pandas.period", b"pandas.interval")
    if not (is_pandas or isinstance(kind, pa.BaseExtensionType) or str(kind) in _FOR_VIEWS):
        return column
    whole = column.chunks or [pa.nulls(0, column.type)]
    if is_pandas:
        stored = next((each for each in model.columns if each.name == field.name), None) if model else None
        if stored and stored.is_number and not is_coded:
            return pa.chunked_array([_stored(chunk) for chunk in whole])
        return pa.chunked_array([_labelled(chunk, json.loads(settings), stored) for chunk in whole])
    if is_coded:
        return pa.chunked_array([_coded(chunk.indices, _stored(chunk.dictionary)) for chunk in whole])
    return pa.chunked_array(list(map(_stored, whole)))


def _stored(values: pa.Array) -> pa.Array:
    """Arrow cannot filter views, nor encode a type that wraps another."""
    if isinstance(values.type, pa.BaseExtensionType):
        values = values.storage
    if (plain := _FOR_VIEWS.get(str(values.type))) is None:
        return values
    try:
        return values.cast(plain)
    except pa.ArrowNotImplementedError:  # pyarrow 16 reads views, but has no cast for them
        return pa.array(values.to_pylist(), plain)


def _coded(codes: pa.Array, levels: Any) -> pa.Array:
    return pa.DictionaryArray.from_arrays(codes, levels)


def _labelled(chunk: pa.Array, settings: dict[str, str], stored: Column | None) -> pa.Array:
    """Periods or intervals as pandas prints them. A model that knows periods by their numbers gets those."""
    import pandas as pd

    dtype: Any = pd.PeriodDtype(**settings) if "freq" in settings else pd.IntervalDtype(**settings)
    if pa.types.is_dictionary(chunk.type):
        codes, levels = chunk.indices, dtype.__from_arrow__(_stored(chunk.dictionary))
    else:
        positions, levels = dtype.__from_arrow__(_stored(chunk)).factorize()
        codes = pa.array(positions, pa.int32(), mask=positions < 0)
    labels = [str(level) for level in levels]
    if stored and "freq" in settings and not (known := set(stored.levels or ())).intersection(labels):
        numbers = [str(level.ordinal) for level in levels]
        labels = numbers if known.intersection(numbers) else labels
    return _coded(codes, pa.array(labels, pa.string()))
