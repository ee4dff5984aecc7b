"""Parquet and NumPy files. Nothing here unpickles."""

import io
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from gramstep.core.arrays import Array, starts_of
from gramstep.core.errors import InputError
from gramstep.data.readers.sources import Source
from gramstep.data.request import Request
from gramstep.data.table import Table, check_header

_DAMAGE = (
    pa.ArrowException,
    OSError,
    ValueError,
    KeyError,
    EOFError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def read_parquet(source: Source, request: Request) -> Table:
    """Only the wanted columns, and only the row groups that this rank's rows lie in."""
    from pyarrow import parquet

    with _refusing_damage(source):
        stored = pa.py_buffer(source.content)
        schema = parquet.read_schema(pa.BufferReader(stored))
        check_header(source.name, schema.names)
        header = [name for name in schema.names if not name.startswith("__index_level_")]  # as pandas names its index
        wanted = list(filter(request.resolved(header).wants, header))
        text = [name for name in wanted if schema.field(name).type in (pa.string(), pa.large_string())]
        file = parquet.ParquetFile(pa.BufferReader(stored), read_dictionary=text)
        starts = starts_of([file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)])
        low, high = source.share(int(starts[-1]))
        groups = np.flatnonzero((starts[:-1] < high) & (starts[1:] > low)).tolist()
        cells = file.read_row_groups(groups, wanted).slice(low - starts[groups[0]] if groups else 0, high - low)
    return _table(source, cells, low, header)


def read_npy(source: Source, request: Request) -> Table:
    """A two-dimensional array is a table with no header. A structured array names its columns."""
    with _refusing_damage(source):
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
    changes_rows = request.categorical or request.impute or request.exposure or request.hash_bits
    if source.format != "npy" or request.model or changes_rows:
        return None
    with _refusing_damage(source):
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
    arrays = _load_npz(source)
    if "X" in arrays and arrays["X"].ndim == 2:
        X = arrays.pop("X")
        arrays = dict(zip(request.names_by_position(source.name, X.shape[1]), X.T, strict=True)) | arrays
    return _table_of_arrays(source, arrays, request)


def is_sparse_npz(source: Source) -> bool:
    with _refusing_damage(source), zipfile.ZipFile(io.BytesIO(source.content)) as archive:
        return {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist())


def read_sparse_npz(source: Source) -> tuple[sparse.csr_array, Array | None]:
    """A matrix as `scipy.sparse.save_npz` writes it, and the array y if one was stored beside it."""
    with _refusing_damage(source):
        stored = sparse.load_npz(io.BytesIO(source.content))
        if hasattr(stored, "check_format"):
            stored.check_format(full_check=True)
        with np.load(io.BytesIO(source.content), allow_pickle=False) as archive:
            y = archive["y"].astype(np.float64).reshape(stored.shape[0]) if "y" in archive else None
    rows = slice(*source.share(stored.shape[0]))
    return sparse.csr_array(stored)[rows], None if y is None else y[rows]


def _load_npy(source: Source) -> Array:
    if os.path.isfile(source.path) and os.path.getsize(source.path) == len(source.content):
        return np.load(source.path, mmap_mode="r", allow_pickle=False)
    return np.load(io.BytesIO(source.content), allow_pickle=False)


def _load_npz(source: Source) -> dict[str, Array]:
    with _refusing_damage(source), np.load(io.BytesIO(source.content), allow_pickle=False) as archive:
        return dict(archive)


def _table_of_arrays(source: Source, columns: dict[str, Array], request: Request) -> Table:
    check_header(source.name, list(columns))
    shapes = {column.shape for column in columns.values()}
    if len(shapes) != 1 or len(min(shapes)) != 1:
        raise InputError(f"{source.name} must hold X and y, or one array for each column, all with the same rows")
    low, high = source.share(shapes.pop()[0])
    with _refusing_damage(source):
        wanted = filter(request.resolved(list(columns)).wants, columns) if request.model is None else columns
        native = {name: columns[name][low:high].astype(columns[name].dtype.newbyteorder("=")) for name in wanted}
        return _table(source, pa.table(native), low, list(columns))


def _table(source: Source, cells: Any, first_row: int, header: list[str]) -> Table:
    source.release()
    return Table(source.name, cells, lambda row: f"{source.name}, row {first_row + row + 1}", tuple(header))


@contextmanager
def _refusing_damage(source: Source) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"cannot read {source.name}: {error}; is the file damaged or cut short?") from None
