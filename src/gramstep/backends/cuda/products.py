"""The full-batch products with X, from tensors on the device to tensors there: which kernel, on what grid."""

import math
from typing import Any

import torch
from triton import cdiv, next_power_of_2

from gramstep.backends.cuda import device, losses, passes
from gramstep.backends.cuda.losses import DeviceTargets
from gramstep.backends.cuda.rows import DeviceRows, tiling
from gramstep.objective.losses import Loss

_REGISTER_TILE = 4096  # entries of X that a program can hold beside as many float64 sums
_PART_WORDS = 1 << 24  # of all programs' sums together, to bound their memory
_LOSS_ROWS = 128  # one for each thread of a program
_WARP, _REGISTER_WARPS = 32, 8  # a register tile is at least a warp wide, and is spread over twice the usual warps


class Products:
    """The methods are those of `Matrix`. None of them waits for the device."""

    def __init__(self, X: DeviceRows) -> None:
        self._X, self._tiling = X, tiling(X)

    def _tiles(self, rows: int) -> int:
        return cdiv(self._X.height, rows)

    def _parts(self, shape: tuple[int, int], rows: int) -> tuple[int, torch.Tensor, int]:
        """For a sum over tiles of so many rows: the number of programs, their parts, and the distance between parts."""
        programs, words = min(self._tiles(rows), device.resident_programs()), math.prod(shape)
        if self._X.indptr is not None:
            return programs, device.zeros(1, *shape), 0
        programs = min(programs, 1 + _PART_WORDS // max(words, 1))
        return programs, device.zeros(programs, *shape), words

    def _gradient_kernel(self, outputs: int) -> tuple[Any, dict[str, int]]:
        columns = max(_WARP, next_power_of_2(self._X.width))
        if self._X.indptr is not None or outputs > 1 or columns > _REGISTER_TILE:
            return passes.gradient, self._tiling
        tile = {"ROWS": _REGISTER_TILE // columns, "COLUMNS": columns, "num_warps": _REGISTER_WARPS}
        return passes.gradient_in_registers, tile

    def gradient(self, loss: Loss, targets: DeviceTargets, coef: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The loss and then the gradient, in one flat tensor; and the margins."""
        X, (kernel, tile) = self._X, self._gradient_kernel(len(coef))
        programs, parts, part_size = self._parts((len(coef), X.width + 1), tile["ROWS"])
        margins, totals = device.empty(len(coef), X.height), device.empty(programs)
        arguments = X, targets, coef, margins, totals, parts, part_size
        device.launch(kernel, (programs,), *arguments, **losses.constants_of(loss, X.width), **tile)
        return torch.cat([totals.sum(0, keepdim=True), parts.sum(0).view(-1)]), margins

    def derivatives(
        self, loss: Loss, targets: DeviceTargets, margins: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        totals, (slope, curvature) = device.empty(self._tiles(_LOSS_ROWS)), device.empty(2, *margins.shape)
        arguments = targets, self._X.height, margins, totals, slope, curvature
        constants = losses.constants_of(loss, self._X.width)
        device.launch(passes.derivatives, (len(totals),), *arguments, **constants, ROWS=_LOSS_ROWS)
        return totals.sum(), slope, curvature

    def margins(self, coef: torch.Tensor) -> torch.Tensor:
        out, grid = device.empty(len(coef), self._X.height), (self._tiles(self._tiling["ROWS"]), len(coef))
        device.launch(passes.margins, grid, self._X, coef, out, **self._tiling)
        return out

    def transposed(self, values: torch.Tensor) -> torch.Tensor:
        programs, parts, part_size = self._parts((len(values), self._X.width), self._tiling["ROWS"])
        device.launch(passes.transposed, (programs, len(values)), self._X, values, parts, part_size, **self._tiling)
        return torch.column_stack([parts.sum(0), values.sum(1)])

    def moments(self, weights: torch.Tensor, centre: torch.Tensor) -> torch.Tensor:
        programs, parts, part_size = self._parts((3, self._X.width), self._tiling["ROWS"])
        device.launch(passes.moments, (programs,), self._X, weights, centre, parts, part_size, **self._tiling)
        return parts.sum(0)

    def squared_norms(self) -> torch.Tensor:
        out = device.empty(self._X.height)
        device.launch(passes.squared_norms, (self._tiles(self._tiling["ROWS"]),), self._X, out, **self._tiling)
        return out
