"""A model meets files that another program wrote, and may have nothing but an intercept."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gramstep as gs

TRAIN = "train a.csv -o m --family gaussian"


def numbers(done):
    assert done.status == 0, done.err
    return [float(word) for word in done.out.split()]


@pytest.mark.parametrize("how", [("--target", "y", "--categorical", "g"), ("--formula", "y ~ C(g)")])
def test_a_level_is_found_with_more_zeros(run, how):
    Path("a.csv").write_text("g,y\n2.5,1\n2.5,3\n7.50,6\n7.50,8\n")
    Path("b.csv").write_text("g,k\n7.5,1\n2.500,1\n7.500,1\n")
    assert run(TRAIN, *how).status == 0
    assert run("show m --json").json["features"] == ["g=7.50"]
    done = run("predict m b.csv")
    assert (numbers(done), done.err) == (pytest.approx([7, 2, 7]), "")


def test_boolean_levels_are_found_in_the_frames_own_csv(run):
    frame = pd.DataFrame({"g": pd.Categorical([True, True, False, False])})
    gs.GLMRegressor().fit(frame, [1, 3, 4, 6]).save("m")
    frame.to_csv("b.csv", index=False)
    assert numbers(run("predict m b.csv")) == pytest.approx([2, 2, 5, 5])


def test_codes_keep_their_leading_zeros(run):
    Path("a.csv").write_text("y,code\n1,01\n3,01\n6,001\n8,001\n")
    assert "read 01 as a number" in run(TRAIN, "--target", "y").err
    assert run(TRAIN, "--target", "y", "--categorical", "code").status == 0
    assert numbers(run("predict m -", stdin="code\n001\n01\n")) == pytest.approx([7, 2])


@pytest.mark.parametrize("how", [(), ("--stream",)])
def test_a_position_is_one_in_the_training_file(run, how):
    Path("a.csv").write_text("y,x\n1,0\n3,1\n5,2\n")
    Path("b.csv").write_text("x,y\n3,7\n4,9\n")
    trained = run(TRAIN, "--target", "1", "--valid", "b.csv", "--json", *how).json
    assert trained["valid_deviance"] == pytest.approx(0, abs=1e-9)
    assert "--target is 'x', a feature of the model" in run("evaluate m b.csv --target 1").err


@pytest.mark.parametrize("other", [{}, {"zone": "a"}])
def test_an_intercept_alone_is_the_overall_rate(run, other):
    frame = pd.DataFrame({"y": [1, 3, 2], "e": [1, 2, 1], **other})
    frame.to_csv("a.csv", index=False)
    trained = run("train a.csv -o m --family poisson --target y --exposure e --summary --valid a.csv --json").json
    assert trained["features"] == 0
    shown = run("show m --json").json
    assert (shown["features"], np.ravel(shown["intercept"])) == ([], pytest.approx([np.log(1.5)]))
    assert "0.408" in run("show m").out  # the standard error is 1 / sqrt(6)
    assert run("evaluate m a.csv --json").json["deviance"] == pytest.approx(trained["valid_deviance"])

    later = frame.assign(note=["1", "2", "n.a."])
    for name, columns, wanted in (("all", later, [1.5, 3, 1.5]), ("rates", later.drop(columns=["y", "e"]), [1.5] * 3)):
        columns.to_csv(f"{name}.csv", index=False)
        columns.to_parquet(f"{name}.parquet")
        for path in (f"{name}.csv", f"{name}.parquet"):
            assert numbers(run("predict m", path)) == pytest.approx(wanted), path
    assert gs.load("m").predict(frame) == pytest.approx([1.5, 3, 1.5])


def test_an_intercept_alone_gives_the_shares_of_the_classes(run):
    Path("a.csv").write_text("id,y\n1,a\n2,b\n3,b\n4,c\n")
    assert "only an intercept" in run("train a.csv -o m --target y --drop id").err
    assert run("predict m a.csv").out.split() == ["b"] * 4
    assert gs.load("m").predict_proba(pd.read_csv("a.csv"))[0] == pytest.approx([0.25, 0.5, 0.25], abs=1e-4)


@pytest.mark.parametrize("columns", [["zone"], []])
def test_an_intercept_alone_in_python(run, columns):
    X, y = pd.DataFrame({"zone": ["a"] * 4})[columns], [1.0, 2, 3, 6]
    gs.GLMRegressor(solver="newton").fit(X, y).save("m")
    model = gs.load("m")
    assert (model.coef_.shape, model.predict(X)) == ((0,), pytest.approx([3] * 4))
    assert model.predict({"zone": "a"}) == pytest.approx([3])
    assert model.score(X, y) == pytest.approx(0, abs=1e-12)
    summary = model.summary(X, y)
    assert summary.std_error == pytest.approx([np.std(y, ddof=1) / 2])
    assert "Intercept" in str(summary).title()
