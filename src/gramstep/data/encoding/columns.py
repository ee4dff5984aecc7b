"""From tables to a matrix. A category has a column for each level, or a bucket of a hashed block."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain, compress, pairwise

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, hstack, vstack

from gramstep.core.arrays import Array, starts_of
from gramstep.core.coded import Coded, row_major
from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError, option, worded
from gramstep.core.pool import in_parallel, pieces
from gramstep.core.protocols import Communicator
from gramstep.data import limits
from gramstep.data.hashing import level_hashes
from gramstep.data.levels import LevelIndex, count_unseen, in_natural_order, warn_of_unseen
from gramstep.data.request import Request
from gramstep.data.schema import Column, Schema
from gramstep.data.table import Table

_PART_ROWS, _PARTS = 1 << 16, 16  # enough rows to hide Arrow's overhead, and parts that are small beside the table


def learn_encoding(tables: Sequence[Table], names: Sequence[str], request: Request, comm: Communicator) -> Schema:
    """The encoding of the named columns, the same on every rank whatever each has seen. It has no reference levels."""
    is_category = agreed_kinds(tables, names, set(request.categorical), comm)
    fills = mean_fills(tables, [name for name in names if not is_category[name]], comm) if request.impute else {}
    with same_error_everywhere(comm):
        seen = {
            name: distinct_levels(name, (table.levels(name)[0] for table in tables if len(table)))
            for name in names
            if is_category[name] and request.hash_bits is None
        }
    everyone = comm.allgather(seen)

    def agree(name: str) -> Column:
        if name not in seen:
            return Column(name, hashed=is_category[name], fill=fills.get(name))
        parts = [theirs[name] for theirs in everyone]
        return Column(name, in_natural_order(parts[0] if len(parts) == 1 else distinct_levels(name, parts)))

    columns = tuple(map(agree, names))
    return Schema(columns, request.hash_bits if any(column.hashed for column in columns) else None)


def agreed_kinds(
    tables: Sequence[Table], names: Sequence[str], categorical: Collection[str], comm: Communicator
) -> dict[str, bool]:
    """Collective. Whether each column is a category."""
    with same_error_everywhere(comm):
        mine = {name: {_is_category(table, name, categorical) for table in tables if len(table)} for name in names}
    everyone = comm.allgather(mine)
    kinds = {name: set().union(*(theirs[name] for theirs in everyone)) - {None} for name in names}
    for name in names:
        if len(kinds[name]) > 1:
            raise InputError(
                f"column {name!r} holds numbers in one part of the data and text in another; "
                f"give it one type{worded('', ', or mark it with --categorical')}"
            )
    return {name: True in kinds[name] for name in names}


def mean_fills(tables: Sequence[Table], names: Sequence[str], comm: Communicator) -> dict[str, float]:
    """Collective. Each column's mean, over the cells that have a number."""
    with same_error_everywhere(comm):
        mine = [_sum_and_count([table for table in tables if len(table)], name) for name in names]
    sums = np.sum(comm.allgather(mine), axis=0)
    return {name: float(total / max(count, 1)) for name, (total, count) in zip(names, sums, strict=True)}


def _is_category(table: Table, name: str, categorical: Collection[str]) -> bool | None:
    kind = table.kind(name)
    if name in categorical:
        return True
    if pa.types.is_temporal(kind) and not pa.types.is_date(kind):
        raise InputError(f"{table.name}, column {name!r} holds times; drop it, or make numbers or categories of it")
    return None if pa.types.is_null(kind) else not table.holds_numbers(name)


def _sum_and_count(tables: Sequence[Table], name: str) -> Array:
    present = [numbers[np.isfinite(numbers)] for numbers in (table.numbers(name) for table in tables)]
    return np.array([sum(numbers.sum() for numbers in present), sum(map(len, present))])


def distinct_levels(name: str, parts: Iterable[list[str]]) -> list[str]:
    """In the order given, since that is often sorted already."""
    levels = list(dict.fromkeys(chain.from_iterable(parts)))
    if len(levels) > limits.LEVELS:
        raise InputError(
            f"column {name!r} has over {limits.LEVELS:,} levels; drop it, or hash it with {option('hash_bits')}"
        )
    return levels


def encode(tables: Sequence[Table], schema: Schema, threads: int = 1) -> Array | Coded | csr_array:
    """The tables' rows, with columns matched by name: dense if all are numbers, CSR if any is hashed or sparse."""
    if any(table.sparse_places for table in tables):
        matrices = [_with_sparse(table, schema, threads) for table in tables]
        return matrices[0] if len(matrices) == 1 else vstack(matrices, format="csr")
    starts = starts_of([len(table) for table in tables])
    parts = [(table, slice(start, stop)) for table, (start, stop) in zip(tables, pairwise(starts), strict=True)]
    if all(column.is_number for column in schema.columns):
        is_single = tables and all(t.column(c.name).type == pa.float32() for t in tables for c in schema.columns)
        X = np.empty((starts[-1], len(schema.columns)), np.float32 if is_single else np.float64)
        for table, rows in parts:
            _fill_dense(table, schema.columns, X[rows])
        return X
    coded = _coded(parts, int(starts[-1]), schema, threads)
    if not schema.buckets:
        return coded
    hashed = coded.tocsr()
    hashed.sum_duplicates()
    return hashed


def _fill_dense(table: Table, columns: Sequence[Column], out: Array) -> None:
    """A part of the rows at a time, since a column that is in chunks or of another type is copied on the way."""
    try:
        for rows in pieces(0, len(table), max(_PART_ROWS, len(table) // _PARTS)):
            part = table if len(table) <= _PART_ROWS else table.slice(rows)
            row_major([_numbers(part, column) for column in columns], len(part), out.dtype.type, out[rows])
    except InputError:
        for column in columns:
            _numbers(table, column)  # raises what holds for the whole column
        raise


def _with_sparse(table: Table, schema: Schema, threads: int) -> csr_array:
    """The sparse columns are never made dense."""
    is_sparse = np.array([column.is_number and column.name in table.sparse_places for column in schema.columns], bool)
    columns, others = (tuple(compress(schema.columns, which)) for which in (is_sparse, ~is_sparse))
    block = table.sparse()[:, [table.sparse_places[column.name] for column in columns]]
    if (bad := ~np.isfinite(block.data)).any():
        for at in np.unique(block.indices[bad]):
            _numbers(table, columns[at])  # raises, unless the column has a fill
        block.data[bad] = np.array([column.fill for column in columns], float)[block.indices[bad]]
    if others:
        rest = replace(schema, columns=others)
        block = hstack([block, _coded([(table, slice(None))], len(table), rest, threads).tocsr()], format="csr")
        is_own = np.append(
            np.repeat(is_sparse, [each.width for each in schema.columns]), np.zeros(schema.buckets, bool)
        )
        places = np.argsort(~is_own, kind="stable").astype(block.indices.dtype)
        block = csr_array((block.data, places[block.indices], block.indptr), block.shape)
    block.sum_duplicates()
    return block


def _coded(parts: list[tuple[Table, slice]], height: int, schema: Schema, threads: int) -> Coded:
    firsts = starts_of([column.width for column in schema.columns])
    is_number = np.array([column.is_number for column in schema.columns])
    levels = np.column_stack([firsts[:-1], firsts[1:]])
    levels[[column.hashed for column in schema.columns]] = firsts[-1], schema.width
    codes, numbers = np.empty(((~is_number).sum(), height), np.uint32), np.empty((is_number.sum(), height))
    lines = {True: iter(numbers), False: iter(codes)}
    jobs = [
        (column, next(lines[column.is_number]), at) for column, at in zip(schema.columns, levels[:, 0], strict=True)
    ]
    unseen: dict[str, Counter[str]] = {column.name: Counter() for column in schema.columns}

    def fill(start: int, stop: int) -> None:
        for column, line, first in jobs[start:stop]:
            for table, rows in parts:
                if column.is_number:
                    line[rows] = _numbers(table, column)
                else:
                    places, cells = _places(table, column, schema.buckets, unseen[column.name])
                    _look_up(np.where(places < 0, schema.width, first + places).astype(np.uint32), cells, line[rows])

    in_parallel(fill, len(jobs), threads, len(jobs) * height)
    for name, counts in unseen.items():
        warn_of_unseen(name, counts)
    return Coded(codes, levels[~is_number], numbers, firsts[:-1][is_number], schema.width)


def _numbers(table: Table, column: Column) -> Array:
    advice = f"fill it in, or train with {option('impute', True)} to use the column's mean"
    return table.finite_numbers(column.name, advice, column.fill)


def _places(table: Table, column: Column, buckets: int, unseen: Counter[str]) -> tuple[Array, Array]:
    """For each of the table's levels, the position of its coefficient or a negative one; and each row's level."""
    levels, codes = table.levels(column.name)
    if column.levels is None:
        return np.array(level_hashes(column.name, levels), np.int64) % buckets, codes
    if tuple(levels) == column.levels:
        return np.arange(len(levels)) - column.reference, codes
    positions = LevelIndex(column.levels).positions(levels)
    unseen.update(count_unseen(positions, levels, codes))
    return positions - column.reference, codes


def _look_up(columns: Array, codes: Array, out: Array) -> None:
    """out = columns[codes]. Where they keep their order, as a sorted category's do, that is a quicker addition."""
    if len(columns) and (np.diff(columns) == 1).all():
        np.add(codes, columns[0], out=out, dtype=out.dtype, casting="unsafe")
    else:
        np.take(columns, codes, out=out, mode="clip")
