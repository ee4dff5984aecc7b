"""Rows to a formula's matrix. Categories and their interactions are codes, and numbers and bases are columns.

A category times a number has one entry in a row, whatever its levels. So a formula that has one makes CSR, and so
does one that is hashed.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import scipy.sparse as sp

from gramstep.core.arrays import Array
from gramstep.core.coded import Coded, row_major
from gramstep.core.pool import pieces
from gramstep.data.formulas.bases import BSpline, number_text
from gramstep.data.formulas.expressions import Tree, is_condition
from gramstep.data.formulas.formula import Factor, Formula, FormulaTerm, Layout
from gramstep.data.formulas.values import Values, factorized
from gramstep.data.hashing import bucket_of, text_hashes
from gramstep.data.levels import count_unseen, warn_of_unseen
from gramstep.data.schema import Schema
from gramstep.data.table import Table
from gramstep.data.tallies import warn_of_count, warn_of_counts

_FEW_CELLS = 3  # up to so many, a column for each cell takes about the memory of CSR's indices, and is quicker
_BASIS_ROWS = 1 << 13  # at a time, so that SciPy's result is transposed in the cache


def values_for(schema: Schema, tables: Sequence[Table], threads: int = 1) -> Values:
    return Values(tables, fills_of(schema), threads)


def fills_of(schema: Schema) -> dict[str, float]:
    assert schema.formula
    fills = {column.name: column.fill for column in schema.columns if column.fill is not None}
    return dict.fromkeys(schema.formula.missing, np.nan) | fills


def offset_of(offsets: Sequence[Tree], values: Values) -> Array | None:
    parts = [values.complete(tree, "the offset") for tree in offsets]
    return sum(parts[1:], parts[0]) if parts else None


def target_of(response: Tree, values: Values, classes: bool) -> Array:
    numbers = values.complete(response, "the target")
    return numbers > 0 if classes and is_condition(response) else numbers


def encode_formula(formula: Formula, values: Values) -> Array | Coded | sp.csr_array:
    layouts = [layout for layouts in formula.layouts for layout in layouts if layout.width]
    for at in dict.fromkeys(at for term in (*formula.terms, *formula.hashed) for at in term.factors):
        _warn_of_new_values(formula.factors[at], values)
    categories = [layout for layout in layouts if not layout.numbers]
    dense = [layout for layout in layouts if layout.numbers and len(layout.cells) <= _FEW_CELLS]
    sparse = [layout for layout in layouts if layout.numbers and len(layout.cells) > _FEW_CELLS]

    hashed = [entry for term in formula.hashed for entry in _hashed_entries(formula, term, values)]
    indicators = [columns for columns, numbers in hashed if numbers is None]

    codes = np.empty((len(categories) + len(indicators), values.height), np.uint32)
    for line, columns in zip(codes[len(categories) :], indicators, strict=True):
        line[:] = columns
    for layout, line in zip(categories, codes, strict=False):
        places, rows = _places(layout, values)
        values.look_up(
            np.where(places < 0, formula.width, layout.first + places).astype(np.uint32)[None], rows, line[None]
        )
    columns = np.array([layout.first + at for layout in dense for at in range(layout.width)], np.int64)
    numbers = np.empty((len(columns), values.height))
    for layout in dense:
        _fill_dense(layout, values, numbers[np.searchsorted(columns, layout.first) :][: layout.width])
    if dense and not categories and not sparse and not hashed:
        return row_major(list(numbers), values.height, np.float64)
    levels = [(layout.first, layout.first + layout.width) for layout in categories]
    levels += [(formula.width - formula.buckets, formula.width)] * len(indicators)
    coded = Coded(codes, np.array(levels, np.int64).reshape(-1, 2), numbers, columns, formula.width)
    if not (sparse or hashed):
        return coded
    parts = [coded.tocsr(), *(_slopes(layout, values, formula.width) for layout in sparse)]
    if slopes := [(columns, numbers) for columns, numbers in hashed if numbers is not None]:
        parts.append(_hashed_slopes(slopes, values.height, formula.width))
    for part in parts if hashed else ():
        part.sum_duplicates()
    return sum(parts[1:], parts[0])


def _hashed_entries(formula: Formula, term: FormulaTerm, values: Values) -> Iterator[tuple[Array, Array | None]]:
    """For each entry that the term gives a row: its columns, the width where it has none, and its values unless 1."""
    factors = [formula.factors[at] for at in term.factors]
    hashes, lacking = [], np.False_
    for factor in (factor for factor in factors if factor.levels is not None):
        hashes.append(values.hashes(factor.key, factor.tree, factor.bands))
        if values.may_lack(factor.tree):
            own, rows = values.levels(factor.tree, factor.bands)
            lacking = lacking | np.array([level is None for level in own], bool).take(rows)
    numbers = [(factor, False) for factor in factors if factor.levels is None]
    names = product(*(text_hashes(factor.column_names()) for factor, _ in reversed(numbers)))
    for more, line in zip(names, _products(numbers, values) if numbers else [None], strict=True):
        columns = bucket_of([*hashes, *more], formula.buckets) + (formula.width - formula.buckets)
        columns[lacking] = formula.width
        yield columns, line


def _hashed_slopes(slopes: list[tuple[Array, Array]], height: int, width: int) -> sp.csr_array:
    columns = row_major([columns for columns, _ in slopes], height, np.uint32)
    entries = row_major([numbers for _, numbers in slopes], height, np.float64)
    return _stored(entries, columns, columns < width, width)


def cells_of(categories: Sequence[tuple[Factor, bool]], values: Values) -> tuple[Array, Array]:
    """Positions in the full cross of these factors, and each row's among them. One that has no cell is negative.

    That is one with an unseen level, or with the reference level of a factor that is reduced.
    """
    if len(categories) == 1:
        ((factor, reduced),) = categories
        own, rows = values.levels(factor.tree, factor.bands)
        places = factor.positions(own)
        return np.where(reduced & (places == factor.reference), -1, places), rows
    cells, lacking, stride = np.zeros(values.height, np.int64), np.zeros(values.height, bool), 1
    for factor, reduced in categories:
        places, rows = cells_of([(factor, reduced)], values)
        cells += (own_part := (places * stride).take(rows))
        lacking |= own_part < 0
        stride *= len(factor.levels or ())
    cells[lacking] = -1
    return factorized(cells)


def _places(layout: Layout, values: Values) -> tuple[Array, Array]:
    """As `cells_of`, but among the cells that have columns."""
    cells, rows = cells_of(layout.categories, values)
    places = np.searchsorted(layout.cells, cells).clip(max=len(layout.cells) - 1)
    is_known = layout.cells[places] == cells
    if (unseen := (cells >= 0) & ~is_known).any():
        name, counts = ":".join(factor.name for factor, _ in layout.categories), np.bincount(rows, minlength=len(cells))
        warn_of_counts(
            Counter(dict(zip(cells[unseen].tolist(), counts[unseen].tolist(), strict=True))),
            lambda counts: (
                f"{name}: {len(counts):,} unseen combination(s) of levels in {counts.total():,} row(s) "
                "have no effect of their own on the prediction"
            ),
        )
    return np.where(is_known, places, -1), rows


def _fill_dense(layout: Layout, values: Values, out: Array) -> None:
    if not layout.categories and len(layout.numbers) == 1:
        _columns(*layout.numbers[0], values, out)
        return
    cells = np.arange(len(layout.cells))
    places, rows = _places(layout, values) if layout.categories else (cells, np.zeros(values.height, np.uint8))
    indicators = (places == cells[:, None]).astype(np.float64)
    for number, line in enumerate(_products(layout.numbers, values)):
        first, second = (layout.column(cell, number) - layout.first for cell in (0, 1))
        values.look_up(indicators, rows, own := out[first :: second - first][: len(cells)])
        own *= line


def _slopes(layout: Layout, values: Values, width: int) -> sp.csr_array:
    cells = np.take(*_places(layout, values))
    entries = row_major(list(_products(layout.numbers, values)), values.height, np.float64)
    return _stored(entries, layout.column(cells[:, None], np.arange(layout.cell_width)), (cells >= 0)[:, None], width)


def _stored(entries: Array, columns: Array, has_column: Array, width: int) -> sp.csr_array:
    stored = (entries != 0) & has_column
    index_type = sp.get_index_dtype(maxval=max(entries.size, width))
    starts = np.append(0, np.cumsum(stored.sum(axis=1))).astype(index_type)
    return sp.csr_array((entries[stored], columns[stored].astype(index_type), starts), (len(entries), width))


def _products(numbers: Sequence[tuple[Factor, bool]], values: Values) -> Iterator[Array]:
    """Of a column from each of the numbers and bases. The first varies fastest."""
    for first, *rest in product(*(_columns(*each, values) for each in reversed(numbers))):
        for line in rest:
            first = first * line
        yield first


def _columns(factor: Factor, reduced: bool, values: Values, out: Array | None = None) -> Array:
    """A basis is evaluated once for each distinct value, where they are few. A missing value gives zeros."""
    basis, may_lack = factor.basis, values.may_lack(factor.tree)
    if basis is None:
        numbers = values.numbers(factor.tree)[None]
        numbers = np.nan_to_num(numbers) if may_lack else numbers
        return numbers if out is None else np.positive(numbers, out=out)
    (x, rows), width = values.distinct(factor.tree), basis.width - reduced
    out = np.empty((width, values.height)) if out is None else out
    table = out if rows is None else np.empty((width, len(x)))
    for some in pieces(0, len(x), _BASIS_ROWS):
        table[:, some] = basis(x[some])[reduced:]
    if may_lack:
        table[:, np.isnan(x)] = 0
    if rows is not None:
        values.look_up(table, rows, out)
    return out


def _warn_of_new_values(factor: Factor, values: Values) -> None:
    if factor.levels is not None and not factor.hashed:
        own, rows = values.levels(factor.tree, factor.bands)
        if tuple(own) != factor.levels:
            warn_of_unseen(factor.stem, count_unseen(factor.positions(own), own, rows))
    elif isinstance(factor.basis, BSpline):
        (x, _), (low, high) = values.distinct(factor.tree), factor.basis.expected
        if ((x < low) | (x > high)).any():
            numbers, knots = values.numbers(factor.tree), factor.basis.knots
            ends = f"{number_text(knots[0])} to {number_text(knots[-1])}"
            warn_of_count(
                int(np.count_nonzero((numbers < low) | (numbers > high))),
                lambda count: (
                    f"{factor.name}: {count:,} row(s) lie outside the range of training, {ends}, "
                    "and get the effect at its nearer end"
                ),
            )
