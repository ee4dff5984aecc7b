"""The shape of a delimited file, told from its first lines: the delimiter, any title, and the header."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple
from unicodedata import normalize

from gramstep.core.errors import InputError
from gramstep.data.limits import LINE_BYTES, QUOTED_CHARACTERS
from gramstep.data.readers.number_formats import NO_NUMBER, are_numbers, resembles_number
from gramstep.data.readers.sources import Source
from gramstep.data.request import Request
from gramstep.data.table import check_header

_DELIMITERS = "\t;|,"  # a tie goes to the earlier: commas also turn up inside numbers
_LINE = re.compile(rb"[^\r\n]{1,%d}(\r\n?|\n)?|\r\n?|\n" % (LINE_BYTES + 1))
_SAMPLE_BYTES, _SAMPLE_ROWS = 1 << 14, 50  # at least both, so that a title or a few odd rows are outvoted
_LEAST_COUNTING = 4  # fewer cells that read 0, 1, 2 may well be data


class Record(NamedTuple):
    start: int
    stop: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    """`names` has "" for a column that the header leaves unnamed. `sample` holds the first rows of data."""

    delimiter: str
    names: list[str]
    body_start: int
    sample: list[Record]


def decoded(text: bytes) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError:
        return text.decode("cp1252", errors="replace")


def records(source: Source, start: int, delimiter: str) -> Iterator[Record]:
    """The rows from `start` on that are not blank, trimmed. Slow: for the first lines, and to place an error."""
    stop = start

    def lines() -> Iterator[str]:
        nonlocal stop
        for line in _LINE.finditer(source.content, stop):
            if line.end() - line.start() > LINE_BYTES:
                raise csv.Error(f"the line is over the limit of {LINE_BYTES >> 20} MiB")
            stop = line.end()
            yield decoded(bytes(line[0]))

    try:
        for row in csv.reader(lines(), delimiter=delimiter):
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield Record(start, stop, cells)
            start = stop
    except csv.Error as error:
        raise InputError(f"{source.name}, line {source.line_at(start)}: {error}; is a quote left open?") from None


def find_layout(source: Source, request: Request) -> Layout:
    delimiter, width, rows = _split(source)
    top = _top_of_table(rows, width)
    first, line = rows[top], source.line_at(rows[top].start)
    has_header = request.header
    if has_header is None:
        has_header = _is_header(first.cells, [row.cells for row in rows[top + 1 :] if len(row.cells) == width], request)
        if has_header is None or (top and not has_header):
            quoted = delimiter.join(first.cells)[:QUOTED_CHARACTERS]
            raise InputError(
                f"{source.name}, line {line}: cannot tell whether {quoted!r} names the columns or is a row; "
                "say so with --header or --no-header"
            )
    if top:
        warnings.warn(f"{source.name}: took the text above line {line} for a title, and skipped it", stacklevel=2)
    if has_header:
        names = [normalize("NFC", cell) for cell in first.cells]
    else:
        names = request.names_by_position(source.name, width)
    check_header(source.name, [name for name in names if name])
    sample = [row for row in rows[top + has_header :] if len(row.cells) == width]
    return Layout(delimiter, names, first.stop if has_header else first.start, sample)


def delimiter_of(source: Source) -> str:
    return _split(source)[0]


def _split(source: Source) -> tuple[str, int, list[Record]]:
    """The delimiter under which most of the first rows have one width, that width, and those rows."""
    best, errors = None, []
    head = source.content[:_SAMPLE_BYTES]
    for delimiter in (mark for mark in _DELIMITERS + " " if mark == "," or mark.encode() in head):
        try:
            rows = _first_rows(source, delimiter)
        except InputError as error:
            errors.append(error)
            continue
        widths = Counter(len(row.cells) for row in rows)
        if not widths:
            continue
        width = max(widths, key=lambda width: (widths[width], width))
        # Spaces are common inside cells, so they split only a file that nothing else splits, and splits evenly.
        score = (width > 1 and (delimiter != " " or len(widths) == 1), delimiter != " ", widths[width])
        if best is None or score > best[0]:
            best = score, delimiter, width, rows
    if best is None or (errors and best[2] == 1):
        raise errors[0] if errors else InputError(f"{source.name} has no rows")
    return best[1:]


def _first_rows(source: Source, delimiter: str) -> list[Record]:
    rows = []
    for row in records(source, source.text_start, delimiter):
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


def _is_header(first: list[str], rest: list[list[str]], request: Request) -> bool | None:
    if any(cell in request.known_names and not resembles_number(cell) for cell in first):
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
