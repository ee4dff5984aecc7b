"""The inputs of a table's model, and a formula's expressions of them as numbers or as positions among levels."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, option
from gramstep.data.formulas.expressions import OPERATIONS, Tree, columns_of, is_condition
from gramstep.data.formulas.formula import Factor, Formula
from gramstep.data.levels import MISSING
from gramstep.data.schema import BOOLEANS, Schema
from gramstep.data.table import canonical
from gramstep.model.export.onnx.arithmetic import operation
from gramstep.model.export.onnx.graph import Graph, Value
from gramstep.model.export.terms import fills_of, offsets_of

_MISSING_SPELLINGS = "nan", "NaN", "None", "<NA>", "NaT"  # what str() makes of a missing cell
_MOST_ZEROS = 5  # after a number, as in 2.500000, which is how C prints one
_INEXACT = "log", "log1p", "**"  # each library rounds these in its own way
_ROUNDING = 2.0**-48  # a few such roundings


class Columns:
    """`finite` gathers what `predict` requires to be a finite number."""

    def __init__(self, graph: Graph, schema: Schema, formula: Formula) -> None:
        self.graph, self._fills, self.finite = graph, fills_of(schema), dict[Value, None]()
        computed = [each.tree for each in formula.factors if not _reads_levels(each)]
        numbers = {*columns_of(*computed, *offsets_of(schema), read_by=("column",)), schema.exposure}
        self._texts = {column.name for column in schema.columns if not column.is_number} - numbers
        self._levels: dict[str, set[str]] = {name: set() for name in self._texts}
        for factor in filter(_reads_levels, formula.factors):
            self._levels.setdefault(factor.tree[1], set()).update(factor.levels or ())
        self._found: dict[Factor, Value] = {}
        self._inputs = {
            name: graph.input(name, object if name in self._texts else np.float64) for name in input_names(schema)
        }

    def raw(self, name: str) -> Value:
        graph, cells = self.graph, self._inputs[name]
        if name not in self._texts:
            return graph.column(cells)
        trimmed = graph("StringSplit", cells, maxsplit=0)  # it has no column if every cell is blank
        return graph("Slice", graph("Concat", trimmed, graph.column(cells), axis=1), [0], [1], [1])

    def may_lack(self, tree: Tree) -> bool:
        return any(self._fills.get(name, 0.0) is None for name in columns_of(tree, read_by=("column",)))

    def numbers(self, tree: Tree) -> Value:
        """A number for each row, even of an expression that names no column."""
        graph, value = self.graph, self._operand(tree)
        if columns_of(tree):
            return value
        return graph("Expand", value, graph("Shape", graph.column(next(iter(self._inputs.values())))))

    def _operand(self, tree: Tree) -> Value:
        graph = self.graph
        match tree:
            case "number", number:
                return graph.constant(float(number))
            case "column", name:
                value = self.raw(name)
                if (fill := self._fills.get(name)) is not None:
                    value = graph("Where", graph("IsNaN", value), fill, value)
                return self._required(value, [value] if self.may_lack(tree) else [])
            case "isna", name:
                return graph.real(self._is_one_of(name, [MISSING]))
            case "is one of", name, *wanted:
                return graph.real(self._is_one_of(name, canonical(pa.array(wanted, pa.string()))))
        operands = list(map(self._operand, tree[1:]))
        result = operation(graph, tree[0], *operands)
        return self._required(result, operands if self.may_lack(tree) else []) if columns_of(tree) else result

    def _required(self, value: Value, unless_missing: Sequence[Value]) -> Value:
        checked = value
        for operand in unless_missing:
            checked = self.graph("Where", self.graph("IsNaN", operand), 0.0, checked)
        self.finite[checked] = None
        return value

    def _is_one_of(self, name: str, levels: Sequence[str]) -> Value:
        return self._cell_positions(name, dict.fromkeys(levels, 0), 1) < 1

    def positions(self, factor: Factor) -> Value:
        """Among a category's levels. A level that it lacks comes after them."""
        if factor not in self._found:  # an interaction shares the table of its levels
            self._found[factor] = self._positions(factor)
        return self._found[factor]

    def _positions(self, factor: Factor) -> Value:
        graph, tree, unseen = self.graph, factor.tree, len(factor.levels or ())
        known = {level: at for level, at in factor.known_levels().items() if level is not None}
        if _reads_levels(factor):
            return self._cell_positions(tree[1], _respelled(factor) | known, unseen)
        x = self.numbers(tree)
        if not (bands := factor.bands):
            places = {float(BOOLEANS.get(level.lower(), level)): at for level, at in known.items()}
            return self._number_positions(x, places, unseen, tree)
        band = graph.count_at_most(thresholds(bands.breaks[1:-1], tree, above=bands.right), x)
        places_of_bands = np.array([known.get(label, unseen) for label in bands.labels()])
        return graph("Where", graph("IsNaN", x), unseen, graph("Gather", places_of_bands, band))

    def _cell_positions(self, name: str, known: Mapping[str, int], unseen: int) -> Value:
        graph, cells = self.graph, self.raw(name)
        if name in self._texts:
            others = {text: at for level, at in known.items() for text in _spellings(level)}
            table = {text: at for text, at in others.items() if text not in self._levels[name]} | dict(known)
            return graph.look_up(cells, table or {MISSING: unseen}, unseen)
        found = self._number_positions(cells, _as_numbers(name, known), unseen, ("column", name))
        return graph("Where", graph("IsNaN", cells), known.get(MISSING, unseen), found)

    def _number_positions(self, x: Value, places: Mapping[float, int], unseen: int, tree: Tree) -> Value:
        numbers = sorted(places)
        ends = np.column_stack([thresholds(numbers, tree), thresholds(numbers, tree, above=True)]).ravel()
        between = np.full(len(ends) + 1, unseen)
        between[1::2] = [places[number] for number in numbers]
        return self.graph("Gather", between, self.graph.count_at_most(np.maximum.accumulate(ends), x))


def input_names(schema: Schema) -> list[str]:
    names = [*(column.name for column in schema.columns), *filter(None, (schema.exposure, schema.offset))]
    return list(dict.fromkeys(names))


def thresholds(knots: Collection[float], tree: Tree, above: bool = False) -> Array:
    """The least values of an expression that reach each knot, or that lie `above` it.

    A knot at a quantile is a value of training, and that row must stay on its side under another library's logarithm.
    """
    exact = np.array(list(knots), np.float64)
    slack = np.abs(exact) * _ROUNDING * _is_inexact(tree)
    return np.nextafter(exact + slack, np.inf) if above else exact - slack


def _is_inexact(tree: Tree) -> bool:
    if tree[0] not in OPERATIONS or is_condition(tree) or tree[0] == "//":
        return False
    return tree[0] in _INEXACT or any(map(_is_inexact, tree[1:]))


def _reads_levels(factor: Factor) -> bool:
    return factor.levels is not None and factor.tree[0] == "column" and not factor.bands


def _respelled(factor: Factor) -> dict[str, int]:
    """Its levels that are numbers with more zeros or none, where `predict` takes those for the same."""
    texts = []
    for level in factor.levels or ():
        if not level.isdecimal():
            with suppress(ValueError):
                texts.append(plain := np.format_float_positional(float(level), trim="-"))
                texts += [plain + "0" * count for count in range(1, _MOST_ZEROS + 1) if "." in plain]
    return {text: at for text, at in zip(texts, factor.positions(texts).tolist(), strict=True) if at >= 0}


def _spellings(level: str) -> Iterator[str]:
    """How a cell of this level may look as text: a graph cannot make it canonical, as a `Table` does."""
    yield normalize("NFD", level)
    if level == MISSING:
        yield from _MISSING_SPELLINGS
    elif level in ("true", "false"):
        yield level.title()
    for number in _numbers_spelled(level):
        yield repr(number)


def _numbers_spelled(level: str) -> Iterator[float]:
    """The float64 and the float32 that have this level."""
    with suppress(ValueError), np.errstate(over="ignore"):
        for number in (np.float64(level), np.float32(level)):
            if np.format_float_positional(number, trim="-") == level and not (
                number.itemsize == 4 and "." not in level
            ):
                yield float(number)


def _as_numbers(name: str, known: Mapping[str, int]) -> dict[float, int]:
    """The levels of a column that is read as a number too. One that is no number cannot occur."""
    places: dict[float, int] = {}
    for level, at in known.items():
        try:
            number = float(BOOLEANS.get(level.lower(), level))
        except ValueError:
            continue
        if places.setdefault(number, at) != at:
            raise InputError(
                f"the onnx format cannot express column {name!r}, which is both a number and a category that has "
                f"several levels equal to {number:g}; copy it to a second column, or use {option('format', 'csv')}"
            )
    singles = {number: at for level, at in known.items() for number in _numbers_spelled(level)}
    return {number: at for number, at in (singles | places).items() if np.isfinite(number)}
