"""CSV and its kin, through Arrow's parser.

A clean file is parsed straight into numbers and levels. Anything else is parsed again as text, then converted.
"""

import re
import warnings
from collections.abc import Iterable
from functools import reduce
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gramstep.core.errors import InputError
from gramstep.data.limits import LINE_BYTES, QUOTED_CHARACTERS
from gramstep.data.readers import number_formats
from gramstep.data.readers.layout import find_layout, records
from gramstep.data.readers.quotes import row_start
from gramstep.data.readers.sources import Source
from gramstep.data.request import Request
from gramstep.data.table import Table

_LEVELS = pa.dictionary(pa.int32(), pa.string())
_QUOTED_CELL = rb'(?<![^%b\r\n])"(?:[^"]+|"")*+("?)'
_TOTALS = re.compile(rb'[\s",;|]*((grand )?totals?|sum)[ :"]*[\t,;|]', re.IGNORECASE)
_INNER_BLANK_LINE = re.compile(rb"\n\r?\n\S")
_MANY_LEVELS = 20  # so few distinct cells can be categories even if most are numbers
_SAMPLE_LEVELS = 1000  # the last ones seen, since each costs a regular expression in Python
_BLOCK_BYTES, _BLOCK_CELL_BYTES = 1 << 20, 1024  # Arrow's default block, or more, since it must hold whole rows
_TAIL_BYTES = 1 << 16  # ample to hold a last row of totals


def read_delimited(source: Source, request: Request) -> Table:
    return _Reader(source, request).read()


class _Reader:
    def __init__(self, source: Source, request: Request) -> None:
        self.source, self.layout = source, find_layout(source, request)
        self.request = request.resolved(self.layout.names)
        self.names = [name or f"unnamed column {at}" for at, name in enumerate(self.layout.names, 1)]
        body = self.layout.body_start, self.layout.delimiter
        self.start, self.stop = (row_start(source.content, edge, *body) for edge in source.share(len(source.content)))
        self.has_quotes = source.content.find(b'"', self.start, self.stop) >= 0

        sample = {name: [row.cells[at] for row in self.layout.sample] for at, name in enumerate(self.names)}
        wanted = [name for name in self.layout.names if name and self.request.wants(name)]
        if any(any(sample[name]) for name in sample.keys() - self.layout.names):
            warnings.warn(f"{source.name}: left out the columns that the header gives no name", stacklevel=2)
        self.is_numeric = {name: self._declared(name) for name in wanted}
        self.guessed = {name for name in wanted if self.is_numeric[name] is None}
        self.is_numeric |= {name: self._guess(name, sample[name]) for name in self.guessed}
        numbers = [cell for name in wanted if self.is_numeric[name] for cell in sample[name]]
        self.mark = request.decimal or number_formats.proven_decimal_mark(pa.chunked_array([numbers], pa.string()))

    def read(self) -> Table:
        text, encoding = self._text()
        cells = self._read_typed(text, encoding)
        if cells is None:
            cells = self._read_as_text(text, encoding)
        self._check_quotes(cells)
        self._warn_of_doubtful_rows()
        self.source.release()
        return Table(self.source.name, cells, self.place, tuple(self.layout.names))

    def place(self, row: int) -> str:
        record = next(islice(records(self.source, self.start, self.layout.delimiter), row, None), None)
        return self._line(record.start) if record else f"{self.source.name}, row {row + 1}"

    def _line(self, position: int) -> str:
        return f"{self.source.name}, line {self.source.line_at(position)}"

    def _declared(self, name: str) -> bool | None:
        if name in (*self.request.read_as_text, self.request.group):
            return False
        is_label = name == self.request.target and self.request.classes
        return True if name in self.request.features or (name in self.request.roles and not is_label) else None

    def _guess(self, name: str, cells: Iterable[str]) -> bool | None:
        return number_formats.are_numbers(cells, allow_booleans=name != (self.request.target or self.names[0]))

    def _text(self) -> tuple[pa.Buffer, str]:
        text = pa.py_buffer(self.source.content).slice(self.start, self.stop - self.start)
        try:
            ends = pa.py_buffer(np.array([0, text.size], np.int64))
            pa.Array.from_buffers(pa.large_string(), 1, [None, ends, text]).validate(full=True)
        except pa.ArrowInvalid:
            return text, "cp1252"
        return text, "utf8"

    def _parse(self, text: pa.Buffer, encoding: str, types: dict[str, pa.DataType], block_size: int) -> pa.Table:
        if not text.size:
            return pa.schema(types).empty_table()
        if encoding != "utf8":
            text = pa.py_buffer(str(text, encoding, "replace").encode())
        return csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(column_names=self.names, block_size=block_size),
            csv.ParseOptions(delimiter=self.layout.delimiter, newlines_in_values=self.has_quotes),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                include_columns=list(types),
                null_values=number_formats.NO_NUMBER,
                decimal_point=self.mark or ".",
            ),
        )

    def _read_typed(self, text: pa.Buffer, encoding: str) -> pa.Table | None:
        """None where the file must be parsed as text."""
        if not self.is_numeric or None in self.is_numeric.values() or (not self.mark and self.layout.delimiter == ";"):
            return None
        types = {name: pa.float64() if is_numeric else _LEVELS for name, is_numeric in self.is_numeric.items()}
        try:
            cells = self._parse(text, encoding, types, max(_BLOCK_BYTES, _BLOCK_CELL_BYTES * len(self.names)))
        except pa.ArrowInvalid:
            return None
        levels = {name: _distinct(cells[name]) for name in types if not self.is_numeric[name]}
        may_have_blank_rows = all("" in levels[name] if name in levels else cells[name].null_count for name in types)
        if may_have_blank_rows or any(self._turns_numeric(name, levels[name]) for name in levels):
            return None
        return cells

    def _turns_numeric(self, name: str, levels: list[str]) -> bool:
        """Whether a column whose first rows were text is, further down, nearly all numbers."""
        return name in self.guessed and len(levels) > _MANY_LEVELS and bool(self._guess(name, levels[-_SAMPLE_LEVELS:]))

    def _read_as_text(self, text: pa.Buffer, encoding: str) -> pa.Table:
        types = dict.fromkeys(self.names, pa.string())
        try:
            parsed = self._parse(text, encoding, types, LINE_BYTES)
        except pa.ArrowInvalid:
            parsed = self._parse_by_line(encoding, types)
        columns = {name: pc.utf8_trim_whitespace(parsed[name]) for name in self.names}
        is_filled = reduce(pc.or_, (pc.not_equal(column, "") for column in columns.values()))
        if blank := len(parsed) - (pc.sum(is_filled).as_py() or 0):
            warnings.warn(f"{self.source.name}: skipped {blank:,} row(s) in which every cell is empty", stacklevel=2)
        columns = {name: columns[name].filter(is_filled) for name in self.is_numeric}

        numeric = []
        for name, is_numeric in self.is_numeric.items():
            levels = [] if is_numeric else _distinct(columns[name])
            if is_numeric is None and levels in ([], [""]):
                columns[name] = pa.chunked_array([pa.nulls(len(columns[name]))])
            elif is_numeric or self._turns_numeric(name, levels) or (is_numeric is None and self._guess(name, levels)):
                numeric.append(name)
        mark = self.mark or self._decimal_mark({name: columns[name] for name in numeric})
        return pa.table(columns | {name: self._numbers(name, columns[name], mark) for name in numeric})

    def _parse_by_line(self, encoding: str, types: dict[str, pa.DataType]) -> pa.Table:
        """Arrow refused the file: name the row of another width, or leave out the blank ones that were the cause."""
        rows = []
        for record in records(self.source, self.start, self.layout.delimiter):
            if record.start >= self.stop:
                break
            if len(record.cells) != len(self.names):
                raise InputError(
                    f"{self._line(record.start)} has {len(record.cells)} cell(s), but the table has {len(self.names)} "
                    "columns; is the row cut short, or does a cell need quotes?"
                )
            rows.append(self.source.content[record.start : record.stop])
        try:
            return self._parse(pa.py_buffer(b"".join(rows)), encoding, types, LINE_BYTES)
        except pa.ArrowInvalid as error:
            raise InputError(f"cannot read {self.source.name}: {error}") from None

    def _decimal_mark(self, columns: dict[str, pa.ChunkedArray]) -> str:
        cells = pa.chunked_array([chunk for column in columns.values() for chunk in column.chunks], pa.string())
        if mark := number_formats.proven_decimal_mark(cells):
            return mark
        for name, column in columns.items():
            if (row := number_formats.first_ambiguous(column, ".," if self.layout.delimiter == ";" else ",")) >= 0:
                raise InputError(
                    f"{self.place(row)}, column {name!r}: the mark in {column[row].as_py()!r} could set off decimals "
                    "or thousands; name the decimal mark with --decimal ',' or --decimal '.'"
                )
        return "."

    def _numbers(self, name: str, cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
        numbers, bad = number_formats.to_numbers(cells, mark)
        if bad >= 0:
            may_be_text = name in self.guessed and self.request.model is None
            advice = f", or read the column as categories with --categorical {name!r}" if may_be_text else ""
            cell = cells[bad].as_py()[:QUOTED_CHARACTERS]
            raise InputError(f"{self.place(bad)}, column {name!r}: {cell!r} is not a number; correct it{advice}")
        return numbers

    def _warn_of_doubtful_rows(self) -> None:
        name, content = self.source.name, self.source.content
        last_line = content[-_TAIL_BYTES:].rstrip(b"\r\n\t ,;").splitlines()[-1:]
        if any(map(_TOTALS.match, last_line)):
            warnings.warn(f"{name} seems to end in a row of totals; if so, remove it", stacklevel=2)
        if len(self.names) == 1 and _INNER_BLANK_LINE.search(content, max(self.start - 1, 0), self.stop):
            warnings.warn(f"{name} has one column, and its blank lines were skipped, not read as missing", stacklevel=2)

    def _check_quotes(self, cells: pa.Table) -> None:
        """Arrow lets a quote that is left open in the last column absorb the rows below it."""
        last = self.names[-1]
        if not self.has_quotes or (last in cells.column_names and not _has_line_breaks(cells[last])):
            return
        quoted = re.compile(_QUOTED_CELL % re.escape(self.layout.delimiter.encode()))
        for cell in quoted.finditer(self.source.content, self.start, self.stop):
            follower = self.source.content[cell.end() : cell.end() + 1]
            if not cell[1] or (follower.strip() not in self.layout.delimiter.encode() and b"\n" in cell[0]):
                raise InputError(f"{self._line(cell.start())}: a quote is left open; close it or remove it")


def _unique(column: pa.ChunkedArray) -> pa.Array:
    if column.type == _LEVELS:
        column = pa.chunked_array([chunk.dictionary for chunk in column.chunks], pa.string())
    return column.unique()


def _distinct(column: pa.ChunkedArray) -> list[str]:
    return pc.utf8_trim_whitespace(_unique(column)).to_pylist()


def _has_line_breaks(column: pa.ChunkedArray) -> bool:
    if column.type not in (_LEVELS, pa.string()):
        return False
    return bool(pc.any(pc.match_substring_regex(_unique(column), r"[\r\n]")).as_py())
