"""Parquet and Arrow (Feather) files, whole or a bounded piece at a time. Only the wanted columns are read."""

import base64
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from gramstep.core.arrays import starts_of
from gramstep.data.arrow_types import PandasNotes, with_plain_types
from gramstep.data.readers.pieces import most_bytes
from gramstep.data.readers.sources import Source
from gramstep.data.request import Request
from gramstep.data.table import Table, check_header
from gramstep.data.vectors import entry_name

_BUFFER_BYTES = 1 << 16  # for each column of a piece; with none, Arrow reads all of a row group's bytes at once
_LEAST_CELL_BYTES = 2  # low, so that only a wide table comes in shorter pieces
_THREADED_BYTES = 1 << 18  # a smaller file is read before threads could be handed its columns
_TEXT = (pa.string(), pa.large_string(), pa.string_view())


def read_parquet(source: Source, request: Request) -> Table:
    """Only the row groups that this rank's rows lie in."""
    with source.refusing_damage(pa.ArrowException), _opened(source) as stored:
        file, columns = _parquet_file(source, stored, request, 0)
        starts = starts_of([file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)])
        low, high = source.share(int(starts[-1]))
        groups = np.flatnonzero((starts[:-1] < high) & (starts[1:] > low)).tolist()
        cells = file.read_row_groups(groups, columns.read, use_threads=len(source.content) > _THREADED_BYTES)
    source.release()
    return columns.table(cells.slice(low - starts[groups[0]] if groups else 0, high - low), low)


def parquet_pieces(source: Source, request: Request, rows: int) -> Iterator[Table]:
    with source.refusing_damage(pa.ArrowException), _opened(source) as stored:
        file, columns = _parquet_file(source, stored, request, _BUFFER_BYTES)
        rows = min(rows, 1 + most_bytes(rows) // (_LEAST_CELL_BYTES * max(len(columns.read), 1)))
        yield from columns.tables(file.iter_batches(rows, columns=columns.read), file.schema_arrow, rows)


def read_arrow(source: Source, request: Request) -> Table:
    with source.refusing_damage(pa.ArrowException), _opened(source) as stored:
        schema, batches, columns = _arrow_file(source, stored, request)
        cells = pa.Table.from_batches(batches, schema).select(columns.read)
        cells.validate(full=True)
    source.release()
    low, high = source.share(len(cells))
    return columns.table(cells.slice(low, high - low), low)


def arrow_pieces(source: Source, request: Request, rows: int) -> Iterator[Table]:
    """A record batch is the least that can be read from such a file."""
    with source.refusing_damage(pa.ArrowException), _opened(source) as stored:
        schema, batches, columns = _arrow_file(source, stored, request)
        yield from columns.tables((batch.validate(full=True) or batch for batch in batches), schema, rows)


def _opened(source: Source) -> pa.NativeFile:
    """A plain file is read, since the pages of a mapped one would stay in memory beside the columns made of them."""
    is_plain = os.path.isfile(source.path) and os.path.getsize(source.path) == len(source.content)
    return pa.OSFile(os.fsencode(source.path)) if is_plain else pa.BufferReader(pa.py_buffer(source.content))


def _parquet_file(source: Source, stored: pa.NativeFile, request: Request, buffer_size: int) -> tuple[Any, "_Columns"]:
    from pyarrow import parquet

    file = parquet.ParquetFile(stored)
    schema, written = file.schema_arrow, []
    with suppress(KeyError, ValueError):  # Parquet itself keeps only categories of text
        written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode((file.metadata.metadata or {})[b"ARROW:schema"])))
    coded = [field.name for field in written if pa.types.is_dictionary(field.type)]
    columns = _Columns(source.name, schema, request, coded, file.metadata.num_rows)
    text = [name for name in columns.read if columns.types[name] in _TEXT]
    options = {"read_dictionary": text, "buffer_size": buffer_size, "pre_buffer": False}
    return parquet.ParquetFile(stored, metadata=file.metadata, **options), columns


def _arrow_file(source: Source, stored: pa.NativeFile, request: Request) -> tuple[pa.Schema, Any, "_Columns"]:
    open_it = pa.ipc.open_file if source.content[:6] == b"ARROW1" else pa.ipc.open_stream
    schema = open_it(stored).schema
    columns = _Columns(source.name, schema, request)
    stored.seek(0)
    wanted = [schema.get_field_index(name) for name in columns.read]
    reader = open_it(stored, options=pa.ipc.IpcReadOptions(included_fields=wanted))
    is_file = open_it is pa.ipc.open_file
    return reader.schema, map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader, columns


class _Columns:
    """Which of a file's columns to `read`, and what they then become. `coded` names categories stored as numbers."""

    def __init__(
        self, source: str, schema: pa.Schema, request: Request, coded: Iterable[str] = (), rows: int = -1
    ) -> None:
        check_header(source, names := schema.names)
        self.types = dict(zip(names, schema.types, strict=True))
        self._source, self._notes = source, PandasNotes(schema, rows, names)
        if request.by_position:
            names = [name for name in names if name not in self._notes.index or name in request.known_names]
        self._header = self._notes.header(names, request.known_names)
        self._request = request = request.resolved(self._header)
        self._wanted = [name for name in self._header if request.wants(name) or entry_name(name, 0) in request.features]
        self.read = [name for name in self._wanted if name not in self._notes.ranges]
        self._declared = [name for name in self.read if pa.types.is_dictionary(self.types[name])]
        self._coded = set() if request.model else {*coded, *self._notes.categoricals} - set(request.roles)

    def tables(self, batches: Iterable[pa.RecordBatch], schema: pa.Schema, rows: int) -> Iterator[Table]:
        """At least one, for the sake of its header."""
        first = 0
        for batch in batches:
            cells = pa.Table.from_batches([batch]).select(self.read)
            for start in range(0, len(cells), rows):
                yield self.table(cells.slice(start, min(rows, len(cells) - start)), first + start)
            first += len(cells)
        if not first:
            yield self.table(pa.Table.from_batches([], schema).select(self.read), 0)

    def table(self, cells: pa.Table, first: int) -> Table:
        request, notes, source = self._request, self._notes, self._source
        for name in notes.ranges.keys() & self._wanted:
            labels = notes.ranges[name]
            cells = cells.append_column(name, pa.array(labels.start + labels.step * (first + np.arange(len(cells)))))
        roles = request.roles
        for at, name in enumerate(cells.column_names):
            if name in self._coded and pa.types.is_primitive(cells[at].type):
                cells = cells.set_column(at, name, cells[at].dictionary_encode())
            elif name in roles and _holds_coded_numbers(kind := cells[at].type):
                cells = cells.set_column(at, name, cells[at].cast(kind.value_type))
        table = Table(
            source,
            cells,
            lambda row: f"{source}, row {first + row + 1}",
            self._header,
            self._declared,
            categories={*self._declared, *self._coded},
            index=notes.index | notes.ranges.keys(),
            texts=notes.texts,
        )
        return with_plain_types(table, request.model, unread={*request.extra, *request.roles})


def _holds_coded_numbers(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) and pa.types.is_primitive(kind.value_type)
