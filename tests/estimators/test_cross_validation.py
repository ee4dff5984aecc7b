"""Cross-validation against a fit for each fold and penalty, and against scikit-learn."""

import pickle
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, model_selection
from sklearn.metrics import balanced_accuracy_score, make_scorer
from support import coefficients, in_test_all, make_case

import gramstep as gs
from gramstep.comm.threads import run_on_threads
from gramstep.problem.folds import Folds

pytestmark = pytest.mark.filterwarnings("ignore:the best penalty")
ALPHAS = [0.3, 0.05, 0.01, 1e-3]
GROUPS = np.random.default_rng(0).integers(17, size=150)


def tuned(case, rows=slice(None), groups=None, comm=None, checkpoint=None, **parameters):
    model = gs.GLMRegressorCV(case.loss, **{"alphas": ALPHAS, "l1_ratio": case.l1_ratio} | parameters)
    given = {"groups": groups, "offset": case.offset[rows], "comm": comm, "checkpoint": checkpoint}
    return model.fit(case.X[rows], case.y[rows], case.weight[rows], **given)


def by_separate_fits(case, pairs, alphas=ALPHAS):
    """The deviance and its standard error."""

    def deviance(train, test, alpha):
        held = replace(
            case, X=case.X[test], y=case.y[test], weight=case.weight[test], offset=case.offset[test], alpha=0
        )
        return 2 * held.objective(coefficients(replace(case, alpha=alpha).fit(train, tol=1e-11)))

    pairs = list(pairs)
    each = np.array([[deviance(*pair, alpha) for alpha in alphas] for pair in pairs])
    weights = [case.weight[test].sum() for _, test in pairs]
    mean = np.average(each, 0, weights)
    return mean, np.sqrt(np.average((each - mean) ** 2, 0, weights) / max(len(pairs) - 1, 1))


@pytest.mark.parametrize(
    ("loss", "l1_ratio", "columns", "sparse"),
    [
        ("gaussian", 1, 11, False),
        ("binomial", 0, 11, True),
        ("poisson", 0.5, 11, False),
        ("gamma", 1, 11, True),
        ("tweedie", 0, 11, False),
        ("poisson", 0.5, 700, True),
        ("gaussian", 0, 700, True),
    ],
)
def test_the_curve_is_that_of_separate_fits(loss, l1_ratio, columns, sparse):
    case = make_case(loss, 150, columns, sparse=sparse, l1_ratio=l1_ratio, density=4 / columns**0.8)
    model = tuned(case, cv=3, tol=1e-11)
    deviance, error = by_separate_fits(case, model_selection.KFold(3, shuffle=True, random_state=0).split(case.y))
    assert_allclose([model.cv_results_["deviance"], model.cv_results_["std_error"]], [deviance, error], rtol=1e-4)
    assert model.alpha_ == ALPHAS[np.argmin(deviance)]
    assert_allclose(coefficients(model), coefficients(replace(case, alpha=model.alpha_).fit(tol=1e-11)), atol=1e-5)
    assert model.cv_results_["nonzero"].tolist() == [np.count_nonzero(point.coef_) for point in model.path_]


@pytest.mark.parametrize("tol", [1e-4, *in_test_all(1e-8)])
def test_folds_of_many_rows_share_their_curvature(tol):
    case = make_case("binomial", 60_000, 120, l1_ratio=1)
    alphas, pairs = np.geomspace(0.03, 1e-4, 20), model_selection.KFold(3, shuffle=True, random_state=0).split(case.y)
    model = tuned(case, cv=3, alphas=alphas, tol=tol)
    assert_allclose(
        model.cv_results_["deviance"][9::10], by_separate_fits(case, pairs, alphas[9::10])[0], rtol=10 * tol
    )


@pytest.mark.parametrize("tol", [1e-5, 1e-8])
def test_points_that_are_not_measured_are_within_tol(tol, monkeypatch):
    """With rare levels, which make the folds unlike each other."""
    rng, measured, evaluate = np.random.default_rng(0), [], Folds.evaluate
    monkeypatch.setattr(Folds, "evaluate", lambda *given: measured.extend(given[2]) or evaluate(*given))
    monkeypatch.setattr("gramstep.solvers.paths.blocks.NEGLIGIBLE_COST", 0)
    case = make_case("logistic", 9000, 110, sparse=True, density=0.9, l1_ratio=1)
    case.X = case.X.toarray() * (rng.random((9000, 110)) < np.geomspace(1, 1e-3, 110))
    Cs, pairs = np.geomspace(3e-3, 3, 40), list(model_selection.KFold(3).split(case.y))
    model = gs.LogisticRegressionCV(Cs=Cs, l1_ratios=[1], cv=pairs, tol=tol).fit(case.X, case.y)
    assert measured.count(1) < 0.7 * measured.count(0) or tol < 1e-5
    train = pairs[0][0]
    fold = replace(case, X=case.X[train], y=case.y[train], weight=np.ones(6000), offset=np.zeros(6000))
    best = gs.LogisticRegression(l1_ratio=1, tol=1e-12).path(fold.X, fold.y, alphas=1 / (6000 * Cs))
    for alpha, least, coef in zip(best.alphas, best.objectives, model.coefs_paths_[1][0, :, 0], strict=True):
        assert replace(fold, alpha=alpha).objective(coef[None]) <= least * (1 + tol)


@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.TimeSeriesSplit(3),
        model_selection.ShuffleSplit(14, random_state=0),
        model_selection.PredefinedSplit(np.where(np.arange(150) % 3, -1, 0)),
        [(np.random.default_rng(seed).integers(100, size=100), np.arange(150) >= 100) for seed in (0, 1)],
    ],
    ids=["time", "overlapping", "single", "bootstrap"],
)
@pytest.mark.parametrize("loss", ["gaussian", "poisson"])
def test_splitters_and_index_pairs(loss, splitter):
    case = make_case(loss, 150, l1_ratio=0.5)
    pairs = splitter if isinstance(splitter, list) else splitter.split(case.y)
    results = tuned(case, cv=splitter, alphas=ALPHAS[1:3]).cv_results_
    assert_allclose(results["deviance"], by_separate_fits(case, pairs, ALPHAS[1:3])[0], rtol=1e-7)
    assert (results["std_error"] > 0).all()


def test_groups_stay_in_one_fold():
    case = make_case("poisson", 150)
    pairs = model_selection.GroupKFold(5, shuffle=True, random_state=0).split(case.y, groups=GROUPS)
    names = pd.Series([f"customer {group:02}" for group in GROUPS])
    assert_allclose(tuned(case, groups=names).cv_results_["deviance"], by_separate_fits(case, pairs)[0], rtol=1e-7)


@pytest.mark.parametrize("solver", ["auto", "prox-newton"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_a_level_that_a_fold_never_sees_has_no_effect_there(l1_ratio, solver):
    frame, y = pd.DataFrame({"zone": list("aabbcc")}), np.array([1, 2, 4, 5, 40, 50])
    parameters = {"family": "poisson", "l1_ratio": l1_ratio, "solver": solver}
    model = gs.GLMRegressorCV(alphas=[0.1], cv=[(range(4), [4, 5])], **parameters).fit(frame, y)
    mean = np.exp(gs.GLMRegressor(alpha=0.1, **parameters).fit(frame[:4], y[:4]).intercept_)
    assert model.cv_results_["deviance"] == pytest.approx(2 * np.mean(y[4:] * np.log(y[4:] / mean) - y[4:] + mean))


def test_several_l1_ratios_and_the_rule_of_one_standard_error():
    case = make_case("gaussian", 80, 30, plain=True)
    best, simple = (tuned(case, alphas=25, l1_ratio=[0.3, 1], rule=rule) for rule in ("min", "1se"))
    table = pd.DataFrame(best.cv_results_)
    assert (list(table), len(table)) == (["alpha", "l1_ratio", "deviance", "std_error", "nonzero"], 50)
    first = table.loc[table.deviance.idxmin()]
    near = table[(table.l1_ratio == first.l1_ratio) & (table.deviance <= first.deviance + first.std_error)]
    assert (best.alpha_, best.l1_ratio_, simple.alpha_) == (first.alpha, first.l1_ratio, near.alpha.max())
    assert simple.alpha_ > best.alpha_
    assert_array_equal(simple.coef_, simple.path_[np.argmax(simple.path_.alphas == simple.alpha_)].coef_)


def low_noise(noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 3))
    return X * [100, 1, 1], X.sum(axis=1) + noise * rng.normal(size=120)


def test_a_counted_grid_that_ends_far_too_soon_is_widened(tmp_path):
    X, y = low_noise(0.05)
    for _ in range(2):  # the second resumes
        model = gs.GLMRegressorCV(alphas=30, l1_ratio=[0, 1e-3]).fit(X, y, checkpoint=tmp_path)
        assert model.score(X, y) == pytest.approx(gs.GLMRegressor().fit(X, y).score(X, y), abs=1e-4)
        assert {len(values) for values in model.cv_results_.values()} == {60}
    alphas = model.path_.alphas
    assert_allclose(alphas, np.geomspace(gs.GLMRegressor().path(X, y, alphas=2).alphas[0], alphas[-1], 30))
    given = gs.GLMRegressorCV(alphas=alphas, l1_ratio=model.l1_ratio_).fit(X, y)
    own = model.cv_results_["l1_ratio"] == model.l1_ratio_
    assert_allclose(model.cv_results_["deviance"][own], given.cv_results_["deviance"], rtol=1e-6)


def test_a_counted_grid_stays_that_of_the_path_where_weaker_penalties_gain_little():
    X, y = low_noise(1.0)
    X[:, 0] /= 100
    with pytest.warns(UserWarning, match="weak end"):
        model = gs.GLMRegressorCV(alphas=10).fit(X, y)
    path = gs.GLMRegressor().path(X, y, alphas=10)
    assert_allclose(model.cv_results_["alpha"], path.alphas)
    assert_allclose(model.path_.coefs, path.coefs, atol=1e-8)


def test_a_best_penalty_at_an_end_of_the_grid_is_reported():
    case = make_case("gaussian", 80, 30, plain=True)
    with pytest.warns(UserWarning, match="alpha=10, is at the weak end"):
        tuned(case, alphas=[100, 10])
    with pytest.warns(UserWarning, match="alpha=0.001, is at the strong end"):
        tuned(case, alphas=[1e-3, 1e-4])
    with warnings.catch_warnings(action="error"):
        tuned(case, alphas=[100, 0.3, 1e-4])


@pytest.mark.parametrize(
    "cv", [4, "groups", model_selection.KFold(3, shuffle=True, random_state=1), [(range(40, 150), range(60))]]
)
def test_ranks_have_the_same_folds(cv):
    case, edges = make_case("poisson", 150, l1_ratio=0.5), [0, 30, 30, 150]

    def fit(rows, comm=None):
        return tuned(case, rows, GROUPS[rows], comm) if cv == "groups" else tuned(case, rows, comm=comm, cv=cv)

    whole = fit(slice(None))
    for model in run_on_threads(3, lambda comm: fit(slice(*edges[comm.rank : comm.rank + 2]), comm)):
        assert_allclose(pd.DataFrame(model.cv_results_), pd.DataFrame(whole.cv_results_), rtol=1e-8)
        assert_allclose(model.coef_, whole.coef_, atol=1e-9)


@pytest.mark.parametrize("scoring", [None, "roc_auc"])
def test_ranks_have_the_same_scores(scoring):
    case, model = make_case("logistic", 150), gs.LogisticRegressionCV(Cs=3, scoring=scoring)
    whole = model.fit(case.X, case.y).scores_[1]

    def fit(comm):
        rows = slice(*[0, 0, 40, 150][comm.rank : comm.rank + 2])
        return gs.LogisticRegressionCV(**model.get_params()).fit(case.X[rows], case.y[rows], comm=comm).scores_[1]

    assert_allclose(run_on_threads(3, fit), [whole] * 3)


@pytest.mark.parametrize(
    ("loss", "parameters"),
    [
        ("logistic", {}),
        (
            "logistic",
            {"Cs": [1, 0.01, 100, 0.1], "scoring": "roc_auc", "class_weight": "balanced", "fit_intercept": False},
        ),
        ("logistic", {"Cs": [0.2, 2], "l1_ratios": [0.2, 1], "solver": "saga", "scoring": "neg_log_loss"}),
        ("logistic", {"Cs": [0.03, 0.3], "penalty": "l1", "solver": "liblinear"}),
        ("logistic", {"Cs": 4, "scoring": "neg_log_loss", "refit": False, "use_legacy_attributes": False}),
        ("softmax", {"Cs": 4, "scoring": make_scorer(balanced_accuracy_score), "cv": 3}),
        ("softmax", {"Cs": 4, "l1_ratios": (0,), "scoring": "neg_log_loss", "use_legacy_attributes": False}),
    ],
)
def test_logistic_regression_agrees_with_scikit_learn(loss, parameters):
    case = make_case(loss, 100, 4)
    y = np.array(["a", "b", "c"])[case.y.astype(int)]
    with warnings.catch_warnings(action="ignore"):
        theirs = linear_model.LogisticRegressionCV(
            **{"solver": "newton-cg", "tol": 1e-9, "max_iter": 5000} | parameters
        )
        theirs.fit(case.X, y, case.weight)
    ours = gs.LogisticRegressionCV(**theirs.get_params()).fit(case.X, y, case.weight)
    for name in ("C_", "Cs_", "coef_", "intercept_", "scores_", "coefs_paths_"):
        mine, wanted = getattr(ours, name), getattr(theirs, name)
        if isinstance(wanted, dict):
            assert list(mine) == list(wanted)
            mine, wanted = list(mine.values()), list(wanted.values())
        assert_allclose(mine, wanted, atol=2e-4, strict=True, err_msg=name)
    assert (ours.n_iter_.shape, np.ravel(ours.l1_ratio_).tolist()) == (
        theirs.n_iter_.shape,
        np.ravel(theirs.l1_ratio_).tolist(),
    )
    assert ours.l1_ratios_.tolist() == theirs.l1_ratios_.tolist()
    assert ours.score(case.X, y) == pytest.approx(theirs.score(case.X, y), abs=1e-5)


def test_the_rule_applies_to_the_score():
    case = make_case("logistic", 150)
    model = gs.LogisticRegressionCV(Cs=20, scoring="neg_log_loss", rule="1se").fit(case.X, case.y)
    scores = model.scores_[1]
    mean, error = scores.mean(axis=0), scores.std(axis=0, ddof=1) / np.sqrt(5)
    assert model.C_[0] == model.Cs_[mean >= mean.max() - error[mean.argmax()]].min() < model.Cs_[mean.argmax()]
    assert_allclose(model.cv_results_["deviance"], -2 * mean)


def test_a_class_that_a_fold_never_sees_is_reported():
    case = make_case("softmax", 60, 3)
    rare = np.flatnonzero(case.y == 2)
    others = np.flatnonzero(case.y < 2)
    with pytest.warns(UserWarning, match=r"fold 0 trains on no row of the classes \[2.0\]"):
        model = gs.LogisticRegressionCV(Cs=[1], cv=[(others[10:], [*others[:10], *rare])]).fit(case.X, case.y)
    assert model.cv_results_["deviance"] < 3


@pytest.mark.parametrize(
    ("model", "groups", "message"),
    [
        (gs.GLMRegressorCV(cv=9), None, r"cv=9 asks for more folds than there are rows \(n_samples=8\)"),
        (gs.GLMRegressorCV(cv=3), [1, 2] * 4, "more folds than there are groups"),
        (gs.GLMRegressorCV(cv=1), None, "cv=1 must be a whole number of at least 2"),
        (gs.GLMRegressorCV(cv="5"), None, "must be a count of folds"),
        (gs.GLMRegressorCV(cv=[([0, 1], [8])]), None, "cv, fold 0: needs .* among 8 rows"),
        (gs.GLMRegressorCV(cv=[([], [1])]), None, "fold 0 has no row with any weight"),
        (gs.GLMRegressorCV(cv=[([0, 1], [])]), None, "nothing to measure"),
        (gs.GLMRegressorCV(cv=[([0, 1], [2])]), range(8), "groups cannot be combined with index pairs"),
        (gs.GLMRegressorCV(), [1, 2], r"groups has shape \(2,\)"),
        (gs.GLMRegressorCV(), [*"abcdefg", None], "groups, row 7: the group is missing"),
        (gs.GLMRegressorCV(l1_ratio=[0.5, 2]), None, r"l1_ratio\[1\]=2"),
        (gs.GLMRegressorCV(alphas=[np.nan]), None, r"alphas\[0\]=nan"),
        (gs.GLMRegressorCV(rule="1SE"), None, "Did you mean '1se'"),
        (gs.GLMRegressorCV("binomial", cv=model_selection.KFold(2)), None, "fold 0 trains on only one class"),
        (gs.LogisticRegressionCV(cv=model_selection.KFold(2)), None, "fold 0 trains on only one class, 1"),
        (gs.LogisticRegressionCV(), None, "n_splits=5 cannot be greater"),
        (gs.LogisticRegressionCV(Cs=[1, -1]), None, r"Cs\[1\]=-1"),
        (gs.LogisticRegressionCV(scoring="auc_roc"), None, "scoring='auc_roc' is neither"),
        (gs.LogisticRegressionCV(penalty="elasticnet"), None, "needs l1_ratios"),
    ],
)
def test_bad_input_is_named(model, groups, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.arange(8.0)[:, None], [0] * 4 + [1] * 4, groups=groups)


@pytest.mark.parametrize(
    "model",
    [
        gs.GLMRegressorCV("poisson", alphas=np.array(ALPHAS), l1_ratio=[0.5, 1], cv=model_selection.KFold(3)),
        gs.LogisticRegressionCV(Cs=range(1, 4), class_weight={1: 2}),
    ],
    ids=["regressor", "classifier"],
)
def test_the_search_is_saved_whole(model, tmp_path):
    case = make_case("softmax", 90, 2)
    frame = pd.DataFrame({"zone": np.where(case.X[:, 0] > 0, "north", "south"), "age": case.X[:, 1]})
    model.fit(frame, case.y.astype(int)).save(tmp_path / "model")
    gs.load(tmp_path / "model").save(tmp_path / "again")
    for twin in (gs.load(tmp_path / "again"), pickle.loads(pickle.dumps(model))):
        assert type(twin) is type(model)
        fitted = {name: value for name, value in vars(model).items() if name.endswith("_") and name != "path_"}
        np.testing.assert_equal({name: getattr(twin, name) for name in fitted}, fitted)
        assert_array_equal(sp.csr_array(twin.path_.coefs).toarray(), sp.csr_array(model.path_.coefs).toarray())
        assert_array_equal(twin.path_[1].predict(frame), model.path_[1].predict(frame))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("scoring", "labels"), [("f1", [1, 2]), ("neg_mean_absolute_error", [0, 1, 10]), ("neg_brier_score", [0, 1, 2, 7])]
)
def test_scorers_see_the_labels_themselves_and_all_of_them(scoring, labels):
    case = make_case("softmax" if len(labels) > 2 else "logistic", 150, 3)
    y = np.array(labels)[case.y.astype(int)]
    y[:3] = labels[-1]
    theirs = linear_model.LogisticRegressionCV(Cs=[0.1, 1], scoring=scoring, tol=1e-10, use_legacy_attributes=False)
    ours = gs.LogisticRegressionCV(**theirs.get_params()).fit(case.X, y)
    assert_allclose(ours.scores_, theirs.fit(case.X, y).scores_, atol=1e-4)
    assert ours.score(case.X, y) == pytest.approx(theirs.score(case.X, y), abs=1e-4)


def test_groups_of_a_rare_class_are_spread_over_the_folds():
    X, groups = make_case("logistic", 300).X, np.arange(300) // 3
    model = gs.LogisticRegressionCV(Cs=[1], scoring="roc_auc").fit(X, groups < 5, groups=groups)
    assert np.isfinite(model.scores_[True]).all()


@pytest.mark.parametrize(("name", "values"), [("scoring", ["accuracy", "neg_log_loss"]), ("rule", ["min", "1se"])])
def test_ranks_that_would_choose_differently_are_refused(name, values):
    case = make_case("logistic", 60)

    def fit(comm):
        with pytest.raises(ValueError, match=f"rank 1: {name} is {values[1]}"):
            gs.LogisticRegressionCV(**{name: values[comm.rank]}).fit(case.X, case.y, comm=comm)

    run_on_threads(2, fit)
