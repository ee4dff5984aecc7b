"""onnxruntime gives what `predict` gives."""

import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from export_support import (
    FORMULAS,
    counts,
    formula_model,
    later_policies,
    policies,
    quietly,
    scrambled,
    several_targets,
    with_margins,
)
from glm_support import PAIRS
from numpy.testing import assert_allclose, assert_array_equal

import gramstep as gs


@pytest.fixture
def exported(tmp_path):
    def exported(model):
        model.export(path := tmp_path / "model.onnx")
        onnx.checker.check_model(path, full_check=True)
        assert {node.domain for node in onnx.load(path).graph.node} <= {"", "ai.onnx.ml"}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        return onnxruntime.InferenceSession(path, options)

    return exported


def run(session, columns):
    kinds = {"tensor(string)": object, "tensor(double)": float}
    return session.run(
        None, {each.name: np.asarray(columns[each.name], kinds[each.type]) for each in session.get_inputs()}
    )


def assert_same(session, model, frame):
    assert_allclose(run(session, frame)[0], quietly(model.predict, frame), rtol=1e-12, strict=True)


@pytest.mark.parametrize("name", FORMULAS)
def test_every_term_of_a_formula(exported, name):
    model = formula_model(name)
    session = exported(model)
    assert [each.name for each in session.get_inputs()] == list(model.feature_names_in_)
    assert_same(session, model, later_policies())
    assert run(session, policies()[:0])[0].shape == (0,)


@pytest.mark.parametrize("name", ["crossed categories", "crossed numbers", "missing numbers"])
def test_a_penalised_formula_that_imputes(exported, name):
    model = formula_model(name, alpha=0.1, impute=True)
    assert_same(exported(model), model, later_policies())


@pytest.mark.parametrize("alpha", [0, 0.1])
def test_a_frame_with_no_formula(exported, alpha):
    kinds = {"power": "category", "share": "category", "garage": "category"}
    model = gs.GLMRegressor("poisson", alpha=alpha, impute=True)
    scrambled(model.fit(policies().astype(kinds), counts()))
    session = exported(model)
    assert [each.name for each in session.get_inputs()] == list(policies())
    assert_same(session, model, later_policies())


def test_a_level_is_known_however_it_is_spelled(exported):
    frame = pd.DataFrame({"city": ["Zürich", "New York", None, "7"], "size": np.float32([0.1, 2, 0.1, np.nan])})
    model = scrambled(gs.GLMRegressor(formula="city + C(size)", alpha=1).fit(frame, [1, 2, 3, 4]))
    session = exported(model)
    assert_same(session, model, frame.assign(city=["Zu\u0308rich", "  New York ", " ", "7.0"]))
    assert_same(session, model, frame.assign(city=""))


@pytest.mark.parametrize("levels", [["2.50", "3.1", "1e+05"], ["1.1", "1.10", "2.5"]], ids=str)
def test_zeros_after_a_number_count_only_where_training_told_them_apart(exported, levels):
    model = scrambled(gs.GLMRegressor(alpha=1).fit(pd.DataFrame({"size": levels}), [1, 2, 3]))
    session = exported(model)
    assert_same(session, model, pd.DataFrame({"size": ["2.5", "2.50", "3.100", "1.1", "1.10", "100000"]}))
    assert_same(session, model, pd.DataFrame({"size": [2.5, 3.1, 1.1, 1e5]}))


def test_several_targets(exported):
    model, frame = several_targets()
    assert_same(exported(model), model, frame)


@pytest.mark.parametrize("kind", [gs.LinearRegression, gs.Ridge])
def test_a_y_of_one_column_gives_the_shape_that_predict_does(exported, kind):
    frame = pd.DataFrame({"x": [0.0, 1, 3]})
    assert_same(exported(model := kind().fit(frame, [[1], [2], [6]])), model, frame)


@pytest.mark.parametrize(("name", "link"), PAIRS)
def test_every_family_and_link_far_into_the_tails(exported, name, link):
    model, X = with_margins(name, link), np.append(np.linspace(-36, 36, 400), [1e-9, 1, -700, 700])[:, None]
    assert_allclose(run(exported(model), {"X": X})[0], quietly(model.predict, X), rtol=1e-12, atol=1e-305)


@pytest.mark.parametrize("kind", [gs.LogisticRegression, gs.LinearSVC])
@pytest.mark.parametrize("labels", [[False, True], [-1, 7], [2.0, 3.0, 5.0], ["é", "b", "a", "c"]], ids=str)
def test_classifiers(exported, kind, labels):
    frame = policies()[["zone", "engine size"]]
    y = np.array(labels)[(frame["engine size"].rank() * len(labels) / 201).astype(int)]
    model = kind().fit(frame, y)
    session = exported(model)
    outputs = dict(zip([each.name for each in session.get_outputs()], run(session, frame), strict=True))
    assert next(iter(outputs)) == "label"
    assert outputs["label"].tolist() == model.predict(frame).tolist()
    assert outputs["label"].dtype == (object if y.dtype.kind == "U" else y.dtype)
    assert set(outputs["label"]) == set(labels)
    assert_allclose(outputs["margins"], model.decision_function(frame), atol=1e-13)
    if kind is gs.LinearSVC:
        assert "probabilities" not in outputs
    else:
        assert_allclose(outputs["probabilities"], model.predict_proba(frame), rtol=1e-12)


def test_an_array_with_missing_numbers_and_an_offset(exported):
    X, offset = policies()[["income", "share"]].to_numpy(), np.log(policies().years)
    model = gs.GLMRegressor("poisson", impute=True).fit(X, counts(), offset=offset)
    assert_allclose(run(exported(model), {"X": X, "offset": offset})[0], model.predict(X, offset=offset), rtol=1e-12)


def test_softmax_with_an_offset_for_each_class(exported):
    X, offset = policies()[["share"]].to_numpy(), np.random.default_rng(0).normal(size=(200, 3))
    model = gs.LogisticRegression().fit(X, counts() % 3, offset=offset)
    found = run(exported(model), {"X": X, "offset": offset})[1]
    assert_allclose(found, model.predict_proba(X, offset=offset), rtol=1e-12)


def test_columns_keep_names_that_the_graph_would_use(exported):
    frame = policies()[["age", "share", "years", "density"]]
    frame.columns = ["offset", "prediction", "Unsqueeze_2", "constant_1"]
    model = gs.GLMRegressor().fit(frame, counts(), offset=frame.prediction)
    found = run(exported(model), frame.assign(offset_=1.5))[0]
    assert_allclose(found, model.predict(frame, offset=1.5), rtol=1e-12)


@pytest.mark.parametrize(
    ("term", "bad"),
    [
        ("x", np.nan),
        ("steps(x, [2])", np.nan),
        ("cut(x, [2])", np.nan),
        ("I(x > 2)", np.nan),
        ("clip(x, 1, 3)", np.inf),
        ("bs(log(x), df=3)", 0.0),
        ("isna(x) + sqrt(x)", -1.0),
        ("I(1 / x > 0.4)", 0.0),
    ],
)
def test_a_row_that_predict_refuses_is_nan(exported, term, bad):
    model = quietly(gs.GLMRegressor(formula=term, alpha=1).fit, pd.DataFrame({"x": [1.0, 2, 3, 4]}), [1, 3, 2, 5])
    with pytest.raises(ValueError, match="row 1"):
        model.predict(pd.DataFrame({"x": [1, bad]}))
    assert_array_equal(np.isnan(run(exported(model), {"x": [1, bad]})[0]), [False, True])


@pytest.mark.parametrize("y", [[0, 0, 1], [0, 1, 2]])
def test_a_classifier_gives_no_label_to_a_row_that_predict_refuses(exported, y):
    session = exported(gs.LogisticRegression().fit([[0], [1], [2]], y))
    with pytest.raises(Exception, match="a number is missing"):
        run(session, {"X": [[0], [np.nan]]})


@pytest.mark.parametrize(
    ("formula", "reason"), [("1", "reads no column"), ("C(x) + log(x)", "column 'x', which is both a number and")]
)
def test_refusals(tmp_path, formula, reason):
    model = gs.GLMRegressor(formula=formula, alpha=1).fit(pd.DataFrame({"x": ["7", "07", "8"]}), [1, 2, 3])
    with pytest.raises(ValueError, match=reason):
        model.export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r'pip install .*"onnx>='):
        with_margins("gaussian", None).export(tmp_path / "model.onnx")
