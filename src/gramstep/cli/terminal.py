"""What the commands print. Results go to standard output, and everything else to standard error."""

import json
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from gramstep.cli.history import strict_json
from gramstep.display.text import aligned, printable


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
    emit(aligned(rows, [False, *[align_right] * (len(rows[0]) - 1)]))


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


@contextmanager
def plain_warnings() -> Iterator[None]:
    """A warning as one line, with no source location, and only once, though each chunk of a file may give it."""
    say_once = cache(say)
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = lambda message, *_: say_once(f"warning: {message}")
        yield
