"""`gramstep export`, of models that only `gramstep train` makes."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from export_support import counts, policies
from liblinear import liblinearutil
from numpy.testing import assert_allclose

ROWS = "1 1:1 3:2\n-1 2:1.5\n1 1:2 2:0.5\n-1 2:1 3:0.5\n"


def train_on_table(run, flags=""):
    frame = policies()[["zone", "power", "income", "years", "share"]].assign(claims=counts())
    frame.to_csv("rows.csv", index=False)
    assert run(f"train rows.csv -o model --family poisson --target claims --impute {flags}").status == 0
    return frame


@pytest.mark.parametrize("terms", ["--categorical power", "--formula zone+C(power)+log(income)"])
def test_the_exposure_and_the_offset_are_columns(run, terms):
    frame = train_on_table(run, f"--exposure years --offset share {terms}")
    frame.loc[0, "years"] = 0
    frame.to_csv("rows.csv", index=False)
    expected = np.array(run("predict model rows.csv").out.split(), float)
    assert run("export model -o model.onnx") == run("export model table.CSV") == (0, "", "")
    columns = {name: frame[name].to_numpy(float) for name in ("income", "years", "share")}
    columns |= {name: frame[name].to_numpy(object) for name in ("zone", "power")}
    assert_allclose(onnxruntime.InferenceSession("model.onnx").run(None, columns)[0], expected, rtol=1e-12)
    offsets = pd.read_csv("table.CSV")[-2:]
    assert (offsets.variable.tolist(), offsets.coefficient.tolist()) == (["share", "log(years)"], [1, 1])


def test_an_intercept_alone_keeps_its_exposure(run):
    Path("rows.csv").write_text("claims,years\n1,0.5\n5,1.5\n")
    run("train rows.csv -o model --family poisson --target claims --exposure years")
    run("export model model.onnx")
    assert_allclose(onnxruntime.InferenceSession("model.onnx").run(None, {"years": np.array([1.0, 2])})[0], [3, 6])


@pytest.mark.parametrize("from_zero", [False, True])
def test_liblinear_counts_features_from_1(run, from_zero):
    Path("theirs.svm").write_text(ROWS)
    Path("ours.svm").write_text(ROWS.replace("1:", "0:").replace("2:", "1:").replace("3:", "2:") if from_zero else ROWS)
    run("train ours.svm -o model")
    done = run("export model -o theirs --format liblinear")
    assert (done.status, "add 1 to each index" in done.err) == (0, from_zero)
    y, rows = liblinearutil.svm_read_problem("theirs.svm")
    chances = liblinearutil.predict(y, rows, liblinearutil.load_model("theirs"), "-q -b 1")[2]
    expected = np.loadtxt(run("predict model ours.svm --proba").out.splitlines(), delimiter=",")
    assert_allclose(np.array(chances)[:, ::-1], expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("-o old --format onnx", "onnx format cannot express hashing, and the model was fitted with --hash-bits 4"),
        ("-o old --format csv", "csv format cannot express hashing"),
        ("-o old --format liblinear", "liblinear format cannot express hashing"),
        ("-o old", "cannot tell the format of old; end its name in .onnx, .liblinear, .csv, or give --format"),
        ("-o old --format onx", "Did you mean 'onnx'?"),
        ("-o model --format csv", "also reads or writes that file"),
        ("-o nowhere/model.csv", "does not exist"),
        ("", "name one file"),
        ("a.csv -o b.csv", "name one file"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(run, arguments, reason):
    train_on_table(run, "--hash-bits 4 --alpha 1")
    Path("old").write_text("kept")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = run(f"export model {arguments}")
    assert (done.status, reason in done.err) == (1, True), done.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
