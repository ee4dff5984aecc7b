"""The full-batch products with X, from tensors on the device to tensors there: which kernels, on what grid.

Dense rows are read once for a gradient where the chip can hold its sums. Otherwise, and on CSR rows, a gradient is the
margins, then the loss at them, then the transposed product. Either way a loaded tile serves many classes or models.
"""

from functools import cached_property
from typing import Any

import torch
import triton
import triton.language as tl
from triton import cdiv, next_power_of_2

from gramstep.backends.cuda import device, losses, passes
from gramstep.backends.cuda.dense import DenseProducts
from gramstep.backends.cuda.losses import DeviceTargets
from gramstep.backends.cuda.passes import Counts
from gramstep.backends.cuda.rows import DeviceRows, entries, iota, span, splits, tiling, widened
from gramstep.backends.cuda.sparse import SparseProducts
from gramstep.backends.cuda.tensor_cores import MOST_REGISTERS, power_within
from gramstep.objective.losses import Loss

_WARP, _REGISTERS = 32, 1 << 16  # threads, and the registers of a multiprocessor

ONE_MODEL_COLUMNS = 8192  # beyond them, the weights and the sums outgrow the registers
_ROW_BYTES = 1 << 15  # two rows must fit the shared memory of any card
_THREAD_ENTRIES = 32  # of a tile, which a thread holds in float64 while the loss is evaluated
_THREAD_BYTES = 128  # of a tile, so that two tiles for each thread fit the shared memory of any card
_THREAD_COLUMNS = 8  # more would cost registers, and fewer would cost exchanges between threads
_ROW_THREADS = 8  # at least, so that each load takes whole sectors
_FOUR_WARPS, _THREE_PROGRAMS = 2048, 1024  # the most columns for each

MANY_MODELS_COLUMNS, _MANY_MODELS_LANES = 64, 16  # the same limit, where each lane has weights and sums
_LEAST_LANES, _WARP_ROWS, _MANY_MODELS_TILE = 8, 16, 2048  # of a product on Tensor Cores, and what shared memory holds
_LOSS_TILE, _LOSS_ROWS = 1024, 256  # margins and rows of a program: a few for each thread
BLOCK_WORDS, _BLOCK_SHARE = 1 << 26, 4  # a group of models has at most so many margins, or one for so many entries


@triton.jit
def squared_norms(X: tl.tuple, out: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> None:
    rows = iota(tl.program_id(0).to(tl.int64) * ROWS, ROWS)
    first, length, longest = span(X, rows, rows < X.height)
    sums = tl.zeros((ROWS, COLUMNS), tl.float64)
    for at in range(0, longest, COLUMNS):
        x = widened(entries(X, first, length, at, COLUMNS)[0], tl.float64)
        sums += x * x
    tl.store(out + rows, tl.sum(sums, 1), rows < X.height)


class Products:
    """The methods are those of `Matrix`. Once a CSR matrix has its copy by columns, none waits for the device.

    A model's sums are one line: its loss, and then its gradient.
    """

    def __init__(self, X: DeviceRows) -> None:
        self._X, self._is_dense = X, X.indptr is None
        self._linear = DenseProducts(X) if self._is_dense else SparseProducts(X)

    def gradient(self, loss: Loss, targets: DeviceTargets, coef: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The sums and the margins."""
        X = self._X
        if not self._is_dense or len(coef) > 1 or X.width > min(ONE_MODEL_COLUMNS, _ROW_BYTES // X.data.itemsize):
            sums, margins = self.gradients(loss, targets, coef[None])
            return sums[0], margins
        (programs, tile), function = self._one_model_launch, losses.constants_of(loss, X.width)["LOSS_FUNCTION"]
        margins, parts = device.empty(1, X.height), device.empty(programs, X.width + 2)
        device.launch(passes.one_model, (programs,), X, targets, coef, margins, parts, function, **tile)
        return parts.sum(0), margins

    @cached_property
    def _one_model_launch(self) -> tuple[int, dict[str, int]]:
        """As many programs as the card holds at once. While one waits on its loss, its neighbours compute."""
        X: Any = self._X
        width = max(_ROW_THREADS, next_power_of_2(X.width))
        warps, resident = (8, 1) if width > _FOUR_WARPS else (4, 2) if width > _THREE_PROGRAMS else (4, 3)
        threads, vector = _WARP * warps, X.vector.value
        held = min(_THREAD_ENTRIES, _THREAD_BYTES // X.data.itemsize)
        columns = min(width, vector * min(max(width // _THREAD_COLUMNS, _ROW_THREADS), threads))
        rows = max(1, min(threads * held // width, threads))
        tile = {"ROWS": rows, "ABREAST": min(rows, threads * vector // columns), "CHUNKS": width // columns}
        tile |= {"COLUMNS": columns, "num_warps": warps}
        tile["maxnreg"] = min(_REGISTERS // (resident * threads) // 8 * 8, MOST_REGISTERS)  # they come in eights
        return min(cdiv(X.height, rows), resident * device.multiprocessors()), tile

    def gradients(
        self,
        loss: Loss,
        targets: DeviceTargets,
        coefs: torch.Tensor,
        counts: Counts | None = None,
        centre: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each model's sums, and the first's margins. A centre allows products in float32."""
        margins = device.empty(loss.outputs, self._X.height)
        if self._fits_on_chip(loss):
            return self._many_models(loss, targets, coefs, counts, None, margins), margins
        linear = DenseProducts(self._X, centre) if self._is_dense else self._linear
        sums: list[torch.Tensor] = []
        for group in self._groups(coefs, self._X.height):
            products = linear.margins(coefs[group].flatten(0, 1))
            slopes, first = torch.empty_like(products), None if sums else margins
            own = None if counts is None else counts._replace(table=counts.table[group])
            totals = self._at_margins(loss, targets, products, own, margins=first, slopes=slopes)
            sums.append(torch.column_stack([totals, linear.transposed(slopes).view(len(totals), -1)]))
        return torch.cat(sums) if len(sums) > 1 else sums[0], margins

    def losses(self, loss: Loss, targets: DeviceTargets, coefs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """Only these rows are read."""
        if self._fits_on_chip(loss):
            return self._many_models(loss, targets, coefs, None, rows, None)[:, 0]
        products = (self._linear.margins(coefs[group].flatten(0, 1), rows) for group in self._groups(coefs, len(rows)))
        return torch.cat([self._at_margins(loss, targets, each, chosen=rows) for each in products])

    def _fits_on_chip(self, loss: Loss) -> bool:
        return self._is_dense and self._X.width < MANY_MODELS_COLUMNS and loss.outputs <= _MANY_MODELS_LANES

    def _groups(self, coefs: torch.Tensor, rows: int) -> list[slice]:
        size = max(1, max(BLOCK_WORDS, self._X.stored // _BLOCK_SHARE) // max(coefs.shape[1] * rows, 1))
        return [slice(first, first + size) for first in range(0, len(coefs), size)]

    def _many_models(
        self,
        loss: Loss,
        targets: DeviceTargets,
        coefs: torch.Tensor,
        counts: Counts | None,
        chosen: torch.Tensor | None,
        margins: torch.Tensor | None,
    ) -> torch.Tensor:
        X, (models, outputs, size) = self._X, coefs.shape
        count, lanes = X.height if chosen is None else len(chosen), max(_LEAST_LANES, next_power_of_2(outputs))
        columns = power_within(size, MANY_MODELS_COLUMNS)
        warps = min(4, _MANY_MODELS_TILE // (columns * _WARP_ROWS))
        tile = {"LANES": lanes, "ROWS": warps * _WARP_ROWS, "COLUMNS": columns}
        constants = losses.constants_of(loss, X.width) | tile | {"num_warps": warps, "maxnreg": MOST_REGISTERS}
        groups = models if outputs > 1 else cdiv(models, lanes)
        programs = splits(count, groups)
        parts = device.empty(programs, models, 1 if margins is None else 1 + outputs * size)
        arguments = X, targets, counts, chosen, count, coefs, models, margins, parts
        device.launch(passes.many_models, (groups, programs), *arguments, **constants)
        return parts.sum(0)

    def _at_margins(
        self,
        loss: Loss,
        targets: DeviceTargets,
        products: torch.Tensor,
        counts: Counts | None = None,
        chosen: torch.Tensor | None = None,
        margins: torch.Tensor | None = None,
        slopes: torch.Tensor | None = None,
        curvatures: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Each model's loss. See `passes.at_margins`."""
        models, count = len(products) // loss.outputs, products.shape[1]
        constants = losses.constants_of(loss, self._X.width)
        rows = max(1, min(_LOSS_TILE // constants["LANES"], _LOSS_ROWS))
        parts = device.empty(cdiv(count, rows), models)
        arguments = targets, counts, chosen, count, self._X.height, products, models, parts, margins, slopes, curvatures
        device.launch(passes.at_margins, (parts.numel(),), *arguments, **constants, ROWS=rows)
        return parts.sum(0)

    def derivatives(
        self, loss: Loss, targets: DeviceTargets, margins: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        slopes, curvatures = torch.empty_like(margins), torch.empty_like(margins)
        totals = self._at_margins(loss, targets._replace(offset=None), margins, slopes=slopes, curvatures=curvatures)
        return totals[0], slopes, curvatures

    def margins(self, coef: torch.Tensor) -> torch.Tensor:
        return self._linear.margins(coef)

    def transposed(self, values: torch.Tensor) -> torch.Tensor:
        return self._linear.transposed(values)

    def moments(self, weights: torch.Tensor, centre: torch.Tensor) -> torch.Tensor:
        return self._linear.moments(weights, centre)

    def gram(self, rows: torch.Tensor, weights: torch.Tensor, centre: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        return self._linear.gram(rows, weights, centre, dtype)

    def squared_norms(self) -> torch.Tensor:
        X, out = self._X, device.empty(self._X.height)
        device.launch(squared_norms, (cdiv(X.height, tiling(X)["ROWS"]),), X, out, **tiling(X))
        return out
