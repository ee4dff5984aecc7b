"""A progress bar on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

ShowProgress = Callable[[str, float | None], None]
"""Takes a status and the fraction done."""

SHOWN = ("step", "fold", "alpha", "objective", "gap")  # of a record, beside the bar
_WIDTH = 20  # characters
_SECONDS_BETWEEN = 0.1  # in a notebook, where each update is a message to the browser


def can_draw() -> bool:
    return sys.stderr.isatty() or _in_notebook()


@contextmanager
def progress_bar(wanted: bool, *, transient: bool = True) -> Iterator[ShowProgress]:
    """It draws only on a terminal or in a notebook."""
    if not (wanted and can_draw()):
        yield lambda status, fraction: None
        return
    with _line_bar() if _in_notebook() else _terminal_bar(transient) as show:
        yield show


def _in_notebook() -> bool:
    if "IPython" not in sys.modules:  # a command need not pay for the import below
        return False
    from rich.console import Console

    return Console().is_jupyter


@contextmanager
def _terminal_bar(transient: bool) -> Iterator[ShowProgress]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(_WIDTH), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=transient, redirect_stdout=False) as progress:
        task = progress.add_task("", total=None)

        def show(status: str, fraction: float | None) -> None:
            progress.update(task, description=status, completed=fraction, total=None if fraction is None else 1.0)

        yield show


@contextmanager
def _line_bar() -> Iterator[ShowProgress]:
    """One line that is written over, which needs no widgets."""
    line, due = "", 0.0

    def show(status: str, fraction: float | None) -> None:
        nonlocal line, due
        line = f"\r{'━' * round(_WIDTH * (fraction or 0)):{_WIDTH}} {fraction or 0:4.0%} {status}".ljust(len(line))
        if time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN
            print(line, end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        print(line, file=sys.stderr, flush=True)
