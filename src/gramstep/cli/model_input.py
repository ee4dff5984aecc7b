"""A stored model's rows from files, encoded as in training: all at once, or a chunk at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gramstep.cli.terminal import say
from gramstep.comm.single import Single
from gramstep.core.errors import InputError, warn
from gramstep.data.dataset import read_chunks, read_dataset
from gramstep.data.levels import listing
from gramstep.data.readers.pieces import CHUNK_ROWS
from gramstep.data.request import Dataset, Request
from gramstep.data.schema import Schema
from gramstep.model.file import load
from gramstep.model.model import Model
from gramstep.objective.links import LOG


def load_with_data(model_path: Path, paths: Sequence[str], asked: Request) -> tuple[Model, Dataset]:
    request = _for_model(model := load(model_path), asked)
    data = read_dataset(paths, request, Single(), width=model.width)
    _check_roles(model, asked, data)
    return model, data


def in_chunks(
    model: Model, paths: Sequence[str], asked: Request, keep: tuple[str, ...] = ()
) -> Iterator[tuple[Dataset, Any]]:
    """Each has rows, and comes with an Arrow table of the columns to `keep`, or None."""
    request = _for_model(model, asked)
    reading, kept_columns, first = replace(request, extra=(*request.extra, *keep)), None, None
    if keep:
        from gramstep.data.kept import KeptColumns

        kept_columns = KeptColumns(reading)
    for chunk in read_chunks(paths, reading, Single(), rows=CHUNK_ROWS):
        kept = kept_columns.read(chunk.sources) if kept_columns else None
        drop = _not_features(model, kept_columns.header, kept) if kept_columns else ()
        data = chunk.dataset(replace(request, drop=drop), width=model.width)
        if not data.X.shape[0]:
            continue
        present = {request.weight: data.weight is not None} | {request.exposure: data.exposure is not None}
        if first is None:
            first = present
            _check_roles(model, asked, data)
        for column, _ in present.items() - first.items():
            raise InputError(f"only some of the files have the column {column!r}; give it to all of them, or to none")
        if kept is not None and len(kept) != data.X.shape[0]:
            raise InputError("cannot tell whether the first row names the columns; give --header or --no-header")
        yield data, kept


def _not_features(model: Model, header: tuple[str, ...], kept: Any) -> tuple[str, ...]:
    """A model that was fitted on an array takes columns by position, and the kept ones may be just those too many."""
    others = [name for name in header if name and name not in kept.column_names]
    if model.schema and (model.schema.columns or model.schema.formula):
        return ()
    if len(others) != model.width or header[0] == "1":
        return ()
    warn(f"the model has no column names, so it takes those that are not kept, in order: {listing(others)}")
    return tuple(kept.column_names)


def _for_model(model: Model, asked: Request) -> Request:
    if asked.exposure and model.family.link is not LOG:
        raise InputError("--exposure needs a model with a log link, which this one is not")
    return asked.for_model(model.schema or Schema(), classes=model.classes is not None)


def _check_roles(model: Model, asked: Request, data: Dataset) -> None:
    named = {"--weight": asked.weight, "--exposure": asked.exposure, "--offset": asked.offset}
    for (flag, column), found in zip(named.items(), (data.weight, data.exposure, data.shift), strict=True):
        if column and found is None:
            raise InputError(f"{flag} {column}: the data has no such column")
    _warn_of_other_roles(model, _for_model(model, asked))


def _warn_of_other_roles(model: Model, request: Request) -> None:
    """Where the rows lack an offset or weights that the fit had, or have one offset more."""
    schema = model.schema or Schema()
    if model.expects_offset and not (request.exposure or request.offset):
        remedy = "name its column with --offset"
        remedy += ", or with --exposure if it was an exposure" * (model.family.link is LOG)
        say(f"warning: the model was fitted with an offset, and these results have none; {remedy}")
    if schema.exposure or schema.offset or (model.had_offset and not model.expects_offset):
        for role in ("exposure", "offset"):
            if getattr(request, role) and not getattr(schema, role):
                say(f"warning: --{role} is added to the model's own offset, which is taken from the data already")
    if request.labelled and not request.weight and model.had_weights:
        say("warning: the model was fitted with weights, and these results have none; name their column with --weight")
