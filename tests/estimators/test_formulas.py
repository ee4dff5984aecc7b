"""Estimators with a formula, against statsmodels, and from files."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from support import run

import gramstep as gs
from gramstep.comm.single import Single
from gramstep.comm.threads import run_on_threads
from gramstep.core.errors import InputError
from gramstep.core.files.archive import read_archive, write_archive
from gramstep.data.cache import cached_dataset
from gramstep.data.dataset import read_dataset
from gramstep.data.encoding.arrays import as_dense
from gramstep.data.request import Request
from gramstep.model import file

rng = np.random.default_rng(1)
ROWS = 600
FRAME = pd.DataFrame(
    {
        "zone": rng.choice(list("ABCDE"), ROWS),
        "fuel": rng.choice(["diesel", "petrol"], ROWS),
        "age": rng.integers(18, 80, ROWS),
        "power": rng.integers(4, 9, ROWS),
        "years": rng.uniform(0.2, 1, ROWS),
    }
)
FRAME["claims"] = rng.poisson(FRAME.years * (1 + 40 / FRAME.age + (FRAME.zone == "B")))
TERMS = "C(zone, base='C') + bs(age, df=4) + fuel:power"
FORMULA = f"claims ~ {TERMS} + offset(log(years))"


@pytest.fixture(scope="module")
def model():
    return gs.GLMRegressor("poisson", formula=FORMULA, tol=1e-13).fit(FRAME)


@pytest.mark.parametrize("terms", [TERMS, "0 + zone + fuel", "zone + zone:age", "bs(age, df=5)", "1"])
def test_the_fit_is_statsmodels(terms):
    ours = gs.GLMRegressor("poisson", formula=f"claims ~ {terms} + offset(log(years))", tol=1e-13).fit(FRAME)
    spelled = terms.replace("base='C'", "Treatment('C')")
    theirs = smf.glm(f"claims ~ {spelled}", FRAME, family=sm.families.Poisson(), exposure=FRAME.years).fit()
    assert_allclose(ours.coef_, theirs.params.drop("Intercept", errors="ignore"), atol=1e-5)
    assert_allclose(ours.intercept_, theirs.params.get("Intercept", 0), atol=1e-5)
    assert_allclose(ours.predict(FRAME), theirs.fittedvalues, rtol=1e-5)
    assert_allclose(ours.score(FRAME), 1 - theirs.deviance / theirs.null_deviance, atol=1e-7)
    assert len(ours.coef_names_) == len(ours.coef_)


def test_a_formula_with_no_term_has_only_a_plain_fit():
    with pytest.raises(InputError, match="neither a term nor an intercept"):
        gs.GLMRegressor(formula="claims ~ 0").fit(FRAME)
    with pytest.raises(InputError, match="no penalty to choose"):
        gs.GLMRegressorCV(formula="claims ~ 1").fit(FRAME)
    with pytest.raises(InputError, match='needs solver="auto"'):
        gs.GLMRegressor(formula="claims ~ 1", solver="sgd").fit(FRAME)


def test_y_and_the_offset_may_be_given(model):
    rest, features = np.log(FRAME.years) * 0.75, FRAME.drop(columns="claims")
    given = clone(model).set_params(formula=f"claims ~ {TERMS} + offset(log(years) / 4)")
    given.fit(features, FRAME.claims, offset=rest)
    assert_allclose(given.predict(features, offset=rest), model.predict(features), rtol=1e-6)
    with pytest.warns(UserWarning, match="used here without one"):
        given.predict(features)
    with pytest.warns(UserWarning, match="taken from X already"):
        model.predict(features, offset=rest)
    with pytest.raises(InputError, match="requires y"):
        gs.GLMRegressor(formula="age").fit(FRAME)
    with pytest.raises(InputError, match="no column 'years'"):
        model.predict(features.drop(columns="years"))
    for method in (clone(model).fit, model.predict):
        with pytest.raises(InputError, match="needs named columns"):
            method(np.ones((3, len(model.coef_))))


def test_a_saved_model_predicts_without_the_parser(model, tmp_path):
    model.save(tmp_path / "model")
    FRAME.iloc[:3, ::-1].to_csv(tmp_path / "rows")
    program = (
        "import sys, pandas, gramstep as gs; print(*gs.load(sys.argv[1]).predict(pandas.read_csv(sys.argv[2])));"
        "assert not {'formulaic', 'numba'} & sys.modules.keys()"
    )
    done = run(sys.executable, "-c", program, tmp_path / "model", tmp_path / "rows")
    assert done.returncode == 0, done.stderr
    assert_allclose(np.array(done.stdout.split(), float), model.predict(FRAME)[:3])


def test_a_stored_formula_opens_whole():
    stored = gs.load(Path(__file__).parents[1] / "files" / "model-2-formula.safetensors")
    rows = np.arange(60)
    frame = pd.DataFrame({"y": rows % 7, "zone": list("nse") * 20, "age": rows, "k": rows % 5 + 1, "x": rows % 11})
    again = clone(stored).fit(frame)
    assert stored.coef_names_.tolist() == again.coef_names_.tolist()
    assert_allclose(stored.predict(frame), again.predict(frame), rtol=1e-4)


def test_a_file_with_an_unknown_operation_is_refused(model, tmp_path):
    model.save(path := tmp_path / "model")
    arrays, document = read_archive(path, "model", 2)
    write_archive(path, "model", 2, arrays, json.loads(json.dumps(document).replace('"log"', '"print"')))
    with pytest.raises(InputError, match="unknown operation 'print'"):
        gs.load(path)


def test_a_file_keeps_the_new_parameters_and_a_summary(tmp_path):
    own = {"link": "log", "theta": 2.5, "reference": {"zone": "B"}, "penalty_factor": {"age": 2}}
    fitted = gs.GLMRegressor("negative-binomial", alpha=0.1, **own).fit(FRAME[["zone", "age"]], FRAME.claims)
    file.save(replace(fitted._model(), summary={"errors": np.array([1, np.nan]), "names": ["a"]}), tmp_path / "model")
    (loaded := gs.load(tmp_path / "model")).save(tmp_path / "again")
    assert (loaded.get_params(), loaded.theta_) == (fitted.get_params(), 2.5)
    assert loaded.coef_names_.tolist() == ["zone=A", "zone=C", "zone=D", "zone=E", "age"]
    assert_array_equal(file.load(tmp_path / "again").summary["errors"], [1, np.nan])


@pytest.mark.filterwarnings("ignore:the best penalty")
def test_paths_and_cross_validation_take_the_left_side(tmp_path):
    one = gs.GLMRegressor("poisson", formula=FORMULA, alpha=0.01, tol=1e-12).fit(FRAME)
    assert_allclose(one.path(FRAME, alphas=[1, 0.01])[1].predict(FRAME), one.predict(FRAME), rtol=1e-5)
    gs.GLMRegressorCV("poisson", formula=FORMULA, alphas=[0.01], tol=1e-12).fit(FRAME).save(tmp_path / "model")
    assert_allclose(gs.load(tmp_path / "model").score(FRAME), one.score(FRAME), rtol=1e-5)


@pytest.mark.filterwarnings("ignore:the best penalty")
@pytest.mark.parametrize("kind", [gs.LogisticRegression, gs.LogisticRegressionCV, gs.LinearSVC])
@pytest.mark.parametrize(("left", "y"), [("fuel", FRAME.fuel), ("I(claims > 1)", FRAME.claims > 1)])
def test_classifiers(kind, left, y):
    ours, plain = kind(formula=f"{left} ~ zone + years").fit(FRAME), kind().fit(FRAME[["zone", "years"]], y)
    assert ours.classes_.tolist() == plain.classes_.tolist()
    assert_allclose(ours.coef_, plain.coef_)
    assert ours.score(FRAME) == plain.score(FRAME, y)


def test_ranks(model):
    def work(comm):
        own = FRAME.sort_values("zone").iloc[comm.rank * 300 :][:300]
        with pytest.raises(InputError, match="rank 1: formula is"):
            gs.GLMRegressor(formula=FORMULA + " + poly(age, 2)" * comm.rank).fit(own, comm=comm)
        return clone(model).fit(own, comm=comm).coef_

    first, second, empty = run_on_threads(3, work)
    assert first.tobytes() == second.tobytes() == empty.tobytes()
    assert_allclose(first, model.coef_, atol=1e-5)


def test_dask_frames(model):
    lazy = pytest.importorskip("dask.dataframe").from_pandas(FRAME, 3)
    assert_allclose(clone(model).fit(lazy).coef_, model.coef_)
    assert_allclose(model.predict(lazy).compute(), model.predict(FRAME))
    assert_allclose(model.score(lazy), model.score(FRAME))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_files_give_what_the_frame_gives(model, suffix, tmp_path):
    paths, frame = [str(tmp_path / f"{part}.{suffix}") for part in "ab"], FRAME.assign(shift=FRAME.age / 100)
    for path, part in zip(paths, (frame[:200], frame[200:]), strict=True):
        getattr(part, f"to_{suffix}")(path, index=False)
    request = Request(formula=FORMULA, offset="shift", extra=("zone", "power"))
    rows = cached_dataset(
        tmp_path, paths, request, Single(), lambda: read_dataset(paths, request, Single(), reference_levels=True)
    )
    again = read_dataset(paths, Request(extra=request.extra).for_model(rows.schema, classes=False), Single())
    for data in (rows, again):
        assert_allclose(as_dense(data.X), as_dense(model._model().encoded(FRAME)))
        assert_allclose(data.offset, np.log(FRAME.years) + frame["shift"])
        assert (data.y.tolist(), data.extra["zone"].tolist()) == (FRAME.claims.tolist(), FRAME.zone.tolist())
    rates = read_dataset(paths, Request(formula="I(claims / years) ~ . - shift", weight="power"), Single())
    assert_allclose(rates.y, FRAME.claims / FRAME.years)
    assert [column.name for column in rates.schema.columns] == ["zone", "fuel", "age"]
    with pytest.raises(InputError, match="both say what to predict"):
        read_dataset(paths, Request(formula=FORMULA, target="age"), Single())
