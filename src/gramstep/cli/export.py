"""`gramstep export`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gramstep.cli import options
from gramstep.core.errors import InputError


def export(
    model: options.Model,
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="The file to write.", show_default=False)] = None,
    output: Annotated[Path | None, Option("-o", "--output", metavar="FILE", help="The same, as an option.")] = None,
    format: Annotated[
        str | None, Option(metavar="NAME", help="onnx, liblinear or csv, if the file's suffix does not say.")
    ] = None,
) -> None:
    """Write a model for another program: ONNX, LIBLINEAR or a CSV table.

    \b
    Example:
      gramstep export model.safetensors -o model.onnx
    """
    from gramstep.comm.launch import world

    if world().rank:
        return
    if not (path := file or output) or (file and output):
        raise InputError("name one file to write, as in: gramstep export MODEL -o model.onnx")
    options.check_outputs([path], [model])

    from gramstep.model.export import export
    from gramstep.model.file import load

    export(load(model), path, format)
