"""The `Matrix` of the CUDA backend. X and the margins stay on the device; coefficients come and go."""

from functools import cached_property

import numpy as np
import torch

from gramstep.backends.cpu.active_set import minimise
from gramstep.backends.cuda import copies, device, losses
from gramstep.backends.cuda.column_gram import column_gram
from gramstep.backends.cuda.products import Products
from gramstep.backends.cuda.rows import DeviceRows
from gramstep.backends.cuda.stepper import CudaStepper
from gramstep.backends.protocols import Matrix, Minimum, Quadratic, StepRule
from gramstep.core.arrays import Array, DType, Rows
from gramstep.core.precision import format_of
from gramstep.core.protocols import Buffer
from gramstep.core.tensors import NUMPY_TYPES, TORCH_FORMATS, as_array
from gramstep.objective.losses import Loss
from gramstep.objective.targets import Targets


def _doubles(array: Array) -> torch.Tensor:
    return device.upload(array, torch.float64)


class CudaMatrix(Matrix):
    backend = "cuda"
    threads = 1

    def __init__(self, X: DeviceRows) -> None:
        self._X, self._products = X, Products(X)
        self.shape: tuple[int, int] = (X.height, X.width)
        self.dtype, self.sparse, self.stored = NUMPY_TYPES[X.data.dtype], X.indptr is not None, X.stored

    def gradient(self, loss: Loss, targets: Targets, coef: Array, lean: bool = False) -> tuple[float, Array, Buffer]:
        with device.phase("gradient"):
            sums, margins = self._products.gradient(loss, losses.on_device(loss, targets), _doubles(coef))
            sums = as_array(sums)
        return float(sums[0]), sums[1:].reshape(coef.shape), margins

    def derivatives(self, loss: Loss, targets: Targets, margins: torch.Tensor) -> tuple[float, Array, Array]:
        with device.phase("derivatives"):
            total, slope, curvature = self._products.derivatives(loss, losses.on_device(loss, targets), margins)
            return float(as_array(total)), as_array(slope), as_array(curvature)

    def on_host(self, margins: torch.Tensor) -> Array:
        return as_array(margins)

    def margins(self, coef: Array) -> Array:
        return as_array(self._products.margins(_doubles(coef)))

    def transposed(self, values: Array) -> Array:
        return as_array(self._products.transposed(_doubles(values)))

    def gram(self, rows: Array, weights: Array, centre: Array, dtype: DType) -> Array:
        with device.phase("column gram"):
            gram = column_gram(self._X, device.upload(rows, torch.int64), _doubles(weights), _doubles(centre))
            return as_array(gram.to(TORCH_FORMATS[format_of(np.dtype(dtype))]))

    def moments(self, weights: Array, centre: Array) -> Array:
        return as_array(self._products.moments(_doubles(weights), _doubles(centre)))

    def squared_norms(self) -> Array:
        return as_array(self._products.squared_norms())

    @cached_property
    def _counts(self) -> Array:
        rows, columns = self.shape
        return as_array(torch.bincount(self._X.indices, minlength=columns)) if self.sparse else np.full(columns, rows)

    def column_counts(self) -> Array:
        return self._counts

    def gather(self, rows: Array, columns: Array, centre: Array, scale: Array, dtype: DType) -> "CudaMatrix":
        copy, storage = copies.sparse_copy if self.sparse else copies.dense_copy, format_of(np.dtype(dtype))
        with device.phase("copy"):
            return CudaMatrix(copy(self._X, rows, columns, _doubles(centre), _doubles(scale), TORCH_FORMATS[storage]))

    def compressed(self) -> "CudaMatrix":
        return self if self.sparse else CudaMatrix(copies.compressed(self._X))

    def to_host(self) -> Rows:
        return copies.downloaded(self._X)

    @classmethod
    def like(cls, rows: Rows) -> "CudaMatrix":
        with device.phase("upload"):
            return cls(copies.uploaded(rows))

    def minimise(self, model: Quadratic, hessian: Array, sweeps: int) -> Minimum:
        """One coordinate after another, and X is not read: work for the host."""
        return minimise(model, hessian, sweeps)

    def stepper(self, targets: Targets, rule: StepRule) -> CudaStepper:
        return CudaStepper(self._X, targets, rule)
