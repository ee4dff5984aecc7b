"""The margins of a few records, without making a table of them."""

import math
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.data.encoding.records import REALS, Record
from gramstep.data.levels import warn_of_unseen
from gramstep.data.schema import Schema
from gramstep.model.margins import NO_EXPOSURE

if TYPE_CHECKING:
    from gramstep.data.encoding.one_row import Encoder
    from gramstep.model.model import Model

_MOST_RECORDS = 100  # a table takes about as long to start as so many records take
_encoders: dict[int, "Encoder"] = {}


def record_margins(model: "Model", records: Sequence[Record], offset: Any) -> Array | None:
    """None where a table must do it: for any error, and any warning but of unseen levels."""
    if not 0 < len(records) <= _MOST_RECORDS:
        return None
    assert model.schema
    encode, rows = _encoders.get(id(model.schema)) or _new_encoder(model.schema), []
    counts: dict[tuple[Any, str], Counter[str]] = {}
    try:
        for record, given in zip(records, _for_each(offset, len(records)), strict=True):
            features, unseen, own = encode(record := record if type(record) is dict else {**record})
            shift = _shift(model, record, given, own)
            margins = model.row_margins(features)
            if shift:
                margins = [margin + shift for margin in margins]
            if not math.isfinite(sum(margins)):
                return None
            rows.append(margins)
            for key, (name, level) in unseen.items():
                counts.setdefault((key, name), Counter())[level] += 1
    except (ArithmeticError, LookupError, NotImplementedError, TypeError, ValueError):
        return None
    for (_, name), levels in counts.items():
        warn_of_unseen(name, levels)
    return np.array(rows).T


def _new_encoder(schema: Schema) -> "Encoder":
    """A schema never changes. Its encoder lives as long, and is kept apart so that it is never pickled."""
    from gramstep.data.encoding.one_row import encoder_of

    encoder = _encoders[id(schema)] = encoder_of(schema)
    weakref.finalize(schema, _encoders.pop, id(schema), None)
    return encoder


def _for_each(offset: Any, rows: int) -> Sequence[Any]:
    if offset is None or type(offset) in REALS:
        return [offset] * rows
    if type(offset) not in (np.ndarray, list, tuple) or not REALS.issuperset(map(type, offset)):
        raise TypeError
    return offset


def _shift(model: "Model", record: Record, given: Any, own: float | None) -> float:
    """As `Model.total_offset`. `own` is the formula's."""
    schema = model.schema
    assert schema
    if given is not None:
        if own is not None and given and not model.expects_offset:
            raise ValueError
        return float(given) + (own or 0.0)
    if not (schema.offset or schema.exposure):
        if model.had_offset and model.expects_offset:
            raise ValueError
        return own or 0.0
    shift = _real(record[schema.offset]) if schema.offset else 0.0
    if schema.exposure:
        if not (exposure := _real(record[schema.exposure])) >= 0:
            raise ValueError
        shift += float(np.log(exposure)) if exposure else NO_EXPOSURE
    return shift + (own or 0.0)


def _real(cell: Any) -> float:
    if type(cell) not in REALS:
        raise TypeError
    return float(cell)
