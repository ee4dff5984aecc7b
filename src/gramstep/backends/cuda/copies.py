"""Rows on their way to the device, from it, and from one copy to another. Only sizes come back to the host."""

import numpy as np
import torch
import triton
import triton.language as tl
from triton import cdiv

from gramstep.backends.cuda import device
from gramstep.backends.cuda.rows import DeviceRows, chosen_rows, entries, iota, rounded, span, tiling, widened
from gramstep.core.arrays import Array, Csr, Rows
from gramstep.core.pool import pieces
from gramstep.core.precision import format_of
from gramstep.core.tensors import NUMPY_TYPES, TORCH_FORMATS, as_array

PANEL_ENTRIES = 1 << 23  # torch makes a copy in panels, because its temporaries are wider than X
_SPARSE_WARPS = 8  # each entry of a tile has an address of its own, and those of four warps would spill


def _panel_rows(width: int) -> int:
    return max(1, PANEL_ENTRIES // max(width, 1))


def uploaded(rows: Rows) -> DeviceRows:
    if not isinstance(rows, Csr):
        with device.allocating("X", rows.nbytes):
            X = DeviceRows.empty(len(rows), rows.shape[1], TORCH_FORMATS[format_of(rows.dtype)])
            for panel in pieces(0, X.height, _panel_rows(X.width)):
                X.data[panel] = device.upload(rows[panel])
            return X
    with device.allocating("X", rows.data.nbytes + 4 * len(rows.indices) + 8 * len(rows.indptr)):
        indices, indptr = device.upload(rows.indices, torch.int32), device.upload(rows.indptr, torch.int64)
        return DeviceRows(device.upload(rows.data), indices, indptr, *rows.shape)


def from_tensor(X: torch.Tensor) -> DeviceRows | None:
    """The tensor's own memory where kernels can read it. None if X needs the checks and repairs that the host has."""
    if X.ndim != 2 or not 0 < X.shape[1] < 2**31 - 1 or X.dtype not in NUMPY_TYPES:
        return None
    X, here = X.detach(), device.current()
    if X.layout == torch.strided:
        if X.device == here and (X.is_contiguous() or (X.stride(1) == 1 and X.stride(0) >= X.shape[1])):
            return DeviceRows.dense(X)
        with device.allocating("X", X.nbytes):
            copy = DeviceRows.empty(len(X), X.shape[1], X.dtype)
            copy.data.copy_(X)
            return copy
    if X.layout != torch.sparse_csr or X.dense_dim() or X.device != here:
        return None
    data, indices, indptr = X.values().contiguous(), X.col_indices(), X.crow_indices().long().contiguous()
    if len(indptr) != X.shape[0] + 1 or len(indices) != len(data):
        return None
    faults = [
        indptr[0] != 0,
        indptr[-1] != len(data),
        (indptr.diff() < 0).any(),
        ((indices < 0) | (indices >= X.shape[1])).any(),
        ~torch.isin(torch.nonzero(indices.diff() <= 0) + 1, indptr).all(),  # indices may fall only between rows
    ]
    return (
        None if as_array(torch.stack(faults)).any() else DeviceRows(data, indices.int().contiguous(), indptr, *X.shape)
    )


def downloaded(X: DeviceRows) -> Rows:
    if X.indptr is None:
        return np.ascontiguousarray(as_array(X.data))
    return Csr(as_array(X.data), as_array(X.indices), as_array(X.indptr), X.width)


@triton.jit
def _standardised(
    values: tl.tensor, columns: tl.tensor, valid: tl.tensor, centre: tl.tensor, scale: tl.tensor, DTYPE: tl.constexpr
) -> tl.tensor:
    exact = (widened(values, tl.float64) - tl.load(centre + columns, valid, 0.0)) * tl.load(scale + columns, valid, 0.0)
    return rounded(exact.to(tl.float32) if DTYPE.primitive_bitwidth == 16 else exact, DTYPE)


@triton.jit
def copy_dense(
    X: tl.tuple,
    chosen: tl.tensor,
    kept: tl.tensor,
    centre: tl.tensor,
    scale: tl.tensor,
    out: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    program, tiles = tl.program_id(0).to(tl.int64), tl.cdiv(out.width, COLUMNS)
    start, new = program // tiles * ROWS, iota(program % tiles * COLUMNS, COLUMNS)[None, :]
    rows, live = chosen_rows(chosen, start, out.height, ROWS)
    columns, mask = tl.load(kept + new, new < out.width, 0), live[:, None] & (new < out.width)
    values = tl.load(X.data + rows[:, None] * X.stride + columns, mask, 0.0)
    values = _standardised(values, columns, new < out.width, centre, scale, out.data.dtype.element_ty)
    tl.store(out.data + iota(start, ROWS)[:, None] * out.stride + new, values, mask)


@triton.jit(do_not_specialize=["count"])
def count_kept(
    X: tl.tuple,
    chosen: tl.tensor,
    count: tl.tensor,
    renumbered: tl.tensor,
    lengths: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    start = tl.program_id(0).to(tl.int64) * ROWS
    rows, live = chosen_rows(chosen, start, count, ROWS)
    first, length, longest = span(X, rows, live)
    kept = tl.zeros((ROWS, COLUMNS), tl.int32)
    for at in range(0, longest, COLUMNS):
        _, columns, valid = entries(X, first, length, at, COLUMNS)
        kept += (tl.load(renumbered + columns, valid, -1) >= 0).to(tl.int32)
    tl.store(lengths + iota(start, ROWS), tl.sum(kept, 1), live)


@triton.jit
def copy_sparse(
    X: tl.tuple,
    chosen: tl.tensor,
    renumbered: tl.tensor,
    centre: tl.tensor,
    scale: tl.tensor,
    out: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    start = tl.program_id(0).to(tl.int64) * ROWS
    rows, live = chosen_rows(chosen, start, out.height, ROWS)
    first, length, longest = span(X, rows, live)
    filled = tl.load(out.indptr + iota(start, ROWS), live, 0)
    for at in range(0, longest, COLUMNS):
        values, columns, valid = entries(X, first, length, at, COLUMNS)
        new = tl.load(renumbered + columns, valid, -1)
        kept = (new >= 0).to(tl.int32)
        own = filled[:, None] + tl.cumsum(kept, 1) - 1
        tl.store(out.indices + own, new, new >= 0)
        values = _standardised(values, columns, new >= 0, centre, scale, out.data.dtype.element_ty)
        tl.store(out.data + own, values, new >= 0)
        filled += tl.sum(kept, 1)


@triton.jit
def expand(X: tl.tuple, chosen: tl.tensor, out: tl.tuple, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> None:
    start = tl.program_id(0).to(tl.int64) * ROWS
    rows, live = chosen_rows(chosen, start, out.height, ROWS)
    first, length, longest = span(X, rows, live)
    for at in range(0, longest, COLUMNS):
        values, columns, valid = entries(X, first, length, at, COLUMNS)
        tl.store(out.data + iota(start, ROWS)[:, None] * out.stride + columns, values, valid)


def dense_copy(
    X: DeviceRows, rows: torch.Tensor, columns: Array, centre: torch.Tensor, scale: torch.Tensor, dtype: torch.dtype
) -> DeviceRows:
    with device.allocating("a working copy of X", len(rows) * len(columns) * dtype.itemsize):
        out = DeviceRows.empty(len(rows), len(columns), dtype)
    kept, tile = device.upload(columns, torch.int32), tiling(out)
    programs = cdiv(out.height, tile["ROWS"]) * cdiv(out.width, tile["COLUMNS"])
    device.launch(copy_dense, (programs,), X, rows, kept, centre, scale, out, **tile)
    return out


def sparse_copy(
    X: DeviceRows, rows: torch.Tensor, columns: Array, centre: torch.Tensor, scale: torch.Tensor, dtype: torch.dtype
) -> DeviceRows:
    numbers = np.full(X.width, -1, np.int32)
    numbers[columns] = np.arange(len(columns))
    renumbered, lengths, tile = device.upload(numbers), device.zeros(len(rows), dtype=torch.int32), tiling(X)
    grid = (cdiv(len(rows), tile["ROWS"]),)
    device.launch(count_kept, grid, X, rows, len(rows), renumbered, lengths, **tile)
    indptr = starts_of(lengths)
    stored = int(as_array(indptr[-1]))
    with device.allocating("a working copy of X", stored * (dtype.itemsize + 4)):
        data, indices = device.empty(stored, dtype=dtype), device.empty(stored, dtype=torch.int32)
    out = DeviceRows(data, indices, indptr, len(rows), len(columns))
    device.launch(copy_sparse, grid, X, rows, renumbered, centre, scale, out, **tile, num_warps=_SPARSE_WARPS)
    return out


def expanded(X: DeviceRows, rows: torch.Tensor | None = None) -> DeviceRows:
    """These CSR rows, or all, as dense ones."""
    height = X.height if rows is None else len(rows)
    with device.allocating("a dense copy of X", height * X.width * X.data.itemsize):
        out, tile = DeviceRows.empty(height, X.width, X.data.dtype), tiling(X)
    out.data.zero_()
    device.launch(expand, (cdiv(height, tile["ROWS"]),), X, rows, out, **tile)
    return out


def by_columns(X: DeviceRows) -> DeviceRows:
    """The transpose of CSR rows, as CSR rows."""
    index_type = torch.int32 if X.height < 2**31 else torch.int64
    with device.allocating("a copy of X by columns", X.stored * (X.data.itemsize + index_type.itemsize)):
        data, owners = torch.empty_like(X.data), device.empty(X.stored, dtype=index_type)
        indptr = starts_of(torch.bincount(X.indices, minlength=X.width))
        filled, numbers = indptr[:-1], torch.arange(X.width + 1, dtype=torch.int32, device=data.device)
        for panel in pieces(0, X.stored, PANEL_ENTRIES):
            columns, order = X.indices[panel].sort(stable=True)
            edges, sources = torch.searchsorted(columns, numbers), order + panel.start
            places = (filled - edges[:-1])[columns] + torch.arange(len(order), device=data.device)
            data[places] = X.data[sources]
            owners[places] = torch.searchsorted(X.indptr[1:], sources, right=True).to(index_type)
            filled = filled + edges.diff()
    return DeviceRows(data, owners, indptr, X.width, X.height)


def starts_of(lengths: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0))


def compressed(X: DeviceRows) -> DeviceRows:
    panels = []
    for panel in X.data.split(_panel_rows(X.width)):
        stored = panel != 0
        panels.append((panel[stored], stored.nonzero()[:, 1].int(), stored.sum(1)))
    with device.allocating("a sparse copy of X", sum(part.nbytes for parts in panels for part in parts)):
        data, indices, lengths = map(torch.cat, zip(*panels, strict=True))
    return DeviceRows(data, indices, starts_of(lengths), X.height, X.width)
