"""The `Matrix` of the CUDA backend. X and the margins stay on the device; coefficients come and go."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from triton import cdiv, next_power_of_2

from gramstep.backends.cpu.active_set import minimise
from gramstep.backends.cuda import copies, device, losses, passes
from gramstep.backends.cuda.gram import column_gram
from gramstep.backends.cuda.rows import DeviceRows, tiling
from gramstep.backends.cuda.stepper import CudaStepper
from gramstep.backends.protocols import Matrix, Minimum, Quadratic, StepRule
from gramstep.core.arrays import Array, DType, Rows
from gramstep.core.precision import format_of
from gramstep.core.protocols import Buffer
from gramstep.core.tensors import NUMPY_TYPES, TORCH_FORMATS, as_array
from gramstep.objective.losses import Loss
from gramstep.objective.targets import Targets

_REGISTER_TILE = 4096  # entries of X that a program can hold beside as many float64 sums
_PART_WORDS = 1 << 24  # of all programs' sums together, to bound their memory
_LOSS_ROWS = 128  # one for each thread of a program
_WARP, _REGISTER_WARPS = 32, 8  # a register tile is at least a warp wide, and is spread over twice the usual warps


def _doubles(array: Array) -> torch.Tensor:
    return device.upload(array, torch.float64)


class CudaMatrix(Matrix):
    backend = "cuda"
    threads = 1

    def __init__(self, X: DeviceRows) -> None:
        self._X, self._tiling = X, tiling(X)
        self.shape: tuple[int, int] = (X.height, X.width)
        self.dtype, self.sparse, self.stored = NUMPY_TYPES[X.data.dtype], X.indptr is not None, len(X.data)

    def _tiles(self, rows: int) -> int:
        return cdiv(self.shape[0], rows)

    def _parts(self, shape: tuple[int, int], rows: int) -> tuple[int, torch.Tensor, int]:
        """For a sum over tiles of so many rows: the number of programs, their parts, and the distance between parts."""
        programs, words = min(self._tiles(rows), device.resident_programs()), math.prod(shape)
        if self.sparse:
            return programs, device.zeros(1, *shape), 0
        programs = min(programs, 1 + _PART_WORDS // max(words, 1))
        return programs, device.zeros(programs, *shape), words

    def _gradient_kernel(self, outputs: int) -> tuple[Any, dict[str, int]]:
        columns = max(_WARP, next_power_of_2(self.shape[1]))
        if self.sparse or outputs > 1 or columns > _REGISTER_TILE:
            return passes.gradient, self._tiling
        tile = {"ROWS": _REGISTER_TILE // columns, "COLUMNS": columns, "num_warps": _REGISTER_WARPS}
        return passes.gradient_in_registers, tile

    def gradient(self, loss: Loss, targets: Targets, coef: Array, lean: bool = False) -> tuple[float, Array, Buffer]:
        with device.phase("gradient"):
            kernel, tile = self._gradient_kernel(len(coef))
            programs, parts, part_size = self._parts((len(coef), self.shape[1] + 1), tile["ROWS"])
            margins, totals = device.empty(len(coef), self.shape[0]), device.empty(programs)
            arguments = self._X, losses.on_device(loss, targets), _doubles(coef), margins, totals, parts, part_size
            device.launch(kernel, (programs,), *arguments, **losses.constants_of(loss, self.shape[1]), **tile)
            sums = as_array(torch.cat([totals.sum(0, keepdim=True), parts.sum(0).view(-1)]))
        return float(sums[0]), sums[1:].reshape(coef.shape), margins

    def derivatives(self, loss: Loss, targets: Targets, margins: torch.Tensor) -> tuple[float, Array, Array]:
        with device.phase("derivatives"):
            totals, (slope, curvature) = device.empty(self._tiles(_LOSS_ROWS)), device.empty(2, *margins.shape)
            arguments = losses.on_device(loss, targets), self.shape[0], margins, totals, slope, curvature
            constants = losses.constants_of(loss, self.shape[1])
            device.launch(passes.derivatives, (len(totals),), *arguments, **constants, ROWS=_LOSS_ROWS)
            return totals.sum().item(), as_array(slope), as_array(curvature)

    def on_host(self, margins: torch.Tensor) -> Array:
        return as_array(margins)

    def margins(self, coef: Array) -> Array:
        out, grid = device.empty(len(coef), self.shape[0]), (self._tiles(self._tiling["ROWS"]), len(coef))
        device.launch(passes.margins, grid, self._X, _doubles(coef), out, **self._tiling)
        return as_array(out)

    def transposed(self, values: Array) -> Array:
        programs, parts, part_size = self._parts((len(values), self.shape[1]), self._tiling["ROWS"])
        arguments = self._X, _doubles(values), parts, part_size
        device.launch(passes.transposed, (programs, len(values)), *arguments, **self._tiling)
        return np.column_stack([as_array(parts.sum(0)), values.sum(axis=1)])

    def gram(self, rows: Array, weights: Array, centre: Array, dtype: DType) -> Array:
        with device.phase("column gram"):
            gram = column_gram(self._X, device.upload(rows, torch.int64), _doubles(weights), _doubles(centre))
            return as_array(gram.to(TORCH_FORMATS[format_of(np.dtype(dtype))]))

    def moments(self, weights: Array, centre: Array) -> Array:
        programs, parts, part_size = self._parts((3, self.shape[1]), self._tiling["ROWS"])
        arguments = self._X, _doubles(weights), _doubles(centre), parts, part_size
        device.launch(passes.moments, (programs,), *arguments, **self._tiling)
        return as_array(parts.sum(0))

    def squared_norms(self) -> Array:
        out = device.empty(self.shape[0])
        device.launch(passes.squared_norms, (self._tiles(self._tiling["ROWS"]),), self._X, out, **self._tiling)
        return as_array(out)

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
