"""NumPy files. Nothing here unpickles."""

import io
import os
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError
from gramstep.core.protocols import Communicator
from gramstep.data.readers.sources import Source
from gramstep.data.request import Dataset, Request
from gramstep.data.schema import Schema
from gramstep.data.table import Table, check_header


def read_npy(source: Source, request: Request) -> Table:
    """A two-dimensional array is a table with no header. A structured array names its columns."""
    array = _load_npy(source)
    if array.dtype.names and array.ndim == 1:
        columns = {name: array[name] for name in array.dtype.names}
    elif array.ndim == 2 and not array.dtype.names:
        columns = dict(zip(request.names_by_position(source.name, array.shape[1]), array.T, strict=True))
    else:
        raise InputError(f"{source.name} holds an array of shape {array.shape}; it needs rows and columns")
    return _table_of_arrays(source, columns, request)


def features_in_place(source: Source, request: Request) -> tuple[Array, list[str]] | None:
    """This rank's rows of an .npy file of floats, still mapped, if the features are a run of its columns."""
    changes = (
        request.categorical,
        request.impute,
        request.exposure,
        request.hash_bits,
        request.formula,
        request.reference,
    )
    if request.model or request.extra or any(changes):
        return None
    array = _load_npy(source)
    if not (isinstance(array, np.memmap) and array.ndim == 2 and array.dtype in (np.float32, np.float64)):
        return None
    names = request.names_by_position(source.name, array.shape[1])
    others = {request.target or "1", *request.roles, *request.drop}
    places = [at for at, name in enumerate(names) if name not in others]
    if not places or places[-1] - places[0] >= len(places):
        return None
    run = slice(places[0], places[-1] + 1)
    return array[slice(*source.share(len(array))), run], names[run]


def read_npz(source: Source, request: Request) -> Table:
    """Each array is a column. The columns of a two-dimensional X go by position."""
    with source.refusing_damage(), np.load(io.BytesIO(source.content), allow_pickle=False) as archive:
        arrays = dict(archive)
    if "X" in arrays and arrays["X"].ndim == 2:
        X = arrays.pop("X")
        arrays = dict(zip(request.names_by_position(source.name, X.shape[1]), X.T, strict=True)) | arrays
    return _table_of_arrays(source, arrays, request)


def read_sparse_npz(sources: list[Source], request: Request, comm: Communicator, width: int | None) -> Dataset:
    if request.hash_bits:
        raise InputError("a sparse matrix cannot be hashed; give LIBSVM text or a table")
    with same_error_everywhere(comm):
        parts = [_load_sparse(source) for source in sources]
        if request.labelled and any(y is None for _, y in parts):
            raise InputError("a sparse .npz file needs the targets too, as an array called y")
    widths = {width, *(theirs for some in comm.allgather([X.shape[1] for X, _ in parts]) for theirs in some)} - {None}
    if len(widths) > 1:
        raise InputError(f"the files and the model must have one width, but have {' and '.join(map(str, widths))}")
    with same_error_everywhere(comm):
        X = sparse.vstack([sparse.csr_array((0, widths.pop())), *(X for X, _ in parts)], format="csr")
        y = np.concatenate([np.empty(0), *(y for _, y in parts if y is not None)])
    return Dataset(X, y, request.model or Schema())


def _load_sparse(source: Source) -> tuple[sparse.csr_array, Array | None]:
    """A matrix as `scipy.sparse.save_npz` writes it, and the array y if one was stored beside it."""
    with source.refusing_damage():
        stored = sparse.load_npz(io.BytesIO(source.content))
        if hasattr(stored, "check_format"):
            stored.check_format(full_check=True)
        with np.load(io.BytesIO(source.content), allow_pickle=False) as archive:
            y = archive["y"].astype(np.float64).reshape(stored.shape[0]) if "y" in archive else None
    rows = slice(*source.share(stored.shape[0]))
    return sparse.csr_array(stored)[rows], None if y is None else y[rows]


def _load_npy(source: Source) -> Array:
    with source.refusing_damage():
        if os.path.isfile(source.path) and os.path.getsize(source.path) == len(source.content):
            return np.load(source.path, mmap_mode="r", allow_pickle=False)
        return np.load(io.BytesIO(source.content), allow_pickle=False)


def _table_of_arrays(source: Source, columns: dict[str, Array], request: Request) -> Table:
    check_header(source.name, list(columns))
    shapes = {column.shape for column in columns.values()}
    if len(shapes) != 1 or len(min(shapes)) != 1:
        raise InputError(f"{source.name} must hold X and y, or one array for each column, all with the same rows")
    low, high = source.share(shapes.pop()[0])
    with source.refusing_damage(pa.ArrowException):
        wanted = filter(request.resolved(list(columns)).wants, columns) if request.model is None else columns
        native = {name: columns[name][low:high].astype(columns[name].dtype.newbyteorder("=")) for name in wanted}
        return _table(source, pa.table(native), low, list(columns))


def _table(source: Source, cells: Any, first_row: int, header: list[str]) -> Table:
    source.release()
    return Table(source.name, cells, lambda row: f"{source.name}, row {first_row + row + 1}", tuple(header))
