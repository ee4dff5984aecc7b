"""A path or a cross-validation that is stopped goes on from the points that it had."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold
from support import make_case

import gramstep as gs
from gramstep.comm.threads import run_on_threads
from gramstep.fitting.paths.trace import Trace

pytestmark = pytest.mark.filterwarnings("ignore:the best penalty")


@pytest.fixture
def added(monkeypatch):
    """Counts the points that are found, and raises a signal at one of them."""
    add, found = Trace.add, Points()

    def counted(*arguments):
        add(*arguments)
        found.count += 1
        if found.count == found.stop_at:
            signal.raise_signal(found.signal)

    monkeypatch.setattr(Trace, "add", counted)
    return found


class Points:
    count, stop_at, signal = 0, None, signal.SIGTERM


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
@pytest.mark.parametrize(("columns", "l1_ratio"), [(9, [0, 1]), (700, 1)])
def test_a_stopped_search_solves_no_point_twice(columns, l1_ratio, number, added, tmp_path, capsys):
    case = make_case("poisson", 90, columns, sparse=True)
    model = gs.GLMRegressorCV("poisson", alphas=np.geomspace(0.2, 0.05, 8), l1_ratio=l1_ratio, cv=3)
    straight = model.fit(case.X, case.y).cv_results_
    total, added.count = added.count, 0
    added.stop_at, added.signal = total * 2 // 3, number
    with pytest.raises(SystemExit) as stopped:
        model.fit(case.X, case.y, checkpoint=tmp_path)
    assert (stopped.value.code, added.count < total) == (128 + number, True)
    done = added.count
    resumed = model.fit(case.X, case.y, checkpoint=tmp_path).cv_results_
    assert f"resuming after {done} points" in capsys.readouterr().err
    assert_allclose(resumed["deviance"], straight["deviance"], rtol=1e-4)
    assert_allclose(model.fit(case.X, case.y, checkpoint=tmp_path).cv_results_["deviance"], resumed["deviance"], 1e-15)
    assert added.count == total


def test_other_ranks_go_on_from_a_path(added, tmp_path):
    case, added.stop_at = make_case("softmax", 90, 4), 6
    model = gs.LogisticRegression(l1_ratio=0.5)
    with pytest.raises(SystemExit):
        model.path(case.X, case.y, alphas=12, checkpoint=tmp_path)

    def on_rank(comm):
        rows = slice(45 * comm.rank, 45 * (comm.rank + 1))
        return model.path(case.X[rows], case.y[rows], alphas=12, comm=comm, checkpoint=tmp_path)

    resumed = run_on_threads(2, on_rank)[1]
    assert added.count == 6 + 2 * 6
    assert_allclose(resumed.objectives, model.path(case.X, case.y, alphas=12).objectives, rtol=1e-8)


def test_another_search_is_refused(tmp_path):
    case, model = make_case("gaussian", 40, 3), gs.GLMRegressorCV(alphas=3)
    model.fit(case.X, case.y, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="the data changed"):
        model.fit(case.X, case.y + 1, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="the folds changed"):
        model.fit(case.X, case.y, groups=np.arange(40) // 2, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="the folds changed"):
        gs.GLMRegressorCV(alphas=3, cv=KFold(5)).fit(case.X, case.y, checkpoint=tmp_path)
    for changed in ({"alphas": 4}, {"l1_ratio": 1}, {"family": "gaussian", "fit_intercept": False}):
        with pytest.raises(ValueError, match="settings changed"):
            gs.GLMRegressorCV(**{"alphas": 3} | changed).fit(case.X, case.y, checkpoint=tmp_path)


def test_a_stored_checkpoint_resumes(tmp_path, capsys):
    shutil.copytree(Path(__file__).parents[1] / "files" / "checkpoint-2-path", tmp_path / "state")
    X, y = np.arange(60.0).reshape(20, 3) % 7, np.arange(20) % 3
    model = gs.GLMRegressorCV("poisson", alphas=[0.1, 0.03, 0.01], l1_ratio=[0, 1], cv=2)
    resumed = model.fit(X, y, checkpoint=tmp_path / "state").cv_results_
    assert capsys.readouterr().err == "resuming after 12 points\n"
    assert_allclose(resumed["deviance"], model.fit(X, y).cv_results_["deviance"], rtol=1e-7)
