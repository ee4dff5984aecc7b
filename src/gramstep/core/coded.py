"""A table's rows with its categories as codes, so that no cell of a category stores a value."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from gramstep.core.arrays import Array
from gramstep.core.pool import pieces

# A block of rows stays in cache while its columns are written one by one, and is long enough to hide NumPy's overhead.
_BLOCK_ROWS, _BLOCK_ENTRIES = 1024, 1 << 16
_CSR_ROWS, _CSR_ENTRIES = 64, 1 << 16  # expanded at a time, so that nothing but the result is as large as the table


@dataclass(frozen=True, eq=False)
class Coded:
    """Stored by column, as a frame is. Each code is the column of its cell's level, or `width` if that has none."""

    codes: Array
    """uint32, of shape (categories, rows)."""
    levels: Array
    """For each category, the first column of its levels and the one after the last."""
    numbers: Array
    """float64, of shape (len(number_columns), rows)."""
    number_columns: Array
    width: int

    dtype = np.dtype(np.float64)

    @property
    def shape(self) -> tuple[int, int]:
        return self.codes.shape[1], self.width

    def tocsr(self, keep_zeros: bool = False) -> sp.csr_array:
        """`keep_zeros` stores those of the numbers."""
        rows, order = self.shape[0], np.argsort(np.append(self.levels[:, 0], self.number_columns), kind="stable")
        index_type = np.int32 if max(rows * len(order), self.width) < 2**31 else np.int64
        coded, numbered = np.split(np.argsort(order), [len(self.codes)])
        count = rows * len(order)  # at most; pages that are never written take no memory
        data, indices, indptr = np.empty(count), np.empty(count, index_type), np.zeros(rows + 1, index_type)
        for some in pieces(0, rows, max(_CSR_ROWS, _CSR_ENTRIES // max(len(order), 1))):
            first, shape = int(indptr[some.start]), (height := some.stop - some.start, len(order))
            columns, values = (each[first:][: height * len(order)].reshape(shape) for each in (indices, data))
            columns[:, coded], columns[:, numbered] = self.codes[:, some].T, self.number_columns
            values[:] = 1.0
            values[:, numbered] = self.numbers[:, some].T
            stored = (columns < self.width) & (keep_zeros or values != 0)
            is_full = stored.all()
            indptr[1:][some] = first + np.cumsum(np.full(height, len(order)) if is_full else stored.sum(axis=1))
            if not is_full:
                data[first : indptr[some.stop]], indices[first : indptr[some.stop]] = values[stored], columns[stored]
        return sp.csr_array((data[: indptr[-1]], indices[: indptr[-1]], indptr), self.shape)


def row_major(columns: list[Array], rows: int, dtype: type, out: Array | None = None) -> Array:
    out = np.empty((rows, len(columns)), dtype) if out is None else out
    block = max(_BLOCK_ROWS, _BLOCK_ENTRIES // max(len(columns), 1))
    for start in range(0, rows, block):
        for at, column in enumerate(columns):
            out[start : start + block, at] = column[start : start + block]
    return out
