"""The methods for many levels, many classes and frequent columns, against optimality conditions and peers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import spsolve
from sklearn import svm
from support import Case, clicks, coefficients, make_case, objective_for

import gramstep as gs
from gramstep.comm.threads import run_on_threads
from gramstep.solvers.dual import coordinate_ascent, parallel
from gramstep.solvers.dual.damping import Damping
from gramstep.solvers.dual.momentum import Momentum
from gramstep.solvers.newton import elimination
from gramstep.solvers.newton.kronecker import Kronecker


def panel(firms, rows=12_000, seed=0):
    """Workers who seldom change firm, with a small category, a raw number and one that each worker keeps."""
    rng, worker = np.random.default_rng(seed), np.arange(rows) // 6
    firm = (rng.integers(firms, size=rows)[worker] + (rng.random(rows) < 0.15)) % firms
    frame = pd.DataFrame({"year": 2000.0 + np.arange(rows) % 6, "firm": pd.Categorical(firm)})
    frame = frame.assign(worker=pd.Categorical(worker), born=rng.normal(size=rows)[worker])
    frame["shift"] = pd.Categorical(rng.integers(3, size=rows))
    z = rng.normal(0, 0.4, rows)[worker] + rng.normal(0, 0.4, firms)[firm] + 0.1 * (frame["year"].to_numpy() - 2000)
    parts = [frame[[name]] if frame[name].dtype == float else pd.get_dummies(frame[name]) for name in frame]
    return frame, sp.hstack([sp.csr_array(part.to_numpy(float)) for part in parts], format="csr"), z, rng


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    ("firms", "largest_factor"), [(9, 1024), (300, 1024), (300, 100)], ids=["dense", "factored", "cg"]
)
def test_eliminating_levels_solves_least_squares_at_once(firms, largest_factor, fit_intercept, monkeypatch):
    monkeypatch.setattr(elimination, "_LARGEST_FACTOR", largest_factor)
    frame, X, z, rng = panel(firms)
    y, weights = z + rng.normal(0, 0.3, len(z)), rng.uniform(0.5, 2, len(z))
    model = gs.GLMRegressor(alpha=1e-5, fit_intercept=fit_intercept).fit(frame, y, weights)
    U = sp.hstack([X, np.ones((len(y), 1))] if fit_intercept else [X], format="csr")
    ridge = sp.diags_array(1e-5 * weights.sum() * (np.arange(U.shape[1]) < X.shape[1]))
    exact = spsolve((U.T @ sp.diags_array(weights) @ U + ridge).tocsc(), U.T @ (weights * y))
    assert "eliminated" in model.result_.plan.reason
    assert model.n_iter_ <= 2
    assert_allclose(model.predict(frame), U @ exact, atol=1e-5)


@pytest.mark.parametrize("loss", ["poisson", "logistic", "squared_hinge"])
def test_elimination_on_ranks_that_share_levels(loss):
    frame, X, z, rng = panel(200)
    y = rng.poisson(np.exp(z)) if loss == "poisson" else z + rng.logistic(size=len(z)) > 0
    order = rng.permutation(len(y))
    case = Case(loss, X[order], y[order] * 1.0, rng.uniform(0.5, 2, len(y)), rng.normal(0, 0.1, len(y)), 1e-4)
    model = replace(case, X=frame.iloc[order]).fit_on(3, tol=1e-13)
    assert "eliminated" in model.result_.plan.reason
    assert case.violation(coefficients(model), np.append(abs(X).max(axis=0).toarray(), 1)) < 1e-8


def test_unpenalised_levels_name_the_column_that_they_absorb(monkeypatch):
    monkeypatch.setattr(elimination, "_LARGEST_FACTOR", 10)
    frame, X, z, rng = panel(40)
    y = z + rng.normal(0, 0.3, len(z))
    with pytest.warns(UserWarning, match="aliased"):
        model = gs.GLMRegressor().fit(frame, y)
    residuals = y - model.predict(frame)
    assert model.result_.converged
    assert np.abs(X.T @ residuals / abs(X).sum(axis=0)).max() < 1e-6


def many_classes(rows=3000, columns=60, classes=30):
    """Of very unequal sizes, on correlated columns of unlike scales that lie far from zero."""
    rng = np.random.default_rng(0)
    y = np.minimum(rng.geometric(0.12, rows), classes) - 1
    X = rng.normal(size=(rows, columns)) @ (np.eye(columns) + 0.2) + 0.4 * rng.normal(size=(classes, columns))[y]
    return (X + 5) * np.geomspace(0.1, 10, columns), y


@pytest.mark.parametrize("ranks", [1, 2])
def test_many_classes_share_one_gram_matrix(ranks, monkeypatch):
    (X, y), built, at = many_classes(), [], Kronecker.at
    monkeypatch.setattr(Kronecker, "at", lambda *arguments: built.append(1) or at(*arguments))
    model, *_ = run_on_threads(
        ranks,
        lambda comm: gs.LogisticRegression(C=0.1, tol=1e-11).fit(
            X[comm.rank :: ranks], y[comm.rank :: ranks], comm=comm
        ),
    )
    errors = model.predict_proba(X) - np.eye(30)[y]
    assert built
    assert model.n_iter_ < 60
    assert np.abs((errors.T @ X + model.coef_ / 0.1) / np.abs(X).sum(axis=0)).max() < 1e-6


def text(rows=1500, classes=9):
    """Word counts, with documents that are posted twice under different classes."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    words = (4000 ** rng.random((rows, 30))).astype(int) + 300 * y[:, None] * (rng.random((rows, 30)) < 0.2)
    words[:40] = words[40:80]
    return sp.csr_array((np.ones(words.size), (np.repeat(np.arange(rows), 30), words.ravel()))).astype(float), y


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_softmax_by_the_dual_reaches_a_gap_that_holds(fit_intercept):
    case = make_case("softmax", 900, 3000, sparse=True, density=0.01, alpha=1e-3)
    case.weight[::7] = 0.0
    best = case.fit(solver="newton", tol=1e-13, fit_intercept=fit_intercept).result_.objective
    for tol in (1e-2, 1e-8):
        model = case.fit(solver="dual-cd", tol=tol, fit_intercept=fit_intercept)
        assert -1e-12 <= case.objective(coefficients(model)) / best - 1 <= model.result_.gap + 1e-14 <= tol


def test_momentum_shortens_the_ascent_on_twin_rows(monkeypatch):
    X, y = text()
    quick = gs.LogisticRegression(C=30, solver="dual-cd").fit(X, y)
    monkeypatch.setattr(Momentum, "is_needed", lambda *_: False)
    slow = gs.LogisticRegression(C=30, solver="dual-cd").fit(X, y)
    assert quick.n_iter_ < 0.7 * slow.n_iter_
    assert quick.result_.objective == pytest.approx(slow.result_.objective, rel=1e-8)


@pytest.mark.parametrize("stalled", [False, True])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_classes_against_the_rest_share_each_pass(loss, stalled, monkeypatch):
    X, y = text(600, 4)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    if stalled:
        monkeypatch.setattr(coordinate_ascent.DualCoordinateAscent, "stalls", lambda _, state: state.steps == 2)
    model = gs.LinearSVC(C=0.02, loss=loss, tol=1e-9).fit(X, y)
    peer = svm.LinearSVC(C=0.02, loss=loss, tol=1e-10, max_iter=100_000).fit(X, y)
    assert "all classes share each pass" in model.result_.plan.reason
    assert ("it was slow" in model.result_.plan.reason) == stalled
    assert_allclose(coefficients(model), coefficients(peer), atol=1e-4)


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
def test_damping_frequent_columns_leaves_the_optimum_and_the_bound(loss):
    case = replace(clicks(loss), alpha=2e-5 if loss == "logistic" else 2e-4)
    assert len(Damping(objective_for(case)).columns) > 100
    best = case.fit(solver="newton", tol=1e-13).result_.objective
    for tol in (1e-2, 1e-4, 1e-9):
        model = case.fit(solver="dual-cd", tol=tol)
        assert case.objective(coefficients(model)) / best - 1 <= model.result_.gap + 1e-14 <= tol


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_a_sweep_on_threads_repeats_its_bits_and_needs_few_more_epochs(loss, monkeypatch):
    monkeypatch.setattr(parallel, "_ROUND_COST", 3e4)
    case = make_case(loss, 20_000, 2000, sparse=True, density=0.01, alpha=2e-3)
    one, three, again = (case.fit(solver="dual-cd", n_jobs=jobs) for jobs in (1, 3, 3))
    assert_array_equal(coefficients(three), coefficients(again))
    assert not np.array_equal(coefficients(three), coefficients(one))
    assert three.n_iter_ <= 2 * one.n_iter_
    assert case.objective(coefficients(three)) == pytest.approx(case.objective(coefficients(one)), rel=1e-8)


@pytest.mark.parametrize("kind", ["levels", "classes", "momentum", "damping"])
def test_a_checkpoint_resumes_to_the_same_bits(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(elimination, "_LARGEST_FACTOR", 100)
    frame, _, z, rng = panel(300)
    (X, y), C, solver, steps = {
        "levels": lambda: ((frame, z + rng.logistic(size=len(z)) > 0), 1.0, "auto", 2),
        "classes": lambda: (many_classes(1500), 0.01, "auto", 2),
        "momentum": lambda: (text(), 30, "dual-cd", 22),
        "damping": lambda: (((case := clicks("logistic")).X, case.y), 2.0, "dual-cd", 3),
    }[kind]()
    with pytest.warns(UserWarning, match="stopped after"):
        gs.LogisticRegression(C, solver=solver, max_iter=steps).fit(X, y, checkpoint=tmp_path)
    resumed, whole = (gs.LogisticRegression(C, solver=solver).fit(X, y, checkpoint=at) for at in (tmp_path, None))
    assert_array_equal(coefficients(resumed), coefficients(whole))


@pytest.mark.parametrize("seed", range(3))
def test_a_huge_cell_among_correlated_columns_does_not_end_softmax_early(seed):
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(1500, 60))
    X, y = factors @ (np.eye(60) + 2), (factors @ rng.normal(0, 0.1, (60, 8)) + rng.gumbel(size=(1500, 8))).argmax(1)
    clean = gs.LogisticRegression(tol=1e-10).fit(X[1:], y[1:])
    X[0, 0], y[0] = 1e8, clean.coef_[:, 0].argmax()  # a row that the others' optimum fits perfectly
    model = gs.LogisticRegression(tol=1e-4).fit(X, y)
    assert model.result_.objective <= (1 + 1e-4) * clean.result_.objective * 1499 / 1500


def test_each_class_against_the_rest_is_held_to_tol():
    X, y = text(1500, 5)
    weights = np.where(y == 2, 0.0, 1.0)
    together, best = (
        gs.LinearSVC(solver=name, tol=tol).fit(X, y, weights) for name, tol in [("dual-cd", 1e-8), ("newton", 1e-13)]
    )
    for code in range(5):
        case = Case("squared_hinge", X, (y == code) * 1.0, weights, np.zeros(1500), 1 / weights.sum())
        ours, optimum = (case.objective(coefficients(model)[[code]]) for model in (together, best))
        assert ours / optimum - 1 <= together.result_.gap + 1e-13 <= 1e-8


def test_classes_that_finish_apart_get_only_the_steps_that_are_left(monkeypatch):
    monkeypatch.setattr(coordinate_ascent.DualCoordinateAscent, "stalls", lambda _, state: state.steps == 20)
    with pytest.warns(UserWarning, match="stopped after"):
        assert not gs.LinearSVC(C=0.02, tol=1e-14, max_iter=21).fit(*text(600, 4)).result_.converged
