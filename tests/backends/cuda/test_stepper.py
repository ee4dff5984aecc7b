"""SGD's kernels against the reference backend, on shapes that fit no tile."""

from itertools import pairwise

import numpy as np
import pytest
from cuda_support import LOGISTIC, LOSSES, SOFTMAX, assert_agree, both_forms, targets_for, twins
from numpy.testing import assert_array_equal

from gramstep.backends.cuda import stepper
from gramstep.backends.protocols import StepRule
from gramstep.core.precision import PRESETS
from gramstep.core.tensors import as_array


def steppers(shape, sparse, loss, precision, batch, l1=False, margin_scale=1.0):
    rng, width = np.random.default_rng(5), shape[1]
    ridge, weights = rng.random(width + 1), rng.standard_normal((loss.outputs, width + 1))
    rule = StepRule(loss, PRESETS[precision], batch, 0.7, 0.1, 0.05, ridge, 0.1 * ridge if l1 else None)
    pair = [X.stepper(targets_for(loss, shape[0]), rule) for X in twins(*shape, sparse, rule.precision.data)]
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
    monkeypatch.setattr(stepper, "ONE_PROGRAM_ENTRIES", entries)
    pair = steppers((14, 35), sparse, loss, "fp64", 4, l1)
    for one in pair:
        one.run(0, 8, 0.3)
        one.apply_average(one.change(0.6))
        one.shrink(0.2)
        one.run(8, 14, 0.1)
    assert_agree(*(one.unload() for one in pair))


def test_fp16_overflows_are_counted():
    pair = steppers((70, 9), False, LOGISTIC, "fp16", 70, margin_scale=2.0**16)
    assert_array_equal(*(np.isinf(doubles(one.margins(0, 70))) for one in pair))
    assert 0 < pair[0].unload()[2] == pair[1].unload()[2] < 70
