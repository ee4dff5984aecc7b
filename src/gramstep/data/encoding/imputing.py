"""`impute=True` for an array or a sparse matrix. A table's columns are filled as they are encoded."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError
from gramstep.core.protocols import Communicator
from gramstep.data.encoding.arrays import as_numeric
from gramstep.data.schema import Schema


def learn_fills(X: Any, comm: Communicator) -> tuple[Any, Schema]:
    """Collective. X with each column's mean in place of its missing numbers, and a schema that keeps the means."""
    with same_error_everywhere(comm):
        X = as_numeric(X)
        if sp.issparse(X):
            missing = np.isnan(X.data)
            sums = np.bincount(X.indices[~missing], X.data[~missing], X.shape[1])
            counts = X.shape[0] - np.bincount(X.indices[missing], minlength=X.shape[1])
        else:
            present = ~np.isnan(X)
            sums, counts = X.sum(axis=0, dtype=float, where=present), present.sum(axis=0)
    everyone = comm.allgather(np.array([np.where(np.isfinite(sums), sums, 0), counts]))  # the fit reports an infinity
    if len(widths := {part.shape[1] for part in everyone}) > 1:
        raise InputError(f"the ranks' X have different numbers of columns: {sorted(widths)}")
    sums, counts = np.sum(everyone, axis=0)
    fills = tuple((sums / np.maximum(counts, 1)).tolist())
    return filled(X, fills), Schema(fills=fills)


def filled(X: Any, fills: tuple[float, ...]) -> Any:
    """A copy, if any number is missing. A matrix of the wrong width is left for the caller to refuse."""
    X = as_numeric(X)
    missing = np.isnan(X.data if sp.issparse(X) else X)
    if X.shape[1] != len(fills) or not missing.any():
        return X
    X = X.copy()
    if sp.issparse(X):
        X.data[missing] = np.take(fills, X.indices[missing])
    else:
        np.copyto(X, fills, where=missing, casting="unsafe")
    return X
