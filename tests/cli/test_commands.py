import json
import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file
from support import ALL_TESTS, mpiexec, on_a_terminal

import gramstep as gs
from gramstep.cli import demo

X = np.array([[1, 0], [2, 1], [0, 1], [3, 0], [1, 2], [0, 0], [2, 2], [0, 4]], float)
Y = np.array([0, 1, 0, 1, 1, 0, 0, 1])
OPTIMUM = [0.6474763, 0.6112678]
POLICIES = "id,claims,years,zone\n1,2,1,n\n2,1,2,n\n3,4,0.5,s\n4,8,1.5,s\n5,0,0,s\n"
FREQUENCY = "train policies.csv -o m --family poisson --target claims --exposure years --drop id"


@pytest.fixture
def run(run, tmp_path):
    """In a folder that holds a.svm and policies.csv."""
    dump_svmlight_file(X, Y, "a.svm", zero_based=False)
    (tmp_path / "policies.csv").write_text(POLICIES)
    return run


def test_the_exposure_follows_a_model_between_python_and_the_command_line(run):
    run(FREQUENCY)
    table, counts = pd.read_csv("policies.csv"), [1, 2, 3, 9, 0]
    assert gs.load("m").predict(table) == pytest.approx(counts)
    explained = run("evaluate m policies.csv --json").json["deviance_explained"]
    assert gs.load("m").score(table, table.claims) == pytest.approx(explained)
    with pytest.warns(UserWarning, match="rates per unit"):
        assert gs.load("m").predict(table[["zone"]]) == pytest.approx([1, 1, 6, 6, 6])

    table = table[:4]
    gs.GLMRegressor("poisson").fit(table[["zone"]], table.claims, offset=np.log(table.years)).save("p")
    assert "fitted with an offset" in run("predict p policies.csv").err
    assert list(map(float, run("predict p policies.csv --exposure years").out.split())) == pytest.approx(counts)
    measures = run("evaluate p policies.csv --target claims --exposure years --json").json
    assert measures["deviance_explained"] == pytest.approx(explained)
    assert run("predict p policies.csv --exposure yeers").status == 1


def test_held_out_rows_have_their_exposure_found_by_name(run):
    pd.read_csv("policies.csv")[["years", "claims", "id", "zone"]].to_csv("moved.csv", index=False)
    command = FREQUENCY.replace("--exposure years", "--exposure 3") + " --json --valid"
    assert run(command, "moved.csv").json["valid_deviance"] == run(command, "policies.csv").json["valid_deviance"]


def test_amounts_taken_for_classes_get_a_note(run):
    assert "--family gaussian" in run("train - -o m", stdin="".join(f"{n} 1:{n % 3}\n" for n in range(40))).err


def test_doctor_reports_a_measured_link(run):
    facts = run("doctor --json").json
    assert facts["gramstep"] == gs.__version__
    assert facts["threads_per_rank"] >= 1
    assert re.search("C compiler|Python.h", facts["gpu_toolchain"])
    assert "measured on 2 local ranks" in facts["link_figures_from"]


def test_train_show_predict_evaluate(run, tmp_path):
    assert run("train a.svm -o m --json").json["converged"]
    shown = run("show m --json").json
    assert list(shown) == ["coef", "intercept", "features", "classes", "result"]
    assert shown["coef"][0] == pytest.approx(OPTIMUM)
    assert (shown["features"], shown["classes"]) == (["1", "2"], [0, 1])

    model = gs.load("m")
    assert run("predict m a.svm").out.split() == list(map(str, model.predict(X)))
    assert run("predict m a.svm --proba -o p.csv").out == ""
    chances = np.loadtxt("p.csv", delimiter=",")
    assert chances == pytest.approx(model.predict_proba(X), abs=1e-15)
    assert run("evaluate m a.svm --json").json == pytest.approx(
        {
            "rows": 8,
            "log_loss": metrics.log_loss(Y, chances),
            "accuracy": model.score(X, Y),
            "gini": 0.5,
            "auc": metrics.roc_auc_score(Y, chances[:, 1]),
        }
    )


def test_the_model_keeps_the_index_base_and_its_width(run):
    run("train a.svm -o m")
    narrow, wide = (run("predict m - --proba", stdin=line) for line in ("1:1", "1 1:1 9:5"))
    assert narrow.out == wide.out
    assert "ignored 1 entry" in wide.err
    run("train - -o m", stdin="1 0:1\n0 1:1\n")
    assert run("predict m -", stdin="1 1:1\n").out == "0\n"


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("-C 2 --l1-ratio 0.5", gs.LogisticRegression(C=2, l1_ratio=0.5)),
        ("--alpha 0.25", gs.LogisticRegression(C=0.5)),
        ("--family svm", gs.LinearSVC()),
        ("--family hinge", gs.LinearSVC(loss="hinge")),
        ("--family poisson -C 0.5", gs.GLMRegressor(family="poisson", alpha=0.25)),
        ("--epochs 3 --batch-size 2", gs.LogisticRegression(solver=gs.SGD(epochs=3, batch_size=2))),
    ],
)
def test_flags_mean_what_the_parameters_mean(run, flags, model):
    assert run(f"train a.svm -o m {flags}").status == 0
    assert gs.load("m").get_params() == model.get_params()
    assert run("evaluate m a.svm --json").json["rows"] == 8
    assert "(intercept)" in run("show m").out


def test_claim_frequency_from_a_raw_table(run):
    assert "left out 1 row" in run(FREQUENCY).err
    assert np.array(run("predict m policies.csv").out.split(), float) == pytest.approx([1, 2, 3, 9, 0])
    rates = run("predict m -", stdin="zone\ns\n")
    assert float(rates.out) == pytest.approx(6)
    assert "rates" in rates.err

    deviance = metrics.mean_poisson_deviance([2, 1, 4, 8], [1, 2, 3, 9])
    expected = {"rows": 4, "deviance": deviance, "deviance_explained": 1 - 4 * deviance / 11.8470810}
    expected["gini"] = 3 / 5 - 3 / 15  # the lower rate has that much more of the exposure than of the claims
    assert run("evaluate m policies.csv --json").json == pytest.approx(expected)
    lines = [line.split() for line in run("show m").out.splitlines()]
    assert ["zone=s", "1.79176", "6"] in lines
    assert ["zone", "n"] in lines


def test_labels_are_matched_across_spellings(run):
    run("train - -o m --target y", stdin="y,x\nTRUE,3\nFALSE,-3\n")
    assert run("predict m -", stdin="x\n-2\n2\n").out == "FALSE\nTRUE\n"
    assert run("evaluate m - --json", stdin="y,x\n1,3\n0,-3\n").json["accuracy"] == 1
    assert "'maybe' is not one of the model's classes" in run("evaluate m -", stdin="y,x\nmaybe,3\n").err


def test_a_model_fitted_in_python_reads_files(run):
    gs.GLMRegressor().fit(X, X @ [1, 2]).save("m")
    assert float(run("predict m -", stdin="3,4\n").out) == pytest.approx(11)
    assert run("evaluate m - --target t --json", stdin="a,t,b\n3,11,4\n1,1,0\n").json["deviance"] < 1e-12


def test_names_from_files_stay_text(run, tmp_path):
    table = 'y$^$,[red]a\x1b[2J\n"=1+1,",1\n"=1+1,",2\n$\\bad$,-1\n$\\bad$,-2\n'
    run("train - -o m --target y$^$", stdin=table)
    assert "[red]a\\x1b[2J" in run("show m").out
    assert run("predict m -", stdin=table).out.splitlines()[0] == '"\'=1+1,"'
    run("train - -o m --target $\\bad$ --family gaussian", stdin="$\\bad$,x\n1,2\n2,3\n4,4\n")
    assert run("evaluate m - --plot p.svg", stdin="$\\bad$,x\n1,2\n2,3\n").status == 0
    assert "$\\bad$" in (tmp_path / "p.svg").read_text()


def test_held_out_measure_history_and_plots(run, tmp_path):
    trained = run("train a.svm -o m --valid a.svm --history h.jsonl --tensorboard logs --plot c.png --json")
    measured = run("evaluate m a.svm --json --plot e.png").json
    history = [json.loads(line) for line in (tmp_path / "h.jsonl").read_text().splitlines()]
    assert history == trained.json["history"]
    assert {"objective", "seconds", "bytes_sent"} < set(history[0])
    assert history[-1]["valid_log_loss"] == pytest.approx(measured["log_loss"])
    assert trained.json["valid_log_loss"] == pytest.approx(measured["log_loss"])
    assert "valid log loss" in trained.err
    assert b"valid_log_loss" in next((tmp_path / "logs").iterdir()).read_bytes()
    assert {(tmp_path / name).read_bytes()[:4] for name in ("c.png", "e.png")} == {b"\x89PNG"}


@pytest.mark.parametrize("family", ["logistic", "svm"])
def test_three_classes(run, family):
    dump_svmlight_file(X, [70, -3, 8, -3, 8, 70, -3, 8], "three.svm")
    assert run(f"train three.svm -o m --valid three.svm --family {family}").status == 0
    assert set(run("predict m three.svm").out.split()) <= {"-3", "8", "70"}
    assert 0.5 < run("evaluate m three.svm --json --plot p.pdf").json["auc"] <= 1
    assert "class 70" in run("show m").out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train missing.svm -o no/folder/m", "cannot write no/folder/m"),
        ("train a.svm -o .", "it is a folder"),
        ("train a.svm -o a.svm", "also reads"),
        ("train b.svm -o m", "Did you mean 'a.svm'"),
        ("train a.svm -o m --family poison", "Did you mean 'poisson'"),
        ("train a.svm -o m --solver casgd", "Did you mean 'ca-sgd'"),
        ("train a.svm -o m --precision bf61", "Did you mean 'bf16'"),
        ("train a.svm -o m -C 1 --alpha 1", "give one"),
        ("train a.svm -o m --grid 2", "such as 2x4"),
        ("train a.svm -o m --solver admm --epochs 2", "--epochs is for SGD"),
        ("train a.svm -o m --plot p.bmp", "must end in"),
        ("train policies.csv -o m --target claim", "Did you mean 'claims'"),
        ("train policies.csv -o m --target claims --exposure years", "--exposure needs"),
        ("show a.svm", "not a gramstep model"),
        ("predict m a.svm", "m: No such file"),
    ],
)
def test_bad_input_gets_one_line(run, command, message):
    status, out, err = run(command)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert not os.path.exists("m")


@pytest.mark.parametrize("command", ["train", "predict", "evaluate", "show", "demo"])
def test_help_shows_an_example(run, command):
    assert f"  gramstep {command}" in run(f"{command} --help").out


def test_the_program_starts_without_heavy_imports(run):
    assert run("--version").out == f"gramstep {gs.__version__}\n"
    script = "import sys, gramstep.cli; print({'numpy', 'numba', 'sklearn', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_closed_standard_output_is_no_error(run):
    run("train a.svm -o m")
    done = subprocess.run(["sh", "-c", '"$0" -m gramstep show m >&-', sys.executable], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_terminal_gets_a_progress_bar(run):
    drawn = on_a_terminal(lambda: run("train a.svm -o m"))
    assert "objective" in drawn
    assert "\x1b[" in drawn


def test_ranks_train_and_rank_zero_alone_reports(run):
    command = [sys.executable, "-m", "gramstep", *FREQUENCY.split(), "--valid", "policies.csv", "--json"]
    finished = mpiexec(2, *command, timeout=200)
    assert json.loads(finished.stdout)["plan"]["ranks"] == 2
    assert gs.load("m").coef_ == pytest.approx([np.log(6)])
    failed = mpiexec(2, *command, "--weight", "nothing", timeout=200)
    assert failed.returncode == 1
    assert failed.stderr.count("no column 'nothing'") == 1


def test_a_warning_on_one_rank_reaches_the_user_once(run, tmp_path):
    rows = "".join(f"{row % 3},{zone}\n" for row, zone in enumerate("ns" * 20))
    (tmp_path / "train.csv").write_text(f"claims,zone\n{rows}")
    (tmp_path / "valid.csv").write_text(f"claims,zone\n{rows}1,west\n")
    command = "train train.csv -o m --family poisson --target claims --valid valid.csv"
    finished = mpiexec(2, sys.executable, "-m", "gramstep", *command.split(), timeout=200)
    assert finished.returncode == 0
    assert finished.stderr.count("warning: rank 1: column 'zone': 1 unseen level") == 1


def test_tweedie_with_an_exposure_says_what_it_assumes_and_how_the_totals_compare(run, tmp_path):
    table = pd.DataFrame({"x": [0, 0, 0, 1, 1, 1], "years": [0.01, 1, 1] * 2, "paid": [90, 0, 80, 300, 150, 0]})
    table.to_csv("paid.csv", index=False)
    trained = run("train paid.csv -o m --family tweedie --target paid --exposure years --json")
    assert "note: --exposure is an offset" in trained.err
    assert trained.json["actual_over_expected"] == pytest.approx(620 / gs.load("m").predict(table).sum())
    assert trained.json["actual_over_expected"] < 0.5


def test_warnings_name_a_tables_columns(run, tmp_path):
    (tmp_path / "t.csv").write_text("y,km,m,age\n1,1,1000,30\n3,2,2000,-999\n2,4,4000,45\n5,3,3000,50\n4,7,7000,20\n")
    said = run("train t.csv -o m --family gaussian --target y").err
    assert "aliased columns: 'km', 'm' are" in said
    assert "row 1, column 'age': the extreme value -999" in said


def test_a_failure_on_one_rank_ends_the_job(run):
    script = (
        "from gramstep.cli import main; from gramstep.comm.launch import world; "
        "from gramstep.data.readers import libsvm\n"
        "if world().rank == 1: libsvm.read_sources = lambda *_, **__: 1 / 0\n"
        "main('train a.svm -o m'.split())"
    )
    failed = mpiexec(2, sys.executable, "-c", script, timeout=100)
    assert failed.returncode != 0
    assert "rank 1 failed" in failed.stderr


def test_the_demo_sends_fewer_messages_for_the_same_loss(run):
    status, out, err = run("demo")
    assert status == 0, err
    plain, avoiding = (line.split() for line in out.splitlines() if line.startswith(("SGD,", "CA-SGD,")))
    assert float(avoiding[2]) == pytest.approx(float(plain[2]), rel=0.02)
    assert int(avoiding[4].replace(",", "")) < int(plain[4].replace(",", ""))


def test_the_demo_names_the_missing_extra(run, monkeypatch):
    monkeypatch.setattr(demo.shutil, "which", lambda *_, **__: None)
    assert 'needs the "mpich" extra; install it with: ' in run("demo").err


@pytest.mark.skipif(not ALL_TESTS, reason="in make test-all")
def test_real_claims_give_the_means_that_glum_gives(run, real_data):
    glum = pytest.importorskip("glum")
    path = real_data / "tables" / "freMTPL2freq.parquet"
    run("train -o m --family poisson --target ClaimNb --exposure Exposure --drop IDpol --alpha 1e-5", path)
    run("predict m -o means", path)
    frame = pd.read_parquet(path)
    rows, offset = frame.iloc[:, 3:].astype({"VehGas": "category"}), np.log(frame.Exposure)
    peer = glum.GeneralizedLinearRegressor(family="poisson", alpha=1e-5, l1_ratio=0, gradient_tol=1e-10)
    expected = peer.fit(rows, frame.ClaimNb, offset=offset).predict(rows, offset=offset)
    np.testing.assert_allclose(np.loadtxt("means"), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "flags", "measure", "least"),
    [
        ("bike_hour.csv.xz", "--family poisson --target cnt --drop casual,registered", "deviance_explained", 0.4),
        ("higgs_7k.tsv.xz", "", "auc", 0.67),
    ],
)
def test_real_tables_train_as_they_are(run, real_data, name, flags, measure, least):
    assert run(f"train -o m {flags}", real_data / "tables" / name).status == 0
    assert run("evaluate m --json", real_data / "tables" / name).json[measure] > least
