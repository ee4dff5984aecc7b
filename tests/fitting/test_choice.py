"""Which solver a fit gets."""

from dataclasses import replace

import pytest
from support import make_case


def test_auto_says_what_it_picked_and_why():
    wide = make_case("logistic", 3000, 20_000, sparse=True, density=0.001, alpha=0.01)
    narrow, hinge = make_case("logistic"), make_case("hinge")
    models = [narrow.fit(), wide.fit(), wide.fit_on(2), replace(narrow, l1_ratio=1).fit(), hinge.fit()]
    assert [model.result_.plan.solver for model in models] == [
        "newton",
        "dual-cd",
        "dual-cd",
        "prox-newton",
        "multipliers",
    ]
    assert "11 columns" in models[0].result_.plan.reason


@pytest.mark.parametrize(
    ("solver", "loss", "l1_ratio"), [("newton", "logistic", 1), ("newton", "hinge", 0), ("dual-cd", "softmax", 1)]
)
def test_a_solver_that_cannot_do_the_job_says_so(solver, loss, l1_ratio):
    with pytest.raises(ValueError, match=f'the solver {solver} .*use solver="auto"'):
        make_case(loss, l1_ratio=l1_ratio).fit(solver=solver)
