"""What the commands print. Results go to standard output, and everything else to standard error."""

import json
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unicodedata import category, east_asian_width

from gramstep.cli.history import strict_json

_HIDDEN = ("Cc", "Cf", "Cs", "Zl", "Zp")

ShowProgress = Callable[[str, float | None], None]
"""Takes a status and the fraction done."""


def printable(text: str) -> str:
    """Control characters as escapes, so that a name from a file cannot control the terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(ascii(letter)[1:-1] if category(letter) in _HIDDEN else letter for letter in text)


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


@contextmanager
def progress_bar(wanted: bool) -> Iterator[ShowProgress]:
    """It draws only on a terminal."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda status, fraction: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("", total=None)

        def show(status: str, fraction: float | None) -> None:
            progress.update(task, description=status, completed=fraction, total=None if fraction is None else 1.0)

        yield show
