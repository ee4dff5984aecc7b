"""Every kernel against the reference backend, on shapes that fit no tile."""

from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from gramstep.backends.cuda import copies, stepper
from gramstep.backends.cuda.matrix import CudaMatrix
from gramstep.backends.protocols import StepRule
from gramstep.backends.reference.matrix import ReferenceMatrix
from gramstep.core.arrays import Csr
from gramstep.core.precision import FORMATS, PRESETS
from gramstep.core.tensors import as_array
from gramstep.objective import losses
from gramstep.objective.losses import Loss
from gramstep.objective.targets import Targets

LOSSES = [
    *map(Loss, [losses.gaussian, losses.logistic, losses.poisson, losses.gamma, losses.hinge, losses.squared_hinge]),
    Loss(losses.tweedie, 1.3),
    Loss(losses.smoothed_hinge, 0.3),
    Loss(None, outputs=3),
]
LOGISTIC, SOFTMAX = LOSSES[1], LOSSES[-1]
both_forms = pytest.mark.parametrize("sparse", [False, True], ids=["dense", "csr"])


def twins(height, width, sparse, storage="fp64"):
    rng = np.random.default_rng(height)
    X = rng.standard_normal((height, width)) / np.sqrt(max(width, 1))
    if sparse:
        X[:, 1:] *= rng.random((height, 1)) > 0.9 * rng.random((height, max(width - 1, 0)))
        X = sp.csr_array(X * (np.arange(height) != 3)[:, None])
        rows = Csr(X.data.astype(FORMATS[storage]), X.indices, X.indptr.astype(np.int64), width)
    else:
        rows = X.astype(FORMATS[storage])
    return CudaMatrix.like(rows), ReferenceMatrix(rows)


def targets_for(loss, height, plain=False):
    rng = np.random.default_rng(1)
    y = (
        rng.gamma(2, size=height)
        if loss.function in (losses.poisson, losses.gamma, losses.tweedie)
        else rng.integers(max(2, loss.outputs), size=height).astype(float)
    )
    weight = rng.uniform(0.5, 2, height) * (np.arange(height) != 5)
    return Targets(y) if plain else Targets(y, weight, rng.normal(0, 0.2, (loss.outputs, height)))


def assert_agree(ours, theirs, tolerance=1e-12):
    for one, other in zip(ours, theirs, strict=True):
        assert_allclose(one, other, rtol=tolerance, atol=tolerance)


def assert_same_gradient(gpu, reference, loss, targets):
    coef = np.random.default_rng(2).standard_normal((loss.outputs, gpu.shape[1] + 1))
    (*ours, margins), theirs = gpu.gradient(loss, targets, coef), reference.gradient(loss, targets, coef)
    assert_agree([*ours, gpu.on_host(margins)], theirs)
    assert_agree(gpu.derivatives(loss, targets, margins), reference.derivatives(loss, targets, theirs[2]))


@both_forms
@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: getattr(loss.function, "__name__", "softmax"))
def test_gradient_of_each_loss(loss, sparse):
    assert_same_gradient(*twins(141, 37, sparse), loss, targets_for(loss, 141))


@pytest.mark.parametrize(
    ("height", "width", "sparse", "storage"),
    [(35, 301, True, "bf16"), (35, 301, False, "fp16"), (3, 4099, False, "fp32"), (1, 1, False, "bf16")],
)
def test_gradient_of_each_storage(height, width, sparse, storage):
    assert_same_gradient(*twins(height, width, sparse, storage), LOGISTIC, targets_for(LOGISTIC, height, plain=True))


def test_a_row_of_weight_zero_may_overflow():
    X, targets = CudaMatrix.like(np.array([[1e4], [0.0]])), Targets(np.ones(2), np.array([0.0, 1.0]))
    assert_agree(X.gradient(Loss(losses.poisson), targets, np.array([[1.0, 0.0]]))[:2], [1.0, [[0.0, 0.0]]])


@both_forms
@pytest.mark.parametrize("shape", [(133, 35), (19, 141), (0, 5)])
def test_products_and_statistics(shape, sparse):
    (height, width), rng = shape, np.random.default_rng(3)
    coef, values, weights = rng.standard_normal((2, width + 1)), rng.standard_normal((2, height)), rng.random(height)
    matrices, chosen = twins(height, width, sparse, "fp32"), rng.permutation(height)[: 37 if width < 100 else 2]
    centre = rng.random(width) * matrices[1].always_stored()

    def results(X):
        gram = X.gram(chosen, weights[chosen], centre, FORMATS["fp64"])
        statistics = X.moments(weights, centre), X.squared_norms(), X.column_counts(), X.always_stored()
        return X.margins(coef), X.transposed(values), gram, *statistics

    assert_agree(*map(results, matrices))


@both_forms
def test_copies(sparse, monkeypatch):
    monkeypatch.setattr(copies, "PANEL_ENTRIES", 50)
    matrices, rng = twins(41, 13, sparse), np.random.default_rng(4)
    centre, scale = rng.random(13) * matrices[1].always_stored(), rng.random(13)
    for copy in [
        lambda X: X.select(
            np.array([7, 3, 40, 7, *range(20)]), np.array([0, 4, 5, 12]), centre, scale, FORMATS["bf16"]
        ),
        lambda X: X.select(np.arange(0)),
        lambda X: X.select(columns=np.arange(0)),
        lambda X: X.select(dtype=FORMATS["fp32"]),
        lambda X: X.compressed(),
    ]:
        ours, theirs = (copy(X).to_host() for X in matrices)
        assert (ours.shape, ours.dtype, type(ours)) == (theirs.shape, theirs.dtype, type(theirs))
        for one, other in zip(ours, theirs, strict=True):
            assert_array_equal(np.asarray(one, float), np.asarray(other, float))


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
