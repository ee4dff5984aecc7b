"""The shape of a delimited file, told from its first lines: what parts its cells, any title, and the header."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple
from unicodedata import normalize

from gramstep.core.errors import InputError, warn
from gramstep.data.limits import LINE_BYTES, QUOTED_CHARACTERS
from gramstep.data.readers.number_formats import NO_NUMBER, are_numbers, resembles_number
from gramstep.data.readers.quotes import QUOTED_CELL, row_spans, with_doubled_quotes
from gramstep.data.readers.sources import Source
from gramstep.data.request import Request
from gramstep.data.table import check_header

AROUND_A_NAME = '\ufeff"'  # `cat` keeps each file's byte-order mark, and a quote after that opens no cell

_MARK_IN_A_CELL = re.compile(r"[;|]|(?<!\d),|,(?!\d)")
_ROW_NAME = re.compile(rb'^"[^"\r\n]*" \S', re.MULTILINE)
_SAMPLE_BYTES, _SAMPLE_ROWS = 1 << 14, 50  # at least both, so that a title or a few odd rows are outvoted
_LEAST_COUNTING = 4  # fewer cells that read 0, 1, 2 may well be data


class Dialect(NamedTuple):
    """Where columns are lined up with spaces, `aligned_cell` matches each cell of a line."""

    delimiter: str
    aligned_cell: re.Pattern[bytes] | None = None

    @property
    def separator(self) -> str:
        """Between the cells of `standard` text."""
        return "\t" if self.aligned_cell else self.delimiter

    def standard(self, text: bytes) -> bytes:
        """The same lines as RFC 4180 has them."""
        text = with_doubled_quotes(text, self.delimiter)
        if cell := self.aligned_cell:
            return b"".join(b"\t".join(cell.findall(line)) + b"\n" for line in text.splitlines())
        return text


# In each, a tie goes to the earlier: commas also turn up inside numbers, and single spaces inside cells.
_MARKED = tuple(map(Dialect, "\t;|,"))
_SPACED = (Dialect(" "), Dialect(" ", re.compile(QUOTED_CELL + rb"|\S+")), Dialect(" ", re.compile(rb"\S+(?: \S+)*")))


class Record(NamedTuple):
    start: int
    stop: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    """names: of a row's cells, with "" where the header gives none. `header` is without R's column of row names.

    heading: the cells of the header as they are written, if there is one. sample: the cells of the first rows of data.
    """

    dialect: Dialect
    names: list[str]
    header: tuple[str, ...]
    heading: list[str]
    body_start: int
    sample: list[list[str]]

    @property
    def delimiter(self) -> str:
        return self.dialect.delimiter


class _Split(NamedTuple):
    """The first rows under a dialect, and the width that `agreeing` of them have."""

    dialect: Dialect
    rows: list[Record]
    width: int
    agreeing: int

    @property
    def fitting(self) -> int:
        """With R's header, which is one cell short. So is one word above a column of two, which does not count."""
        first = self.rows[0].cells
        is_short = self.dialect.delimiter == " " and len(first) == self.width - 1 > 1
        return self.agreeing + (is_short and not any(map(resembles_number, first)))

    @property
    def score(self) -> tuple[bool, int, bool]:
        """A run of spaces is padding, unless the rows are more even with an empty cell there."""
        has_runs = self.dialect == Dialect(" ") and not all(all(row.cells[:-1]) for row in self.rows)
        return self.width > 1, self.fitting, not has_runs

    @property
    def is_mostly_numbers(self) -> bool:
        cells = [cell for row in self.rows if len(row.cells) == self.width for cell in row.cells]
        return 2 * sum(map(resembles_number, cells)) > len(cells)


def records(source: Source, start: int, dialect: Dialect) -> Iterator[Record]:
    """The rows from `start` on that are not blank, trimmed. Slow: for the first lines, and to place an error."""
    stop = start

    def lines() -> Iterator[str]:
        nonlocal stop
        for first, stop in row_spans(source.content, start, dialect.delimiter):
            if stop - first > LINE_BYTES:
                raise csv.Error(f"the line is over the limit of {LINE_BYTES >> 20} MiB")
            yield from map(bytes.decode, dialect.standard(bytes(source.text(first, stop))).splitlines(True))

    try:
        for row in csv.reader(lines(), delimiter=dialect.separator):
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield Record(start, stop, cells)
            start = stop
    except csv.Error as error:
        raise InputError(f"{source.name}, line {source.line_at(start)}: {error}; is a quote left open?") from None


def repeats_header(source: Source, heading: list[str], cells: list[str]) -> bool:
    """As where `cat` has joined files. A lone name may well be a level, and numbers a row."""
    if not heading or cells[-1] not in heading:
        return False
    if len(names := list(filter(None, heading))) < 2 or all(map(resembles_number, names)):
        return False
    cells = [cells[0].strip(AROUND_A_NAME), *cells[1:]]
    if cells != heading and sorted(cells) == sorted(heading):
        raise InputError(
            f"{source.name} has a second header, {', '.join(cells)[:QUOTED_CHARACTERS]!r}, with the columns in "
            "another order; give the files that were joined one by one"
        )
    return cells == heading


def find_layout(source: Source, request: Request) -> Layout:
    dialect, rows, width, _ = _split(source, request)
    top = _top_of_table(rows, width)
    if is_short := top > 0 and _is_short_header(rows[top - 1].cells, [row.cells for row in rows[top:]], request):
        top, has_header = top - 1, True
    else:
        has_header = _has_header(source, rows, top, width, request)
    first, heading = rows[top], rows[top].cells if has_header else []
    if top:
        warn(f"{source.name}: took the text above line {source.line_at(first.start)} for a title, and skipped it")
    below = (row.cells for row in rows[top + has_header :] if len(row.cells) == width)
    sample = [cells for cells in below if not repeats_header(source, heading, cells)]
    if dialect == Dialect(" ") and not (has_header or any(cells[-1] for cells in sample)):
        is_short = True  # a space follows each number
    header = [normalize("NFC", cell) for cell in heading] or request.names_by_position(source.name, width - is_short)
    check_header(source.name, [name for name in header if name])
    names = header
    if is_short:  # each row starts with its name, or ends with a delimiter
        names = ["", *header] if any(cells[-1] for cells in sample) else [*header, ""]
    return Layout(dialect, names, tuple(header), heading, first.stop if has_header else first.start, sample)


def _split(source: Source, request: Request) -> _Split:
    """Under the dialect that gives most of the first rows one width."""
    head, errors = source.content[:_SAMPLE_BYTES], []

    def best(dialects: tuple[Dialect, ...]) -> _Split | None:
        splits = []
        for dialect in (each for each in dialects if each.delimiter == "," or each.delimiter.encode() in head):
            try:
                rows = _first_rows(source, dialect)
            except InputError as error:
                errors.append(error)
                continue
            if widths := Counter(len(row.cells) for row in rows):
                splits.append(_Split(dialect, rows, *max(widths.items(), key=lambda pair: pair[::-1])))
        return max(splits, key=lambda split: split.score, default=None)

    marked = best(_MARKED)
    if marked is None or marked.width == 1 or len(marked.rows[0].cells) == 1:
        is_one_column = marked and marked.width == 1 and marked.rows[0].cells[0] in request.known_names
        spaced = None if is_one_column and not _ROW_NAME.search(head) else best(_SPACED)
        if spaced and _is_spaced(source, spaced, marked):
            return spaced
    if marked is None or (errors and marked.width == 1):
        raise errors[0] if errors else InputError(f"{source.name} has no rows")
    return marked


def _is_spaced(source: Source, spaced: _Split, marked: _Split | None) -> bool:
    """Spaces are common inside cells, so they split only what looks a table that way, and no other way."""
    text = bytes(source.content[spaced.rows[0].start : spaced.rows[-1].stop]).lstrip()
    is_even = spaced.fitting == len(spaced.rows)
    if spaced.width == 1 or not (is_even or spaced.is_mostly_numbers or text.startswith(b'"')):
        return False
    if marked is None or marked.width == 1:
        return is_even or not (marked and all(resembles_number(row.cells[0]) for row in marked.rows))  # as 1 234 does
    unquoted = re.sub(QUOTED_CELL, b"", with_doubled_quotes(text, " ")).decode(errors="replace")
    splits_header = len(spaced.rows[0].cells) >= spaced.width - 1 and spaced.agreeing >= len(spaced.rows) - 1
    return splits_header and marked.dialect.delimiter != "\t" and not _MARK_IN_A_CELL.search(unquoted)


def _first_rows(source: Source, dialect: Dialect) -> list[Record]:
    rows = []
    for row in records(source, source.text_start, dialect):
        rows.append(row)
        if row.stop > LINE_BYTES or (row.stop > _SAMPLE_BYTES and len(rows) > _SAMPLE_ROWS):
            break
    return rows


def _top_of_table(rows: list[Record], width: int) -> int:
    """How many rows are a title: of another width or mostly empty, and with no run of numbers."""
    for at, row in enumerate(rows):
        filled = [cell for cell in row.cells if cell]
        is_full = len(row.cells) == width and 2 * len(filled) > width
        if is_full or 2 * sum(map(resembles_number, filled)) > len(filled):
            return at
    return 0


def _is_short_header(above: list[str], rows: list[list[str]], request: Request) -> bool:
    """Whether what seems a title names all the cells of the rows but one, as R's write.table does."""
    if request.header is False or len(above) != len(rows[0]) - 1 or not all(above):
        return False
    if any(row[-1] for row in rows) and len({row[0] for row in rows}) < len(rows) and above not in rows:
        return False  # the names of rows are distinct
    if _has_known_name(above, request):
        return True
    return _is_header(rows[0], rows[1:], request) is False


def _has_header(source: Source, rows: list[Record], top: int, width: int, request: Request) -> bool:
    if request.header is not None:
        return request.header
    first = rows[top]
    has_header = _is_header(first.cells, [row.cells for row in rows[top + 1 :] if len(row.cells) == width], request)
    if has_header is None or (top and not has_header):
        quoted = str(source.text(first.start, first.stop), "utf-8").strip()[:QUOTED_CHARACTERS]
        raise InputError(
            f"{source.name}, line {source.line_at(first.start)}: cannot tell whether {quoted!r} names the columns or "
            "is a row; say so with --header or --no-header"
        )
    return has_header


def _has_known_name(cells: list[str], request: Request) -> bool:
    return any(cell in request.known_names and not resembles_number(cell) for cell in cells)


def _is_header(first: list[str], rest: list[list[str]], request: Request) -> bool | None:
    if _has_known_name(first, request):
        return True
    counting = [str(position) for position in range(len(first))]
    if len(first) >= _LEAST_COUNTING and first in (counting, ["", *counting[:-1]]):  # pandas' unnamed columns
        return True
    columns = list(zip(*(row for row in rest if len(row) == len(first)), strict=True)) or [()] * len(first)
    above_numbers = [
        cell
        for cell, column in zip(first, columns, strict=True)
        if cell not in NO_NUMBER and are_numbers(column or [cell], allow_booleans=False)
    ]
    if not above_numbers:
        return not any(cell and cell in column for cell, column in zip(first, columns, strict=True))
    numbers = sum(map(resembles_number, above_numbers))
    return True if numbers == 0 else False if numbers == len(above_numbers) else None
