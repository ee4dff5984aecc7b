"""What each kind of fit would cost on a cluster or on DPUs."""

from dataclasses import replace
from math import ceil

import numpy as np

from gramstep.core.precision import FORMATS, Precision
from gramstep.core.protocols import Traffic
from gramstep.fitting.sgd import costs
from gramstep.fitting.sgd.costs import Cost, Layout, Shape
from gramstep.fitting.sgd.machine import Machine
from gramstep.simulation.dpus import Dpus
from gramstep.solvers.dual.averaging import COMMON, COMMON_EVERY, FREQUENT, ROUNDS

# What the default solver typically needs to reach the optimum: with a Gram matrix as preconditioner, and without.
_PASSES_WITH_GRAM, _GRAMS, _PASSES_WITHOUT = 12, 2, 100
_ADMM_PASSES = 6  # of a round, besides its epochs: three of its own, and three to scale and shuffle the rows
_SET_UP_PASSES, _SET_UP_MESSAGES, _SET_UP_CALLS = 10, 30, 500  # counted in a fit
_VECTOR_SWEEPS = 100  # over a model's length in a quasi-Newton step, which every rank repeats
_STEP_CALLS, _NEWTON_VECTORS, _ADMM_VECTORS = 10, 30, 8  # Python calls in such a step; models that each solver holds
_EPOCHS, _EPOCH_GROWTH = 8, 0.3  # of dual ascent to 1e-8, and their power of the ranks times a row's move; fitted
_EPOCH_PASSES, _DUAL_SET_UP_PASSES, _EPOCH_SUMS = 1.5, 2, 4  # an epoch reads in random order; its sums of one word
_AVERAGING_SWEEPS, _TABLE_BYTES, _DUAL_VECTORS = 30, 64, 8  # over the bytes sent; of a row's duals; models held
_GATHER_MESSAGES = 20  # for the rows, the steps and the answer
_MODEL_SHARE = 0.25  # of a DPU's scratchpad; the tables and the tasklets' buffers take the rest


def sgd_cost(machine: Machine | Dpus, shape: Shape, layout: Layout, epochs: int, precision: Precision) -> Cost:
    if isinstance(machine, Machine):
        return costs.sgd_cost(machine, shape, layout, epochs, precision)
    averagings = epochs * ceil(ceil(shape.rows / layout.batch) / layout.tau)
    return _dpu_cost(machine, shape, layout.teams, averagings, epochs, forward_passes=0)


def set_up_seconds(machine: Machine, shape: Shape, ranks: int, precision: Precision) -> float:
    """Before and after SGD's epochs: scaling the columns, moving the rows into their tiles, and the objective."""
    one_pass, tile = _one_pass(machine, shape, ranks, precision)
    moving = tile * (ranks - 1) / ranks / machine.bandwidth
    messages = _SET_UP_MESSAGES * machine.allreduce(ranks, 4 * shape.columns)
    return _SET_UP_PASSES * one_pass + moving + messages + _SET_UP_CALLS * machine.call


def admm_cost(machine: Machine | Dpus, shape: Shape, ranks: int, batch: int, rounds: int, precision: Precision) -> Cost:
    """With one local epoch of SGD a round, in batches of `batch` rows on each rank."""
    if isinstance(machine, Dpus):
        return _dpu_cost(machine, shape, ranks, rounds, rounds, forward_passes=rounds)
    own = replace(shape, rows=ceil(shape.rows / ranks))
    local = sgd_cost(machine, own, Layout(1, 1, batch, 1, 1, 0), rounds, precision)
    one_pass, tile = _one_pass(machine, shape, ranks, precision)
    model = 8 * shape.outputs * (shape.columns + 1)
    each = _ADMM_PASSES * (one_pass + machine.call) + _VECTOR_SWEEPS * model / machine.memory_bandwidth
    messages = rounds * (ranks > 1)
    communication = rounds * machine.allreduce(ranks, model)
    memory = local.memory + tile + _ADMM_VECTORS * model
    return Cost(local.compute + rounds * each, communication, messages, messages * model, memory)


def newton_cost(
    machine: Machine, shape: Shape, ranks: int, precision: Precision, measured: tuple[int, Traffic] | None = None
) -> Cost:
    """Of the default solver's Newton steps on a split of the rows. `measured` has a real fit's passes and traffic."""
    one_pass, tile = _one_pass(machine, shape, ranks, precision)
    size = shape.outputs * (shape.columns + 1)
    model, square = 8 * size, 8 * size**2
    step = one_pass + _STEP_CALLS * machine.call + _VECTOR_SWEEPS * model / machine.memory_bandwidth
    # A Gram matrix is taken from a sample that costs about a pass, of at least twice as many rows as it has columns.
    gram = max(one_pass, 2 * size**3 / ranks / machine.gemm_rate) + size**3 / 3 / machine.gemm_rate
    if measured is None or ranks == 1:
        with_gram = _GRAMS * (gram + machine.allreduce(ranks, square))
        saved = (_PASSES_WITHOUT - _PASSES_WITH_GRAM) * (step + machine.allreduce(ranks, model))
        grams = _GRAMS * (with_gram < saved)
        passes = measured[0] if measured else _PASSES_WITH_GRAM if grams else _PASSES_WITHOUT
        traffic = Traffic(passes + grams, passes * model + grams * square) if ranks > 1 else Traffic()
    else:
        passes, traffic = measured
        grams = min(passes, max(0, traffic.bytes_sent - passes * model) // square)
    communication = traffic.collectives * machine.allreduce(ranks, traffic.bytes_sent / max(traffic.collectives, 1))
    memory = tile + _NEWTON_VECTORS * model + square * (grams > 0)
    return Cost(passes * step + grams * gram, communication, traffic.collectives, traffic.bytes_sent, memory)


def dual_cost(
    machine: Machine, shape: Shape, ranks: int, precision: Precision, used: int, move: float, epochs: int | None = None
) -> Cost:
    """Of dual coordinate ascent. `used` columns have an entry, and `move` is a row's. `epochs` are a real fit's."""
    one_pass, tile = _one_pass(machine, shape, ranks, precision)
    epochs = epochs or ceil(_EPOCHS * (1 + ranks * move) ** _EPOCH_GROWTH)
    frequent, common = (min(used + 1, most) if shape.sparse else used + 1 for most in (FREQUENT, COMMON))
    seldom = (ROUNDS - 1) // COMMON_EVERY
    messages = [(ROUNDS - seldom, frequent), (seldom, common), (1, used + 1), (_EPOCH_SUMS, 1)] * (ranks > 1)
    counts, sizes = np.array(messages, float).reshape(-1, 2).T * [[epochs], [4 * shape.outputs]]
    set_up, model = 4 * shape.columns * (ranks > 1), 8 * shape.outputs * (shape.columns + 1)
    sent = counts @ sizes + set_up
    compute = (epochs * _EPOCH_PASSES + _DUAL_SET_UP_PASSES) * one_pass + (counts.sum() + epochs) * machine.call
    compute += _AVERAGING_SWEEPS * sent / machine.memory_bandwidth
    waiting = counts @ [machine.allreduce(ranks, size) for size in sizes] + machine.allreduce(ranks, set_up)
    table = _TABLE_BYTES * shape.outputs * shape.rows / ranks
    return Cost(compute, float(waiting), float(counts.sum()), float(sent), tile + table + _DUAL_VECTORS * model)


def gathered_cost(machine: Machine, shape: Shape, ranks: int, size: float, alone: Cost) -> Cost:
    """Of sending `size` bytes of rows to one rank, which solves them for the cost `alone` and sends back the model."""
    model = 8 * shape.outputs * (shape.columns + 1)
    waiting = size * (1 - 1 / ranks) / machine.bandwidth + machine.allreduce(ranks, model)
    waiting += _GATHER_MESSAGES * machine.allreduce(ranks, 8 * ranks)
    return Cost(alone.compute, waiting, _GATHER_MESSAGES, size / ranks + model, alone.memory + size)


def _one_pass(machine: Machine, shape: Shape, ranks: int, precision: Precision) -> tuple[float, float]:
    """The seconds and the bytes of a gradient over a rank's rows."""
    rows = shape.rows / ranks
    tile = rows * shape.entries * (FORMATS[precision.data].itemsize + 4 * shape.sparse)
    work = rows * shape.row_work(shape.entries)
    return tile / machine.memory_bandwidth + work / machine.gemm_rate, tile


def bank_bytes(shape: Shape, rows: float, entries: float) -> float:
    """What a DPU holds: its entries, their columns if sparse, four words a row, and three vectors."""
    return 4 * (entries * (1 + shape.sparse) + 4 * rows + 3 * (shape.columns + 1))


def _dpu_cost(dpus: Dpus, shape: Shape, count: int, averagings: int, epochs: int, forward_passes: int) -> Cost:
    """An epoch reads each entry for a margin and again for the update; a forward pass only for a margin."""
    rows, model = ceil(shape.rows / count), 4 * (shape.columns + 1)
    entries = rows * shape.entries
    reads, updates = (2 * epochs + forward_passes) * entries, epochs * entries
    product = dpus.multiply_add + dpus.widening
    instructions = reads * product + (reads - updates) * dpus.accumulate + updates * dpus.add + epochs * rows * dpus.row
    instructions += averagings * (shape.columns + 1) * (product + 2 * dpus.add)  # to form a change and apply the sum
    dma = dpus.streamed(reads * 4 * (1 + shape.sparse) + averagings * 4 * model, averagings * 3 * model)
    if model > dpus.scratchpad * _MODEL_SHARE:
        dma += dpus.scattered(reads, updates) if shape.sparse else dpus.streamed(4 * reads, 4 * updates)
    compute, communication = dpus.kernel(instructions, dma, averagings), averagings * dpus.allreduce(count, model)
    return Cost(compute, communication, averagings, averagings * model, bank_bytes(shape, rows, entries))
