"""The exact solvers, judged by an objective and optimality conditions written apart from them."""

import warnings
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import linear_model, svm
from sklearn.exceptions import ConvergenceWarning
from support import LOSSES, SMOOTH, coefficients, l1_hinge_optimum, make_case, pairs_of

import gramstep as gs

FORMS = pytest.mark.parametrize("sparse", [False, True], ids=["dense", "csr"])


def cases(losses, **fixed):
    free = {
        "rows": st.integers(40, 150),
        "columns": st.integers(1, 20),
        "sparse": st.booleans(),
        "alpha": st.sampled_from([1e-3, 0.03, 1.0]),
        "l1_ratio": st.sampled_from([0.0, 0.5, 1.0]),
        "seed": st.integers(0, 1000),
    }
    return st.builds(
        make_case, st.sampled_from(losses), **free | {name: st.just(value) for name, value in fixed.items()}
    )


def same_fit(case, first, second):
    assert case.objective(coefficients(first)) == pytest.approx(case.objective(coefficients(second)), rel=1e-9)
    if case.l1_ratio < 1:  # otherwise the optimum need not be unique
        assert_allclose(coefficients(first), coefficients(second), atol=1e-5 if case.loss == "hinge" else 1e-7)


@given(cases(SMOOTH))
def test_the_optimality_conditions_hold(case):
    assert case.violation(coefficients(case.fit())) < 1e-9


@given(cases(LOSSES))
def test_weights_equal_repeats(case):
    repeats = np.arange(len(case.y)) % 4
    case, rows = replace(case, weight=repeats.astype(float)), np.arange(len(case.y)).repeat(repeats)
    repeated = case.estimator().fit(case.X[rows], case.y[rows], offset=case.offset[rows])
    same_fit(case, case.fit(), repeated)


@given(cases(LOSSES, sparse=True))
def test_dense_equals_sparse(case):
    same_fit(case, case.fit(), replace(case, X=case.X.toarray()).fit())


@given(cases(LOSSES), st.lists(st.floats(0, 1), min_size=1, max_size=3))
def test_any_split_of_the_rows_equals_none(case, cuts):
    edges = [0, *sorted(int(cut * len(case.y)) for cut in cuts), len(case.y)]
    same_fit(case, case.fit(), case.fit_on(len(edges) - 1, edges))


@pytest.mark.parametrize(("loss", "l1_ratio"), [*pairs_of(LOSSES, [0, 1]), ("logistic", 0.5), ("gaussian", 0.5)])
def test_admm_reaches_the_optimum_with_one_collective_a_round(loss, l1_ratio):
    case, tol = make_case(loss, 120, 5, l1_ratio=l1_ratio), 1e-5 if loss == "hinge" else 1e-8
    model = case.fit_on(3, solver="admm", tol=tol)
    history = model.result_.history
    assert case.objective(coefficients(model)) / case.fit().result_.objective - 1 <= tol
    assert history[-2]["collectives"] - history[0]["collectives"] == len(history) - 2
    assert history[-1]["collectives"] - history[-2]["collectives"] <= 12  # the last round also verifies its gap


def test_admm_with_local_epochs_or_a_fixed_rho():
    case = make_case("logistic", 3000, alpha=1e-3, l1_ratio=0.5)
    optimum = case.fit().result_.objective
    assert case.fit_on(3, solver=gs.ADMM(local_epochs=1)).result_.objective < 1.003 * optimum
    assert case.fit_on(3, solver=gs.ADMM(rho=0.05)).result_.objective == pytest.approx(optimum, rel=1e-7)


def test_the_l1_hinge_equals_its_linear_programme():
    case = make_case("hinge", sparse=True, l1_ratio=1)
    assert case.objective(coefficients(case.fit())) == pytest.approx(l1_hinge_optimum(case), rel=1e-8)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(("loss", "l1_ratio"), [*product(LOSSES, [0]), *product(SMOOTH, [0.9])])
def test_wide_sparse_data(loss, l1_ratio, ranks):
    case = make_case(loss, 1500, 3000, sparse=True, density=0.005, alpha=2e-3 if l1_ratio else 0.01, l1_ratio=l1_ratio)
    model = case.fit_on(ranks, tol=1e-6)
    tight = case.fit(tol=1e-8 if loss == "hinge" else 1e-13, solver="auto" if l1_ratio or loss == "hinge" else "newton")
    assert loss == "hinge" or case.violation(coefficients(tight)) < 1e-6
    assert case.objective(coefficients(model)) / tight.result_.objective - 1 <= max(model.result_.gap, 1e-8)


def awkward(kind, loss):
    """Tall enough that Gram matrices are sampled."""
    case, rng = make_case(loss, 150_000, 24, alpha=1e-6, plain=True), np.random.default_rng(1)
    X, y, weight = case.X, case.y, case.weight
    if kind == "scales and offsets":
        X = X * np.logspace(-4, 6, 24) + np.logspace(3, 0, 24) * np.logspace(-4, 6, 24) * ("hinge" not in loss)
    elif kind == "rare columns":
        X[:, 12:] = np.where(rng.random((150_000, 12)) < 2e-4, 1.0, np.arange(12) % 2 * -1)
        y = np.where((X[:, 12:] > 0).any(axis=1) & (rng.random(150_000) < 0.8), y.max(), y)
    elif kind == "sorted rows":
        X, y = X[np.argsort(y)], np.sort(y)
    elif kind == "skewed weights":
        weight = rng.lognormal(0, 3, 150_000)
    elif kind == "rare positives":
        y = y * (rng.random(150_000) < 1e-3)
    elif kind == "float32":
        X = (X + 100).astype(np.float32)
    return replace(case, X=X, y=y, weight=weight)


KINDS = ["scales and offsets", "rare columns", "sorted rows", "skewed weights", "rare positives", "float32"]
MODELS = [("logistic", 0), ("poisson", 0), ("softmax", 0), ("logistic", 1)]


@pytest.mark.parametrize(("kind", "loss", "l1_ratio"), [(kind, *model) for kind, model in pairs_of(KINDS, MODELS)])
def test_the_reported_gap_bounds_the_true_one_on_awkward_data(kind, loss, l1_ratio):
    case = replace(awkward(kind, loss), l1_ratio=l1_ratio)
    tight = coefficients(case.fit(tol=1e-16))
    scales = np.append(np.abs(case.X).mean(axis=0), 1)
    assert case.violation(tight, scales) < 1e-7
    for tol in (1e-4, 1e-8):
        model = case.fit(tol=tol)
        excess = case.objective(coefficients(model)) / case.objective(tight) - 1
        assert -1e-12 <= excess <= model.result_.gap + 1e-12 <= tol + 1e-12


def test_a_distributed_fit_of_narrow_data_takes_a_few_dozen_collectives():
    case = awkward("sorted rows", "logistic")
    model = case.fit_on(4)
    assert model.result_.collectives <= 36
    assert model.result_.objective == pytest.approx(case.fit().result_.objective, rel=1e-8)


@pytest.mark.parametrize("solver", ["newton", "prox-newton", "dual-cd", "admm"])
def test_a_warm_start_saves_steps(solver):
    case = make_case("logistic", alpha=0.01)
    model = case.fit(solver=solver, warm_start=True)
    cold, before = len(model.result_.history), coefficients(model)
    model.fit(case.X, case.y, case.weight, offset=case.offset)
    assert len(model.result_.history) < cold
    assert_allclose(coefficients(model), before, atol=1e-3)


@FORMS
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("labels", ["logistic", "softmax"])
def test_classifiers_equal_scikit_learns(labels, fit_intercept, sparse):
    case, common = make_case(labels, sparse=sparse), {"fit_intercept": fit_intercept, "class_weight": {0: 2, 1: 0.5}}
    for ours, theirs, own in [
        (gs.LogisticRegression, linear_model.LogisticRegression, {}),
        (gs.LinearSVC, svm.LinearSVC, {"intercept_scaling": 3}),
        (gs.LinearSVC, svm.LinearSVC, {"intercept_scaling": 0.5, "penalty": "l1"}),
        (gs.LinearSVC, svm.LinearSVC, {"loss": "hinge"}),
    ]:
        peer = theirs(C=0.3, tol=1e-9, max_iter=10**6, random_state=0, **common, **own).fit(case.X, case.y, case.weight)
        model = ours(C=0.3, **common, **own).fit(case.X, case.y, case.weight)
        assert_allclose(coefficients(model), coefficients(peer), atol=2e-6)
        assert np.shape(model.intercept_) == np.shape(peer.intercept_)


@pytest.mark.parametrize("power", [1, 1.2, 2, 3])
def test_tweedie_equals_scikit_learns(power):
    case = make_case("gamma")
    peer = linear_model.TweedieRegressor(power=power, alpha=0.01, tol=1e-12).fit(case.X, case.y)
    model = gs.GLMRegressor("tweedie", power=power, alpha=0.01).fit(case.X, case.y)
    assert_allclose(coefficients(model), coefficients(peer), atol=1e-6)
    assert model.score(case.X, case.y) == pytest.approx(peer.score(case.X, case.y))


def test_a_dense_array_of_mostly_zeros_gives_the_sparse_answer():
    case = make_case("poisson", 6000, 200, sparse=True, density=0.03)
    same_fit(case, case.fit(tol=1e-16), replace(case, X=case.X.toarray()).fit(tol=1e-16))


def test_twins_with_opposite_labels_get_the_visits_that_they_need(tmp_path):
    X = make_case("logistic", 2000, 6000, sparse=True, density=0.005).X.tocsr()
    y = np.random.default_rng(0).random(2000) < 0.5
    X, y = X[np.r_[:2000, :5]], np.r_[y, ~y[:5]]
    dual = gs.LinearSVC(solver="dual-cd", max_iter=100).fit(X, y)  # even sweeps need about 500
    assert dual.result_.objective == pytest.approx(gs.LinearSVC(solver="newton").fit(X, y).result_.objective, 1e-7)

    with pytest.warns(ConvergenceWarning):
        gs.LinearSVC(solver="dual-cd", max_iter=10).fit(X, y, checkpoint=tmp_path)
    assert np.array_equal(gs.LinearSVC(solver="dual-cd").fit(X, y, checkpoint=tmp_path).coef_, dual.coef_)


@pytest.mark.parametrize("max_iter", [None, 43])
def test_a_stalled_dual_hands_over_and_max_iter_counts_both(max_iter):
    case = make_case("logistic", 600, 3000, sparse=True, density=0.005)
    X = sp.hstack([case.X, 2000 + 10 * case.offset[:, None]], format="csr")
    with warnings.catch_warnings(action="ignore"):
        result = gs.LogisticRegression(max_iter=max_iter).fit(X, case.y).result_
    assert "newton finished" in result.plan.reason
    if max_iter:
        assert len(result.history) == max_iter
    else:
        direct = gs.LogisticRegression(solver="newton").fit(X, case.y).result_
        assert result.objective == pytest.approx(direct.objective, 2e-8)
