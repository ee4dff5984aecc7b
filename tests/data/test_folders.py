"""Folders of files: their order, partitions, links and Delta logs."""

import json
import os

import pandas as pd
import pyarrow as pa
import pytest
from data.test_tables import dense, read, read_for
from pyarrow import dataset, parquet

from gramstep.comm.single import Single
from gramstep.comm.threads import run_on_threads
from gramstep.core.errors import InputError
from gramstep.data.dataset import read_chunks, read_dataset
from gramstep.data.readers.folders import note_on_order
from gramstep.data.request import Request

FLAT = pa.table(
    {
        "y": [1.0, 2, 3, 4, 5, 6],
        "x": [0.5, 1, 2, 3, 4, 7],
        "town": ["a/b=c", "São Paulo", None, "50%", "a/b=c", None],
        "year": [2009, 2010, 2010, 999, 2010, 2009],
        "rate": [0.5, 1.5, 0.5, 0.5, 2, 2],
    }
)


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def by_target(data):
    return data.schema.coefficient_names(), sorted(zip(data.y.tolist(), dense(data.X), strict=True))


@pytest.mark.parametrize("form", ["parquet", "csv", "feather"])
@pytest.mark.parametrize("request_", [{}, {"categorical": ("year",)}, {"drop": ("town",), "weight": "rate"}])
def test_partitions_give_the_flat_table(tmp_path, form, request_):
    parquet.write_table(FLAT, tmp_path / "flat")
    keys = {"partitioning": ["town", "year", "rate"], "partitioning_flavor": "hive"}
    dataset.write_dataset(FLAT, tmp_path / "k=v", format=form, **keys)
    flat, split = read(tmp_path / "flat", **request_), read(tmp_path / "k=v", **request_)
    assert by_target(split) == by_target(flat)
    assert by_target(read_for(flat, tmp_path / "k=v")) == by_target(flat)


def test_ranks_and_chunks_get_the_partitions(tmp_path):
    dataset.write_dataset(FLAT, tmp_path, format="parquet", partitioning=["town"], partitioning_flavor="hive")
    whole = read(tmp_path)
    assert [row for part in run_on_threads(4, lambda comm: read(tmp_path, comm)) for row in dense(part.X)] == dense(
        whole.X
    )
    request = Request().for_model(whole.schema, classes=False)
    chunks = read_chunks(tmp_path, request, Single(), rows=1)
    assert [row for chunk in chunks for row in dense(chunk.dataset(request).X)] == dense(whole.X)


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_a_partition_may_be_the_only_feature_or_the_target(tmp_path, form):
    table = pa.table({"x": [1, 2, 3], "z": [4, 5, 6], "y": ["a", "b", "b"]})
    dataset.write_dataset(table, tmp_path, format=form, partitioning=["y"], partitioning_flavor="hive")
    assert read(tmp_path, classes=True).y.tolist() == ["a", "b", "b"]
    trained = read(tmp_path, target="x", drop=("z",))
    assert dense(read_for(trained, tmp_path, labelled=False).X) == [[1, 0], [0, 1], [0, 1]]


def test_pandas_says_which_partitions_are_text(tmp_path):
    frame = pd.DataFrame({"y": [1, 2], "zip": ["01", "02"], "g": pd.Categorical([7, 8]), "n": [3, 4]})
    frame.to_parquet(tmp_path, partition_cols=["zip", "g", "n"])
    assert read(tmp_path).schema.coefficient_names() == ["zip=01", "zip=02", "g=7", "g=8", "n"]


def test_a_partition_of_codes_is_not_taken_for_numbers_in_silence(tmp_path):
    for code in ("01", "20"):
        put(tmp_path / f"zip={code}" / "a.csv", "y\n1\n")
    with pytest.warns(UserWarning, match="partition 'zip' .* --categorical"):
        assert dense(read(tmp_path).X) == [[1], [20]]
    assert read(tmp_path, categorical=("zip",)).schema.coefficient_names() == ["zip=01", "zip=20"]


def test_a_column_in_both_the_file_and_its_folder_is_read_once(tmp_path):
    put(tmp_path / "_g=1" / "a.csv", "y,_g\n1,1.5\n")
    assert dense(read(tmp_path).X) == [[1.5]]


def test_files_with_no_header_keep_their_positions_under_partitions(tmp_path):
    put(tmp_path / "g=3" / "a.csv", "1,10,20\n2,11,21\n")
    trained = read(tmp_path, target="1")
    assert dense(read_for(trained, tmp_path, labelled=False).X) == dense(trained.X) == [[10, 20, 3], [11, 21, 3]]


def test_a_model_from_before_partitions_were_read_does_without_them(tmp_path):
    put(tmp_path / "g=3" / "a.csv", "1,10,20\n2,11,21\n")
    assert dense(read_for(read(tmp_path / "g=3", target="1"), tmp_path).X) == [[10, 20], [11, 21]]


def test_partitions_above_the_named_files_are_not_lost_in_silence(tmp_path):
    for zone in "ns":
        put(tmp_path / "run=1" / f"zone={zone}" / "a.csv", "y,x\n1,2\n")
    for paths in (sorted(tmp_path.glob("*/*")), sorted(tmp_path.glob("*/*/*"))):
        with pytest.warns(UserWarning, match="folders differ in zone=, which"):
            trained = read_dataset(paths, Request(target="y"), Single())
        with pytest.warns(UserWarning, match="folders differ in zone=, which"):
            next(read_chunks(paths, Request(target="y"), Single()))
        assert len(read_dataset(paths, Request().for_model(trained.schema, classes=False), Single()).y) == 2


def test_links_are_followed_but_no_folder_is_read_twice(tmp_path):
    for name, y in {"data/a/1.csv": 1, "data/a.csv": 2, "data/_kept/1.csv": 3, "far/1.csv": 4, "data/z/.x": 0}.items():
        put(tmp_path / name, f"y,x\n{y},0\n")
    links = {"a/up": "..", "z/up": "../..", "latest": "a", "k": "_kept", "m": "../far", "n": "../far", "_no": "gone"}
    for name, target in links.items():
        os.symlink(target, tmp_path / "data" / name)
    assert read(tmp_path / "data").y.tolist() == [1, 2, 3, 4]
    os.symlink("gone.csv", tmp_path / "far" / "2.csv")
    with pytest.raises(InputError, match=r"m/2\.csv is a link to gone\.csv, which is missing"):
        read(tmp_path / "data")


@pytest.mark.parametrize(
    ("names", "noted"),
    [
        (["part-1", "part-10", "part-2"], True),
        (["part-10-ab", "part-9-0c"], True),
        (["month=10/a", "month=9/a"], True),
        (["part-02", "part-10"], False),
        (["a9", "b1"], False),
        (["120f3a", "3b0c11"], False),
    ],
)
def test_an_order_that_is_not_that_of_the_numbers_is_noted(tmp_path, names, noted):
    for name in names:
        put(tmp_path / name, "")
    assert bool(note_on_order([str(tmp_path)])) == noted
    assert bool(note_on_order([str(tmp_path / name) for name in names])) == noted
    assert not note_on_order([str(tmp_path / name) for name in reversed(names)])


def commit(table, version, *actions):
    put(table / "_delta_log" / f"{version:020}.json", "\n".join(map(json.dumps, actions)))


def add(path, **more):
    return {"add": {"path": path, "partitionValues": {"g": "?"}, **more}}


@pytest.fixture
def table(tmp_path):
    """Of its four files, one is removed and one never committed."""
    for y, name in enumerate(["g=a b/0", "g=a b/1", "g=c/2", "g=c/3"]):
        (tmp_path / "t" / name).parent.mkdir(exist_ok=True, parents=True)
        parquet.write_table(pa.table({"y": [y], "x": [1]}), tmp_path / "t" / name)
    commit(tmp_path / "t", 0, {"metaData": {"configuration": {}}}, add("g=a%20b/0"), add("g=c/2"))
    commit(tmp_path / "t", 1, add("g=a%20b/1"), {"remove": {"path": "g=a%20b/0"}})
    return tmp_path / "t"


def test_only_a_delta_tables_live_files_are_read(table):
    assert by_target(read(table)) == (["x", "g=a b", "g=c"], [(1, [1, 1, 0]), (2, [1, 0, 1])])
    assert read(table.parent).y.tolist() == [1, 2]
    assert read(table / "g=a b").y.tolist() == [1]


def test_a_delta_log_may_start_at_a_checkpoint(table):
    (table / "_delta_log" / f"{0:020}.json").unlink()
    with pytest.raises(InputError, match=r"Delta table .* lacks version 0"):
        read(table)
    state = {"add": [{"path": "g=a%20b/1"}, {"path": "g=c/2"}, None], "remove": [None, None, {"path": "g=a%20b/0"}]}
    parquet.write_table(pa.table(state), table / "_delta_log" / f"{1:020}.checkpoint.parquet")
    commit(table, 2, {"remove": {"path": "g=c/2"}}, add("g=c/3"))
    assert read(table).y.tolist() == [1, 3]


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (add("g=c/2", deletionVector={"cardinality": 1}), "deletion vector"),
        ({"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "column mapping"),
        (add("g=c/9"), "not in its folder"),
        (add("Xq/2"), "partition"),
        ([], "plain Parquet"),
    ],
)
def test_a_delta_table_that_its_files_do_not_tell_is_refused(table, action, cause):
    commit(table, 2, action)
    with pytest.raises(InputError, match=f"Delta table .*{cause}"):
        read(table)
