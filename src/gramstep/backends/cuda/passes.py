"""The kernels of the full-batch solvers. Every sum is float64.

A fixed number of programs take tiles of rows in turn. On dense data each adds into a part of its own, and the parts
are summed in a fixed order; on CSR data `part_size` is 0, and all add into one.
"""

import triton
import triton.language as tl

from gramstep.backends.cuda.losses import loss_terms, with_offset
from gramstep.backends.cuda.rows import add_by_column, axpys, dots, entries, iota, span, widened


@triton.jit
def gradient(
    X: tl.tuple,
    T: tl.tuple,
    coef: tl.tensor,
    margins: tl.tensor,
    totals: tl.tensor,
    parts: tl.tensor,
    part_size: tl.tensor,
    LOSS_FUNCTION: tl.constexpr,
    OUTPUTS: tl.constexpr,
    LANES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """z = X w + b + offset, the loss there, and X' slope. The second read of a tile comes from cache."""
    program, lanes = tl.program_id(0).to(tl.int64), iota(0, LANES)[:, None]
    part, intercepts = parts + program * part_size, lanes * (X.width + 1) + X.width
    intercept = tl.load(coef + intercepts, lanes < OUTPUTS, 0.0)
    values, slopes = tl.zeros((LANES, ROWS), tl.float64), tl.zeros((LANES, ROWS), tl.float64)
    for first in range(program * ROWS, X.height, tl.num_programs(0) * ROWS):
        rows = iota(first, ROWS)
        live = rows < X.height
        places, mask = lanes * X.height + rows[None, :], (lanes < OUTPUTS) & live[None, :]
        z = tl.zeros((LANES, ROWS), tl.float64)
        for k in range(OUTPUTS):
            z = tl.where(lanes == k, dots(X, rows, live, coef + k * (X.width + 1), COLUMNS)[None, :], z)
        z = with_offset(T, z + intercept, places, mask)
        tl.store(margins + places, z, mask)
        value, slope, _ = loss_terms(T, rows, live, z, LOSS_FUNCTION, OUTPUTS)
        values += value
        slopes += slope
        for k in range(OUTPUTS):
            axpys(X, rows, live, tl.sum(tl.where(lanes == k, slope, 0.0), 0), part + k * (X.width + 1), COLUMNS)
    tl.store(totals + program, tl.sum(values))
    tl.atomic_add(part + intercepts, tl.sum(slopes, 1, keep_dims=True), lanes < OUTPUTS, sem="relaxed")


@triton.jit
def gradient_in_registers(
    X: tl.tuple,
    T: tl.tuple,
    coef: tl.tensor,
    margins: tl.tensor,
    totals: tl.tensor,
    parts: tl.tensor,
    part_size: tl.tensor,
    LOSS_FUNCTION: tl.constexpr,
    OUTPUTS: tl.constexpr,
    LANES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The same for one output and dense rows that fit a tile: X is read once, and the sums never leave the chip."""
    program, columns = tl.program_id(0).to(tl.int64), tl.arange(0, COLUMNS)
    w, intercept = tl.load(coef + columns, columns < X.width, 0.0), tl.load(coef + X.width)
    values, slopes = tl.zeros((LANES, ROWS), tl.float64), tl.zeros((LANES, ROWS), tl.float64)
    sums = tl.zeros((ROWS, COLUMNS), tl.float64)
    for first in range(program * ROWS, X.height, tl.num_programs(0) * ROWS):
        rows = iota(first, ROWS)
        live = rows < X.height
        starts, length, _longest = span(X, rows, live)
        tile = widened(entries(X, starts, length, 0, COLUMNS)[0], tl.float64)
        z = with_offset(T, tl.sum(tile * w[None, :], 1)[None, :] + intercept, rows[None, :], live[None, :])
        tl.store(margins + rows[None, :], z, live[None, :])
        value, slope, _ = loss_terms(T, rows, live, z, LOSS_FUNCTION, OUTPUTS)
        values += value
        slopes += slope
        sums += tile * tl.sum(slope, 0)[:, None]
    tl.store(totals + program, tl.sum(values))
    tl.store(parts + program * part_size + columns, tl.sum(sums, 0), columns < X.width)
    tl.store(parts + program * part_size + X.width, tl.sum(slopes))


@triton.jit
def derivatives(
    T: tl.tuple,
    height: tl.tensor,
    margins: tl.tensor,
    totals: tl.tensor,
    slopes: tl.tensor,
    curvatures: tl.tensor,
    LOSS_FUNCTION: tl.constexpr,
    OUTPUTS: tl.constexpr,
    LANES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    rows, lanes = iota(tl.program_id(0).to(tl.int64) * ROWS, ROWS), iota(0, LANES)[:, None]
    places, mask = lanes * height + rows[None, :], (lanes < OUTPUTS) & (rows[None, :] < height)
    z = tl.load(margins + places, mask, 0.0)
    value, slope, curvature = loss_terms(T, rows, rows < height, z, LOSS_FUNCTION, OUTPUTS)
    tl.store(totals + tl.program_id(0), tl.sum(value))
    tl.store(slopes + places, slope, mask)
    tl.store(curvatures + places, curvature, mask)


@triton.jit
def margins(X: tl.tuple, coef: tl.tensor, out: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> None:
    """X w + b. The grid is (tiles of rows, outputs)."""
    rows, k = iota(tl.program_id(0).to(tl.int64) * ROWS, ROWS), tl.program_id(1).to(tl.int64)
    w, live = coef + k * (X.width + 1), rows < X.height
    tl.store(out + k * X.height + rows, dots(X, rows, live, w, COLUMNS) + tl.load(w + X.width), live)


@triton.jit
def transposed(
    X: tl.tuple, v: tl.tensor, parts: tl.tensor, part_size: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> None:
    """X' v. The grid is (programs, outputs)."""
    program, k = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    for first in range(program * ROWS, X.height, tl.num_programs(0) * ROWS):
        rows = iota(first, ROWS)
        live = rows < X.height
        factors = tl.load(v + k * X.height + rows, live, 0.0)
        axpys(X, rows, live, factors, parts + program * part_size + k * X.width, COLUMNS)


@triton.jit
def moments(
    X: tl.tuple,
    weights: tl.tensor,
    centre: tl.tensor,
    parts: tl.tensor,
    part_size: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    part = parts + program * part_size
    for first in range(program * ROWS, X.height, tl.num_programs(0) * ROWS):
        rows = iota(first, ROWS)
        weight = tl.load(weights + rows, rows < X.height, 0.0)[:, None]
        starts, length, longest = span(X, rows, rows < X.height)
        for at in range(0, longest, COLUMNS):
            values, columns, valid = entries(X, starts, length, at, COLUMNS)
            u = widened(values, tl.float64) - tl.load(centre + columns, valid, 0.0)
            add_by_column(X, part, columns, valid, weight * u)
            add_by_column(X, part + X.width, columns, valid, weight * u * u)
            add_by_column(X, part + X.width + X.width, columns, valid, weight * u * u * u * u)


@triton.jit
def squared_norms(X: tl.tuple, out: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> None:
    rows = iota(tl.program_id(0).to(tl.int64) * ROWS, ROWS)
    first, length, longest = span(X, rows, rows < X.height)
    sums = tl.zeros((ROWS, COLUMNS), tl.float64)
    for at in range(0, longest, COLUMNS):
        x = widened(entries(X, first, length, at, COLUMNS)[0], tl.float64)
        sums += x * x
    tl.store(out + rows, tl.sum(sums, 1), rows < X.height)
