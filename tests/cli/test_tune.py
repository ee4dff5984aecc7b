"""`train --tune` against the estimators."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import mpiexec, on_a_terminal

import gramstep as gs

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(120, 12))).add_prefix("x").assign(zone=RNG.choice(list("nsew"), 120))
YEARS, CUSTOMERS = RNG.uniform(0.5, 2, 120), [f"c{number}" for number in RNG.integers(40, size=120)]
CLAIMS = RNG.poisson(YEARS * np.exp(TABLE.x0 / 2 + (TABLE.zone == "n")))
TUNE = "train rows.csv -o m --family poisson --target claims --exposure years --l1-ratio 1 --tune --json"


@pytest.fixture
def run(run):
    TABLE.assign(claims=CLAIMS, years=YEARS, customer=CUSTOMERS).to_csv("rows.csv", index=False)
    return run


@pytest.mark.parametrize("groups", [None, CUSTOMERS, 2**60 + np.arange(120) // 3, np.arange(120) // 3])
def test_the_choice_is_that_of_the_estimator(run, groups):
    TABLE.assign(claims=CLAIMS, years=YEARS, customer=groups).to_csv("rows.csv", index=False)
    facts = run(TUNE, "--folds", 3, "--drop" if groups is None else "--group", "customer").json
    model = gs.GLMRegressorCV("poisson", l1_ratio=1, cv=3).fit(TABLE, CLAIMS, groups=groups, offset=np.log(YEARS))
    assert_allclose(pd.DataFrame(facts["cv_results"]), pd.DataFrame(model.cv_results_), rtol=1e-6)
    assert facts["alpha"] == gs.load("m").alpha == pytest.approx(model.alpha_)
    predicted = np.array(run("predict m rows.csv").out.split(), float)
    assert_allclose(predicted, model.predict(TABLE, offset=np.log(YEARS)), rtol=1e-6)


def test_a_file_of_held_out_rows_decides(run):
    whole = pd.read_csv("rows.csv")
    whole[:80].to_csv("rows.csv", index=False)
    whole[80:].to_csv("valid.csv", index=False)
    facts = run(TUNE, "--drop", "customer", "--valid", "valid.csv").json
    assert facts["held_out_deviance"] == min(facts["cv_results"]["deviance"])
    assert facts["held_out_deviance"] == pytest.approx(run("evaluate m valid.csv --json").json["deviance"])


@pytest.mark.parametrize("family", ["logistic", "svm"])
def test_a_classifier_is_saved_with_its_C(run, family):
    TABLE.assign(claims=np.minimum(CLAIMS, 2)).to_csv("rows.csv", index=False)
    facts = run(f"train rows.csv -o m --family {family} --target claims --tune --folds 2 --json").json
    model = gs.load("m")
    assert pytest.approx(1 / (120 * facts["alpha"])) == model.C
    assert_allclose(model.coef_.copy(), model.fit(TABLE, np.minimum(CLAIMS, 2)).coef_, atol=1e-5)


def test_ranks_make_the_same_choice_from_a_cache(run):
    command = f"{TUNE} --group customer --cache parsed"
    alone, again = run(command).json, run(command).json
    ranks = json.loads(mpiexec(2, sys.executable, "-m", "gramstep", *command.split(), timeout=200).stdout)
    for other in (again, ranks):
        assert_allclose(other["cv_results"]["deviance"], alone["cv_results"]["deviance"], rtol=1e-7)


def test_a_bar_a_picture_and_a_history(run, tmp_path):
    assert "alpha" in on_a_terminal(lambda: run(TUNE, "--drop", "customer", "--plot", "p.svg", "--history", "h"))
    assert "zone=n" in (tmp_path / "p.svg").read_text()
    assert len(pd.read_json("h", lines=True)) == 100


@pytest.mark.filterwarnings("ignore:the best penalty")
def test_the_other_commands_read_a_model_that_chose_its_penalty(run):
    model = gs.LogisticRegressionCV(Cs=3, cv=2).fit(TABLE, CLAIMS > 1)
    model.save("m")
    TABLE.assign(many=CLAIMS > 1).to_csv("rows.csv", index=False)
    assert run("evaluate m rows.csv --target many --json").json["accuracy"] == model.score(TABLE, CLAIMS > 1)
    assert run("show m --json").json["coef"] == model.coef_.tolist()
    assert f"{model.C_[0]:g}" in run("show m").out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--tune --alpha 1", "leave out -C and --alpha"),
        ("--folds 3", "--folds needs --tune"),
        ("--tune --folds 1", "--folds=1 must be"),
        ("--tune --folds 121 --drop customer", "more folds than there are rows"),
        ("--tune --group custmer", "no column 'custmer'"),
        ("--tune --group customer --valid rows.csv", "with --valid the choice is made there"),
    ],
)
def test_bad_flags_are_named(run, flags, message):
    status, _, err = run(f"train rows.csv -o m --family poisson --target claims {flags}")
    assert status == 1
    assert message in err
