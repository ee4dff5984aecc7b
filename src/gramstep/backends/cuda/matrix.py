"""The `Matrix` of the CUDA backend. X and all that has an entry for each row stay on the device."""

from functools import cached_property

import numpy as np
import torch

from gramstep.backends.cpu.active_set import minimise
from gramstep.backends.cuda import cells, copies, device, losses
from gramstep.backends.cuda.arrays import DeviceArray, on_device, tensor_of
from gramstep.backends.cuda.dense import DenseProducts
from gramstep.backends.cuda.passes import Counts
from gramstep.backends.cuda.products import Products
from gramstep.backends.cuda.rows import DeviceRows
from gramstep.backends.cuda.stepper import CudaStepper
from gramstep.backends.protocols import Matrix, Minimum, ModelBlock, Prices, Quadratic, StepRule
from gramstep.core.arrays import Array, DType, Rows
from gramstep.core.buffers import on_host
from gramstep.core.precision import format_of
from gramstep.core.protocols import Buffer
from gramstep.core.tensors import NUMPY_TYPES, TORCH_FORMATS, as_array
from gramstep.objective.losses import Loss
from gramstep.objective.targets import Targets

HOST_FACTOR = 256  # columns up to which the host factors a matrix sooner than the card's launches return

# Estimates from an H100's data sheet: 2.5 TB/s, and 40 TFLOP/s in float64. The unit is 0.03 ns.
_PRICES = Prices(
    dense_entry=0.06,
    sparse_entry=0.5,
    row_loss=0.5,
    call=5e6,
    further_output=0.05,
    coefficient=800,
    gather_row=5,
    gather_entry=0.12,
    sparse_pair=0.7,
    product_byte=1e-4,
    factor_byte=2e-4,
    factor_entry=2,
    factor_column=5e4,
    eigenvectors=10,
    host=3,
)


def _doubles(values: Buffer) -> torch.Tensor:
    return tensor_of(values, np.float64).contiguous()


def _indices(values: Buffer) -> torch.Tensor:
    return tensor_of(values, np.int64).contiguous()


def _counts_of(block: ModelBlock) -> Counts | None:
    if not len(block.cells):
        return None
    return Counts(_doubles(block.counts), tensor_of(block.cells, np.int32).contiguous(), block.counts.shape[1])


class CudaMatrix(Matrix):
    backend = "cuda"
    threads = 1
    prices = _PRICES

    def __init__(self, X: DeviceRows) -> None:
        self._X, self._products = X, Products(X)
        self.shape: tuple[int, int] = (X.height, X.width)
        self.dtype, self.sparse, self.stored = NUMPY_TYPES[X.data.dtype], X.indptr is not None, X.stored

    def buffer(self, values: Buffer) -> Buffer:
        with device.allocating("a value for each row", values.nbytes):
            return on_device(values)

    def for_factoring(self, squares: Buffer) -> Buffer:
        return on_host(squares) if squares.shape[-1] <= HOST_FACTOR else on_device(squares)

    def gradient(self, loss: Loss, targets: Targets, coef: Array, lean: bool = False) -> tuple[float, Array, Buffer]:
        with device.phase("gradient"):
            sums, margins = self._products.gradient(loss, losses.on_device(loss, targets), _doubles(coef))
            sums = as_array(sums)
        return float(sums[0]), sums[1:].reshape(coef.shape), DeviceArray(margins)

    def gradients(self, loss: Loss, targets: Targets, block: ModelBlock) -> tuple[Array, Array, Buffer]:
        with device.phase("gradient"):
            centre = _doubles(block.centre) if block.dtype == np.float32 else None
            arguments = losses.on_device(loss, targets), _doubles(block.coefs), _counts_of(block), centre
            sums, margins = self._products.gradients(loss, *arguments)
            sums = as_array(sums)
        return sums[:, 0].copy(), sums[:, 1:].copy().reshape(block.coefs.shape), DeviceArray(margins)

    def losses(self, loss: Loss, targets: Targets, coefs: Array, rows: Buffer) -> Array:
        return as_array(self._products.losses(loss, losses.on_device(loss, targets), _doubles(coefs), _indices(rows)))

    def derivatives(self, loss: Loss, targets: Targets, margins: Buffer) -> tuple[float, Buffer, Buffer]:
        with device.phase("derivatives"):
            total, *terms = self._products.derivatives(loss, losses.on_device(loss, targets), _doubles(margins))
            return float(as_array(total)), *map(DeviceArray, terms)  # type: ignore[return-value]

    def margins(self, coef: Array) -> Buffer:
        return DeviceArray(self._products.margins(_doubles(coef)))

    def transposed(self, values: Buffer) -> Array:
        return as_array(self._products.transposed(_doubles(values)))

    def gram(self, rows: Buffer, weights: Buffer, centre: Array, dtype: DType) -> Buffer:
        with device.phase("column gram"):
            storage = TORCH_FORMATS[format_of(np.dtype(dtype))]
            return DeviceArray(self._products.gram(_indices(rows), _doubles(weights), _doubles(centre), storage))

    def moments(self, weights: Buffer, centre: Array) -> Array:
        return as_array(self._products.moments(_doubles(weights), _doubles(centre)))

    def many_moments(self, weights: Buffer, centre: Array, powers: tuple[int, ...]) -> Array:
        if self.sparse or len(weights) == 1:
            return super().many_moments(weights, centre, powers)
        return as_array(DenseProducts(self._X).many_moments(_doubles(weights), _doubles(centre), powers))

    def squared_norms(self) -> Buffer:
        return DeviceArray(self._products.squared_norms())

    def row_hashes(self) -> Array:
        return as_array(cells.row_hashes(self._X)).view(np.uint64)

    def cells_among(self, sizes: Array, least: float) -> Array:
        return as_array(cells.cells_among(self._X, _doubles(np.append(sizes[sizes < least], least))))

    @cached_property
    def _counts(self) -> Array:
        rows, columns = self.shape
        return as_array(torch.bincount(self._X.indices, minlength=columns)) if self.sparse else np.full(columns, rows)

    def column_counts(self) -> Array:
        return self._counts

    def gather(self, rows: Buffer, columns: Array, centre: Array, scale: Array, dtype: DType) -> "CudaMatrix":
        copy, storage = copies.sparse_copy if self.sparse else copies.dense_copy, format_of(np.dtype(dtype))
        with device.phase("copy"):
            arguments = _indices(rows), columns, _doubles(centre), _doubles(scale), TORCH_FORMATS[storage]
            return CudaMatrix(copy(self._X, *arguments))

    def compressed(self) -> "CudaMatrix":
        return self if self.sparse else CudaMatrix(copies.compressed(self._X))

    def to_host(self) -> Rows:
        return copies.downloaded(self._X)

    def dense(self) -> Buffer:
        return DeviceArray((copies.expanded(self._X) if self.sparse else self._X).data)

    @staticmethod
    def like(rows: Rows) -> "CudaMatrix":
        with device.phase("upload"):
            return CudaMatrix(copies.uploaded(rows))

    def minimise(self, model: Quadratic, hessian: Array, sweeps: int) -> Minimum:
        """One coordinate after another, and X is not read: work for the host."""
        return minimise(model, hessian, sweeps)

    def stepper(self, targets: Targets, rule: StepRule) -> CudaStepper:
        return CudaStepper(self._X, targets, rule)
