"""One record's features in plain Python, since Arrow and NumPy take microseconds to start on each column.

The numbers are those that `tables.features_of` gives. What is unusual raises, and is then left to that.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.data.cells import SIMPLE, are_levels, level_of, number_of
from gramstep.data.encoding.records import REALS, Record
from gramstep.data.formulas.one_row import Entries, FormulaEncoder, Unseen, getter, in_order
from gramstep.data.hashing import text_hashes
from gramstep.data.levels import LevelIndex
from gramstep.data.schema import Schema

Encoder = Callable[[Record], tuple[Entries | Array, Unseen, float | None]]
"""It gives the features, the levels that training never saw, and the sum of the formula's offsets if it has any."""


def encoder_of(schema: Schema) -> Encoder:
    return FormulaEncoder(schema) if schema.formula else _ColumnEncoder(schema)


class _ColumnEncoder:
    def __init__(self, schema: Schema) -> None:
        firsts = accumulate((column.width for column in schema.columns), initial=0)
        placed = list(zip(schema.columns, firsts, strict=False))
        numbers = [(column, first) for column, first in placed if column.is_number]
        self._numbers, self._is_dense = getter([column.name for column, _ in numbers]), len(numbers) == len(placed)
        self._fills, self._number_columns = [column.fill for column, _ in numbers], [first for _, first in numbers]
        self._categories = [
            (column.name, LevelIndex(column.levels), first, int(column.reference))
            for column, first in placed
            if column.levels is not None
        ]
        self._hashed, self._keys = getter(schema.hashed_columns), [f"{name}=" for name in schema.hashed_columns]
        self._first_bucket, self._buckets = schema.width - schema.buckets, schema.buckets

    def __call__(self, record: Record) -> tuple[Entries | Array, Unseen, None]:
        unseen: Unseen = {}
        numbers = self._finite(self._numbers(record)) if self._fills else ()
        if self._is_dense:
            return np.array([numbers], np.float64), unseen, None
        entries = dict(zip(self._number_columns, map(float, numbers), strict=False)) if numbers else {}
        for name, known, first, left_out in self._categories:
            if type(level := record[name]) is not str or (position := known.get(level)) is None:
                position = known[level := level_of(level)]
            if position < 0:
                unseen[name] = name, level
            elif position >= left_out:
                entries[first + position - left_out] = 1.0
        columns, values = in_order(entries)
        if self._keys:
            buckets, counts = self._hashed_entries(self._hashed(record))
            columns, values = columns + buckets, values + counts
        return (columns, values), unseen, None

    def _finite(self, cells: Sequence[Any]) -> Sequence[Any]:
        kinds = set(map(type, cells))
        if kinds <= REALS and all(map(math.isfinite, cells)):
            return cells
        if not kinds <= SIMPLE:
            raise TypeError
        return list(map(number_of, cells, self._fills))

    def _hashed_entries(self, cells: Sequence[Any]) -> Entries:
        levels = cells if are_levels(cells) else map(level_of, cells)
        first, mask = self._first_bucket, self._buckets - 1
        columns = sorted([first + (each & mask) for each in text_hashes(map(operator.add, self._keys, levels))])
        return (columns, [1.0] * len(columns)) if len(set(columns)) == len(columns) else in_order(Counter(columns))
