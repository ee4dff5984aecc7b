"""What the commands print. Results go to standard output, and everything else to standard error."""

import json
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unicodedata import east_asian_width

from gramstep.cli.history import strict_json
from gramstep.display.text import printable


def say(message: str) -> None:
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def emit(text: str) -> None:
    """Print a result, even where the terminal's encoding lacks a letter of it."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def emit_json(document: dict[str, Any] | list[dict[str, Any]]) -> None:
    emit(json.dumps(strict_json(document)))


def emit_facts(facts: dict[str, Any]) -> None:
    emit_table([(name.replace("_", " "), figure(value)) for name, value in facts.items()], align_right=False)


def emit_table(rows: Sequence[Sequence[str]], *, align_right: bool = True) -> None:
    """The first column is aligned to the left, and the others as asked."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, at: int) -> str:
        gap = " " * (widths[at] - _width(cell))
        return gap + cell if at and align_right else cell + gap

    emit("\n".join("  ".join(padded(cell, at) for at, cell in enumerate(row)).rstrip() for row in cells))


def figure(value: Any) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.6g}"
    return str(value)


def _width(text: str) -> int:
    return len(text) + sum(east_asian_width(letter) in "WF" for letter in text)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """A warning as one line, with no source location."""
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = lambda message, *_: say(f"warning: {message}")
        yield
