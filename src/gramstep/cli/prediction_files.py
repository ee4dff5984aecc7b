"""Predictions, and the columns that are kept beside them, as CSV or Parquet. They are written as they come."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

from gramstep.cli.terminal import emit, say
from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, warn
from gramstep.core.files.atomic import replacing
from gramstep.data.tallies import warn_of_count
from gramstep.display.text import printable

Chunks = Iterable[tuple[Array, Any]]
"""Predictions with a row for each row, and an Arrow table of the kept columns or None."""

_ROWS_AT_ONCE = 1 << 16  # as Python's strings, which are large
_PARQUET = (".parquet", ".pq")
_NOT_WRITTEN = (
    ".xlsx",
    ".xls",
    ".ods",
    ".json",
    ".npy",
    ".npz",
    ".feather",
    ".arrow",
    ".gz",
    ".bz2",
    ".xz",
    ".zst",
    ".zip",
)
_FORMULA, _NEEDS_QUOTES = r"^\s*[-+=@]", r'[",;\t\r\n]'
_NUMBER = r"^\s*[-+]?([\d.,]*|[\d.,]+[eE][-+]?\d+|inf)\s*$"


def write_predictions(chunks: Chunks, classes: Array | None, output: Path | None) -> None:
    """The classes are those that the predictions are, or that they have a column for."""
    if output is None:
        for block in _as_text(chunks, classes):
            emit("\n".join(map(printable, block.split("\n"))) if sys.stdout.isatty() else block)
        return
    if output.suffix.lower() in _NOT_WRITTEN:
        warn(f"{output} is written as plain CSV, whatever its name says; end the name in .csv or .parquet")
    with replacing(output) as file:
        if output.suffix.lower() in _PARQUET:
            _write_parquet(chunks, classes, file)
        else:
            file.writelines(f"{block}\n".encode() for block in _as_text(chunks, classes))


def _header(predictions: Array, kept: Any, classes: Array | None) -> list[str]:
    if predictions.ndim == 1:
        own = ["prediction"]
    elif classes is None:
        own = [f"prediction_{at + 1}" for at in range(predictions.shape[1])]
    else:
        own = [f"probability_{_label(label)}" for label in classes.tolist()]
    names = [] if kept is None else kept.column_names
    for name in set(names).intersection(own):
        raise InputError(f"--keep {name}: the predictions have that name; rename the column, or leave it out")
    return [*names, *own]


def _write_parquet(chunks: Chunks, classes: Array | None, file: BinaryIO) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    with ExitStack() as stack:
        writer = None
        for predictions, kept in chunks:
            own = predictions.reshape(len(predictions), -1).T
            table = pa.table([*(() if kept is None else kept.columns), *own], _header(predictions, kept, classes))
            writer = writer or stack.enter_context(parquet.ParquetWriter(file, table.schema))
            writer.write_table(table)


def _as_text(chunks: Chunks, classes: Array | None) -> Iterator[str]:
    labels = {} if classes is None else {label: _label_cell(label) for label in classes.tolist()}
    as_text: Any = labels.__getitem__ if labels else repr
    for number, (predictions, kept) in enumerate(chunks):
        if not number and kept is not None:
            yield ",".join(_cells(_header(predictions, kept, classes), "the header"))
        elif not number and labels and predictions.ndim == 2:
            say(f"note: the columns are the classes {', '.join(labels.values())}")
        for start in range(0, len(predictions), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            columns: list[Iterable[str]] = []
            if kept is not None:
                columns += [_cells(kept[name][some], f"column {name!r}") for name in kept.column_names]
            if predictions.ndim == 1:
                columns.append(map(as_text, predictions[some].tolist()))
            else:
                columns += [map(repr, own) for own in predictions[some].T.tolist()]
            yield "\n".join(columns[0] if len(columns) == 1 else map(",".join, zip(*columns, strict=True)))


def _cells(values: Any, subject: str) -> list[str]:
    """As CSV cells that read back as they were, unless a spreadsheet would run one as a formula."""
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        text = (pa.array(values) if isinstance(values, list) else values).cast(pa.large_string()).fill_null("")
    except pa.ArrowException:
        raise InputError(
            f"{subject} holds {values.type}, which CSV cannot; write Parquet, with -o FILE.parquet"
        ) from None
    cells, formulas = text.to_numpy(zero_copy_only=False).tolist(), 0
    for at in pc.indices_nonzero(pc.match_substring_regex(text, f"{_FORMULA}|{_NEEDS_QUOTES}")).to_pylist():
        is_formula = bool(re.match(_FORMULA, cells[at])) and not re.match(_NUMBER, cells[at])
        cells[at], formulas = _quoted("'" * is_formula + cells[at]), formulas + is_formula
    advice = "Parquet keeps them as they are"
    warn_of_count(
        formulas, lambda count: f"{subject}: {count:,} cell(s) that look like formulas got a leading '; {advice}"
    )
    return cells


def _label(label: Any) -> str:
    return label if isinstance(label, str) else str(label).removesuffix(".0")


def _label_cell(label: Any) -> str:
    """On one line, and not as a formula."""
    text = printable(_label(label))
    is_formula = isinstance(label, str) and re.match(_FORMULA, text) and not re.fullmatch(r"[-+]?[\d.]*", text)
    return _quoted("'" + text if is_formula else text)


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if re.search(_NEEDS_QUOTES, text) else text
