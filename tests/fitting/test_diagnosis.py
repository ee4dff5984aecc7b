"""Separation, aliasing, missing-value codes and a failed SGD are each named, and only when they are there."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import special
from sklearn.exceptions import ConvergenceWarning
from support import coefficients, make_case

import gramstep as gs
from gramstep.comm.threads import run_on_threads


def with_a_rare_flag(rows):
    rng = np.random.default_rng(0)
    x, flag = rng.standard_normal(rows), np.arange(rows) < 3
    return pd.DataFrame({"x": x, "flag": flag * 1.0}), (rng.random(rows) < special.expit(x - 2)) & ~flag


@pytest.mark.parametrize("parameters", [{}, {"tol": 1e-3}, {"solver": "sgd"}, {"solver": "prox-newton"}], ids=str)
@pytest.mark.parametrize("rows", [200, 200_000])
def test_separation_names_its_column(rows, parameters):
    X, y = with_a_rare_flag(rows)
    with pytest.warns(ConvergenceWarning, match="separation: 'flag' can fit"):
        assert not gs.LogisticRegression(C=np.inf, **parameters).fit(X, y).result_.converged
    y[0] = True
    assert gs.LogisticRegression(C=np.inf, **parameters).fit(X, y).result_.converged


@pytest.mark.parametrize("seed", range(8))
def test_a_level_of_one_class_in_many_rows_is_named_under_sgd(seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.standard_normal((60_000, 2)), rng.random(60_000) < 0.005])
    y = (rng.random(60_000) < special.expit(X[:, 0])) | (X[:, 2] > 0)
    with pytest.warns(ConvergenceWarning, match="separation: column 2 can fit"):
        gs.LogisticRegression(C=np.inf, solver="sgd").fit(X, y)


def test_softmax_separation_by_rows_that_a_sample_of_the_curvature_misses():
    case = make_case("softmax", 100_000, 4)
    flag = (case.y == 0) & (np.random.default_rng(0).random(100_000) < 0.02)
    with pytest.warns(ConvergenceWarning, match="separation: column 4 can fit"):
        gs.LogisticRegression(C=np.inf, solver="sgd").fit(np.column_stack([case.X, flag]), case.y)


@pytest.mark.parametrize(("family", "target"), [("poisson", 0), ("binomial", 1)])
def test_a_penalty_does_not_hold_the_intercept(family, target):
    with pytest.warns(ConvergenceWarning, match="the intercept grows without bound"):
        gs.GLMRegressor(family, alpha=1).fit(np.eye(3), np.full(3, target))


def test_ranks_agree_on_separation():
    X, y = with_a_rare_flag(300)

    def fit(comm):
        return gs.LogisticRegression(C=np.inf).fit(X[comm.rank :: 3], y[comm.rank :: 3], comm=comm).result_.converged

    with pytest.warns(ConvergenceWarning, match="separation: 'flag' can fit"):
        assert run_on_threads(3, fit) == [False] * 3


@pytest.mark.parametrize("levels", [2, 4200, 9000])
@pytest.mark.parametrize(("empty", "name"), [(1, "'zone=1'"), (0, r"'zone=0' \(the reference level\)")])
def test_a_level_with_no_claims_is_named_at_any_width(levels, empty, name):
    zone = np.arange(3 * levels) // 3
    claims = (1 + np.arange(3 * levels) % 3 + zone % 2) * (zone != empty)
    with pytest.warns(ConvergenceWarning, match=f"separation: {name} can fit"):
        gs.GLMRegressor("poisson").fit(pd.DataFrame({"zone": pd.Categorical(zone)}), claims)


def test_a_row_that_is_fitted_perfectly_is_not_separation():
    X, y = np.append(np.arange(1.0, 8), 123456789)[:, None], [0, 0, 1, 0, 1, 1, 1, 1]
    assert gs.LogisticRegression(C=np.inf).fit(X, y).result_.converged


@pytest.mark.parametrize(("width", "solver"), [(4, "auto"), (4, "sgd"), (5000, "auto")])
def test_aliased_columns_are_named(width, solver):
    rng = np.random.default_rng(0)
    X = sp.vstack([sp.diags_array(rng.normal(size=width)) for _ in range(3)], format="csc")
    with pytest.warns(UserWarning, match=f"aliased columns: column 2, column {width} are collinear"):
        gs.GLMRegressor(solver=solver).fit(sp.hstack([X, 2 * X[:, [2]]]), rng.normal(size=3 * width))


@pytest.mark.parametrize("width", [40, 5000])
def test_more_columns_than_rows_and_no_penalty(width):
    case = make_case("gaussian", 20, width)
    with pytest.warns(UserWarning, match=f"more columns than rows \\({width:,} and 20\\) and no penalty"):
        assert_allclose(gs.GLMRegressor().fit(case.X, case.y).predict(case.X), case.y, atol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, np.float32])
@pytest.mark.parametrize("code", [999999999, -999, 2**31 - 1, -1e30])
def test_a_missing_value_code_is_named_by_row_and_column(form, code):
    case = make_case("gaussian")
    case.X[[17, 90], 4] = code
    with pytest.warns(UserWarning, match=r"X, row 17, column 4: the extreme value .* 1 more row.*missing-value code"):
        gs.GLMRegressor(alpha=1).fit(form(case.X), case.y)
    gs.GLMRegressor(alpha=1).fit(form(case.X), case.y, ~np.isin(np.arange(200), [17, 90]))


@pytest.mark.parametrize("claims_at", [None, 0.0, 1.0])
def test_much_data_is_separated_only_if_a_level_or_its_complement_has_no_claim(claims_at):
    rng = np.random.default_rng(0)
    X, y = np.column_stack([rng.random(20_000), rng.random(20_000) < 0.3]), rng.poisson(0.2, 20_000)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = gs.GLMRegressor("poisson").fit(X, y if claims_at is None else y * (X[:, 1] == claims_at))
    assert model.result_.converged == (claims_at is None) == (not any("separat" in str(w.message) for w in caught))


def test_a_code_that_spoils_a_quick_fit_of_much_data_is_found():
    X = np.random.default_rng(0).random((2_200_000, 8), np.float32)
    y, X[1_234_567, 2] = X.sum(axis=1), 99999
    with pytest.warns(UserWarning, match="X, row 1234567, column 2"):
        gs.GLMRegressor(alpha=1e-6).fit(X, y)


def test_999_among_other_large_numbers_is_a_number():
    gs.GLMRegressor().fit(np.array([[20.0], [450], [999], [700]]), [1, 2, 3, 5])


@pytest.mark.filterwarnings("ignore:sgd did not converge")
@pytest.mark.parametrize(
    ("seed", "rows", "skew", "slope"), [(3, 100, 1, 1.5), (13, 200, 2, 1), *((s, 150, 3, 1) for s in range(6))]
)
def test_default_sgd_never_ends_above_the_null_model(seed, rows, skew, slope):
    rng = np.random.default_rng(seed)
    normal = rng.standard_normal((rows, 2))
    X, y = np.exp(skew * normal), rng.poisson(np.exp(slope * normal[:, 0]))
    assert gs.GLMRegressor("poisson", solver="sgd").fit(X, y).score(X, y) >= -1e-12


def test_sgd_says_when_it_had_to_fall_back(monkeypatch):
    case = make_case("gaussian")
    monkeypatch.setattr("gramstep.solvers.sgd.solver.Sgd.solution", lambda *_: np.full((1, 12), 1e3))
    with pytest.warns(ConvergenceWarning, match="sgd did not converge: it ended worse than the null model"):
        model = case.fit(solver="sgd")
    assert model.result_.objective == pytest.approx(case.objective(coefficients(model)))
    assert model.score(case.X, case.y, case.weight, offset=case.offset) >= -1e-12
    assert not model.result_.converged


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_columns_whose_squares_overflow_are_not_taken_for_constant(l1_ratio):
    with pytest.raises(ValueError, match="rescale its largest columns"):
        gs.GLMRegressor(alpha=0.1, l1_ratio=l1_ratio).fit([[1e200], [2e200], [4e200]], [1, 2, 4])
