"""The types of column and array that pandas, Polars, Arrow and NumPy have beside plain numbers and text."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from data.test_tables import dense
from pyarrow import dataset
from scipy import sparse

import gramstep as gs
from gramstep.comm.single import Single
from gramstep.comm.threads import run_on_threads
from gramstep.core.errors import InputError
from gramstep.data import limits
from gramstep.data.encoding.frames import apply_columns, learn_rows
from gramstep.data.request import Request
from gramstep.data.schema import Column, Schema

PLANE, Y = pd.DataFrame({"a": [0.0, 1, 0, 1], "b": [0.0, 0, 1, 1]}), [1, 3, 4, 6]  # 1 + 2a + 3b
SPARSE = pd.SparseDtype(float, 0)


def fit(X, y=Y, formula=None, **keywords):
    return gs.GLMRegressor(formula=formula).fit(X, y, **keywords)


def terms(model):
    return dict(zip(["1", *model.coef_names_], np.append(model.intercept_, model.coef_).round(5), strict=True))


def encoded(X, comm=None, **request):
    (matrix, *_), schema = learn_rows((X, None, None, None), Request(**request), {}, comm or Single(), penalised=False)
    return matrix, schema


@pytest.mark.parametrize("formula", [None, "a + b", "."])
@pytest.mark.parametrize(
    "types",
    [SPARSE, {"b": pd.SparseDtype(int, 0)}, pd.SparseDtype(float, 1), {"a": SPARSE, "b": pd.SparseDtype(float)}],
    ids=str,
)
def test_sparse_columns_give_the_dense_model_and_are_matched_by_name(types, formula):
    model = fit(X := PLANE.astype(types), formula=formula)
    assert terms(model) == {"1": 1, "a": 2, "b": 3}
    assert model.feature_names_in_.tolist() == ["a", "b"]
    assert model.predict(X[["b", "a"]]) == pytest.approx(Y)
    assert model.predict(PLANE) == pytest.approx(Y)


def test_sparse_dummies_stay_sparse_and_in_their_place(monkeypatch):
    monkeypatch.setattr(limits, "COLUMNS", 3)
    X = pd.get_dummies(pd.DataFrame({"x": [5.0, 6, 7], "g": list("abc")}), sparse=True).assign(h=list("uvu"))
    matrix, schema = encoded(X)
    assert sparse.issparse(matrix)
    assert schema.coefficient_names() == ["x", "g_a", "g_b", "g_c", "h=v"]
    assert dense(matrix) == [[5, 1, 0, 0, 0], [6, 0, 1, 0, 1], [7, 0, 0, 1, 0]]


def test_a_sparse_column_may_lack_numbers_or_be_a_category():
    X = pd.DataFrame({"a": [0, np.nan, 3]}).astype(SPARSE)
    with pytest.raises(InputError, match="row 1, column 'a': the number is missing"):
        encoded(X)
    assert dense(encoded(X, impute=True)[0]) == [[0], [1.5], [3]]
    flags = pd.DataFrame({"g": [True, False]})
    schema = encoded(flags.astype("category"))[1]
    assert dense(apply_columns(flags.astype(pd.SparseDtype(bool)), schema)) == [[1], [0]]


@pytest.mark.parametrize("fill", [0, 1])
def test_sparse_columns_with_no_names_are_a_matrix(fill):
    model = fit(X := pd.DataFrame(PLANE.to_numpy()).astype(pd.SparseDtype(float, fill)))
    assert not hasattr(model, "feature_names_in_")
    assert (model.coef_, model.predict(X)) == (pytest.approx([2, 3]), pytest.approx(Y))


def test_targets_weights_and_offsets_may_be_sparse():
    y, weight, offset = (pd.Series(each, dtype=SPARSE) for each in ([1, 3, 5, 99], [1, 1, 1, 0], [0, 0, 1, 0]))
    assert terms(fit(PLANE, y, sample_weight=weight, offset=offset)) == {"1": 1, "a": 2, "b": 3}
    assert terms(fit(PLANE.assign(y=Y, o=offset).astype(SPARSE), None, "y ~ a + b + offset(o)"))["b"] == 2.5


@pytest.mark.parametrize("formula", [None, "age"])
@pytest.mark.parametrize("convert", [pd.DataFrame, pa.Table.from_pandas])
def test_the_bins_of_cut_are_levels(convert, formula):
    def frame(ages):
        return convert(pd.DataFrame({"age": pd.cut(ages, [0, 5, 30, 100])}))

    model = fit(frame([20, 25, 40, 50, 200]), [*Y, 9], formula)
    assert terms(model) == {"1": 2, "age=(30, 100]": 3, "age=(missing)": 7}
    assert model.predict(frame([55, 10])) == pytest.approx([5, 2])
    assert model.predict(pd.DataFrame({"age": ["(30, 100]"]})) == pytest.approx([5])
    assert model.predict({"age": pd.Interval(30, 100)}) == pytest.approx([5])


@pytest.mark.parametrize("formula", [None, "q"])
@pytest.mark.parametrize("kind", ["period[Q]", "category"])
def test_periods_are_levels_as_pandas_prints_them(kind, formula):
    X = pd.DataFrame({"q": pd.PeriodIndex(["2024Q1", "2024Q1", "2024Q2", "2024Q2"], freq="Q")}).astype(kind)
    assert terms(model := fit(X, formula=formula)) == {"1": 2, "q=2024Q2": 3}
    assert model.predict(X[::-1]) == pytest.approx([5, 5, 2, 2])


def test_a_stored_model_that_knows_periods_by_their_numbers_still_finds_them():
    X = pd.DataFrame({"q": pd.PeriodIndex(["2024Q2", "2024Q1"], freq="Q")}).astype("category")
    assert dense(apply_columns(X, Schema((Column("q", ("216", "217")),)))) == [[0, 1], [1, 0]]


def test_bins_may_be_the_labels_on_the_left_of_a_formula():
    X = pd.DataFrame({"x": [0.0, 1, 2, 3], "band": pd.cut([1, 1, 7, 7], [0, 5, 10])})
    assert gs.LogisticRegression(formula="band ~ x").fit(X).predict(X).tolist() == ["(0, 5]"] * 2 + ["(5, 10]"] * 2


@pytest.mark.parametrize("kind", [int, np.float32])
def test_a_masked_cell_is_missing(kind):
    X = np.ma.masked_equal(np.array([[0], [1], [-999], [2]], kind), -999)
    with pytest.raises(InputError, match="row 2, column 0: NaN"):
        fit(X)
    model = gs.GLMRegressor(impute=True).fit(X, [1, 3, 3, 5])
    assert model.predict(X) == pytest.approx([1, 3, 3, 5], rel=1e-5)
    for rows in (X[2:3], [X[2]]):
        with pytest.raises(InputError, match="row 0, column 0: NaN"):
            fit(X[:2], [1, 3]).predict(rows)
    assert X.data[2, 0] == -999


@pytest.mark.parametrize("name", ["y", "sample_weight", "offset"])
def test_a_masked_target_weight_or_offset_is_missing(name):
    with pytest.raises(InputError, match=f"{name}, row 1: NaN"):
        fit(PLANE, **{name: np.ma.masked_equal(Y, 3)})


def test_a_masked_label_is_missing():
    with pytest.raises(InputError, match="missing"):
        gs.LogisticRegression().fit(PLANE, np.ma.masked_equal(list("ab?b"), "?"))


@pytest.mark.parametrize("kind", ["datetime64[s]", "timedelta64[s]"])
def test_times_are_not_taken_for_numbers(kind):
    times = np.arange(4).astype(kind)
    for X in (times.reshape(2, 2), np.array([[times[0], 1.0]], object), pd.DataFrame({0: times, 1: 1.0})):
        for call in (fit, fit(PLANE.to_numpy()).predict):
            with pytest.raises(InputError, match=r"holds (dates or )?times"):
                call(X)
    with pytest.raises(InputError, match=r"column 't'.* (times|not a number)"):
        fit(PLANE.assign(t=times), formula="a + offset(t)")


@pytest.mark.parametrize("name", ["y", "sample_weight", "offset"])
@pytest.mark.parametrize("kind", [np.array, pd.Series])
def test_durations_beside_x_count_in_their_own_unit(name, kind):
    seconds = np.array([1, 2, 4, 9])
    with pytest.warns(UserWarning, match=rf"{name} holds .*timedelta64\[s\]"):
        model = fit(PLANE, **{name: kind(seconds.astype("m8[s]"))})
    assert model.coef_.tolist() == fit(PLANE, **{name: seconds}).coef_.tolist()
    with pytest.raises(InputError, match=f"{name}, row 1: NaN"), warnings.catch_warnings(action="ignore"):
        fit(PLANE, **{name: kind(np.array([1, "NaT", 4, 9], "m8[s]"))})


@pytest.mark.parametrize("formula", [None, "."])
def test_the_index_in_an_arrow_table_is_no_feature(formula):
    unnamed = pa.Table.from_pandas(PLANE.set_axis([3, 9, 4, 20]))
    for X in (unnamed, unnamed.to_batches()[0], pl.from_arrow(unnamed)):
        assert terms(fit(X, formula=formula)) == {"1": 1, "a": 2, "b": 3}
    named = pa.Table.from_pandas(PLANE.set_axis(pd.Index([3, 9, 4, 20], name="id")))
    with pytest.warns(UserWarning, match="left out 'id', which is pandas' index"):
        assert terms(fit(named, formula=formula)) == {"1": 1, "a": 2, "b": 3}


def test_a_formula_or_a_stored_model_may_name_the_index():
    for index in (pd.Index([0, 1, 3, 4], name="t"), pd.RangeIndex(2, 10, 2, name="t")):
        X = pa.Table.from_pandas(PLANE.set_axis(index))
        assert terms(fit(X, 1 + 2 * index.to_numpy(), "t")) == {"1": 1, "t": 2}
    X = pa.Table.from_pandas(PLANE.set_axis([3, 9, 4, 20]))
    assert dense(apply_columns(X, Schema((Column("__index_level_0__"),)))) == [[3], [9], [4], [20]]


def test_a_column_of_vectors_gives_a_feature_for_each_entry():
    X = pl.DataFrame({"v": PLANE.to_numpy().tolist()})
    assert terms(model := fit(X)) == {"1": 1, "v[0]": 2, "v[1]": 3}
    assert model.predict(X) == pytest.approx(Y)


def test_python_objects_in_polars_are_refused():
    with pytest.raises(InputError, match=r"column 'o'.*Python objects"):
        fit(pl.DataFrame({"o": pl.Series([object()] * 4, dtype=pl.Object)}))


@pytest.mark.parametrize("formula", [None, "a + b"])
def test_a_lazy_frame_is_refused_with_the_call_that_runs_it(formula):
    table, model = pa.Table.from_pandas(PLANE), fit(PLANE, formula=formula)
    lazy = {"collect": pl.from_arrow(table).lazy(), "read_all": table.to_reader(), "to_table": dataset.dataset(table)}
    for method, X in lazy.items():
        for call in (lambda X: fit(X, formula=formula), model.predict, lambda y: fit(PLANE, y, formula)):
            with pytest.raises(InputError, match=rf"holds no rows yet.*{method}\(\)"):
                call(X)


@pytest.mark.filterwarnings("ignore:the gradient on these rows")
@pytest.mark.parametrize("name", ["y", "sample_weight", "offset"])
@pytest.mark.parametrize("method", ["fit", "partial_fit", "score", "residuals", "summary"])
def test_an_index_in_another_order_is_noted(name, method):
    call = getattr(fit(PLANE, [1, 3, 4, 7], "a + b"), method)
    with pytest.warns(UserWarning, match=f"{name} has X's index in another order"):
        call(PLANE, **{"y": [1, 3, 4, 7], name: pd.Series([2.0, 1, 5, 3], [3, 0, 2, 1])})


def test_rows_pair_by_position_whatever_their_index():
    with pytest.warns(UserWarning, match="another order"):
        assert terms(fit(PLANE, pd.Series(Y, [3, 0, 2, 1]))) == {"1": 1, "a": 2, "b": 3}
    for index in ([0, 1, 2, 3], [7, 3, 2, 1], list("dcba"), pd.MultiIndex.from_product([[1, 0], [0, 1]])):
        assert terms(fit(PLANE, pd.Series(Y, index))) == {"1": 1, "a": 2, "b": 3}


DAYS = pd.date_range("2023-01-01", periods=150).repeat(4)
MANY = {
    "dates": ("signup", DAYS.date),
    "dates as periods": ("signup", DAYS.to_period("D")),
    **{f"dates as {form}": ("signup", DAYS.strftime(form)) for form in ("%m/%d/%Y", "%d %b %Y", "%Y-%m-%d %H:%M")},
    "identifiers by name": ("customerId", [f"c{row // 4}" for row in range(600)]),
    "identifiers by count": ("policy", [f"p{row // 2}" for row in range(600)]),
}


@pytest.mark.parametrize("case", MANY)
def test_dates_and_identifiers_of_many_levels_are_noted_unless_asked_for(case):
    name, values = MANY[case]
    X = pd.DataFrame({name: values})
    for request in ({}, {"formula": name}):
        with pytest.warns(UserWarning, match=f"'{name}' seems to hold {case.split()[0]}"):
            encoded(X, **request)
    for request in ({"hash_bits": 8}, {"hash_bits": 8, "formula": name}, {"formula": f"C({name})"}):
        encoded(X, **request)
    encoded(X.astype("category"))
    encoded(X[:180])


def test_many_levels_are_judged_over_all_ranks():
    towns = pl.DataFrame({"town": [f"t{row % 150}" for row in range(600)]})
    run_on_threads(2, lambda comm: encoded(towns[comm.rank :: 2], comm))
    encoded(towns[:300].cast(pl.Categorical))
    with pytest.warns(UserWarning, match="each of its 150 values"):
        run_on_threads(2, lambda comm: encoded(towns[:150][comm.rank :: 2], comm))
