"""What `verbose` shows: a bar on a terminal or in a notebook, and elsewhere a line for each step."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gramstep.display.progress import SHOWN, can_draw, progress_bar


@contextmanager
def reporting(wanted: bool) -> Iterator[Callable[..., None] | None]:
    """The observer of a fit or a path."""
    if not (wanted and can_draw()):
        yield _print_step if wanted else None
        return
    with progress_bar(True, transient=False) as show:
        yield lambda record, done, *_: show(_line({name: record.get(name) for name in SHOWN}), done)


def _line(record: dict[str, Any]) -> str:
    return "  ".join(f"{key} {value:.6g}" for key, value in record.items() if value or (key, value) == ("fold", 0))


def _print_step(record: dict[str, Any], *_: object) -> None:
    print(_line(record), file=sys.stderr)
