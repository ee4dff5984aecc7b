"""`margins.products` for a torch tensor, on its own device. It needs neither Triton nor a compiler."""

import torch

from gramstep.core.arrays import Array
from gramstep.core.tensors import as_array, as_tensor

_PANEL_ENTRIES = {"cpu": 1 << 18, "cuda": 1 << 22}  # widened to float64 at a time, so that the copy stays in the cache


def is_plain(X: torch.Tensor) -> bool:
    """Whether it is a sound matrix of real numbers. The host checks any other, and says what is wrong with it."""
    if X.ndim != 2 or X.device.type not in _PANEL_ENTRIES or X.is_complex() or not X.shape[0]:
        return False
    if X.layout != torch.sparse_csr or X.dense_dim():
        return X.layout == torch.strided
    starts, columns = X.crow_indices(), X.col_indices()
    outside = (starts.diff() < 0).any() | ((columns < 0) | (columns >= X.shape[1])).any()
    damaged = outside | (starts[0] != 0) | (starts[-1] != len(columns))
    return len(starts) == X.shape[0] + 1 and len(columns) == len(X.values()) and not as_array(damaged)


def products(X: torch.Tensor, coef: Array) -> Array:
    X, weights = X.detach(), as_tensor(coef).to(X.device, torch.float64)
    if X.layout == torch.strided:
        panels = X.split(max(1, _PANEL_ENTRIES[X.device.type] // X.shape[1]))
        return as_array(torch.hstack([weights @ panel.double().T for panel in panels]))
    lengths = X.crow_indices().diff().long()
    terms = (line[X.col_indices()] * X.values() for line in weights)
    return as_array(
        torch.stack([torch.segment_reduce(t, "sum", lengths=lengths, unsafe=True, initial=0) for t in terms])
    )
