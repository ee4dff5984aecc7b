"""The ten regressors with scikit-learn's names, against scikit-learn's own."""

import inspect

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import GroupKFold, KFold
from sklearn.utils.estimator_checks import check_estimator
from typer.testing import CliRunner

import gramstep as gs
from gramstep.cli import app
from gramstep.comm.threads import run_on_threads

LEAST_SQUARES = ["LinearRegression", "Ridge", "RidgeCV", "Lasso", "ElasticNet"]
NAMES = [*LEAST_SQUARES, "LassoCV", "ElasticNetCV", "PoissonRegressor", "GammaRegressor", "TweedieRegressor"]
OF_THE_SOLVER = {"n_iter_", "dual_gap_", "solver_"}
RIDGES = [1e-3, 10, 0.3, 300]


def data(rows=40, columns=6, targets=None, seed=0):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(rows, columns)) + 1) * (rng.random((rows, columns)) < 0.7)
    y = X[:, :3] @ rng.normal(size=(3, targets or 1)) + rng.normal(size=(rows, targets or 1)) + 2
    return X, y if targets else y[:, 0], rng.uniform(0.5, 3, rows)


def theirs(name, **parameters):
    """Run to the optimum."""
    if "Lasso" in name or "Net" in name or "Regressor" in name or parameters.get("positive"):
        parameters |= {} if name == "LinearRegression" else {"tol": 1e-13, "max_iter": 100_000}
    return getattr(linear_model, name)(**parameters)


def assert_same(ours, expected, tol=1e-7):
    """Every fitted attribute of theirs, in its shape."""
    for name, value in vars(expected).items():
        if name[-1] == "_" and name not in OF_THE_SOLVER:
            assert np.shape(getattr(ours, name)) == np.shape(value), name
            assert_allclose(getattr(ours, name), value, tol, tol, err_msg=name)


def compare(name, X, y, weight=None, given=None, tol=1e-7, **parameters):
    ours = getattr(gs, name)(**parameters).fit(X if given is None else given, y, weight)
    assert_same(ours, expected := theirs(name, **parameters).fit(X, y, weight), tol)
    assert ours.predict(X).shape == expected.predict(X).shape
    assert ours.score(X, y, weight) == pytest.approx(expected.score(X, y, weight), abs=tol)
    return ours, expected


@pytest.mark.parametrize("name", NAMES)
def test_parameters_are_theirs_in_order_kind_and_default(name):
    ours, expected = (inspect.signature(getattr(module, name)).parameters.values() for module in (gs, linear_model))
    assert [each.replace(annotation=each.empty) for each in ours] == list(expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("name", NAMES)
def test_estimator_checks(name):
    quick = {"alphas": 3, "cv": 3} if name in ("LassoCV", "ElasticNetCV") else {}
    check_estimator(getattr(gs, name)(**quick))


@pytest.mark.parametrize("targets", [None, 1, 3])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("name", LEAST_SQUARES)
def test_any_number_of_targets_fits_and_is_saved_in_their_shapes(name, intercept, targets, tmp_path):
    X, y, weight = data(targets=targets)
    ours, expected = compare(name, X, y, weight, fit_intercept=intercept)
    ours.save(tmp_path / "m")
    assert_same(loaded := gs.load(tmp_path / "m"), expected)
    assert (type(loaded), loaded.get_params()) == (type(ours), ours.get_params())
    assert_array_equal(loaded.predict(X), ours.predict(X), strict=True)
    if hasattr(expected, "dual_gap_"):
        assert np.shape(loaded.dual_gap_) == np.shape(loaded.n_iter_) == np.shape(expected.dual_gap_)
        assert_allclose(loaded.sparse_coef_.toarray(), expected.sparse_coef_.toarray(), atol=1e-7)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "Lasso", "LassoCV"])
def test_positive(name):
    X, y, weight = data(seed=3)
    ours, _ = compare(name, X, y, weight, positive=True, tol=1e-6, **{"alpha": 0.01} if name == "Lasso" else {})
    assert ours.coef_.min() == 0 < ours.coef_.max()


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("shape", [(40, 6), (12, 30)])
def test_a_ridge_for_each_target(shape, sparse):
    X, y, weight = data(*shape, targets=3)
    compare("Ridge", X, y, weight, sp.csr_array(X) if sparse else None, alpha=np.array([1e-3, 1, 50]))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(40, 6), (12, 30), (7, 6), (8, 6)])
def test_of_aliased_columns_the_shortest_coefficients(shape, intercept):
    X, y, weight = data(*shape, targets=2)
    X = np.column_stack([X, 30 * X[:, 0] - X[:, 1], np.full(len(X), 0.1)])
    X[1] = X[0]
    compare("LinearRegression", X, y, weight, fit_intercept=intercept)


@pytest.mark.parametrize("levels", [5, 400])
def test_the_shortest_coefficients_of_sparse_dummies(levels):
    rng = np.random.default_rng(0)
    X = np.hstack([np.eye(levels)[(levels * rng.random(600) ** 2).astype(int)] * size for size in (1, 3)])
    y = rng.normal(size=600)
    expected = np.linalg.pinv(X - X.mean(axis=0), 1e-10) @ y
    assert_allclose(gs.LinearRegression().fit(sp.csr_array(X), y).coef_, expected, atol=1e-6)


@pytest.mark.parametrize("tol", [1e-6, 1e-12])
def test_tol_cuts_off_singular_values(tol):
    X = np.vander(np.linspace(0, 1, 50), 12)[:, :-1]
    ours, expected = (
        kind(tol=tol).fit(X, np.sin(9 * X[:, -1])) for kind in (gs.LinearRegression, linear_model.LinearRegression)
    )
    assert ours.rank_ == expected.rank_ == (9 if tol == 1e-6 else 11)
    assert_allclose(ours.coef_, expected.coef_, rtol=1e-6)
    assert_allclose(ours.singular_, expected.singular_, rtol=1e-7)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
@pytest.mark.parametrize(("shape", "apart"), [((40, 6), True), ((12, 30), False)])
def test_leave_one_out(shape, apart, scoring, sparse):
    X, y, weight = data(*shape, targets=2)
    parameters = {"alphas": RIDGES, "scoring": scoring, "alpha_per_target": apart, "store_cv_results": True}
    compare("RidgeCV", X, y, weight, sp.csr_array(X) if sparse else None, **parameters)


@pytest.mark.parametrize("shape", [(15, 6), (10, 30), (7, 6)])
def test_leave_one_out_is_a_fit_without_each_row_at_extreme_scales_and_zero_weights(shape):
    X, y, weight = data(*shape)
    X[:, 0], weight[2] = 1e6 * X[:, 0] + 1e7, 0
    ours = gs.RidgeCV([1e-8], scoring="r2", store_cv_results=True).fit(X, y, weight)
    for row, others in enumerate(~np.eye(len(y), dtype=bool)):
        expected = linear_model.Ridge(1e-8, solver="svd").fit(X[others], y[others], weight[others]).predict(X[[row]])
        assert ours.cv_results_[row] == pytest.approx(expected, rel=1e-5)


def negative_error(model, X, y, sample_weight=None):
    return -mean_absolute_error(y, model.predict(X), sample_weight=sample_weight) * model.n_features_in_


@pytest.mark.parametrize("scoring", [None, "neg_mean_squared_error", negative_error])
def test_a_ridge_by_folds(scoring):
    X, y, weight = data(targets=2)
    compare("RidgeCV", X, y, weight, alphas=[0, *RIDGES], cv=3, scoring=scoring)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("LassoCV", {"alphas": 20}),
        ("LassoCV", {"alphas": 1, "eps": 1}),
        ("LassoCV", {"alphas": [0.01, 1, 0.1], "cv": KFold(3, shuffle=True, random_state=0), "fit_intercept": False}),
        ("ElasticNetCV", {"l1_ratio": [0.2, 0.9], "alphas": 8, "eps": 0.01, "cv": 4}),
        ("ElasticNetCV", {"l1_ratio": [0.2, 0.9], "alphas": [0.01, 0.1]}),
    ],
)
def test_an_l1_penalty_by_folds(name, parameters, tmp_path):
    X, y, weight = data(43)
    ours, expected = compare(name, X, y, weight, **parameters)
    ours.save(tmp_path / "m")
    assert_same(loaded := gs.load(tmp_path / "m"), expected)
    assert_array_equal(loaded.path_[int(np.argmax(loaded.path_.alphas == ours.alpha_))].coef_, ours.coef_)


@pytest.mark.parametrize("scoring", ["neg_max_error", lambda model, X, y: negative_error(model, X, y)])
def test_folds_are_scored_without_weights_if_the_scorer_takes_none(scoring):
    X, y, weight = data()
    with pytest.warns(UserWarning, match="does not support sample_weight"):
        expected = theirs("RidgeCV", alphas=RIDGES, cv=3, scoring=scoring).fit(X, y, weight)
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        assert_same(gs.RidgeCV(RIDGES, cv=3, scoring=scoring).fit(X, y, weight), expected)


@pytest.mark.parametrize(("kind", "shape"), [(gs.Lasso, 6), (gs.LogisticRegression, (1, 6))])
def test_a_warm_start_from_coefficients_that_were_assigned(kind, shape):
    X, y, _ = data()
    model, labels = kind(0.1, warm_start=True), y > np.median(y)
    model.coef_, model.classes_ = np.ones(shape), np.unique(labels)
    with pytest.raises(ValueError, match="has coef_ but no intercept_; assign that too"):
        model.fit(X, labels)
    model.intercept_ = 0.0
    assert_allclose(model.fit(X, labels).coef_, kind(0.1).fit(X, labels).coef_, atol=1e-6)


@pytest.mark.filterwarnings("ignore:R.2 score is not well-defined")
def test_folds_with_no_score_give_the_first_ridge_and_say_so():
    with pytest.warns(UserWarning, match="the first is taken"):
        assert gs.RidgeCV([3, 1], cv=5).fit(*data(6)).alpha_ == 3


def test_a_gram_matrix_of_the_weighted_and_centred_rows_is_accepted():
    X, y, weight = data()
    X -= np.average(X, axis=0, weights=weight)
    compare("ElasticNet", X, y, weight, alpha=0.1, precompute=X.T * (weight / weight.mean()) @ X)


def test_groups_go_to_the_splitter():
    (X, y, _), groups = data(), np.arange(40) % 7
    for name in ("RidgeCV", "LassoCV"):
        expected = theirs(name, cv=list(GroupKFold(3).split(X, y, groups))).fit(X, y)
        assert_same(getattr(gs, name)(cv=GroupKFold(3)).fit(X, y, groups=groups), expected)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("PoissonRegressor", {}),
        ("GammaRegressor", {"alpha": 0.1, "solver": "newton-cholesky"}),
        ("TweedieRegressor", {}),
        ("TweedieRegressor", {"power": 1.5, "fit_intercept": False}),
    ],
)
def test_generalized_models(name, parameters, tmp_path):
    X, y, weight = data()
    ours, expected = compare(name, X, y := np.exp(y / 4), weight, tol=1e-6, **parameters)
    ours.save(tmp_path / "m")
    assert_allclose(gs.load(tmp_path / "m").predict(X), expected.predict(X), rtol=1e-6)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "RidgeCV", "Lasso"])
def test_a_frame_with_text_is_its_dummies(name):
    X, y, _ = data(targets=2)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "zone": np.array(list("nsew") * 10)})
    dummies = pd.get_dummies(frame, drop_first=name == "LinearRegression", dtype=float)
    ours = getattr(gs, name)().fit(frame, pd.DataFrame(y))
    assert_allclose(ours.predict(frame), theirs(name).fit(dummies, y).predict(dummies), atol=1e-7)


def test_ridge_streams_and_follows_a_path_in_its_own_units():
    X, y, weight = data()
    streamed = gs.Ridge(7).fit(X[:20], y[:20], weight[:20]).partial_fit(X[20:], y[20:], weight[20:])
    assert_same(streamed, theirs("Ridge", alpha=7).fit(X, y, weight))
    point = gs.Ridge().path(X, y, weight, alphas=[0.5])[0]
    assert point.alpha == pytest.approx(0.5 * weight.sum())
    assert_same(point, theirs("Ridge", alpha=point.alpha).fit(X, y, weight))


@pytest.mark.parametrize("intercept", [True, False])
def test_a_stream_goes_on_exactly_from_a_long_fit(intercept, tmp_path):
    X, y, weight = data(30_000, 40)
    gs.Ridge(900, fit_intercept=intercept).fit(X[:-5000], y[:-5000], weight[:-5000]).save(tmp_path / "m")
    streamed = gs.load(tmp_path / "m").partial_fit(X[-5000:], y[-5000:] + 3, weight[-5000:])
    y[-5000:] += 3
    whole = gs.Ridge(900, fit_intercept=intercept).fit(X, y, weight)
    assert_allclose(streamed.coef_, whole.coef_, atol=1e-9)
    assert streamed.result_.objective == pytest.approx(whole.result_.objective)


def test_sparse_columns_of_very_different_sizes_are_all_fitted():
    rng = np.random.default_rng(0)
    X, coef = sp.random_array((2000, 520), density=0.02, format="csr", rng=rng), rng.normal(size=520)
    ours = gs.LinearRegression().fit(X @ sp.diags_array(sizes := np.r_[1e12, np.ones(519)]), X @ coef)
    assert_allclose(ours.coef_ * sizes, coef, atol=1e-6)


@pytest.mark.parametrize("estimator", [gs.Ridge(), gs.Lasso(0.1), gs.LassoCV(alphas=3, cv=2)], ids=str)
def test_a_checkpoint_is_kept_and_belongs_to_its_settings(estimator, tmp_path):
    X, y, _ = data()
    assert_allclose(clone(estimator).fit(X, y, checkpoint=tmp_path).coef_, clone(estimator).fit(X, y).coef_)
    with pytest.raises(ValueError, match="positive"):
        clone(estimator).set_params(positive=True).fit(X, y, checkpoint=tmp_path)


def test_a_summary_and_an_offset():
    X, y, offset = data()
    ours = gs.LinearRegression().fit(X, y, offset=offset)
    assert_same(ours, theirs("LinearRegression").fit(X, y - offset))
    expected = gs.GLMRegressor().fit(X, y - offset).summary(X, y - offset).std_error
    assert_allclose(ours.summary(X, y, offset=offset).std_error, expected)


@pytest.mark.parametrize("shape", [(40, 6), (12, 30)])
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("LinearRegression", {}),
        ("RidgeCV", {"store_cv_results": True, "scoring": "r2"}),
        ("RidgeCV", {"cv": 2}),
        ("Lasso", {"alpha": 0.1}),
    ],
)
def test_ranks_give_the_answer_of_all_rows(name, parameters, shape):
    X, y, weight = data(*shape, targets=2)
    X[:, 4], parts = X[:, 5] * (name != "Lasso"), [slice(0, 5), slice(5, 5), slice(5, None)]

    def fit(comm):
        own = parts[comm.rank]
        return getattr(gs, name)(**parameters).fit(X[own], y[own], weight[own], comm=comm)

    for ours in run_on_threads(3, fit):
        assert_same(ours, theirs(name, **parameters).fit(X, y, weight))


@pytest.mark.parametrize(
    ("estimator", "keywords", "message"),
    [
        (gs.Ridge([1, 2, 3]), {}, "alpha has 3 values and y has 2 targets"),
        (gs.Ridge(solver="liblinear"), {}, "solver='liblinear' is not one of"),
        (gs.Lasso(selection="greedy"), {}, "selection='greedy' is not one of"),
        (gs.Lasso(precompute=3), {}, "precompute=3 must be True or False"),
        (gs.Lasso(precompute=np.eye(6)), {}, "precompute is not the Gram matrix of X"),
        (gs.LassoCV(precompute=np.eye(6)), {}, "precompute cannot be a matrix"),
        (gs.Lasso(), {"checkpoint": "folder"}, "checkpoint= cannot be combined with several targets"),
        (gs.RidgeCV([0, 1]), {}, r"alphas\[0\]=0 must be a number in \(0, inf\)"),
        (gs.RidgeCV(cv=3, store_cv_results=True), {}, "store_cv_results=True cannot be combined with cv"),
        (gs.RidgeCV(), {"groups": np.arange(40)}, "groups cannot be combined with leave-one-out"),
        (gs.LassoCV(), {"groups": np.arange(40)}, "GroupKFold"),
        (gs.LassoCV(), {}, "1d array"),
        (gs.TweedieRegressor(power=-1), {}, "power=-1 is not supported"),
    ],
)
def test_what_cannot_be_honoured_is_refused(estimator, keywords, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(*data(targets=2), **keywords)


@pytest.mark.parametrize("method", ["summary", "residuals", "partial_fit"])
def test_what_is_for_one_target_refuses_several(method):
    X, y, _ = data(targets=2)
    with pytest.raises(ValueError, match=r"one target|several targets"):
        getattr(gs.Ridge().fit(X, y), method)(X, y[:, 0])


def test_several_targets_are_shown(tmp_path):
    X, y, _ = data(targets=2)
    gs.Ridge().fit(X, y).save(tmp_path / "m")
    assert "target 1" in CliRunner().invoke(app, ["show", str(tmp_path / "m")]).output


def test_targets_in_another_order_than_the_frame_draw_a_warning():
    X, y = map(pd.DataFrame, data(targets=2)[:2])
    with pytest.warns(UserWarning, match="order"):
        gs.Ridge().fit(X, y[::-1])
