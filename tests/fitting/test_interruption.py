"""Ctrl-C inside a step, and two fits in one checkpoint folder."""

import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import coefficients, make_case

from gramstep.backends.cpu import descent
from gramstep.core.pool import in_parallel, pieces
from gramstep.problem.objective import Objective
from gramstep.solvers.newton import preconditioners

CASE = make_case("logistic")


def on_call(monkeypatch, number, action):
    """Before that pass over the rows."""
    evaluate, calls = Objective.evaluate, []

    def counted(*arguments, **keywords):
        calls.append(None)
        if len(calls) == number:
            action()
        return evaluate(*arguments, **keywords)

    monkeypatch.setattr(Objective, "evaluate", counted)
    return calls


def fit(folder, y=CASE.y):
    return CASE.estimator().fit(CASE.X, y, checkpoint=folder)


def test_ctrl_c_abandons_the_step_and_keeps_the_one_before(tmp_path, monkeypatch, capsys):
    straight = fit(None)
    calls = on_call(monkeypatch, 4, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt) as stopped:
        fit(tmp_path)
    assert (len(calls), stopped.value.code) == (4, 130)
    assert_array_equal(coefficients(fit(tmp_path)), coefficients(straight))
    assert capsys.readouterr().err == "resuming from step 2\n"


def test_a_signal_after_the_last_step_still_stops_the_program(tmp_path, monkeypatch):
    monkeypatch.setattr("gramstep.fitting.fit.suspects", lambda *_: signal.raise_signal(signal.SIGTERM) or [])
    with pytest.raises(SystemExit, match="143"):
        fit(tmp_path)


@pytest.mark.parametrize("open_mpi", [False, True])
def test_under_open_mpi_a_checkpoint_is_there_before_any_signal(open_mpi, tmp_path, monkeypatch):
    if open_mpi:
        monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "1")
    monkeypatch.setattr("gramstep.fitting.checkpoints.files.CheckpointFiles.seconds_since_written", 2.0)
    on_call(monkeypatch, 4, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit(tmp_path)
    assert (tmp_path / "fit0.safetensors").exists() == open_mpi


def test_a_second_fit_in_the_folder_is_refused_and_the_first_goes_on(tmp_path, monkeypatch):
    def intrude():
        with pytest.raises(ValueError, match=f"another fit is using the checkpoint folder {tmp_path}"):
            fit(tmp_path, 1 - CASE.y)

    straight, calls = fit(None), on_call(monkeypatch, 3, intrude)
    assert_array_equal(coefficients(fit(tmp_path)), coefficients(straight))
    assert len(calls) > 3
    assert fit(tmp_path).result_.converged


def test_the_other_threads_stop_when_the_first_is_interrupted():
    started, interrupted, ended, done = threading.Event(), threading.Event(), threading.Event(), []

    def task(start, stop):
        if start == 0:
            started.wait(30)
            raise KeyboardInterrupt
        for piece in pieces(start, stop, 1):
            started.set()
            interrupted.wait(30)
            done.append(piece)
        ended.set()

    with pytest.raises(KeyboardInterrupt):
        in_parallel(task, 100, 2, 1e9)
    interrupted.set()
    assert ended.wait(30)
    assert len(done) == 1


def test_descent_in_many_calls_gives_the_bits_of_one(monkeypatch):
    case = make_case("logistic", 600, 3000, sparse=True, density=0.01, l1_ratio=1, alpha=5e-4)
    whole = coefficients(case.fit())
    monkeypatch.setattr(descent, "_CALL_ENTRIES", 1000)
    assert_array_equal(coefficients(case.fit()), whole)


def test_a_factor_in_panels_equals_lapacks(monkeypatch):
    rows = np.random.default_rng(0).standard_normal((90, 50))
    gram, target = rows.T @ rows, np.arange(50.0)
    monkeypatch.setattr(preconditioners, "_WHOLE", 0)
    monkeypatch.setattr(preconditioners, "_PANEL", 16)
    factor = preconditioners.Cholesky.of(np.tril(gram)[None], np.ones(50))
    assert_allclose(factor.solve(target), np.linalg.solve(gram, target), rtol=1e-9)
