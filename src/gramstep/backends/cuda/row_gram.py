"""The Gram matrix of the rows of a block, for s-step SGD."""

from collections.abc import Sequence
from itertools import groupby

import torch
import triton
import triton.language as tl

from gramstep.backends.cuda import device
from gramstep.backends.cuda.rows import INTERPRETED, DeviceRows, entries, iota, rounded, span, widened
from gramstep.backends.protocols import gram_words

_DENSE_TILE, _DENSE_DEPTH_BYTES = 64, 128  # the rows of a warp group's MMA, and a cache line of each
_SPARSE_TILE = 32  # a warp's width


@triton.jit
def packed_starts(rows: tl.tensor, batch: tl.tensor) -> tl.tuple:
    """Where each row starts in a packed block, and its length there: the number of rows in earlier batches."""
    earlier = rows // batch * batch
    return earlier * (earlier - batch) // 2 + (rows - earlier) * earlier, earlier


@triton.jit(do_not_specialize=["start", "height"])
def dense_row_grams(
    X: tl.tuple,
    out: tl.tensor,
    start: tl.tensor,
    height: tl.tensor,
    BATCH: tl.constexpr,
    words: tl.tensor,
    SUMS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Y Y' on Tensor Cores. The grid is (blocks, tiles, tiles), and a tile above the diagonal does nothing."""
    block = tl.program_id(0).to(tl.int64)
    i, j = iota(tl.program_id(1) * ROWS, ROWS), iota(tl.program_id(2) * ROWS, ROWS)
    last = tl.minimum((tl.program_id(1) + 1) * ROWS, height) - 1
    if tl.program_id(2) * ROWS < last // BATCH * BATCH:
        first_i, length_i, _ = span(X, start + block * height + i, i < height)
        first_j, length_j, _ = span(X, start + block * height + j, j < height)
        sums = tl.zeros((ROWS, ROWS), SUMS)
        for at in range(0, X.width, COLUMNS):
            left = entries(X, first_i, length_i, at, COLUMNS)[0]
            right = entries(X, first_j, length_j, at, COLUMNS)[0]
            if INTERPRETED and left.dtype == tl.bfloat16:  # the interpreter would multiply the bits
                left, right = left.to(SUMS), right.to(SUMS)
            sums = tl.dot(left, tl.trans(right), sums, input_precision="ieee", out_dtype=SUMS)  # never TF32
        places, earlier = packed_starts(i, BATCH)
        wanted = (i < height)[:, None] & (j[None, :] < earlier[:, None])
        tl.store(out + block * words + places[:, None] + j[None, :], rounded(sums, out.dtype.element_ty), wanted)


@triton.jit(do_not_specialize=["start", "height", "batch", "words"], do_not_specialize_on_alignment=["out"])
def sparse_row_grams(
    X: tl.tuple,
    out: tl.tensor,
    start: tl.tensor,
    height: tl.tensor,
    batch: tl.tensor,
    words: tl.tensor,
    SUMS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A program bisects one row for the entries of a tile of earlier rows. The grid is (rows of all blocks, tiles)."""
    row, j = tl.program_id(0).to(tl.int64), iota(tl.program_id(1) * ROWS, ROWS)
    block, i = row // height, row % height
    place, earlier = packed_starts(i, batch)
    own = tl.load(X.indptr + start + row)
    count = (tl.load(X.indptr + start + row + 1) - own).to(tl.int32)
    first, length, longest = span(X, start + block * height + j, j < tl.where(count > 0, earlier, 0))
    sums = tl.zeros((ROWS, COLUMNS), SUMS)
    for at in range(0, longest, COLUMNS):
        values, columns, valid = entries(X, first, length, at, COLUMNS)
        low, left = tl.zeros((ROWS, COLUMNS), tl.int32), count
        while left > 1:
            half = left // 2
            low = tl.where(tl.load(X.indices + own + low + half) <= columns, low + half, low)
            left -= half
        shared = valid & (tl.load(X.indices + own + low) == columns)
        sums += widened(values, SUMS) * widened(tl.load(X.data + own + low, shared, 0.0), SUMS)
    tl.store(out + block * words + place + j, rounded(tl.sum(sums, 1), out.dtype.element_ty), j < earlier)


def row_grams(X: DeviceRows, blocks: Sequence[tuple[int, int]], batch: int, wire: torch.dtype) -> torch.Tensor:
    """Packed, end to end. A run of adjoining blocks of one height takes one launch."""
    total = sum(gram_words(stop - start, batch) for start, stop in blocks)
    with device.allocating("a Gram block (lower s or gram_memory)", total * wire.itemsize):
        out = rest = device.empty(total, dtype=wire)
    sums = tl.float64 if wire == torch.float64 else tl.float32
    shapes = ((stop - start, start - at * (stop - start)) for at, (start, stop) in enumerate(blocks))
    done = 0
    for (height, _), run in groupby(shapes):
        count, words = len(list(run)), gram_words(height, batch)
        arguments = X, rest, blocks[done][0], height, batch, words, sums
        if words and X.indptr is None:
            tiles, depth = triton.cdiv(height, _DENSE_TILE), _DENSE_DEPTH_BYTES // X.data.itemsize
            device.launch(dense_row_grams, (count, tiles, tiles), *arguments, ROWS=_DENSE_TILE, COLUMNS=depth)
        elif words:
            grid = count * height, triton.cdiv(height, _SPARSE_TILE)
            device.launch(sparse_row_grams, grid, *arguments, ROWS=_SPARSE_TILE, COLUMNS=_SPARSE_TILE)
        rest, done = rest[count * words :], done + count
    return out
