"""The estimators as members of scikit-learn's family."""

import pickle

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_wine, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import make_case

import gramstep as gs


@pytest.mark.filterwarnings("ignore:aliased columns")  # several checks have more columns than rows
@parametrize_with_checks([gs.LogisticRegression(), gs.LinearSVC(), gs.GLMRegressor(), gs.GLMRegressor("poisson")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:the best penalty", "ignore:The least populated class", "ignore:fold . trains on no")
@parametrize_with_checks([gs.LogisticRegressionCV(Cs=3, cv=3), gs.GLMRegressorCV(alphas=5, l1_ratio=0.5, cv=3)])
def test_estimator_checks_of_cross_validation(estimator, check):
    check(estimator)


def test_pipeline_grid_search_clone_and_pickle():
    X, y = load_wine(return_X_y=True)
    grid = {"logisticregression__C": [1e-4, 1], "logisticregression__solver": ["auto", gs.SGD(epochs=5)]}
    search = GridSearchCV(make_pipeline(StandardScaler(), gs.LogisticRegression()), grid, cv=3).fit(X, y)
    assert search.best_params_["logisticregression__C"] == 1
    assert search.best_score_ > 0.95
    best = search.best_estimator_
    for twin in (pickle.loads(pickle.dumps(best)), clone(best).fit(X, y)):
        assert_array_equal(twin.predict_proba(X), best.predict_proba(X))


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Inconsistent values")  # theirs, of `penalty`
@pytest.mark.parametrize(
    "parameters",
    [
        {"solver": "newton-cholesky", "penalty": None},
        {"solver": "liblinear", "penalty": "l1", "C": 0.1},
        {"solver": "liblinear", "dual": True, "intercept_scaling": 0.3, "C": 0.1},
        {"solver": "saga", "penalty": "elasticnet", "l1_ratio": 0.5, "C": 0.1},
    ],
)
def test_their_solvers_and_penalties_give_their_answers(parameters, tmp_path):
    X, y = make_classification(200, 5, n_redundant=0, weights=[0.8], flip_y=0.2, random_state=0)
    theirs = LogisticRegression(tol=1e-10, max_iter=10_000, **parameters).fit(X, y)
    gs.LogisticRegression(**parameters).fit(X, y).save(tmp_path / "m")
    ours = gs.load(tmp_path / "m")
    assert ours.get_params().items() >= parameters.items()
    assert_allclose([*ours.coef_[0], *ours.intercept_], [*theirs.coef_[0], *theirs.intercept_], atol=1e-6)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [(gs.LogisticRegression(solver="liblinear"), "two classes"), (gs.LinearSVC(multi_class="crammer_singer"), "ovr")],
)
def test_their_other_models_of_many_classes_are_refused(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(*load_wine(return_X_y=True))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"solver": "ca_sgd"}, "Did you mean 'ca-sgd'"),
        ({"precision": "bfloat16"}, "precision='bfloat16' is not one of"),
        ({"penalty": "L1"}, "Did you mean 'l1'"),
        ({"dual": "yes"}, "dual='yes' must be True or False"),
        ({"tol": -1}, r"tol=-1 must be a number in \[0, inf\)"),
        ({"max_iter": 0}, "max_iter=0"),
        ({"solver": gs.SGD(grid=(2, 2))}, "needs 4 ranks, and this fit has 1"),
        ({"class_weight": {7: 1}}, "names 7"),
    ],
)
def test_a_bad_parameter_is_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        make_case("logistic").fit(**parameters)
