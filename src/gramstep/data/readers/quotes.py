"""Quotes in delimited text: those escaped by a backslash, cells that span lines, and where a row starts."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from gramstep.data.limits import LINE_BYTES
from gramstep.data.readers.sources import Bytes, next_line

ESCAPED_QUOTE = b'\\"'
QUOTED_CELL = rb'"(?:[^"]++|"")*+"'

_QUOTE = ord('"')
_REST_OF_CELL = re.compile(rb'(?:[^"]+|"")*+"?')
_LINE = re.compile(rb"[^\r\n]{1,%d}(\r\n?|\n)?|\r\n?|\n" % (LINE_BYTES + 1))
_BLOCK_BYTES = 1 << 16  # looked at in one go: enough to hide NumPy's overhead


def with_doubled_quotes(text: bytes, delimiter: str) -> bytes:
    r"""Spark and R write \" for a quote inside a cell. A row is read so only where RFC 4180 cannot read it."""

    if ESCAPED_QUOTE not in text:
        return text
    if len(text) > _BLOCK_BYTES and _surely_escapes(text, delimiter):
        return _doubled(text)
    return _patterns(delimiter).rows.sub(lambda rows: _doubled(rows[0]) if rows["escaped"] else rows[0], text)


def _doubled(text: bytes) -> bytes:
    return b"\\\\".join(part.replace(ESCAPED_QUOTE, b'""') for part in text.split(b"\\\\"))


def _surely_escapes(text: bytes, delimiter: str) -> bool:
    r"""Whether each line's first \" is inside quotes and cannot close them. Many times quicker than matching rows."""
    codes = np.frombuffer(text, np.uint8)
    quotes, ends = np.flatnonzero(codes == _QUOTE), np.flatnonzero((codes == ord("\n")) | (codes == ord("\r")))
    escapes = np.flatnonzero(codes[quotes - 1] == ord("\\"))
    lines = np.searchsorted(ends, quotes[escapes])
    is_first = np.diff(lines, prepend=-1) > 0
    before = escapes[is_first] - np.searchsorted(quotes, np.append(0, ends)[lines[is_first]])
    following = codes.take(quotes[escapes[is_first]] + 1, mode="clip")
    return bool((before % 2).all()) and not np.isin(following, list(f'{delimiter}"\r\n'.encode())).any()


class _Patterns(NamedTuple):
    """rows: a run of RFC 4180's rows, or of others with escapes, or else a line.

    row: one of either kind. unfinished: one that ends inside its quotes, or has a quote in an unquoted cell.
    """

    rows: re.Pattern[bytes]
    row: re.Pattern[bytes]
    unfinished: re.Pattern[bytes]


@cache
def _patterns(delimiter: str) -> _Patterns:
    mark = re.escape(delimiter.encode())

    def row(quoted: bytes, barred: bytes = b'"') -> bytes:
        cell = rb'(?:%b|(?!")[^%b%b\r\n]*+)' % (quoted, barred, mark)
        return rb"%b(?:%b%b)*+(?:\r\n?|\n|\Z)" % (cell, mark, cell)

    plain, escaped = row(QUOTED_CELL), row(rb'"(?:[^"\\]++|\\.)*+"')
    unfinished = row(rb'"(?:[^"\\]++|\\.|"")*+(?:"|\\?\Z)', barred=b"")
    texts = (
        rb"(?:%b)++|(?P<escaped>(?:(?!%b)%b)++)|[^\r\n]++" % (plain, plain, escaped),
        rb"%b|%b" % (plain, escaped),
        unfinished,
    )
    return _Patterns(*(re.compile(text, re.DOTALL) for text in texts))


def row_spans(content: Bytes, start: int, delimiter: str) -> Iterator[tuple[int, int]]:
    """Of each row from `start` on, or of each line where the quotes make none. Slow."""
    patterns = _patterns(delimiter)
    while found := _LINE.match(content, start):
        if b'"' in found[0]:
            span = content, start, start + LINE_BYTES + 1
            found = patterns.row.match(*span) or patterns.unfinished.match(*span) or found
        yield start, (start := found.end())


def doubtful_cells(text: memoryview, rows: int, width: int, delimiter: str) -> Iterator[tuple[int, int, bool]]:
    """The start and stop of each quoted cell that may have taken in other rows, and whether it ends as it should.

    It has no end, or a line break and either a bad end or as many delimiters as a row. Arrow found `rows`.
    """
    mark = re.escape(delimiter.encode())
    between = rb'(?:[^"%b]++|"")*+' % mark
    short = rb'"%b(?:%b%b){0,%d}+"(?=[%b\s]|\Z)' % (between, mark, between, max(width - 2, 0), mark)
    others = rb'(?:[^"]++|(?<=[^%b\r\n])"|%b|"(?:[^"\r\n]++|"")*+")*+' % (mark, short)
    pattern = re.compile(others + rb'(?P<cell>"(?:[^"]++|"")*+(?P<end>"(?=[%b\s]|\Z))?"?)' % mark)
    start = _first_doubt(text, rows, width, delimiter)
    while found := pattern.match(text, start):
        yield found.start("cell"), (start := found.end()), bool(found["end"])


def _first_doubt(text: memoryview, rows: int, width: int, delimiter: str) -> int:
    """Where to look from. If no line break, or no delimiter, lies inside a cell, only the last row can be at fault."""
    codes, tail = np.frombuffer(text, np.uint8), max(len(text) - _BLOCK_BYTES, 0)
    ending = bytes(text[tail:]).rstrip()
    for mark, expected in (("\n", rows - 1), (delimiter, rows * (width - 1))):
        last = tail + ending.rfind(ord(mark)) + 1
        blocks = (codes[at:last][:_BLOCK_BYTES] for at in range(0, last, _BLOCK_BYTES))
        if last > tail and sum(np.count_nonzero(block == ord(mark)) for block in blocks) == expected:
            return last
    return 0


def row_start(content: Bytes, position: int, body: int, delimiter: str) -> int:
    """Of the first row after `position`. The rows begin at `body`, and a line break inside quotes ends none."""
    cut = max(next_line(content, position), body)
    if body < cut < len(content) and _has_escapes_over_lines(content, cut, body, delimiter):
        return next(stop for _, stop in row_spans(content, body, delimiter) if stop >= cut)
    while cut < len(content) and _is_quoted(content, cut, body, delimiter):
        cut = next_line(content, _REST_OF_CELL.match(content, cut).end())  # type: ignore[union-attr]
    return cut


def _has_escapes_over_lines(content: Bytes, cut: int, body: int, delimiter: str) -> bool:
    """Near `cut`. Only a whole row shows whether its backslashes escape, so the quotes nearby then tell nothing."""
    near = bytes(content[_line_start(content, cut - _BLOCK_BYTES, body) : next_line(content, cut + _BLOCK_BYTES)])
    return ESCAPED_QUOTE in near and not all(map(_patterns(delimiter).row.fullmatch, near.splitlines()))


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
