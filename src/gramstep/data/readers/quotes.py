"""Quotes in delimited text: those escaped by a backslash, cells that span lines, and where a row starts."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from gramstep.data.limits import LINE_BYTES
from gramstep.data.readers.sources import Bytes, next_line

ESCAPED_QUOTE = b'\\"'
QUOTED_CELL = rb'"(?:[^"]++|"")*+"'

_QUOTE = ord('"')
_REST_OF_CELL = re.compile(rb'(?:[^"]+|"")*+"?')
_ESCAPE = re.compile(rb'(\\\\)|\\"')
_BLOCK_BYTES = 1 << 16  # looked at in one go: enough to hide NumPy's overhead


def with_doubled_quotes(text: bytes, delimiter: str) -> bytes:
    r"""Spark and R write \" for a quote inside a cell. A row is read so only where RFC 4180 cannot read it."""

    def doubled(rows: re.Match[bytes]) -> bytes:
        return _ESCAPE.sub(lambda escape: escape[1] or b'""', rows[0]) if rows["escaped"] else rows[0]

    return _rows(delimiter).sub(doubled, text) if ESCAPED_QUOTE in text else text


@cache
def _rows(delimiter: str) -> re.Pattern[bytes]:
    mark = re.escape(delimiter.encode())

    def row(quoted: bytes) -> bytes:
        cell = rb'(?:%b|[^"%b\r\n]*+)' % (quoted, mark)
        return rb"%b(?:%b%b)*+(?:\r\n?|\n|\Z)" % (cell, mark, cell)

    escaped = row(rb'"(?:[^"\\]++|\\.)*+"')
    return re.compile(rb"(?:%b)++|(?P<escaped>%b)|[^\r\n]++" % (row(QUOTED_CELL), escaped), re.DOTALL)


def cells_over_lines(text: Any, start: int, delimiter: str) -> Iterator[tuple[int, int, bool]]:
    """The start and stop of each quoted cell that holds a line break or has no end, and whether it ends as it should.

    A row begins at `start`.
    """
    mark = re.escape(delimiter.encode())
    others = rb'(?:[^"]++|(?<=[^%b\r\n])"|"(?:[^"\r\n]++|"")*+")*+' % mark
    pattern = re.compile(others + rb'(?P<cell>"(?:[^"]++|"")*+(?P<end>"(?=[%b\s]|\Z))?"?)' % mark)
    while found := pattern.match(text, start):
        yield found.start("cell"), (start := found.end()), bool(found["end"])


def row_start(content: Bytes, position: int, body: int, delimiter: str) -> int:
    """Of the first row after `position`. The rows begin at `body`, and a line break inside quotes ends none."""
    cut = max(next_line(content, position), body)
    while cut < len(content) and _is_quoted(content, cut, body, delimiter):
        cut = next_line(content, _REST_OF_CELL.match(content, cut).end())  # type: ignore[union-attr]
    return cut


def _is_quoted(content: Bytes, cut: int, body: int, delimiter: str) -> bool:
    """Whether the line that starts at `cut` continues a quoted cell. No cell is longer than `LINE_BYTES`.

    The quotes nearby tell. A run of an even number changes nothing. An odd run at the start of a cell opens a quoted
    cell or closes one. Anywhere else it closes one or is plain text, so no cell is open after it, whatever came before.
    """
    switches, stop, nearest = 0, cut, cut
    while (last := content.rfind(b'"', max(body, nearest - LINE_BYTES), stop)) >= 0:
        start = _line_start(content, last - _BLOCK_BYTES, body)
        text = np.frombuffer(
            with_doubled_quotes(bytes(content[start : next_line(content, last or 1)]), delimiter), "u1"
        )
        edges = np.flatnonzero(np.diff(text == _QUOTE, prepend=False, append=False))
        odd = edges[::2][(edges[1::2] - edges[::2]) % 2 == 1]
        starts_cell = np.isin(text[odd - 1], list(f"{delimiter}\r\n".encode())) | (odd == 0)
        if not starts_cell.all():
            return bool((switches + np.argmin(starts_cell[::-1])) % 2)
        stop, nearest, switches = start, (start + odd).min(initial=nearest), switches + len(odd)
    return bool(switches % 2)


def _line_start(content: Bytes, position: int, body: int) -> int:
    position = max(position, body)
    after_feed = max(content.rfind(b"\n", max(body, position - LINE_BYTES), position) + 1, body)
    return max(content.rfind(b"\r", after_feed, position) + 1, after_feed)
