"""LIBLINEAR's own `predict` gives what ours gives."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from liblinear import liblinearutil
from numpy.testing import assert_allclose

import gramstep as gs

X = np.random.default_rng(0).normal(size=(60, 3))
SCORES = X @ [1.0, -2.0, 0.5] + 1


def labelled(labels):
    return np.array(labels)[np.argsort(np.argsort(SCORES)) * len(labels) // len(X)]


@pytest.fixture
def predicted(tmp_path):
    def predicted(model, flags=""):
        model.export(tmp_path / "model", "liblinear")
        theirs = liblinearutil.load_model(str(tmp_path / "model"))
        labels, _, values = liblinearutil.predict([], sp.csr_matrix(X), theirs, f"-q {flags}")
        return labels, np.array(values), theirs

    return predicted


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("labels", [[-1, 1], [7, 3], [False, True], [0.0, 1.0]], ids=str)
def test_logistic_labels_and_probabilities(predicted, labels, intercept):
    model = gs.LogisticRegression(fit_intercept=intercept).fit(X, labelled(labels))
    found, chances, theirs = predicted(model, "-b 1")
    assert found == model.predict(X).tolist()
    assert_allclose(chances[:, np.argsort(theirs.get_labels())], model.predict_proba(X), rtol=1e-11)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("labels", [[2, 1], [5, -2, 9]], ids=str)
def test_support_vector_machines(predicted, loss, labels):
    model = gs.LinearSVC(loss=loss, intercept_scaling=3).fit(X, labelled(labels))
    found, margins, theirs = predicted(model)
    assert found == model.predict(X).tolist()
    assert_allclose(margins.squeeze(), model.decision_function(X), atol=1e-13)
    assert not theirs.is_probability_model()


def test_softmax_gives_labels_and_never_wrong_probabilities(predicted):
    model = gs.LogisticRegression().fit(X, labelled([5, -2, 9]))
    with pytest.warns(UserWarning, match="no softmax"):
        found, margins, theirs = predicted(model)
    assert found == model.predict(X).tolist()
    assert_allclose(margins, model.decision_function(X), atol=1e-13)
    assert not theirs.is_probability_model()


def test_a_regression_on_a_frame_of_numbers(predicted):
    frame = pd.DataFrame(X, columns=["c", "a", "b"])
    model = gs.GLMRegressor(alpha=0.1).fit(frame, SCORES)
    assert_allclose(predicted(model)[0], model.predict(frame), atol=1e-13)


@pytest.mark.parametrize(
    ("model", "more", "named"),
    [
        (gs.GLMRegressor("poisson"), {}, "poisson family under the log link"),
        (gs.GLMRegressor("gamma", link="identity"), {}, "gamma family under the identity link"),
        (gs.GLMRegressor(formula="log(x)"), {}, "a formula"),
        (gs.GLMRegressor(impute=True), {}, r"imputing \(impute=True\)"),
        (gs.GLMRegressor(), {"offset": [0, 1, 0, 1]}, "an offset"),
        (gs.GLMRegressor(), {"X": pd.DataFrame({"zone": list("abab")})}, "the categories 'zone'"),
        (gs.Ridge(), {"y": np.eye(4)}, "several targets"),
        (gs.LinearSVC(), {"y": list("abab")}, "labels other than 32-bit integers, such as 'a'"),
        (gs.LinearSVC(), {"y": [0, 2**31] * 2}, "such as 2147483648"),
    ],
)
def test_what_it_cannot_express_is_refused_by_name(tmp_path, model, more, named):
    model.fit(**{"X": pd.DataFrame({"x": [1, 2, 3, 4]}), "y": [1, 3, 2, 4]} | more)
    with pytest.raises(ValueError, match=f'liblinear format cannot express.*{named}.*format="onnx"'):
        model.export(tmp_path / "model.liblinear")
    assert not list(tmp_path.iterdir())
