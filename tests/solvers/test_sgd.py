"""SGD on a grid: its iterates, its traffic, and its automatic settings."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from support import LOSSES, coefficients, make_case

import gramstep as gs
from gramstep.comm.threads import Threads, run_on_threads
from gramstep.core.settings import SGD_NAMES

FORMS = pytest.mark.parametrize("sparse", [False, True], ids=["dense", "csr"])


def textbook_sgd(case, rate, batch, epochs):
    coef = np.zeros((case.outputs, case.X.shape[1] + 1))
    l1, l2 = case.alpha * case.l1_ratio * case.penalised, case.alpha * (1 - case.l1_ratio) * case.penalised
    for _ in range(epochs):
        for start in range(0, len(case.y), batch):
            coef -= rate * (case.gradient(coef, slice(start, start + batch)) + l2 * coef)
            coef = np.sign(coef) * np.maximum(np.abs(coef) - rate * l1, 0)
    return coef


def fixed(**settings):
    return gs.SGD(**{"batch_size": 6, "learning_rate": 0.05, "epochs": 3, "shuffle": False} | settings)


@FORMS
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("ranks", "s"), [(1, 1), (1, 5), (2, 4), (3, 7), (4, 1)])
def test_ca_sgd_takes_the_textbook_steps(ranks, s, loss, sparse):
    case = make_case(loss, 100, 12 if ranks == 2 else 11, sparse=sparse)
    model = case.fit_on(ranks, solver=fixed(s=s, grid=(1, ranks)), precision="fp64")
    assert_allclose(coefficients(model), textbook_sgd(case, 0.05, 6, 3), rtol=0, atol=1e-10)
    assert model.result_.objective == pytest.approx(case.objective(coefficients(model)))


@pytest.mark.parametrize("gram_memory", [0, 20_000, "auto"])
def test_the_gram_budget_changes_no_bit(gram_memory):
    case = make_case("logistic", 5000, 300, sparse=True, density=0.01)
    models = [case.fit_on(2, solver=gs.SGD(s=8, grid=(1, 2), batch_size=7, gram_memory=m)) for m in (gram_memory, 1e9)]
    assert_array_equal(*map(coefficients, models))


def test_more_ranks_than_columns_or_rows():
    case = make_case("gaussian", 4, 2)
    model = case.fit_on(5, solver=fixed(batch_size=1, s=2, grid=(1, 5)))
    assert_allclose(coefficients(model), textbook_sgd(case, 0.05, 1, 3), atol=1e-12)
    model = case.fit_on(6, solver=fixed(tau=1, grid=(6, 1)))
    assert_allclose(coefficients(model), textbook_sgd(case, 0.05, 6, 3), atol=1e-12)


@FORMS
@pytest.mark.parametrize("grid", [(1, 1), (1, 2), (3, 1)])
def test_l1_steps_are_proximal_steps(grid, sparse):
    case = make_case("logistic", 100, sparse=sparse, alpha=0.08, l1_ratio=0.7)
    model, expected = case.fit_on(np.prod(grid), solver=fixed(grid=grid, tau=1)), textbook_sgd(case, 0.05, 6, 3)
    assert_allclose(coefficients(model), expected, atol=1e-12)
    assert_array_equal(model.coef_ == 0, expected[:, :-1] == 0)


@pytest.mark.parametrize("solver", ["ca-sgd", gs.SGD(s=4)])
def test_l1_refuses_s_steps_and_names_the_solvers_that_can(solver):
    with pytest.raises(ValueError, match=r"L1.*prox-newton, admm"):
        make_case("logistic", l1_ratio=1).fit(solver=solver)


@FORMS
@pytest.mark.parametrize("rate", [0.05, "auto"])
@pytest.mark.parametrize(("members", "s"), [(2, 1), (2, 4), (3, 6)])
def test_hybrid_sgd_equals_fedavg(members, s, rate, sparse):
    case, settings = make_case("softmax", 3501, sparse=sparse), {"tau": 6, "learning_rate": rate, "shuffle": True}
    fedavg = case.fit_on(2, solver=fixed(grid=(2, 1), **settings))
    hybrid = case.fit_on(2 * members, solver=fixed(grid=(2, members), s=s, **settings))
    assert_allclose(coefficients(hybrid), coefficients(fedavg), atol=1e-10)


def test_fedavg_takes_the_textbook_steps():
    case, coef = make_case("poisson", 50), np.zeros((1, 12))
    for start in range(0, 50, 24):
        teams = [np.arange(start + team, min(start + 24, 50), 3) for team in range(3)]
        models = [coef.copy() for _ in teams]
        for rows, model in zip(teams, models, strict=True):
            for at in range(0, len(rows), 2):
                model -= 0.05 * (case.gradient(model, rows[at : at + 2]) + case.alpha * case.penalised * model)
        coef = np.average(models, axis=0, weights=list(map(len, teams)))
    assert_allclose(coefficients(case.fit_on(3, solver=fixed(grid=(3, 1), tau=4, epochs=1))), coef, atol=1e-12)


@FORMS
@pytest.mark.parametrize("shuffle", [False, True])
def test_averaging_at_every_step_equals_the_same_batch_on_one_rank(shuffle, sparse):
    case = make_case("gamma", 4203, sparse=sparse)
    teams = case.fit_on(3, solver=fixed(batch_size=5, tau=1, grid=(3, 1), shuffle=shuffle, epochs=2))
    assert teams.result_.plan.batch_size == 6
    assert_allclose(coefficients(teams), coefficients(case.fit(solver=fixed(shuffle=shuffle, epochs=2))), atol=1e-10)


@FORMS
@pytest.mark.parametrize("alpha", [1e-4, 0.1])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_automatic_rate_reaches_the_stated_optimum_on_badly_scaled_sorted_data(loss, alpha, sparse):
    case = make_case(loss, 1000, 7, sparse=sparse, alpha=alpha)
    order, scales = np.argsort(case.y, kind="stable"), np.logspace(-3, 4, 7)
    X = (case.X @ sp.diags_array(scales)).tocsr() if sparse else (case.X + 5 * ("hinge" not in loss)) * scales
    case = replace(case, X=X[order], y=case.y[order], weight=case.weight[order], offset=case.offset[order])
    model = case.fit(solver=gs.SGD(epochs=150, batch_size=8))
    assert case.objective(coefficients(model)) / case.fit().result_.objective - 1 < 3e-4


@pytest.mark.parametrize("name", SGD_NAMES)
def test_each_named_method_works_untuned_and_records_its_plan(name):
    case = make_case("logistic", 4000, alpha=1e-3)
    model = case.fit_on(4, solver=name)
    plan = model.result_.plan
    assert model.result_.objective < 1.005 * case.fit().result_.objective
    assert (plan.solver, plan.grid) == (name, {"sgd": (1, 4), "ca-sgd": (1, 4), "hybrid-sgd": (2, 2)}.get(name, (4, 1)))
    assert {"sgd": plan.s == 1, "ca-sgd": plan.s > 1 and "latency" in plan.reason, "ga-sgd": plan.tau == 1}.get(
        name, True
    )
    again = gs.SGD(grid=plan.grid, s=plan.s, tau=plan.tau or "auto")
    assert_array_equal(coefficients(case.fit_on(4, solver=again)), coefficients(model))
    assert not np.array_equal(coefficients(case.fit_on(4, solver=again, random_state=1)), coefficients(model))


def test_collectives_fall_by_s_and_bytes_follow_the_formula():
    rows, batch, epochs = 4096, 4, 5
    case = make_case("logistic", rows)

    def traffic(s, **settings):
        solver = fixed(batch_size=batch, epochs=epochs, s=s, grid=(1, 2), **settings)
        result = case.fit_on(2, solver=solver, precision="fp32").result_
        first, second, *_, last = result.history
        later = {key: (last[key] - first[key]) / (epochs - 1) for key in ("collectives", "bytes_sent")}
        assert second["bytes_sent"] - first["bytes_sent"] == later["bytes_sent"]
        return result, first, later

    tally, margins = 3 * 8, 4 * rows  # each epoch ends with one AllReduce of three doubles
    plain, start, each = traffic(1)
    assert each == {"collectives": rows / batch + 1, "bytes_sent": margins + tally}
    for s in (4, 16):
        gram = 4 * rows * batch * (s - 1) // 2
        result, first, each = traffic(s)
        assert each == {"collectives": rows / (batch * s) + 1, "bytes_sent": margins + tally}
        assert first["bytes_sent"] == start["bytes_sent"] + gram
        assert plain.collectives / result.collectives > 0.9 * s
        assert traffic(s, gram_memory=0)[2]["bytes_sent"] == margins + gram + tally


def test_the_next_gram_block_is_requested_before_this_one_is_used(monkeypatch):
    events, blocking = [], Threads.allreduce

    def start(comm, buffer):
        events.extend("G" * (comm.rank == 0))
        return lambda: blocking(comm, buffer)

    def reduce(comm, buffer):
        events.extend("m" * (comm.rank == 0 and buffer.size == 512))
        blocking(comm, buffer)

    monkeypatch.setattr(Threads, "start_allreduce", start)
    monkeypatch.setattr(Threads, "allreduce", reduce)
    make_case("logistic", 2048).fit_on(2, solver=fixed(batch_size=16, s=32, epochs=1, grid=(1, 2)))
    assert "".join(events) == "GGmGmGmm"


def test_a_divergence_is_raised_under_a_fixed_rate():
    with pytest.raises(ValueError, match=r"diverged.*learning rate of 50"):
        make_case("poisson").fit(solver=gs.SGD(learning_rate=50))


def test_a_divergence_is_backed_off_under_the_automatic_rate():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, 4))
    y = rng.poisson(np.exp(X @ [2, 1, 0, 0.5]))
    model = gs.GLMRegressor("poisson", solver=gs.SGD(epochs=40)).fit(X, y)
    assert model.result_.history[-1]["learning_rate"] < model.result_.plan.learning_rate
    assert model.score(X, y) > 0.98


def test_no_rank_is_sent_more_than_its_tile(monkeypatch):
    case, received, exchange = make_case("logistic", 1200, 40), [0] * 6, Threads.alltoall

    def alltoall(comm, pieces):
        arrived = exchange(comm, pieces)
        received[comm.rank] += sum(piece.nbytes for piece in arrived)
        return arrived

    monkeypatch.setattr(Threads, "alltoall", alltoall)
    run_on_threads(6, lambda comm: case.fit(slice(None if comm.rank == 0 else 0), comm, solver=fixed(grid=(3, 2))))
    assert 0 < max(received) <= (case.X.nbytes / 6 + 4 * 8 * 400)


@pytest.mark.parametrize(
    ("solver", "precision", "copies"), [("sgd", "bf16", 0.5), ("sgd", "fp32", 1), ("auto", "auto", 0)]
)
def test_a_local_fit_holds_at_most_one_working_copy(solver, precision, copies):
    case = make_case("logistic", 60_000, 200)
    X, model = case.X.astype(np.float32), gs.LogisticRegression(solver=solver, precision=precision)
    model.fit(X, case.y)
    tracemalloc.start()
    model.fit(X, case.y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (copies + 0.3) * X.nbytes
