"""The Gram matrix of the columns, for Newton's method: see `Matrix.gram`. Equal arguments give equal bits."""

import functools

import torch
import triton
import triton.language as tl
from triton import cdiv

from gramstep.backends.cuda import copies, device
from gramstep.backends.cuda.rows import STAGES, DeviceRows, chosen_rows, entries, iota, span, splits, widened
from gramstep.backends.cuda.tensor_cores import MOST_REGISTERS, SINGLE_RUN, add_product, centred_tile, power_within

_TILE = 64  # columns: the float64 sums of a pair of tiles take a quarter of four warps' registers
_PARTS_BYTES = 1 << 26  # more would take longer to add up than their programs save
_SPARSEST = 32  # cells for each stored entry: an atomic costs about the square of this in products on Tensor Cores
EXPANDED_ENTRIES = 1 << 25  # at a time, so that a panel's work outweighs its launches
_SPARSE_TILE = 32  # a warp's width
_UNIT = 2.0**31  # the length to which each column is scaled, so that no sum of products overflows 63 bits


@triton.jit(do_not_specialize=["start", "stop"])
def dense_column_gram(
    X: tl.tuple,
    chosen: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    weights: tl.tensor,
    centre: tl.tensor,
    parts: tl.tensor,
    WHOLE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """In the type of the weights. The grid is (tiles of the lower triangle, parts); WHOLE means one tile."""
    tile, program, side = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.arange(0, COLUMNS)
    band = tl.sqrt(2.0 * tile.to(tl.float32)).to(tl.int32)  # of those with 1, 2, 3... tiles: the right one or the next
    band -= (band * (band + 1) // 2 > tile).to(tl.int32)
    top, edge = band * COLUMNS, (tile - band * (band + 1) // 2) * COLUMNS
    i, j = top + side, edge + side
    sums = tl.zeros((COLUMNS, COLUMNS), weights.dtype.element_ty)
    # The rows' numbers are loaded ahead of the rows, which takes as many stages again.
    for at in tl.range(tl.program_id(1), tl.cdiv(stop - start, ROWS), tl.num_programs(1), num_stages=2 * STAGES - 1):
        first = start + tl.cast(at, tl.int64) * ROWS
        rows, live = chosen_rows(chosen, first, stop, ROWS)
        weight = tl.load(weights + iota(first, ROWS), live, 0.0)
        right = centred_tile(X, rows[:, None], live[:, None], j[None, :], centre, sums.dtype)
        if WHOLE:
            left = tl.trans(right)
        else:
            left = centred_tile(X, rows[None, :], live[None, :], i[:, None], centre, sums.dtype)
        sums = add_product(sums, left * weight[None, :], right)
    size = X.width + 1
    corner = parts + (program * size + top) * size + edge
    wanted = (side[:, None] < size - top) & (side[None, :] < size - edge)
    tl.store(corner + (side[:, None] * size + side[None, :]), sums, wanted)


@triton.jit
def _add_rounded(cells: tl.tensor, terms: tl.tensor, mask: tl.tensor) -> None:
    tl.atomic_add(cells, tl.floor(terms + 0.5).to(tl.int64), mask, sem="relaxed")


@triton.jit(do_not_specialize=["count"])
def sparse_column_gram(
    X: tl.tuple,
    chosen: tl.tensor,
    count: tl.tensor,
    weights: tl.tensor,
    centre: tl.tensor,
    scale: tl.tensor,
    out: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Each row adds its outer product, one entry against a tile of those before it. `out` has the intercept's row."""
    start = tl.program_id(0).to(tl.int64) * ROWS
    rows, live = chosen_rows(chosen, start, count, ROWS)
    weight, one = tl.load(weights + iota(start, ROWS), live, 0.0)[:, None], tl.load(scale + X.width)
    first, length, longest = span(X, rows, live)
    for at in range(0, longest, COLUMNS):
        weighted, columns, valid = _scaled(X, first, length, at, centre, scale, COLUMNS)
        weighted *= weight
        _add_rounded(out + tl.cast(X.width, tl.int64) * (X.width + 1) + columns, one * weighted, valid)
        for later in range(at, longest):
            u, column, present = _scaled(X, first, length, later, centre, scale, 1)
            cells = out + column.to(tl.int64) * (X.width + 1) + columns
            _add_rounded(cells, u * weighted, valid & present & (columns <= column))


@triton.jit
def _scaled(
    X: tl.tuple,
    first: tl.tensor,
    length: tl.tensor,
    at: tl.tensor,
    centre: tl.tensor,
    scale: tl.tensor,
    COLUMNS: tl.constexpr,
) -> tl.tuple:
    values, columns, valid = entries(X, first, length, at, COLUMNS)
    u = widened(values, tl.float64) - tl.load(centre + columns, valid, 0.0)
    return u * tl.load(scale + columns, valid, 0.0), columns, valid


def dense_gram(
    X: DeviceRows, rows: torch.Tensor | None, weights: torch.Tensor, centre: torch.Tensor, dtype: torch.dtype
) -> torch.Tensor:
    size, is_single = X.width + 1, dtype == torch.float32
    tile = _dense_tile(size, is_single)
    bands, nbytes = cdiv(size, tile["COLUMNS"]), dtype.itemsize * size**2
    tiles = bands * (bands + 1) // 2
    count = min(splits(len(weights), tiles), max(1, _PARTS_BYTES // nbytes))
    weights, run = weights.to(dtype), count * SINGLE_RUN if is_single else max(len(weights), 1)
    with device.allocating("the Gram matrix of the columns", (count + 2) * nbytes):
        parts, total = device.empty(count, size, size, dtype=dtype), device.zeros(size, size, dtype=dtype)
        for start in range(0, len(weights), run):
            arguments = X, rows, start, min(start + run, len(weights)), weights, centre, parts
            device.launch(dense_column_gram, (tiles, count), *arguments, **tile)
            total += parts.sum(0) if count > 1 else parts[0]
    return total.tril_()


def _dense_tile(size: int, is_single: bool) -> dict[str, int]:
    """The largest whose sums stay in registers; but of a small matrix, too much would lie outside large ones."""
    if size <= _TILE:
        return {"WHOLE": True, "ROWS": 32, "COLUMNS": power_within(size, _TILE), "maxnreg": MOST_REGISTERS}
    is_large = is_single and size > 8 * _TILE
    return {"WHOLE": False, "ROWS": 16, "COLUMNS": 2 * _TILE if is_large else _TILE, "num_warps": 8 if is_large else 4}


def is_dense_enough(X: DeviceRows) -> bool:
    return X.width * X.height <= _SPARSEST * X.stored or X.width < 2 * _TILE


def expanded_gram(
    X: DeviceRows, rows: torch.Tensor, weights: torch.Tensor, centre: torch.Tensor, dtype: torch.dtype
) -> torch.Tensor:
    """Of CSR rows, made dense a panel at a time."""
    panel = max(SINGLE_RUN, EXPANDED_ENTRIES // (X.width + 1))
    panels = zip(rows.split(panel), weights.split(panel), strict=True)
    grams = (dense_gram(copies.expanded(X, some), None, their_weights, centre, dtype) for some, their_weights in panels)
    return functools.reduce(torch.Tensor.add_, grams)


def sparse_gram(
    X: DeviceRows, rows: torch.Tensor, weights: torch.Tensor, centre: torch.Tensor, diagonal: torch.Tensor
) -> torch.Tensor:
    """Summed in fixed point, because integers give the same sum in any order. The `diagonal` bounds every entry.

    A term is rounded by 1e-19 of that bound, which is a thousandth of what float64 loses in each addition.
    """
    total = weights.sum()
    unit = torch.cat([diagonal, total[None]]).sqrt() / _UNIT
    scale, tile = torch.where(unit > 0, 1 / unit, 0.0), {"ROWS": _SPARSE_TILE, "COLUMNS": _SPARSE_TILE // 2}
    with device.allocating("the Gram matrix of the columns", 16 * len(unit) ** 2):
        sums = device.zeros(len(unit), len(unit), dtype=torch.int64)
        arguments = X, rows, len(rows), weights, centre, scale, sums
        device.launch(sparse_column_gram, (cdiv(len(rows), _SPARSE_TILE),), *arguments, **tile)
        out = (sums * unit).mul_(unit[:, None]).tril_()
    out[-1, -1] = total
    return out
