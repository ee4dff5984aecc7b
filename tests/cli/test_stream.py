import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import log_loss
from support import coefficients

import gramstep as gs


@pytest.fixture
def log(run):
    """As log.csv, and in halves as monday.csv and tuesday.csv. The site "new" comes late."""
    rng = np.random.default_rng(0)
    site = np.concatenate([rng.choice(["a", "b"], 1500), rng.choice(["a", "b", "new"], 1500)])
    frame = pd.DataFrame({"x": rng.normal(size=3000).round(3), "site": site, "hours": rng.integers(1, 4, 3000)})
    margin = frame.x / 2 + (site == "b") - (site == "new")
    frame["click"] = (margin + rng.logistic(size=3000) > 0).astype(int)
    frame["visits"] = rng.poisson(frame.hours * np.exp(margin))
    for name, rows in {"log": frame, "monday": frame[:1500], "tuesday": frame[1500:]}.items():
        rows.to_csv(f"{name}.csv", index=False)
    return frame


CLICKS = "--target click --drop visits,hours"


def assert_near(streamed, whole, atol=0.02):
    streamed, whole = gs.load(streamed), gs.load(whole)
    assert list(streamed.coef_names_) == list(whole.coef_names_)
    np.testing.assert_allclose(coefficients(streamed), coefficients(whole), atol=atol)


@pytest.mark.parametrize(
    "flags",
    [
        f"{CLICKS} --alpha 0.01",
        f"{CLICKS} --family svm --hash-bits 4",
        "--family poisson --target visits --exposure hours --drop click -C 0.02",
        "--family poisson --formula visits~site+x+offset(log(hours))",
    ],
)
def test_a_stream_gives_the_model_of_a_whole_fit(run, log, flags):
    run(f"train log.csv -o whole {flags}")
    facts = run(f"train log.csv -o streamed {flags} --stream --chunk-rows 500 --json").json
    assert facts["rows"] == 3000
    assert facts["chunks"] >= 5
    assert_near("streamed", "whole")


def test_parquet_and_a_pipe_stream_too(run, log):
    log.to_parquet("log.parquet")
    flags = "--family gaussian --target visits --stream --chunk-rows 700"
    run("train log.csv -o whole --family gaussian --target visits")
    run(f"train log.parquet -o parquet {flags}")
    run(f"train - -o pipe {flags}", stdin=log.to_csv(index=False))
    assert_near("parquet", "whole", 1e-8)
    assert_near("pipe", "whole", 1e-8)


@pytest.mark.parametrize("first", ["-C 1", "--stream", "--tune --folds 2"])
def test_an_update_reports_the_loss_before_it_learns(run, log, first):
    run(f"train monday.csv -o model {CLICKS} {first}")
    with pytest.warns(UserWarning, match="new"):
        before = log_loss(log.click[1500:], gs.load("model").predict_proba(log[1500:]))
    done = run("train tuesday.csv --update model --history history.jsonl --valid log.csv --plot stream.svg --json")
    assert done.json["progressive_log_loss"] == pytest.approx(before)
    assert done.json["valid_log_loss"] == pytest.approx(log_loss(log.click, gs.load("model").predict_proba(log)))
    assert f"chunk 1  rows 1,500  log loss {before:.6g}" in done.err
    with open("history.jsonl") as history:
        assert json.load(history)["log_loss"] == pytest.approx(before)
    run(f"train log.csv -o whole {CLICKS} -C {gs.load('model').C}")
    assert_near("model", "whole")


def test_an_update_forgets_and_takes_another_penalty(run, log):
    flags = "--family gaussian --target visits"
    log.assign(w=np.repeat([0.25, 1], 1500)).to_csv("weighted.csv", index=False)
    run(f"train weighted.csv -o whole {flags} --weight w --alpha 0.1 --l1-ratio 0.5 --tol 1e-12")
    run(f"train monday.csv -o monday {flags} --alpha 1")
    run(f"train tuesday.csv -o both --update monday {flags} --forget 0.25 --alpha 0.1 --l1-ratio 0.5 --stream")
    assert_near("both", "whole", 1e-5)


def test_a_day_with_no_rows_changes_nothing(run, log):
    log[:0].to_csv("holiday.csv", index=False)
    run(f"train monday.csv -o monday {CLICKS}")
    assert run("train holiday.csv -o after --update monday --json").json["rows"] == 0
    assert_near("after", "monday", 0)


def test_libsvm_indices_may_come_late(run):
    X = np.random.default_rng(0).normal(size=(400, 4)).round(3)
    X[:200, [0, 3]] = 0
    dump_svmlight_file(X, X @ [1, 2, 3, 4] + 5, "rows.svm", zero_based=True)
    run("train rows.svm -o model --family gaussian --stream --chunk-rows 100")
    np.testing.assert_allclose(coefficients(gs.load("model"))[0], [1, 2, 3, 4, 5], atol=1e-9)


@pytest.mark.parametrize("labels", [("no", "yes"), (1, -1)])
def test_the_second_class_may_come_late(run, log, labels):
    late = pd.concat([log[log.click == 0][:150], log]).assign(click=lambda rows: np.take(labels, rows.click))
    late.to_csv("late.csv", index=False)
    run(f"train late.csv -o whole {CLICKS}")
    run(f"train late.csv -o streamed {CLICKS} --stream --chunk-rows 100")
    assert gs.load("streamed").classes_.tolist() == sorted(labels)
    assert_near("streamed", "whole", 0.1)


def test_a_third_class_must_be_announced(run, log):
    log.assign(click=np.where(log.site == "new", 2, log.click)).to_csv("three.csv", index=False)
    command = f"train three.csv -o model {CLICKS} --stream --chunk-rows 1000"
    assert "the label 2 is not one of the model's classes, [0, 1]; list them all with --classes" in run(command).err
    assert run(command, "--classes", "0,1,2").status == 0
    assert set(gs.load("model").predict(log[log.site == "new"])) == {2}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("tuesday.csv --update model --family poisson", "--family is 'poisson', but the model was trained with"),
        ("tuesday.csv --update model --hash-bits 8", "trained without it"),
        ("tuesday.csv --update model --drop x", "which the model uses"),
        ("tuesday.csv --update model --target hours", "--target is 'hours', but the model was trained with 'click'"),
        ("tuesday.csv --update model --offset hours", "--offset is 'hours', but the model was trained without it"),
        ("bad.csv --update model", "train a new model with --categorical 'x'"),
        ("tuesday.csv --update model --summary", "--summary needs all rows at once"),
        ("tuesday.csv --update model --history model", "also reads or writes"),
        ("tuesday.csv bad.csv --update model --stream --chunk-rows 500", "bad.csv, line 3"),
        ("tuesday.csv --update tuesday.csv", "not a"),
        (f"log.csv -o model {CLICKS} --forget 0.5", "--forget needs --update"),
        (f"log.csv -o model {CLICKS} --stream --family hinge", "use --family svm"),
        (f"zeros.csv -o model {CLICKS} --stream", "every row has the class 0"),
    ],
)
def test_a_refusal_leaves_the_model(run, log, tmp_path, command, message):
    (tmp_path / "bad.csv").write_text("x,site,click\n1,a,0\noops,a,1\n")
    log[log.click == 0].to_csv("zeros.csv", index=False)
    run(f"train monday.csv -o model {CLICKS}")
    before = (tmp_path / "model").read_bytes()
    done = run(f"train {command}")
    assert (done.status, (tmp_path / "model").read_bytes()) == (1, before)
    assert message in done.err


def test_a_model_keeps_its_exposure_and_weights_in_python(run, log):
    run("train monday.csv -o model --family poisson --target visits --exposure hours --weight click")
    with pytest.raises(ValueError, match="no column 'hours'"):
        gs.load("model").partial_fit(log.drop(columns="hours"), log.visits, log.click)
    with pytest.warns(UserWarning, match="fitted with weights"):
        gs.load("model").partial_fit(log, log.visits)


def test_an_update_notes_that_it_lacks_the_weights_of_a_fit_in_python(run, log):
    gs.GLMRegressor(formula="visits ~ x").fit(log, sample_weight=log.hours).save("model")
    assert "fitted with weights" not in run("train tuesday.csv --update model --weight hours").err
    assert "name their column with --weight" in run("train tuesday.csv --update model").err
