"""What users pass to `fit` and `predict`, checked and made into arrays. Nothing is overwritten."""

import sys
from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.sparse as sp

from gramstep.core import buffers
from gramstep.core.arrays import Array, Csr
from gramstep.core.buffers import OffHost, contiguous
from gramstep.core.coded import Coded
from gramstep.core.errors import InputError, MissingExtraError, warn
from gramstep.core.precision import format_of
from gramstep.objective.families import Family

MOST_COLUMNS = 2**31 - 2  # indices are 32-bit, and the intercept takes one
_NOT_FINITE = "is not a finite number; drop the row or fill it in"
_DLPACK_GPU = (2, 13)  # device memory, and managed memory
_SEARCH_ENTRIES = 1 << 20  # at a time, since X may be larger than memory
_NOT_A_TIME = -(2.0**63)  # NaT, as a number
_LAZY = (
    ("polars", "LazyFrame", "collect()"),
    ("pyarrow", "RecordBatchReader", "read_all()"),
    ("pyarrow.dataset", "Dataset", "to_table()"),
)


def as_numeric(X: Any) -> Any:
    """An array, CSR or codes. NaN and infinity are not looked for: the first pass over X finds them at no cost."""
    if isinstance(X, Coded):
        return X
    has_masked_rows = isinstance(X, list | tuple) and any(map(np.ma.isMaskedArray, X))
    X = as_readable(np.ma.array(X) if has_masked_rows else X)
    plain = type(X) in (np.ndarray, np.memmap) or sp.issparse(X)
    if not (plain and X.ndim == 2 and X.shape[1] and format_of(X.dtype)):
        from sklearn.utils import check_array

        dtypes = list(X.dtypes) if hasattr(X, "iloc") and X.ndim == 2 else []
        if isinstance(X, np.ndarray) and X.dtype == object and X.size:
            dtypes = [cell.dtype for cell in X[:1].flat if isinstance(cell, np.generic)]
        _refuse_times(*dtypes)
        if any(hasattr(dtype, "fill_value") for dtype in dtypes):  # scikit-learn takes any fill for 0, or fails on it
            X = X if all(map(is_sparse_type, dtypes)) else X.to_numpy(np.float64)
        X = check_array(X, accept_sparse=True, ensure_all_finite=False, ensure_min_samples=0, input_name="X")
        _refuse_times(X.dtype)
    if X.shape[1] > MOST_COLUMNS:
        raise InputError(f"X has {X.shape[1]:,} columns and the limit is {MOST_COLUMNS:,}; hash them into fewer")
    if not sp.issparse(X):
        return X
    X = X.tocsr()
    ordered = len(X.indptr) == X.shape[0] + 1 and not X.indptr[0] and not (X.indptr[1:] < X.indptr[:-1]).any()
    if not ordered or X.indptr[-1] > min(len(X.data), len(X.indices)):
        raise InputError("X is a damaged sparse matrix: its indptr does not describe its entries")
    return X


def is_sparse_type(dtype: Any) -> bool:
    """Of a pandas column of numbers that leaves out its zeros."""
    fill = getattr(dtype, "fill_value", None)
    return isinstance(fill, int | float | np.number | np.bool_) and fill == 0 and dtype.kind in "biuf"


def _refuse_times(*dtypes: Any) -> None:
    """Their numbers would depend on the unit that they are stored in."""
    if any(dtype.kind in "mM" for dtype in dtypes):
        raise InputError("X holds dates or times; make numbers of them, such as days since a start")


def refuse_lazy(values: Any) -> None:
    """A query may give its rows in another order each time that it runs, so only the user can pair them with others."""
    for module, name, method in _LAZY:
        if isinstance(values, getattr(sys.modules.get(module), name, ())):
            raise InputError(f"a {type(values).__name__} holds no rows yet; pass the result of its {method}")


def warn_of_other_order(X: Any, **others: Any) -> None:
    """pandas would pair these with X's rows by their index."""
    for name, values in others.items() if hasattr(X, "iloc") else ():
        if hasattr(values, "iloc") and _is_reordered(X.index, values.index):
            warn(
                f"{name} has X's index in another order, but rows are paired by position; "
                f"to pair them by index, pass {name}.loc[X.index]"
            )


def _is_reordered(one: Any, other: Any) -> bool:
    is_alike = len(one) == len(other) and one.nlevels == other.nlevels
    return is_alike and not one.equals(other) and one.isin(other).all() and other.isin(one).all()


def as_dense(X: Any) -> Array:
    return X if isinstance(X, np.ndarray) else X.tocsr().toarray()


def check_index(greatest: int, width: int) -> None:
    """`greatest` is of the indices read as unsigned, so that it covers the negative ones."""
    if greatest >= width:
        raise InputError(f"X is a damaged sparse matrix: a column index lies outside its {width} columns")


def as_readable(values: Any) -> Any:
    """Any input in a form that NumPy or SciPy can read. A masked cell is missing."""
    if isinstance(values, np.ma.MaskedArray):
        return _unmasked(values)
    if (tensor := tensor_or_none(values)) is None:
        refuse_lazy(values)
        return values
    import torch

    from gramstep.core.tensors import as_array

    if tensor.layout == torch.strided:
        return as_array(tensor)
    entries = tensor.detach().cpu().to_sparse_coo().coalesce()
    data = entries.values().float() if entries.dtype.itemsize <= 2 else entries.values()
    return sp.coo_array((as_array(data), tuple(as_array(entries.indices()))), tuple(entries.shape))


def _unmasked(values: Any) -> Array:
    if values.dtype.names or not values.mask.any():  # the first is refused later
        return values.data
    missing: Any = np.nan if values.dtype.kind in "biuf" else None
    if values.dtype.kind in "mM":
        missing = np.array("NaT", values.dtype)
    return np.where(values.mask, missing, values.data)


def tensor_or_none(values: Any) -> Any:
    """A torch tensor, or a view of another library's GPU array; else None."""
    if isinstance(values, getattr(sys.modules.get("torch"), "Tensor", ())):
        return values
    try:
        if values.__dlpack_device__()[0] not in _DLPACK_GPU:
            return None
    except (AttributeError, TypeError, BufferError):  # Arrow refuses to say for strings and nulls
        return None
    if not find_spec("torch"):
        raise MissingExtraError("reading an array that is on a GPU", "cuda")
    import torch

    return torch.from_dlpack(values)


def first_non_finite(X: Any) -> tuple[int, int, float] | None:
    """Row, column and value."""
    X = X.tocsr() if isinstance(X, Coded) else X
    is_sparse = isinstance(X, Csr) or sp.issparse(X)
    values = X.data[: X.indptr[-1], None] if is_sparse else X
    step = 1 + _SEARCH_ENTRIES // values.shape[1]
    for start in range(0, len(values), step):
        if len(bad := np.argwhere(~np.isfinite(values[start : start + step]))):
            at, column = start + bad[0, 0], bad[0, 1]
            place = (np.searchsorted(X.indptr, at, "right") - 1, X.indices[at]) if is_sparse else (at, column)
            return int(place[0]), int(place[1]), float(values[at, column])
    return None


def refuse_non_finite(X: Any) -> None:
    if found := first_non_finite(X):
        row, column, value = found
        raise InputError(f"X, row {row}, column {column}: {_formatted(value)} {_NOT_FINITE}")


def as_targets(y: Array, family: Family) -> Array:
    y = contiguous(as_numbers(y, "y"))
    for bad, reason in family.unsupported(y):
        refuse(bad, y, "y", reason)
    return y


def as_vector(y: Any, rows: int, owner: str) -> Any:
    if y is None:
        raise InputError(f"{owner} requires y to be passed, but the target y is None")
    y = as_readable(y)
    if not (isinstance(y, OffHost) or (type(y) in (np.ndarray, np.memmap) and y.ndim == 1 and y.dtype.kind != "c")):
        from sklearn.utils import column_or_1d

        y = column_or_1d(y, warn=True)
    if len(y) != rows:
        raise InputError(f"X has {rows} rows and y has {len(y)}: inconsistent numbers of samples")
    return y if isinstance(y, OffHost) else np.asarray(y)


def as_numbers(values: Any, name: str) -> Array:
    values = values if isinstance(values, OffHost) else as_readable(values)
    if getattr(getattr(values, "dtype", None), "kind", None) == "c":
        raise InputError(f"Complex data not supported: {name} must hold real numbers")
    try:
        numbers = values.astype(float) if isinstance(values, OffHost) else np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        advice = f"; for a column, pass X[{values!r}]" if isinstance(values, str) else ""
        raise InputError(f"{name} must hold numbers: {error}{advice}") from None
    if (
        stored := values.dtype if hasattr(getattr(values, "dtype", None), "kind") else np.asarray(values).dtype
    ).kind in "mM":
        warn(f"{name} holds dates or times, which were counted in the unit of {stored}; for another, give numbers")
        numbers = np.where(numbers == _NOT_A_TIME, np.nan, numbers)
    with np.errstate(over="ignore", invalid="ignore"):
        if not np.isfinite(numbers.sum()):
            refuse(~np.isfinite(numbers), numbers, name, _NOT_FINITE)
    return numbers


def refuse(bad: Array, values: Array, name: str, reason: str) -> None:
    if bad.any():
        bad, values = buffers.on_host(bad), buffers.on_host(values)
        place = tuple(np.argwhere(np.atleast_1d(bad))[0])
        raise InputError(f"{name}, row {place[0]}: {_formatted(np.atleast_1d(values)[place])} {reason}")


def _formatted(value: float) -> str:
    return "NaN" if np.isnan(value) else f"{value:g}".replace("inf", "infinity")


def as_weights(sample_weight: Any, rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = as_numbers(sample_weight, "sample_weight")
    if weights.shape not in ((), (rows,)):
        raise InputError(f"sample_weight has shape {weights.shape}, and X has {rows} rows; give one weight for each")
    refuse(weights < 0, weights, "sample_weight", "is negative, and a weight must be at least 0")
    return np.full(rows, weights) if weights.ndim == 0 else contiguous(weights)


def as_score_weights(sample_weight: Any, rows: int) -> Array | None:
    weights = as_weights(sample_weight, rows)
    if not (rows if weights is None else weights.any()):
        raise InputError("there are no rows with any weight to score")
    return weights


def as_offset(offset: Any, rows: int) -> Array | None:
    """Shape (1 or classes, rows)."""
    if offset is None:
        return None
    values = as_numbers(offset, "offset")
    values = np.full(rows, values) if values.ndim == 0 else values
    if values.ndim > 2 or len(values) != rows:
        raise InputError(f"offset has shape {values.shape}, and X has {rows} rows; give one offset for each")
    return contiguous(values[None] if values.ndim == 1 else values.T)


def per_output(offset: Array | None, outputs: int) -> Array | None:
    if offset is not None and len(offset) not in (1, outputs):
        raise InputError(f"offset has {len(offset)} columns, and the model has {outputs} margins for each row")
    return None if offset is None else contiguous(offset if len(offset) == outputs else np.vstack([offset] * outputs))
