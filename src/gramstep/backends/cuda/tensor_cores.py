"""Matrix products on Tensor Cores that are as accurate as plain float64 or float32 arithmetic."""

import triton
import triton.language as tl

from gramstep.backends.cuda.rows import dense_tile

SINGLE_RUN = 4096  # the most rows that a program sums in float32: its rounding grows with their number
MOST_REGISTERS = 255  # of a thread. Unless it is told, ptxas may aim lower and spill
_LEAST_SIDE = 16  # of a tile that Tensor Cores multiply


def power_within(count: int, most: int) -> int:
    """The side of a tile for so many columns or outputs."""
    return min(max(_LEAST_SIDE, triton.next_power_of_2(count)), most)


@triton.jit
def add_product(sums: tl.tensor, left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """A float32 factor is split into two TF32 numbers, which hold 22 of its 24 bits, and takes three products."""
    precision: tl.constexpr = "tf32x3" if sums.dtype == tl.float32 else "ieee"
    return tl.dot(left, right, sums, input_precision=precision, out_dtype=sums.dtype)


@triton.jit
def centred_tile(
    X: tl.tuple, rows: tl.tensor, live: tl.tensor, columns: tl.tensor, centre: tl.tensor, DTYPE: tl.constexpr
) -> tl.tensor:
    """`dense_tile` as a factor. With a centre it is of (X - centre, 1), and is rounded after the subtraction."""
    tile = dense_tile(X, rows, live, columns)
    if tile.dtype.primitive_bitwidth == 16:
        # A copy. Triton 3.6 lays out a factor for the type that it was loaded in, and then fails on float64.
        tile = tl.sum(tile.to(tl.float32)[None, :, :], 0)
    if centre is not None:
        shift = tl.where(columns == X.width, -1.0, tl.load(centre + columns, columns < X.width, 0.0))
        if tl.float64 == DTYPE or tile.dtype == tl.float64:
            tile = tile.to(tl.float64) - shift
        else:  # conversions to float64 are slow, so the centre is taken off in two parts
            high = shift.to(DTYPE)
            tile = tile - high - (shift - high).to(DTYPE)
    return tile.to(DTYPE)
