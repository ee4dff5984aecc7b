"""Data frames given to the estimators."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gramstep as gs
from gramstep.comm.threads import run_on_threads
from gramstep.core.errors import InputError

ZONES, CLAIMS = ["n", "n", "s", "s"], [1, 3, 5, 7]


def categorical_frame(columns):
    frame = pd.DataFrame(columns)
    frame.index += 100
    return frame.astype({"zone": pd.CategoricalDtype(["unused", "w", "s", "n"])}) if "zone" in frame else frame


@pytest.fixture(params=[pd.DataFrame, categorical_frame, pl.DataFrame, pa.table])
def frame(request):
    return request.param


def test_a_one_row_frame_is_encoded_as_in_training(frame):
    model = gs.GLMRegressor(family="poisson").fit(frame({"zone": ZONES}), CLAIMS)
    assert model.coef_ == pytest.approx([np.log(3)])
    assert (model.feature_names_in_.tolist(), model.n_features_in_) == (["zone"], 1)
    assert model.predict(frame({"zone": ["s"]})) == pytest.approx([6])


def test_an_unseen_level_has_no_effect(frame):
    model = gs.GLMRegressor(family="poisson", alpha=0.1).fit(frame({"zone": ZONES}), CLAIMS)
    with pytest.warns(UserWarning, match=r"'zone': 1 unseen level\(s\) in 2 row"):
        assert model.predict(frame({"zone": ["w", "w"]})) == pytest.approx([np.exp(model.intercept_)] * 2)


def test_columns_are_matched_by_name(frame):
    columns = {"zone": ZONES, "age": [1.0, 2.0, 2.0, 5.0]}
    model = gs.GLMRegressor(family="poisson").fit(frame(columns), CLAIMS)
    shuffled = frame({"age": columns["age"], "other": [[1], [2], [3], [4]], "zone": ZONES})
    assert np.array_equal(model.predict(shuffled), model.predict(frame(columns)))
    with pytest.raises(InputError, match="no column 'age'"):
        model.predict(frame({"zone": ZONES}))


def test_a_missing_category_is_a_level_and_a_missing_number_an_error(frame):
    model = gs.GLMRegressor(family="poisson").fit(frame({"zone": ["n", "n", None, None]}), CLAIMS)
    assert model.predict(frame({"zone": [None, "n"]})) == pytest.approx([6, 2])
    with pytest.raises(InputError, match="row 2, column 'age': the number is missing"):
        model.fit(frame({"age": [1.0, 2.0, None, 3.0]}), CLAIMS)


def test_ranks_that_see_different_levels_get_one_model():
    def fit(comm):
        mine = slice(2 * comm.rank, 2 * comm.rank + 2)
        return gs.GLMRegressor(family="poisson").fit(pd.DataFrame({"zone": ZONES})[mine], CLAIMS[mine], comm=comm)

    for model in run_on_threads(3, fit):
        assert model.predict(pd.DataFrame({"zone": ["n", "s"]})) == pytest.approx([2, 6])


def test_a_category_column_with_no_type_is_all_missing():
    model = gs.GLMRegressor(family="poisson").fit(pa.table({"zone": ["n", "n", None, None]}), CLAIMS)
    assert model.predict(pa.table({"zone": pa.nulls(2)})) == pytest.approx([6, 6])


def test_the_frame_is_left_as_it_was():
    frame = pd.DataFrame({"zone": ZONES, "age": [0.0, 2.0, 0.0, 5.0]})
    before = frame.copy()
    gs.GLMRegressor().fit(frame, CLAIMS)
    pd.testing.assert_frame_equal(frame, before)


def test_arrays_need_no_table_library():
    script = "import sys, gramstep.estimators.base; print({'pyarrow', 'narwhals', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
