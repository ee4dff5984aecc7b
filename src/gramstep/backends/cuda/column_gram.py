"""The Gram matrix of the columns, for Newton's method."""

import torch
import triton
import triton.language as tl

from gramstep.backends.cuda import device
from gramstep.backends.cuda.rows import DeviceRows, entries, iota, span, widened

_PANEL_ENTRIES = 1 << 24  # dense rows are widened to float64 this many entries at a time, to bound the copy
_SPARSE_TILE = 32  # a warp's width


@triton.jit
def sparse_column_gram(
    X: tl.tuple,
    chosen: tl.tensor,
    count: tl.tensor,
    weights: tl.tensor,
    centre: tl.tensor,
    out: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Each row adds its outer product, one entry against a tile of those before it. `out` has the intercept's row."""
    places = iota(tl.program_id(0).to(tl.int64) * ROWS, ROWS)
    weight = tl.load(weights + places, places < count, 0.0)[:, None]
    first, length, longest = span(X, tl.load(chosen + places, places < count, 0), places < count)
    for at in range(0, longest, COLUMNS):
        values, columns, valid = entries(X, first, length, at, COLUMNS)
        weighted = weight * (widened(values, tl.float64) - tl.load(centre + columns, valid, 0.0))
        tl.atomic_add(out + tl.cast(X.width, tl.int64) * (X.width + 1) + columns, weighted, valid, sem="relaxed")
        for later in range(at, longest):
            value, column, present = entries(X, first, length, later, 1)
            u = widened(value, tl.float64) - tl.load(centre + column, present, 0.0)
            cells = out + column.to(tl.int64) * (X.width + 1) + columns
            tl.atomic_add(cells, u * weighted, valid & present & (columns <= column), sem="relaxed")


def column_gram(X: DeviceRows, rows: torch.Tensor, weights: torch.Tensor, centre: torch.Tensor) -> torch.Tensor:
    """See `Matrix.gram`. Dense rows go to cuBLAS in float64, which no TF32 setting of the process can touch."""
    with device.allocating("the Gram matrix of the columns", 8 * (X.width + 1) ** 2):
        out = device.zeros(X.width + 1, X.width + 1)
    if X.indptr is None:
        panel = max(1, _PANEL_ENTRIES // (X.width + 1))
        for some, their_weights in zip(rows.split(panel), weights.split(panel), strict=True):
            U = torch.nn.functional.pad(X.data.view(X.height, X.width)[some].double() - centre, (0, 1), value=1.0)
            out.addmm_(U.T, U * their_weights[:, None])
        return out.tril_()
    tiles, tile = triton.cdiv(len(rows), _SPARSE_TILE), {"ROWS": _SPARSE_TILE, "COLUMNS": _SPARSE_TILE // 2}
    device.launch(sparse_column_gram, (tiles,), X, rows, len(rows), weights, centre, out, **tile)
    out[-1, -1] = weights.sum()
    return out
