"""What a path shows while it runs, and its picture."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import make_case, on_a_terminal

import gramstep as gs
from gramstep.display import progress

CASE = make_case("gaussian", 80, 30, plain=True)


def follow(verbose=1):
    gs.GLMRegressor(verbose=verbose).path(CASE.X, CASE.y, alphas=[1, 0.5])


def test_verbose_draws_a_bar_on_a_terminal():
    assert "alpha 0.5" in on_a_terminal(follow)
    assert "━" in on_a_terminal(lambda: gs.GLMRegressor(verbose=1).fit(CASE.X, CASE.y))
    assert not on_a_terminal(lambda: follow(verbose=0))


def test_verbose_writes_over_one_line_in_a_notebook(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_in_notebook", lambda: True)
    follow()
    drawn = capsys.readouterr().err
    assert drawn.count("\n") == 1
    assert "100% step 2  alpha 0.5" in drawn.rpartition("\r")[2]


def test_verbose_prints_lines_elsewhere(capsys):
    follow()
    assert [line.split()[:4] for line in capsys.readouterr().err.splitlines()] == [
        ["step", "1", "alpha", "1"],
        ["step", "2", "alpha", "0.5"],
    ]


def test_the_picture_has_the_curve_the_choice_and_the_names(tmp_path):
    frame = pd.DataFrame(CASE.X).add_prefix("x").assign(**{"$a^{ <b> $": CASE.y / 2 + CASE.X[:, 0] ** 2})
    model = gs.GLMRegressorCV(alphas=20, l1_ratio=1).fit(frame, CASE.y)
    figure = model.path_.plot(tmp_path / "path.svg")
    lines = [np.array(line.get_data(), float) for axes in figure.axes for line in axes.lines]
    for values in (model.cv_results_["deviance"], model.path_.coefs.toarray()[:, -1]):
        assert any(line.shape == (2, 20) and np.allclose(line, [model.path_.alphas, values]) for line in lines)
    assert_allclose([line[0] for line in lines if line.shape == (2, 2) and line[0, 0] == line[0, 1]], model.alpha_)
    assert "$a^{ &lt;b&gt; $" in (tmp_path / "path.svg").read_text()


def test_a_file_that_cannot_be_drawn_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"\.png"):
        gs.GLMRegressor().path(CASE.X, CASE.y, alphas=2).plot(tmp_path / "path.txt")
