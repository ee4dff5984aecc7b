"""`gramstep predict`"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gramstep.cli import arrow, options
from gramstep.cli.terminal import say
from gramstep.core.errors import InputError

if TYPE_CHECKING:
    from gramstep.data.request import Request
    from gramstep.model.model import Model


def predict(
    model: options.Model,
    data: options.Data,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="FILE", help="Write here instead; as Parquet if it ends in .parquet."),
    ] = None,
    proba: Annotated[bool, Option("--proba", help="Give each class's probability instead of a label.")] = False,
    keep: Annotated[
        list[str] | None, Option(metavar="COLS", help="Columns to copy, as a,b,c. The output then has a header.")
    ] = None,
    exposure: options.Exposure = None,
    offset: options.Offset = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
) -> None:
    """Print one prediction for each row.

    \b
    Examples:
      gramstep predict model.safetensors new.csv -o predictions.csv
      gramstep predict model.safetensors new.csv --keep id -o predictions.parquet
    """
    from gramstep.comm.launch import world

    if world().rank:
        return
    options.check_outputs([output], [model, *data])

    from gramstep.cli.prediction_files import write_predictions
    from gramstep.data.readers.folders import note_on_order
    from gramstep.data.request import Request
    from gramstep.data.tallies import summing_warnings
    from gramstep.model.file import load

    request = Request(
        exposure=exposure, offset=offset, header=header, decimal=decimal, encoding=encoding, labelled=False
    )
    fitted, kept = load(model), tuple(dict.fromkeys(options.columns(keep)))
    if fitted.schema:
        arrow.start_without_pandas()
    if keep and not kept:
        raise InputError("--keep needs the names of columns, as a,b,c")
    if proba and (fitted.classes is None or not fitted.family.logistic):
        raise InputError("--proba needs a model of --family logistic; leave it out")
    if note := note_on_order(data):
        say(f"note: {note}")
    with summing_warnings():
        write_predictions(_predictions(fitted, data, request, kept, proba), fitted.classes, output)


def _predictions(
    model: "Model", paths: list[str], request: "Request", keep: tuple[str, ...], proba: bool
) -> Iterator[tuple[Any, Any]]:
    """For each chunk, with its kept columns."""
    from gramstep.cli.model_input import in_chunks
    from gramstep.model.model import probabilities

    for number, (rows, kept) in enumerate(in_chunks(model, paths, request, keep)):
        margins = model.encoded_margins(rows.X, rows.shift, among_many=True)
        predictions = probabilities(margins) if proba else model.predictions(margins)
        if rows.exposure is not None:
            predictions = (predictions.T * rows.exposure).T
        elif rows.schema.exposure and not number:
            say(f"note: the data has no column {rows.schema.exposure!r}, so these are rates per unit of exposure")
        yield predictions, kept
