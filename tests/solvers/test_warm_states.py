"""What a solver takes from an earlier solve, and penalties that differ by column."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import make_case, objective_for

import gramstep as gs
from gramstep.backends.cpu.matrix import CpuMatrix
from gramstep.fitting.options import Options
from gramstep.fitting.solve import Start, solve
from gramstep.solvers.driver import Stopping, drive
from gramstep.solvers.dual.coordinate_ascent import DualCoordinateAscent, DualState
from gramstep.solvers.handover import Handover
from gramstep.solvers.newton.solver import Newton


@pytest.mark.parametrize("solver", ["dual-cd", "multipliers"])
def test_the_hinge_goes_on_from_its_duals(solver):
    case = make_case("hinge", 300, 20)
    problem, options = objective_for(case), Options(solver, tol=1e-6)
    first, nearby = solve(problem, options), objective_for(replace(case, alpha=0.999 * case.alpha), problem.design)
    from_state, from_weights = (solve(nearby, options, start).result for start in (first, Start(first.coef)))
    assert from_state.objective == pytest.approx(from_weights.objective, rel=1e-6)
    assert len(from_state.history) < len(from_weights.history)


def test_newton_starts_with_the_last_preconditioner(monkeypatch):
    case = make_case("logistic", 8000, 150)
    problem = objective_for(case)
    first, nearby = solve(problem, Options()), replace(case, alpha=0.9 * case.alpha)
    monkeypatch.setattr(CpuMatrix, "gram", None)
    solver = Newton(objective_for(nearby, problem.design).centred())
    state = solver.init(solver.problem.from_raw(first.coef), first.state)
    assert nearby.violation(solver.problem.raw(state.point.coef + state.direction)) < nearby.violation(first.coef) / 5


@pytest.mark.parametrize(
    ("options", "error"),
    [
        *((Options(solver, tol=1e-12), 1e-5) for solver in ("newton", "prox-newton", "dual-cd", "admm")),
        (Options("sgd", gs.SGD(batch_size=200, learning_rate=0.2, epochs=300)), 1e-5),
        (Options("sgd", gs.SGD(epochs=100)), 2e-2),
    ],
    ids=["newton", "prox-newton", "dual-cd", "admm", "textbook", "sgd"],
)
def test_every_solver_takes_a_ridge_that_differs_by_column(options, error):
    case, ridge = make_case("gaussian", columns=5, plain=True), np.array([0.01, 2.0, 0.1, 0.5, 1.0, 0.0])
    rows = np.column_stack([case.X, np.ones(200)])
    closed_form = np.linalg.solve(rows.T @ rows / 200 + np.diag(ridge), rows.T @ case.y / 200)
    assert_allclose(solve(objective_for(case, l2=ridge), options).coef[0], closed_form, atol=error)


def test_a_handover_is_one_run_of_steps():
    case = make_case("logistic", 100, 30, alpha=1e-7)
    problem, seen = objective_for(case), []
    solver = Handover(DualCoordinateAscent(problem, 1e-8, 0), DualState, lambda: Newton(problem.centred()))
    state = drive(
        solver, solver.init(None), Stopping(1e-8), lambda at: seen.append((at.steps, solver.running(at).name))
    )
    assert [steps for steps, _ in seen] == list(range(1, len(seen) + 1))
    assert (seen[0][1], seen[-1][1]) == ("dual-cd", "newton")
    assert case.violation(solver.solution(state)) < 1e-7
