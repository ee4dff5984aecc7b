"""The sum of the rows' scores in each cluster. One that spans ranks is added up on one of them."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from gramstep.backends.cpu.coded import CodedMatrix
from gramstep.backends.protocols import Matrix
from gramstep.core.arrays import Array, Csr
from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError, option
from gramstep.core.pool import pieces
from gramstep.core.protocols import Communicator
from gramstep.data.encoding.arrays import as_readable

_BLOCK_ENTRIES = 1 << 22  # of dense rows that are widened at a time
_SPREAD = 4  # whole numbers whose range is within so many times their count are coded without a sort
_MISSING = "the cluster is missing; fill it in, or drop the row"


class Clusters:
    """`codes` number this rank's clusters, and `count` is of those with any weight on any rank."""

    def __init__(self, labels: Any, counted: Array, comm: Communicator) -> None:
        with same_error_everywhere(comm):
            distinct, self.codes = _coded(labels, len(counted))
        self._comm, self._size = comm, len(distinct)
        self._weighty = np.flatnonzero(np.bincount(self.codes, counted, len(distinct)))
        self.count = len(self._weighty)
        if comm.size > 1:
            everyone = comm.allgather(distinct[self._weighty])
            filled = [theirs for theirs in everyone if len(theirs)]
            if len({theirs.dtype.kind in "biuf" for theirs in filled}) > 1:
                raise InputError("some ranks have numbers for clusters and others have text")
            whole, places = np.unique(np.concatenate(filled), return_inverse=True)
            first = sum(map(len, everyone[: comm.rank]))
            self._places, self.count = places[first : first + self.count], len(whole)
            self._shared = np.bincount(places)[self._places] > 1
        if self.count < 2:
            raise InputError(f"{option('cov', 'cluster')} needs at least 2 clusters, and there is one")

    def scores(self, X: Matrix, slopes: Array) -> list[Any]:
        """Collective. Blocks with a row sum(slope * (x, 1)) for each cluster, which no other rank has."""
        own = _sums(X, slopes, self.codes, self._size)
        if self._comm.size == 1:
            return [own]
        shared = sp.coo_array(own[self._weighty[self._shared]])
        rows, owners = np.divmod(self._places[self._shared][shared.row], self._comm.size)
        entries = np.column_stack([rows, shared.col, shared.data])
        received = self._comm.alltoall([entries[owners == rank].ravel() for rank in range(self._comm.size)])
        rows, columns, values = np.concatenate(received).reshape(-1, 3).T
        shape = self.count // self._comm.size + 1, own.shape[1]
        gathered = sp.csr_array((values, (rows.astype(np.intp), columns.astype(np.intp))), shape)
        return [own[self._weighty[~self._shared]], gathered]


def _coded(labels: Any, rows: int) -> tuple[Array, Array]:
    """Labels, among which are all that occur, and each row's position among them."""
    categorical = getattr(labels, "cat", None) if hasattr(labels, "iloc") else None
    values = np.asarray(as_readable(labels) if categorical is None else categorical.codes)
    if isinstance(labels, str):
        raise InputError(f"clusters takes a label for each row, not a column's name; pass X[{labels!r}]")
    if values.shape != (rows,):
        raise InputError(f"clusters has shape {values.shape}, and X has {rows} rows; give one label for each")
    if categorical is not None:
        _refuse_missing(values < 0)
        distinct = np.asarray(categorical.categories)
        return distinct if distinct.dtype.kind in "biuf" else distinct.astype(str), values.astype(np.intp)
    if values.dtype.kind in "iu" and rows and int(values.max()) - int(values.min()) < _SPREAD * rows:
        least = values.min()
        codes = np.subtract(values, least, dtype=np.uint64 if values.dtype == np.uint64 else np.int64).astype(np.intp)
        return least + np.arange(codes.max() + 1).astype(values.dtype), codes

    import pyarrow as pa

    try:
        cells = pa.array(values, from_pandas=True)
        _refuse_missing(cells.is_null().to_numpy(zero_copy_only=False))
        coded = cells.dictionary_encode()
    except pa.ArrowException:
        raise InputError("clusters must hold only numbers or only text") from None
    coded = coded.combine_chunks() if isinstance(coded, pa.ChunkedArray) else coded
    return coded.dictionary.to_numpy(zero_copy_only=False), coded.indices.to_numpy().astype(np.intp)


def _refuse_missing(missing: Array) -> None:
    if missing.any():
        raise InputError(f"clusters, row {missing.argmax()}: {_MISSING}")


def _sums(X: Matrix, slopes: Array, codes: Array, count: int) -> Any:
    """Dense for dense rows, and otherwise CSR."""
    (height, width), totals = X.shape, np.bincount(codes, slopes, count)
    if isinstance(X, CodedMatrix):
        numbers = np.column_stack([*(np.bincount(codes, slopes * line, count) for line in X.coded.numbers), totals])
        columns, shape = np.tile(np.append(X.number_columns, width), count), (count, width + 1)
        sums = sp.csr_array((numbers.ravel(), columns, numbers.shape[1] * np.arange(count + 1)), shape)
        cells = X.coded.codes.ravel().view(np.int32)
        values, clusters = (np.tile(each, len(X.coded.codes)) for each in (slopes, codes.astype(np.int32)))
        values[cells == width] = 0.0  # a level that has no column
        return sums + sp.csr_array((values, (clusters, cells)), shape)
    rows, members = X.to_host(), sp.csc_array((slopes, codes, np.arange(height + 1)), (count, height))
    if isinstance(rows, Csr):
        entries = sp.csr_array((rows.data.astype(float, copy=False), rows.indices, rows.indptr), rows.shape)
        return sp.hstack([members.tocsr() @ entries, sp.csr_array(totals[:, None])], "csr")
    sums = np.zeros((count, width))
    for part in pieces(0, height, max(count, _BLOCK_ENTRIES // width, 1)):
        sums += members[:, part] @ rows[part].astype(float, copy=False)
    return np.column_stack([sums, totals])
