"""The fixed-point backend, against Python's own integers and against floating point."""

import math
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from support import loss_named, make_case

from gramstep.backends.cpu.matrix import CpuMatrix
from gramstep.backends.pim import kernels
from gramstep.backends.pim.matrix import PimMatrix
from gramstep.backends.pim.stepper import binary_point
from gramstep.backends.protocols import StepRule
from gramstep.core.errors import InputError
from gramstep.core.precision import PRESETS
from gramstep.fitting.devices import as_matrix
from gramstep.objective.targets import Targets

ONE, LARGEST = 2**24, 2**31 - 1


class Integers:
    """SGD in unbounded integers, with no NumPy."""

    def __init__(self, case, rule):
        self.clamps, self.loss, self.case, self.rule = 0, 0, case, rule
        X = case.X.toarray() if sp.issparse(case.X) else case.X
        self.point = 30 - math.frexp(max(np.abs(X).max(), 1.0))[1]
        self.rows = [[self.fixed(x, self.point) for x in (*row, 1.0)] for row in X.tolist()]
        self.weights, self.offsets = ([self.fixed(v) for v in side.tolist()] for side in (case.weight, case.offset))
        self.w = [0] * len(self.rows[0])

    def clamp(self, value):
        self.clamps += abs(value) > LARGEST
        return max(-LARGEST, min(value, LARGEST))

    def fixed(self, value, point=24):
        return self.clamp(round(value * 2**point))

    def times(self, a, b, point=24):
        return self.clamp((2 * a * b + 2**point) // 2 ** (point + 1))

    def terms(self, margin):
        if self.case.loss == "logistic":
            middle = (min(abs(margin) // 2**16, 4095) + 0.5) / 256
            tail, excess = round(ONE / (1 + math.exp(middle))), round(ONE * math.log1p(math.exp(-middle)))
            return (excess, tail) if margin >= 0 else (excess - margin, ONE - tail)
        short = self.clamp(max(ONE - margin, 0))
        return (short, ONE if short else 0) if self.case.loss == "hinge" else (short**2 // ONE, self.clamp(2 * short))

    def step(self, rows, rate):
        pulls = []
        for i in rows:
            sign = 1 if self.case.y[i] else -1
            dot = sum(self.times(w, x, self.point) for w, x in zip(self.w, self.rows[i], strict=True))
            value, push = self.terms(sign * self.clamp(dot + self.offsets[i]))
            self.loss += value // 2**8 * self.weights[i] // 2**16
            pull = self.times(self.times(push, self.weights[i]), self.fixed(rate))
            pulls.append(sign * ((pull + len(rows) // 2) // len(rows)))
        self.w[:-1] = [self.times(w, self.fixed(1 - rate * self.rule.decay)) for w in self.w[:-1]]
        for i, pull in zip(rows, pulls, strict=True):
            self.w = [
                self.clamp(w + self.times(pull, x, self.point)) for w, x in zip(self.w, self.rows[i], strict=True)
            ]


def prepared(case, backend=PimMatrix, **changes):
    width = case.X.shape[1]
    rule = StepRule(loss_named(case.loss), PRESETS["fp64"], 6, 1.0, 0.01, 0.0, np.linspace(0, 2, width + 1), None)
    X = backend(as_matrix(case.X, "cpu", 1).to_host())
    stepper = X.stepper(Targets(case.y, case.weight, case.offset[None]), replace(rule, **changes))
    stepper.load(np.zeros((1, width + 1)), 1.0)
    return X, stepper, rule


@pytest.mark.parametrize("loss", [loss.__name__ for loss in kernels.LOSSES])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("rate", "saturates"), [(0.05, False), (120.0, True)])
def test_steps_equal_plain_integers_to_the_bit(loss, sparse, rate, saturates):
    case = make_case(loss, 100, sparse=sparse)
    X, stepper, rule = prepared(case)
    plain = Integers(case, rule)
    stepper.run(0, 100, rate)
    for first in range(0, 100, 6):
        plain.step(range(first, min(first + 6, 100)), rate)
    weights, total, _ = stepper.unload()
    assert (weights[0] * ONE).tolist() == plain.w
    assert total == plain.loss / ONE
    assert X.saturations == plain.clamps
    assert (X.saturations > 0) == saturates


def test_averaging_and_shrinking_equal_plain_integers_to_the_bit():
    case = make_case("logistic", 6)
    _, stepper, rule = prepared(case)
    plain = Integers(case, rule)
    stepper.run(0, 6, 0.5)
    plain.step(range(6), 0.5)
    change = stepper.change(1 / 3)
    assert change.dtype == np.int32
    assert change.tolist() == [plain.times(w, plain.fixed(1 / 3)) for w in plain.w]
    total = (2 * change).tolist()
    stepper.apply_average(2 * change)
    stepper.shrink(0.3)
    shrunk = [plain.times(w, plain.fixed(1 / (1 + 0.3 * ridge))) for w, ridge in zip(total, rule.ridge, strict=True)]
    assert (stepper.unload()[0][0] * ONE).tolist() == shrunk
    assert not stepper.change(1.0).any()


@pytest.mark.parametrize("loss", [loss.__name__ for loss in kernels.LOSSES])
@pytest.mark.parametrize("sparse", [False, True])
def test_the_loss_is_within_half_a_per_cent_of_floating_point(loss, sparse):
    case, objectives, tallies = make_case(loss, 2000, sparse=sparse), [], []
    for backend in (PimMatrix, CpuMatrix):
        stepper = prepared(case, backend)[1]
        stepper.run(0, 2000, 0.03)
        weights, total, _ = stepper.unload()
        objectives.append(case.objective(weights))
        tallies.append(total)
    assert objectives[0] == pytest.approx(objectives[1], rel=5e-3)
    assert tallies[0] == pytest.approx(tallies[1], rel=5e-3)


@pytest.mark.parametrize("largest", [1.0, 1.99, 300.0, 5e8])
def test_the_binary_point_uses_the_word_without_filling_it(largest):
    assert 2**29 <= largest * 2 ** binary_point(largest) < 2**30


def test_what_a_dpu_cannot_do_is_refused():
    with pytest.raises(InputError, match="logistic regression and SVMs"):
        prepared(make_case("poisson"))
    with pytest.raises(InputError, match="no L1"):
        prepared(make_case("logistic"), l1=np.ones(12))
    with pytest.raises(InputError, match="cannot split columns"):
        prepared(make_case("logistic"))[1].margins(0, 6)
