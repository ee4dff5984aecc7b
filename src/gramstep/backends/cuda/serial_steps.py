"""SGD's serial chain for one output, with its state in the registers of one program.

A step waits for the one before it, so what counts is its latency. Here nothing that a step computes passes through
global memory on its way to the next, and what it reads was asked for at least a step earlier. `steps` has the forms
that take any shape.
"""

import triton
import triton.language as tl

from gramstep.backends.cuda.rows import dense_tile, widened
from gramstep.backends.cuda.steps import (
    CONSTANT,
    DECAY,
    DECAYED,
    INTERCEPT_DECAY,
    LOSS,
    MARGIN_SCALE,
    OVERFLOWS,
    PENDING,
    RATE,
    as_sent,
    soft_threshold,
)


@triton.jit
def _targets(T: tl.tuple, rows: tl.tensor, live: tl.tensor) -> tl.tuple:
    """y, then any weights, then any offsets, as stored. Converting them here would wait for them."""
    targets: tl.tuple = (tl.load(T.y + rows, live, 0.0),)
    if T.weight is not None:
        targets += (tl.load(T.weight + rows, live, 0.0),)
    if T.offset is not None:
        targets += (tl.load(T.offset + rows, live, 0.0),)
    return targets


@triton.jit
def _loss_and_slope(
    T: tl.tuple, targets: tl.tuple, live: tl.tensor, z: tl.tensor, parameter: tl.tensor, LOSS_FUNCTION: tl.constexpr
) -> tl.tuple:
    if T.offset is not None:
        z += targets[len(targets) - 1].to(z.dtype)
    value, slope, _ = LOSS_FUNCTION(targets[0].to(z.dtype), z, parameter)
    if T.weight is not None:
        weight = targets[1].to(z.dtype)
        value, slope, live = weight * value, weight * slope, weight > 0  # a row of weight 0 may overflow
    return tl.where(live, value, 0.0).to(tl.float64), tl.where(live, slope, 0.0)


@triton.jit
def _add(scalar: tl.tensor, terms: tl.tensor) -> None:
    tl.store(scalar, tl.load(scalar) + tl.sum(terms))


@triton.jit(do_not_specialize=["start", "stop", "batch"])
def run_in_registers(
    X: tl.tuple,
    T: tl.tuple,
    model: tl.tuple,
    start: tl.tensor,
    stop: tl.tensor,
    batch: tl.tensor,
    STORAGE: tl.constexpr,
    LOSS_FUNCTION: tl.constexpr,
    ROWS: tl.constexpr,
    CHUNKS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILES: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """Plain steps on dense rows, each read once. A tile holds whole rows, and a batch takes TILES of them.

    A row is CHUNKS chunks of COLUMNS entries. The threads span one chunk of many rows, so each evaluates few losses.
    """
    dtype: tl.constexpr = model.weights.dtype.element_ty
    origin, rate = tl.load(model.origin), tl.load(model.scalars + RATE)
    # As 1 - rate * decay, a small decay would be rounded away.
    decay = (rate * tl.load(model.scalars + DECAY)).to(dtype)
    intercept_decay = (rate * tl.load(model.scalars + INTERCEPT_DECAY)).to(dtype)
    constant, scale = tl.load(model.scalars + CONSTANT).to(dtype), tl.load(model.scalars + MARGIN_SCALE).to(dtype)
    parameter, lines = tl.load(T.parameter).to(dtype), tl.arange(0, CHUNKS * ROWS)[:, None]
    columns = tl.arange(0, CHUNKS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    places = lines // ROWS * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    w, intercept = tl.load(model.weights + columns, columns < X.width, 0.0), tl.load(model.weights + X.width)
    if model.l1 is not None:
        l1, intercept_l1 = tl.load(model.l1 + columns, columns < X.width, 0.0), tl.load(model.l1 + X.width)
        pending = tl.load(model.scalars + PENDING)
        w = soft_threshold(w, (pending * l1).to(dtype))
        intercept = soft_threshold(intercept, (pending * intercept_l1).to(dtype))
        l1, intercept_l1 = (rate * l1).to(dtype), (rate * intercept_l1).to(dtype)
    losses, overflows = tl.zeros((ROWS,), tl.float64), tl.zeros((ROWS,), tl.int32)
    gradient, slopes = tl.zeros((CHUNKS, ROWS, COLUMNS), dtype), tl.zeros((ROWS,), dtype)
    for tile in tl.range(tl.cdiv(stop - start, batch) * TILES, num_stages=STAGES):
        first = start + tile // TILES * batch
        count, done = tl.minimum(batch, stop - first), tile % TILES * ROWS
        top, left = origin + first + done, count - done
        rows, live = top + tl.arange(0, ROWS), tl.arange(0, ROWS) < left
        x = dense_tile(X, top + lines % ROWS, lines % ROWS < left, places)
        x = tl.reshape(widened(x, dtype), (CHUNKS, ROWS, COLUMNS))
        z, overflowed = as_sent(tl.sum(tl.sum(x * w[:, None, :], 0), 1), scale, STORAGE, model.margins.dtype.element_ty)
        z = widened(z, dtype) + constant * intercept
        value, slope = _loss_and_slope(T, _targets(T, rows, live), live, z, parameter, LOSS_FUNCTION)
        losses, overflows = losses + value, overflows + overflowed
        gradient, slopes = gradient + slope[None, :, None] * x, slopes + slope
        if tile % TILES == TILES - 1:
            step = rate.to(dtype) / count
            w -= step * tl.sum(gradient, 1) + decay * w
            intercept -= step * constant * tl.sum(slopes) + intercept_decay * intercept
            gradient, slopes = tl.zeros_like(gradient), tl.zeros_like(slopes)
            if model.l1 is not None:
                due = stop - first > batch  # the last step's is left pending
                w = soft_threshold(w, tl.where(due, l1, 0.0))
                intercept = soft_threshold(intercept, tl.where(due, intercept_l1, 0.0))
    tl.debug_barrier()  # every thread has read what this overwrites
    tl.store(model.weights + columns, w, columns < X.width)
    tl.store(model.weights + X.width, intercept)
    tl.store(model.scalars + PENDING, rate)
    _add(model.scalars + LOSS, losses)
    _add(model.scalars + OVERFLOWS, overflows)


@triton.jit
def _products(
    gram: tl.tensor, step: tl.tensor, lag: tl.tensor, height: tl.tensor, BATCH: tl.constexpr, ROWS: tl.constexpr
) -> tl.tensor:
    """Of the rows of one step with those of the step `lag` before it. They are zero where either has none."""
    own, theirs = tl.arange(0, ROWS)[:, None], tl.arange(0, ROWS)[None, :]
    packed = gram + tl.cast(step, tl.int64) * (step - 1) // 2 * (BATCH * BATCH)
    wanted = (own < tl.where(lag <= step, tl.minimum(BATCH, height - step * BATCH), 0)) & (theirs < BATCH)
    return tl.load(packed + ((own + 1) * step * BATCH + theirs) - lag * BATCH, wanted, 0.0)


@triton.jit
def _repeated(tile: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    tiles: tl.tuple = (tile,)
    for _ in tl.static_range(1, COUNT):
        tiles += (tile,)
    return tiles


@triton.jit
def _shifted(tiles: tl.tuple, newest: tl.tensor) -> tl.tuple:
    return tiles[1:] + (newest,)  # noqa: RUF005  # Triton cannot unpack a tuple


@triton.jit
def _power(base: tl.tensor, exponents: tl.tensor, largest: tl.tensor) -> tl.tensor:
    """By squaring, since the base may be zero or negative."""
    powers = tl.full(exponents.shape, 1.0, base.dtype)
    while largest > 0:
        powers = tl.where(exponents % 2 == 1, base * powers, powers)
        base, exponents, largest = base * base, exponents // 2, largest // 2
    return powers


@triton.jit(do_not_specialize=["start", "stop"])
def recurrence_in_registers(
    X: tl.tuple,
    T: tl.tuple,
    model: tl.tuple,
    summed: tl.tensor,
    gram: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    LOSS_FUNCTION: tl.constexpr,
    BATCH: tl.constexpr,
    ROWS: tl.constexpr,
    RECENT: tl.constexpr,
    OLDER: tl.constexpr,
    DECAYS: tl.constexpr,
) -> None:
    """`steps.recurrence`, holding the duals of the RECENT last steps. Any before those are read, OLDER at a time."""
    dtype: tl.constexpr = model.weights.dtype.element_ty
    rate, constant = tl.load(model.scalars + RATE), tl.load(model.scalars + CONSTANT).to(dtype)
    keep = 1.0 - rate * tl.load(model.scalars + DECAY) if DECAYS else tl.full((), 1.0, tl.float64)
    intercept_decay = (rate * tl.load(model.scalars + INTERCEPT_DECAY)).to(dtype)
    parameter, intercept = tl.load(T.parameter).to(dtype), tl.load(model.weights + X.width)
    height, start, own = stop - start, start + tl.load(model.origin), tl.arange(0, ROWS)
    count, decayed, losses = tl.cdiv(height, BATCH), tl.full((), 1.0, tl.float64), tl.zeros((ROWS,), tl.float64)
    duals = _repeated(tl.zeros((1, ROWS), dtype), RECENT)  # the oldest first
    products = _repeated(tl.zeros((ROWS, ROWS), gram.dtype.element_ty), RECENT)
    follows = own < tl.minimum(BATCH, height)
    margins, targets = tl.load(summed + own, follows, 0.0), _targets(T, start + own, follows)
    for step in range(count):
        # z_j = c^j r_j + (h/b) sum_{i<j} c^(j-1-i) G_ji d_i, by Horner's rule
        sums = tl.zeros((ROWS, ROWS), dtype)
        if OLDER:
            tl.debug_barrier()  # threads read duals that others wrote
            for oldest in range(RECENT + tl.cdiv(step - RECENT, OLDER) * OLDER, RECENT, -OLDER):
                for k in tl.static_range(OLDER):
                    lag = oldest - k
                    earlier = (step - lag) * BATCH + own
                    stored = tl.load(model.duals + earlier, (own < BATCH) & (earlier >= 0), 0.0)
                    older = widened(_products(gram, step, lag, height, BATCH, ROWS), dtype)
                    sums = keep.to(dtype) * sums + older * stored[None, :]
        for k in tl.static_range(RECENT):  # the next step's loads are in flight while this one's chain runs
            sums = keep.to(dtype) * sums + widened(products[0], dtype) * duals[k]
            products = _shifted(products, _products(gram, step + 1, RECENT - k, height, BATCH, ROWS))
        rows, now, z = step * BATCH + own, targets, decayed.to(dtype) * widened(margins, dtype)
        live, follows = (own < BATCH) & (rows < height), (own < BATCH) & (rows + BATCH < height)
        margins, targets = tl.load(summed + rows + BATCH, follows, 0.0), _targets(T, start + rows + BATCH, follows)
        z += constant * intercept + tl.sum(sums, 1)
        value, slope = _loss_and_slope(T, now, live, z, parameter, LOSS_FUNCTION)
        new = -rate.to(dtype) / tl.minimum(BATCH, height - step * BATCH) * slope
        tl.store(model.duals + rows, new, live)
        duals = _shifted(duals, new[None, :])
        intercept += constant * tl.sum(new) - intercept_decay * intercept
        decayed, losses = keep * decayed, losses + value
    tl.debug_barrier()  # all duals are written, and every thread has read the intercept
    if DECAYS:
        for first in range(0, height, ROWS * ROWS):
            places = first + tl.arange(0, ROWS * ROWS)
            final = _power(keep, count - 1 - places // BATCH, count) * tl.load(model.duals + places, places < height)
            tl.store(model.duals + places, final.to(dtype), places < height)
    tl.store(model.weights + X.width, intercept)
    tl.store(model.scalars + DECAYED, decayed)
    tl.store(model.scalars + PENDING, rate)
    _add(model.scalars + LOSS, losses)
