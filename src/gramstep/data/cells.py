"""One Python value as a number or a level, as a table would read it. Common values never reach Arrow, which is slow."""

import datetime
import functools
import math
from collections.abc import Sequence
from typing import Any
from unicodedata import is_normalized

import numpy as np
import pyarrow as pa

from gramstep.data.encoding.records import INTEGERS, REALS
from gramstep.data.levels import MISSING
from gramstep.data.table import canonical

SIMPLE = REALS | {str, np.str_, type(None), datetime.date}
"""Two equal values of one of these types read alike, which Decimal("2.5") and Decimal("2.50") do not."""

_REMEMBERED = 1 << 12  # of the levels that only Arrow can spell: dates, booleans and decimal numbers


def number_of(cell: Any, fill: float | None) -> float:
    """A `fill` of NaN lets a number stay missing. The ValueError says nothing, as a table's error knows the place."""
    number = math.nan if cell is None or cell == MISSING else float(cell)
    if math.isfinite(number):
        return number
    if fill is None or math.isinf(number):
        raise ValueError
    return fill


def level_of(cell: Any) -> str:
    if (kind := type(cell)) in INTEGERS:
        return str(cell)
    if (kind is str or kind is np.str_) and _is_canonical(cell):
        return str(cell)
    if cell is None or (kind in REALS and math.isnan(cell)):
        return MISSING
    return _remembered(cell) if kind in SIMPLE else _by_arrow(cell)


def are_levels(cells: Sequence[Any]) -> bool:
    """Whether all are text that is its own level. It is sooner than asking each, and may miss some."""
    try:
        text = "".join(cells)
    except TypeError:
        return False
    return text.isascii() and text.isprintable() and " " not in text and "." not in text


def _is_canonical(text: str) -> bool:
    is_decimal = text.count(".") == 1 and text.lstrip("+-")[:1] in ".0123456789"
    return not is_decimal and text.isprintable() and text == text.strip() and is_normalized("NFC", text)


def as_arrow(cells: list[Any]) -> pa.Array:
    """Of one kind, or missing. What Arrow has no type for, such as a very long integer or an interval, is text."""
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def _by_arrow(cell: Any) -> str:
    return canonical(as_arrow([cell]))[0]


_remembered = functools.lru_cache(_REMEMBERED, typed=True)(_by_arrow)
