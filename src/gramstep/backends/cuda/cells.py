"""Two scans of every cell, with the results of `cpu.cells`: the rows' hashes, and a search for certain values."""

import torch
import triton
import triton.language as tl

from gramstep.backends.cuda import device
from gramstep.backends.cuda.rows import DeviceRows, entries, iota, span, tiling, widened


@triton.jit
def _mixed(words: tl.tensor) -> tl.tensor:
    words = (words ^ (words >> 32)) * tl.full((), 0xD6E8FEB86659FD93, tl.uint64)
    return words ^ (words >> 29)


@triton.jit
def hash_rows(X: tl.tuple, out: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> None:
    rows = iota(tl.program_id(0).to(tl.int64) * ROWS, ROWS)
    first, length, longest = span(X, rows, rows < X.height)
    totals = tl.zeros((ROWS,), tl.uint64)
    for at in range(0, longest, COLUMNS):
        values, columns, _valid = entries(X, first, length, at, COLUMNS)
        x = widened(values, tl.float64)
        terms = _mixed(_mixed((x.to(tl.uint64, bitcast=True) + 128) >> 8) + columns.to(tl.uint64))
        totals += tl.sum(tl.where(x != 0.0, terms, tl.zeros_like(terms)), 1)
    tl.store(out + rows, _mixed(_mixed(totals)).to(tl.int64, bitcast=True), rows < X.height)


@triton.jit(do_not_specialize=["count"])
def find_cells(
    X: tl.tuple, sizes: tl.tensor, count: tl.tensor, found: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> None:
    """`sizes` ascend, and all from the last on count. `found` gets the largest's bits, with a line for each sign."""
    rows = iota(tl.program_id(0).to(tl.int64) * ROWS, ROWS)
    first, length, longest = span(X, rows, rows < X.height)
    for at in range(0, longest, COLUMNS):
        values, columns, _valid = entries(X, first, length, at, COLUMNS)
        x = widened(values, tl.float64)
        if tl.max(tl.abs(x)) >= tl.load(sizes):
            among = tl.abs(x) >= tl.load(sizes + count - 1)
            for each in range(count - 1):
                among |= tl.abs(x) == tl.load(sizes + each)
            places = columns + (x < 0.0).to(tl.int64) * X.width
            tl.atomic_max(found + places, tl.abs(x).to(tl.int64, bitcast=True), among, sem="relaxed")


def row_hashes(X: DeviceRows) -> torch.Tensor:
    out, tile = device.empty(X.height, dtype=torch.int64), tiling(X)
    device.launch(hash_rows, (triton.cdiv(X.height, tile["ROWS"]),), X, out, **tile)
    return out


def cells_among(X: DeviceRows, sizes: torch.Tensor) -> torch.Tensor:
    found, tile = device.zeros(2, X.width, dtype=torch.int64), tiling(X)
    device.launch(find_cells, (triton.cdiv(X.height, tile["ROWS"]),), X, sizes, len(sizes), found, **tile)
    positive, negative = found.view(torch.float64)
    return torch.where(positive >= negative, positive, -negative)
