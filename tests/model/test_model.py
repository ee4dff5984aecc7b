import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, cross_val_predict
from support import make_case, run

import gramstep as gs

FLAG, EXPOSURE = np.tile([[0.0], [1.0]], (6, 1)), np.repeat([1.0, 4.0, 9.0], 4)
COUNTS = EXPOSURE * (3 + 2 * FLAG[:, 0])


def test_a_loaded_model_predicts_and_saves_without_numba(tmp_path):
    frame = pd.DataFrame({"x": [0.0, 1, 2, 3], "zone": list("abab")})
    model = gs.LogisticRegression().fit(frame, [0, 1, 0, 1])
    model.save(tmp_path / "m")
    script = f"""
import sys; sys.modules["numba"] = None
import pandas as pd, gramstep as gs
model = gs.load(sys.argv[1]); model.save(sys.argv[1])
print(model.predict_proba(pd.DataFrame({frame.to_dict("list")}))[3, 1])"""
    done = run(sys.executable, "-c", script, tmp_path / "m")
    assert float(done.stdout or "nan") == model.predict_proba(frame)[3, 1], done.stderr


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sp.csr_array, sp.csc_matrix])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
def test_margins_are_summed_in_float64_from_any_layout(form, dtype):
    case = make_case("softmax", columns=40)
    model, X = case.estimator().fit(case.X, case.y), np.random.default_rng(0).normal(0, 9, (20_000, 40)).astype(dtype)
    assert_allclose(model.decision_function(form(X)), X.astype(float) @ model.coef_.T + model.intercept_, atol=1e-12)


def test_assigned_coefficients_count():
    model = gs.GLMRegressor()
    model.coef_, model.intercept_ = np.array([2.0, 1.0]), 3.0
    model.coef_[1] = 5.0
    assert model.predict([[1.0, 1.0]]) == [10.0]


@pytest.mark.parametrize("index", [-1, 11])
def test_a_damaged_sparse_matrix_is_refused(index):
    case = make_case("gaussian", sparse=True)
    model = case.estimator().fit(case.X, case.y)
    case.X.indices[5] = index
    with pytest.raises(ValueError, match="damaged sparse matrix"):
        model.predict(case.X)


@pytest.mark.parametrize(
    "use",
    [
        lambda model: model.predict(FLAG),
        lambda model: model.score(FLAG, COUNTS),
        lambda model: GridSearchCV(model, {"alpha": [0, 1]}, cv=2).fit(FLAG, COUNTS, offset=np.log(EXPOSURE)),
        lambda model: cross_val_predict(model, FLAG, COUNTS, cv=2, params={"offset": np.log(EXPOSURE)}),
    ],
    ids=["predict", "score", "search", "cross_val_predict"],
)
def test_leaving_out_the_offset_warns(use):
    model = gs.GLMRegressor("poisson").fit(FLAG, COUNTS, offset=np.log(EXPOSURE))
    with pytest.warns(UserWarning, match="fitted with an offset, and is used here without one"):
        use(model)
    assert_allclose(model.predict(FLAG[:2], offset=0), [3, 5])


@pytest.mark.parametrize("kind", [gs.LogisticRegression, gs.LinearSVC, gs.GLMRegressor])
@pytest.mark.parametrize(("weight", "cause"), [(-1, "negative"), (np.nan, "finite"), (0, "no rows with any weight")])
def test_score_checks_weights(kind, weight, cause):
    model = kind().fit(FLAG, FLAG[:, 0])
    with pytest.raises(ValueError, match=cause):
        model.score(FLAG, FLAG[:, 0], np.append(weight, np.full(11, bool(weight))))


def test_a_warm_start_follows_names():
    first = pd.DataFrame({"x": [0.0, 1, 3, 1, 2, 5], "zone": list("aabbcc")})
    model = gs.GLMRegressor(alpha=0.1, warm_start=True).fit(first, [1, 2, 4, 3, 9, 9])
    x, _, b, c = model.coef_
    model.set_params(solver=gs.SGD(learning_rate=1e-14, epochs=1))
    model.fit(pd.DataFrame({"zone": list("bbcdde"), "x": first.x}), np.arange(6.0))
    assert_allclose(model.coef_, [b, c, 0, 0, x], atol=1e-9)
