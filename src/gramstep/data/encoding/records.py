"""Records as input to `predict`: a dict is a row, and a list of dicts is several. Arrow is imported on demand."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse as sp

from gramstep.core.errors import InputError
from gramstep.data.formulas.expressions import columns_of
from gramstep.data.schema import Schema

Record = Mapping[Any, Any]

INTEGERS = frozenset([int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])])
REALS = INTEGERS | {float, bool, np.float64, np.float32, np.bool_}


def as_records(X: Any, schema: Schema | None) -> Sequence[Record] | None:
    """None for any other kind of X."""
    if type(X) is np.ndarray:
        return None
    if type(X) is dict:
        X = (X,)
    elif isinstance(X, list | tuple):
        if not (isinstance(X[0], Mapping) if X else _has_names(schema)):
            return None
    elif isinstance(X, Mapping) and not sp.issparse(X):  # SciPy's dictionary of keys is a dict
        X = (X,)
    else:
        return None
    if not _has_names(schema):
        raise InputError("X is a dict, but the model was fitted without column names; give an array, or fit on a frame")
    return X


def _has_names(schema: Schema | None) -> bool:
    return schema is not None and bool(schema.columns or schema.formula)


def as_frame(X: Any, schema: Schema | None) -> Any:
    """Records as an Arrow table, and any other X as it is. A key that only some have is missing in the others."""
    if (records := as_records(X, schema)) is None:
        return X
    assert schema

    import pyarrow as pa

    for at, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InputError(f"X, row {at} is a {type(record).__name__}, but row 0 is a dict; give a dict for each row")
    wanted = _names_read(schema)
    keys = dict.fromkeys(chain.from_iterable(records) if records else wanted)
    columns = [
        _as_column(str(key), [record.get(key) for record in records]) if str(key) in wanted else pa.nulls(len(records))
        for key in keys
    ]
    return pa.table(columns, names=list(map(str, keys)))


def _names_read(schema: Schema) -> set[str]:
    response = columns_of(schema.formula.response) if schema.formula and schema.formula.response else ()
    return {*(column.name for column in schema.columns), *response, *filter(None, (schema.exposure, schema.offset))}


def _as_column(name: str, cells: list[Any]) -> Any:
    """Each row counts as it would alone, so cells of several kinds become the text that they stand for."""
    import pyarrow as pa

    from gramstep.data.cells import as_arrow, level_of

    for kind in (kinds := set(map(type, cells)) - {type(None)}):
        if hasattr(kind, "__len__") and not issubclass(kind, str | bytes):
            raise InputError(
                f"X, column {name!r} holds a {kind.__name__}, but a dict is one row, with one value for each column; "
                "for several rows give a list of dicts, or a frame"
            )
    try:
        if len(kinds) <= 1 or (kinds == {int, float} and all(abs(cell) < 2**53 for cell in cells if type(cell) is int)):
            return as_arrow(cells)
        return pa.array(map(level_of, cells), pa.string())
    except (pa.ArrowException, TypeError, UnicodeError) as error:
        raise InputError(f"X, column {name!r} must hold only numbers or only text: {error}") from None
