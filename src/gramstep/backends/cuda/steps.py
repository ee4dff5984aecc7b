"""The kernels of SGD. A plain step is the s-step recurrence with one batch and no Gram block.

Each shares its tiles among however many programs there are, so `run` can call them all from a single one. What
changes from chunk to chunk is read from `Model`, so that one recorded launch serves them all: rows are counted from
`origin`, and the rate is among the `scalars`.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from gramstep.backends.cuda.losses import loss_terms, with_offset
from gramstep.backends.cuda.row_gram import packed_starts
from gramstep.backends.cuda.rows import axpys, dots, entries, iota, rounded, span, widened

CONSTANT, DECAY, INTERCEPT_DECAY, MARGIN_SCALE, RATE, DECAYED, PENDING, LOSS, OVERFLOWS = map(tl.constexpr, range(9))
"""The entries of `Model.scalars`. The last block multiplied w by DECAYED; PENDING is the rate of its lazy L1 prox."""

_VARYING = ["start", "stop", "batch"]  # else Triton compiles anew when one is 1 or a multiple of 16


class Model(NamedTuple):
    weights: torch.Tensor
    scalars: torch.Tensor
    origin: torch.Tensor
    l1: torch.Tensor | None
    duals: torch.Tensor  # the block's update is Y' duals
    margins: torch.Tensor  # in the wire format


@triton.jit
def as_sent(exact: tl.tensor, scale: tl.tensor, STORAGE: tl.constexpr, WIRE: tl.constexpr) -> tl.tuple:
    """Margins that are scaled by a power of two, rounded to STORAGE and scaled back; and 1 where they overflowed."""
    overflowed = tl.zeros(exact.shape, tl.int32)
    if exact.dtype != STORAGE:
        stored = widened(rounded(exact * scale, STORAGE), exact.dtype)
        overflowed = ((tl.abs(stored) == float("inf")) & (tl.abs(exact) < float("inf"))).to(tl.int32)
        exact = stored * (1.0 / scale)
    return rounded(exact, WIRE), overflowed


@triton.jit
def soft_threshold(w: tl.tensor, threshold: tl.tensor) -> tl.tensor:
    return w - tl.minimum(tl.maximum(w, -threshold), threshold)


@triton.jit
def _scale_duals(duals: tl.tensor, count: tl.tensor, factor: tl.tensor, COLUMNS: tl.constexpr) -> None:
    for at in range(0, count, COLUMNS):
        places = at + tl.arange(0, COLUMNS)
        scaled = factor * tl.load(duals + places, places < count, 0.0)
        tl.store(duals + places, scaled.to(duals.dtype.element_ty), places < count)


@triton.jit(do_not_specialize=_VARYING[:2])
def margins(
    X: tl.tuple,
    model: tl.tuple,
    start: tl.tensor,
    stop: tl.tensor,
    STORAGE: tl.constexpr,
    OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """r = Y w"""
    scale, origin = tl.load(model.scalars + MARGIN_SCALE).to(model.weights.dtype.element_ty), tl.load(model.origin)
    for first in range(start + tl.program_id(0) * ROWS, stop, tl.num_programs(0) * ROWS):
        rows = iota(first, ROWS)
        for k in range(OUTPUTS):
            exact = dots(X, origin + rows, rows < stop, model.weights + k * (X.width + 1), COLUMNS)
            sent, overflowed = as_sent(exact, scale, STORAGE, model.margins.dtype.element_ty)
            tl.store(model.margins + k * (stop - start) + rows - start, sent, rows < stop)
            if exact.dtype != STORAGE:
                overflows = tl.sum(overflowed)
                tl.atomic_add(model.scalars + OVERFLOWS, overflows.to(tl.float64), overflows > 0, sem="relaxed")


@triton.jit(do_not_specialize=_VARYING, do_not_specialize_on_alignment=["gram"])
def recurrence(
    X: tl.tuple,
    T: tl.tuple,
    model: tl.tuple,
    summed: tl.tensor,
    gram: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    batch: tl.tensor,
    LOSS_FUNCTION: tl.constexpr,
    OUTPUTS: tl.constexpr,
    LANES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """All s steps of a block, in one program. Before each batch, the weights are decayed * w + Y' duals."""
    dtype: tl.constexpr = model.weights.dtype.element_ty
    rate, constant = tl.load(model.scalars + RATE), tl.load(model.scalars + CONSTANT)
    keep = 1.0 - rate * tl.load(model.scalars + DECAY)
    intercept_keep = 1.0 - rate * tl.load(model.scalars + INTERCEPT_DECAY)
    height, start, lanes = stop - start, start + tl.load(model.origin), iota(0, LANES)[:, None]
    intercepts = model.weights + lanes * (X.width + 1) + X.width
    intercept = tl.load(intercepts, lanes < OUTPUTS, 0.0).to(tl.float64)
    decayed, losses = tl.full((), 1.0, tl.float64), tl.zeros((LANES, ROWS), tl.float64)
    for done in range(0, height, batch):
        end = tl.minimum(done + batch, height)
        step, dual_sums = (-rate / (end - done)).to(dtype), tl.zeros((LANES, ROWS), dtype)
        for first in range(done, end, ROWS):
            rows = iota(first, ROWS)
            places, mask = lanes * height + rows[None, :], (lanes < OUTPUTS) & (rows < end)[None, :]
            # z_j = c^j r_j + (h/b) sum_{i<j} c^(j-1-i) G_ji d_i
            z = decayed.to(dtype) * widened(tl.load(summed + places, mask, 0.0), dtype)
            if gram is not None:
                for k in range(OUTPUTS):
                    correction = _correction(gram, model.duals + k * height, rows, rows < end, done, batch, COLUMNS)
                    z += tl.where(lanes == k, correction[None, :], 0.0)
            z = with_offset(T, z + (constant * intercept).to(dtype), lanes * X.height + start + rows[None, :], mask)
            value, slope, _ = loss_terms(T, start + rows, rows < end, z, LOSS_FUNCTION, OUTPUTS)
            tl.store(model.duals + places, step * slope, mask)
            losses += value.to(tl.float64)
            dual_sums += step * slope
        intercept = intercept_keep * intercept + constant * tl.sum(dual_sums, 1, keep_dims=True)
        decayed *= keep
        tl.debug_barrier()  # threads read duals that others wrote
        if (keep != 1.0) & (done > 0):
            for k in range(OUTPUTS):
                _scale_duals(model.duals + k * height, done, keep, COLUMNS)
            tl.debug_barrier()
    tl.store(intercepts, intercept.to(dtype), lanes < OUTPUTS)
    tl.store(model.scalars + DECAYED, decayed)
    tl.store(model.scalars + PENDING, rate)
    tl.store(model.scalars + LOSS, tl.load(model.scalars + LOSS) + tl.sum(losses))


@triton.jit
def _correction(
    gram: tl.tensor,
    duals: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    done: tl.tensor,
    batch: tl.tensor,
    COLUMNS: tl.constexpr,
) -> tl.tensor:
    """G[rows, :done] duals"""
    starts = packed_starts(rows, batch)[0]
    sums = tl.zeros((rows.shape[0], COLUMNS), duals.dtype.element_ty)
    for at in range(0, done, COLUMNS):
        earlier = at + tl.arange(0, COLUMNS)[None, :]
        products = tl.load(gram + starts[:, None] + earlier, live[:, None] & (earlier < done), 0.0)
        sums += widened(products, sums.dtype) * tl.load(duals + earlier, earlier < done, 0.0)
    return tl.sum(sums, 1)


@triton.jit(do_not_specialize=_VARYING[:2])
def update(
    X: tl.tuple,
    model: tl.tuple,
    start: tl.tensor,
    stop: tl.tensor,
    OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """w <- decayed * w + Y' duals. Programs share dense rows by columns. They share CSR by rows, after `decay`."""
    origin, decayed = tl.load(model.origin), tl.load(model.scalars + DECAYED)
    for k in range(OUTPUTS):
        w, duals = model.weights + k * (X.width + 1), model.duals + k * (stop - start) - start
        if X.indptr is None:
            for at in range(tl.program_id(0) * COLUMNS, X.width, tl.num_programs(0) * COLUMNS):
                columns, sums = at + tl.arange(0, COLUMNS), tl.zeros((ROWS, COLUMNS), w.dtype.element_ty)
                old = tl.load(w + columns, columns < X.width, 0.0)
                for first in range(start, stop, ROWS):
                    rows = iota(first, ROWS)
                    starts, length, _ = span(X, origin + rows, rows < stop)
                    values = widened(entries(X, starts, length, at, COLUMNS)[0], sums.dtype)
                    sums += values * tl.load(duals + rows, rows < stop, 0.0)[:, None]
                tl.store(w + columns, (decayed * old + tl.sum(sums, 0)).to(sums.dtype), columns < X.width)
        else:
            for first in range(start + tl.program_id(0) * ROWS, stop, tl.num_programs(0) * ROWS):
                rows = iota(first, ROWS)
                axpys(X, origin + rows, rows < stop, tl.load(duals + rows, rows < stop, 0.0), w, COLUMNS)


@triton.jit
def decay(X: tl.tuple, model: tl.tuple, OUTPUTS: tl.constexpr, SWEEP: tl.constexpr) -> None:
    decayed = tl.load(model.scalars + DECAYED)
    if decayed != 1.0:
        for at in range(tl.program_id(0) * SWEEP, X.width, tl.num_programs(0) * SWEEP):
            columns = iota(at, SWEEP)
            for k in range(OUTPUTS):
                w = model.weights + k * (X.width + 1) + columns
                tl.store(w, (decayed * tl.load(w, columns < X.width, 0.0)).to(w.dtype.element_ty), columns < X.width)


@triton.jit
def threshold(X: tl.tuple, model: tl.tuple, OUTPUTS: tl.constexpr, SWEEP: tl.constexpr) -> None:
    """The last step's L1 prox. Whoever launches it then clears PENDING."""
    for at in range(tl.program_id(0) * SWEEP, X.width + 1, tl.num_programs(0) * SWEEP):
        columns = iota(at, SWEEP)
        pending = tl.load(model.scalars + PENDING) * tl.load(model.l1 + columns, columns <= X.width, 0.0)
        for k in range(OUTPUTS):
            w = model.weights + k * (X.width + 1) + columns
            shrunk = soft_threshold(tl.load(w, columns <= X.width, 0.0).to(tl.float64), pending)
            tl.store(w, shrunk.to(w.dtype.element_ty), columns <= X.width)


@triton.jit(do_not_specialize=_VARYING)
def run(
    X: tl.tuple,
    T: tl.tuple,
    model: tl.tuple,
    start: tl.tensor,
    stop: tl.tensor,
    batch: tl.tensor,
    STORAGE: tl.constexpr,
    LOSS_FUNCTION: tl.constexpr,
    OUTPUTS: tl.constexpr,
    LANES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SWEEP: tl.constexpr,
) -> None:
    """Plain steps in one program, where a step is too small to be worth three launches."""
    for first in range(start, stop, batch):
        last = tl.minimum(first + batch, stop)
        if model.l1 is not None:
            threshold(X, model, OUTPUTS, SWEEP)
            tl.debug_barrier()
        margins(X, model, first, last, STORAGE, OUTPUTS, ROWS, COLUMNS)
        tl.debug_barrier()
        recurrence(X, T, model, model.margins, None, first, last, batch, LOSS_FUNCTION, OUTPUTS, LANES, ROWS, COLUMNS)
        tl.debug_barrier()
        if X.indptr is not None:
            decay(X, model, OUTPUTS, SWEEP)
            tl.debug_barrier()
        update(X, model, first, last, OUTPUTS, ROWS, COLUMNS)
        tl.debug_barrier()
