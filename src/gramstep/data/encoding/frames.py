"""Data frames as input to `fit` and `predict`. Arrow is imported only once a frame is seen."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError
from gramstep.core.protocols import Communicator
from gramstep.data.encoding import arrays
from gramstep.data.request import Request
from gramstep.data.schema import Schema

if TYPE_CHECKING:
    from gramstep.data.table import Table

_FRAMES = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch"))


def learn_columns(X: Any, comm: Communicator, *, reference_levels: bool, threads: int = 1) -> tuple[Any, Schema | None]:
    """X as numbers, and the encoding that the ranks agreed on. Only frames are changed."""
    with same_error_everywhere(comm):
        table = _as_table(X) if _is_frame(X) and not _is_plain_matrix(X) else None
    headers = comm.allgather(None if table is None else table.cells.column_names)
    for rank, header in enumerate(headers):
        if set(header or ()) != set(headers[0] or ()):
            raise InputError(f"rank {rank}: X has the columns {header}, but on rank 0 it has {headers[0]}")
    if table is None:
        return X, None

    from gramstep.data.encoding.columns import encode, learn_encoding

    schema = learn_encoding([table], headers[0], Request(), comm, reference_levels)
    with same_error_everywhere(comm):
        return encode([table], schema, threads), schema


def apply_columns(X: Any, schema: Schema | None) -> Any:
    """A frame encoded as in training, its columns matched by name."""
    if schema is None or not schema.columns or not _is_frame(X):
        return X

    from gramstep.data.encoding.columns import encode

    return encode([_as_table(X, {column.name for column in schema.columns})], schema)


def exposure_of(X: Any, schema: Schema | None) -> Array | None:
    """A frame's own values of the column that was the exposure in training."""
    if schema is None or not schema.exposure or not _is_frame(X):
        return None
    cells = _as_table(X, {schema.exposure}).cells
    if not cells.num_columns:
        return None
    name = f"X, column {schema.exposure!r}"
    exposure = arrays.as_numbers(cells[0].to_numpy(), name)
    arrays.refuse(exposure < 0, exposure, name, "is negative, which an exposure cannot be")
    return exposure


def _is_frame(X: Any) -> bool:
    return any(isinstance(X, getattr(sys.modules.get(module), name, ())) for module, name in _FRAMES)


def _is_plain_matrix(frame: Any) -> bool:
    """A pandas frame of numbers with no names, or of sparse columns, which scikit-learn treats as an array."""
    if not hasattr(frame, "iloc"):
        return False
    is_named = any(isinstance(name, str) for name in frame.columns)
    return hasattr(frame, "sparse") or (not is_named and all(dtype.kind in "biuf" for dtype in frame.dtypes))


def _as_table(X: Any, wanted: set[str] | None = None) -> "Table":
    """The frame in Arrow. Columns that are not `wanted` may hold anything."""
    import narwhals
    import pyarrow as pa

    from gramstep.data.table import Table, check_header

    frame = narwhals.from_native(pa.table(X) if isinstance(X, pa.RecordBatch) else X, eager_only=True)
    names = [str(name) for name in frame.columns]
    check_header("X", names)
    if not names:
        raise InputError("X has no columns")
    columns = {}
    for name, series in zip(names, frame.iter_columns(), strict=True):
        try:
            if wanted is None or name in wanted:
                columns[name] = _as_arrow(series)
        except (pa.ArrowException, TypeError) as error:
            raise InputError(f"X, column {name!r} must hold only numbers or only text: {error}") from None
    return Table("X", pa.table(columns), lambda row: f"X, row {row}", tuple(names))


def _as_arrow(series: Any) -> Any:
    """Arrow reads a pandas column cell by cell to find the missing ones, though its codes or numbers can be shared."""
    import pyarrow as pa

    native = series.to_native()
    if hasattr(native, "iloc") and isinstance(native.dtype, np.dtype) and native.dtype.kind == "f":
        numbers = native.to_numpy()
        if not np.isnan(numbers.max(initial=0.0)):
            return pa.array(numbers)
    elif hasattr(native, "iloc") and native.dtype == "category" and (codes := native.array.codes).min(initial=0) >= 0:
        return pa.DictionaryArray.from_arrays(pa.array(codes), pa.array(native.dtype.categories), safe=False)
    return series.to_arrow()
