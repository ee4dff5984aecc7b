"""Each loss against its definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import LOSSES, loss_named, make_case, terms

from gramstep.objective.families import family_named
from gramstep.objective.softmax import own_curvature


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_matches_its_definition_and_finite_differences(name):
    case = make_case(name)
    loss, z = loss_named(name, case.outputs), np.random.default_rng(1).normal(0, 2, (case.outputs, len(case.y)))
    value, slope, curvature = loss.terms(case.y, z)
    constant = family_named(name).constant
    assert_allclose(value + (constant(case.y) if constant else 0), terms(name, case.y, z.T)[0], atol=1e-12)
    nudge = 1e-6 * (np.arange(case.outputs) == 0)[:, None]
    above, below = loss.terms(case.y, z + nudge), loss.terms(case.y, z - nudge)
    assert_allclose(slope[0], (above[0] - below[0]) / 2e-6, rtol=1e-6, atol=1e-8)
    assert_allclose(own_curvature(curvature)[0], (above[1] - below[1])[0] / 2e-6, rtol=1e-6, atol=1e-8)
