"""Expressions evaluated on a rank's tables, as numbers or as levels, with errors that point at the cell."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from gramstep.core.arrays import Array, starts_of
from gramstep.core.errors import InputError
from gramstep.core.pool import in_parallel, pieces
from gramstep.data.formulas.bases import Bands, number_text
from gramstep.data.formulas.expressions import OPERATIONS, Tree, columns_of, is_condition
from gramstep.data.hashing import level_hashes
from gramstep.data.levels import MISSING
from gramstep.data.table import Table, canonical

T = TypeVar("T")

Levels = tuple[Sequence[str | None], Array]
"""Levels, which may repeat or be unused, and each row's position among them. None is a number that is missing."""

_SAMPLE_ROWS, _FEW_DISTINCT = 4096, 0.75  # if a sample has a smaller share of distinct values, hashing all pays
_SHORT_RANGE = 4096  # of integers, each of which then costs a row of a basis
_LOOK_UP_ROWS = 1 << 15  # at a time, so that their positions stay in the cache
_ADVICE = {"log": "is not positive", "log1p": "is not above -1", "sqrt": "is negative"}


class Values:
    """The tables' rows end to end. Each result is kept, since learning and encoding both ask for it.

    fills: for a column, what replaces a missing number. NaN lets it stay missing.
    """

    def __init__(self, tables: Sequence[Table], fills: Mapping[str, float] | None = None, threads: int = 1) -> None:
        self.tables, self._fills, self._known = [table for table in tables if len(table)], fills or {}, dict[Any, Any]()
        self._starts = starts_of([len(table) for table in self.tables])
        self.height, self.threads = int(self._starts[-1]), threads

    def _kept(self, key: Any, compute: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = compute()
        return self._known[key]

    def error(self, row: int, tree: Tree, reason: str) -> InputError:
        if not (names := columns_of(tree)):
            return InputError(f"formula: {reason}")
        at = int(np.searchsorted(self._starts, row, "right")) - 1
        place = self.tables[at].place(int(row - self._starts[at]))
        return InputError(f"{place}, column{'s' * (len(names) > 1)} {' and '.join(map(repr, names))}: {reason}")

    def may_lack(self, tree: Tree) -> bool:
        return any(np.isnan(self._fills.get(name, 0.0)) for name in columns_of(tree, read_by=("column",)))

    def numbers(self, tree: Tree) -> Array:
        return self._kept(tree, lambda: np.broadcast_to(self._operand(tree), self.height))

    def complete(self, tree: Tree, what: str) -> Array:
        """For a target or an offset, which cannot do without a number."""
        numbers = self.numbers(tree)
        if self.may_lack(tree) and np.isnan(numbers).any():
            raise self.error(int(np.argmax(np.isnan(numbers))), tree, f"{what} is missing; fill it in")
        return numbers

    def _operand(self, tree: Tree) -> Any:
        match tree:
            case "number", number:
                return np.float64(number)
            case "column", name:
                advice = f"fill it in, or add isna({name}) to the formula to give such rows an effect of their own"
                return _joined([table.finite_numbers(name, advice, self._fills.get(name)) for table in self.tables])
            case "isna", name:
                return _joined([_is_missing(table, name) for table in self.tables]).astype(np.float64)
            case "is one of", name, *wanted:
                levels, codes = self.levels(("column", name))
                return np.isin(np.array(levels, str), canonical(pa.array(wanted, pa.string()))).astype(float)[codes]
        operands = [self._operand(each) if each[0] == "number" else self.numbers(each) for each in tree[1:]]
        with np.errstate(all="ignore"):
            result = OPERATIONS[tree[0]](*operands)
            if not np.isfinite(np.sum(result)):
                self._refuse_undefined(tree, *np.broadcast_arrays(np.atleast_1d(result), *operands))
        return result

    def _refuse_undefined(self, tree: Tree, result: Array, *operands: Array) -> None:
        if (undefined := ~np.isfinite(result) & ~np.isnan(operands).any(axis=0)).any():
            row, operation = int(np.argmax(undefined)), tree[0]
            texts = [number_text(operand[row]) for operand in operands]
            reason = (
                f"{texts[0]} {_ADVICE[operation]}, and so has no {operation}()"
                if operation in _ADVICE
                else f"{f' {operation} '.join(texts)} is not a finite number"
            )
            raise self.error(row, tree, f"{reason}; correct it, remove the row, or use clip()")

    def distinct(self, tree: Tree) -> tuple[Array, Array | None]:
        """A few numbers, not all of them used, and each row's position among them; or else the rows' own, and None."""

        def find() -> tuple[Array, Array | None]:
            if tree[0] == "column" and (found := self._whole_numbers(tree[1])):
                return found
            numbers = self.numbers(tree)
            sample = numbers[:: 1 + self.height // _SAMPLE_ROWS]
            return factorized(numbers) if len(np.unique(sample)) < _FEW_DISTINCT * len(sample) else (numbers, None)

        return self._kept(("distinct", tree), find)

    def _whole_numbers(self, name: str) -> tuple[Array, Array] | None:
        """Integers in a short range, such as ages, are their own positions, and need no hashing."""
        columns = [table.column(name) for table in self.tables]
        if not columns or any(not pa.types.is_signed_integer(column.type) or column.null_count for column in columns):
            return None
        whole = _joined([column.to_numpy() for column in columns])
        low, high = int(whole.min()), int(whole.max())
        if high - low > min(_SHORT_RANGE, self.height):
            return None
        positions = np.subtract(whole, low, out=np.empty(self.height, np.uint16), casting="unsafe", dtype=np.int64)
        return low + np.arange(high - low + 1.0), positions

    def ends(self, name: str) -> tuple[float, float]:
        """A column's least and greatest number."""
        numbers = self._known.get(("distinct", ("column", name))) or [self.numbers(("column", name))]
        return np.fmin.reduce(numbers[0], initial=np.inf), np.fmax.reduce(numbers[0], initial=-np.inf)

    def look_up(self, tables: Array, rows: Array, out: Array) -> None:
        """out = tables[:, rows]"""

        def part(start: int, stop: int) -> None:
            for some in pieces(start, stop, _LOOK_UP_ROWS):
                positions = rows[some].astype(np.intp, copy=False)
                for table, line in zip(tables, out, strict=True):
                    table.take(positions, out=line[some], mode="clip")

        in_parallel(part, self.height, self.threads, out.size)

    def counted(self, tree: Tree) -> tuple[Array, Array]:
        """Its distinct numbers in ascending order, without NaN, and how many rows have each."""
        numbers, codes = self.distinct(tree)
        if codes is None:
            numbers, counts = np.unique(numbers, return_counts=True)
        else:
            order = np.argsort(numbers)
            numbers, counts = numbers[order], np.bincount(codes, minlength=len(numbers))[order]
        present = (counts > 0) & ~np.isnan(numbers)
        return numbers[present], counts[present]

    def levels(self, tree: Tree, bands: Bands | None = None) -> Levels:
        return self._kept(("levels", tree, bands), lambda: self._levels(tree, bands))

    def hashes(self, name: str, tree: Tree, bands: Bands | None) -> Array:
        """Of each row's level, as uint32."""
        levels, codes = self.levels(tree, bands)
        return self._kept((name, tree, bands), lambda: np.array(level_hashes(name, levels), np.uint32).take(codes))

    def _levels(self, tree: Tree, bands: Bands | None) -> Levels:
        if bands:
            numbers, codes = self.distinct(tree)
            places = np.where(np.isnan(numbers), len(labels := bands.labels()), bands(numbers))
            return [*labels, None], places if codes is None else places.take(codes)
        if is_condition(tree):
            return ["false", "true", None], np.fmin(self.numbers(tree), 2).astype(np.intp)
        if tree[0] != "column":
            numbers, codes = factorized(self.numbers(tree))
            return [level or None for level in canonical(pa.array(numbers))], codes
        parts = [table.levels(tree[1]) for table in self.tables]
        if len(parts) == 1:
            return parts[0]
        firsts = starts_of([len(levels) for levels, _ in parts])
        codes = _joined([codes + first for (_, codes), first in zip(parts, firsts, strict=False)], np.intp)
        return [level for levels, _ in parts for level in levels], codes


def factorized(numbers: Array) -> tuple[Array, Array]:
    """As `np.unique` with the inverse, but by hashing, and so in no order."""
    coded = pa.array(np.ascontiguousarray(numbers)).dictionary_encode()
    return coded.dictionary.to_numpy(), coded.indices.to_numpy()


def _joined(parts: list[Array], dtype: type = np.float64) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty(0, dtype)])


def _is_missing(table: Table, name: str) -> Array:
    if table.holds_numbers(name):
        return np.isnan(table.numbers(name))
    levels, codes = table.levels(name)
    return (np.array(levels, str) == MISSING)[codes]
