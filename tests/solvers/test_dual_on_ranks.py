"""Dual coordinate ascent on several ranks, against Newton's method or itself on one."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import clicks, coefficients, make_case, pairs_of

from gramstep.comm.threads import run_on_threads
from gramstep.solvers.dual import parallel
from gramstep.solvers.dual.averaging import Averaging


def by_label(case):
    order = np.argsort(case.y, kind="stable")
    return replace(case, X=case.X[order], y=case.y[order], weight=case.weight[order], offset=case.offset[order])


def on_ranks(case, edges, **parameters):
    """Rank 0's model, once all have shown the same."""
    first, *others = run_on_threads(
        len(edges) - 1, lambda comm: case.fit(slice(*edges[comm.rank : comm.rank + 2]), comm, **parameters)
    )
    for model in others:
        assert_array_equal(coefficients(model), coefficients(first))
    return first


@pytest.mark.parametrize(
    ("loss", "tol"), pairs_of(["logistic", "poisson", "softmax", "gaussian", "hinge", "squared_hinge"], [1e-8, 1e-3])
)
def test_the_gap_is_a_bound_on_uneven_sorted_and_empty_shards(loss, tol):
    case = by_label(make_case(loss, 400, 900, sparse=True, density=0.02, alpha=0.2))
    best = case.objective(coefficients(case.fit(tol=1e-12)))
    model = on_ranks(case, [0, 0, 90, 399, 400], solver="dual-cd", tol=tol)
    assert case.objective(coefficients(model)) / best - 1 <= model.result_.gap + 1e-12 <= tol


@pytest.mark.parametrize("sparse", [True, False])
def test_eight_ranks_need_few_more_epochs_than_one(sparse):
    case = replace(clicks("logistic", 40_000), alpha=4e-4)
    case = case if sparse else make_case("logistic", 40_000, 60, alpha=4e-3)
    one, eight = (
        on_ranks(case, np.linspace(0, 40_000, size + 1, dtype=int), solver="dual-cd", tol=1e-4) for size in (1, 8)
    )
    assert eight.result_.converged
    assert len(eight.result_.history) <= 2.5 * len(one.result_.history)


def test_pulls_that_cancel_are_foreseen(monkeypatch):
    case = by_label(replace(clicks("logistic"), alpha=1e-3))
    corrected = on_ranks(case, [0, 10_000, 20_000], solver="dual-cd", max_iter=40)
    assert corrected.result_.converged
    monkeypatch.setattr(Averaging, "foresee", lambda *_: None)
    with pytest.warns(UserWarning, match="stopped after"):
        on_ranks(case, [0, 10_000, 20_000], solver="dual-cd", max_iter=2 * len(corrected.result_.history))


def test_empty_columns_are_never_sent():
    case = replace(clicks("logistic"), alpha=1e-3)
    case.X.resize(20_000, 20_000)
    wider = replace(case, X=case.X.copy())
    wider.X.resize(20_000, 21_000)
    narrow, wide = (on_ranks(each, [0, 9000, 20_000], solver="dual-cd").result_ for each in (case, wider))
    assert wide.bytes_sent - narrow.bytes_sent == 4 * 1000  # their counts


def test_ranks_with_threads_of_their_own(monkeypatch):
    monkeypatch.setattr(parallel, "_ROUND_COST", 3e4)
    case = make_case("logistic", 20_000, 1000, sparse=True, density=0.02, alpha=1e-2)
    plain, threaded = (on_ranks(case, [0, 14_000, 20_000], solver="dual-cd", n_jobs=jobs) for jobs in (1, 2))
    assert not np.array_equal(coefficients(plain), coefficients(threaded))
    assert case.objective(coefficients(threaded)) == pytest.approx(case.objective(coefficients(plain)), rel=1e-8)


def test_a_checkpoint_resumes_to_the_same_bits_or_on_other_ranks(tmp_path):
    case, edges = by_label(replace(clicks("logistic", 6000), alpha=2e-3)), [0, 2000, 6000]
    whole = on_ranks(case, edges, solver="dual-cd")
    for folder, later in (("same", edges), ("other", [0, 1000, 3000, 6000])):

        def fit(comm, edges, folder=folder, **limit):
            rows = slice(*edges[comm.rank : comm.rank + 2])
            given = {"offset": case.offset[rows], "comm": comm, "checkpoint": tmp_path / folder}
            return case.estimator(solver="dual-cd", **limit).fit(case.X[rows], case.y[rows], case.weight[rows], **given)

        with pytest.warns(UserWarning, match="stopped after"):
            run_on_threads(2, lambda comm, fit=fit: fit(comm, edges, max_iter=6))
        resumed = run_on_threads(len(later) - 1, lambda comm, fit=fit, later=later: fit(comm, later))[0]
        assert np.array_equal(coefficients(resumed), coefficients(whole)) == (folder == "same")
        assert resumed.result_.objective == pytest.approx(whole.result_.objective, rel=1e-8)


def test_a_strong_ridge_does_not_hold_the_intercept_still():
    case = make_case("logistic", 2000, 5000, sparse=True, density=0.002, alpha=100)
    assert len(case.fit(solver="dual-cd").result_.history) < 15


@pytest.mark.parametrize(("scale", "start"), [(1, 1e7), (1e40, None), (1e-42, None)])
def test_float32_messages_limit_neither_the_scale_nor_the_start(scale, start):
    case = replace(make_case("gaussian", 300, 900, sparse=True, density=0.02, alpha=0.1), offset=np.zeros(300))
    best = coefficients(case.fit(tol=1e-13))

    def fit(comm):
        rows, model = slice(comm.rank, None, 2), case.estimator(solver="dual-cd", warm_start=True, max_iter=150)
        for factor in filter(None, (start, scale)):
            model.fit(case.X[rows], case.y[rows] * factor, case.weight[rows], comm=comm)
        return coefficients(model) / scale

    assert case.objective(run_on_threads(2, fit)[0]) <= case.objective(best) * (1 + 1e-8)
