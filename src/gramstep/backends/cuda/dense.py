"""Products with dense rows: by plain float64 arithmetic for one output, and on Tensor Cores for more.

A sum over the rows is split into parts, a program each, which are added in a fixed order.
"""

import torch
import triton
import triton.language as tl
from triton import cdiv

from gramstep.backends.cuda import device
from gramstep.backends.cuda.column_gram import dense_gram
from gramstep.backends.cuda.rows import STAGES, DeviceRows, chosen_rows, dense_tile, dots, iota, splits, tiling, widened
from gramstep.backends.cuda.tensor_cores import MOST_REGISTERS, SINGLE_RUN, add_product, centred_tile, power_within

_SIDE, _DEPTH = 64, 32  # of X in a step of a matrix product: what four warps multiply at once, and a cache line
_WARPS = 24  # for each multiprocessor, where parts are large: three waves of large programs, or two or three of small
_LONG_ROW, _LONG_ROW_TILE = 2048, {"ROWS": 4, "COLUMNS": 512}  # longer rows tend to be few, so a program takes fewer
_MOST_LANES = {torch.float64: 128, torch.float32: 64}  # whose sums stay in registers; float32 has three of each


@triton.jit
def one_margin(X: tl.tuple, coef: tl.tensor, out: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> None:
    rows = iota(tl.program_id(0).to(tl.int64) * ROWS, ROWS)
    tl.store(out + rows, dots(X, rows, rows < X.height, coef, COLUMNS) + tl.load(coef + X.width), rows < X.height)


@triton.jit
def column_sums(
    X: tl.tuple, v: tl.tensor, centre: tl.tensor, parts: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> None:
    """X' v; or with a centre, the same of X - centre to the powers 1, 2 and 4. The grid is (tiles, parts)."""
    columns, program = iota(tl.program_id(0) * COLUMNS, COLUMNS), tl.program_id(1).to(tl.int64)
    zeros = tl.zeros((ROWS, COLUMNS), tl.float64)
    sums, squares, fourths = zeros, zeros, zeros
    if centre is not None:
        shift = tl.load(centre + columns, columns < X.width, 0.0)[None, :]
    for first in tl.range(program * ROWS, X.height, tl.num_programs(1) * ROWS, num_stages=STAGES):
        rows = iota(first, ROWS)
        factors = tl.load(v + rows, rows < X.height, 0.0)[:, None]
        u = widened(dense_tile(X, rows[:, None], rows[:, None] < X.height, columns[None, :]), tl.float64)
        if centre is not None:
            u -= shift
            squares += factors * u * u
            fourths += factors * u * u * u * u
        sums += factors * u
    part = parts + program * (1 if centre is None else 3) * X.width + columns
    tl.store(part, tl.sum(sums, 0), columns < X.width)
    if centre is not None:
        tl.store(part + X.width, tl.sum(squares, 0), columns < X.width)
        tl.store(part + X.width + X.width, tl.sum(fourths, 0), columns < X.width)


@triton.jit(do_not_specialize=["count", "outputs"])
def many_margins(
    X: tl.tuple,
    chosen: tl.tensor,
    count: tl.tensor,
    centre: tl.tensor,
    coef: tl.tensor,
    outputs: tl.tensor,
    out: tl.tensor,
    LANES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """(X - centre) w + b, in the type of `coef`. Programs that share a tile of rows run together."""
    program, groups = tl.program_id(0).to(tl.int64), tl.cdiv(outputs, LANES)
    first, lanes = program // groups * ROWS, iota(program % groups * LANES, LANES)[None, :]
    rows, live = chosen_rows(chosen, first, count, ROWS)
    w, sums = coef + lanes * (X.width + 1), tl.zeros((ROWS, LANES), coef.dtype.element_ty)
    for at in tl.range(0, X.width, COLUMNS, num_stages=STAGES):
        columns = at + tl.arange(0, COLUMNS)
        u = centred_tile(X, rows[:, None], live[:, None], columns[None, :], centre, sums.dtype)
        sums = add_product(
            sums, u, tl.load(w + columns[:, None], (lanes < outputs) & (columns[:, None] < X.width), 0.0)
        )
    sums += tl.load(w + X.width, lanes < outputs, 0.0)
    tl.store(out + lanes * count + iota(first, ROWS)[:, None], sums, (lanes < outputs) & live[:, None])


@triton.jit(do_not_specialize=["outputs"])
def many_transposed(
    X: tl.tuple,
    centre: tl.tensor,
    v: tl.tensor,
    outputs: tl.tensor,
    parts: tl.tensor,
    POWER: tl.constexpr,
    LANES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """((X - centre) ** POWER)' v, for 1, 2 or 4, in the type of v. Programs that share rows run together."""
    program, groups, tiles = tl.program_id(0).to(tl.int64), tl.cdiv(outputs, LANES), tl.cdiv(X.width, COLUMNS)
    lanes, columns = iota(program % groups * LANES, LANES)[None, :], iota(program // groups % tiles * COLUMNS, COLUMNS)
    split, sums = program // groups // tiles, tl.zeros((COLUMNS, LANES), v.dtype.element_ty)
    for first in tl.range(split * ROWS, X.height, tl.num_programs(0) // (groups * tiles) * ROWS, num_stages=STAGES):
        rows, live = chosen_rows(None, first, X.height, ROWS)
        u = centred_tile(X, rows[None, :], live[None, :], columns[:, None], centre, sums.dtype)
        factors = tl.load(v + lanes * X.height + rows[:, None], (lanes < outputs) & live[:, None], 0.0)
        for _ in tl.static_range(POWER // 2):
            u *= u
        sums = add_product(sums, u, factors)
    part = parts + (split * outputs + lanes) * X.width + columns[:, None]
    tl.store(part, sums.to(tl.float64), (lanes < outputs) & (columns[:, None] < X.width))


def _step(factor: torch.Tensor, depth: str) -> dict[str, int]:
    """Of a product that sums over the tile's side `depth`. With many lanes that is halved, or addresses would spill."""
    lanes = power_within(len(factor), _MOST_LANES[factor.dtype])
    tile = {"LANES": lanes, depth: _DEPTH if lanes < _SIDE else _DEPTH // 2}
    return tile | {"num_warps": 8 if lanes > _SIDE else 4, "maxnreg": MOST_REGISTERS}


class DenseProducts:
    """Given a centre, margins and transposed products are formed about it in float32. Their meaning is the same."""

    def __init__(self, X: DeviceRows, centre: torch.Tensor | None = None) -> None:
        self._X, self._centre = X, centre

    def margins(self, coef: torch.Tensor, chosen: torch.Tensor | None = None) -> torch.Tensor:
        X, centre, outputs = self._X, self._centre, len(coef)
        if centre is not None:
            coef = torch.column_stack([coef[:, :-1], torch.addmv(coef[:, -1], coef[:, :-1], centre)]).float()
        count = X.height if chosen is None else len(chosen)
        out = device.empty(outputs, count, dtype=coef.dtype)
        if outputs == 1 and chosen is None and centre is None:
            tile = _LONG_ROW_TILE if X.width > _LONG_ROW else tiling(X)
            device.launch(one_margin, (cdiv(count, tile["ROWS"]),), X, coef, out, **tile)
        else:
            tile = {"ROWS": _SIDE, **_step(coef, "COLUMNS")}
            programs = cdiv(count, tile["ROWS"]) * cdiv(outputs, tile["LANES"])
            device.launch(many_margins, (programs,), X, chosen, count, centre, coef, outputs, out, **tile)
        return out

    def transposed(self, values: torch.Tensor) -> torch.Tensor:
        is_plain, totals = len(values) == 1 and self._centre is None, values.sum(1).double()
        sums = self._column_sums(values, None) if is_plain else self._many_transposed(values, self._centre)
        return torch.column_stack([sums if self._centre is None else sums.addr_(totals, self._centre), totals])

    def moments(self, weights: torch.Tensor, centre: torch.Tensor) -> torch.Tensor:
        return self._column_sums(weights, centre)

    def many_moments(self, weights: torch.Tensor, centre: torch.Tensor, powers: tuple[int, ...]) -> torch.Tensor:
        return torch.stack([self._many_transposed(weights, centre, power) for power in powers])

    def gram(self, rows: torch.Tensor, weights: torch.Tensor, centre: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        return dense_gram(self._X, rows, weights, centre, dtype)

    def _column_sums(self, values: torch.Tensor, centre: torch.Tensor | None) -> torch.Tensor:
        X, tile = self._X, tiling(self._X)
        tiles = cdiv(X.width, tile["COLUMNS"])
        parts = device.empty(splits(X.height, tiles), 1 if centre is None else 3, X.width)
        device.launch(column_sums, (tiles, len(parts)), X, values, centre, parts, **tile)
        return parts.sum(0)

    def _many_transposed(self, values: torch.Tensor, centre: torch.Tensor | None, power: int = 1) -> torch.Tensor:
        X, outputs = self._X, len(values)
        tile = {"COLUMNS": power_within(X.width, _SIDE), **_step(values, "ROWS")}
        programs = cdiv(X.width, tile["COLUMNS"]) * cdiv(outputs, tile["LANES"])
        runs = cdiv(X.height, SINGLE_RUN) if values.dtype == torch.float32 else 1
        parts = device.empty(max(splits(X.height, programs, _WARPS // tile["num_warps"]), runs), outputs, X.width)
        device.launch(many_transposed, (len(parts) * programs,), X, centre, values, outputs, parts, power, **tile)
        return parts.sum(0)
