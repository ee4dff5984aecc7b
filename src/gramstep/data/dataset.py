"""From files of any format to what `fit` and `predict` take. Arrow is imported only for tables."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError
from gramstep.core.protocols import Communicator
from gramstep.data.encoding.classes import agree_on_labels
from gramstep.data.readers.folders import warn_of_unread_partitions
from gramstep.data.readers.formats import LIBSVM, TABLE, Format, detect_format
from gramstep.data.readers.pieces import CHUNK_ROWS, next_run, pieces_of
from gramstep.data.readers.sources import Paths, Source, find_sources, share_of
from gramstep.data.readers.unpacking import unpack_once
from gramstep.data.request import Dataset, Request


def read_dataset(
    paths: Paths, request: Request, comm: Communicator, *, width: int | None = None, reference_levels: bool = False
) -> Dataset:
    """Rows for training, or for the model that the request names, which has `width` coefficients."""
    return whole_files(paths, request, comm).dataset(request, width=width, reference_levels=reference_levels)


@dataclass
class _IndexBase:
    """Of LIBSVM text, found once for all chunks. `files` are those that can be read ahead, which a pipe cannot."""

    files: list[Source]
    rows: int
    zero_based: bool | None = None

    def settled(self, chunk: "Chunk", request: Request, width: int | None) -> Request:
        from gramstep.data.readers.libsvm import find_base, known_base

        if self.zero_based is None and known_base(request) is None:
            ahead = (piece.source for file in self.files for piece in pieces_of(file, request, self.rows))
            texts = (piece for piece in (ahead if self.files else chunk.sources) if piece.format is LIBSVM)
            with same_error_everywhere(chunk.comm):
                found = chunk.comm.rank == 0 and find_base(texts, request, width)
            self.zero_based = chunk.comm.allgather(found)[0]
        return request if self.zero_based is None else replace(request, zero_based=self.zero_based)


@dataclass(frozen=True)
class Chunk:
    """This rank's share of a run of rows, not yet parsed. `number` counts the chunks from 0."""

    sources: list[Source]
    comm: Communicator
    number: int
    _base: _IndexBase | None = None

    def dataset(self, request: Request, *, width: int | None = None, reference_levels: bool = False) -> Dataset:
        """Collective. What `read_dataset` gives for whole files. A chunk after the first may hold no rows."""
        request = replace(request, may_be_empty=request.model is not None and (self.number > 0 or request.grows))
        if self._base and not (request.grows and request.model is None):  # a new model can take a late index 0
            request = self._base.settled(self, request, width)
        return _read(self.sources, request, self.comm, width, reference_levels)


def whole_files(paths: Paths, request: Request, comm: Communicator) -> Chunk:
    """Collective. As one chunk."""
    unpack_once(sources := share_of(*_found(paths, request, comm), comm), comm)
    return Chunk(sources, comm, 0)


def read_chunks(paths: Paths, request: Request, comm: Communicator, *, rows: int = CHUNK_ROWS) -> Iterator[Chunk]:
    """Collective. The files as runs of about so many rows, each shared among the ranks in their order.

    There is always a first chunk. Later requests may want no column that `request` does not. Inside
    `summing_warnings`, warnings count the rows of all chunks.
    """
    sources, _ = _found(paths, request, comm)
    has_pipe = any(source.is_pipe for source in sources)  # which only rank 0 can read
    pieces = (piece for source in sources for piece in pieces_of(source, request, rows))
    base, kinds = _IndexBase([] if has_pipe else sources, rows), dict[str, str]()
    for number in count():
        with same_error_everywhere(comm):
            run = [] if has_pipe and comm.rank else next_run(pieces, rows)
        if not (own_kinds := comm.allgather({piece.source.format.kind: piece.source.name for piece in run})[0]):
            if number:
                return
            raise InputError("the data has no rows")
        _refuse_mixed(kinds := own_kinds | kinds)
        sizes = [0 if has_pipe else max(piece.size, 1) for piece in run]
        own = share_of([piece.source for piece in run], sizes, comm)
        yield Chunk(own, comm, number, base if LIBSVM.kind in kinds else None)


def _found(paths: Paths, request: Request, comm: Communicator) -> tuple[list[Source], list[int]]:
    sources, sizes = find_sources(paths, comm, request.encoding)
    if request.model is None:
        warn_of_unread_partitions([(source.path, source.partition) for source in sources])
    return sources, sizes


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
    _refuse_mixed({kind: name for kind, (_, name) in kinds.items()})
    return kinds.popitem()[1]


def _refuse_mixed(names: dict[str, str]) -> None:
    """Given the name of a file of each kind."""
    if len(names) > 1:
        clash = " but ".join(f"{name} is {kind}" for kind, name in names.items())
        raise InputError(f"{clash}; give files of one kind")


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
