"""A table's rows on the device. Only the codes cross the bus; there they become CSR, which remembers its levels."""

from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch

from gramstep.backends.cuda import device
from gramstep.backends.cuda.arrays import segment_sums, tensor_of
from gramstep.backends.cuda.matrix import CudaMatrix
from gramstep.backends.cuda.rows import DeviceRows
from gramstep.backends.protocols import CrossTables, LevelMatrix
from gramstep.core.arrays import Array, DType
from gramstep.core.buffers import on_host
from gramstep.core.coded import Coded
from gramstep.core.protocols import Buffer
from gramstep.core.tensors import as_array


class CudaLevelMatrix(CudaMatrix, LevelMatrix):
    def __init__(self, X: DeviceRows, levels: Array, number_columns: Array) -> None:
        super().__init__(X)
        self.levels, self.number_columns = levels, number_columns

    @classmethod
    def of(cls, rows: Coded) -> Self:
        """As `Coded.tocsr`, with the numbers' zeros kept."""
        (height, width), categories = rows.shape, len(rows.codes)
        places = np.argsort(np.argsort(np.append(rows.levels[:, 0], rows.number_columns), kind="stable"))
        with device.allocating("X", 2 * height * len(places) * (rows.dtype.itemsize + 4)), device.phase("upload"):
            indices, values = device.empty(height, len(places), dtype=torch.int32), device.empty(height, len(places))
            of_levels, of_numbers = map(tensor_of, np.split(places, [categories]))
            indices[:, of_levels] = device.upload(rows.codes.view(np.int32)).T
            indices[:, of_numbers] = device.upload(rows.number_columns, torch.int32)
            values.fill_(1.0)[:, of_numbers] = device.upload(rows.numbers).T
            stored = indices < width
            indptr = torch.cat([device.zeros(1, dtype=torch.int64), stored.sum(1).cumsum(0)])
            X = DeviceRows(values[stored], indices[stored], indptr, height, width)
        return cls(X, rows.levels, rows.number_columns)

    def always_stored(self) -> Array:
        return np.isin(np.arange(self.shape[1]), self.number_columns)

    def gather(self, rows: Buffer, columns: Array, centre: Array, scale: Array, dtype: DType) -> CudaMatrix:  # type: ignore[override]
        copy = super().gather(rows, columns, centre, scale, dtype)
        if dtype != self.dtype or centre.any() or (scale != 1).any():
            return copy
        levels, numbers = np.searchsorted(columns, self.levels), np.flatnonzero(np.isin(columns, self.number_columns))
        return CudaLevelMatrix(copy._X, levels[levels[:, 0] < levels[:, 1]], numbers)

    def compressed(self) -> CudaMatrix:  # type: ignore[override]
        X, kept = self._X, self._X.data != 0
        indptr = torch.cat([device.zeros(1, dtype=torch.int64), kept.cumsum(0)])[X.indptr]
        return CudaMatrix(DeviceRows(X.data[kept], X.indices[kept], indptr, X.height, X.width))

    @cached_property
    def _pairs(self) -> list[tuple[torch.Tensor, Array]]:
        """For each two categories: which pair of levels each row has, and those pairs. No level counts as 0."""
        size, coef = self.shape[1] + 1, np.zeros((len(self.levels), self.shape[1] + 1))
        for line, (first, last) in zip(coef, self.levels, strict=True):
            line[first:last] = np.arange(first, last) + 1
        codes = [self.margins(line[None]).tensor[0].long() for line in coef]
        found = (torch.unique(a * size + b, return_inverse=True) for a, b in combinations(codes, 2))
        return [(of_rows, np.array(np.divmod(as_array(pairs), size))) for pairs, of_rows in found]

    @cached_property
    def _numbers(self) -> Buffer:
        return self.select(columns=self.number_columns).dense()

    def cross_tables(self, weights: Buffer, centre: Array) -> CrossTables:
        width, weights = self.shape[1], self.buffer(weights)
        U = np.column_stack([self._numbers - centre[self.number_columns], self.ones()])
        with_numbers = self.transposed(weighted := U.T * weights).T.copy()
        with_numbers[np.append(self.number_columns, width)] = on_host(weighted @ U)
        pairs = sp.csr_array((width + 1, width + 1))
        for of_rows, places in self._pairs:
            pairs += sp.csr_array((as_array(segment_sums(of_rows, weights.tensor)), tuple(places)), pairs.shape)
        return CrossTables(pairs[1:, 1:], with_numbers)
