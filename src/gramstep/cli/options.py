"""Arguments that several commands take."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from gramstep.core.errors import InputError
from gramstep.core.files.atomic import check_writable

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.", show_default=False)]
Data = Annotated[
    list[str],
    typer.Argument(
        metavar="DATA",
        help="Files or folders of LIBSVM text, CSV, TSV, Parquet, .npy or .npz; - is standard input.",
        show_default=False,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Header = Annotated[
    bool | None,
    typer.Option("--header/--no-header", help="Whether the first row names the columns, if that is unclear."),
]
Decimal = Annotated[str | None, typer.Option(metavar="MARK", help="The decimal mark, . or , if that is unclear.")]
Target = Annotated[str | None, typer.Option(metavar="COL", help="The column to predict: a name, or a position from 1.")]
Exposure = Annotated[str | None, typer.Option(metavar="COL", help="A column that the mean is proportional to.")]
Categorical = Annotated[list[str] | None, typer.Option(metavar="COLS", help="Columns of codes, as a,b,c.")]
Drop = Annotated[list[str] | None, typer.Option(metavar="COLS", help="Columns to leave out, as a,b,c.")]
HashBits = Annotated[int | None, typer.Option(metavar="N", help="Hash categories or indices into 2^N.")]


def columns(lists: list[str] | None) -> tuple[str, ...]:
    return tuple(name.strip() for names in lists or () for name in names.split(",") if name.strip())


def check_ranks(flag: str, count: int) -> None:
    if not 1 <= count <= 1 << 20:
        raise InputError(f"{flag} must be from 1 to {1 << 20:,}, not {count:,}")


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[str | Path | None]) -> None:
    """Before any work: each output can be written, and would overwrite neither an input nor another output."""
    taken = {os.path.realpath(path) for path in inputs if path and os.path.isfile(path)}
    for path in filter(None, outputs):
        check_writable(path)
        if os.path.realpath(path) in taken:
            raise InputError(f"cannot write {path}: this command also reads or writes that file; give another name")
        taken.add(os.path.realpath(path))
