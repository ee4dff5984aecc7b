"""A fit that is stopped, killed or starved of disk resumes to the same bits."""

import errno
import os
import shutil
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file
from support import BIN, coefficients, in_test_all, make_case, mpiexec

import gramstep as gs
from gramstep.comm.threads import run_on_threads
from gramstep.fitting.solve import History

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # from max_iter


def fit(case, folder, ranks=1, **parameters):
    def on_rank(comm):
        rows, model = slice(comm.rank, None, ranks), case.estimator(**parameters)
        return model.fit(
            case.X[rows], case.y[rows], case.weight[rows], offset=case.offset[rows], comm=comm, checkpoint=folder
        )

    return run_on_threads(ranks, on_rank)[0]


WIDE = {"rows": 600, "columns": 3000, "sparse": True, "density": 0.005}


@pytest.mark.parametrize(
    ("solver", "ranks", "case"),
    [
        (gs.SGD(epochs=4), 1, make_case("logistic")),
        (gs.SGD(epochs=4, grid=(2, 2), s=2, tau=4), 4, make_case("softmax", sparse=True)),
        (gs.SGD(epochs=4, grid=(2, 1), tau=3), 2, make_case("poisson", l1_ratio=0.5)),
        ("auto", 2, make_case("softmax")),
        ("newton", 2, make_case("logistic", **WIDE)),
        ("auto", 2, make_case("logistic", **WIDE)),
        ("auto", 1, make_case("logistic", **WIDE)),
        ("auto", 2, make_case("gamma", l1_ratio=1)),
        ("auto", 2, make_case("hinge")),
        ("admm", 3, make_case("logistic")),
    ],
    ids=["sgd", "hybrid", "fedavg", "newton", "diagonal", "gathered", "dual", "prox", "multipliers", "admm"],
)
def test_stopping_after_two_steps_changes_no_bit(solver, ranks, case, tmp_path, capsys):
    straight = fit(case, None, ranks, solver=solver)
    assert len(fit(case, tmp_path, ranks, solver=solver, max_iter=2).result_.history) == 2
    resumed = fit(case, tmp_path, ranks, solver=solver)
    assert capsys.readouterr().err == "resuming from step 2\n"
    assert_array_equal(coefficients(resumed), coefficients(straight))
    assert len(resumed.result_.history) == len(straight.result_.history) > 2
    assert resumed.result_.converged


def test_a_resumed_fit_keeps_its_measured_plan_and_its_seed(tmp_path):
    case, settings = make_case("logistic", 3000), {"solver": "ca-sgd", "random_state": None}
    first = fit(case, tmp_path / "a", 2, max_iter=2, **settings)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    one, other = (fit(case, tmp_path / name, 2, **settings) for name in "ab")
    assert one.result_.plan == other.result_.plan == first.result_.plan
    assert_array_equal(coefficients(one), coefficients(other))


def test_each_class_against_the_rest_resumes(tmp_path):
    case = make_case("softmax")
    gs.LinearSVC(max_iter=1).fit(case.X, case.y, checkpoint=tmp_path)
    resumed = gs.LinearSVC().fit(case.X, case.y, checkpoint=tmp_path)
    assert_array_equal(coefficients(resumed), coefficients(gs.LinearSVC().fit(case.X, case.y)))


@pytest.mark.parametrize("solver", ["auto", "admm", "fedavg"])
def test_other_ranks_continue_from_the_weights(solver, tmp_path, capsys):
    case = make_case("logistic", 2000)
    before = fit(case, tmp_path, 3, solver=solver, max_iter=2).result_
    after = fit(case, tmp_path, 2, solver=solver).result_
    assert "resuming from step 2, with its weights alone" in capsys.readouterr().err
    assert after.history[:2] == before.history
    assert after.history[2]["objective"] < before.history[0]["objective"]
    assert after.objective == pytest.approx(case.fit().result_.objective, rel=2e-3 if solver == "fedavg" else 1e-7)
    assert solver != "fedavg" or len(after.history) == 10


def test_changed_data_or_settings_are_refused(tmp_path):
    case = make_case("poisson")
    fit(case, tmp_path, solver=gs.SGD(epochs=4), max_iter=2)
    nudged = case.X.copy()
    nudged[17, 3] += 1e-9
    for changed in (replace(case, X=nudged), replace(case, y=case.y[::-1]), replace(case, offset=case.offset + 1)):
        with pytest.raises(ValueError, match="the data changed"):
            fit(changed, tmp_path, solver=gs.SGD(epochs=4))
    with pytest.raises(ValueError, match=r"settings changed.*epochs=4, and this fit has 5"):
        fit(case, tmp_path, solver=gs.SGD(epochs=5))
    with pytest.raises(ValueError, match=r"settings changed.*alpha"):
        fit(replace(case, alpha=1.0), tmp_path, solver=gs.SGD(epochs=4))


@pytest.mark.parametrize("name", ["fit0.safetensors", "fit0.1.rank1.safetensors"])
@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: data[:-1] + bytes([data[-1] ^ 1])]
)
def test_a_damaged_checkpoint_is_named(damage, name, tmp_path):
    case = make_case("logistic")
    fit(case, tmp_path, 2, solver="fedavg", max_iter=2)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(ValueError, match=f"cannot resume: .*{name}.*damaged.*start again"):
        fit(case, tmp_path, 2, solver="fedavg")


@pytest.mark.parametrize("writes", [0, 1], ids=["a rank's file", "the manifest"])
def test_a_full_disk_leaves_the_last_checkpoint_usable(writes, tmp_path, monkeypatch, capsys):
    case, room = make_case("logistic"), iter(range(writes))
    fit(case, tmp_path, solver="sgd", max_iter=2)

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):  # noqa: PT012
        patch.setattr(os, "fsync", fsync)
        fit(case, tmp_path, solver="sgd", max_iter=5)
    assert_array_equal(coefficients(fit(case, tmp_path, solver="sgd")), coefficients(fit(case, None, solver="sgd")))
    assert capsys.readouterr().err == 2 * "resuming from step 2\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1], ids=lambda number: number.name)
def test_a_signal_writes_a_checkpoint(number, tmp_path, monkeypatch, capsys):
    case, totals, handler, seen = make_case("logistic"), History.totals, signal.getsignal(number), []

    def after_a_step(self):
        seen.append((tmp_path / "fit0.safetensors").exists())
        if len(seen) == 3:
            signal.raise_signal(number)
        return totals(self)

    monkeypatch.setattr(History, "totals", after_a_step)
    model = gs.LogisticRegression(solver="sgd")
    if number != signal.SIGUSR1:
        with pytest.raises(SystemExit) as stopped:
            model.fit(case.X, case.y, checkpoint=tmp_path)
        assert stopped.value.code == 128 + number
        assert isinstance(stopped.value, KeyboardInterrupt) == (number == signal.SIGINT)
    model.fit(case.X, case.y, checkpoint=tmp_path)
    assert seen[:4] == [False, False, False, True]
    assert ("resuming from step 3" in capsys.readouterr().err) == (number != signal.SIGUSR1)
    assert signal.getsignal(number) == handler
    assert_array_equal(model.coef_, gs.LogisticRegression(solver="sgd").fit(case.X, case.y).coef_)


def test_real_ranks_killed_at_random_moments_end_with_the_same_bits(tmp_path):
    case, folder = make_case("logistic", 3000, sparse=True), tmp_path / "state"
    dump_svmlight_file(case.X.toarray(), case.y, str(tmp_path / "rows.svm"))
    train = [BIN / "gramstep", "train", tmp_path / "rows.svm", "--solver", "ca-sgd", "--s", "2", "--epochs", "150"]
    keeping = [*train, "-o", tmp_path / "resumed", "--checkpoint", folder, "--checkpoint-every", "0"]
    rng, manifest = np.random.default_rng(0), folder / "fit0.safetensors"
    for number in (signal.SIGKILL, signal.SIGTERM, *in_test_all(signal.SIGKILL)):
        last, deadline = manifest.exists() and manifest.stat().st_mtime_ns, time.monotonic() + 150
        with subprocess.Popen([BIN / "mpiexec", "-n", "2", *keeping], stdin=subprocess.DEVNULL) as job:
            while last == (manifest.exists() and manifest.stat().st_mtime_ns) and time.monotonic() < deadline:
                time.sleep(0.005)
            time.sleep(rng.uniform(0, 0.1))
            os.kill(int(rng.choice(ranks_of(job.pid))), number)
            assert job.wait(60) != 0
    done = mpiexec(2, *keeping)
    assert "resuming from step" in done.stderr
    assert mpiexec(2, *train, "-o", tmp_path / "straight").returncode == 0
    assert_array_equal(*(coefficients(gs.load(tmp_path / name)) for name in ("resumed", "straight")))
    assert len([path for path in folder.iterdir() if path.name != ".lock"]) == 3


def ranks_of(pid):
    """The leaves of the launcher's tree of processes."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [leaf for child in children for leaf in ranks_of(int(child))] or [pid]


@pytest.mark.filterwarnings("ignore:.*missing-value code")
def test_a_checkpoint_that_finished_on_an_unverified_gap_goes_on(tmp_path, monkeypatch):
    X, y = np.append(np.arange(1.0, 8), 999999999)[:, None], [0, 0, 1, 0, 1, 1, 1, 1]
    with monkeypatch.context() as patch:
        patch.setattr("gramstep.solvers.newton.solver.Newton.verify", lambda *_: None)
        assert gs.LogisticRegression().fit(X, y, checkpoint=tmp_path).coef_ < 1e-6
    assert_allclose(gs.LogisticRegression().fit(X, y, checkpoint=tmp_path).coef_, 0.82207887, rtol=1e-4)


STORED = {
    "auto": gs.LogisticRegression(),
    "sgd": gs.LogisticRegression(solver="sgd"),
    "admm": gs.LogisticRegression(solver="admm"),
    "dual-cd": gs.LinearSVC(loss="hinge", solver="dual-cd", C=0.1),
    "multipliers": gs.LinearSVC(loss="hinge", solver="multipliers", C=0.1),
    "prox-newton": gs.LogisticRegression(l1_ratio=0.5, solver="prox-newton"),
}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("solver", STORED)
def test_a_stored_checkpoint_resumes(solver, version, tmp_path, capsys):
    shutil.copytree(Path(__file__).parents[1] / "files" / f"checkpoint-{version}-{solver}", tmp_path / "state")
    X, y = np.arange(60.0).reshape(20, 3) % 7, np.arange(20) % 3 == 0
    resumed = clone(STORED[solver]).fit(X, y, checkpoint=tmp_path / "state")
    assert capsys.readouterr().err == "resuming from step 2\n"
    assert resumed.result_.converged
    assert_allclose(resumed.coef_, clone(STORED[solver]).fit(X, y).coef_, atol=1e-9)


def test_a_stored_checkpoint_whose_columns_were_centred_otherwise_resumes_where_it_was(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "files" / "checkpoint-1-frame", tmp_path / "state")
    rows = np.arange(20)
    frame, y = pd.DataFrame({"level": pd.Categorical(rows % 4), "number": rows % 7 * 1.0}), rows % 3 == 0
    resumed, whole = (gs.LogisticRegression().fit(frame, y, checkpoint=at) for at in (tmp_path / "state", None))
    assert_allclose(
        [step["objective"] for step in resumed.result_.history[:4]],
        [step["objective"] for step in whole.result_.history[:4]],
        rtol=1e-9,
    )
    assert_allclose(coefficients(resumed), coefficients(whole), atol=1e-9)
