"""X times the coefficients, summed in float64, with no copy of X and nothing to compile."""

from collections.abc import Sequence
from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np
import scipy.sparse as sp

from gramstep.core.arrays import Array
from gramstep.core.coded import Coded
from gramstep.core.pool import in_parallel
from gramstep.data.encoding.arrays import as_numeric, check_index, tensor_or_none
from gramstep.data.schema import Schema

Row = Array | tuple[Sequence[int], Sequence[float]]
"""One row: dense, of shape (1, columns), or its columns and their values."""

NO_EXPOSURE = -1000.0  # offsets are finite, and this one's exponential is 0
_FEW_TERMS = 100  # Python sums so many products in the time that NumPy takes to start
_GATHER_COST = 4  # of fetching a coefficient from anywhere, over copying one in order
_BLOCK_ENTRIES = 1 << 18  # SciPy widens a block's values before it multiplies them, and they should stay in the cache


def as_rows(X: Any) -> Any:
    """An array, a CSR matrix, `Coded`, or a tensor, which stays where it is."""
    if type(X) is list and len(X) == 1 and type(X[0]) is list and {float, int}.issuperset(map(type, X[0])):
        X = np.array(X, np.float64)
    if _is_plain(X):
        return X  # a single row has no time for the checks that other types need
    if (tensor := tensor_or_none(X)) is None:
        return as_numeric(X)
    from gramstep.model import tensors

    return tensor if tensors.is_plain(tensor) else as_numeric(tensor)


def _is_plain(X: Any) -> bool:
    if type(X) is np.ndarray:
        is_sound = X.ndim == 2 and X.size > 0
    elif type(X) is sp.csr_array or type(X) is sp.csr_matrix:
        is_sound = X.shape[:-1] == (1,) and len(X.indptr) == 2 and X.indptr.tolist() == [0, len(X.indices)]
        is_sound = is_sound and len(X.data) == len(X.indices)
    else:
        return False
    return is_sound and X.dtype.kind in "fiu" and X.dtype.itemsize <= 8


def as_row(X: Any, schema: Schema | None) -> Row | None:
    """Of what `as_rows` gave. A formula's is always sparse, as a record's is, so that both are summed in one order."""
    if isinstance(X, np.ndarray):
        return (range(X.shape[1]), X[0].tolist()) if schema and schema.formula else X
    if not (isinstance(X, Coded) or sp.issparse(X)):
        return None
    X = X.tocsr()
    columns = X.indices[: (count := X.indptr.item(1))]
    if count:
        check_index(np.maximum.reduce(columns.view(f"u{columns.itemsize}")), X.shape[1])
    return columns, X.data[:count]


def row_products(row: Row, coef: Array) -> list[float]:
    """For each output. A sparse row is summed from left to right, as it would be among many."""
    if isinstance(row, np.ndarray):
        return np.einsum("j,kj->k", row[0], coef, dtype=np.float64).tolist()
    columns, values = row
    at = np.asarray(columns, np.intp)  # the weights are fetched together, so that their cache misses overlap
    if len(at) * len(coef) > _FEW_TERMS:
        with np.errstate(all="ignore"):
            return np.add.accumulate(coef[:, at] * np.asarray(values, np.float64), axis=1)[:, -1].tolist()
    values = values.tolist() if isinstance(values, np.ndarray) else values
    return [reduce(add, map(mul, coef[output][at].tolist(), values), 0.0) for output in range(len(coef))]


def products(X: Any, coef: Array, threads: int) -> Array:
    """Shape (outputs, rows), of what `as_rows` gave."""
    if tensor_or_none(X) is not None:
        from gramstep.model import tensors

        return tensors.products(X, coef)
    if isinstance(X, Coded):
        return _coded_products(X, coef)
    out, entries = np.empty((len(coef), X.shape[0])), X.nnz if sp.issparse(X) else X.size
    gathers = sp.issparse(X) and entries * _GATHER_COST < X.shape[1]
    weights: Any = None if gathers else np.asarray(coef.T, np.float64, "C" if sp.issparse(X) else "K")

    def dense(start: int, stop: int) -> None:
        np.einsum("ij,kj->ki", X[start:stop], weights.T, out=out[:, start:stop], casting="same_kind")

    def sparse(start: int, stop: int) -> None:
        step = 1 + _BLOCK_ENTRIES * X.shape[0] // (entries + 1)
        for first in range(start, stop, step):
            starts = X.indptr[first : min(first + step, stop) + 1]
            values, indices = (
                X.data[starts[0] : starts[-1]].astype(float, copy=False),
                X.indices[starts[0] : starts[-1]],
            )
            check_index(indices.view(f"u{indices.itemsize}").max(initial=0), X.shape[1])
            by_column, indices = (coef.T[indices], np.arange(len(indices))) if gathers else (weights, indices)
            block = sp.csr_array((values, indices, starts - starts[0]), (len(starts) - 1, len(by_column)))
            out[:, first : first + block.shape[0]] = (block @ by_column).T

    in_parallel(sparse if sp.issparse(X) else dense, X.shape[0], threads, entries * len(coef))
    return out


def _coded_products(X: Coded, coef: Array) -> Array:
    out = coef[:, X.number_columns] @ X.numbers
    if X.codes.size * _GATHER_COST < X.width:
        for codes in X.codes:
            out += np.where(codes < X.width, coef[:, np.minimum(codes, X.width - 1)], 0)
        return out
    padded = np.column_stack([coef, np.zeros(len(coef))])
    for codes in X.codes:
        out += padded.take(codes, axis=1)
    return out
