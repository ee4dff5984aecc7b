"""CSV and its kin, through Arrow's parser.

A clean file is parsed straight into numbers and levels. Anything else is parsed again as text, then converted.
"""

import mmap
import re
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gramstep.core.errors import InputError, warn
from gramstep.data.limits import LINE_BYTES, QUOTED_CHARACTERS
from gramstep.data.readers import number_formats
from gramstep.data.readers.layout import AROUND_A_NAME, Record, find_layout, records, repeats_header
from gramstep.data.readers.quotes import doubtful_cells, row_start
from gramstep.data.readers.sources import Source, next_line
from gramstep.data.request import Request
from gramstep.data.table import Table
from gramstep.data.tallies import warn_of_count

_LEVELS = pa.dictionary(pa.int32(), pa.string())
_TOTALS = re.compile(rb'[\s",;|]*((grand )?totals?|sum)[ :"]*[\t,;|]', re.IGNORECASE)
_INNER_BLANK_LINE = re.compile(rb"\n\r?\n\S")
_LINE_END = re.compile(rb"\r\n?|\n")
_REST_OF_LINE = re.compile(rb"[^\r\n]*")
_LEADING_ZERO = re.compile(r"0\d+")
_MANY_LEVELS = 20  # so few distinct cells can be categories even if most are numbers
_SAMPLE_LEVELS = 1000  # the last ones seen, since each costs a regular expression in Python
_BLOCK_BYTES, _BLOCK_CELL_BYTES = 1 << 20, 1024  # Arrow's default block, or more, since it must hold whole rows
_PART_BYTES, _PARTS = 1 << 25, 16  # text held at a time: blocks for all cores, but little beside the table
_TAIL_BYTES = 1 << 16  # ample to hold a last row
_MARK = "decimal mark"  # what one chunk of a file decides for the next


def read_delimited(source: Source, request: Request) -> Table:
    return _Reader(source, request).read()


class _Part(NamedTuple):
    """The whole rows from `start` to `stop` of the file, as standard text."""

    start: int
    stop: int
    text: pa.Buffer
    has_quotes: bool


class _Reader:
    def __init__(self, source: Source, request: Request) -> None:
        self.source, self.layout = source, find_layout(source, request)
        self.dialect, self.request = self.layout.dialect, request.resolved(self.layout.header)
        self.names = [name or f"unnamed column {at}" for at, name in enumerate(self.layout.names, 1)]
        body = self.layout.body_start, self.dialect.delimiter
        self.start, self.stop = (row_start(source.content, edge, *body) for edge in source.share(len(source.content)))
        self.swallowing_line: str | None = None
        self.settled: set[str] = source.decided.setdefault("columns whose mark is settled", set())

        self.sample = {name: [cells[at] for cells in self.layout.sample] for at, name in enumerate(self.names)}
        wanted = [name for name in self.layout.names if name and self.request.wants(name)]
        self.is_numeric = {name: self._declared(name) for name in wanted}
        self.guessed = {name for name in wanted if self.is_numeric[name] is None}
        self.is_numeric |= {name: self._guess(name, self.sample[name]) for name in self.guessed}
        numbers = [cell for name in wanted if self.is_numeric[name] for cell in self.sample[name]]
        self.mark = (
            request.decimal
            or number_formats.proven_decimal_mark(pa.chunked_array([numbers], pa.string()))
            or source.decided.get(_MARK)
        )

    def read(self) -> Table:
        cells = self._read_typed()
        if cells is None:
            cells = self._read_as_text()
        if not self.source.holds_end:
            self._keep_mark(cells)
        self._warn_of_doubtful_columns()
        self._warn_of_doubtful_rows()
        self.source.release()
        return Table(self.source.name, cells, self.place, self.layout.header)

    def place(self, row: int) -> str:
        rows = (record for record in records(self.source, self.start, self.dialect) if not self._is_header(record))
        record = next(islice(rows, row, None), None)
        return self._line(record.start) if record else f"{self.source.name}, row {row + 1}"

    def _line(self, position: int, further: int = 0) -> str:
        return f"{self.source.name}, line {self.source.line_at(position) + further}"

    def _is_header(self, record: Record) -> bool:
        return repeats_header(self.source, self.layout.heading, record.cells)

    def _declared(self, name: str) -> bool | None:
        if name in (*self.request.read_as_text, self.request.group):
            return False
        is_label = name == self.request.target and self.request.classes
        return True if name in self.request.features or (name in self.request.roles and not is_label) else None

    def _guess(self, name: str, cells: Iterable[str]) -> bool | None:
        return number_formats.are_numbers(cells, allow_booleans=name != (self.request.target or self.names[0]))

    def _parts(self) -> Iterator[_Part]:
        content, start, size = self.source.content, self.start, max(_PART_BYTES, (self.stop - self.start) // _PARTS)
        while start < self.stop:
            stop = next_line(content, start + size) if start + size < self.stop else self.stop
            if (has_quotes := content.find(b'"', start, stop) >= 0) and stop < self.stop:
                stop = min(row_start(content, stop - 1, start, self.dialect.delimiter), self.stop)
            text = pa.py_buffer(self.source.text(start, stop))
            if self.dialect.aligned_cell or (has_quotes and content.find(b"\\", start, stop) >= 0):
                text = pa.py_buffer(self.dialect.standard(text.to_pybytes()))
            yield _Part(start, stop, text, has_quotes)
            if isinstance(content, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
                content.madvise(mmap.MADV_DONTNEED, start - start % mmap.PAGESIZE, stop - start)
            start = stop

    def _parse(self, part: _Part, types: dict[str, pa.DataType], block_size: int) -> pa.Table:
        if not part.text.size:
            return pa.schema(types).empty_table()
        return csv.read_csv(
            pa.BufferReader(part.text),
            csv.ReadOptions(column_names=self.names, block_size=block_size),
            csv.ParseOptions(delimiter=self.dialect.separator, newlines_in_values=part.has_quotes),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                include_columns=list(types),
                null_values=number_formats.NO_NUMBER,
                decimal_point=self.mark or ".",
            ),
        )

    def _read_typed(self) -> pa.Table | None:
        """None where the file must be parsed as text."""
        if not self.is_numeric or None in self.is_numeric.values() or (not self.mark and self.dialect.delimiter == ";"):
            return None
        types = {name: pa.float64() if is_numeric else _LEVELS for name, is_numeric in self.is_numeric.items()}
        tables = []
        for part in self._parts():
            try:
                tables.append(self._parse(part, types, max(_BLOCK_BYTES, _BLOCK_CELL_BYTES * len(self.names))))
            except pa.ArrowInvalid:
                return None
            self._check_quotes(part, len(tables[-1]))
        cells = pa.concat_tables(tables or [pa.schema(types).empty_table()])
        levels = {name: _distinct(cells[name]) for name in types if not self.is_numeric[name]}
        may_have_blank_rows = all("" in levels[name] if name in levels else cells[name].null_count for name in types)
        turns_numeric = any(self._turns_numeric(name, levels[name]) for name in levels)
        if may_have_blank_rows or turns_numeric or self._may_have_headers(levels):
            return None
        return cells

    def _may_have_headers(self, levels: dict[str, list[str]]) -> bool:
        """Whether Arrow would have taken each wanted cell of a second header for a number or one of these levels."""
        heading, numeric = self.layout.heading, self.is_numeric.keys() - levels
        return (
            number_formats.plain_numbers(pa.chunked_array([list(numeric)], pa.string()), self.mark or ".") is not None
            and repeats_header(self.source, heading, heading)
            and all(any(level.strip(AROUND_A_NAME) in heading for level in each) for each in levels.values())
        )

    def _turns_numeric(self, name: str, levels: list[str]) -> bool:
        """Whether a column whose first rows were text is, further down, nearly all numbers."""
        return name in self.guessed and len(levels) > _MANY_LEVELS and bool(self._guess(name, levels[-_SAMPLE_LEVELS:]))

    def _read_as_text(self) -> pa.Table:
        cells = self._rows_of_text()
        columns, numeric = dict(zip(cells.column_names, cells.columns, strict=True)), []
        count = len(cells)
        del cells  # so that each column's text is freed once it is converted
        for name, is_numeric in self.is_numeric.items():
            levels = [] if is_numeric else _distinct(columns[name])
            if is_numeric is None and levels in ([], [""]):
                columns[name] = pa.chunked_array([pa.nulls(count)])
            elif is_numeric or self._turns_numeric(name, levels) or (is_numeric is None and self._guess(name, levels)):
                numeric.append(name)
        mark = self.mark or self._decimal_mark({name: columns[name] for name in numeric})
        for name in numeric:
            columns[name] = self._numbers(name, columns[name], mark)
        return pa.table(columns) if columns else pa.table({"": pa.nulls(count)}).select([])

    def _rows_of_text(self) -> pa.Table:
        """The wanted columns, trimmed, of the rows that are neither blank nor the header again."""
        types, tables, blank, headers = dict.fromkeys(self.names, pa.string()), [], 0, 0
        for part in self._parts():
            try:
                parsed = self._parse(part, types, LINE_BYTES)
            except pa.ArrowInvalid:
                parsed, skipped = self._parse_by_line(part, types)
                headers += skipped
            self._check_quotes(part, len(parsed))
            rows = pa.table(list(map(pc.utf8_trim_whitespace, parsed.columns)), self.names)
            kept = np.array(reduce(pc.or_, (pc.not_equal(column, "") for column in rows.columns)), bool)
            repeats = self._headers_among(rows)
            blank, headers = blank + len(rows) - int(kept.sum()), headers + len(repeats)
            kept[repeats] = False
            rows = (rows if self.request.trims else parsed).select(list(self.is_numeric) or self.names[:1])
            tables.append(rows if kept.all() else rows.filter(kept))
        name = self.source.name
        warn_of_count(blank, lambda count: f"{name}: skipped {count:,} row(s) in which every cell is empty")
        warn_of_count(headers, lambda count: f"{name}: skipped {count:,} row(s) that repeat the header")
        return pa.concat_tables(tables or [pa.schema(types).empty_table()]).select(list(self.is_numeric))

    def _headers_among(self, rows: pa.Table) -> list[int]:
        names, found = pa.array(self.layout.heading, pa.string()), np.arange(len(rows))
        for name in reversed(self.names[1:] or self.names):
            found = found[np.asarray(pc.is_in(rows[name].take(found), names), bool)]
        found = found[np.asarray(pc.is_in(pc.utf8_trim(rows[0].take(found), AROUND_A_NAME), names), bool)]
        cells = (list(row.values()) for row in rows.take(found).to_pylist())
        return [
            at for at, row in zip(found, cells, strict=True) if repeats_header(self.source, self.layout.heading, row)
        ]

    def _parse_by_line(self, part: _Part, types: dict[str, pa.DataType]) -> tuple[pa.Table, int]:
        """Arrow refused it: name the row of another width, or leave out blank ones and a count of short headers."""
        rows, headers = [], 0
        for record in records(self.source, part.start, self.dialect):
            if record.start >= part.stop:
                break
            if self._is_header(record):
                headers += 1
            elif len(record.cells) == len(self.names):
                rows.append(self.source.text(record.start, record.stop))
            else:
                self._check_quotes(part, 0)
                raise InputError(
                    f"{self._line(record.start)} has {len(record.cells)} cell(s), but the table has {len(self.names)} "
                    f"columns; it starts with {record.cells[0][:QUOTED_CHARACTERS]!r}. Is it no row, is it cut short, "
                    "or does a cell need quotes?"
                )
        text = pa.py_buffer(self.dialect.standard(b"".join(rows)))
        try:
            return self._parse(part._replace(text=text), types, LINE_BYTES), headers
        except pa.ArrowInvalid as error:
            raise InputError(f"cannot read {self.source.name}: {error}") from None

    def _decimal_mark(self, columns: dict[str, pa.ChunkedArray]) -> str:
        cells = pa.chunked_array([chunk for column in columns.values() for chunk in column.chunks], pa.string())
        if mark := number_formats.proven_decimal_mark(cells):
            self.source.decided[_MARK] = mark
            return mark
        for name, column in columns.items():
            if (row := number_formats.first_ambiguous(column, ".," if self.dialect.delimiter == ";" else ",")) >= 0:
                raise InputError(
                    f"{self.place(row)}, column {name!r}: the mark in {column[row].as_py()!r} could set off decimals "
                    "or thousands; name the decimal mark with --decimal ',' or --decimal '.'"
                )
        return "."

    def _keep_mark(self, cells: pa.Table) -> None:
        """A column with a fraction has used the decimal mark, so no later chunk may change or doubt it."""
        for name in self.is_numeric.keys() - self.settled:
            if (column := cells[name]).type == pa.float64() and pc.any(pc.greater(column, pc.floor(column))).as_py():
                self.source.decided.setdefault(_MARK, self.mark or ".")
                self.settled.add(name)

    def _numbers(self, name: str, cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
        if (numbers := number_formats.plain_numbers(cells, mark)) is not None:
            return numbers
        numbers, bad = number_formats.to_numbers(cells, mark)
        other = number_formats.OTHER_MARK[mark]
        if bad >= 0:
            cell, advice = cells[bad].as_py()[:QUOTED_CHARACTERS], "; correct it"
            if number_formats.to_numbers(cells[bad : bad + 1], other)[1] < 0:
                advice = f" where the decimal mark is {mark!r}{advice}, or name the mark with --decimal {other!r}"
            if name in self.guessed and self.request.model is None:
                advice += f", or read the column as categories with --categorical {name!r}"
            elif self.request.grows and name in self.request.features:
                advice += f", or train a new model with --categorical {name!r}"
            raise InputError(f"{self.place(bad)}, column {name!r}: {cell!r} is not a number{advice}")
        is_settled = self.request.decimal or name in self.settled
        if not is_settled and (row := number_formats.first_ambiguous(cells, other)) >= 0:
            self.settled.add(name)
            own = pa.chunked_array([self.sample[name], *cells.chunks], pa.string())
            if number_formats.proven_decimal_mark(own) != mark:
                warn(
                    f"{self.source.name}, column {name!r}: read {cells[row].as_py()} as {numbers[row].as_py():.0f}, "
                    f"since other cells have the decimal mark {mark!r}. Confirm that with --decimal {mark!r}; or give "
                    f"--decimal {other!r}, and mark the columns that have {mark!r} with --categorical"
                )
        return numbers

    def _warn_of_doubtful_columns(self) -> None:
        name = self.source.name
        if len(self.names) > len(self.layout.header) and any(self.sample[self.names[0]]) and not self.layout.names[0]:
            warn(f"{name}: the header gives no name to the first cell of each row, so that was left out as a row name")
        elif any(any(self.sample[column]) for column in self.sample.keys() - self.layout.names):
            warn(f"{name}: left out the columns that the header gives no name")
        for column in self.names if self.request.model is None else ():
            is_guessed_number = column in self.guessed and self.is_numeric[column]
            if is_guessed_number and (code := next(filter(_LEADING_ZERO.fullmatch, self.sample[column]), None)):
                warn(f"{name}, column {column!r}: read {code} as a number; if it is a code, give --categorical")

    def _warn_of_doubtful_rows(self) -> None:
        name, content = self.source.name, self.source.content
        last_line = content[-_TAIL_BYTES:].rstrip(b"\r\n\t ,;").splitlines()[-1:]
        if self.source.holds_end and any(map(_TOTALS.match, last_line)):
            warn(f"{name} seems to end in a row of totals; if so, remove it")
        if len(self.names) == 1 and _INNER_BLANK_LINE.search(content, max(self.start - 1, 0), self.stop):
            warn(f"{name} has one column, and its blank lines were skipped, not read as missing")
        if self.swallowing_line:
            warn(
                f"{self.swallowing_line}: a quoted cell takes in the lines below it, which look like rows and were not "
                "read as such; if its quotes are stray, remove them"
            )

    def _check_quotes(self, part: _Part, rows: int) -> None:
        """A stray quote absorbs the lines below it, and Arrow does not mind."""
        if not part.has_quotes:
            return
        text = memoryview(part.text).cast("B")

        def line(position: int) -> str:
            return self._line(part.start, sum(1 for _ in _LINE_END.finditer(text, 0, position)))

        for start, stop, is_closed in doubtful_cells(text, rows, len(self.names), self.dialect.separator):
            if not is_closed:
                raise InputError(f"{line(start)}: a quote is left open; close it or remove it")
            lines = bytes(text[start : _REST_OF_LINE.match(text, stop).end()]).splitlines()  # type: ignore[union-attr]
            if not self.swallowing_line and any(map(self._resembles_row, lines[1:])):
                self.swallowing_line = line(start)

    def _resembles_row(self, line: bytes) -> bool:
        """Whether it has a cell for each column, and numbers where they have."""
        if line.count(self.dialect.separator.encode()) != len(self.names) - 1:
            return False
        cells = [cell.strip(' "') for cell in line.decode(errors="replace").split(self.dialect.separator)]
        return all(
            not self.is_numeric.get(name) or number_formats.are_numbers([cell], allow_booleans=True) is not False
            for name, cell in zip(self.names, cells, strict=True)
        )


def _unique(column: pa.ChunkedArray) -> pa.Array:
    if column.type == _LEVELS:
        column = pa.chunked_array([chunk.dictionary for chunk in column.chunks], pa.string())
    return column.unique()


def _distinct(column: pa.ChunkedArray) -> list[str]:
    return pc.utf8_trim_whitespace(_unique(column)).to_pylist()
