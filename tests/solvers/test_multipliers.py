"""The gap of the method of multipliers, against the optimum of the L1 hinge's linear programme."""

from dataclasses import replace

import pytest
from support import coefficients, l1_hinge_optimum, make_case

from gramstep.solvers.dual import multipliers


def excess(case, model):
    return case.objective(coefficients(model)) / l1_hinge_optimum(case) - 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # from max_iter
def test_the_gap_bounds_the_true_one_on_separable_rows_with_a_weak_penalty():
    """An early inner solve underestimates its gap here, and its lower bound is 2% above the optimum."""
    case = make_case("hinge", 60, 100, alpha=1e-6, l1_ratio=1, plain=True)
    model = case.fit(solver="multipliers", max_iter=10)
    assert excess(case, model) <= 1.01 * model.result_.gap + 1e-8


@pytest.mark.parametrize("overstated", [1.6, 3], ids=["below the objective", "above the objective"])
def test_one_wrong_lower_bound_neither_ends_the_fit_nor_outlasts_its_step(overstated, monkeypatch):
    case, solve = make_case("hinge", 80, 6, l1_ratio=1), multipliers.inner_solve

    def claim_the_start_is_optimal(solver, start, _):
        monkeypatch.setattr(multipliers, "inner_solve", solve)
        state = solver.init(start)
        return start, replace(state, objective=overstated * state.objective, gap=0.0)

    monkeypatch.setattr(multipliers, "inner_solve", claim_the_start_is_optimal)
    model = case.fit(solver="multipliers")
    assert multipliers.inner_solve is solve
    assert model.result_.converged
    assert abs(excess(case, model)) < 1e-8
