"""The estimators as members of scikit-learn's family."""

import pickle

import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_wine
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


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"solver": "ca_sgd"}, "Did you mean 'ca-sgd'"),
        ({"precision": "bfloat16"}, "precision='bfloat16' is not one of"),
        ({"tol": -1}, r"tol=-1 must be a number in \[0, inf\)"),
        ({"max_iter": 0}, "max_iter=0"),
        ({"solver": gs.SGD(grid=(2, 2))}, "needs 4 ranks, and this fit has 1"),
        ({"class_weight": {7: 1}}, "names 7"),
    ],
)
def test_a_bad_parameter_is_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        make_case("logistic").fit(**parameters)
