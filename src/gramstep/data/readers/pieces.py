"""A file as a run of pieces, each a `Source` that the file's own reader takes, in memory that does not grow."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramstep.data.limits import LINE_BYTES
from gramstep.data.readers.formats import CSV, LIBSVM, TABLE, Format, detect_format
from gramstep.data.readers.sources import Bytes, Source, Stream, next_line
from gramstep.data.request import Request

if TYPE_CHECKING:
    from gramstep.data.table import Table

CHUNK_ROWS = 200_000  # enough to hide what is done once for a chunk
CHUNK_BYTES = 1 << 25  # ends a chunk of long rows sooner
_BLOCK_BYTES = 1 << 20  # read at a time, and counted while it is in the cache
_HEAD_BYTES, _HEAD_LINES = 1 << 20, 256  # at least both: more than a format or a layout is told from
_BATCH = Format(TABLE, "pieces:read_batch")


class Piece(NamedTuple):
    source: Source
    rows: int
    size: int


@dataclass
class Excerpt(Source):
    """Its `content` is the file's head and then some later rows, so every excerpt shows the same layout."""

    head_bytes: int = 0
    lines_left_out: int = 0

    def line_at(self, position: int) -> int:
        return super().line_at(position) + self.lines_left_out * (position >= self.head_bytes)

    def release(self) -> None:
        """The bytes cannot be read again."""


@dataclass
class Batch(Source):
    table: Any = None


def read_batch(source: Batch, request: Request) -> "Table":
    return _rows_of(source.table, *source.share(len(source.table)))


def next_run(pieces: Iterator[Piece], rows: int) -> list[Piece]:
    """Enough pieces for a chunk: one of a long file, or many short files."""
    run, size = [], 0
    while rows > 0 and size < CHUNK_BYTES and (piece := next(pieces, None)):
        run.append(piece)
        rows, size = rows - piece.rows, size + piece.size
    return run


def pieces_of(source: Source, request: Request, rows: int) -> Iterator[Piece]:
    with source.opened() as stream:
        head = _as(Excerpt, source)
        head.content = stream.peek(_HEAD_BYTES)
        if not head.content.startswith((b"PAR1", b"\x93NUMPY", b"PK\x03\x04")) and b"\0" not in head.content:
            yield from _excerpts(source, stream, request, rows)
            return
        if not os.path.isfile(source.path):
            source.content = source._read_all(stream)
    found = detect_format(source, request)
    if found and found.splitter:
        for table in found.split(source, request, rows):
            yield Piece(_as(Batch, source, format=_BATCH, table=table), len(table), table.cells.nbytes)
    elif found:
        yield Piece(source, rows, len(source.content))


def _excerpts(source: Source, stream: Stream, request: Request, rows: int) -> Iterator[Piece]:
    head = _as(Excerpt, source)
    head.content = stream.peek(size := _HEAD_BYTES)
    while len(head.content) == size <= LINE_BYTES and _count_lines(head.content) <= _HEAD_LINES:
        head.content = stream.peek(size := 2 * size)
    if not (found := detect_format(head, request) or (len(head.content) == size and LIBSVM)):
        return
    row_after: Callable[..., int] = lambda text, position, body: next_line(text, position)  # noqa: E731
    if found is CSV:
        from gramstep.data.readers.layout import delimiter_of
        from gramstep.data.readers.quotes import row_start

        row_after = partial(row_start, delimiter=delimiter_of(head))
    top = head.content
    if len(top) == size:
        top = top[: row_after(top, size * 3 // 4, body=head.text_start)]
    at, lines, top_lines = 0, 0, _count_lines(top)
    while True:
        before = top[:at]
        text, count = _take_rows(stream, before, rows + (at == 0), row_after)
        if len(text) == len(before):
            return
        start, stop = len(before), len(text)
        text += top[stop:]
        excerpt = _as(Excerpt, source, format=found, head_bytes=len(top), lines_left_out=max(lines - top_lines, 0))
        excerpt.content = text
        # A share runs from the first row after one position to the first row after another.
        excerpt.start, excerpt.stop = Fraction(max(start - 1, 0), len(text)), Fraction(stop - 1, len(text))
        yield Piece(excerpt, count - (at == 0), stop - start)
        at, lines = at + stop - start, lines + count


def _take_rows(stream: Stream, before: bytes, lines: int, row_after: Callable[..., int]) -> tuple[bytearray, int]:
    """`before` and then the stream's next lines, as far as the end of a row, and how many they are."""
    text, count = bytearray(before), 0
    while len(text) - len(before) < CHUNK_BYTES and (block := stream.read(_BLOCK_BYTES)):
        position, count = len(text), count + (added := _count_lines(block))
        count -= text.endswith(b"\r") and block.startswith(b"\n")
        text += block
        if count >= lines:
            position += int(np.flatnonzero(_line_ends(block))[added - 1 - (count - lines)])
            break
    else:
        position = len(text) - 1
    if len(text) == len(before):
        return text, 0
    counted = len(text)
    while (cut := row_after(text, max(position, 1), body=len(before))) == len(text):
        if not (block := stream.read(max(len(text) - position, _BLOCK_BYTES))):
            break
        text += block
    count += _count_lines(text[position:cut]) - _count_lines(text[position:counted])
    stream.unread(bytes(text[cut:]))
    del text[cut:]
    return text, count


def _line_ends(text: Bytes) -> Any:
    codes = np.frombuffer(text, np.uint8)
    ends = codes == ord("\n")
    if text.find(b"\r") >= 0:
        ends |= (codes == ord("\r")) & ~np.append(ends[1:], False)
    return ends


def _count_lines(text: Bytes) -> int:
    return int(np.count_nonzero(_line_ends(text)))


def _rows_of(table: "Table", low: int, high: int) -> "Table":
    place = table.place
    return replace(table, cells=table.cells.slice(low, high - low), place=lambda row: place(low + row))


def _as(kind: Any, source: Source, **changes: Any) -> Any:
    return kind(**{name: getattr(source, name) for name in source.__dataclass_fields__} | changes)
