"""The kernels that evaluate a loss over all rows: at given margins, or in one pass over dense rows with the gradient.

Every sum is float64. Each program keeps its own on the chip and stores them once, as its part of the whole. The parts
are added in a fixed order, so no bit depends on which program ran first.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from gramstep.backends.cuda.losses import loss_terms, with_offset
from gramstep.backends.cuda.rows import STAGES, chosen_rows, dense_tile, iota, widened
from gramstep.backends.cuda.tensor_cores import add_product, centred_tile


class Counts(NamedTuple):
    """Model m counts row i `table[m, cells[i]]` times. The table has `width` columns."""

    table: torch.Tensor
    cells: torch.Tensor
    width: int


@triton.jit
def _counted_terms(
    T: tl.tuple,
    counts: tl.tuple,
    model: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    z: tl.tensor,
    LOSS_FUNCTION: tl.constexpr,
    OUTPUTS: tl.constexpr,
) -> tl.tuple:
    value, slope, curvature = loss_terms(T, rows, live, z, LOSS_FUNCTION, OUTPUTS)
    if counts is not None:
        count = tl.load(counts.table + model * counts.width + tl.load(counts.cells + rows, live, 0)[None, :])
        value, slope = tl.where(count > 0, count * value, 0.0), tl.where(count > 0, count * slope, 0.0)
    return value, slope, curvature


@triton.jit
def one_model(
    X: tl.tuple,
    T: tl.tuple,
    coef: tl.tensor,
    margins: tl.tensor,
    parts: tl.tensor,
    LOSS_FUNCTION: tl.constexpr,
    ROWS: tl.constexpr,
    ABREAST: tl.constexpr,
    CHUNKS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """z = X w + b + offset, and in each part the loss there and X' slope, for one output.

    A row is CHUNKS chunks of COLUMNS entries, and the threads span one chunk of ABREAST rows. So the sums over the
    chunks and over the other rows stay within a thread, and few threads have to exchange sums for a margin.
    """
    program, lines = tl.program_id(0).to(tl.int64), tl.arange(0, CHUNKS * ROWS)[:, None]
    chunk, row = lines // ROWS, lines % ROWS  # loaded as a matrix, which every Triton spreads over threads alike
    columns = tl.arange(0, CHUNKS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    w, intercept = tl.load(coef + columns, columns < X.width, 0.0), tl.load(coef + X.width)
    values, slopes = tl.zeros((1, ROWS), tl.float64), tl.zeros((1, ROWS), tl.float64)
    sums = tl.zeros((CHUNKS, ABREAST, COLUMNS), tl.float64)
    for at in tl.range(tl.program_id(0), tl.cdiv(X.height, ROWS), tl.num_programs(0), num_stages=STAGES):
        first = tl.cast(at, tl.int64) * ROWS  # the rest is in 32 bits, to save registers
        rows, left = iota(first, ROWS), tl.minimum(X.height - first, ROWS).to(tl.int32)
        live = tl.arange(0, ROWS) < left
        tile = dense_tile(X, first + row, row < left, chunk * COLUMNS + tl.arange(0, COLUMNS)[None, :])
        tile = tl.reshape(widened(tile, tl.float64), (CHUNKS, ROWS, COLUMNS))
        z = tl.sum(tl.sum(tile * w[:, None, :], 0), 1)[None, :] + intercept
        z = with_offset(T, z, rows[None, :], live[None, :])
        tl.store(margins + rows[None, :], z, live[None, :])
        value, slope, _ = loss_terms(T, rows, live, z, LOSS_FUNCTION, 1)
        values += value
        slopes += slope
        # A copy. Without it, Triton 3.6 has each thread evaluate the loss again for every row that it holds part of.
        slope = tl.gather(slope, tl.zeros((1, ROWS), tl.int32), 0)
        sums += tl.sum(tl.reshape(tile * slope[:, :, None], (CHUNKS, ROWS // ABREAST, ABREAST, COLUMNS)), 1)
    part = parts + program * (X.width + 2)
    tl.store(part, tl.sum(values))
    tl.store(part + 1 + columns, tl.sum(sums, 1), columns < X.width)
    tl.store(part + 1 + X.width, tl.sum(slopes))


@triton.jit(do_not_specialize=["count", "models"])
def many_models(
    X: tl.tuple,
    T: tl.tuple,
    counts: tl.tuple,
    chosen: tl.tensor,
    count: tl.tensor,
    coefs: tl.tensor,
    models: tl.tensor,
    margins: tl.tensor,
    parts: tl.tensor,
    LOSS_FUNCTION: tl.constexpr,
    OUTPUTS: tl.constexpr,
    LANES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The same on Tensor Cores, where the lanes are one model's classes, or else several models.

    The grid is (groups of lanes, parts). `margins` gets the first model's; without it, only the losses are summed.
    """
    group, program = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    lanes, columns = tl.arange(0, LANES)[:, None], tl.arange(0, COLUMNS)[None, :]
    if OUTPUTS == 1:
        model, output = group * LANES + lanes, 0 * lanes
    else:
        model, output = group + 0 * lanes, lanes
    used = (model < models) & (output < OUTPUTS)
    w = tl.load(coefs + (model * OUTPUTS + output) * (X.width + 1) + columns, used & (columns <= X.width), 0.0)
    values, sums = tl.zeros((LANES if OUTPUTS == 1 else 1, ROWS), tl.float64), tl.zeros((COLUMNS, LANES), tl.float64)
    for at in tl.range(tl.program_id(1), tl.cdiv(count, ROWS), tl.num_programs(1), num_stages=STAGES):
        rows, live = chosen_rows(chosen, tl.cast(at, tl.int64) * ROWS, count, ROWS)
        tile = centred_tile(X, rows[:, None], live[:, None], columns, None, tl.float64)
        tile = tl.where(columns == X.width, 1.0, tile)
        places, mask = output.to(tl.int64) * X.height + rows[None, :], used & live[None, :]
        z = with_offset(T, tl.trans(tl.dot(tile, tl.trans(w), out_dtype=tl.float64)), places, mask)
        value, slope, _ = _counted_terms(T, counts, tl.where(used, model, 0), rows, live, z, LOSS_FUNCTION, OUTPUTS)
        values += value if OUTPUTS == 1 else tl.sum(value, 0, keep_dims=True)
        if margins is not None:
            tl.store(margins + places, z, mask & (model == 0))
            sums = add_product(sums, tl.trans(tile), tl.trans(slope))
    part = parts + (program * models + model) * (1 if margins is None else 1 + OUTPUTS * (X.width + 1))
    tl.store(part, tl.sum(values, 1, keep_dims=True), used & (output == 0))
    if margins is not None:
        tl.store(part + 1 + output * (X.width + 1) + columns, tl.trans(sums), used & (columns <= X.width))


@triton.jit(do_not_specialize=["count", "height", "models"])
def at_margins(
    T: tl.tuple,
    counts: tl.tuple,
    chosen: tl.tensor,
    count: tl.tensor,
    height: tl.tensor,
    products: tl.tensor,
    models: tl.tensor,
    parts: tl.tensor,
    margins: tl.tensor,
    slopes: tl.tensor,
    curvatures: tl.tensor,
    LOSS_FUNCTION: tl.constexpr,
    OUTPUTS: tl.constexpr,
    LANES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Each model's loss at its `products` plus the offsets, and whichever of the last three are not None.

    A program takes a tile of rows under one model. `margins` gets the first model's.
    """
    program, lanes = tl.program_id(0).to(tl.int64), iota(0, LANES)[:, None]
    model, first = program % models, program // models * ROWS
    rows, live = chosen_rows(chosen, first, count, ROWS)
    own, mask = (model * OUTPUTS + lanes) * count + iota(first, ROWS)[None, :], (lanes < OUTPUTS) & live[None, :]
    z = with_offset(T, tl.load(products + own, mask, 0.0).to(tl.float64), lanes * height + rows[None, :], mask)
    value, slope, curvature = _counted_terms(T, counts, model, rows, live, z, LOSS_FUNCTION, OUTPUTS)
    tl.store(parts + program, tl.sum(value))
    if margins is not None:
        tl.store(margins + own, z, mask & (model * OUTPUTS + lanes < OUTPUTS))
    if slopes is not None:
        tl.store(slopes + own, slope.to(slopes.dtype.element_ty), mask)
    if curvatures is not None:
        tl.store(curvatures + own, curvature, mask)
