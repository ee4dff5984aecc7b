"""The full-batch kernels against the reference backend, on shapes that fit no tile."""

import numpy as np
import pytest
from cuda_support import LOGISTIC, LOSSES, assert_agree, both_forms, targets_for, twins
from numpy.testing import assert_array_equal

from gramstep.backends.cuda import copies
from gramstep.backends.cuda.matrix import CudaMatrix
from gramstep.core.precision import FORMATS
from gramstep.objective import losses
from gramstep.objective.losses import Loss
from gramstep.objective.targets import Targets


def assert_same_gradient(gpu, reference, loss, targets):
    coef = np.random.default_rng(2).standard_normal((loss.outputs, gpu.shape[1] + 1))
    (*ours, margins), theirs = gpu.gradient(loss, targets, coef), reference.gradient(loss, targets, coef)
    assert_agree([*ours, margins], theirs)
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
