"""Columns that are copied beside predictions. They are read apart from the features, which turn 007 into 7."""

from contextlib import suppress
from dataclasses import fields

import pyarrow as pa

from gramstep.core.errors import InputError
from gramstep.data.readers.formats import TABLE, detect_format
from gramstep.data.readers.sources import Source
from gramstep.data.request import Request
from gramstep.data.roles import tables_of
from gramstep.data.tallies import collecting_tallies

_EXACT_CASTS = (pa.types.is_integer, pa.types.is_decimal, pa.types.is_timestamp)  # within each, Arrow refuses a loss


class _OnlyExtra(Request):
    @property
    def read_as_text(self) -> tuple[str, ...]:
        return self.extra

    @property
    def trims(self) -> bool:
        return False

    def wants(self, name: str) -> bool:
        return name in self.extra


class KeptColumns:
    """Of a request's `extra` columns, in the types of the first rows. Text files give text.

    header: all the columns of the last file that was read.
    """

    def __init__(self, request: Request) -> None:
        self._request: Request = _OnlyExtra(**{field.name: getattr(request, field.name) for field in fields(request)})
        self._types: dict[str, pa.DataType] = {}
        self.header: tuple[str, ...] = ()

    def read(self, sources: list[Source]) -> pa.Table:
        for source in sources:
            if (found := detect_format(source, self._request)) and found.kind != TABLE:
                raise InputError(f"--keep needs a table, but {source.name} is {found.kind}; leave it out")
        with collecting_tallies():  # reading the features counts them
            tables = list(tables_of(sources, self._request))
        self.header, parts = tables[-1].header, []
        for table in [table for table in tables if len(table)] or tables[:1]:
            names = self._types or self._request.resolved(table.header).extra
            parts.append(pa.table({name: self._typed(table.name, name, table.column(name)) for name in names}))
        return pa.concat_tables(parts)

    def _typed(self, source: str, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        is_text = column.type in (pa.null(), pa.string(), pa.large_string())
        kind = self._types.setdefault(name, pa.large_string() if is_text else column.type)
        is_alike = column.type in (kind, pa.null()) or any(test(kind) and test(column.type) for test in _EXACT_CASTS)
        if is_alike or kind == pa.large_string():
            with suppress(pa.ArrowException):
                return column.cast(kind)
        raise InputError(f"{source}, column {name!r} holds {column.type}, but earlier rows {kind}; give it one type")
