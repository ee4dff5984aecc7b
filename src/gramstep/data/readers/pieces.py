"""A file as a run of pieces, each a `Source` that the file's own reader takes, in memory that does not grow."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramstep.core.errors import InputError
from gramstep.data.limits import LINE_BYTES
from gramstep.data.readers.folders import without_partition
from gramstep.data.readers.formats import CSV, LIBSVM, TABLE, Format, detect_format
from gramstep.data.readers.sources import Bytes, Source, is_binary, next_line
from gramstep.data.readers.streams import ByteStream
from gramstep.data.request import Request

if TYPE_CHECKING:
    from gramstep.data.table import Table

CHUNK_ROWS = 200_000  # enough to hide what is done once for a chunk
CHUNK_BYTES = 1 << 25  # ends a chunk of long rows sooner
_BLOCK_BYTES = 1 << 20  # read at a time, and counted while it is in the cache
_HEAD_BYTES, _HEAD_LINES = 1 << 20, 256  # at least both: more than a format or a layout is told from
_COMMENTS = re.compile(rb"(?:[ \t]*(?:#[^\r\n]*)?[\r\n])++")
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
class _Stored(Source):
    """A binary file that lies unpacked on a disk, perhaps as a copy, and so may be of any size."""

    title: str = ""

    @property
    def name(self) -> str:
        return self.title

    def check_size(self, size: int) -> None:
        """It is never held whole."""


class _LongRowError(Exception):
    """Holds a line of the row, counted within its piece."""


@dataclass
class Batch(Source):
    table: Any = None


def read_batch(source: Batch, request: Request) -> "Table":
    return _rows_of(source.table, *source.share(len(source.table)))


def most_bytes(rows: int) -> int:
    """Of a chunk of so many rows. Whoever asks for more than usual gets more."""
    return CHUNK_BYTES * max(rows, CHUNK_ROWS) // CHUNK_ROWS


def next_run(pieces: Iterator[Piece], rows: int) -> list[Piece]:
    """Enough pieces for a chunk: one of a long file, or many short files."""
    run, room = [], most_bytes(rows)
    while rows > 0 and room > 0 and (piece := next(pieces, None)):
        run.append(piece)
        rows, room = rows - piece.rows, room - piece.size
    return run


def pieces_of(source: Source, request: Request, rows: int) -> Iterator[Piece]:
    request = without_partition(request.resolved(source.first_header), source.partition)
    with source.opened() as stream, ExitStack() as stack:
        if not is_binary(stream):
            yield from _excerpts(source, stream, request, rows)
            return
        stored = _as(_Stored, source, title=source.name)
        if not stream.plain_file:  # these formats are not read from start to end
            stored.path = os.path.join(stack.enter_context(TemporaryDirectory(prefix="gramstep-")), "unpacked")
            with open(stored.path, "wb") as file:
                shutil.copyfileobj(stream, file, _BLOCK_BYTES)
        stack.callback(stored.release)
        found = detect_format(stored, request)
        assert found
        for part in found.split(stored, request, rows):
            if found.kind == TABLE:
                source.first_header[:] = source.first_header or part.header
                yield Piece(_as(Batch, source, format=_BATCH, table=part), len(part), part.cells.nbytes)
            else:
                yield Piece(excerpt_of(source, part[1], format=found), part[0], len(part[1]))


def excerpt_of(source: Source, content: Bytes, **changes: Any) -> Excerpt:
    excerpt = _as(Excerpt, source, **changes)
    excerpt.content = content
    return excerpt


def _excerpts(source: Source, stream: ByteStream, request: Request, rows: int) -> Iterator[Piece]:
    top = stream.peek(size := _HEAD_BYTES)
    while len(top) == size <= LINE_BYTES and _count_lines(top) <= _HEAD_LINES:
        top = stream.peek(size := 2 * size)
    head = excerpt_of(source, top[: max(top.rfind(b"\n"), top.rfind(b"\r")) + 1 or size] if len(top) == size else top)
    if not (found := detect_format(head, request) or (len(top) == size and LIBSVM)):
        return
    if len(top) < size and (count := _count_lines(top)) < rows:  # one of many small files needs no second look
        head.format = found
        yield Piece(head, count + (not top.endswith((b"\n", b"\r"))), len(top))
        return
    row_after, body = _row_finder(head, found, request)
    if len(top) == size:
        top = top[: row_after(top, size * 3 // 4, body=body)]
    at, lines, top_lines, preamble = 0, 0, _count_lines(top), _count_lines(top[:body])
    while True:
        before = top[:at]
        try:
            text, count = _take_rows(stream, before, rows + preamble, partial(row_after, body=max(len(before), body)))
        except _LongRowError as error:
            raise InputError(
                f"{source.name}, line {lines + error.args[0]}: the row is over the limit of {LINE_BYTES >> 20} MiB; "
                "is a quote left open here or above?"
            ) from None
        if len(text) == len(before):
            return
        start, stop = len(before), len(text)
        text += top[stop:]
        excerpt = excerpt_of(source, text, format=found, head_bytes=len(top), lines_left_out=max(lines - top_lines, 0))
        # A share runs from the first row after one position to the first row after another.
        excerpt.start = Fraction(max(start - 1, 0), len(text))
        excerpt.stop = Fraction(stop - (stop < len(text)), len(text))
        excerpt.holds_end = not stream.peek(1)
        yield Piece(excerpt, count - preamble, stop - start)
        at, lines, preamble = at + stop - start, lines + count, 0


def _row_finder(head: Source, found: Format, request: Request) -> tuple[Callable[..., int], int]:
    """What finds the start of the row after a position, and where the first row starts."""
    if found is not CSV:
        comments = _COMMENTS.match(head.content, head.text_start)
        return lambda text, position, body: next_line(text, position), comments.end() if comments else 0

    from gramstep.data.readers.layout import find_layout
    from gramstep.data.readers.quotes import row_start

    layout = find_layout(head, request)

    def row_after(text: Bytes, position: int, body: int) -> int:
        cut = row_start(text, position, body, layout.delimiter)
        if cut - position > LINE_BYTES:
            raise _LongRowError(1 + _count_lines(text[body:position]))
        return cut

    return row_after, layout.body_start


def _take_rows(
    stream: ByteStream, before: bytes, lines: int, row_after: Callable[[Bytes, int], int]
) -> tuple[bytearray, int]:
    """`before` and then the stream's next lines, as far as the end of a row, and how many they are."""
    text, count = bytearray(before), 0
    while len(text) - len(before) < most_bytes(lines) and (block := stream.read(_BLOCK_BYTES)):
        if block.endswith(b"\r") and stream.peek(1) == b"\n":
            block += stream.read(1)
        position, count = len(text), count + (added := _count_lines(block))
        text += block
        if count >= lines:
            position += int(np.flatnonzero(_line_ends(block))[added - 1 - (count - lines)])
            break
    else:
        position = len(text) - 1
    if len(text) == len(before):
        return text, 0
    counted = len(text)
    while (cut := row_after(text, max(position, 1))) == len(text):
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
    return kind(**{name: getattr(source, name) for name in Source.__dataclass_fields__} | changes)
