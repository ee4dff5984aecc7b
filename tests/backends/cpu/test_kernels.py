"""Each Numba kernel against its twin in the reference backend."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from support import LOSSES, loss_named, make_case

from gramstep.backends.cpu import stepper as cpu_stepper
from gramstep.backends.cpu.matrix import CpuMatrix
from gramstep.backends.protocols import DualTable, Quadratic, StepRule
from gramstep.backends.reference.matrix import ReferenceMatrix
from gramstep.core.arrays import Csr
from gramstep.core.precision import FORMATS, PRESETS
from gramstep.objective.losses import Loss
from gramstep.objective.softmax import own_curvature
from gramstep.objective.targets import Targets

pytestmark = pytest.mark.xdist_group("kernels")  # one worker fills the cache; a second would wait for its lock

DOUBLE = FORMATS["fp64"]
FORMS = pytest.mark.parametrize("sparse", [False, True], ids=["dense", "csr"])


def twins(X, storage="fp64", threads=1, index=np.int32):
    dtype = FORMATS[storage]
    if sp.issparse(X):
        rows = Csr(X.data.astype(dtype), X.indices.astype(index), X.indptr.astype(np.int64), X.shape[1])
    else:
        rows = X.astype(dtype)
    return CpuMatrix(rows, threads), ReferenceMatrix(rows)


def parts(case):
    offset = np.ascontiguousarray(case.offset.reshape(len(case.y), -1).T)
    return loss_named(case.loss, case.outputs), Targets(case.y, case.weight, offset)


def dense(matrix):
    return ReferenceMatrix(matrix.to_host()).margins(np.eye(matrix.shape[1], matrix.shape[1] + 1)).T


def agree(pair, call, tolerance=1e-12):
    ours, theirs = map(call, pair)
    for mine, reference in zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]:
        assert_allclose(mine, reference, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", ["logistic", "poisson"])
def test_the_vectorised_exp_and_log_hold_their_digits_over_the_whole_range(name):
    z = np.concatenate([np.linspace(-699, 699, 5001), np.linspace(-2, 2, 5001)])[None]
    targets, pair = Targets(np.zeros(z.size)), twins(np.zeros((z.size, 1)))
    for mine, reference in zip(*(X.derivatives(loss_named(name), targets, z) for X in pair), strict=True):
        assert_allclose(mine, reference, rtol=2e-15)


@FORMS
@pytest.mark.parametrize("name", LOSSES)
def test_the_fused_pass(name, sparse):
    case = make_case(name, 301, 13, sparse=sparse)
    pair, (loss, targets) = twins(case.X), parts(case)
    coef = np.random.default_rng(0).normal(0, 0.3, (case.outputs, 14))
    agree(pair, lambda X: X.gradient(loss, targets, coef))
    agree(pair, lambda X: X.derivatives(loss, targets, X.margins(coef)))


@pytest.mark.parametrize("classes", [8, 11])
def test_sparse_softmax_with_a_whole_and_a_ragged_vector_of_classes(classes):
    rng, X = np.random.default_rng(0), make_case("logistic", 4000, 50, sparse=True).X
    targets = Targets(rng.integers(classes, size=4000) * 1.0, rng.random(4000), rng.normal(size=(classes, 4000)))
    coef = rng.normal(0, 0.3, (classes, 51))
    agree(twins(X, threads=2), lambda X: X.gradient(Loss(None, outputs=classes), targets, coef), 1e-11)


@FORMS
@pytest.mark.parametrize("storage", FORMATS)
def test_ragged_shapes_in_every_format(storage, sparse):
    for rows, columns in [(1, 1), (3, 7), (4, 8), (9, 9), (131, 16), (18, 75), (7, 2100)]:
        case = make_case("logistic", rows, columns, sparse=sparse)
        coef = np.random.default_rng(0).normal(0, 0.1, (1, columns + 1))
        agree(twins(case.X, storage), lambda X, case=case, coef=coef: X.gradient(*parts(case), coef))


@FORMS
def test_reductions_and_copies_on_two_threads(sparse):
    case = make_case("logistic", 9000, 60, sparse=sparse)
    X = sp.hstack([case.X[:, 1:], 5 + case.offset[:, None]], format="csr") if sparse else case.X
    pair, rng = twins(X, threads=2), np.random.default_rng(0)
    centre, scale = rng.random(60) * pair[1].always_stored(), rng.random(60)
    rows, values = rng.permutation(9000)[:8000], rng.standard_normal((3, 9000))
    for method in ("squared_norms", "column_counts", "always_stored"):
        agree(pair, lambda X, method=method: getattr(X, method)())
    agree(pair, lambda X: X.transposed(values), 1e-11)
    agree(pair, lambda X: X.moments(case.weight, centre), 1e-11)
    agree(pair, lambda X: np.tril(X.gram(rows, case.weight[rows], centre, DOUBLE)), 1e-10)
    agree(pair, lambda X: dense(X.compressed()))
    for columns in (None, np.arange(7, 31), np.array([0, 5, 6, 59])):
        for storage in ("fp64", "bf16"):
            copies = [dense(X.select(rows, columns, centre, scale, FORMATS[storage])) for X in pair]
            assert_array_equal(*copies)


def test_the_gram_of_very_sparse_rows_with_64_bit_indices():
    case = make_case("logistic", 300, 400, sparse=True, density=0.01)
    pair = twins(case.X, index=np.int64)
    agree(pair, lambda X: np.tril(X.gram(np.arange(300), case.weight, np.zeros(400), DOUBLE)))


@pytest.mark.parametrize("storage", ["bf16", "fp16"])
def test_rounding_is_to_the_nearest_even(storage):
    values = np.concatenate([1 + np.arange(4096) / 4096, [0, -3e-7, 7e4, 3e38, np.inf, np.nan]]).astype(np.float32)
    rounded = CpuMatrix(values[:, None]).select(dtype=FORMATS[storage]).to_host()
    with np.errstate(over="ignore"):
        assert_array_equal(rounded[:, 0].astype(float), values.astype(FORMATS[storage]).astype(float))


def steps_of(X, targets, rule, how):
    stepper, rows = X.stepper(targets, rule), X.shape[0]
    stepper.load(np.full((rule.loss.outputs, X.shape[1] + 1), 0.05), 4.0)
    if how == "plain":
        stepper.run(0, 40, 0.05)
        stepper.apply_average(stepper.change(0.5))
        stepper.run(40, rows, 0.05)
    else:
        for block in [(0, 40), (40, rows)]:
            stepper.advance(*block, stepper.margins(*block), stepper.gram([block]), 0.05)
    stepper.shrink(0.3)
    return stepper.unload()


def rule_for(case, preset, l1=None):
    ridge = np.linspace(0, 1, case.X.shape[1] + 1)
    return StepRule(parts(case)[0], PRESETS[preset], 5, 0.7, 0.2, 0.1, ridge, l1)


@pytest.mark.parametrize("how", ["plain", "blocks"])
@pytest.mark.parametrize(("columns", "density"), [(19, None), (19, 0.5), (900, 0.01)], ids=["dense", "csr", "thin"])
@pytest.mark.parametrize(
    ("preset", "tolerance"), [("fp64", 1e-12), ("fp32", 1e-5), ("bf16-wire", 1e-3), ("fp16", 1e-4)]
)
def test_sgd_steps(preset, tolerance, columns, density, how):
    for name in ("logistic", "softmax"):
        case = make_case(name, 63, columns, sparse=bool(density), density=density)
        rule, targets = rule_for(case, preset), parts(case)[1]
        pair = twins(case.X, rule.precision.data)
        agree(pair, lambda X, rule=rule, targets=targets: steps_of(X, targets, rule, how), tolerance)


@FORMS
@pytest.mark.parametrize("cache_bytes", [0, 1 << 30], ids=["in pieces", "whole"])
@pytest.mark.parametrize("decay", [0.2, 19.9, 20.0, 30.0])
def test_lazy_decay_and_thresholds_equal_eager_ones(decay, cache_bytes, sparse, monkeypatch):
    monkeypatch.setattr(cpu_stepper, "CACHE_BYTES", cache_bytes)
    case = make_case("poisson", 123, 19, sparse=sparse)
    rule = replace(rule_for(case, "fp64", l1=np.linspace(0, 0.2, 20)), decay=decay, batch=20)
    agree(twins(case.X), lambda X: steps_of(X, parts(case)[1], rule, "plain"))


@FORMS
@pytest.mark.parametrize("name", ["gaussian", "hinge", "logistic"])
def test_dual_epochs(name, sparse):
    case = make_case(name, 30, 9, sparse=sparse)
    inverse_ridge = np.array([0.1, 0.05])

    def ascend(X):
        table, coef = np.zeros((30, 8)), np.zeros((1, 10))
        table[:, :3], table[:, DualTable.TANGENT] = np.column_stack([case.y, case.weight, case.offset]), np.inf
        table[:, DualTable.DIAGONAL] = case.weight * (inverse_ridge[0] * X.squared_norms() + inverse_ridge[1])
        for epoch in range(25 if name == "logistic" else 2):  # the kernel's logistic steps are rough by design
            X.dual_epoch(parts(case)[0], np.random.default_rng(epoch).permutation(30), table, inverse_ridge, coef)
        return coef, table[:, DualTable.DUAL]

    agree(twins(case.X), ascend, 1e-9)


@FORMS
@pytest.mark.parametrize("outputs", [1, 3])
def test_coordinate_descent(outputs, sparse):
    rng, pair = np.random.default_rng(0), twins(make_case("logistic", 80, 9, sparse=sparse).X)
    columns, curvature = np.array([0, 2, 3, 7, 9]), rng.random((outputs, 80)) / 80
    U, size = np.column_stack([dense(pair[0]), np.ones(80)])[:, columns], 5 * outputs
    diagonal = (own_curvature(curvature) @ U**2).ravel() + 0.1
    model = Quadratic(
        rng.normal(size=size), rng.normal(size=size), diagonal, np.full(size, 0.1), np.full(size, 0.7), 1e-26
    )
    agree(pair, lambda X: X.by_columns(np.zeros(9)).descend(model, columns, curvature, np.zeros(size))[0], 1e-9)
    hessian = np.diag(diagonal) + 0.005 * (1 - np.eye(size))
    agree(pair, lambda X: X.descend_gram(model, hessian, 1000), 1e-9)
