"""Ranks compare their settings by value."""

import numpy as np
import pytest

import gramstep as gs
from gramstep.comm.threads import run_on_threads
from gramstep.core.errors import InputError

X, Y = np.arange(12.0)[:, None], np.array([0, 0, 1, 0, 1, 1] * 2)


def on_two_ranks(first, second):
    return run_on_threads(2, lambda comm: (first, second)[comm.rank].fit(X, Y, comm=comm).coef_.tolist())


def with_hook():
    model = gs.LogisticRegression()
    model.hook = lambda: None
    return model


@pytest.mark.filterwarnings("ignore:the best penalty")
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (gs.LogisticRegression(class_weight={0: 1, 1: 2}), gs.LogisticRegression(class_weight={1: 2.0, np.int8(0): 1})),
        tuple(gs.GLMRegressorCV(alphas=2, cv=2, l1_ratio=kind([0.5, 1])) for kind in (list, np.array)),
        (with_hook(), with_hook()),
    ],
    ids=["a dict in another order", "a list and an array", "a function at another address"],
)
def test_equal_values_are_accepted(first, second):
    ours, theirs = on_two_ranks(first, second)
    assert ours == theirs


def test_values_that_print_alike_are_refused():
    with pytest.raises(InputError, match=r"rank 1: C is 0\.30000000000000004, but on rank 0 it is 0\.3$"):
        on_two_ranks(gs.LogisticRegression(C=0.3), gs.LogisticRegression(C=0.1 + 0.2))
    long = np.full((2, 1001), 0.5)
    long[1, 500] = 1
    for ratios in (long, np.array([[0.5], [0.5 + 1e-10]])):
        with pytest.raises(InputError, match="rank 1: l1_ratio is"):
            on_two_ranks(*(gs.GLMRegressorCV(alphas=1, cv=2, l1_ratio=each) for each in ratios))


def test_warm_starts_from_different_models_are_refused():
    with pytest.raises(InputError, match="rank 1: a warm start is from"):
        on_two_ranks(*(gs.LogisticRegression(warm_start=True).fit(X * scale, Y) for scale in (1, 2)))
