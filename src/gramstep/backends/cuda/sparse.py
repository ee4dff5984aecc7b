"""Products with CSR rows. Those with X' read a copy by columns, so they need no atomics and give equal bits each time.

In that copy a long column is cut into pieces, and a program takes pieces of about one length. So a column that every
row stores, beside a million rare ones, keeps the whole card busy and no tile waits for it.
"""

from functools import cached_property
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton import cdiv, next_power_of_2

from gramstep.backends.cuda import copies, device
from gramstep.backends.cuda.column_gram import expanded_gram, is_dense_enough, sparse_gram
from gramstep.backends.cuda.rows import DeviceRows, chosen_rows, entries, iota, span, widened

PIECE = 256  # entries: a program's loop is short, and the pieces' sums are few beside them
_TILE = 1024  # products: few registers, so that many programs hide the latency of the gathers
_MOST_LANES = 16  # a cache line of float64
_SHORT, _LONG = 16, 64  # entries that a tile takes from each row, by whether the mean row is longer than the second
_JOINED = 128  # pieces at a time, one for each thread


class Pieces(NamedTuple):
    """The rows of `X` are pieces of columns, and `order` lists them from the longest down.

    Piece `order[i]` is of `columns[i]`. Its sum goes to `places[i]`: that column, or beyond all columns if there are
    more pieces of it. Column `long[j]` has the places from `edges[j]` to `edges[j + 1]`; `size` places are enough.
    """

    X: DeviceRows
    order: torch.Tensor
    columns: torch.Tensor
    places: torch.Tensor
    long: torch.Tensor
    edges: torch.Tensor
    size: int

    @classmethod
    def of(cls, rows: DeviceRows) -> "Pieces":
        X = copies.by_columns(rows)
        counts = (X.indptr.diff() + (PIECE - 1)) // PIECE
        columns, long = torch.repeat_interleave(counts), torch.nonzero(counts > 1)[:, 0]
        within = torch.arange(len(columns), device=columns.device) - (counts.cumsum(0) - counts)[columns]
        indptr = torch.cat([X.indptr[columns] + PIECE * within, X.indptr[-1:]])
        is_shared, order = counts[columns] > 1, indptr.diff().int().argsort(descending=True, stable=True)
        places = torch.where(is_shared, is_shared.cumsum(0) + (rows.width - 1), columns)
        edges = copies.starts_of(counts[long]) + rows.width
        size = rows.width + min(len(columns), rows.stored // PIECE + len(long))
        X = X._replace(indptr=indptr, height=len(columns))
        return cls(X, order, columns[order], places[order], long, edges, size)


@triton.jit(do_not_specialize=["count", "outputs", "size"])
def sparse_products(
    X: tl.tuple,
    chosen: tl.tensor,
    count: tl.tensor,
    table: tl.tensor,
    outputs: tl.tensor,
    places: tl.tensor,
    out: tl.tensor,
    size: tl.tensor,
    LANES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """(X table)', into `places` of lines of `size`. Without those it is margins, and the table ends with intercepts."""
    program, groups = tl.program_id(0).to(tl.int64), tl.cdiv(outputs, LANES)
    start, lanes = program // groups * ROWS, iota(program % groups * LANES, LANES)
    rows, live = chosen_rows(chosen, start, count, ROWS)
    first, length, longest = span(X, rows, live)
    sums = tl.zeros((ROWS, COLUMNS, LANES), tl.float64)
    for at in range(0, longest, COLUMNS):
        values, columns, valid = entries(X, first, length, at, COLUMNS)
        factors = table + columns.to(tl.int64)[:, :, None] * outputs + lanes[None, None, :]
        wanted = valid[:, :, None] & (lanes < outputs)[None, None, :]
        sums += widened(values, tl.float64)[:, :, None] * tl.load(factors, wanted, 0.0)
    products, own = tl.sum(sums, 1), iota(start, ROWS)
    if places is None:
        products += tl.load(table + tl.cast(X.width, tl.int64) * outputs + lanes, lanes < outputs, 0.0)[None, :]
    else:
        own = tl.load(places + own, live, 0)
    tl.store(out + lanes[None, :] * size + own[:, None], products, live[:, None] & (lanes < outputs)[None, :])


@triton.jit(do_not_specialize=["size"])
def sparse_moments(
    X: tl.tuple,
    order: tl.tensor,
    weights: tl.tensor,
    centres: tl.tensor,
    places: tl.tensor,
    out: tl.tensor,
    size: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Of pieces of columns, each about its own centre."""
    start = tl.program_id(0).to(tl.int64) * ROWS
    rows, live = chosen_rows(order, start, X.height, ROWS)
    first, length, longest = span(X, rows, live)
    shift = tl.load(centres + iota(start, ROWS), live, 0.0)[:, None]
    zeros = tl.zeros((ROWS, COLUMNS), tl.float64)
    sums, squares, fourths = zeros, zeros, zeros
    for at in range(0, longest, COLUMNS):
        values, owners, valid = entries(X, first, length, at, COLUMNS)
        u, weight = widened(values, tl.float64) - shift, tl.load(weights + owners, valid, 0.0)
        sums += weight * u
        squares += weight * u * u
        fourths += weight * u * u * u * u
    cells = out + tl.load(places + iota(start, ROWS), live, 0)
    tl.store(cells, tl.sum(sums, 1), live)
    tl.store(cells + size, tl.sum(squares, 1), live)
    tl.store(cells + size + size, tl.sum(fourths, 1), live)


@triton.jit(do_not_specialize=["outputs", "size"])
def join_pieces(
    long: tl.tensor, edges: tl.tensor, out: tl.tensor, outputs: tl.tensor, size: tl.tensor, COUNT: tl.constexpr
) -> None:
    """A program adds up one long column's sums for one output."""
    program = tl.program_id(0).to(tl.int64)
    j, line, sums = program // outputs, out + program % outputs * size, tl.zeros((COUNT,), tl.float64)
    stop = tl.load(edges + j + 1)
    for at in range(tl.load(edges + j), stop, COUNT):
        sums += tl.load(line + iota(at, COUNT), iota(at, COUNT) < stop, 0.0)
    tl.store(line + tl.load(long + j), tl.sum(sums))


def _tile(X: DeviceRows, lanes: int = 1) -> dict[str, int]:
    columns = _LONG if X.stored > _LONG * X.height else _SHORT
    return {"ROWS": _TILE // (columns * lanes), "COLUMNS": columns}


def _multiply(
    X: DeviceRows, chosen: torch.Tensor | None, factor: torch.Tensor, places: torch.Tensor | None, out: torch.Tensor
) -> None:
    (outputs, size), count = out.shape, X.height if chosen is None else len(chosen)
    lanes = min(next_power_of_2(outputs), _MOST_LANES)
    tile, table = _tile(X, lanes), factor.T.contiguous()  # so that an entry's factors for all outputs lie together
    grid = (cdiv(count, tile["ROWS"]) * cdiv(outputs, lanes),)
    device.launch(sparse_products, grid, X, chosen, count, table, outputs, places, out, size, LANES=lanes, **tile)


class SparseProducts:
    def __init__(self, X: DeviceRows) -> None:
        self._X = X

    @cached_property
    def _pieces(self) -> Pieces:
        """Making them waits for the device, to learn how many there are."""
        with device.phase("copy"):
            return Pieces.of(self._X)

    def margins(self, coef: torch.Tensor, chosen: torch.Tensor | None = None) -> torch.Tensor:
        out = device.empty(len(coef), self._X.height if chosen is None else len(chosen))
        _multiply(self._X, chosen, coef, None, out)
        return out

    def transposed(self, values: torch.Tensor) -> torch.Tensor:
        pieces = self._pieces
        out = device.zeros(len(values), pieces.size)
        _multiply(pieces.X, pieces.order, values, pieces.places, out)
        return torch.column_stack([self._joined(out), values.sum(1)])

    def moments(self, weights: torch.Tensor, centre: torch.Tensor) -> torch.Tensor:
        pieces = self._pieces
        out, tile = device.zeros(3, pieces.size), _tile(pieces.X)
        arguments = pieces.X, pieces.order, weights, centre[pieces.columns], pieces.places, out, pieces.size
        device.launch(sparse_moments, (cdiv(pieces.X.height, tile["ROWS"]),), *arguments, **tile)
        return self._joined(out).contiguous()

    def gram(self, rows: torch.Tensor, weights: torch.Tensor, centre: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if is_dense_enough(self._X):
            return expanded_gram(self._X, rows, weights, centre, dtype)
        by_row = device.zeros(self._X.height).index_put_((rows,), weights, accumulate=True)  # in sorted order
        return sparse_gram(self._X, rows, weights, centre, self.moments(by_row, centre)[1]).to(dtype)

    def _joined(self, out: torch.Tensor) -> torch.Tensor:
        pieces = self._pieces
        device.launch(join_pieces, (len(pieces.long) * len(out),), pieces.long, pieces.edges, out, *out.shape, _JOINED)
        return out[:, : self._X.width]
