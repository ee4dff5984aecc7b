"""SGD's kernels against the reference backend, on shapes that fit no tile."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from cuda_support import LOGISTIC, LOSSES, SOFTMAX, assert_agree, both_forms, targets_for, twins
from numpy.testing import assert_array_equal

from gramstep.backends.cuda import device, step_tiles
from gramstep.backends.cuda.rows import DeviceRows
from gramstep.backends.cuda.stepper import CudaStepper
from gramstep.backends.protocols import StepRule
from gramstep.comm.single import Single
from gramstep.core.precision import PRESETS
from gramstep.core.tensors import as_array
from gramstep.solvers.sgd.gram_blocks import GramBlocks
from gramstep.solvers.sgd.schedule import chunk_length, cut


def steppers(shape, sparse, loss, precision, batch, l1=False, margin_scale=1.0, decay=0.1, plain=False):
    rng, width = np.random.default_rng(5), shape[1]
    ridge, weights = rng.random(width + 1), rng.standard_normal((loss.outputs, width + 1))
    rule = StepRule(loss, PRESETS[precision], batch, 0.7, decay, decay / 2, ridge, 0.1 * ridge if l1 else None)
    pair = [X.stepper(targets_for(loss, shape[0], plain), rule) for X in twins(*shape, sparse, rule.precision.data)]
    for one in pair:
        one.load(weights, margin_scale)
    return pair


def doubles(buffer):
    return (buffer if isinstance(buffer, np.ndarray) else as_array(buffer)).astype(float)


@both_forms
@pytest.mark.parametrize(("precision", "tolerance"), [("fp64", 1e-12), ("fp32", 2e-6), ("bf16", 2e-6), ("fp16", 2e-6)])
def test_gram_blocks(sparse, precision, tolerance):
    """The 2-byte types multiply exactly and add in fp32, and fp32 must not be TF32, whose error is 1e-3."""
    blocks = [(1, 8), (8, 15), (15, 17), (17, 23 if sparse else 88)]
    pair = steppers((88, 71), sparse, LOGISTIC, precision, 3)
    assert_agree(*([doubles(one.gram(blocks))] for one in pair), tolerance)


def test_sparse_gram_of_more_rows_than_a_tile():
    assert_agree(*([doubles(one.gram([(0, 35)]))] for one in steppers((35, 5), True, LOGISTIC, "fp64", 33)))


def assert_same_rounds(pair, edges, tolerance):
    for one in pair:
        for start, stop in pairwise(edges):
            one.advance(start, stop, one.margins(start, stop), one.gram([(start, stop)]), 0.3)
    assert_agree(*(one.unload() for one in pair), tolerance)


@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: getattr(loss.function, "__name__", "softmax"))
def test_rounds_of_each_loss(loss):
    assert_same_rounds(steppers((12, 5), False, loss, "fp64", 4), [1, 12], 1e-12)


@pytest.mark.parametrize(
    ("shape", "sparse", "loss", "batch"),
    [
        ((181, 131), False, LOGISTIC, 67),
        ((11, 37), True, SOFTMAX, 3),
        ((7, 1031), False, SOFTMAX, 2),
        ((11, 0), False, LOGISTIC, 3),
    ],
)
def test_rounds_of_ragged_shapes(shape, sparse, loss, batch):
    assert_same_rounds(steppers(shape, sparse, loss, "fp64", batch), [0, 4, shape[0]], 1e-12)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "bf16-wire", "fp16"])
def test_rounds_round_as_the_recipe_says(precision):
    assert_same_rounds(steppers((13, 9), False, LOGISTIC, precision, 3), [0, 13], 5e-6)


@both_forms
@pytest.mark.parametrize("entries", [0, 1 << 14], ids=["spread", "one program"])
@pytest.mark.parametrize(("loss", "l1"), [(LOGISTIC, True), (SOFTMAX, False)], ids=["l1", "softmax"])
def test_steps_averaging_and_shrinking(sparse, entries, loss, l1, monkeypatch):
    monkeypatch.setattr(step_tiles, "ONE_PROGRAM_ENTRIES", entries)
    monkeypatch.setattr(step_tiles, "ONE_PROGRAM_BYTES", entries)
    pair = steppers((14, 35), sparse, loss, "fp64", 4, l1)
    for one in pair:
        one.run(0, 8, 0.3)
        one.apply_average(one.change(0.6))
        one.shrink(0.2)
        one.run(8, 14, 0.1)
    assert_agree(*(one.unload() for one in pair))


@pytest.fixture
def launches(monkeypatch):
    """The name and the grid of each."""
    seen = []

    def launch(kernel, grid, *arguments, real=device.launch, **constants):
        seen.append((kernel.__name__, grid))
        real(kernel, grid, *arguments, **constants)

    monkeypatch.setattr(device, "launch", launch)
    return seen


@pytest.mark.parametrize(
    ("shape", "batch", "precision", "settings"),
    [
        ((14, 1031), 5, "fp64", {"l1": True}),  # three tiles to a batch, and the last batch leaves one empty
        ((300, 3), 131, "fp64", {"plain": True, "decay": 0.0}),
        ((3, 1), 1, "fp64", {"decay": 4.0}),
        ((13, 28), 4, "bf16-wire", {}),
        ((13, 9), 4, "fp16", {"margin_scale": 256.0}),
    ],
)
def test_steps_in_registers(shape, batch, precision, settings, launches):
    pair = steppers(shape, False, LOGISTIC, precision, batch, **settings)
    for one in pair:
        one.run(0, batch, 0.2)
        one.run(batch, shape[0], 0.3)
    assert launches == [("run_in_registers", (1,))] * 2
    assert_agree(*(one.unload() for one in pair), 1e-12 if precision == "fp64" else 5e-6)


@pytest.mark.parametrize("decay", [0.0, 0.1, 4.0], ids=["no decay", "decay", "a decay that changes signs"])
def test_the_recurrence_reads_back_the_duals_that_its_registers_do_not_hold(decay, launches, monkeypatch):
    monkeypatch.setattr(step_tiles, "_MOST_RECENT", 3)
    assert_same_rounds(steppers((24, 5), False, LOGISTIC, "fp64", 3, decay=decay, plain=not decay), [1, 24], 1e-12)
    assert [name for name, _ in launches] == ["margins", "dense_row_grams", "recurrence_in_registers", "update"]


@pytest.mark.skipif(device.INTERPRETED, reason="it looks for races, which only a GPU has")
@pytest.mark.parametrize(
    ("width", "precision", "batch", "s"),
    [(28, "fp32", 256, 1), (1000, "fp32", 32, 1), (2000, "fp32", 32, 16), (1000, "fp64", 32, 32), (28, "fp32", 64, 8)],
)
def test_full_tiles(width, precision, batch, s):
    rows = 4 * 1024 - 37
    pair = steppers((rows, width), False, LOGISTIC, precision, batch)
    if s == 1:
        for one in pair:
            one.run(0, rows, 0.3)
    assert_same_rounds(pair, [*range(0, rows, s * batch), rows] * (s > 1), 1e-11 if precision == "fp64" else 1e-4)


def test_a_chunk_fills_the_card_at_the_papers_sizes(monkeypatch):
    """Batches of 32, s = 16 and 2,000 columns in bf16. An H100 has 132 SMs."""
    grids, blocks = {}, cut((0, 32 * chunk_length(32, None, None)), 32 * 16)
    rule = StepRule(LOGISTIC, PRESETS["bf16"], 32, 1.0, 0.0, 0.0, np.zeros(2001), None)
    X = DeviceRows.dense(device.empty(blocks[-1][1], 2000, dtype=torch.bfloat16))
    monkeypatch.setattr(device, "multiprocessors", lambda: 132)
    one = CudaStepper(X, targets_for(LOGISTIC, X.height, plain=True), rule)
    monkeypatch.setattr(device, "launch", lambda kernel, grid, *_, **__: grids.update({kernel.__name__: grid}))
    (bundle,) = GramBlocks(one, Single(), 32, 0, {}).bundles(blocks)
    one.advance(*bundle[0], one.margins(*bundle[0]), one.gram(bundle), 0.1)
    assert grids == {
        "margins": (256,),
        "dense_row_grams": (16, 8, 8),
        "recurrence_in_registers": (1,),
        "update": (125,),
    }


def test_fp16_overflows_are_counted_in_registers():
    pair = steppers((30, 9), False, LOGISTIC, "fp16", 30, margin_scale=2.0**16)
    for one in pair:
        one.run(0, 30, 0.1)
    assert 0 < pair[0].unload()[2] == pair[1].unload()[2] < 30


def test_fp16_overflows_are_counted():
    pair = steppers((70, 9), False, LOGISTIC, "fp16", 70, margin_scale=2.0**16)
    assert_array_equal(*(np.isinf(doubles(one.margins(0, 70))) for one in pair))
    assert 0 < pair[0].unload()[2] == pair[1].unload()[2] < 70
