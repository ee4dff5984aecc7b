"""Arguments that several commands take."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gramstep.core.errors import InputError
from gramstep.core.files.atomic import check_writable

_MOST_RANKS = 1 << 20  # the planner tries every divisor, and the simulator starts a thread for each
MACHINES = "ethernet, cpu-cluster, gpu-cluster, upmem or a TOML file"

Model = Annotated[Path, Argument(metavar="MODEL", help="A model file.", show_default=False)]
_DATA_HELP = "Files or folders of LIBSVM text, CSV, TSV, Parquet, Arrow, .npy or .npz; - is standard input."
Data = Annotated[list[str], Argument(metavar="DATA", help=_DATA_HELP, show_default=False)]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Header = Annotated[
    bool | None, Option("--header/--no-header", help="Whether the first row names the columns, if that is unclear.")
]
Decimal = Annotated[str | None, Option(metavar="MARK", help="The decimal mark, . or , if that is unclear.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="Of text files, such as cp1250, if that is unclear.")]
Target = Annotated[str | None, Option(metavar="COL", help="The column to predict: a name, or a position from 1.")]
Weight = Annotated[str | None, Option(metavar="COL", help="A column of sample weights.")]
Offset = Annotated[str | None, Option(metavar="COL", help="A column that is added to the margin.")]
Exposure = Annotated[str | None, Option(metavar="COL", help="A column that the mean is proportional to.")]
Categorical = Annotated[list[str] | None, Option(metavar="COLS", help="Columns of codes, as a,b,c.")]
Drop = Annotated[list[str] | None, Option(metavar="COLS", help="Columns to leave out, as a,b,c.")]
HashBits = Annotated[int | None, Option(metavar="N", help="Hash categories or indices into 2^N.")]
Precision = Annotated[str, Option(metavar="NAME", help="fp64, fp32, bf16, bf16-wire, fp16.")]


def columns(lists: list[str] | None) -> tuple[str, ...]:
    return tuple(name.strip() for names in lists or () for name in names.split(",") if name.strip())


def check_ranks(flag: str, count: int) -> None:
    if not 1 <= count <= _MOST_RANKS:
        raise InputError(f"{flag} must be from 1 to {_MOST_RANKS:,}, not {count:,}")


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[str | Path | None]) -> None:
    """Before any work: each output can be written, and would overwrite neither an input nor another output."""
    taken = {os.path.realpath(path) for path in inputs if path and os.path.isfile(path)}
    for path in filter(None, outputs):
        check_writable(path)
        if os.path.realpath(path) in taken:
            raise InputError(f"cannot write {path}: this command also reads or writes that file; give another name")
        taken.add(os.path.realpath(path))
