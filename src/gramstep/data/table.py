"""Named columns in memory, read as numbers or as levels, with errors that point at the cell."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, suggestion
from gramstep.data import limits
from gramstep.data.schema import BOOLEANS, MISSING

_LISTED_NAMES = 12  # about a line of a message


@dataclass(frozen=True)
class Table:
    """Rows from one file or frame.

    place: says where the user can find a row. header: every column there, whether it was read or not.
    """

    name: str
    cells: pa.Table
    place: Callable[[int], str]
    header: tuple[str, ...]

    def __len__(self) -> int:
        return self.cells.num_rows

    def column(self, name: str) -> pa.ChunkedArray:
        if self.cells.schema.get_field_index(name) < 0:
            raise no_such_column(self.name, name, self.header)
        return self.cells[name]

    def error(self, row: int, name: str, reason: str) -> InputError:
        return InputError(f"{self.place(int(row))}, column {name!r}: {reason}")

    def holds_numbers(self, name: str) -> bool:
        kind = self.column(name).type
        tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)
        return any(test(kind) for test in tests)

    def numbers(self, name: str) -> Array:
        """The column as float64, with NaN where a cell is missing."""
        if self.holds_numbers(name):
            return self.column(name).cast(pa.float64(), safe=False).to_numpy()
        levels, codes = self.levels(name)
        numbers = np.full(len(levels), np.nan)
        for code, level in enumerate(levels):
            try:
                numbers[code] = float(BOOLEANS.get(level.lower(), level or "nan"))
            except ValueError:
                raise self.error(int(np.argmax(codes == code)), name, f"{level!r} is not a number") from None
        return numbers[codes]

    def finite_numbers(self, name: str, advice: str, fill: float | None = None) -> Array:
        numbers = self.numbers(name)
        if np.isfinite(numbers).all():
            return numbers
        if np.isinf(numbers).any():
            raise self.error(int(np.argmax(np.isinf(numbers))), name, "the number is infinite; correct it")
        if fill is None and len(self) > 1 and np.isnan(numbers).all():
            raise InputError(f"{self.name}, column {name!r}: every number is missing (NaN); fill it in, or drop it")
        if fill is None:
            raise self.error(int(np.argmax(np.isnan(numbers))), name, f"the number is missing (NaN); {advice}")
        return np.where(np.isnan(numbers), fill, numbers)

    def levels(self, name: str) -> tuple[list[str], Array]:
        """The levels that occur in the column, as text, and each row's position among them. A level may repeat."""
        try:
            column = self.column(name)
            column = column.cast(pa.string()) if pa.types.is_null(column.type) else column
            coded = (column if pa.types.is_dictionary(column.type) else column.dictionary_encode()).combine_chunks()
            levels = [*_canonical(coded.dictionary), MISSING]
        except pa.ArrowException as error:
            raise InputError(f"{self.name}, column {name!r}: cannot use its values ({error}); drop it") from None
        codes = coded.indices.cast(pa.int32()).fill_null(len(levels) - 1).to_numpy()
        used = np.zeros(len(levels), bool)
        used[codes] = True
        position = np.cumsum(used, dtype=np.int32) - 1
        return [levels[code] for code in np.flatnonzero(used)], position[codes]

    def select(self, keep: Array) -> "Table":
        rows, place = np.flatnonzero(keep), self.place
        return replace(self, cells=self.cells.filter(keep), place=lambda row: place(int(rows[row])))


def _canonical(values: pa.Array) -> list[str]:
    """One text for a level, whether it came as 7, 7.0 or " 7", so that formats can be mixed."""
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        return [MISSING if np.isnan(n) else np.format_float_positional(n + 0, trim="-") for n in numbers]
    text = pc.utf8_trim_whitespace(values.cast(pa.large_string()).fill_null(MISSING))
    text = pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")
    return [level if level.isascii() else normalize("NFC", level) for level in text.to_pylist()]


def check_header(source: str, names: Sequence[str]) -> None:
    if len(names) > limits.COLUMNS:
        raise InputError(f"{source} has {len(names):,} columns, over the limit of {limits.COLUMNS:,}; use LIBSVM text")
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{source} has {count} columns called {name!r}; rename or remove all but one")


def no_such_column(source: str, name: str, names: Collection[str]) -> InputError:
    hint = suggestion(name, names) or f" Its columns are {listing(names)}."
    return InputError(f"{source} has no column {name!r}.{hint}")


def listing(names: Collection[str], most: int = _LISTED_NAMES) -> str:
    shown = ", ".join(repr(name) for name in list(names)[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
