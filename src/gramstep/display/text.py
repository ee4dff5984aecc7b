"""Users' text, made safe to show."""

from collections.abc import Sequence
from unicodedata import category, east_asian_width

_HIDDEN = ("Cc", "Cf", "Cs", "Zl", "Zp")


def printable(text: str) -> str:
    """Control characters as escapes, so that a name from a file cannot control the terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(ascii(letter)[1:-1] if category(letter) in _HIDDEN else letter for letter in text)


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
