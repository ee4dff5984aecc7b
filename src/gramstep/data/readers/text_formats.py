"""What the first lines of a text are: LIBSVM rows, a table, or Vowpal Wabbit's examples."""

import re
from collections.abc import Iterator
from itertools import islice, pairwise

from gramstep.core.errors import InputError, warn
from gramstep.data.readers.sources import Source
from gramstep.data.request import Request

FILLED_LINE = re.compile(rb"\S[^\r\n]*")
HEAD_BYTES = 1 << 20

_HEAD_LINES, _LINE_BYTES = 20, 1000  # enough to outvote a title or a bad row, at a bounded cost
_WEIGHT_BYTES = 1 << 16  # searched for label:weight, in Python
_LEAST_TIMES = 10  # fewer rows of LIBSVM text may look like times of day by chance
_LABEL_OR_COMMENT = re.compile(rb"([-+]?[\d.]+\s*)?(#|$)")
# Loose, so that a bad row gets the parser's message; but a table of labels and times, "1<tab>10:30<tab>x", must fail.
_LIBSVM_ROW = re.compile(
    rb"([^\s,;:]+[ \t]+|[\d,]+ +|[-+]?[\d.]+:[\d.]+[ \t]+)?(qid|\d+):[^\s;:,]*(\s*$|\s*#|\s+\w+:| )"
    rb"|[-+]?[\d,]+(\s+\d+:[-+]?\d[\d,]*){2,}\s*$"  # with decimal commas
)
_PAIR = re.compile(rb"(?<!\S)(?:qid|-?\d+):[^\s:;|]*(?!\S)")
_TIME = re.compile(rb"\d\d?:[0-5]\d(,.*)?")
_PLAIN_ROW = re.compile(rb"([-+]?\d*\.?\d*(e[-+]?\d+)?\s+)?((0|[1-9]\d*):[1-9]\d*(\s+|$))+(#.*)?")
_INDEX = re.compile(rb"(?<!\S)(\d+):")

_VOWPAL_ROW = re.compile(rb"(?:[-+]?[\d.][-+\d.e:,]*(?:\s+[-+\d.e:]+)*(?:\s+(?:'\S*\s+|[^\s|]*))?|'\S*\s*)?\|(.*)")
_VOWPAL_VALUE = re.compile(rb" (?!\d\d?:[0-5]\d\b)[^\s|:]+:[-+]?\.?\d[-+\d.e]*(?!\S)")
_VOWPAL_NAMES = re.compile(
    rb"[^|]*(?:(?<!\S)|\s\S+)\|(?:[^\s|]+(?: [^\s|]+)+|(?: [^\s|]+){3,})(?: \|\S*(?: [^\s|]+)+)*\s*"
)
VOWPAL_ADVICE = "Vowpal Wabbit's format is not read; save the examples as a table or as LIBSVM text"


def is_libsvm(source: Source, request: Request) -> bool:
    """Or else it is a table."""
    lines = list(islice(_lines(source), _HEAD_LINES))
    if request.header is None and _are_vowpal(lines):
        raise InputError(f"{source.name}: {VOWPAL_ADVICE}. If it is a table with bars, say so with --no-header")
    rows = list(filter(_LIBSVM_ROW.match, lines))
    if 2 * len(rows) < len(lines) or (lines[:1] != rows[:1] and _names_a_column(lines[0], request)):
        return False
    if not rows or not all(_TIME.fullmatch(pair) for row in rows for pair in _PAIR.findall(row)):
        return True
    names_columns = request.categorical or (request.model is None and (request.roles or request.drop))
    if request.header is not None or names_columns or not all(map(_PLAIN_ROW.fullmatch, lines)):
        return False
    if len(rows) >= _LEAST_TIMES:
        warn(f"{source.name} was read as LIBSVM text; if its pairs are times of day in a table, give --no-header")
    return True


def find_weighted_label(source: Source, zero_based: bool | None, width: int | None) -> tuple[int, bool] | None:
    """The position of a row whose first pair, where a label would be, is suspect, and whether it is surely no feature.

    It is suspect if it breaks the order of the indices and no other pair does. It is no feature if its index then also
    comes again or is beyond `width`, or if that is a 0 which none may have.
    """
    suspects = []
    for line in FILLED_LINE.finditer(source.content, source.text_start, _WEIGHT_BYTES):
        if not _INDEX.match(row := line[0].partition(b"#")[0]):
            continue
        first, *others = map(float, _INDEX.findall(row))
        if any(index >= following for index, following in pairwise(others)):
            return None
        is_impossible = first == 0 and zero_based is False
        if is_impossible or (others and first >= others[0]):
            suspects.append((line.start(), is_impossible or first in others or bool(width and first > width)))
    return max(suspects, key=lambda suspect: suspect[1], default=None)


def _lines(source: Source) -> Iterator[bytes]:
    """Those that could tell. A long one is cut after a whole token."""
    for match in FILLED_LINE.finditer(source.content, source.text_start, HEAD_BYTES):
        line = bytes(match[0])
        if not _LABEL_OR_COMMENT.match(line := line[:_LINE_BYTES].rsplit(None, len(line) > _LINE_BYTES)[0]):
            yield line


def _names_a_column(line: bytes, request: Request) -> bool:
    cells = (cell.strip('"') for cell in re.split(r"[\s,;|]", line.decode(errors="replace")))
    return any(cell in request.known_names and not cell.isdigit() for cell in cells)


def _are_vowpal(lines: list[bytes]) -> bool:
    """A table with bars and no header has neither name:value after a bar, nor a run of words after every bar."""
    if not lines or not all(rows := list(map(_VOWPAL_ROW.match, lines))):
        return False
    telling = [row and (_VOWPAL_VALUE.search(row[1]) or _VOWPAL_NAMES.fullmatch(row.string)) for row in rows]
    return 2 * sum(map(bool, telling)) >= len(lines)
