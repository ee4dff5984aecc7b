"""The losses of the further families and links in Triton, out to their tails, and one constrained fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gramstep as gs
from gramstep.backends.cuda.matrix import CudaMatrix
from gramstep.core.buffers import on_host
from gramstep.objective.families import family_named
from gramstep.objective.targets import Targets

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's, for the branch not taken


@pytest.mark.parametrize(
    ("name", "link"),
    [
        *(("binomial", link) for link in ("probit", "cloglog", "log")),
        ("negative-binomial", "identity"),
        ("gamma", "inverse"),
    ],
)
def test_a_loss_agrees_with_numpy(name, link):
    z = np.array([[-40, -9, -2.83, -2.82, -1e-9, 1e-9, 0.5, 2.82, 2.83, 9, 40]])
    loss, y = family_named(name, link=link, theta=0.7).loss, np.full(z.size, 0.3)
    X = CudaMatrix.like(np.zeros((z.size, 1)))
    _, slope, curvature = X.derivatives(loss, Targets(y).map(X.buffer), X.buffer(z))
    assert_allclose([on_host(slope), on_host(curvature)], loss.terms(y, z)[1:], rtol=1e-10, atol=1e-15)


def test_theta_is_estimated_within_bounds():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 2)), rng.negative_binomial(1, 0.3, 40)
    model = gs.GLMRegressor("negative-binomial", bounds={0: (0.5, None)}, tol=1e-4, solver="prox-newton")
    expected = [*model.fit(X, y).coef_, model.theta_]
    assert_allclose([*model.set_params(device="cuda").fit(X, y).coef_, model.theta_], expected, rtol=1e-8)
    assert model.coef_[0] == 0.5
