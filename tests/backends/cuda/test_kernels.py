"""The full-batch kernels against the reference backend, on shapes that fit no tile."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from cuda_support import LOGISTIC, LOSSES, SOFTMAX, assert_agree, both_forms, targets_for, twins
from numpy.testing import assert_array_equal
from triton.runtime.interpreter import interpreter_builder

from gramstep.backends.cuda import column_gram, copies, device, products
from gramstep.backends.cuda.matrix import CudaMatrix
from gramstep.backends.protocols import ModelBlock
from gramstep.backends.reference.matrix import ReferenceMatrix
from gramstep.core.arrays import Csr
from gramstep.core.buffers import on_host
from gramstep.core.precision import FORMATS
from gramstep.objective import losses
from gramstep.objective.losses import Loss
from gramstep.objective.targets import Targets

SINGLE, DOUBLE = FORMATS["fp32"], FORMATS["fp64"]


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr("gramstep.backends.cuda.rows.PART_ROWS", 64)


def twins_of(rows):
    if sp.issparse(rows):
        rows = Csr(rows.data, rows.indices, rows.indptr.astype(np.int64), rows.shape[1])
    return CudaMatrix.like(rows), ReferenceMatrix(rows)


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
    [
        (35, 301, True, "bf16"),
        (35, 301, False, "fp16"),
        (400, 27, False, "fp32"),
        (7, 2000, False, "fp64"),
        (3, 4099, False, "fp32"),
        (3, products.ONE_MODEL_COLUMNS + 1, False, "fp32"),
        (1, 1, False, "bf16"),
        (0, 3, False, "fp32"),
    ],
)
def test_gradient_of_each_storage(height, width, sparse, storage):
    assert_same_gradient(*twins(height, width, sparse, storage), LOGISTIC, targets_for(LOGISTIC, height, plain=True))


def test_a_row_of_weight_zero_may_overflow():
    X, targets = CudaMatrix.like(np.array([[1e4], [0.0]])), Targets(np.ones(2), np.array([0.0, 1.0]))
    assert_agree(X.gradient(Loss(losses.poisson), targets, np.array([[1.0, 0.0]]))[:2], [1.0, [[0.0, 0.0]]])


@pytest.mark.parametrize(
    ("width", "classes", "sparse", "storage"),
    [(63, 16, False, "fp16"), (70, 130, False, "bf16"), (9, 18, True, "fp32")],
)
def test_softmax_of_many_classes(width, classes, sparse, storage):
    loss = Loss(None, outputs=classes)
    assert_same_gradient(*twins(67, width, sparse, storage), loss, targets_for(loss, 67))


def block_of(models, loss, X, dtype=DOUBLE):
    (height, width), rng = X.shape, np.random.default_rng(5)
    coefs = rng.standard_normal((models, loss.outputs, width + 1))
    cells, counts = rng.integers(4, size=height).astype(np.int32), rng.integers(3, size=(models, 4)).astype(float)
    return ModelBlock(coefs, cells, counts, np.zeros(width), dtype)


@pytest.mark.parametrize(("width", "sparse"), [(13, False), (70, False), (13, True)])
@pytest.mark.parametrize(("loss", "models"), [(LOGISTIC, 11), (SOFTMAX, 2)], ids=["logistic", "softmax"])
def test_blocks_of_models(loss, models, width, sparse, monkeypatch):
    monkeypatch.setattr(products, "BLOCK_WORDS", 1000)
    matrices, targets, rows = (
        twins(133, width, sparse),
        targets_for(loss, 133),
        np.array([132, 5, 7, 7, *range(40, 0, -1)]),
    )
    block = block_of(models, loss, matrices[1])

    def results(X):
        uncounted = block._replace(coefs=block.coefs[:1], cells=block.cells[:0], counts=block.counts[:1])
        sums = *X.gradients(loss, targets, block), *X.gradients(loss, targets, uncounted)
        return *sums, X.losses(loss, targets, block.coefs, rows), X.losses(loss, targets, block.coefs, rows[:0])

    assert_agree(*map(results, matrices))


@pytest.mark.parametrize("storage", [SINGLE, DOUBLE], ids=str)
def test_float32_products_lose_nothing_to_a_far_centre(storage, monkeypatch):
    monkeypatch.setattr(column_gram, "SINGLE_RUN", 16)
    rng, targets = np.random.default_rng(6), targets_for(LOGISTIC, 70)
    X, weights = (1e4 + rng.standard_normal((70, 67))).astype(storage), rng.random(70)
    matrices, centre = twins_of(X), X.mean(axis=0, dtype=float)
    block = block_of(3, LOGISTIC, X, SINGLE)._replace(centre=centre)
    block.coefs[..., -1] -= block.coefs[..., :-1] @ centre

    def results(X):
        totals, gradients, margins = X.gradients(LOGISTIC, targets, block)
        gram = X.gram(np.arange(70), weights, centre, SINGLE)
        assert gram.dtype == SINGLE
        return totals, gradients[..., :-1] - gradients[..., -1:] * centre, margins, gram

    assert_agree(*map(results, matrices), tolerance=1e-4)


@pytest.mark.skipif(not device.INTERPRETED, reason="only the interpreter shows each load")
@pytest.mark.parametrize(
    ("width", "loss", "models", "reads"),
    [
        (4000, LOGISTIC, 0, 1),
        (28, Loss(None, outputs=10), 0, 1),
        (28, LOGISTIC, 8, 1),
        (96, Loss(None, outputs=100), 0, 2),
    ],
)
def test_how_often_each_entry_is_loaded(width, loss, models, reads, monkeypatch):
    X, loaded, load = twins(9, width, False)[0], [], interpreter_builder.create_masked_load
    low, high = X._X.data.data_ptr(), X._X.data.data_ptr() + X._X.data.nbytes

    def counting(pointers, mask, *arguments):
        loaded.append(np.count_nonzero((low <= pointers.data) & (pointers.data < high) & mask.data))
        return load(pointers, mask, *arguments)

    monkeypatch.setattr(interpreter_builder, "create_masked_load", counting)
    if models:
        X.gradients(loss, targets_for(loss, 9), block_of(models, loss, X))
    else:
        X.gradient(loss, targets_for(loss, 9), np.ones((loss.outputs, width + 1)))
    assert sum(loaded) == reads * X.stored


def assert_same_statistics(matrices, outputs):
    (height, width), rng = matrices[1].shape, np.random.default_rng(3)
    coef, values = rng.standard_normal((outputs, width + 1)), rng.standard_normal((outputs, height))
    weights, chosen = rng.random(height), rng.permutation(height)[: 130 if width < 100 else 19]
    centre = rng.random(width) * matrices[1].always_stored()

    def results(X):
        gram = X.gram(chosen, weights[chosen], centre, DOUBLE)
        statistics = X.moments(weights, centre), X.squared_norms(), X.column_counts(), X.always_stored()
        return X.margins(coef), X.transposed(values), X.many_moments(values, centre, (1, 2, 4)), gram, *statistics

    assert_agree(*map(results, matrices))


@both_forms
@pytest.mark.parametrize(
    ("height", "width", "outputs"), [(133, 35, 1), (133, 64, 2), (19, 141, 1), (0, 5, 2), (5, 0, 2)]
)
def test_products_and_statistics(height, width, outputs, sparse, monkeypatch):
    monkeypatch.setattr(column_gram, "SINGLE_RUN", 100)
    monkeypatch.setattr(column_gram, "EXPANDED_ENTRIES", 1)
    assert_same_statistics(twins(height, width, sparse, "fp32"), outputs)


@pytest.mark.skipif(device.INTERPRETED, reason="needs a GPU")
@pytest.mark.parametrize(
    ("height", "width", "outputs", "sparse"),
    [
        (400_003, 28, 1, False),
        (400_003, 27, 3, False),
        (20_003, 1000, 1, False),
        (20_003, 2000, 1, False),
        (50_003, 384, 100, False),
        (100_003, 200, 3, True),
    ],
)
def test_long_loops_are_right_and_give_equal_bits(height, width, outputs, sparse):
    """Only here does a program take many tiles, so that its loads run ahead of its arithmetic."""
    rng, loss = np.random.default_rng(10), LOGISTIC if outputs == 1 else Loss(None, outputs=outputs)
    cells = rare_columns(height, width) if sparse else rng.standard_normal((height, width), SINGLE) / width**0.5
    (X, reference), targets = twins_of(cells), targets_for(loss, height)
    coef, rows, weights = rng.standard_normal((outputs, width + 1)), np.arange(1, height, 2), rng.random(height // 2)
    block, centre = block_of(3, loss, X), np.zeros(width)

    def results(X):
        products = X.margins(coef), X.transposed(targets.offset), X.moments(targets.weight, centre)
        return *X.gradient(loss, targets, coef), *X.gradients(loss, targets, block), *products

    ours = results(X)
    assert_agree(ours, results(reference), 1e-9)
    assert_agree(results(X), map(on_host, ours), 0.0)
    U = np.column_stack([cells[rows].toarray() if sparse else cells[rows], np.ones(len(rows))])
    exact = U.T @ (U * weights[:, None])
    for dtype, error in [(DOUBLE, 1e-12), (SINGLE, 1e-5)]:
        gram, again = (on_host(X.gram(rows, weights, centre, dtype)) for _ in range(2))
        assert (np.abs(gram - np.tril(exact)) <= error * np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))).all()
        assert_array_equal(gram, again)


def rare_columns(height, width):
    """With empty ones, one that is stored in every row, and one in half of them."""
    X = sp.random_array((height, width), density=2 / width, rng=7).toarray()
    X[:, 3], X[::2, -1], X[:, 5:9] = 1 + np.arange(height) / height, -1.0, 0.0
    return sp.csr_array(X)


@pytest.mark.parametrize("outputs", [1, 3])
def test_long_columns_beside_rare_ones(outputs, monkeypatch):
    monkeypatch.setattr(copies, "PANEL_ENTRIES", 100)
    monkeypatch.setattr("gramstep.backends.cuda.sparse.PIECE", 20)
    assert_same_statistics(twins_of(rare_columns(80, 200)), outputs)


def test_a_sparse_gram_matrix_is_the_same_in_any_order_and_at_any_scale():
    rng, scale = np.random.default_rng(8), np.append(np.geomspace(1e-40, 1e40, 200), 1.0)
    matrices = twins_of(sp.csr_array(rare_columns(64, 200) * scale[:-1]))
    rows, weights = np.array([*range(63), 0]), 2.0 ** rng.integers(-9, 9, 64)
    ours, theirs = (on_host(X.gram(rows, weights, np.zeros(200), DOUBLE)) for X in matrices)
    assert_agree([ours / np.outer(scale, scale)], [theirs / np.outer(scale, scale)])
    order = rng.permutation(64)
    assert_array_equal(on_host(matrices[0].gram(rows[order], weights[order], np.zeros(200), DOUBLE)), ours)


@pytest.mark.parametrize(
    ("start", "width", "stride", "vector"), [(0, 28, 36, 4), (1, 28, 32, 1), (4, 27, 28, 1), (0, 18, 20, 2)]
)
def test_a_strided_tensor_is_read_in_place_and_its_neighbours_are_not(start, width, stride, vector):
    cells = np.random.default_rng(9).standard_normal((21, width)).astype(SINGLE)
    memory = device.empty(start + 21 * stride, dtype=torch.float32).fill_(np.nan)
    X = copies.from_tensor(view := memory.as_strided((21, width), (stride, 1), start).copy_(torch.tensor(cells)))
    assert (X.data.data_ptr(), X.vector) == (view.data_ptr(), vector)
    matrices = CudaMatrix(X), ReferenceMatrix(cells)
    for loss in (LOGISTIC, SOFTMAX):
        assert_same_gradient(*matrices, loss, targets_for(loss, 21))
        assert_same_statistics(matrices, loss.outputs)
    assert_array_equal(matrices[0].select().to_host(), cells)


@both_forms
def test_copies(sparse, monkeypatch):
    monkeypatch.setattr(copies, "PANEL_ENTRIES", 500)
    matrices, rng = twins(41, 133, sparse), np.random.default_rng(4)
    centre, scale = rng.random(133) * matrices[1].always_stored(), rng.random(133)
    for copy in [
        lambda X: X.select(
            np.array([7, 3, 40, 7, *range(20)]), np.array([0, 4, 5, 132]), centre, scale, FORMATS["bf16"]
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
