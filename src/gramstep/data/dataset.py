"""From files of any format to what `fit` and `predict` take. Arrow is imported only for tables."""

from dataclasses import replace

from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError
from gramstep.core.protocols import Communicator
from gramstep.data.encoding.classes import agree_on_labels
from gramstep.data.readers.formats import TABLE, Format, detect_format
from gramstep.data.readers.sources import Paths, Source, partition_files
from gramstep.data.readers.unpacking import unpack_once
from gramstep.data.request import Dataset, Request


def read_dataset(
    paths: Paths, request: Request, comm: Communicator, *, width: int | None = None, reference_levels: bool = False
) -> Dataset:
    """Rows for training, or for the model that the request names, which has `width` coefficients."""
    sources = partition_files(paths, comm)
    unpack_once(sources, comm)
    found, name = _common_format(sources, request, comm)
    if found.kind == TABLE:
        from gramstep.data.roles import read_tables

        dataset = read_tables(sources, request, comm, width, reference_levels)
    else:
        _refuse_columns(request, f"{name} is {found.kind}")
        dataset = found.read(sources, request, comm, width)
    return replace(dataset, y=agree_on_labels(dataset.y, comm)) if request.classes else dataset


def _common_format(sources: list[Source], request: Request, comm: Communicator) -> tuple[Format, str]:
    """The format and name of a rank's first file. A later file of another kind fails when it is read."""
    with same_error_everywhere(comm):
        first = next(((found, source.name) for source in sources if (found := detect_format(source, request))), None)
    kinds = {found.kind: (found, name) for found, name in filter(None, comm.allgather(first))}
    if not kinds:
        raise InputError("the data has no rows")
    if len(kinds) > 1:
        clash = " but ".join(f"{name} is {found.kind}" for found, name in kinds.values())
        raise InputError(f"{clash}; give files of one kind")
    return kinds.popitem()[1]


def _refuse_columns(request: Request, what: str) -> None:
    if request.extra:
        raise InputError(f"the column {request.extra[0]!r} needs a table, but {what}")
    if request.model is None:
        for option in (
            "target",
            "weight",
            "exposure",
            "offset",
            "group",
            "categorical",
            "drop",
            "impute",
            "formula",
            "reference",
        ):
            if getattr(request, option):
                raise InputError(f"--{option} is for tables, but {what}; leave it out")
    elif request.model.formula or not all(column.is_number for column in request.model.columns):
        raise InputError(f"the model needs a table with named columns, but {what}")
