"""From tables to a matrix. A category becomes one sparse column per level, or a bucket of a hashed block."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from gramstep.core.arrays import Array, starts_of
from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError
from gramstep.core.protocols import Communicator
from gramstep.data import limits
from gramstep.data.request import Request
from gramstep.data.schema import MISSING, Column, Schema
from gramstep.data.table import Table, listing

_FILL_IT = "fill it in, or let `gramstep train --impute` use the column's mean"
# A block of rows stays in cache while its columns are written one by one, and is long enough to hide NumPy's overhead.
_BLOCK_ROWS, _BLOCK_ENTRIES = 1024, 1 << 16
_LISTED_LEVELS = 5  # in a warning, which comes once for each column


def learn_encoding(
    tables: Sequence[Table], names: Sequence[str], request: Request, comm: Communicator, reference_levels: bool
) -> Schema:
    """The encoding of the named columns, the same on every rank whatever each has seen."""
    categorical, hash_bits, impute = set(request.categorical), request.hash_bits, request.impute
    with same_error_everywhere(comm):
        filled = [table for table in tables if len(table)]
        mine = {name: {_is_category(table, name, categorical) for table in filled} for name in names}
    everyone = comm.allgather(mine)
    kinds = {name: set().union(*(theirs[name] for theirs in everyone)) - {None} for name in names}
    for name in names:
        if len(kinds[name]) > 1:
            raise InputError(
                f"column {name!r} holds numbers in one part of the data and text in another; "
                "give it one type, or mark it with --categorical"
            )

    seen: dict[str, Any] = {}
    with same_error_everywhere(comm):
        for name in names:
            if True not in kinds[name]:
                seen[name] = _sum_and_count(filled, name) if impute else None
            elif hash_bits is None:
                seen[name] = _within_limit(name, {level for table in filled for level in table.levels(name)[0]})
    everyone = comm.allgather(seen)

    def agree(name: str) -> Column:
        if name not in seen:
            return Column(name, hashed=True)
        parts: list[Any] = [theirs[name] for theirs in everyone]
        if True in kinds[name]:
            levels = sorted(_within_limit(name, set().union(*parts)), key=_natural_order)
            return Column(name, tuple(levels), reference=reference_levels)
        if not impute:
            return Column(name)
        total, count = np.sum(parts, axis=0)
        return Column(name, fill=float(total / max(count, 1)))

    columns = tuple(map(agree, names))
    return Schema(columns, hash_bits if any(column.hashed for column in columns) else None)


def _is_category(table: Table, name: str, categorical: Collection[str]) -> bool | None:
    kind = table.column(name).type
    if name in categorical:
        return True
    if pa.types.is_temporal(kind) and not pa.types.is_date(kind):
        raise InputError(f"{table.name}, column {name!r} holds times; drop it, or make numbers or categories of it")
    return None if pa.types.is_null(kind) else not table.holds_numbers(name)


def _sum_and_count(tables: Sequence[Table], name: str) -> Array:
    present = [numbers[np.isfinite(numbers)] for numbers in (table.numbers(name) for table in tables)]
    return np.array([sum(numbers.sum() for numbers in present), sum(map(len, present))])


def _within_limit(name: str, levels: set[str]) -> set[str]:
    if len(levels) > limits.LEVELS:
        raise InputError(f"column {name!r} has over {limits.LEVELS:,} levels; drop it, or hash it with --hash-bits")
    return levels


def _natural_order(level: str) -> tuple[bool, str, str]:
    """B2 before B10, and the missing level last, so that it is not the reference."""
    return level == MISSING, re.sub(r"\d+", lambda digits: digits[0].zfill(20), level), level  # 64 bits have 20 digits


def encode(tables: Sequence[Table], schema: Schema) -> Array | csr_array:
    """The tables' rows, with columns matched by name: dense if all are numbers, and otherwise sparse."""
    starts = starts_of([len(table) for table in tables])
    shape = int(starts[-1]), len(schema.columns)
    is_dense = all(column.is_number for column in schema.columns)
    is_single = tables and all(t.column(c.name).type == pa.float32() for t in tables for c in schema.columns)
    index_type = np.int32 if max(shape[0] * shape[1], schema.width) < 2**31 else np.int64
    # Each row has one entry for each column. Those of reference and unseen levels are zeros, dropped at the end.
    values = np.empty(shape, np.float32 if is_dense and is_single else np.float64)
    indices = np.empty((0, 0) if is_dense else shape, index_type)
    firsts = starts_of([column.width for column in schema.columns])
    unseen: dict[str, Counter[str]] = defaultdict(Counter)
    for table, start in zip(tables, starts, strict=False):
        entries = [_entries(table, column, schema.buckets, unseen[column.name]) for column in schema.columns]
        block = max(_BLOCK_ROWS, _BLOCK_ENTRIES // max(shape[1], 1))
        for low in range(0, len(table), block):
            rows, into = slice(low, low + block), slice(start + low, start + min(low + block, len(table)))
            for at, (column, cells) in enumerate(zip(schema.columns, entries, strict=True)):
                values[into, at] = cells[rows] if column.is_number else cells[rows] >= 0
                if not is_dense:
                    offsets = 0 if column.is_number else np.maximum(cells[rows], 0)
                    indices[into, at] = firsts[-1 if column.hashed else at] + offsets
    _warn_of_unseen(unseen)
    if is_dense:
        return values
    indptr = np.arange(shape[0] + 1, dtype=index_type) * shape[1]
    X = csr_array((values.ravel(), indices.ravel(), indptr), shape=(shape[0], schema.width))
    X.eliminate_zeros()
    X.sum_duplicates()
    return X


def _entries(table: Table, column: Column, buckets: int, unseen: Counter[str]) -> Array:
    """For each row its number, or the position of its level's coefficient (negative where there is none)."""
    if column.is_number:
        return table.finite_numbers(column.name, _FILL_IT, column.fill)
    levels, codes = table.levels(column.name)
    if column.levels is None:
        from sklearn.utils import murmurhash3_32

        keys = (f"{column.name}={level}" for level in levels)
        return np.array([murmurhash3_32(key, positive=True) % buckets for key in keys], np.int32)[codes]
    known = {level: position - column.reference for position, level in enumerate(column.levels)}
    if unknown := [code for code, level in enumerate(levels) if level not in known]:
        counts = np.bincount(codes)
        for code in unknown:
            unseen[levels[code]] += int(counts[code])
    return np.array([known.get(level, -1) for level in levels], np.int32)[codes]


def _warn_of_unseen(unseen: dict[str, Counter[str]]) -> None:
    for name, counts in unseen.items():
        if counts:
            warnings.warn(
                f"column {name!r}: {len(counts):,} unseen level(s) in {counts.total():,} row(s) have no effect "
                f"on the prediction: {listing(counts, _LISTED_LEVELS)}",
                stacklevel=2,
            )
