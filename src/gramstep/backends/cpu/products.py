"""Products of dense rows with many outputs, as matrix multiplications on blocks that stay in the cache."""

from collections.abc import Iterator

import numpy as np

from gramstep.backends.cpu.copies import widen
from gramstep.backends.cpu.losses import MARGIN, SLOPE, KernelLoss, block_loss, scratch_for
from gramstep.backends.cpu.rows import Dense
from gramstep.core.arrays import Array
from gramstep.core.pool import pieces

_MANY_OUTPUTS, _MANY_WEIGHTS = 32, 1 << 15  # below both, one output after another is quicker
_BLOCK_ROWS, _BLOCK_ENTRIES = 128, 1 << 16  # at least both, so that a call of the BLAS outweighs its overhead


def are_quicker(X: Dense, outputs: int) -> bool:
    return outputs >= _MANY_OUTPUTS or (outputs >= _MANY_OUTPUTS // 4 and outputs * X.width >= _MANY_WEIGHTS)


def _blocks(X: Dense, start: int, stop: int, outputs: int) -> Iterator[tuple[slice, Array]]:
    """Rows in float64, each block in the memory of the last."""
    height = max(_BLOCK_ROWS, _BLOCK_ENTRIES // (X.width + outputs))
    buffer = np.empty((min(height, stop - start), X.width))
    for rows in pieces(start, stop, height):
        widen(X, rows.start, block := buffer[: rows.stop - rows.start])
        yield rows, block


def gradient(X: Dense, start: int, stop: int, loss: KernelLoss, coef: Array, margins: Array, out: Array) -> float:
    """See `passes.gradient`."""
    total, weights, scratch = 0.0, coef[:, :-1], scratch_for(0, 0)
    for rows, block in _blocks(X, start, stop, len(coef)):
        scratch = scratch if scratch.shape[1:] == (len(coef), len(block)) else scratch_for(len(coef), len(block))
        np.matmul(weights, block.T, out=scratch[MARGIN])
        scratch[MARGIN] += coef[:, -1:]
        total += block_loss(loss, rows.start, len(block), scratch)
        out[:, :-1] += scratch[SLOPE] @ block
        out[:, -1] += scratch[SLOPE].sum(axis=1)
        if len(margins):
            margins[:, rows] = scratch[MARGIN]
    return total


def margins(X: Dense, start: int, stop: int, _: int, coef: Array, out: Array) -> None:
    for rows, block in _blocks(X, start, stop, len(coef)):
        np.matmul(coef[:, :-1], block.T, out=out[:, rows])


def transposed(X: Dense, start: int, stop: int, _: int, values: Array, out: Array) -> None:
    for rows, block in _blocks(X, start, stop, len(values)):
        out[:, :-1] += values[:, rows] @ block
