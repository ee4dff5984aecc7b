"""Users' text, made safe to show."""

import re
from collections.abc import Sequence
from unicodedata import category, east_asian_width

_HIDDEN = ("Cc", "Cf", "Cs", "Zl", "Zp")
_SHORT_NUMBER = re.compile(r"(?!.{16})-?(0|[1-9]\d*)(\.\d*[1-9])?")  # a spreadsheet keeps 15 digits
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?)"
)
_NOT_TEXT = re.compile(
    r"[\t\r].*|\s*[-+=@'\uff0b\uff0d\uff1d\uff20].*"  # formulas, also in full-width signs
    r"|\s*[$.]?\d[-+\d.,:/%e ]*"  # 007, 1e5, 1-5, 12:30
    rf"|(\d+[-/ ]?)?{_MONTH}[-/ ]?\d+|\d+[-/ ]?{_MONTH}",
    re.IGNORECASE | re.DOTALL,
)


def printable(text: str) -> str:
    """Control characters as escapes, so that a name from a file cannot control the terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(ascii(letter)[1:-1] if category(letter) in _HIDDEN else letter for letter in text)


def spreadsheet_text(text: str) -> str:
    """With an apostrophe first, if a spreadsheet would run it as a formula or turn it into another number or a date.

    Text that starts with one gets another, so that taking one away always gives the text back.
    """
    return f"'{text}" if _NOT_TEXT.fullmatch(text) and not _SHORT_NUMBER.fullmatch(text) else text


def aligned(rows: Sequence[Sequence[str]], to_the_right: Sequence[bool]) -> str:
    """A table in which each column is aligned as asked."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, at: int) -> str:
        gap = " " * (widths[at] - _width(cell))
        return gap + cell if to_the_right[at] else cell + gap

    return "\n".join("  ".join(padded(cell, at) for at, cell in enumerate(row)).rstrip() for row in cells)


def _width(text: str) -> int:
    return len(text) if text.isascii() else len(text) + sum(east_asian_width(letter) in "WF" for letter in text)
