"""Rows to a formula's matrix. Categories and their interactions are codes, and numbers and bases are columns.

A category times a number has one entry in a row, whatever its levels. So a formula that has one makes CSR.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import scipy.sparse as sp

from gramstep.core.arrays import Array
from gramstep.core.coded import Coded, row_major
from gramstep.core.errors import warn
from gramstep.core.pool import pieces
from gramstep.data.formulas.bases import BSpline, number_text
from gramstep.data.formulas.expressions import Tree, is_condition
from gramstep.data.formulas.formula import Factor, Formula, Layout
from gramstep.data.formulas.values import Values, factorized
from gramstep.data.levels import count_unseen, warn_of_unseen
from gramstep.data.schema import Schema
from gramstep.data.table import Table

_FEW_CELLS = 3  # up to so many, a column for each cell takes about the memory of CSR's indices, and is quicker
_BASIS_ROWS = 1 << 13  # at a time, so that SciPy's result is transposed in the cache


def values_for(schema: Schema, tables: Sequence[Table], threads: int = 1) -> Values:
    assert schema.formula
    fills = {column.name: column.fill for column in schema.columns if column.fill is not None}
    return Values(tables, dict.fromkeys(schema.formula.missing, np.nan) | fills, threads)


def offset_of(offsets: Sequence[Tree], values: Values) -> Array | None:
    parts = [values.complete(tree, "the offset") for tree in offsets]
    return sum(parts[1:], parts[0]) if parts else None


def target_of(response: Tree, values: Values, classes: bool) -> Array:
    numbers = values.complete(response, "the target")
    return numbers > 0 if classes and is_condition(response) else numbers


def encode_formula(formula: Formula, values: Values) -> Array | Coded | sp.csr_array:
    layouts = [layout for layouts in formula.layouts for layout in layouts if layout.width]
    for at in dict.fromkeys(at for term in formula.terms for at in term.factors):
        _warn_of_new_values(formula.factors[at], values)
    categories = [layout for layout in layouts if not layout.numbers]
    dense = [layout for layout in layouts if layout.numbers and len(layout.cells) <= _FEW_CELLS]
    sparse = [layout for layout in layouts if layout.numbers and len(layout.cells) > _FEW_CELLS]

    codes = np.empty((len(categories), values.height), np.uint32)
    for layout, line in zip(categories, codes, strict=True):
        places, rows = _places(layout, values)
        values.look_up(
            np.where(places < 0, formula.width, layout.first + places).astype(np.uint32)[None], rows, line[None]
        )
    columns = np.array([layout.first + at for layout in dense for at in range(layout.width)], np.int64)
    numbers = np.empty((len(columns), values.height))
    for layout in dense:
        _fill_dense(layout, values, numbers[np.searchsorted(columns, layout.first) :][: layout.width])
    if dense and not categories and not sparse:
        return row_major(list(numbers), values.height, np.float64)
    levels = np.array([(layout.first, layout.first + layout.width) for layout in categories], np.int64).reshape(-1, 2)
    coded = Coded(codes, levels, numbers, columns, formula.width)
    return sum((_slopes(layout, values, formula.width) for layout in sparse), coded.tocsr()) if sparse else coded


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
        warn(
            f"{':'.join(factor.name for factor, _ in layout.categories)}: {unseen.sum():,} unseen combination(s) of "
            f"levels in {unseen[rows].sum():,} row(s) have no effect of their own on the prediction"
        )
    return np.where(is_known, places, -1), rows


def _fill_dense(layout: Layout, values: Values, out: Array) -> None:
    if not layout.categories and len(layout.numbers) == 1:
        _columns(*layout.numbers[0], values, out)
        return
    cells = np.arange(len(layout.cells))
    places, rows = _places(layout, values) if layout.categories else (cells, np.zeros(values.height, np.uint8))
    indicators = (places == cells[:, None]).astype(np.float64)
    for number, line in enumerate(_products(layout, values)):
        first, second = (layout.column(cell, number) - layout.first for cell in (0, 1))
        values.look_up(indicators, rows, own := out[first :: second - first][: len(cells)])
        own *= line


def _slopes(layout: Layout, values: Values, width: int) -> sp.csr_array:
    cells = np.take(*_places(layout, values))
    entries = row_major(list(_products(layout, values)), values.height, np.float64)
    stored, columns = (
        (entries != 0) & (cells >= 0)[:, None],
        layout.column(cells[:, None], np.arange(layout.cell_width)),
    )
    index_type = sp.get_index_dtype(maxval=max(entries.size, width))
    starts = np.append(0, np.cumsum(stored.sum(axis=1))).astype(index_type)
    return sp.csr_array((entries[stored], columns[stored].astype(index_type), starts), (values.height, width))


def _products(layout: Layout, values: Values) -> Iterator[Array]:
    """Of a column from each of the numbers and bases. The first varies fastest."""
    for first, *rest in product(*(_columns(*each, values) for each in reversed(layout.numbers))):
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
    if factor.levels is not None:
        own, rows = values.levels(factor.tree, factor.bands)
        if tuple(own) != factor.levels:
            warn_of_unseen(factor.stem, count_unseen({None, *factor.known_levels()}, own, rows))
    elif isinstance(factor.basis, BSpline):
        (x, _), (low, high) = values.distinct(factor.tree), factor.basis.expected
        if ((x < low) | (x > high)).any():
            numbers, knots = values.numbers(factor.tree), factor.basis.knots
            ends = f"{number_text(knots[0])} to {number_text(knots[-1])}"
            warn(
                f"{factor.name}: {np.count_nonzero((numbers < low) | (numbers > high)):,} row(s) lie outside the range "
                f"of training, {ends}, and get the effect at its nearer end"
            )
