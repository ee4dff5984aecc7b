"""A command that runs on several ranks at once."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from gramstep.cli.terminal import say
from gramstep.comm.launch import ending_job_on_failure
from gramstep.core.errors import GramstepError, Interrupted
from gramstep.core.protocols import Communicator


@contextmanager
def reporting_on_rank_zero(comm: Communicator) -> Iterator[None]:
    """Every rank meets the same warnings and the same errors in its input, so rank 0 alone reports them."""
    if comm.rank:
        warnings.simplefilter("ignore")
    try:
        with ending_job_on_failure(comm):
            yield
    except (GramstepError, Interrupted) as error:
        if comm.rank == 0:
            say(error.message if isinstance(error, Interrupted) else f"error: {error}")
        comm.allgather(None)  # a launcher may kill rank 0 as soon as another rank has left
        raise typer.Exit(error.status if isinstance(error, Interrupted) else 1) from None
