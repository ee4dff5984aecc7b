"""Every point of a path is the optimum that a fit of its own finds, whichever solver followed it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path
from support import LOSSES, SMOOTH, coefficients, in_test_all, make_case

import gramstep as gs
from gramstep.comm.threads import run_on_threads

A = np.array([[1, 0], [2, 1], [0, 1], [3, 0], [1, 2], [0, 0], [2, 2], [0, 4]], float)
WEIGHTS, COUNTS = np.array([1, 2, 1, 3, 1, 0, 2, 1]), np.array([0, 2, 1, 4, 1, 0, 3, 1])


def path_of(case, rows=slice(None), comm=None, tol=1e-8, parameters=(), **arguments):
    estimator = case.estimator(tol=tol, **dict(parameters))
    return estimator.path(
        case.X[rows], case.y[rows], case.weight[rows], offset=case.offset[rows], comm=comm, **arguments
    )


def assert_optimal(case, path, tol, every=1):
    for at in range(len(path) - 1, -1, -every):
        own = replace(case, alpha=path.alphas[at])
        found, best = own.objective(coefficients(path[at])), own.objective(coefficients(own.fit(tol=1e-10)))
        assert found <= best * (1 + tol)
        assert path.objectives[at] == pytest.approx(found, rel=max(1e-10, tol / 1000))
    assert (path.gaps <= tol).all()


def solver_of(path):
    plan = path[-1].result_.plan
    return plan.solver + " and others" * ("some penalties" in plan.reason)


@pytest.mark.parametrize(("l1_ratio", "sparse"), [(0, False), (0.5, True), (1, False)])
@pytest.mark.parametrize("loss", LOSSES)
def test_few_columns(loss, l1_ratio, sparse):
    case = make_case(loss, 120, 9, sparse=sparse, l1_ratio=l1_ratio)
    path = path_of(case, alphas=4 if loss == "hinge" else 20, min_ratio=1e-2 if l1_ratio else 1e-5)
    assert_optimal(case, path, 1e-8, every=3)
    assert sp.issparse(path.coefs) == bool(l1_ratio)
    if loss != "hinge":
        assert solver_of(path) == "path-newton"
        assert (
            max(replace(case, alpha=a).violation(coefficients(m)) for a, m in zip(path.alphas, path, strict=True))
            < 1e-8
        )


@pytest.mark.parametrize(("l1_ratio", "sparse", "tol"), [(1, True, 1e-8), (0.5, False, 1e-4)])
@pytest.mark.parametrize("loss", SMOOTH)
def test_many_columns(loss, l1_ratio, sparse, tol):
    case = make_case(loss, 80, 900, sparse=sparse, density=0.05, l1_ratio=l1_ratio)
    path = path_of(case, alphas=16, tol=tol, min_ratio=0.05)
    assert solver_of(path) == "path-cd"
    assert_optimal(case, path, tol, every=5)


def test_a_ridge_on_many_columns():
    case = make_case("logistic", 60, 900, sparse=True, density=0.05)
    path = path_of(case, alphas=5)
    assert path.alphas[-1] == pytest.approx(path.alphas[0] / 100)
    assert_optimal(case, path, 1e-8)


@pytest.mark.parametrize("tol", [*in_test_all(1e-4), 1e-8])
def test_many_rows_with_a_sampled_hessian_and_single_precision(tol):
    case = make_case("logistic", 60_000, 120, l1_ratio=1)
    case.X += 100
    path = path_of(case, alphas=30, tol=tol)
    assert solver_of(path) == "path-newton"
    assert_optimal(case, path, tol, every=14)


@pytest.mark.parametrize("repeated", [False, True])
def test_the_first_penalty_is_the_least_that_leaves_every_weight_zero(repeated):
    rows = (A.repeat(WEIGHTS, axis=0), COUNTS.repeat(WEIGHTS)) if repeated else (A, COUNTS, WEIGHTS)
    path = gs.GLMRegressor(l1_ratio=1).path(*rows)
    assert_allclose(path.alphas[[0, -1]], [152 / 121, 152 / 121e4])
    assert (len(path), path.coefs[[0]].nnz, path.coefs[[1]].nnz) == (100, 0, 1)
    assert gs.GLMRegressor().path(*rows, alphas=1).alphas == pytest.approx([152e3 / 121])


@pytest.mark.parametrize("loss", LOSSES)
def test_that_holds_for_every_loss_with_an_offset(loss):
    case = make_case(loss, 60, 4, l1_ratio=1)
    first, second = (coefficients(model) * case.penalised for model in path_of(case, alphas=2, min_ratio=0.99))
    assert not first.any()
    assert second.any()


def test_least_squares_agrees_with_scikit_learn():
    case = make_case("gaussian", 60, 30, plain=True)
    alphas, coefs, _ = lasso_path(case.X, case.y, alphas=20, tol=1e-14, max_iter=100_000)
    path = gs.GLMRegressor(l1_ratio=1, fit_intercept=False).path(case.X, case.y, alphas=20, min_ratio=1e-3)
    assert_allclose(path.alphas, alphas)
    assert_allclose(path.coefs.toarray(), coefs.T, atol=1e-9)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_classes_against_the_rest_share_one_C(penalty):
    case = make_case("softmax", 90, 5)
    model = gs.LinearSVC(penalty=penalty, class_weight={0: 3}, intercept_scaling=2)
    path = model.path(case.X, case.y, alphas=4, min_ratio=1e-3)
    assert (path.coefs.shape, path.intercepts.shape) == ((4, 15), (4, 3))
    for point in path:
        assert_allclose(coefficients(point), coefficients(model.set_params(C=point.C).fit(case.X, case.y)), atol=1e-7)


def test_a_frame_with_values_in_any_order_and_no_penalty():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"zone": rng.choice(list("abc"), 200), "age": rng.normal(50, 9, 200)})
    y, model = rng.poisson(1 + (frame.zone == "b")), gs.GLMRegressor("poisson", l1_ratio=0.5)
    with pytest.warns(UserWarning, match="aliased columns: 'zone=a'"):
        path = model.path(frame, y, alphas=[0.01, 0, 1, 0.01])
    assert path.alphas.tolist() == [1, 0.01, 0.01, 0]
    assert not hasattr(model, "coef_")
    for point in path:
        assert_allclose(point.predict(frame), model.set_params(alpha=point.alpha).fit(frame, y).predict(frame), 1e-6)


def test_columns_that_are_always_empty_keep_their_places():
    X = sp.csr_array((A.ravel(), np.tile([5, 4000], 8), np.arange(0, 17, 2)), (8, 5000))
    for ratio in (0, 1):
        wide, narrow = (gs.GLMRegressor(l1_ratio=ratio).path(each, COUNTS, alphas=[0.3, 0.01]) for each in (X, A))
        assert_allclose(wide[1].coef_[[5, 4000]], narrow[1].coef_)
        assert np.count_nonzero(wide[1].coef_) == 2


@pytest.mark.filterwarnings("ignore:.*missing-value code")
@pytest.mark.parametrize(("rows", "columns", "l1_ratio"), [(300, 6, 0), (300, 6, 1), (100, 700, 1)])
@pytest.mark.parametrize("size", [1e6, 1e12])
def test_a_huge_cell_hides_no_gain(size, rows, columns, l1_ratio):
    case = make_case("logistic", rows, columns, l1_ratio=l1_ratio, plain=True)
    case.X[:, 0] += 2 * case.y - 1
    case.X[np.argmax(case.y), 0] = size
    assert_optimal(case, path_of(case, alphas=[0.1, 0.05, 0.02], tol=1e-6), 1e-6)


@pytest.mark.parametrize("columns", [5, 700])
def test_a_start_and_an_end_time_hide_no_gain(columns):
    case = make_case("gaussian", 100, columns, l1_ratio=1, plain=True)
    case.X[:, 0] *= 1e5
    case.X[:, 1] = case.X[:, 0] + case.y
    assert_optimal(case, path_of(case, alphas=[0.3, 0.1], tol=1e-6), 1e-6)


@pytest.mark.parametrize(
    ("loss", "columns", "l1_ratio"), [("poisson", 9, 0.5), ("softmax", 9, 0), ("logistic", 700, 1)]
)
def test_ranks_get_the_same_path(loss, columns, l1_ratio):
    case, edges = make_case(loss, 90, columns, sparse=True, l1_ratio=l1_ratio), [0, 0, 20, 90]
    grid = {"alphas": 5, "min_ratio": 0.2}
    paths = run_on_threads(3, lambda comm: path_of(case, slice(*edges[comm.rank : comm.rank + 2]), comm, **grid))
    for path in paths:
        assert_array_equal(coefficients(path[-1]), coefficients(paths[0][-1]))
    assert_allclose(paths[0].objectives, path_of(case, **grid).objectives, rtol=1e-8)


def test_a_block_of_penalties_is_one_message():
    case = make_case("logistic", 4000, 20, l1_ratio=1)
    path, _ = run_on_threads(2, lambda comm: path_of(case, slice(comm.rank, None, 2), comm, alphas=200))
    assert path[0].result_.collectives < 60


def test_a_named_solver_is_used_and_a_short_fit_is_reported():
    case = make_case("logistic")
    assert np.isnan(path_of(case, alphas=2, parameters={"solver": "sgd"}).gaps).all()
    with pytest.warns(ConvergenceWarning, match="fits stopped with a relative gap above tol=1e-08") as heard:
        path = path_of(case, alphas=[1e-2, 1e-5], parameters={"solver": "newton", "max_iter": 1})
    assert heard[0].filename == __file__
    assert (solver_of(path), path[0].result_.converged) == ("newton", False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"alphas": [1, -1]}, r"alphas\[1\]=-1 must be a number in \[0, inf\)"),
        ({"alphas": np.array([np.nan])}, r"alphas\[0\]=nan must be"),
        ({"alphas": []}, "must be a list of 1 to"),
        ({"alphas": 0.1}, "alphas=0.1 must be a list"),
        ({"alphas": 0}, "alphas=0 must be a whole number"),
        ({"alphas": 10**9}, "over the limit"),
        ({"min_ratio": 2}, "min_ratio=2 must be"),
        ({"alphas": [1], "min_ratio": 0.1}, "leave one of them out"),
    ],
)
def test_a_bad_grid_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        gs.GLMRegressor().path(A, COUNTS, **arguments)


def test_a_nan_is_found():
    with pytest.raises(ValueError, match="X, row 2, column 0: NaN"):
        gs.GLMRegressor().path(np.where(np.arange(8)[:, None] == 2, np.nan, A), COUNTS)


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
def test_a_lasso_with_many_minima_keeps_to_one(family):
    """The intercept can trade against all of a column's levels, at no cost if their number is even."""
    rng, levels = np.random.default_rng(0), [2, 4, 6, 10]
    codes = [rng.integers(count, size=20_000) for count in levels]
    frame = pd.DataFrame({f"x{at}": pd.Categorical(each) for at, each in enumerate(codes)})
    y = rng.poisson(np.exp(sum(rng.normal(0, 0.2, count)[each] for count, each in zip(levels, codes, strict=True))))
    model = gs.GLMRegressor(family, l1_ratio=1)
    coefs, reversed_rows = (model.path(frame[::step], y[::step]).coefs.toarray() for step in (1, -1))
    assert np.abs(np.diff(coefs[50:], axis=0)).max() < 0.005
    assert_allclose(coefs, reversed_rows, atol=1e-5)
