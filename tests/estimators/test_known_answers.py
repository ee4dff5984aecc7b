"""Small problems with known answers, each standing for a kind of fault."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from support import coefficients

import gramstep as gs
from gramstep.comm.threads import run_on_threads

X = np.array([[1, 0], [2, 1], [0, 1], [3, 0], [1, 2], [0, 0], [2, 2], [0, 4]], float)
Y, WEIGHTS = np.array([0, 1, 0, 1, 1, 0, 0, 1]), np.array([1, 2, 1, 3, 1, 0, 2, 1])
COUNTS = np.array([0, 2, 1, 4, 1, 0, 3, 1])
LOGISTIC = [0.6474763, 0.6112678, -1.5165208]
FORMS = pytest.mark.parametrize("form", [np.array, sp.csr_array], ids=["dense", "csr"])

PEERS = [
    (gs.LogisticRegression(), Y, None, LOGISTIC),
    (gs.LogisticRegression(), Y, WEIGHTS, [0.5987750, 0.1874030, -0.6659692]),
    (gs.LogisticRegression(class_weight="balanced"), Y, WEIGHTS, [0.5885335, 0.1166793, -1.1023579]),
    (gs.LogisticRegression(C=2, l1_ratio=0.5), Y, None, [0.8119142, 0.7315365, -1.8725362]),
    (gs.LinearSVC(), Y, None, [0.3890928, 0.3398007, -0.8117462]),
    (gs.LinearSVC(loss="hinge"), Y, None, [2 / 3, 1 / 2, -1]),
    (gs.GLMRegressor("poisson", alpha=0.1), COUNTS, WEIGHTS, [0.7515211, 0.2282475, -0.9289552]),
    (gs.GLMRegressor("tweedie", alpha=0.1), COUNTS, WEIGHTS, [0.6934812, 0.2084474, -0.8011956]),
    (gs.GLMRegressor(alpha=0.1, l1_ratio=0.5), COUNTS, WEIGHTS, [1.1498655, 0.1622437, 0.0948534]),
]


def check(model, expected, atol=1e-6):
    assert_allclose(coefficients(model)[0], expected, rtol=1e-6, atol=atol)


def column(values, form=np.array):
    return form(np.array(values, float)[:, None])


@FORMS
@pytest.mark.parametrize(("model", "y", "weights", "expected"), PEERS)
def test_the_peers_answers(model, y, weights, expected, form):
    check(clone(model).fit(form(X), y, weights), expected)


@pytest.mark.parametrize(("model", "y", "weights", "expected"), PEERS)
def test_every_exact_solver_gives_them_at_a_tight_tolerance(model, y, weights, expected):
    hinge, l1 = getattr(model, "loss", None) == "hinge", getattr(model, "l1_ratio", 0)
    for solver in ["admm", "multipliers" if hinge else "prox-newton", *([] if l1 else ["dual-cd"])]:
        check(clone(model).set_params(solver=solver, tol=1e-14).fit(X, y, weights), expected)


def test_repeated_rows():
    check(gs.LogisticRegression().fit(X.repeat(WEIGHTS, axis=0), Y.repeat(WEIGHTS)), PEERS[1][3])


def test_softmax_with_any_labels():
    model = gs.LogisticRegression().fit(X, [70, -3, 8, -3, 8, 70, -3, 8])
    assert_array_equal(model.classes_, [-3, 8, 70])
    assert_allclose(model.intercept_, [-1.1907178, 0.1122869, 1.0784308], atol=1e-6)


def test_large_columns():
    x = column([1000, 2000, 3000, 4000])
    check(gs.GLMRegressor("poisson").fit(x, [10, 20, 40, 80]), [np.log(2) / 1000, np.log(5)], atol=0)
    check(gs.GLMRegressor().fit(x, [3, 5, 7, 9]), [0.002, 1], atol=0)
    assert_allclose(coefficients(gs.GLMRegressor(solver="sgd").fit(x, [3, 5, 7, 9]))[0], [0.002, 1], rtol=0.02)


@FORMS
@pytest.mark.parametrize("offset", [1e6, 1e9])
def test_a_column_far_from_zero(offset, form):
    model = gs.LogisticRegression().fit(column(offset + np.array([0, 0, 0, 1, 1, 1]), form), [0, 0, 1, 0, 1, 1])
    assert model.coef_.item() == pytest.approx(0.3639093, abs=1e-6)


def test_columns_of_very_different_scales():
    check(gs.LogisticRegression(C=np.inf).fit(X * [1e6, 1e-3], Y), [1.3431631e-6, 1131.0153, -3.0961625], atol=0)


@FORMS
def test_the_intercept_is_free(form):
    check(gs.GLMRegressor().fit(column([0, 1, 0, 1], form), [100, 102, 100, 102]), [2, 100])


@pytest.mark.parametrize(
    ("model", "x", "y"),
    [
        (gs.LogisticRegression(C=np.inf), [-2, -1, 1, 2], [0, 0, 1, 1]),
        (gs.LogisticRegression(C=np.inf), [0, 0, 0, 0, 1, 1], [0, 1, 0, 1, 1, 1]),
        (gs.LogisticRegression(C=np.inf), [0, 0, 1, 1, 0, 1, 5, 6], [0, 1, 0, 1, 1, 0, 2, 2]),
        (gs.GLMRegressor("poisson"), [0, 0, 0, 1, 1], [2, 0, 3, 0, 0]),
    ],
    ids=["complete", "partial", "one class of three", "a level with no counts"],
)
def test_separation_is_named(model, x, y):
    with pytest.warns(ConvergenceWarning, match=r"separation.*Add a penalty"):
        model = clone(model).fit(column(x), y)
    assert np.isfinite(model.coef_).all()
    assert not model.result_.converged


@FORMS
def test_aliased_columns_are_named_and_the_means_are_right(form):
    x, other = np.array([0, 0, 1, 1, 0, 1.0]), np.array([1, -1, 1, -1, 0, 0.0])
    with pytest.warns(UserWarning, match="aliased columns: column 0, column 2, the intercept are collinear"):
        model = gs.GLMRegressor("poisson").fit(form(np.column_stack([x, other, 1 - x])), [1, 1, 7, 7, 4, 4])
    assert_allclose(model.predict(np.column_stack([x, other, 1 - x])), 2 + 4 * x, rtol=1e-9)


def test_a_constant_column_is_aliased_with_the_intercept():
    with pytest.warns(UserWarning, match="column 2, the intercept"):
        model = gs.LogisticRegression(C=np.inf).fit(np.column_stack([X, np.full(8, 0.1)]), Y)
    check(model, [1.3431631, 1.1310153, 0, -3.0961625])


def test_an_offset_stays_in_the_null_model():
    x, y, offset = column([0, 0, 1, 1]), np.array([2, 1, 4, 8]), np.log([1, 2, 0.5, 1.5])
    model = gs.GLMRegressor("poisson").fit(x, y, offset=offset)
    check(model, [np.log(6), 0])
    deviance = 2 * 4 * model.result_.objective
    assert deviance / (1 - model.score(x, y, offset=offset)) == pytest.approx(11.8470810)


def test_proportions_with_trials_as_weights():
    check(gs.GLMRegressor("binomial").fit(column([0, 1]), [0.1, 0.5], [10, 4]), [np.log(9), -np.log(9)])


def spoiled(values, row, value):
    values = np.array(values, float)
    values[row] = value
    return values


@pytest.mark.parametrize("solver", ["auto", "sgd", "admm", "dual-cd", gs.SGD(learning_rate=0.1)], ids=str)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, Y, spoiled(WEIGHTS, 3, -1)), "sample_weight, row 3: -1 is negative"),
        ((spoiled(X, (5, 1), np.nan), Y, WEIGHTS), "X, row 5, column 1: NaN"),
        ((sp.csr_array(spoiled(X, (2, 1), -np.inf)), Y), "X, row 2, column 1: -infinity"),
        ((X, spoiled(Y, 6, np.nan)), "y, row 6: NaN"),
        ((X, np.ones(8)), "only one class"),
        ((X, Y, Y), "only one class"),
        ((X[:0], Y[:0]), "no rows"),
        ((X, Y[:7]), "8 rows and y has 7"),
    ],
)
def test_bad_input_is_named(arguments, message, solver):
    with pytest.raises(ValueError, match=message):
        gs.LogisticRegression(solver=solver).fit(*arguments)


@pytest.mark.parametrize(("family", "value"), [("poisson", -1), ("gamma", 0), ("binomial", 2), ("gaussian", np.inf)])
def test_a_target_outside_its_family_is_named(family, value):
    with pytest.raises(ValueError, match="y, row 4"):
        gs.GLMRegressor(family).fit(X, spoiled(np.full(8, 0.5), 4, value))


def test_a_damaged_sparse_matrix_is_refused():
    damaged = sp.csr_array(X)
    damaged.indices[3] = 7
    with pytest.raises(ValueError, match="outside its 2 columns"):
        gs.LogisticRegression().fit(damaged, Y)


def test_every_layout_gives_the_same_answer_and_is_left_unchanged(tmp_path):
    wide_indices, tidy = sp.csr_array(X.astype(np.int64)), sp.csr_array(X[:, ::-1])
    wide_indices.indices, wide_indices.indptr = (
        wide_indices.indices.astype(np.int64),
        wide_indices.indptr.astype(np.int64),
    )
    untidy = sp.csr_array((tidy.data.repeat(2) / 2, 1 - tidy.indices.repeat(2), 2 * tidy.indptr), X.shape)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    for layout in (
        wide_indices,
        untidy,
        sp.csc_matrix(X),
        np.asfortranarray(X),
        mapped,
        X.astype(np.float16),
        X.tolist(),
    ):
        parts = [layout.data, layout.indices, layout.indptr] if sp.issparse(layout) else [layout]
        before = [np.array(part) for part in parts]
        check(gs.LogisticRegression().fit(layout, Y), LOGISTIC)
        for part, original in zip(parts, before, strict=True):
            assert_array_equal(part, original)


def test_a_huge_width_costs_linear_memory():
    narrow = sp.csr_array(X)
    wide = sp.csr_array((narrow.data, np.array([5, 4_000_000])[narrow.indices], narrow.indptr), (8, 2**22))
    gs.LogisticRegression().fit(wide, Y)
    tracemalloc.start()
    model = gs.LogisticRegression().fit(wide, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(coefficients(model)[0, [5, 4_000_000, -1]], LOGISTIC, atol=1e-6)
    assert np.count_nonzero(model.coef_) == 2
    assert peak < 5 * 8 * 2**22


@pytest.mark.parametrize("settings", [{}, {"solver": "admm", "tol": 1e-14}], ids=["auto", "admm"])
@pytest.mark.parametrize(
    "shards",
    [[Y == 0, Y == 1], [Y < 2, Y > 2], [np.arange(8) == rank for rank in range(10)]],
    ids=["by class", "8 and 0", "10"],
)
def test_any_shards(shards, settings):
    def fit(comm):
        return gs.LogisticRegression(**settings).fit(X[shards[comm.rank]], Y[shards[comm.rank]], comm=comm)

    first, *others = run_on_threads(len(shards), fit)
    check(first, LOGISTIC)
    for model in others:
        assert_array_equal(coefficients(model), coefficients(first))


def test_max_iter_warns_and_names_the_gap():
    with pytest.warns(ConvergenceWarning, match=r"relative gap of \d\.\de-\d+.*Raise max_iter"):
        assert not gs.LogisticRegression(max_iter=1).fit(X, Y).result_.converged
