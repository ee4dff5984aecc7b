"""Rows on their way to the device, from it, and from one copy to another. Torch's own gathers do the work."""

from itertools import pairwise

import numpy as np
import torch

from gramstep.backends.cuda import device
from gramstep.backends.cuda.rows import DeviceRows
from gramstep.core.arrays import Array, Csr, Rows, starts_of
from gramstep.core.pool import pieces
from gramstep.core.precision import format_of
from gramstep.core.tensors import NUMPY_TYPES, TORCH_FORMATS, as_array

PANEL_ENTRIES = 1 << 23  # a copy is made in panels, because its temporaries are wider than X


def _panel_rows(width: int) -> int:
    return max(1, PANEL_ENTRIES // max(width, 1))


def uploaded(rows: Rows) -> DeviceRows:
    if not isinstance(rows, Csr):
        with device.allocating("X", rows.nbytes):
            X = DeviceRows.empty(*rows.shape, TORCH_FORMATS[format_of(rows.dtype)])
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
            copy = DeviceRows.empty(*X.shape, X.dtype)
            copy.data.copy_(X)
            return copy
    if X.layout != torch.sparse_csr or X.dense_dim() or X.device != here:
        return None
    data, indices, indptr = X.values().contiguous(), X.col_indices(), X.crow_indices().long().contiguous()
    if len(indptr) != X.shape[0] + 1 or indptr[0] or (indptr.diff() < 0).any():
        return None
    if not indptr[-1] == len(data) == len(indices) or ((indices < 0) | (indices >= X.shape[1])).any():
        return None
    is_sorted = torch.isin(torch.nonzero(indices.diff() <= 0) + 1, indptr).all()  # indices fall only between rows
    return DeviceRows(data, indices.int().contiguous(), indptr, *X.shape) if is_sorted else None


def downloaded(X: DeviceRows) -> Rows:
    if X.indptr is None:
        return np.ascontiguousarray(as_array(X.data))
    return Csr(as_array(X.data), as_array(X.indices), as_array(X.indptr), X.width)


def dense_copy(
    X: DeviceRows, rows: torch.Tensor, columns: Array, centre: torch.Tensor, scale: torch.Tensor, dtype: torch.dtype
) -> DeviceRows:
    source, kept = X.data, device.upload(columns, torch.int64)
    panel, centre, scale = max(1, PANEL_ENTRIES // max(len(columns), 1)), centre[kept], scale[kept]
    with device.allocating("a working copy of X", len(rows) * len(columns) * dtype.itemsize):
        out = DeviceRows.empty(len(rows), len(columns), dtype)
        for some, place in zip(rows.split(panel), out.data.split(panel), strict=True):
            place.copy_((source[some[:, None], kept].double() - centre) * scale)
    return out


def sparse_copy(
    X: DeviceRows, rows: torch.Tensor, columns: Array, centre: torch.Tensor, scale: torch.Tensor, dtype: torch.dtype
) -> DeviceRows:
    firsts, renumbered = X.indptr[rows], device.empty(X.width, dtype=torch.int32).fill_(-1)
    renumbered[device.upload(columns, torch.int64)] = device.upload(np.arange(len(columns)), torch.int32)
    lengths = X.indptr[rows + 1] - firsts
    starts = starts_of(as_array(lengths))
    edges = [0, *np.searchsorted(starts, np.arange(PANEL_ENTRIES, starts[-1], PANEL_ENTRIES)), len(rows)]
    panels = []
    with device.allocating("a working copy of X", 2 * int(starts[-1]) * (dtype.itemsize + 4)):
        for low, high in pairwise(edges):
            length = lengths[low:high]
            owners = torch.repeat_interleave(length)
            places = (firsts[low:high] - length.cumsum(0) + length)[owners]
            places += torch.arange(len(owners), device=places.device)
            kept = renumbered[X.indices[places]] >= 0
            places, old = places[kept], X.indices[places[kept]]
            values = ((X.data[places].double() - centre[old]) * scale[old]).to(dtype)
            panels.append((values, renumbered[old], torch.bincount(owners[kept], minlength=high - low)))
        return _joined(panels, len(columns))


def compressed(X: DeviceRows) -> DeviceRows:
    panels = []
    for panel in X.data.split(_panel_rows(X.width)):
        stored = panel != 0
        panels.append((panel[stored], stored.nonzero()[:, 1].int(), stored.sum(1)))
    with device.allocating("a sparse copy of X", sum(part.nbytes for parts in panels for part in parts)):
        return _joined(panels, X.width)


def _joined(panels: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]], width: int) -> DeviceRows:
    data, indices, lengths = map(torch.cat, zip(*panels, strict=True))
    return DeviceRows(data, indices, torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]), len(lengths), width)
