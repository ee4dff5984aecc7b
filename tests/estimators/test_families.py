"""Fits under every family and link, an estimated theta, and optima on the edge of a link's range."""

import warnings

import numpy as np
import pytest
from glm_support import PAIRS, counts_or_amounts, peer_family
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn.exceptions import ConvergenceWarning
from statsmodels.genmod.generalized_linear_model import GLM

import gramstep as gs
from gramstep.comm.threads import run_on_threads
from gramstep.fitting.checkpoints.request import CheckpointRequest
from gramstep.fitting.solve import History

STEP = np.array([[0.0], [0], [1], [1]])


def weights_of(model):
    return np.append(model.coef_, model.intercept_)


def with_ones(X):
    return np.column_stack([X, np.ones(len(X))])


def on_ranks(model, X, y, weight=None, offset=None, **more):
    """On three, of which the first has no rows. All must get the same bits."""

    def on_rank(comm):
        rows = [slice(0), slice(len(y) // 4), slice(len(y) // 4, None)][comm.rank]
        weights, offsets = (None if each is None else each[rows] for each in (weight, offset))
        return type(model)(**model.get_params()).fit(X[rows], y[rows], weights, offset=offsets, comm=comm, **more)

    first, *others = run_on_threads(3, on_rank)
    for other in others:
        assert_array_equal(weights_of(other), weights_of(first))
    return first


@pytest.mark.parametrize(("name", "link"), PAIRS)
def test_the_same_fit_as_statsmodels(name, link):
    X, y, weight, offset = counts_or_amounts(name, link)
    model = gs.GLMRegressor(name, link=link, theta=2.0).fit(X, y, weight, offset=offset)
    with warnings.catch_warnings(action="ignore"):
        peer = GLM(y, with_ones(X), peer_family(name, link), offset, var_weights=weight)
        peer = peer.fit(tol=1e-13, tol_criterion="params")
    assert_allclose(weights_of(model), peer.params, atol=1e-7)
    assert_allclose(model.predict(X, offset=offset), peer.mu, rtol=1e-6)
    assert_allclose(model.result_.objective, peer.deviance / (2 * weight.sum()), rtol=1e-10)
    assert model.result_.converged


def test_a_fit_that_is_not_convex_claims_no_gap():
    X, y, _, _ = counts_or_amounts("inverse-gaussian", "log")
    assert gs.GLMRegressor("inverse-gaussian").fit(X, y).result_.gap is None
    assert gs.GLMRegressor("inverse-gaussian", link="inverse").fit(X, y).result_.gap <= 1e-8
    path = gs.GLMRegressor("inverse-gaussian", l1_ratio=1).path(X, y, alphas=3)
    assert np.isnan(path.gaps).all()
    assert path[2].result_.converged
    with pytest.warns(ConvergenceWarning, match="stopped after 1 steps"):
        assert not gs.GLMRegressor("inverse-gaussian", max_iter=1).fit(X, y).result_.converged


@pytest.mark.parametrize(("name", "link"), [("binomial", "probit"), ("gamma", "inverse"), ("negative-binomial", "log")])
def test_a_path_holds_the_single_fits(name, link):
    X, y, weight, offset = counts_or_amounts(name, link)
    model = gs.GLMRegressor(name, link=link, l1_ratio=1)
    path = model.path(X, y, weight, offset=offset, alphas=6, min_ratio=0.01)
    assert not path[0].coef_.any()
    for at, alpha in enumerate(path.alphas * np.append(1 + 1e-6, np.ones(5))):
        model.set_params(alpha=alpha).fit(X, y, weight, offset=offset)
        assert_allclose(weights_of(path[at]), weights_of(model), atol=1e-6)
        assert_allclose(getattr(path[at], "theta_", 0), getattr(model, "theta_", 0), rtol=1e-6)


@pytest.mark.parametrize("solver", ["dual-cd", "admm", "prox-newton"])
@pytest.mark.parametrize(("name", "link"), [("binomial", "cloglog"), ("negative-binomial", None)])
def test_the_other_exact_solvers_agree(name, link, solver):
    X, y, weight, offset = counts_or_amounts(name, link)
    auto, named = (
        gs.GLMRegressor(name, link=link, alpha=0.1, solver=each, tol=1e-12).fit(X, y, weight, offset=offset)
        for each in ("auto", solver)
    )
    assert_allclose(weights_of(named), weights_of(auto), atol=1e-5)


@pytest.mark.parametrize(
    ("parameters", "reason"),
    [
        ({"family": "poisson", "link": "identity", "solver": "sgd"}, "sgd cannot keep the means of the poisson"),
        ({"family": "gamma", "link": "inverse", "solver": "admm"}, "admm cannot keep the means"),
        ({"family": "poisson", "link": "identity", "solver": "dual-cd"}, "dual-cd cannot keep the means"),
        ({"family": "inverse-gaussian", "solver": "dual-cd"}, "dual-cd needs a convex loss"),
        ({"family": "negative-binomial", "solver": "sgd"}, "sgd cannot estimate theta"),
        ({"bounds": (0, 1), "solver": "sgd"}, "sgd cannot keep bounds"),
        ({"bounds": (0, 1), "solver": "dual-cd"}, "dual-cd cannot keep bounds"),
        ({"bounds": (0, 1), "solver": "newton"}, "newton cannot keep bounds"),
        ({"penalty_factor": [1, 0], "solver": "dual-cd"}, "no penalty_factor of 0"),
    ],
)
def test_a_solver_that_cannot_is_refused_by_name(parameters, reason):
    with pytest.raises(ValueError, match=reason):
        gs.GLMRegressor(alpha=1, **parameters).fit(np.eye(4, 2), [1, 2, 3, 4])


@pytest.mark.parametrize("link", ["probit", "cloglog"])
@pytest.mark.parametrize("y", [[0, 1, 1, 1], [0, 1, 0, 0]])
def test_separation_is_named(link, y):
    with pytest.warns(ConvergenceWarning, match="separation: column 0 "):
        assert not gs.GLMRegressor("binomial", link=link).fit(STEP, y).result_.converged


def test_a_gaussian_mean_that_the_link_cannot_give_is_refused():
    with pytest.raises(ValueError, match="the mean of y is -1, which the log link cannot fit"):
        gs.GLMRegressor(link="log").fit(STEP, [-3, -3, 1, 1])


# Theta


@pytest.mark.parametrize("link", ["log", "identity"])
def test_theta_maximises_the_likelihood(link):
    X, y, weight, offset = counts_or_amounts("negative-binomial", link)
    model = gs.GLMRegressor("negative-binomial", link=link).fit(X, y, weight, offset=offset)

    def loss(v):
        mean, theta = peer_family("negative-binomial", link).link.inverse(with_ones(X) @ v[:-1] + offset), np.exp(v[-1])
        return -np.average(stats.nbinom.logpmf(y, theta, theta / (theta + mean)), weights=weight)

    best = optimize.minimize(loss, [0, 0, 0, 2, 0], jac="3-point", tol=1e-10).x
    assert_allclose([*weights_of(model), np.log(model.theta_)], best, atol=1e-5)
    assert_allclose(on_ranks(model, X, y, weight, offset).theta_, model.theta_, rtol=1e-9)


def test_no_overdispersion_gives_poissons_answer():
    with pytest.warns(UserWarning, match="no overdispersion"):
        model = gs.GLMRegressor("negative-binomial").fit(STEP, [2, 2, 5, 5])
    assert_allclose([*weights_of(model), model.theta_], [np.log(2.5), np.log(2), np.inf])


def test_a_few_large_counts_that_fit_well_do_not_hide_overdispersion():
    y = np.append(np.random.default_rng(0).negative_binomial(0.5, 0.2, 200), [9000, 9000])
    assert 0.3 < gs.GLMRegressor("negative-binomial").fit(1.0 * (y > 1000)[:, None], y).theta_ < 0.8


def test_cross_validation_scores_every_theta_on_the_null_models_scale():
    X, y, _, _ = counts_or_amounts("negative-binomial", "log")
    train, test, alphas = np.arange(200), np.arange(200, 300), [1, 0.1, 0.01]
    with warnings.catch_warnings(action="ignore"):  # that the best is at an end of the grid
        search = gs.GLMRegressorCV("negative-binomial", alphas=alphas, cv=[(train, test)]).fit(X, y)
    peer = peer_family("negative-binomial", "log", gs.GLMRegressor("negative-binomial", alpha=1e12).fit(X, y).theta_)
    fits = [gs.GLMRegressor("negative-binomial", alpha=alpha).fit(X[train], y[train]) for alpha in alphas]
    expected = [peer.deviance(y[test], each.predict(X[test])) / 100 for each in fits]
    assert_allclose(search.cv_results_["deviance"], expected, rtol=1e-6)
    assert_allclose(search.theta_, gs.GLMRegressor("negative-binomial", alpha=search.alpha_).fit(X, y).theta_, 1e-6)


# Edges


@pytest.mark.parametrize(
    ("name", "link", "y", "expected"),
    [
        ("poisson", "identity", [0, 0, 3, 5], [4, 0]),
        ("binomial", "log", [1, 1, 0, 1], [np.log(0.5), 0]),
        ("binomial", "identity", [0, 0, 1, 1], [1, 0]),
    ],
)
def test_an_optimum_on_the_edge_is_found_and_warned_of(name, link, y, expected):
    with pytest.warns(UserWarning, match="the optimum is on the edge"):
        model = gs.GLMRegressor(name, link=link).fit(STEP, y)
    assert_allclose(weights_of(model), expected, atol=1e-8)
    assert model.result_.converged
    assert (model.predict(np.array([[0.0], [1], [-1]])) >= 0).all()


def curved_counts():
    rng = np.random.default_rng(1)
    X = rng.uniform(0, 1, (200, 2))
    return X, rng.poisson(8 * X.prod(axis=1) ** 2).astype(float), rng.uniform(0.5, 2, 200), rng.uniform(0, 0.05, 200)


@pytest.mark.filterwarnings("ignore:the optimum is on the edge")
@pytest.mark.parametrize(("name", "link"), [("poisson", "identity"), ("inverse-gaussian", "inverse")])
def test_the_edge_holds_as_in_a_constrained_solver(name, link):
    X, y, weight, offset = curved_counts()
    y, U = y if name == "poisson" else np.exp(2 * X.sum(axis=1)) * (1 + 3 * (X[:, 0] > 0.8)), with_ones(X)
    X[0], U[0, :2], weight[0] = [1.5, 1.5], [1.5, 1.5], 1e-3  # a light row, beyond the others
    model, peer = gs.GLMRegressor(name, link=link), peer_family(name, link)
    with pytest.warns(UserWarning, match="the optimum is on the edge"):
        model.fit(X, y, weight, offset=offset)

    def loss(v):
        return peer.deviance(y, peer.link.inverse(np.maximum(U @ v + offset, 1e-13)), weight) / (2 * weight.sum())

    inside = {"type": "ineq", "fun": lambda v: U @ v + offset}
    best = optimize.minimize(loss, [0, 0, 1], method="SLSQP", constraints=inside, tol=1e-14)
    assert_allclose(model.result_.objective, best.fun, rtol=1e-7)
    assert_allclose(weights_of(on_ranks(model, X, y, weight, offset)), weights_of(model), atol=1e-7)


@pytest.mark.filterwarnings("ignore:the optimum is on the edge", "ignore:the best penalty")
def test_held_out_means_beyond_the_edge_count_as_on_it():
    X, y, _, _ = curved_counts()
    train, test = np.arange(40), np.arange(40, 200)
    search = gs.GLMRegressorCV("poisson", link="identity", alphas=[0.01], cv=[(train, test)]).fit(X, y)
    fold = gs.GLMRegressor("poisson", link="identity", alpha=0.01).fit(X[train], y[train])
    assert (with_ones(X[test]) @ weights_of(fold)).min() < 0
    means = fold.predict(X[test])
    assert_allclose(search.cv_results_["deviance"], 2 * special.kl_div(y[test], means).mean(), 1e-6)


def test_a_start_is_found_where_the_null_model_has_no_mean():
    X, y, _, _ = counts_or_amounts("gamma", "identity")
    model = gs.GLMRegressor("gamma", link="identity", fit_intercept=False)
    assert_allclose(
        model.fit(with_ones(X), y).coef_, weights_of(gs.GLMRegressor("gamma", link="identity").fit(X, y)), 1e-7
    )
    with pytest.raises(ValueError, match="no coefficients give every row a mean"):
        model.fit(X, y)


def test_a_gaussian_fit_does_not_start_among_the_poles_of_the_inverse_link():
    X, y, _, offset = counts_or_amounts("gaussian", "inverse")
    model = gs.GLMRegressor(link="inverse", fit_intercept=False).fit(with_ones(X), y, offset=offset)
    assert_allclose(model.coef_, weights_of(gs.GLMRegressor(link="inverse").fit(X, y, offset=offset)), 1e-6)


@pytest.mark.filterwarnings("ignore:the optimum is on the edge", "ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("parameters", [{"family": "negative-binomial"}, {"family": "poisson", "link": "identity"}])
def test_a_stopped_fit_resumes_to_the_same_bits(parameters, tmp_path, monkeypatch, capsys):
    X, y, weight, offset = curved_counts()
    model, add = gs.GLMRegressor(**parameters), History.add

    def stop_in_the_third_step(history, *arguments):
        if len(history.records) == 2:
            raise KeyboardInterrupt
        return add(history, *arguments)

    straight = weights_of(model.fit(X, y, weight, offset=offset))
    with monkeypatch.context() as patch:
        patch.setattr(History, "add", stop_in_the_third_step)
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y, weight, offset=offset, checkpoint=CheckpointRequest(tmp_path, every=0))
    assert_array_equal(weights_of(model.fit(X, y, weight, offset=offset, checkpoint=tmp_path)), straight)
    assert capsys.readouterr().err == "resuming from step 2\n"
