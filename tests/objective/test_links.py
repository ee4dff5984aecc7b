"""Each family under each link: its loss against statsmodels' deviance, its tails, its null model and its kernel."""

import numpy as np
import pytest
from glm_support import PAIRS, counts_or_amounts, peer_family
from numpy.testing import assert_allclose
from scipy import optimize, special

from gramstep.backends.reference.matrix import ReferenceMatrix
from gramstep.core.errors import InputError
from gramstep.fitting.devices import as_matrix
from gramstep.objective.families import family_named
from gramstep.objective.targets import Targets

EACH_PAIR = pytest.mark.parametrize(("name", "link"), PAIRS)


@EACH_PAIR
def test_a_loss_is_half_the_deviance_with_its_derivatives(name, link):
    family, peer = family_named(name, link=link, theta=2.0), peer_family(name, link)
    _, y, _, _ = counts_or_amounts(name, link)
    means = np.random.default_rng(0).uniform(0.1, 0.9, len(y))
    z = peer.link(means)[None]
    value, slope, curvature = family.loss.terms(y, z)
    assert_allclose(2 * (value + (family.constant(y) if family.constant else 0)), peer._resid_dev(y, means), atol=1e-9)
    above, below = family.loss.terms(y, z + 1e-6), family.loss.terms(y, z - 1e-6)
    assert_allclose(slope[0], (above[0] - below[0]) / 2e-6, rtol=1e-6, atol=1e-7)
    assert_allclose(curvature, (above[1] - below[1]) / 2e-6, rtol=1e-6, atol=1e-6)
    assert_allclose(family.link.mean(z)[0], means)
    assert_allclose(family.variance(means), peer.variance(means))
    anywhere = family.loss.terms(y, np.linspace(-5, 20, len(y))[None])[2]
    assert family.convex == (np.nanmin(anywhere) > -1e-9)


@EACH_PAIR
def test_the_null_deviance_with_an_offset(name, link):
    family, (_, y, weight, offset) = family_named(name, link=link, theta=2.0), counts_or_amounts(name, link)
    peer, middle = peer_family(name, link), family.link.margin(np.array([y.mean()]))[0]

    def deviance(intercept):
        return peer.deviance(y, peer.link.inverse(intercept + offset), weight) / weight.sum()

    best = optimize.minimize_scalar(deviance, (middle - 0.01, middle), tol=1e-12).fun
    assert_allclose(family.null_deviance(Targets(y, weight, offset[None])), best, rtol=1e-10)


def in_both_backends(loss, y, z):
    X, targets = np.zeros((len(y), 1)), Targets(y)
    return [
        each.derivatives(loss, targets, z[None].copy())[1:] for each in (as_matrix(X, "cpu", 1), ReferenceMatrix(X))
    ]


def test_probit_is_accurate_in_both_tails():
    z = np.array([-1e4, -300, -36, -35, -9, -1e-9, 0, 0.3, 3, 9, 37])
    loss, ones = family_named("binomial", link="probit").loss, np.ones(len(z))
    assert_allclose(loss.terms(ones, z[None])[0], -special.log_ndtr(z), rtol=1e-12)
    assert_allclose(loss.terms(0 * ones, -z[None])[0], -special.log_ndtr(z), rtol=1e-12)
    for slope, curvature in in_both_backends(loss, ones, z):
        assert_allclose(slope[0, 1:], -np.exp(-(z**2) / 2 - special.log_ndtr(z))[1:] / np.sqrt(2 * np.pi), rtol=1e-10)
        assert_allclose(curvature[0, :2], 1 - 1 / z[:2] ** 2, rtol=1e-7)


def test_cloglog_is_accurate_in_both_tails():
    z = np.array([-800, -40, -20.1, -19.9, -3, 0, 3, 6, 800])
    loss, ones, hazard = family_named("binomial", link="cloglog").loss, np.ones(len(z)), np.exp(z[1:-1])
    value = np.where(hazard < 1, -np.log(-np.expm1(-hazard)), -np.log1p(-np.exp(-hazard.clip(1))))
    assert_allclose(loss.terms(ones, z[None])[0], [800, *value, 0], rtol=1e-13)
    for slope, curvature in in_both_backends(loss, ones, z):
        assert_allclose(slope[0], [-1, *(-hazard / np.expm1(hazard)), 0], rtol=1e-12)
        assert_allclose(curvature[0, 1:4], hazard[:3] / 2, rtol=1e-5)


@pytest.mark.parametrize(("name", "link", "outside"), [("poisson", "identity", -0.1), ("binomial", "log", 0.1)])
def test_a_margin_out_of_range_has_no_loss_or_slope(name, link, outside):
    loss, y, z = family_named(name, link=link).loss, np.array([0.0, 1.0]), np.full(2, outside)
    assert np.isnan(loss.terms(y, z[None])[0]).all()
    assert all(np.isnan(slope).all() for slope, _ in in_both_backends(loss, y, z))


def test_a_link_that_does_not_suit_is_refused_with_those_that_do():
    with pytest.raises(
        InputError, match="'probit' does not suit the poisson family; use one of 'log', 'identity', 'inv"
    ):
        family_named("poisson", link="probit")
    with pytest.raises(InputError, match="'cauchit' is unknown; use one of 'logit', 'probit'"):
        family_named("binomial", link="cauchit")
