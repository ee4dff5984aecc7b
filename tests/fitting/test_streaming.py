"""`partial_fit` against `fit` on all rows, which the other tests hold to independent answers."""

import copy
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from glm_support import counts_or_amounts
from support import SMOOTH, clicks, coefficients, make_case

import gramstep as gs
from gramstep.comm.threads import run_on_threads


def streamed(case, chunks, order=None, model=None, **parameters):
    model = model or case.estimator(**parameters)
    classes = {} if isinstance(model, gs.GLMRegressor) else {"classes": np.unique(case.y)}
    for rows in np.array_split(np.arange(len(case.y)) if order is None else order, chunks):
        model.partial_fit(case.X[rows], case.y[rows], case.weight[rows], offset=case.offset[rows], **classes)
    return model


def excess(case, model):
    return case.objective(coefficients(model)) / case.objective(coefficients(case.fit())) - 1


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
@pytest.mark.parametrize("loss", SMOOTH)
def test_a_stream_ends_near_the_optimum_of_all_rows(loss, l1_ratio):
    case = make_case(loss, 3000, 6, alpha=0.005, l1_ratio=l1_ratio)
    model = streamed(case, 10)
    assert excess(case, model) < 3e-4
    assert excess(case, case.fit(slice(2700, None))) > 3e-3
    assert model.result_.gap is None


@pytest.mark.parametrize("sparse", [False, True])
def test_least_squares_is_exact_in_any_order_and_from_single_rows(sparse):
    case = make_case("gaussian", 40, 5, sparse=sparse, alpha=0.0)
    X, root = np.column_stack([sp.csr_array(case.X).toarray(), np.ones(40)]), np.sqrt(case.weight)
    exact = np.linalg.lstsq(X * root[:, None], (case.y - case.offset) * root)[0]
    np.testing.assert_allclose(coefficients(streamed(case, 40, np.argsort(case.y)))[0], exact, atol=1e-9)


@pytest.mark.parametrize("slope", [0, 2])
@pytest.mark.parametrize("intercept", [0, 0.1])
def test_a_perfect_fit_converges(slope, intercept):
    X, model = np.random.default_rng(0).normal(size=(12, 3)), gs.GLMRegressor()
    for row in X:
        model.partial_fit([row], [slope * row[0] + intercept])
    np.testing.assert_allclose(coefficients(model)[0], [slope, 0, 0, intercept], atol=1e-9)


def test_least_squares_keeps_its_digits_far_from_zero():
    year = 2000 + np.arange(30.0)[:, None] / 10
    model = gs.GLMRegressor()
    for rows in np.split(np.arange(30), 6):
        model.partial_fit(1e6 + year[rows], 3 * year[rows, 0] + 1)
    np.testing.assert_allclose([model.coef_[0], model.intercept_], [3, 1 - 3e6], rtol=1e-8)


def test_forgetting_is_a_weight_on_the_earlier_rows():
    case, model = make_case("gaussian", 90, 4, l1_ratio=0.5), None
    model = case.estimator()
    for rows in np.split(np.arange(90), 3):
        model.partial_fit(case.X[rows], case.y[rows], case.weight[rows], offset=case.offset[rows], forget=0.5)
    decayed = replace(case, weight=case.weight * np.repeat([0.25, 0.5, 1], 30))
    np.testing.assert_allclose(coefficients(model), coefficients(decayed.fit(tol=1e-14)), atol=1e-7)
    model.partial_fit(case.X[:30], case.y[:30], case.weight[:30], offset=case.offset[:30], forget=0)
    np.testing.assert_allclose(coefficients(model), coefficients(case.fit(slice(30), tol=1e-14)), atol=1e-4)


@pytest.mark.parametrize(
    ("family", "link"),
    [("binomial", "probit"), ("poisson", "identity"), ("gamma", "inverse"), ("inverse-gaussian", "log")],
)
def test_other_links_and_bounds(family, link):
    X, y, weight, offset = counts_or_amounts(family, link, 2000)
    model = gs.GLMRegressor(family, link=link, bounds=[(None, None), (0, 0.01), (None, None)])
    whole = copy.copy(model).fit(X, y, weight, offset=offset)
    for rows in np.split(np.arange(2000), 5):
        model.partial_fit(X[rows], y[rows], weight[rows], offset=offset[rows])
    assert model.coef_[1] == whole.coef_[1]
    np.testing.assert_allclose(model.predict(X, offset=offset), whole.predict(X, offset=offset), rtol=0.02)


def test_theta_is_that_of_all_rows():
    X, y, _, _ = counts_or_amounts("negative-binomial", "log", 4000)
    model = gs.GLMRegressor("negative-binomial")
    for rows in np.split(np.arange(4000), 8):
        model.partial_fit(X[rows], y[rows])
    assert model.theta_ == pytest.approx(gs.GLMRegressor("negative-binomial").fit(X, y).theta_, rel=0.03)


def test_three_classes_against_the_rest():
    case = make_case("softmax", 1500, 4, plain=True)
    model = gs.LinearSVC()
    for rows in np.split(np.arange(1500), 5):
        model.partial_fit(case.X[rows], case.y[rows])
    np.testing.assert_allclose(model.coef_, gs.LinearSVC().fit(case.X, case.y).coef_, atol=0.01)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("after_fit", [False, True])
def test_wide_rows_keep_a_diagonal(l1_ratio, after_fit):
    both = replace(clicks("logistic", 24_000), l1_ratio=l1_ratio)
    case, test = (
        replace(both, X=both.X[at], y=both.y[at], weight=both.weight[at], offset=both.offset[at], alpha=3e-4)
        for at in (slice(16_000), slice(16_000, None))
    )
    first = case.estimator().fit(case.X[:8000], case.y[:8000], case.weight[:8000], offset=case.offset[:8000])
    half = replace(test, alpha=0).objective(coefficients(first))
    model = streamed(case, 4, np.arange(8000, 16_000), first) if after_fit else streamed(case, 8)
    loss, whole = (replace(test, alpha=0).objective(coefficients(each)) for each in (model, case.fit()))
    assert loss - whole < 0.25 * (half - whole)


@pytest.mark.parametrize("loss", ["logistic", "softmax", "poisson"])
def test_first_chunks_with_one_target_are_not_lost(loss):
    case = make_case(loss, 2000, 4, alpha=1e-3)
    zeros = np.flatnonzero(case.y == 0)[:100]
    model = streamed(case, 2, zeros)
    assert np.isfinite(coefficients(model)).all()
    rest = np.setdiff1d(np.arange(2000), zeros)
    assert excess(case, streamed(case, 5, rest, model)) < excess(case, case.fit(rest))


def test_a_chunk_with_no_rows_or_no_weight_changes_nothing():
    case = make_case("logistic", 100, 3, plain=True)
    model = gs.LogisticRegression().partial_fit(case.X[:0], case.y[:0], classes=[0, 1])
    assert not hasattr(model, "coef_")
    before = coefficients(model.partial_fit(case.X[case.y == 1], case.y[case.y == 1]).partial_fit(case.X, case.y))
    model.partial_fit(case.X[:0], case.y[:0]).partial_fit(case.X, case.y, np.zeros(100))
    np.testing.assert_array_equal(coefficients(model), before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": [[np.nan, 0, 0], [1, 1, 1]]}, "row 0"),
        ({"X": [[0, 0], [1, 1]]}, "expecting 3 features"),
        ({"y": [0, 7]}, "label 7"),
        ({"y": [0]}, "inconsistent|rows"),
        ({"sample_weight": [1, -1]}, "negative"),
        ({"classes": [0, 1, 2]}, "not the same"),
        ({"forget": 2}, "forget"),
    ],
)
def test_a_bad_chunk_leaves_the_model_as_it_was(change, message):
    model = streamed(make_case("logistic", 60, 3, plain=True), 1)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(**{"X": np.eye(2, 3), "y": [0, 1], "offset": 0, "forget": 0.5} | change)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (gs.LinearSVC(loss="hinge"), "smooth loss"),
        (gs.LogisticRegression(solver="sgd"), "own solver"),
        (gs.LogisticRegression(class_weight="balanced"), "as a dict"),
    ],
)
def test_what_cannot_stream_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.partial_fit([[0], [1]], [0, 1])


def test_the_family_cannot_change_but_the_penalty_can():
    case = make_case("gaussian", 60, 3, plain=True)
    model = gs.GLMRegressor().partial_fit(case.X[:30], case.y[:30])
    model.set_params(alpha=case.alpha).partial_fit(case.X[30:], case.y[30:])
    np.testing.assert_allclose(coefficients(model), coefficients(case.fit()), atol=1e-9)
    with pytest.raises(ValueError, match="fit again"):
        model.set_params(family="poisson").partial_fit(case.X, np.ones(60))


@pytest.mark.parametrize(
    "settings", [{}, {"alpha": 0.1}, {"formula": "y ~ zone * kind + x:zone"}, {"reference": {"zone": "m"}}]
)
@pytest.mark.filterwarnings("ignore:formula.*explains nothing")
def test_new_levels_get_the_coefficients_of_a_whole_fit(settings):
    rng = np.random.default_rng(0)
    zone = np.concatenate([rng.choice(["b", "m"], 60), rng.choice(["b", "c", "m", "z"], 120)])
    frame = pd.DataFrame({"zone": zone, "kind": ["p"] * 60 + ["p", "q", "r"] * 40, "x": rng.normal(size=180)})
    y = rng.normal(size=180) + (zone == "c")
    frame = frame.assign(y=y) if "formula" in settings else frame
    model, whole = gs.GLMRegressor(**settings), gs.GLMRegressor(**settings).fit(frame, y)
    for rows in np.split(np.arange(180), 3):
        model.partial_fit(frame.iloc[rows], y[rows])
    assert list(model.coef_names_) == list(whole.coef_names_)
    np.testing.assert_allclose(coefficients(model), coefficients(whole), atol=1e-7)


@pytest.mark.parametrize("case", [make_case("softmax", 300, 3), clicks("logistic", 600)], ids=["whole", "diagonal"])
def test_a_loaded_model_goes_on_with_the_same_bits(case, tmp_path):
    model = streamed(case, 2, np.arange(200))
    model.save(tmp_path / "model")
    loaded, later = gs.load(tmp_path / "model"), np.arange(200, 300)
    np.testing.assert_array_equal(*(coefficients(streamed(case, 1, later, each)) for each in (model, loaded)))


@pytest.mark.parametrize("case", [make_case("poisson", 600, 3), clicks("logistic", 600)], ids=["whole", "diagonal"])
def test_ranks_share_a_chunk(case):
    def learn(comm):
        model = case.estimator()
        for chunk in np.split(np.arange(600), 3):
            rows = [chunk[:0], chunk[:70], chunk[70:]][comm.rank]
            model.partial_fit(case.X[rows], case.y[rows], case.weight[rows], offset=case.offset[rows], comm=comm)
        return coefficients(model)

    first, *others = run_on_threads(3, learn)
    np.testing.assert_array_equal(others, [first, first])
    assert case.objective(first) == pytest.approx(case.objective(coefficients(streamed(case, 3))), rel=1e-3)


def test_a_stored_stream_goes_on():
    """It has learned the rows (0, 1), (1, 3) and (2, 2)."""
    model = gs.load(Path(__file__).parents[1] / "files" / "model-1-stream.safetensors").partial_fit([[3]], [6])
    np.testing.assert_allclose(coefficients(model), [[1.4, 0.9]])


def test_a_model_of_the_first_release_says_that_it_cannot():
    model = gs.load(Path(__file__).parents[1] / "files" / "model-1.safetensors")
    with pytest.raises(ValueError, match="no record of its training rows"):
        model.partial_fit(pd.DataFrame({"zone": ["n"], "age": [30]}), [1])


def test_dicts_bring_new_levels_as_a_frame_does():
    model = gs.GLMRegressor(formula="y ~ zone").partial_fit(pd.DataFrame({"zone": ["a", "b"], "y": [1, 3]}))
    model.partial_fit([{"zone": "c", "y": 4}, {"zone": "a", "y": 2}]).partial_fit({"zone": "c", "y": 8})
    np.testing.assert_allclose(model.predict([{"zone": zone} for zone in "abc"]), [1.5, 3, 6])


def test_a_chunk_must_have_the_offset_of_the_earlier_rows():
    model = gs.GLMRegressor("poisson").partial_fit([[0], [1]], [1, 3], offset=np.log([0.5, 0.1]))
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.partial_fit([[0], [1]], [1, 3])


def test_a_chunk_that_lacks_the_weights_is_noted():
    frame = pd.DataFrame({"x": [0, 1, 2], "y": [1, 3, 4]})
    model = gs.GLMRegressor(formula="y ~ x").partial_fit(frame, sample_weight=[9, 8, 7])
    with pytest.warns(UserWarning, match="fitted with weights"):
        model.partial_fit(frame)


@pytest.mark.parametrize("change", [{"hash_bits": 5}, {"impute": True}])
def test_the_encoding_cannot_change(change):
    frame = pd.DataFrame({"site": ["a", "b"]})
    model = gs.LogisticRegression(hash_bits=3).partial_fit(frame, [0, 1])
    with pytest.raises(ValueError, match="fit again"):
        model.set_params(**change).partial_fit(frame, [0, 1])


@pytest.mark.parametrize(("C", "size", "seed"), [(np.inf, 3, 1), (1, 3, 3)])
def test_first_chunks_may_be_separated_and_lack_a_class(C, size, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1000, 6))
    X[:, 5] = X[:, 5] > 1
    margin, noise = X @ [1, -1, 0.5, 0.3, 0, 0.3], rng.logistic(size=(2, 1000))[1]
    X, y = X * [1, 10, 1e3, 0.01, 1, 1] + [0, 100, 1e6, 0, 0, 0], np.digitize(margin + noise, [-1, 1])
    model = gs.LogisticRegression(C=C, max_iter=60)
    for rows in np.split(np.arange(1000), [*range(size, 13, size), 100, 400]):
        model.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
    assert np.abs(model.predict_proba(X) - gs.LogisticRegression(C=C).fit(X, y).predict_proba(X)).mean() < 0.01


@pytest.mark.parametrize("chunks", [[[0, 2] * 50], [[0] * 50, [0, 2] * 25]])
def test_a_class_that_is_yet_to_come_stays_possible(chunks):
    """It expects less than a row, but not nothing."""
    model = gs.LogisticRegression()
    for y in chunks:
        model.partial_fit(np.zeros((len(y), 1)), y, classes=[0, 1, 2])
    assert 0.05 < 100 * model.predict_proba([[0]])[0, 1] < 1


def test_the_unit_of_the_weights_does_not_matter():
    case = make_case("poisson", 300, 3, alpha=0.0)
    small = replace(case, weight=case.weight * 1e-7)
    np.testing.assert_allclose(coefficients(streamed(small, 3)), coefficients(streamed(case, 3)), atol=1e-6)
