"""The command line. Each command has a file, and imports what is heavy only when it runs."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from threading import Event
from typing import Annotated

import typer

from gramstep import __version__
from gramstep.cli import compare, demo, doctor, evaluate, export, plan, predict, show, simulate, train
from gramstep.cli.terminal import plain_warnings, say
from gramstep.core.errors import GramstepError, wording_for_command_line

_GC_THRESHOLD = 1_000_000  # imports make many lasting objects, which the collector would keep scanning

app = typer.Typer(
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_ON_MODELS = (train.train, predict.predict, evaluate.evaluate, show.show, compare.compare, export.export)
for command in (*_ON_MODELS, plan.plan, simulate.simulate, doctor.doctor, demo.demo):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gramstep {__version__}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")


@app.callback()
def _gramstep(version: Annotated[bool, _VERSION] = False) -> None:
    """Fast generalized linear models on one core or a cluster.

    \b
    Example:
      gramstep train train.svm -o model.safetensors
      gramstep evaluate model.safetensors test.svm
    """


def _skip_teardown(succeeded: Event) -> None:
    """Freeing every module takes a tenth of a short command. MPI and torch need it, to end their connections."""
    if succeeded.is_set() and not {"mpi4py", "torch"} & sys.modules.keys():
        with suppress(OSError):  # the usual way out reports it
            sys.stdout.flush()
            os._exit(0)
    if "triton" not in sys.modules:  # its bindings would report what is left as leaks, at length
        gc.freeze()


def main(argv: Sequence[str] | None = None) -> None:
    succeeded = Event()
    if argv is None:  # the process is ours
        sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115  (the shell may have closed it)
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(_skip_teardown, succeeded)  # the first to be registered is the last to run
    try:
        with plain_warnings(), wording_for_command_line():
            app(argv, prog_name="gramstep")
    except SystemExit as ending:
        if not ending.code:
            succeeded.set()
        raise
    except GramstepError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{os.fsdecode(error.filename)}: {error.strerror}" if error.filename else str(error))
    except MemoryError as error:
        _fail(f"out of memory ({error}); use more ranks or a larger machine, or fewer features with --hash-bits")


def _fail(message: str) -> None:
    say(f"error: {message}")
    sys.exit(1)
