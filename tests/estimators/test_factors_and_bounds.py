"""`penalty_factor` and `bounds`: against glum, and against the optimality conditions in every way of solving."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from sklearn.exceptions import ConvergenceWarning
from support import coefficients, make_case

import gramstep as gs
from gramstep.fitting.paths import following
from gramstep.solvers.proximal import subproblems

KINDS = np.array([(0, np.inf), (-np.inf, np.inf), (-0.1, 0.07), (-np.inf, 0), (0.03, 0.4), (-np.inf, np.inf)])


def constraints(width, bounded=None, free=3):
    """Factors, of which the first few are zero, and bounds of every kind on the first so many columns."""
    bounds = np.resize(KINDS, (width, 2))
    bounds[width if bounded is None else bounded :] = -np.inf, np.inf
    return {"penalty_factor": np.resize([1, 0.5, 3.0], width) * (np.arange(width) >= free), "bounds": bounds}


def assert_optimal(case, model, penalty_factor, bounds, atol=1e-6):
    """A gradient may be left only where a weight is exactly on a bound or at zero, and must push that way."""
    coef, strengths = coefficients(model), case.alpha * np.append(penalty_factor, 0)
    low, high = np.vstack([bounds, (-np.inf, np.inf)]).T
    l1, gradient = case.l1_ratio * strengths, case.gradient(coef) + (1 - case.l1_ratio) * strengths * coef
    assert ((low <= coef) & (coef <= high)).all()
    assert ((coef == low) | (coef == high)).any() or np.isinf(bounds).all()
    assert np.where(coef < high, gradient + np.where(coef >= 0, l1, -l1), 0).min() >= -atol
    assert np.where(coef > low, gradient + np.where(coef > 0, l1, -l1), 0).max() <= atol


@pytest.mark.parametrize(("loss", "l1_ratio"), [("gaussian", 1), ("poisson", 0), ("gamma", 0.5)])
def test_the_same_fit_as_glum(loss, l1_ratio):
    from glum import GeneralizedLinearRegressor

    case, given = make_case(loss, l1_ratio=l1_ratio), constraints(11)
    factors, (low, high) = given["penalty_factor"], given["bounds"].T
    peer = GeneralizedLinearRegressor(family=loss, alpha=case.alpha, l1_ratio=l1_ratio, P1=factors, P2=factors)
    peer.set_params(lower_bounds=low, upper_bounds=high, gradient_tol=1e-11, solver="irls-cd")
    with warnings.catch_warnings(action="ignore"):
        peer.fit(case.X, case.y, case.weight, case.offset)
    assert_allclose(coefficients(case.fit(**given))[0], [*peer.coef_, peer.intercept_], atol=1e-7)


@pytest.mark.parametrize("l1_ratio", [0, 0.8])
@pytest.mark.parametrize(
    ("loss", "solver", "ranks"), [("softmax", "auto", 1), ("poisson", "auto", 3), ("logistic", "admm", 2)]
)
def test_narrow_fits_are_optimal(loss, solver, ranks, l1_ratio):
    case, given = make_case(loss, l1_ratio=l1_ratio), constraints(11)
    assert_optimal(case, case.fit_on(ranks, solver=solver, tol=1e-13, **given), **given)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_wide_fits_are_optimal(l1_ratio, ranks):
    case = make_case("logistic", 300, 1500, sparse=True, density=0.05, alpha=0.004, l1_ratio=l1_ratio)
    given = constraints(1500)
    assert_optimal(case, case.fit_on(ranks, solver="prox-newton", tol=1e-11, **given), **given)


@pytest.mark.parametrize(("rows", "columns", "reason"), [(30_000, 100, "a few have bounds"), (100, 2000, "kernel")])
def test_newtons_method_takes_a_few_bounds_or_free_columns(rows, columns, reason):
    case, given = make_case("poisson", rows, columns), constraints(columns, bounded=20 * (rows > columns))
    model = case.fit_on(2, tol=1e-12, **given)
    assert (model.result_.plan.solver, reason in model.result_.plan.reason) == ("newton", True)
    assert model.n_iter_ < 20
    assert_optimal(case, model, **given)


def test_aliased_columns_with_bounds_pass_to_the_proximal_method():
    case, given = make_case("gaussian", 30_000, 100, alpha=0), constraints(100, bounded=6)
    case.X[:, 1] = case.X[:, 0] + case.X[:, 2]
    with warnings.catch_warnings(action="ignore"):
        model = case.fit(**given)
    assert "prox-newton finished" in model.result_.plan.reason
    assert_optimal(case, model, **given)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_many_levels_are_eliminated_under_bounds_and_l1(l1_ratio, monkeypatch):
    rng, case = np.random.default_rng(0), make_case("poisson", 20_000, 4, alpha=2e-5, l1_ratio=l1_ratio)
    frame = pd.DataFrame(case.X, columns=list("abcd")).assign(zip=pd.Categorical(np.arange(20_000) % 1500))
    y, calls, by_levels = rng.poisson(np.exp(rng.normal(0, 0.5, 1500)[frame.zip])), [], subproblems.by_levels
    monkeypatch.setattr(subproblems, "by_levels", lambda *given: calls.append(1) or by_levels(*given))
    model = case.estimator(penalty_factor=dict.fromkeys("abcd", 0), bounds={"zip": (-0.5, None), "a": (0.1, 1)})
    model.set_params(tol=1e-12).fit(frame, y, case.weight, offset=case.offset)
    places = [list(model.coef_names_).index(f"zip={level}") - 4 for level in range(1500)]
    levels = sp.csr_array((np.ones(20_000), (np.arange(20_000), np.take(places, frame.zip))))
    bounds = np.array([(0.1, 1), *[(-np.inf, np.inf)] * 3, *[(-0.5, np.inf)] * 1500])
    assert calls
    assert_optimal(replace(case, X=sp.hstack([case.X, levels], "csr"), y=y), model, np.arange(1504) >= 4, bounds, 1e-9)


def test_the_hinge_against_a_linear_programme():
    case, given = make_case("hinge", 80, 6, l1_ratio=1), constraints(6, free=1)
    signs, (low, high) = 2 * case.y - 1, np.vstack([given["bounds"], (-np.inf, np.inf)]).T
    U, l1 = signs[:, None] * np.column_stack([case.X, np.ones(80)]), case.alpha * np.append(given["penalty_factor"], 1)
    ranges = [*np.maximum([low, high], 0).T, *np.maximum([-high, -low], 0).T, *[(0, None)] * 80]
    costs = np.concatenate([l1, l1, case.weight / case.weight.sum()])
    best = linprog(costs, -np.hstack([U, -U, np.eye(80)]), signs * case.offset - 1, bounds=ranges).fun
    assert_allclose(case.fit(**given).result_.objective, best, rtol=1e-7)


@pytest.mark.parametrize(("solver", "atol"), [("dual-cd", 1e-6), (gs.SGD(epochs=60), 1e-2)], ids=["dual-cd", "sgd"])
def test_factors_without_bounds_suit_the_other_solvers(solver, atol):
    case, given = make_case("logistic", alpha=0.1), constraints(11, bounded=0, free=0 if solver == "dual-cd" else 3)
    assert_optimal(case, case.fit(solver=solver, tol=1e-13, **given), **given, atol=atol)


@pytest.mark.parametrize(
    ("loss", "l1_ratio", "solver"),
    [
        ("poisson", 0, "path-newton"),
        ("poisson", 0.7, "path-newton"),
        ("softmax", 1, "path-newton"),
        ("logistic", 0.7, "path-cd"),
    ],
)
def test_every_point_of_a_path_is_optimal(loss, l1_ratio, solver, monkeypatch):
    if solver == "path-cd":
        monkeypatch.setattr(following, "LARGEST_GRAM", 0)
    case, given = make_case(loss, l1_ratio=l1_ratio), constraints(11)
    model = case.estimator(tol=1e-13, **given)
    path = model.path(case.X, case.y, case.weight, offset=case.offset, alphas=15, min_ratio=0.01)
    assert path[1].result_.plan.solver == solver
    for at, alpha in enumerate(path.alphas):
        assert_optimal(replace(case, alpha=alpha), path[at], **given)
    resting = np.clip(0, *given["bounds"].T)[3:]
    assert [(coefficients(path[at])[:, 3:-1] == resting).all() for at in (0, 1)] == [l1_ratio > 0, False]
    assert_allclose(path.objectives[0], replace(case, alpha=path.alphas[0]).fit(**given).result_.objective)


@pytest.mark.filterwarnings("ignore:the best penalty")
def test_cross_validation_fits_each_fold_within_the_bounds():
    case, given, rows = make_case("gaussian", l1_ratio=1, plain=True), constraints(11), np.arange(200)
    folds = [(rows[rows % 2 == k], rows[rows % 2 != k]) for k in (0, 1)]
    search = gs.GLMRegressorCV(l1_ratio=1, alphas=4, cv=folds, **given).fit(case.X, case.y)
    for alpha, deviance in zip(search.cv_results_["alpha"], search.cv_results_["deviance"], strict=True):
        fits = [(gs.GLMRegressor(alpha=alpha, l1_ratio=1, **given).fit(case.X[a], case.y[a]), b) for a, b in folds]
        assert_allclose(deviance, np.mean([(fit.predict(case.X[b]) - case.y[b]) ** 2 for fit, b in fits]), 1e-6)


def test_an_empty_column_keeps_its_bounds_and_a_warm_start_takes_new_ones():
    case = make_case("gaussian", sparse=True, l1_ratio=0.5)
    X = sp.hstack([case.X, sp.csr_array((200, 1000))], "csr")
    model = case.estimator(bounds={500: (2, 3)}, warm_start=True).fit(X, case.y)
    assert (model.coef_[500], np.count_nonzero(model.coef_[11:])) == (2, 1)
    assert_array_equal(model.set_params(bounds=(0.5, 0.5)).fit(X, case.y).coef_, 0.5)


def test_the_unpenalised_columns_are_diagnosed():
    case = make_case("logistic", columns=4)
    case.X[:, 1], case.X[:, 3] = case.X[:, 0], (np.arange(200) < 20) * case.y
    case.fit(penalty_factor=[0, 1, 0, 1])
    with pytest.warns(UserWarning, match="aliased columns: column 0, column 1 are"):
        assert_allclose(*case.fit(penalty_factor=[0, 0, 1, 1]).coef_[0, :2])
    for bounds in (None, (0, None)):
        with pytest.warns(ConvergenceWarning, match="separation: column 3 can"):
            case.fit(penalty_factor=[1, 1, 1, 0], bounds=bounds)
    assert case.fit(penalty_factor=[1, 1, 1, 0], bounds=(None, 5)).coef_[0, 3] == 5


FRAME = pd.DataFrame({"age": [1.0, 2, 3, 4, 5, 6], "zone": list("abcabc")})


@pytest.mark.parametrize(
    "bounds",
    [
        {"zone=b": (1, None), "zone": (None, 0)},
        [(None, None), (None, 0), (1, None), (None, 0)],
        ([None, None, 1, None], np.array([np.inf, 0, np.inf, 0])),
    ],
)
def test_the_forms_of_bounds(bounds):
    coef = gs.GLMRegressor(alpha=0.1, bounds=bounds).fit(FRAME, [1, 2, 9, 4, 5, 12]).coef_
    assert_array_equal(coef[2:], [1, 0])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"bounds": {"agee": (0, 1)}}, "bounds: .*'agee'.* Its terms are .*zone"),
        ({"bounds": {"age": 0}}, r"bounds\['age'\] must be \(low, high\)"),
        ({"bounds": {"age": (1, 0)}}, r"bounds of 'age' are \(1, 0\)"),
        ({"bounds": {"age": (np.nan, 0)}}, "no number lies between"),
        ({"bounds": {"age": ("low", 0)}}, "must be numbers"),
        ({"bounds": [(0, 1)] * 3}, "for each of the 4 coefficients"),
        ({"penalty_factor": [1, 1]}, "each of 4 coefficients"),
        ({"penalty_factor": {"zone=c": -1}}, "penalty_factor of 'zone=c' is -1"),
        ({"penalty_factor": {"zone": None}}, "must be finite"),
    ],
)
def test_bad_factors_and_bounds_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        gs.GLMRegressor(alpha=0.1, **parameters).fit(FRAME, np.arange(6))
