"""Public data sets, beside scikit-learn and NIST's certified values."""

import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from support import ALL_TESTS, coefficients, in_test_all, mpiexec, run

import gramstep as gs


@pytest.mark.parametrize("name", ["a9a", "w8a", "dna.scale", *in_test_all("news20")])
def test_logistic_regression_equals_scikit_learns(name, real_data):
    X, y = gs.read_libsvm(real_data / "libsvm" / f"{name}.xz")
    y = y > 10 if name == "news20" else y
    solver = "newton-cg" if name == "news20" else "newton-cholesky"
    peer = linear_model.LogisticRegression(solver=solver, tol=1e-10, max_iter=1000).fit(X, y)
    assert_allclose(coefficients(gs.LogisticRegression().fit(X, y)), coefficients(peer), atol=2e-3)
    assert_allclose(coefficients(gs.LogisticRegression(tol=1e-14).fit(X, y)), coefficients(peer), atol=1e-5)


def test_least_squares_equals_scikit_learns(real_data):
    X, y = gs.read_libsvm(real_data / "libsvm" / "cpusmall.xz")
    peer = linear_model.LinearRegression(tol=0).fit(X.toarray(), y)
    assert_allclose(coefficients(gs.GLMRegressor().fit(X, y)), coefficients(peer), rtol=1e-7)


def nist(path):
    text = path.read_text()
    certified = {int(power): float(value) for power, value in re.findall(r"^\s*B(\d+)\s+(\S+)", text, re.MULTILINE)}
    table = np.loadtxt(text.rpartition("Data:")[2].splitlines()[1:])
    X = table[:, 1:] if table.shape[1] > 2 else table[:, 1:] ** np.arange(1, max(certified) + 1)
    expected = [certified[power] for power in range(1, max(certified) + 1)] + [certified.get(0, 0)]
    return gs.GLMRegressor(fit_intercept=0 in certified), X, table[:, 0], expected


@pytest.mark.parametrize(
    "name", ["Longley", "NoInt1", "NoInt2", "Norris", "Pontius", *(f"Wampler{n}" for n in range(1, 6))]
)
def test_nist_to_six_digits(name, real_data):
    model, X, y, expected = nist(real_data / "nist" / f"{name}.dat")
    assert_allclose(coefficients(model.fit(X, y))[0], expected, rtol=1e-6)


def test_filip_is_too_ill_conditioned_and_says_so(real_data):
    model, X, y, _ = nist(real_data / "nist" / "Filip.dat")
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(X, y)
    assert any("ill-conditioned" in str(warning.message) for warning in caught)


@pytest.mark.skipif(not ALL_TESTS, reason="in make test-all; the demo runs this method on real ranks too")
def test_bf16_ca_sgd_on_two_real_ranks_predicts_a9a_untuned(real_data, tmp_path):
    train, test, model = real_data / "libsvm" / "a9a.xz", real_data / "libsvm" / "a9a.t.xz", tmp_path / "model"
    done = mpiexec(2, "gramstep", "train", train, "-o", model, "--solver", "ca-sgd", "--precision", "bf16")
    assert done.returncode == 0, done.stderr
    predicted = np.array(run("gramstep", "predict", model, test).stdout.split(), float)
    assert np.mean(predicted == gs.read_libsvm(test)[1]) >= 0.847
