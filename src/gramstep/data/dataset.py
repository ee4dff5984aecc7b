"""From files of any format to what `fit` and `predict` take. Arrow is imported only for tables."""

import warnings
from dataclasses import replace

import numpy as np
from scipy import sparse

from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError
from gramstep.core.protocols import Communicator
from gramstep.data.labels import agree_on_labels
from gramstep.data.readers.sources import Paths, Source, deal_files
from gramstep.data.request import Dataset, Request
from gramstep.data.schema import Schema

_TABLE, _TEXT, _SPARSE = "a table", "LIBSVM text", "a sparse matrix"


def read_dataset(
    paths: Paths, request: Request, comm: Communicator, *, width: int | None = None, reference_levels: bool = False
) -> Dataset:
    """Rows for training, or for the model that the request names, which has `width` coefficients."""
    sources = deal_files(paths, comm)
    if len(request.features) == 1:  # a lone column of numbers is then a table, not LIBSVM rows that are all empty
        for source in sources:
            if source.format == "libsvm" and source.content.find(b":") < 0:
                source.format = "csv"
    kind, name = _common_kind(sources, comm)
    if kind == _TABLE:
        from gramstep.data.tabular import read_tabular

        dataset = read_tabular(sources, request, comm, width, reference_levels)
    else:
        _refuse_columns(request, f"{name} is {kind}")
        dataset = (_read_text if kind == _TEXT else _read_sparse)(sources, request, comm, width)
    return replace(dataset, y=agree_on_labels(dataset.y, comm)) if request.classes else dataset


def _common_kind(sources: list[Source], comm: Communicator) -> tuple[str, str]:
    """The kind of each rank's first file, and one such file. A later file of another kind fails when it is read."""
    with same_error_everywhere(comm):
        first = next((source for source in sources if source.format != "empty"), None)
        mine = {_kind(first): first.name} if first else {}
    kinds = {kind: name for theirs in comm.allgather(mine) for kind, name in theirs.items()}
    if not kinds:
        raise InputError("the data has no rows")
    if len(kinds) > 1:
        raise InputError(" but ".join(f"{name} is {kind}" for kind, name in kinds.items()) + "; give files of one kind")
    return kinds.popitem()


def _kind(source: Source) -> str:
    if source.format == "npz":
        from gramstep.data.readers.binary import is_sparse_npz

        return _SPARSE if is_sparse_npz(source) else _TABLE
    return _TEXT if source.format == "libsvm" else _TABLE


def _refuse_columns(request: Request, what: str) -> None:
    if request.model is None:
        for option in ("target", "weight", "exposure", "categorical", "drop", "impute"):
            if getattr(request, option):
                raise InputError(f"--{option} is for tables, but {what}; leave it out")
    elif not all(column.is_number for column in request.model.columns):
        raise InputError(f"the model needs a table with named columns, but {what}")


def _read_text(sources: list[Source], request: Request, comm: Communicator, width: int | None) -> Dataset:
    from gramstep.data.readers.libsvm import read_sources

    base = request.model.zero_based if request.model else None
    X, y, zero_based = read_sources(
        sources, comm, width=width, zero_based=base, hash_bits=request.hash_bits, needs_labels=request.labelled
    )
    if request.model and base is None and not zero_based and X.indices.max(initial=0) < X.shape[1] - 1:
        warnings.warn("the model does not record an index base, so indices were taken to start at 1", stacklevel=2)
    return Dataset(X, y, request.model or Schema(hash_bits=request.hash_bits, zero_based=zero_based))


def _read_sparse(sources: list[Source], request: Request, comm: Communicator, width: int | None) -> Dataset:
    from gramstep.data.readers.binary import read_sparse_npz

    if request.hash_bits:
        raise InputError("a sparse matrix cannot be hashed; give LIBSVM text or a table")
    with same_error_everywhere(comm):
        parts = [read_sparse_npz(source) for source in sources]
        if request.labelled and any(y is None for _, y in parts):
            raise InputError("a sparse .npz file needs the targets too, as an array called y")
    widths = {width, *(theirs for some in comm.allgather([X.shape[1] for X, _ in parts]) for theirs in some)} - {None}
    if len(widths) > 1:
        raise InputError(f"the files and the model must have one width, but have {' and '.join(map(str, widths))}")
    X = sparse.vstack([sparse.csr_array((0, widths.pop())), *(X for X, _ in parts)], format="csr")
    y = np.concatenate([np.empty(0), *(y for _, y in parts if y is not None)])
    return Dataset(X, y, request.model or Schema())
