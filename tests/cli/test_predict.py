"""`predict` and `evaluate` over several chunks, which are made short here."""

import csv
import decimal
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyarrow import parquet
from sklearn import metrics

import gramstep as gs

rng, ROWS = np.random.default_rng(0), 41
FRAME = pd.DataFrame(
    {
        "x": rng.integers(1, 6, ROWS) / 4,
        "zone": rng.choice(["a", "b", "c"], ROWS),
        "w": rng.integers(0, 4, ROWS) / 2,
        "y": rng.integers(0, 3, ROWS),
    }
)
X = FRAME[["x", "zone"]]
IDENTIFIERS = ["1", "007", "12345678901234567890123", "1.50", "1e5", "", "NA", "-3", "+4420", "TRUE", "2024-1-2"]
IDENTIFIERS += ['say "hi"', "a,b", "a;b", "two\nlines", "é", "'x", "A7", " padded "]


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr("gramstep.cli.model_input.CHUNK_ROWS", 10)
    monkeypatch.setattr("gramstep.cli.scoring._BLOCK_ROWS", 4)
    monkeypatch.setattr("gramstep.objective.families._BLOCK_ROWS", 7)


@pytest.fixture
def model(run):
    (model := gs.GLMRegressor("poisson").fit(X, FRAME.y)).save("m")
    FRAME.to_csv("a.csv", index=False)
    return model


def rows_of(done):
    assert done.status == 0, done.err
    return list(csv.reader(io.StringIO(done.out)))


@pytest.mark.parametrize("data", ["a.csv", "a.parquet", "-"])
def test_chunks_give_the_predictions_of_the_whole(run, model, data):
    FRAME.to_parquet("a.parquet")
    done = run("predict m", data, stdin=FRAME.to_csv(index=False))
    assert (done.out, done.err) == ("".join(f"{each!r}\n" for each in model.predict(X).tolist()), "")


def test_notes_and_warnings_come_once_and_count_all_chunks(run):
    gs.LogisticRegression().fit(X, FRAME.y).save("m")
    FRAME.assign(zone="new").to_csv("a.csv", index=False)
    lines = run("predict m a.csv --proba").err.splitlines()
    assert len(lines) == 2
    assert lines[0] == "note: the columns are the classes 0, 1, 2"
    assert f"1 unseen level(s) in {ROWS} row(s)" in lines[1]


@pytest.mark.parametrize("output", ["p.csv", "p.parquet"])
def test_a_late_error_leaves_the_old_output(run, model, output):
    Path(output).write_text("old")
    Path("a.csv").write_text(FRAME.to_csv(index=False) + "oops,a,1,1\n")
    done = run("predict m a.csv -o", output)
    assert done.status == 1
    assert f"a.csv, line {ROWS + 2}, column 'x'" in done.err
    assert "absent.csv" in run("predict m absent.csv -o", output).err
    assert Path(output).read_text() == "old"
    assert {path.name for path in Path().iterdir()} == {"m", "a.csv", output}


def test_kept_cells_come_out_as_they_went_in(run, model):
    identifiers = [*map(str, range(ROWS - len(IDENTIFIERS))), *IDENTIFIERS]
    text = FRAME.assign(id=identifiers).to_csv(index=False, float_format="%05.2f")
    Path("a.csv").write_text(text + ",,,,\n", encoding="utf-8")
    header, *rows = rows_of(done := run("predict m a.csv --keep id,1 --keep zone"))
    assert header == ["id", "x", "zone", "prediction"]
    expected = zip(identifiers, FRAME.x, FRAME.zone, model.predict(X).tolist(), strict=True)
    assert rows == [[name, f"{x:05.2f}", zone, repr(mean)] for name, x, zone, mean in expected]
    assert done.err.count("skipped 1 row") == 1
    assert run("predict m a.csv --keep id -o p.parquet").status == 0
    assert parquet.read_table("p.parquet").to_pydict() == {"id": identifiers, "prediction": model.predict(X).tolist()}


def test_a_formula_among_kept_cells_stays_text(run, model):
    cells = ["=1+1", "@SUM(1,2)", "-2+3", " +A1", "-1e-7", "-1,5"]
    FRAME[:6].assign(**{"=id": cells}).to_parquet("a.parquet")
    done = run("predict m a.parquet --keep =id")
    assert [row[0] for row in rows_of(done)] == ["'=id", *(f"'{cell}" for cell in cells[:4]), *cells[4:]]
    assert "4 cell(s) that look like formulas" in done.err


def test_parquet_keeps_its_types(run):
    model = gs.LogisticRegression().fit(X, np.array(["no", "yes", "=no"])[FRAME.y])
    model.save("m")
    kept = {
        "long": pa.array([2**63 + 1, None] + [7] * (ROWS - 2), pa.uint64()),
        "price": pa.array([decimal.Decimal("2.50")] * ROWS),
        "when": pa.array(range(ROWS), pa.timestamp("ns", "UTC")),
        "tags": pa.array([["a"]] * ROWS),
    }
    parquet.write_table(pa.table({**X.to_dict("list"), **kept}), "a.parquet")
    assert run("predict m a.parquet --keep long,price,when,tags --proba -o p.PARQUET").status == 0
    table = parquet.read_table("p.PARQUET")
    assert table.select(list(kept)).equals(parquet.read_table("a.parquet", columns=list(kept)))
    assert table.column_names[4:] == ["probability_=no", "probability_no", "probability_yes"]
    assert_allclose(np.column_stack(table.columns[4:]), model.predict_proba(X))
    assert run("predict m a.parquet -o p.parquet").status == 0
    assert parquet.read_table("p.parquet").to_pydict() == {"prediction": model.predict(X).tolist()}
    rows = rows_of(run("predict m a.parquet --keep long,price"))
    assert [row[:2] for row in rows[1:3]] == [[str(2**63 + 1), "2.50"], ["", "2.50"]]
    assert "write Parquet" in run("predict m a.parquet --keep tags").err


def test_a_partition_and_an_index_can_be_kept(run, model):
    for day, rows in (("01", X[:15]), ("02", X[15:])):
        Path(f"new/day={day}").mkdir(parents=True)
        rows.rename_axis("row").to_parquet(f"new/day={day}/part.parquet")
    rows = rows_of(run("predict m new --keep day,row"))
    assert [row[:2] for row in rows[1:]] == [["01" if at < 15 else "02", str(at)] for at in range(ROWS)]


def test_a_model_without_names_takes_the_columns_that_are_not_kept(run):
    gs.GLMRegressor().fit([[0, 0], [1, 0], [0, 1]], [0, 1, 10]).save("m")
    for text, keep, note in (("a,id,b\n2,k,3\n", "id", "in order: 'a', 'b'"), ("a,b\n2,3\n", "b", "")):
        done = run("predict m - --keep", keep, stdin=text)
        assert float(rows_of(done)[1][1]) == pytest.approx(32)
        assert note in done.err


def test_what_cannot_be_kept_is_refused(run, model):
    X.assign(id=1, prediction=0).to_parquet("numbers.parquet")
    X.assign(id="01").to_parquet("text.parquet")
    gs.GLMRegressor().fit([[0], [1]], [0, 1]).save("line")
    for command, message in {
        "predict m a.csv --keep zon": "no column 'zon'. Did you mean 'zone'?",
        "predict m a.csv --keep ,": "needs the names",
        "predict m numbers.parquet --keep prediction": "the predictions have that name",
        "predict m numbers.parquet text.parquet --keep id": "but earlier rows int64",
        "predict line - --keep id": "--keep needs a table",
    }.items():
        done = run(command, stdin="1 1:2\n")
        assert done.status == 1
        assert message in done.err


def test_counts_and_rates_are_not_mixed(run):
    FRAME.assign(w=FRAME.w + 1).to_parquet("a.parquet")
    X[:10].to_parquet("b.parquet")
    assert run("train a.parquet -o m --family poisson --target y --exposure w").status == 0
    done = run("predict m b.parquet a.parquet -o p.csv")
    assert (done.status, Path("p.csv").exists()) == (1, False)
    assert "only some of the files have the column 'w'" in done.err


def test_parts_that_are_not_in_the_order_of_their_numbers_get_a_note(run, model):
    Path("new").mkdir()
    for part in (2, 10):
        X.to_parquet(f"new/part.{part}.parquet")
    assert "part.10.parquet come before" in run("predict m new").err


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifier_is_measured_over_all_chunks(run, classes):
    frame = FRAME.assign(y=np.array(["1", "2", "other"])[np.sort(FRAME.y % classes)])
    (model := gs.LogisticRegression().fit(X, frame.y)).save("m")
    frame.to_parquet("a.parquet")
    found, proba = run("evaluate m a.parquet --target y --weight w --json").json, model.predict_proba(X)
    areas = [
        metrics.roc_auc_score(frame.y == one, proba[:, at], sample_weight=frame.w)
        for at, one in enumerate(model.classes_)
    ]
    assert found["rows"] == ROWS
    assert found["auc"] == pytest.approx(np.mean(areas))
    assert found["log_loss"] == pytest.approx(metrics.log_loss(frame.y, proba, sample_weight=frame.w))
    assert found["accuracy"] == pytest.approx(model.score(X, frame.y, frame.w))


def test_groups_span_chunks_whose_values_differ_in_kind(run, model):
    frame = FRAME.assign(code=[*[7, 30] * 15, *[2**60 + 1] * (ROWS - 30)], mean=model.predict(X))
    frame.to_parquet("a.parquet")
    groups = run("evaluate m a.parquet --target y --by code --json").json["groups"]
    expected = frame.groupby("code")[["y", "mean"]].sum()
    assert [group["level"] for group in groups] == list(map(str, expected.index))
    assert_allclose([[group["actual"], group["expected"]] for group in groups], expected)


def test_several_targets_are_predicted_side_by_side_and_not_evaluated(run, model):
    (ridge := gs.Ridge().fit(X, FRAME[["y", "w"]])).save("m")
    assert_allclose(np.array(rows_of(run("predict m a.csv")), float), ridge.predict(X))
    assert rows_of(run("predict m a.csv --keep y"))[0] == ["y", "prediction_1", "prediction_2"]
    assert "has 2 targets" in run("evaluate m a.csv --target y").err


@pytest.mark.parametrize("weighted", [False, True])
def test_a_regression_is_measured_over_all_chunks(run, model, weighted):
    found = run("evaluate m a.csv --target y --json" + " --weight w" * weighted).json
    y, means, w = FRAME.y.to_numpy(), model.predict(X), FRAME.w.to_numpy() if weighted else np.ones(ROWS)
    assert found["deviance"] == pytest.approx(metrics.mean_poisson_deviance(y, means, sample_weight=w))
    assert found["deviance_explained"] == pytest.approx(metrics.d2_tweedie_score(y, means, sample_weight=w, power=1))
    assert found["gini"] == pytest.approx((w * y) @ np.sign(means[:, None] - means) @ w / (w @ y * w.sum()))
