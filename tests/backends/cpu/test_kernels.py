"""Each Numba kernel against its twin in the reference backend."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from support import ALL_TESTS, LOSSES, loss_named, make_case

from gramstep.backends.cpu import stepper as cpu_stepper
from gramstep.backends.cpu.coded import CodedMatrix
from gramstep.backends.cpu.matrix import CpuMatrix
from gramstep.backends.protocols import DualSteps, DualTable, ModelBlock, Quadratic, StepRule
from gramstep.backends.reference.matrix import ReferenceMatrix
from gramstep.core.arrays import Csr, side_by_side
from gramstep.core.coded import Coded
from gramstep.core.precision import FORMATS, PRESETS
from gramstep.objective.penalties import Penalty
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
    agree(pair, lambda X: X.by_columns(centre).sums(np.arange(61), case.weight, values[0]), 1e-11)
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


# Each costs seconds to compile. Each two-byte format, sparse two-byte rows and plain steps are left in other forms.
NEARLY_REPEATED = {
    ("bf16-wire", False, "plain"),
    ("bf16-wire", True, "plain"),
    ("fp16", True, "plain"),
    ("fp16", True, "blocks"),
}


@pytest.mark.parametrize("how", ["plain", "blocks"])
@pytest.mark.parametrize(("columns", "density"), [(19, None), (19, 0.5), (900, 0.01)], ids=["dense", "csr", "thin"])
@pytest.mark.parametrize(
    ("preset", "tolerance"), [("fp64", 1e-12), ("fp32", 1e-5), ("bf16-wire", 1e-3), ("fp16", 1e-4)]
)
def test_sgd_steps(preset, tolerance, columns, density, how):
    if not ALL_TESTS and (preset, bool(density), how) in NEARLY_REPEATED:
        pytest.skip("make test-all compiles this form too")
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
@pytest.mark.parametrize(
    "factors", [np.empty(0), np.linspace(0.1, 1, 9).astype(FORMATS["bf16"])], ids=["even", "damped"]
)
@pytest.mark.parametrize(
    ("name", "outputs"),
    [
        ("gaussian", 1),
        ("hinge", 1),
        ("squared_hinge", 1),
        ("logistic", 1),
        ("hinge", 3),
        ("squared_hinge", 11),
        ("softmax", 11),
    ],
)
def test_dual_epochs(name, outputs, factors, sparse):
    rng, X = np.random.default_rng(0), make_case("logistic", 14, 9, sparse=sparse).X
    loss, steps = replace(loss_named(name, 3), outputs=outputs), DualSteps(0.1, factors, 0.05)
    y, weights, offsets = (
        rng.integers(max(outputs, 2), size=14),
        rng.uniform(0.5, 2, 14),
        rng.normal(size=(outputs, 14)),
    )
    rough = name in ("logistic", "softmax")  # by design, so only their limits agree

    def ascend(X):
        table, coef = np.zeros((14, 8 + 3 * outputs * (outputs > 1))), np.zeros((outputs, 10))
        norms = X.weighted_norms(factors) if len(factors) else X.squared_norms()
        table[:, [0, 1, DualTable.DIAGONAL]] = np.column_stack([y, weights, weights * (0.1 * norms + 0.05)])
        DualTable.of_outputs(table, DualTable.TANGENT, outputs)[:] = np.inf
        DualTable.of_outputs(table, DualTable.OFFSET, outputs)[:] = offsets
        coef = coef if outputs == 1 else side_by_side(coef)
        for epoch in range(25 if rough else 2):
            X.dual_epoch(loss, np.random.default_rng(epoch).permutation(14), table, steps, coef, 2.0)
        return coef, DualTable.of_outputs(table, DualTable.DUAL, outputs), table[:, DualTable.GAP] * ("hinge" in name)

    agree(twins(X), ascend, 1e-9)


@FORMS
@pytest.mark.parametrize(("name", "classes"), [("softmax", 5), ("softmax", 8), ("softmax", 35), ("squared_hinge", 9)])
def test_passes_with_many_outputs(name, classes, sparse):
    rng, X = np.random.default_rng(0), make_case("logistic", 5001, 50, sparse=sparse).X
    targets = Targets(rng.integers(classes, size=5001) * 1.0, rng.random(5001), rng.normal(size=(classes, 5001)))
    coef, loss = rng.normal(0, 0.3, (classes, 51)), replace(loss_named(name, 3), outputs=classes)
    pair = twins(X, "fp32", threads=2)
    agree(pair, lambda X: X.gradient(loss, targets, coef), 1e-11)
    agree(pair, lambda X: (X.margins(coef), X.transposed(targets.offset)), 1e-11)


def agree_on_a_block(pair, loss, targets, models, dtype=DOUBLE):
    rng, (rows, width) = np.random.default_rng(0), pair[0].shape
    coefs, centre = rng.normal(0, 0.1, (models, loss.outputs, width + 1)), rng.random(width) * pair[0].always_stored()
    cells, counts = rng.integers(4, size=rows, dtype=np.int32), rng.integers(3, size=(models, 4)) * 1.0
    block, tolerance = ModelBlock(coefs, cells, counts, centre, dtype), 1e-10 if dtype == DOUBLE else 1e-4
    agree(pair, lambda X: X.gradients(loss, targets, block), tolerance)
    agree(pair, lambda X: X.losses(loss, targets, coefs, np.flatnonzero(cells)), 1e-10)


@pytest.mark.parametrize(
    ("sparse", "dtype"),
    [(True, "fp64"), (False, "fp64"), (False, "fp32")],
    ids=["csr-fp64", "dense-fp64", "dense-fp32"],
)
@pytest.mark.parametrize(("name", "models"), [("logistic", 1), ("poisson", 19), ("softmax", 8)])
def test_a_block_of_models(name, models, sparse, dtype):
    case = make_case(name, 301, 13, sparse=sparse)
    agree_on_a_block(twins(case.X), *parts(case), models, FORMATS[dtype])


def test_passes_that_prefetch_the_weights_of_very_wide_rows():
    case = make_case("logistic", 40, 200_000, sparse=True, density=1e-4)
    pair, coef = twins(case.X), np.random.default_rng(0).normal(0, 0.3, (1, 200_001))
    agree(pair, lambda X: (*X.gradient(*parts(case), coef), X.moments(case.weight, np.zeros(200_000))))


@pytest.mark.parametrize("numbers", [0, 2])
@pytest.mark.parametrize("rows", [0, 1, 30_003])
def test_coded_rows(rows, numbers):
    rng, width = np.random.default_rng(0), 19 + numbers
    levels, columns = np.array([[0, 3], [3, 3], [3, 8], [8 + numbers, width]]), np.arange(8, 8 + numbers)
    codes = np.array([rng.choice([*range(*span), width], rows) for span in levels], np.uint32)
    ours = CodedMatrix(Coded(codes, levels, rng.poisson(2, (numbers, rows)) * 1.5, columns, width), threads=2)
    expected = (codes[:, :, None] == np.arange(width)).sum(axis=0) * 1.0
    expected[:, columns] = ours.coded.numbers.T
    assert_array_equal(ours.coded.tocsr().toarray(), expected)
    pair, some = (ours, ReferenceMatrix(ours.to_host())), rng.permutation(rows)[: rows * 3 // 4]
    weights, centre = rng.random(rows), rng.random(width) * ours.always_stored()
    for loss in (loss_named("poisson"), loss_named("softmax", 3)):
        targets, coef = (
            Targets(rng.integers(3, size=rows) * 1.0, weights),
            rng.normal(0, 0.1, (loss.outputs, width + 1)),
        )
        agree(pair, lambda X, loss=loss, targets=targets, coef=coef: X.gradient(loss, targets, coef), 1e-10)
        agree_on_a_block(pair, loss, targets, 9)
    agree(pair, lambda X: (X.margins(coef), X.transposed(weights[None]), X.moments(weights, centre)), 1e-10)
    agree(pair, lambda X: (X.squared_norms(), X.column_counts(), X.gram(some, weights[some], centre, DOUBLE)), 1e-10)
    for kept, shift in product([None, np.array([1, 2, 8, width - 1])], [None, centre]):
        agree(pair, lambda X, kept=kept, shift=shift: dense(X.select(some, kept, shift)))
    mine, reference = ours.cross_tables(weights, centre), pair[1].cross_tables(weights, centre, columns)
    assert_allclose(mine.pairs.toarray(), reference.pairs.toarray())
    assert_allclose(mine.with_numbers, reference.with_numbers, atol=1e-9)


@FORMS
@pytest.mark.parametrize("outputs", [1, 3])
def test_coordinate_descent(outputs, sparse):
    rng, pair = np.random.default_rng(0), twins(make_case("logistic", 80, 9, sparse=sparse).X)
    columns, curvature = np.array([0, 2, 3, 7, 9]), rng.random((outputs, 80)) / 80
    U, size = np.column_stack([dense(pair[0]), np.ones(80)])[:, columns], 5 * outputs
    diagonal = (own_curvature(curvature) @ U**2).ravel() + 0.1
    model = Quadratic(
        rng.normal(size=size), rng.normal(size=size), diagonal, Penalty(np.full(size, 0.7), np.full(size, 0.1)), 1e-26
    )
    agree(pair, lambda X: X.by_columns(np.zeros(9)).descend(model, columns, curvature, np.zeros(size))[0], 1e-9)
    agree(pair, lambda X: X.by_columns(np.zeros(9)).sums(columns, curvature[0], curvature[-1] - 1))
    hessian = np.diag(diagonal) + 0.005 * (1 - np.eye(size))
    agree(pair, lambda X: X.minimise(model, hessian, 2), 1e-9)


@FORMS
def test_margins_and_screening_by_columns(sparse):
    rng, X = np.random.default_rng(0), make_case("logistic", 80, 30, sparse=sparse).X
    columns, U = twins(X)[0].by_columns(np.zeros(30)), np.column_stack([sp.csr_array(X).toarray(), np.ones(80)])
    some, coef, margins = np.array([0, 7, 30]), rng.normal(size=(2, 3)), np.ones((2, 80))
    columns.add_margins(some, coef, margins)
    assert_allclose(margins, 1 + coef @ U[:, some].T)
    products = np.abs(margins @ U).max(axis=0)
    bounds, threshold = products + np.arange(31) % 2 * 1e3 - 1, np.sort(products)[15:17].mean()
    assert_array_equal(
        columns.exceeding(margins, np.full(31, threshold), bounds, np.ones(31)), np.flatnonzero(products > threshold)
    )
    assert_allclose(bounds, products)
