"""X times the coefficients, summed in float64, with no copy of X and nothing to compile."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from gramstep.core.arrays import Array
from gramstep.core.coded import Coded
from gramstep.core.pool import in_parallel
from gramstep.data.encoding.arrays import as_numeric, as_tensor, check_index

_BLOCK_ENTRIES = 1 << 18  # SciPy widens a block's values before it multiplies them, and they should stay in the cache


def as_rows(X: Any) -> Any:
    """An array, a CSR matrix, `Coded`, or a tensor, which stays where it is."""
    if (tensor := as_tensor(X)) is None:
        return as_numeric(X)
    from gramstep.model import tensors

    return tensor if tensors.is_plain(tensor) else as_numeric(tensor)


def products(X: Any, coef: Array, threads: int) -> Array:
    """Shape (outputs, rows), of what `as_rows` gave."""
    if as_tensor(X) is not None:
        from gramstep.model import tensors

        return tensors.products(X, coef)
    if isinstance(X, Coded):
        out, padded = coef[:, X.number_columns] @ X.numbers, np.column_stack([coef, np.zeros(len(coef))])
        for codes in X.codes:
            out += padded.take(codes, axis=1)
        return out
    out, entries = np.empty((len(coef), X.shape[0])), X.nnz if sp.issparse(X) else X.size

    def dense(start: int, stop: int) -> None:
        np.einsum("ij,kj->ki", X[start:stop], coef, out=out[:, start:stop], casting="same_kind")

    def sparse(start: int, stop: int) -> None:
        step, by_column = 1 + _BLOCK_ENTRIES * X.shape[0] // (entries + 1), np.ascontiguousarray(coef.T)
        for first in range(start, stop, step):
            starts = X.indptr[first : min(first + step, stop) + 1]
            values, indices = (
                X.data[starts[0] : starts[-1]].astype(float, copy=False),
                X.indices[starts[0] : starts[-1]],
            )
            check_index(indices.view(f"u{indices.itemsize}").max(initial=0), X.shape[1])
            block = sp.csr_array((values, indices, starts - starts[0]), (len(starts) - 1, X.shape[1]))
            out[:, first : first + block.shape[0]] = (block @ by_column).T

    in_parallel(sparse if sp.issparse(X) else dense, X.shape[0], threads, entries * len(coef))
    return out
