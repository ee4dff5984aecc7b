"""A formula's entries for one record, as `encoding` gives them for a table, from the same operations and bases.

What is unusual raises, and is then left to that.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import count, product
from typing import Any

import numpy as np

from gramstep.data.cells import SIMPLE, level_of, number_of
from gramstep.data.formulas.bases import BSpline
from gramstep.data.formulas.encoding import fills_of
from gramstep.data.formulas.expressions import OPERATIONS, Tree, is_condition
from gramstep.data.formulas.formula import Block, Factor, Formula, FormulaTerm, Layout
from gramstep.data.hashing import bucket_of, level_hashes, text_hashes
from gramstep.data.levels import MISSING
from gramstep.data.schema import Schema

Entries = tuple[list[int], list[float]]
"""A sparse row: its columns, ascending, and their values."""
Unseen = dict[Any, tuple[str, str]]
"""For each category whose level training never saw, its name and that level."""

_Cells = Mapping[str, Any]
_Fills = Mapping[str, float]
_REMEMBERED = 1 << 10  # results of each term and basis; ages, classes and their pairs seldom have more values


def getter(names: Sequence[str]) -> Callable[[_Cells], Sequence[Any]]:
    """An `itemgetter` that gives a sequence for one name, or none, too."""
    return operator.itemgetter(*names) if len(names) > 1 else lambda record: [record[name] for name in names]


def in_order(entries: Mapping[int, float]) -> Entries:
    return (columns := sorted(entries)), list(map(entries.__getitem__, columns))


class FormulaEncoder:
    def __init__(self, schema: Schema) -> None:
        formula = schema.formula
        assert formula
        fills = fills_of(schema)
        readers = [(_columns if each.levels is None else _level)(each, fills) for each in formula.factors]

        def prepared(term: FormulaTerm, *blocks: Any) -> Any:
            own = _Term(formula, term, readers, blocks)
            return getter(own.names), functools.lru_cache(_REMEMBERED, typed=True)(own)

        self._cells, self._offsets = (
            getter([column.name for column in schema.columns]),
            [_number(tree, fills) for tree in formula.offsets],
        )
        self._terms = [
            prepared(term, *(_Block(formula, *each) for each in zip(term.blocks, own, strict=True)))
            for term, own in zip(formula.terms, formula.layouts, strict=True)
        ]
        self._hashed = [prepared(term, _HashedBlock(formula, term)) for term in formula.hashed]

    @np.errstate(all="ignore")
    def __call__(self, record: _Cells) -> tuple[Entries, Unseen, float | None]:
        if not SIMPLE.issuperset(map(type, self._cells(record))):
            raise TypeError
        entries: dict[int, float] = {}
        unseen: Unseen = {}
        for cells, term in self._terms:
            pairs, new = term(*cells(record))
            entries.update(pairs)
            unseen |= new
        for cells, term in self._hashed:
            pairs, new = term(*cells(record))
            for column, value in pairs:
                entries[column] = entries.get(column, 0.0) + value
            unseen |= new
        offset = None
        for part in self._offsets:
            offset = part(record) if offset is None else offset + part(record)
        return in_order(entries), unseen, offset


class _Term:
    """From the cells that it reads to its columns and values, and the levels that are new."""

    def __init__(self, formula: Formula, term: FormulaTerm, readers: Sequence[Any], blocks: Sequence[Any]) -> None:
        self.names, self._blocks = formula.columns_of(term), blocks
        self._readers = [(at, readers[at]) for at in term.factors]
        self._stems = [(at, formula.factors[at].stem) for at in term.factors if formula.factors[at].levels]

    def __call__(self, *cells: Any) -> tuple[list[tuple[int, float]], Unseen]:
        record, pairs = dict(zip(self.names, cells, strict=False)), []
        values = {at: read(record) for at, read in self._readers}
        for block in self._blocks:
            pairs += block(values)
        levels: Any = ((at, stem, *values[at]) for at, stem in self._stems)
        return pairs, {at: (stem, level) for at, stem, level, place in levels if place < 0 and level is not None}


class _Block:
    def __init__(self, formula: Formula, block: Block, layout: Layout) -> None:
        self._layout, self._cells = layout, dict(zip(layout.cells.tolist(), count()))
        parts = [(at, formula.factors[at], cut) for at, cut in zip(block.factors, block.reduced, strict=True)]
        self._numbers = [(at, reduced) for at, factor, reduced in reversed(parts) if factor.levels is None]
        self._categories = [
            (at, len(factor.levels), factor.reference if reduced else -1)
            for at, factor, reduced in parts
            if factor.levels is not None
        ]

    def __call__(self, values: Mapping[int, Any]) -> list[tuple[int, float]]:
        cell, stride = 0, 1
        for at, size, left_out in self._categories:
            if (place := values[at][1]) < 0 or place == left_out:
                return []
            cell, stride = cell + place * stride, stride * size
        first, second = self._layout.column(cell := self._cells[cell], 0), self._layout.column(cell, 1)
        products = _products([values[at][reduced:] for at, reduced in self._numbers])
        return list(zip(count(first, second - first), products, strict=False))


class _HashedBlock:
    def __init__(self, formula: Formula, term: FormulaTerm) -> None:
        factors = [(at, formula.factors[at]) for at in term.factors]
        self._categories = [(at, factor.key) for at, factor in factors if factor.levels is not None]
        self._numbers = [at for at, factor in reversed(factors) if factor.levels is None]
        self._names = list(product(*(text_hashes(formula.factors[at].column_names()) for at in self._numbers)))
        self._first, self._buckets = formula.width - formula.buckets, formula.buckets

    def __call__(self, values: Mapping[int, Any]) -> list[tuple[int, float]]:
        hashes = []
        for at, key in self._categories:
            if (level := values[at][0]) is None:
                return []
            hashes += level_hashes(key, [level])
        columns = [self._first + bucket_of([*hashes, *more], self._buckets) for more in self._names]
        return list(zip(columns, _products([values[at] for at in self._numbers]), strict=False))


def _products(factors: list[Sequence[float]]) -> Sequence[float]:
    return factors[0] if len(factors) == 1 else [math.prod(each, start=1.0) for each in product(*factors)]


def _columns(factor: Factor, fills: _Fills) -> Callable[[_Cells], Sequence[float]]:
    """A missing number gives zeros."""
    number, basis = _number(factor.tree, fills), factor.basis
    if basis is None:
        return lambda record: [0.0 if math.isnan(x := number(record)) else x]
    low, high = basis.expected if isinstance(basis, BSpline) else (-math.inf, math.inf)

    @functools.lru_cache(_REMEMBERED)
    def columns(x: float) -> Sequence[float]:
        if x < low or x > high:
            raise ValueError
        return [0.0] * basis.width if math.isnan(x) else basis(np.array([x]))[:, 0].tolist()

    return lambda record: columns(number(record))


def _level(factor: Factor, fills: _Fills) -> Callable[[_Cells], tuple[str | None, int]]:
    """The level, which is None for a missing number, and its position or -1."""
    known, tree, bands = factor.known_levels(), factor.tree, factor.bands
    number, labels = _number(tree, fills), bands.labels() if bands else ["false", "true"]

    def read(record: _Cells) -> tuple[str | None, int]:
        if tree[0] == "column" and not bands:
            level = level_of(record[tree[1]])
        elif math.isnan(x := number(record)):
            return None, -1
        else:
            level = labels[bands(x) if bands else int(x)] if bands or is_condition(tree) else level_of(x)  # type: ignore[arg-type]
        return level, known[level]

    return read


def _number(tree: Tree, fills: _Fills) -> Callable[[_Cells], float]:
    match tree:
        case "number", number:
            return lambda record: float(number)
        case "column", name:
            fill = fills.get(name)
            return lambda record: number_of(record[name], fill)
        case "isna", name:
            return lambda record: float(_is_missing(record[name]))
        case "is one of", name, *wanted:
            levels = set(map(level_of, wanted))
            return lambda record: float(level_of(record[name]) in levels)
    operation, parts = OPERATIONS[tree[0]], [_number(each, fills) for each in tree[1:]]

    def computed(record: _Cells) -> float:
        result = float(operation(*(operands := [part(record) for part in parts])))
        if not (math.isfinite(result) or any(map(math.isnan, operands))):
            raise ValueError
        return result

    return computed


def _is_missing(cell: Any) -> bool:
    return math.isnan(cell) if isinstance(cell, float) else level_of(cell) == MISSING
