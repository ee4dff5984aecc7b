"""`gramstep predict`"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from gramstep.cli import options
from gramstep.cli.terminal import emit, say
from gramstep.core.errors import InputError
from gramstep.core.files.atomic import replacing
from gramstep.display.text import printable

_ROWS_AT_ONCE = 1 << 16  # so that the text is never all in memory


def predict(
    model: options.Model,
    data: options.Data,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Write here instead of standard output.")
    ] = None,
    proba: Annotated[bool, Option("--proba", help="Give each class's probability instead of a label.")] = False,
    exposure: options.Exposure = None,
    offset: options.Offset = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
) -> None:
    """Print one prediction for each row.

    \b
    Example:
      gramstep predict model.safetensors new.csv -o predictions.csv
    """
    from gramstep.comm.launch import world

    if world().rank:
        return
    options.check_outputs([output], [model, *data])

    from gramstep.cli.scoring import load_with_data
    from gramstep.data.request import Request
    from gramstep.model.model import probabilities

    request = Request(
        exposure=exposure, offset=offset, header=header, decimal=decimal, encoding=encoding, labelled=False
    )
    fitted, rows = load_with_data(model, data, request)
    if proba:
        if fitted.classes is None or not fitted.family.logistic:
            raise InputError("--proba needs a model of --family logistic; leave it out")
        say(f"note: the columns are the classes {', '.join(map(_cell, fitted.classes.tolist()))}")
    predictions = (probabilities if proba else fitted.predictions)(fitted.encoded_margins(rows.X, rows.shift))
    if rows.exposure is not None:
        predictions = predictions * rows.exposure
    elif rows.schema.exposure:
        say(f"note: the data has no column {rows.schema.exposure!r}, so these are rates per unit of exposure")

    blocks = _blocks(predictions, None if proba else fitted.classes)
    if output is None:
        for block in blocks:
            emit(block)
    else:
        with replacing(output) as file:
            file.writelines(f"{block}\n".encode() for block in blocks)


def _blocks(predictions: Any, classes: Any) -> Iterator[str]:
    as_text = repr if classes is None else {label: _cell(label) for label in classes.tolist()}.__getitem__
    for start in range(0, len(predictions), _ROWS_AT_ONCE):
        rows = predictions[start : start + _ROWS_AT_ONCE].tolist()
        yield "\n".join(map(as_text, rows) if predictions.ndim == 1 else (",".join(map(repr, row)) for row in rows))


def _cell(label: Any) -> str:
    """A label as a CSV cell on one line, which a spreadsheet will not run as a formula."""
    if not isinstance(label, str):
        return str(label).removesuffix(".0")
    text = printable(label)
    if re.match(r"\s*[-+=@]", text) and not re.fullmatch(r"[-+]?[\d.]*", text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;]', text) else text
