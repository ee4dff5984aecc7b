"""Named columns in memory, read as numbers or as levels, with errors that point at the cell."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from gramstep.core.arrays import Array, starts_of
from gramstep.core.errors import InputError, suggestion, worded
from gramstep.data import limits
from gramstep.data.levels import MISSING, listing
from gramstep.data.schema import BOOLEANS

_SEARCH_ROWS = 1 << 14  # at a time, enough to hide NumPy's overhead
_LISTED_COLUMNS = 100  # a screenful


@dataclass(frozen=True)
class Table:
    """Rows from one file or frame.

    place: says where the user can find a row. header: every column there, whether it was read or not.
    categoricals: the columns whose levels come in an order that the user declared.
    categories: the columns that the user gave a categorical type, with such an order or without.
    index: the columns that label the rows, and are features only on request.
    texts: the names that the file's metadata gives to text or categories, even if they are in its folder's name.
    vectors: for a column of vectors, the names of its entries. Each is a column of `cells`, or else `cells` has the
    vectors as one `sparse_column`.
    """

    name: str
    cells: pa.Table
    place: Callable[[int], str]
    header: tuple[str, ...]
    categoricals: Collection[str] = ()
    categories: Collection[str] = ()
    index: Collection[str] = ()
    texts: Collection[str] = ()
    vectors: Mapping[str, Sequence[str]] = field(default_factory=dict)
    _levels: dict[str, tuple[list[str], Array]] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return self.cells.num_rows

    def column(self, name: str) -> pa.ChunkedArray:
        if name in self.sparse_places:
            return pa.chunked_array([self._by_column[:, [self.sparse_places[name]]].toarray().ravel()])
        if name not in self._columns:
            raise no_such_column(self.name, name, self.header)
        return self._columns[name]

    @cached_property
    def _columns(self) -> dict[str, pa.ChunkedArray]:
        return dict(zip(self.cells.column_names, self.cells.columns, strict=True))

    def kind(self, name: str) -> pa.DataType:
        return pa.float64() if name in self.sparse_places else self.column(name).type

    @cached_property
    def sparse_places(self) -> dict[str, int]:
        """The entries of the sparse columns, each with its position in `sparse()`."""
        return {name: at for at, name in enumerate(chain(*(self.vectors[name] for name in self._sparse_columns)))}

    def sparse(self) -> sp.csr_array:
        parts = [_as_matrix(self.cells[name], len(self.vectors[name])) for name in self._sparse_columns]
        return parts[0] if len(parts) == 1 else sp.hstack(parts, format="csr")

    @cached_property
    def _sparse_columns(self) -> list[str]:
        return [name for name in self.vectors if name in self._columns]

    @cached_property
    def _by_column(self) -> sp.csc_array:
        return self.sparse().tocsc()

    def require(self, names: Collection[str]) -> None:
        """The error lists the header, since these names come from a formula or a model, not one by one."""
        for name in sorted(set(names).difference(self.header, *self.vectors.values())):
            known = listing(self.header, _LISTED_COLUMNS)
            raise InputError(
                f"{self.name} has no column {name!r}.{suggestion(name, self.header)} Its columns are {known}."
            )

    def error(self, row: int, name: str, reason: str) -> InputError:
        return InputError(f"{self.place(int(row))}, column {name!r}: {reason}")

    def holds_numbers(self, name: str) -> bool:
        kind = self.kind(name)
        tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)
        return any(test(kind) for test in tests)

    def numbers(self, name: str) -> Array:
        """The column as float64, with NaN where a cell is missing."""
        if self.holds_numbers(name):
            column = self.column(name)
            return (column if column.type == pa.float64() else column.cast(pa.float64(), safe=False)).to_numpy()
        if pa.types.is_duration(self.kind(name)):  # its number would depend on the unit that it is stored in
            raise InputError(f"{self.name}, column {name!r} holds times; make numbers of them, such as days")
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
        if fill is not None and np.isnan(fill):
            return numbers
        if fill is None and len(self) > 1 and np.isnan(numbers).all():
            advice = "fill it in, or drop it; if it is a category, " + worded("make it one", "use --categorical")
            raise InputError(f"{self.name}, column {name!r}: every number is missing (NaN); {advice}")
        if fill is None:
            raise self.error(int(np.argmax(np.isnan(numbers))), name, f"the number is missing (NaN); {advice}")
        return np.where(np.isnan(numbers), fill, numbers)

    def levels(self, name: str) -> tuple[list[str], Array]:
        """The levels that occur in the column, as text, and each row's position among them. A level may repeat."""
        if name not in self._levels:
            self._levels[name] = self._find_levels(name)
        return self._levels[name]

    def declared(self, name: str) -> list[str]:
        """A categorical's levels in their own order, whether they occur or not."""
        chunks = self.column(name).chunks if name in self.categoricals else ()
        return [level for chunk in chunks for level in canonical(chunk.dictionary)]

    def _find_levels(self, name: str) -> tuple[list[str], Array]:
        try:
            column = self.column(name)
            column = column.cast(pa.string()) if pa.types.is_null(column.type) else column
            coded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
            coded = coded.chunk(0) if coded.num_chunks == 1 else coded.combine_chunks()
            levels, indices = canonical(coded.dictionary), coded.indices
        except pa.ArrowException as error:
            raise InputError(f"{self.name}, column {name!r}: cannot use its values ({error}); drop it") from None
        if indices.null_count:
            levels, indices = [*levels, MISSING], indices.cast(pa.int32()).fill_null(len(levels))
        codes = indices.to_numpy()
        if (used := _occurring(codes, len(levels))).all():
            return levels, codes
        position = np.cumsum(used, dtype=np.min_scalar_type(-len(levels) - 1)) - 1
        return list(compress(levels, used)), position[codes]

    def slice(self, rows: slice) -> "Table":
        place = self.place
        return replace(self, cells=self.cells[rows], place=lambda row: place(rows.start + row))

    def select(self, keep: Array) -> "Table":
        rows, place = np.flatnonzero(keep), self.place
        return replace(self, cells=self.cells.filter(keep), place=lambda row: place(int(rows[row])))


def sparse_column(matrix: sp.csr_array) -> pa.Array:
    """A matrix as one Arrow column, so that it is sliced and filtered with the others."""
    parts = matrix.indices.astype(np.int32, copy=False), matrix.data.astype(np.float64, copy=False)
    entries = pa.StructArray.from_arrays(parts, ["index", "value"])
    return pa.LargeListArray.from_arrays(matrix.indptr.astype(np.int64), entries)


def _as_matrix(column: pa.ChunkedArray, width: int) -> sp.csr_array:
    rows = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    indices, values = (part.to_numpy() for part in rows.flatten().flatten())
    starts = starts_of(pc.list_value_length(rows).to_numpy())
    return sp.csr_array(
        (values, indices, starts.astype(np.int32) if len(values) < 2**31 else starts), (len(rows), width)
    )


def _occurring(codes: Array, count: int) -> Array:
    """Which of so many codes occur. As a rule all do, and a small share of the rows shows it."""
    used, stride = np.zeros(count, bool), max(_SEARCH_ROWS, count)
    for start in range(0, len(codes), stride):
        used[codes[start : start + stride].astype(np.intp)] = True
        if used.all():
            break
    return used


def canonical(values: pa.Array) -> list[str]:
    """One text for a level, whether it came as 7, 7.0 or " 7", so that formats can be mixed."""
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        return [MISSING if np.isnan(n) else np.format_float_positional(n + 0, trim="-") for n in numbers]
    text = values.cast(pa.large_string())
    text = text.fill_null(MISSING) if text.null_count else text
    if pa.types.is_integer(values.type):
        return text.to_numpy(zero_copy_only=False).tolist()
    text = pc.replace_substring_regex(pc.utf8_trim_whitespace(text), r"^(-?\d+)\.0+$", r"\1")
    return [level if level.isascii() else normalize("NFC", level) for level in text.to_numpy(False).tolist()]


def check_header(source: str, names: Sequence[str], sparse: int = 0) -> None:
    """So many `sparse` columns do not count against the limit."""
    if len(names) - sparse > limits.COLUMNS:
        raise InputError(f"{source} has {len(names):,} columns, over the limit of {limits.COLUMNS:,}; use LIBSVM text")
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{source} has {count} columns called {name!r}; rename or remove all but one")


def no_such_column(source: str, name: str, names: Collection[str]) -> InputError:
    hint = suggestion(name, names) or f" Its columns are {listing(names)}."
    return InputError(f"{source} has no column {name!r}.{hint}")
