"""Slips of a first use of the commands, each of which must be named."""

import pandas as pd
import pytest

TRAIN = "train a.csv -o m --target y"


@pytest.fixture(autouse=True)
def table(run):
    pd.DataFrame({"y": [0.5, 2, 1, 4], "x": [1, 2, 3, 5], "wind speed": [3, 1, 4, 1]}).to_csv("a.csv", index=False)


def test_amounts_under_the_default_family_get_the_flag_to_give(run):
    assert "give --family gaussian" in run(TRAIN).err


@pytest.mark.parametrize("family", ["normal", "Linear", "ols"])
def test_other_names_of_least_squares_lead_to_gaussian(run, family):
    assert "Did you mean 'gaussian'" in run(f"{TRAIN} --family {family}").err


def test_an_l1_share_of_no_penalty_is_reported(run):
    result = run(f"{TRAIN} --family gaussian --l1-ratio 1")
    assert (result.status, "--l1-ratio has no effect" in result.err) == (0, True)
    for penalised in ("--family gaussian --alpha 0.1", "--family gaussian --alpha 0", "--update m"):
        assert "--l1-ratio" not in run(f"{TRAIN} {penalised} --l1-ratio 1").err


@pytest.mark.parametrize("terms", ["x + wind speed", "x + wind (°C)", "Q('wind speed')"])
def test_a_formula_with_an_odd_name_is_told_of_backquotes(run, terms):
    assert "`backquotes`" in run("train a.csv -o m --family gaussian --formula", f"y ~ {terms}").err


def test_predictions_under_the_name_of_another_format_are_reported(run):
    run(f"{TRAIN} --family gaussian")
    assert "p.XLSX is written as plain CSV" in run("predict m a.csv -o p.XLSX").err
    assert "p.csv.gz is written as plain CSV" in run("predict m a.csv -o p.csv.gz").err
    assert not run("predict m a.csv -o p.txt").err
