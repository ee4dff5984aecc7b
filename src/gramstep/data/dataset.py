"""From files of any format to what `fit` and `predict` take. Arrow is imported only for tables."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError
from gramstep.core.protocols import Communicator
from gramstep.data.encoding.classes import agree_on_labels
from gramstep.data.readers.formats import TABLE, Format, detect_format
from gramstep.data.readers.pieces import CHUNK_ROWS, next_run, pieces_of
from gramstep.data.readers.sources import Paths, Source, find_sources, partition_files, share_of
from gramstep.data.readers.unpacking import unpack_once
from gramstep.data.request import Dataset, Request


def read_dataset(
    paths: Paths, request: Request, comm: Communicator, *, width: int | None = None, reference_levels: bool = False
) -> Dataset:
    """Rows for training, or for the model that the request names, which has `width` coefficients."""
    sources = partition_files(paths, comm, request.encoding)
    unpack_once(sources, comm)
    return _read(sources, request, comm, width, reference_levels)


@dataclass(frozen=True)
class Chunk:
    """This rank's share of a run of rows, not yet parsed. `number` counts the chunks from 0."""

    sources: list[Source]
    comm: Communicator
    number: int

    def dataset(self, request: Request, *, width: int | None = None, reference_levels: bool = False) -> Dataset:
        """Collective. What `read_dataset` gives for whole files. A chunk after the first may hold no rows."""
        request = replace(request, may_be_empty=self.number > 0 and request.model is not None)
        return _read(self.sources, request, self.comm, width, reference_levels)


def read_chunks(paths: Paths, request: Request, comm: Communicator, *, rows: int = CHUNK_ROWS) -> Iterator[Chunk]:
    """Collective. The files as runs of about so many rows, each shared among the ranks in their order.

    There is always a first chunk. Later requests may want no column that `request` does not.
    """
    sources, _ = find_sources(paths, comm, request.encoding)
    has_pipe = not all(os.path.isfile(source.path) for source in sources)  # which only rank 0 can read
    pieces = (piece for source in sources for piece in pieces_of(source, request, rows))
    for number in count():
        with same_error_everywhere(comm):
            run = [] if has_pipe and comm.rank else next_run(pieces, rows)
        if not any(comm.allgather(bool(run))):
            if number:
                return
            raise InputError("the data has no rows")
        sizes = [0 if has_pipe else piece.size for piece in run]
        yield Chunk(share_of([piece.source for piece in run], sizes, comm), comm, number)


def _read(
    sources: list[Source], request: Request, comm: Communicator, width: int | None, reference_levels: bool
) -> Dataset:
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
