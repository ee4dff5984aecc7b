"""A command that runs on several ranks at once."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from gramstep.cli.terminal import say
from gramstep.comm.launch import ending_job_on_failure
from gramstep.core.errors import GramstepError, Interrupted
from gramstep.core.protocols import Communicator


@contextmanager
def reporting_on_rank_zero(comm: Communicator) -> Iterator[None]:
    """Rank 0 alone reports errors, which all ranks share, and warnings: its own at once, and the others' at the end."""
    show, heard, failure = warnings.showwarning, list[str](), None

    def note(message: Warning | str, *details: Any) -> None:
        heard.append(str(message))
        if comm.rank == 0:
            show(message, *details)

    try:
        with warnings.catch_warnings(), ending_job_on_failure(comm):
            warnings.showwarning = note  # type: ignore[assignment]
            yield
    except (GramstepError, Interrupted) as error:
        failure = error
    first = {text: rank for rank, theirs in reversed(list(enumerate(comm.allgather(heard)))) for text in theirs}
    if comm.rank == 0:
        for text, rank in first.items():
            if rank:
                say(f"warning: rank {rank}: {text}")
        if failure:
            say(failure.message if isinstance(failure, Interrupted) else f"error: {failure}")
    if failure:
        comm.allgather(None)  # a launcher may kill rank 0 as soon as another rank has left
        raise typer.Exit(failure.status if isinstance(failure, Interrupted) else 1)
