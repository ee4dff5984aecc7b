"""Parquet and Arrow files as pandas, Polars and Spark write them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from data.test_tables import dense, read, read_for
from pyarrow import feather, parquet
from scipy import sparse

from gramstep.comm.single import Single
from gramstep.comm.threads import run_on_threads
from gramstep.core.errors import InputError
from gramstep.data.dataset import read_chunks
from gramstep.data.encoding import columns
from gramstep.data.request import Dataset, Request
from gramstep.data.schema import Column, Schema

FRAME = pd.DataFrame({"x": [0.5, 1, 2, 4], "y": [1.0, 3, 2, 6]})
X = [[0.5], [1], [2], [4]]
INDEXES = [pd.Index([3, 9, 4, 20], name="id"), pd.RangeIndex(10, 18, 2, name="id")]
SPARK = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}.items()
)


@pytest.fixture(params=[parquet.write_table, feather.write_feather], ids=["parquet", "arrow"])
def saved(request, tmp_path):
    def save(table):
        request.param(pa.Table.from_pandas(table) if isinstance(table, pd.DataFrame) else table, tmp_path / "data")
        return tmp_path / "data"

    return save


def stored_model(*columns):
    return Dataset(np.empty((0, sum(column.width for column in columns))), np.empty(0), Schema(columns, target="y"))


def test_an_index_is_no_feature(saved):
    assert dense(read(saved(FRAME.set_axis([3, 9, 4, 20]))).X) == X
    with pytest.warns(UserWarning, match="left out 'id', which is pandas' index"):
        assert dense(read(saved(FRAME.set_axis(pd.MultiIndex.from_arrays([INDEXES[0], list("abcd")])))).X) == X


@pytest.mark.parametrize("index", INDEXES, ids=["stored", "range"])
def test_a_flag_may_name_the_index(tmp_path, index):
    FRAME.set_axis(index).to_parquet(path := tmp_path / "data")
    assert dense(read(path, drop=("id",)).X) == X
    assert read(path, target="id").y.tolist() == index.tolist()
    assert dense(read(path, formula="id").X) == [[label] for label in index]
    shares = run_on_threads(2, lambda comm: read(path, comm, weight="id").weight.tolist())
    assert shares == [index[:2].tolist(), index[2:].tolist()]


@pytest.mark.parametrize("name", ["id", "__index_level_0__"])
def test_a_stored_model_that_learned_from_the_index_still_gets_it(saved, name):
    path = saved(FRAME.set_axis(pd.Index([3, 9, 4, 20], name="id" if name == "id" else None)))
    assert dense(read_for(stored_model(Column("x"), Column(name)), path).X) == [[0.5, 3], [1, 9], [2, 4], [4, 20]]
    assert dense(read(path, drop=(name,)).X) == X


def test_a_categorical_of_numbers_is_a_category_unless_it_has_a_role(saved):
    path = saved(pd.DataFrame({"g": [3, 1, 2, 3], "y": [1, 9, 2, 3]}).astype("category"))
    data = read(path)
    assert (data.schema.coefficient_names(), data.y.tolist()) == (["g=1", "g=2", "g=3"], [1, 9, 2, 3])
    assert dense(read_for(data, path).X) == dense(data.X) == np.eye(3)[[2, 0, 1, 2]].tolist()
    assert dense(read_for(stored_model(Column("g")), path).X) == [[3], [1], [2], [3]]


def test_periods_and_intervals_are_levels(saved):
    months = pd.PeriodIndex(["2024-02", "2024-01", None, "2024-01"], freq="M")
    data = read(saved(FRAME.assign(x=months, age=pd.IntervalIndex.from_tuples([(0, 5), (5, 9)] * 2))))
    assert data.schema.coefficient_names() == ["x=2024-01", "x=2024-02", "x=(missing)", "age=(0, 5]", "age=(5, 9]"]
    assert dense(data.X) == [[0, 1, 0, 1, 0], [1, 0, 0, 0, 1], [0, 0, 1, 1, 0], [1, 0, 0, 0, 1]]


@pytest.mark.parametrize("write", ["write_parquet", "write_ipc"])
@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(["b", "a"])], ids=str)
def test_what_polars_writes_as_views_of_text_can_lose_rows(tmp_path, write, kind):
    frame = pl.DataFrame({"g": pl.Series(list("abab"), dtype=kind), "y": [1, 5, 0, 7], "e": [1, 1, 0, 1]})
    getattr(frame, write)(tmp_path / "data")
    with pytest.warns(UserWarning, match="left out 1 row"):
        assert dense(read(tmp_path / "data", exposure="e").X) == [[1, 0], [0, 1], [0, 1]]


def vectors(*rows):
    """A list is a dense vector, and a dict a sparse one of size 3."""
    rows = [
        {"type": 0, "size": 3, "indices": list(row), "values": list(row.values())}
        if isinstance(row, dict)
        else row and {"type": 1, "values": row}
        for row in rows
    ]
    return pa.table({"g": ["a", "b", "a"], "v": pa.array(rows, SPARK), "y": [1, 2, 3]})


@pytest.mark.parametrize("second", [[0, 0, 4], {2: 4}], ids=["dense", "sparse"])
def test_sparks_vectors_give_a_feature_for_each_entry(saved, second):
    data = read(path := saved(vectors([1, 2, 3], second, [5, 0, 6])))
    expected = [[1, 0, 1, 2, 3], [0, 1, 0, 0, 4], [1, 0, 5, 0, 6]]
    assert data.schema.coefficient_names() == ["g=a", "g=b", "v[0]", "v[1]", "v[2]"]
    assert sparse.issparse(data.X) == isinstance(second, dict)
    assert dense(read_for(data, path).X) == dense(data.X) == expected
    assert [row for share in run_on_threads(2, lambda comm: dense(read(path, comm).X)) for row in share] == expected
    request = Request().for_model(data.schema, classes=False)
    chunks = read_chunks(path, request, Single(), rows=2)
    assert [row for chunk in chunks for row in dense(chunk.dataset(request, width=5).X)] == expected


@pytest.mark.parametrize(("second", "cause"), [([1, 2], "another size"), ({3: 1}, "outside"), (None, "missing")])
def test_a_bad_vector_is_named_unless_it_is_dropped(saved, second, cause):
    path = saved(vectors([1, 2, 3], second, {}))
    with pytest.raises(InputError, match=f"row 2, column 'v'.*{cause}"):
        read(path)
    assert read(path, drop=("v",)).X.shape == (3, 2)


def test_many_dates_are_noted_unless_they_are_categories(saved):
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=100).strftime("%Y-%m-%d"), "y": 1})
    with pytest.warns(UserWarning, match="'day' seems to hold dates"):
        read(saved(frame))
    assert read(saved(frame), categorical=("day",)).X.shape == read(saved(frame.astype({"day": "category"}))).X.shape


def test_numbers_are_filled_in_parts_and_errors_are_of_the_whole_column(saved, monkeypatch):
    monkeypatch.setattr(columns, "_PART_ROWS", 3)
    assert dense(read(saved(FRAME.assign(k=np.int8([1, 2, 3, 4])))).X) == [[0.5, 1], [1, 2], [2, 3], [4, 4]]
    for cells, message in (([1, 2, 3, None], "row 4, column 'k'"), ([None, None, None, 4], "row 1, column 'k'")):
        with pytest.raises(InputError, match=message):
            read(saved(FRAME.assign(k=cells)))
