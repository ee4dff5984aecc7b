"""A second solve on a design repeats no work on X. The passes are counted where the backend makes them."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import coefficients, make_case, objective_for

import gramstep as gs
from gramstep.backends.cpu.matrix import CpuMatrix
from gramstep.fitting.options import Options
from gramstep.fitting.solve import solve

ON_X_ALONE = ("squared_norms", "column_counts", "by_columns", "gather", "to_host", "moments", "margins", "gram")


@pytest.fixture
def calls(monkeypatch):
    counted = Counter()

    def counting(name, method):
        def call(*arguments, **keywords):
            counted[name] += 1
            return method(*arguments, **keywords)

        return call

    for name in ON_X_ALONE:
        monkeypatch.setattr(CpuMatrix, name, counting(name, getattr(CpuMatrix, name)))
    return counted


@pytest.mark.parametrize(
    ("parameters", "shape", "shared"),
    [
        ({"solver": "dual-cd"}, {}, ["squared_norms", "gather"]),
        ({"solver": gs.SGD(epochs=30)}, {}, ["moments", "column_counts"]),
        ({"penalty": "l1", "C": 0.3}, {"rows": 600, "columns": 3000, "sparse": True, "density": 0.01}, ["by_columns"]),
    ],
    ids=["dual", "sgd", "l1"],
)
def test_one_against_the_rest_prepares_once(parameters, shape, shared, calls):
    X = make_case("squared_hinge", **shape).X

    def counts(classes):
        calls.clear()
        gs.LinearSVC(**parameters).fit(X, np.arange(X.shape[0]) % classes)
        return [calls[name] for name in shared]

    few = counts(3)
    assert counts(7) == few
    assert few[0] >= 1


def test_one_against_the_rest_shares_the_gram_matrix_of_the_null_model(calls):
    X = make_case("squared_hinge").X
    y = np.arange(len(X)) % 4
    for label in range(4):
        gs.LinearSVC(C=100).fit(X + 0.0, y == label)
    apart = calls.pop("gram")
    gs.LinearSVC(C=100).fit(X, y)
    assert calls["gram"] <= apart - 3


def test_sgd_moves_the_rows_once_for_all_classes(calls):
    X = make_case("squared_hinge").X
    model = gs.LinearSVC(solver=gs.SGD(epochs=2, learning_rate=0.01))
    model.fit(X, np.arange(len(X)) % 3)
    few = calls.pop("gather")
    together = coefficients(model.fit(X, np.arange(len(X)) % 7))
    assert calls["gather"] == few
    assert_allclose(together[5:6], coefficients(model.fit(X, np.arange(len(X)) % 7 == 5)), rtol=1e-12)


def test_other_targets_weights_and_penalty_reuse_the_transposed_copy(calls):
    shape = {"rows": 600, "columns": 3000, "sparse": True, "density": 0.01, "l1_ratio": 1}
    first = make_case("logistic", alpha=1e-3, **shape)
    second = replace(first, y=1 - first.y, weight=first.weight[::-1].copy(), alpha=5e-4)
    problem = objective_for(first)
    solve(problem, Options())
    coef = solve(objective_for(second, problem.design), Options()).coef
    assert calls["by_columns"] == 1
    assert second.violation(coef) < 1e-5
