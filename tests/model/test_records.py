import datetime
import decimal
import gc
import pickle
import threading
import tracemalloc
import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import gramstep as gs
from gramstep.model import records

rng, ROWS = np.random.default_rng(0), 120
DAYS = [datetime.date(2024, 1, day) for day in (1, 2, 3)]
FRAME = pd.DataFrame(
    {
        "x": rng.uniform(0.5, 4, ROWS),
        "zone": rng.choice(np.array(["a", "é", "b c", "2.5", None], object), ROWS),
        "age": rng.integers(18, 70, ROWS),
        "code": pd.Categorical(rng.choice([1, 7, 10], ROWS)),
        "flag": rng.random(ROWS) < 0.5,
        "day": rng.choice(np.array(DAYS, object), ROWS),
        "gap": np.where(rng.random(ROWS) < 0.2, np.nan, rng.normal(size=ROWS)),
    }
)
WHOLE, Y = FRAME.drop(columns="gap"), rng.integers(0, 3, ROWS)
ODD = [
    *(None, np.nan, pd.NA, np.inf, True, False, np.True_, 0, -0.0, 7, 7.0, 2.5, -1, 500, 2**63 + 1, 1e300),
    *(np.int8(7), np.uint64(10), np.float32(2.5), np.float32(0.1), np.float64(7), decimal.Decimal("2.50")),
    *("", " ", "new", " a", "a\n", "e\u0301", "7", "7.0", "07", "2.50", "-0.0", "1e1", "1.2.3", "x.y", "nan", "NA"),
    *("true", "True", "yes", np.str_("a"), "2024-01-02", DAYS[0], datetime.date(1999, 1, 1), b"a"),
]
FORMULAS = [
    "zone * code + log(x) + I(x ** 2) + I(sqrt(x) ** 1.7) + C(flag) + day + offset(log(age)) + offset(x / 9)",
    "bs(age, df=4):C(flag) + zone:cr(x, df=3) + poly(x, 2):steps(age, [30, 50]) + x:age:code",
    "cut(gap, [-9, 0, 9]) + isna(gap) + bs(gap, df=3):zone + gap + I(zone == 'a') + I(x > 2):isna(zone) + C(age // 20)",
    "bs(x, df=4) + clip(age, 20, 60) + log1p(x)",
    "zone:C(age) + x",
]


def with_roles(model):
    """As `gramstep train --exposure --offset` leaves it."""
    model._schema, model._had_offset = replace(model._schema, exposure="x", offset="gap"), True
    return model


MODELS = {
    "numbers": lambda: gs.GLMRegressor().fit(FRAME[["x", "age", "flag"]], Y),
    "reference levels": lambda: gs.GLMRegressor("poisson").fit(WHOLE, Y),
    "imputed softmax": lambda: gs.LogisticRegression(impute=True).fit(FRAME, Y),
    "hashed": lambda: gs.LogisticRegression(hash_bits=3).fit(WHOLE, Y > 0),
    "several targets": lambda: gs.Ridge().fit(WHOLE, np.column_stack([Y, FRAME.x])),
    "no coefficient": lambda: gs.GLMRegressor().fit(FRAME[["zone"]].assign(zone="a"), Y),
    "given offset": lambda: gs.GLMRegressor("poisson", alpha=1).fit(WHOLE, Y, offset=np.log(FRAME.x)),
    "roles": lambda: with_roles(gs.GLMRegressor("poisson", alpha=1).fit(FRAME[["zone", "age"]], Y)),
    **{text: lambda text=text: gs.GLMRegressor(alpha=1, formula=text).fit(FRAME, Y) for text in FORMULAS},
    **{
        f"hashed {text}": lambda text=text: gs.GLMRegressor(alpha=1, formula=text, hash_bits=16).fit(FRAME, Y)
        for text in FORMULAS[:3]
    },
}


def outcome(model, X, offset):
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        try:
            answer = getattr(model, "predict_proba", model.predict)(X, offset=offset).tolist()
        except ValueError as error:
            answer = str(error)
    return repr(answer), [str(each.message) for each in heard]


@pytest.mark.parametrize("name", MODELS)
def test_a_dict_gets_the_answer_warnings_and_error_of_a_frame(name):
    model, rng = MODELS[name](), np.random.default_rng(len(name))
    model.coef_ = rng.normal(0, 0.01, model.coef_.shape)
    for trial, cell in enumerate(ODD * 2):
        record = {name: FRAME[name].iloc[rng.integers(ROWS)] for name in FRAME} | {"note": object()}
        if trial % 10 == 9:
            del record[rng.choice(FRAME.columns)]
        elif trial % 10:
            record[rng.choice(model.feature_names_in_)] = cell
        offset = [None, None, None, 0, 0.25, [0.5], np.ones(2)][rng.integers(7)]
        assert outcome(model, record, offset) == outcome(model, pd.DataFrame([record]), offset), (record, offset)


@pytest.mark.filterwarnings("ignore:.*(unseen|without one)")
@pytest.mark.parametrize("name", MODELS)
def test_ordinary_dicts_make_no_table_and_a_long_list_agrees(name, monkeypatch):
    model, frame = MODELS[name](), FRAME.dropna(subset="gap") if name == "roles" else FRAME
    rows, offset = frame.to_dict("records") * 2, 0 if name == "given offset" else None
    expected = np.concatenate([getattr(model, "predict_proba", model.predict)(frame, offset=offset)] * 2)
    assert_allclose(getattr(model, "predict_proba", model.predict)(rows, offset=offset), expected, rtol=1e-13)
    assert len(model.predict([], offset=offset)) == 0
    monkeypatch.setattr("gramstep.data.encoding.frames._as_table", None)
    assert_allclose(getattr(model, "predict_proba", model.predict)(rows[:60], offset=offset), expected[:60], rtol=1e-13)


@pytest.mark.parametrize("copies", [1, 50])
def test_each_dict_of_a_list_counts_as_it_would_alone(copies):
    model = gs.GLMRegressor(alpha=1, impute=True).fit(FRAME[["x", "code"]], Y)
    rows = [{"x": 1, "code": 7}, {"x": "2.5", "code": "10"}, {"x": None, "code": 1.0}, {"x": True, "code": np.int8(7)}]
    alone = np.concatenate([model.predict(row) for row in rows] * copies)
    assert_allclose(model.predict(rows * copies), alone, rtol=1e-14)
    assert_allclose(model.predict([*rows * copies, {"code": 1}])[-1], alone[2])
    with pytest.warns(UserWarning, match=rf"1 unseen level\(s\) in {2 * copies} row") as heard:
        model.predict([{"x": 1, "code": "new"}] * 2 * copies)
    assert len(heard) == 1


def test_what_is_no_record_is_refused_by_name():
    model, row = gs.GLMRegressor(alpha=1).fit(FRAME[["x", "zone"]], Y), defaultdict(float, zone="a")
    with pytest.raises(ValueError, match="no column 'x'"):
        model.predict(row)
    assert list(row) == ["zone"]
    with pytest.raises(ValueError, match="holds a list, but a dict is one row"):
        model.predict({"x": [1.0], "zone": ["a"]})
    with pytest.raises(ValueError, match="row 1 is a list"):
        model.predict([{"x": 1.0, "zone": "a"}, [1.0, "a"]])
    with pytest.raises(ValueError, match="fitted without column names"):
        gs.GLMRegressor().fit([[0], [1]], [0, 1]).predict({"x": 1})
    assert gs.GLMRegressor().fit([[0], [1]], [0, 2]).predict(sp.dok_array([[3.0]])) == pytest.approx([6])


def test_scores_and_residuals_take_dicts():
    frame = WHOLE.assign(y=Y)
    model, rows = gs.GLMRegressor("poisson", formula="y ~ zone + offset(log(x))").fit(frame), frame.to_dict("records")
    assert model.score(rows) == pytest.approx(model.score(frame))
    assert_allclose(model.residuals(rows), model.residuals(frame))


@pytest.mark.parametrize("outputs", [2, 3])
@pytest.mark.parametrize("entries", [0, 5, 200])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
def test_one_row_gets_the_bits_that_it_gets_among_many(outputs, entries, dtype):
    model = gs.LogisticRegression().fit(np.eye(outputs), np.arange(outputs))
    model.coef_, X = rng.normal(size=(len(model.coef_), 4000)), np.zeros((3, 4000), dtype)
    X[:, :entries] = rng.normal(0, 9, (3, entries))
    expected = np.squeeze(X.astype(float) @ model.coef_.T + model.intercept_)
    for rows in (X, sp.csr_array(X)):
        assert_allclose(together := model.decision_function(rows), expected, atol=1e-11)
        assert_array_equal(model.decision_function(rows[1:2]), together[1:2])


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_one_bad_row_is_refused(form):
    model = gs.GLMRegressor(alpha=1).fit(np.eye(3), [1, 2, 3])
    model.coef_[1] = 0
    with pytest.raises(ValueError, match="row 0, column 1: infinity"):
        model.predict(form([[0, np.inf, 1]]))
    with pytest.raises(ValueError, match="offset, row 0: NaN"):
        model.predict(form([[0, 1, 1]]), offset=np.nan)
    with pytest.raises(ValueError, match="damaged sparse matrix"):
        model.predict(sp.csr_array(([1.0], [-1], [0, 1]), (1, 3)))


@pytest.mark.parametrize(("classes", "dtype"), [(2, np.float64), (3, np.float32)])
def test_a_wide_model_is_not_copied(classes, dtype):
    model = gs.LogisticRegression(hash_bits=4).fit(WHOLE, Y % classes)
    model._schema, row = replace(model._schema, hash_bits=22), WHOLE.iloc[0].to_dict()
    model.coef_ = np.zeros((len(model.coef_), model._schema.width), dtype, "F")
    model.predict_proba(row), model.predict_proba(WHOLE)
    tracemalloc.start()
    model.predict_proba(row), model.predict_proba(WHOLE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.coef_.nbytes / 50


def test_changes_to_the_estimator_count_at_once():
    model, row = gs.GLMRegressor("poisson", formula="x + zone").fit(FRAME, Y), {"x": 2.0, "zone": "a"}
    model.predict(row)
    model.coef_, model.intercept_ = np.zeros_like(model.coef_), 1.0
    assert model.predict(row) == [np.e]
    model.coef_[0] = 3
    assert model.set_params(family="gaussian").predict(row) == [7.0]
    assert model.set_params(formula="x - 1").fit(FRAME, 5 * FRAME.x).predict(row) == pytest.approx([10])


def test_predicting_leaves_nothing_behind():
    model, row = gs.GLMRegressor(alpha=1, formula=FORMULAS[1]).fit(FRAME, Y), FRAME.iloc[0].to_dict()
    answer, key = model.predict(row), id(model._schema)
    assert pickle.loads(pickle.dumps(model)).predict(row) == answer
    assert not hasattr(clone(model), "coef_")
    assert key in records._encoders
    del model
    gc.collect()
    assert key not in records._encoders


def test_many_threads_get_their_own_answers_and_warnings():
    model = gs.GLMRegressor(alpha=1, formula=FORMULAS[1], n_jobs=2).fit(FRAME, Y)
    rows, start, large = FRAME.to_dict("records"), threading.Barrier(6), pd.concat([FRAME] * 150)
    expected = model.predict(FRAME)

    def serve(thread):
        start.wait()
        model.predict(rows[0] | {"zone": f"thread {thread}"})
        order = np.random.default_rng(thread).permutation(ROWS)
        assert_allclose([model.predict(rows[at])[0] for at in order], expected[order], rtol=1e-13)
        assert_allclose(model.predict(large)[-ROWS:], expected, rtol=1e-13)

    with pytest.warns(UserWarning, match="unseen") as heard, ThreadPoolExecutor(6) as pool:
        list(pool.map(serve, range(6)))
    assert sorted(str(each.message)[-2] for each in heard) == list("012345")
