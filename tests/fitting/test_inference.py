"""Summaries and residuals, against statsmodels, closed forms, and the same rows in other forms."""

import re
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gramstep as gs
from gramstep.comm.threads import run_on_threads
from gramstep.fitting.inference import absorbed
from gramstep.solvers.newton import banded

ROWS = 300
COVARIANCES = ["model", "quasi", "robust", "cluster"]
ARRAYS = ["coef", "std_error", "statistic", "p_value", "lower", "upper"]
TOTALS = ["dispersion", "deviance", "null_deviance", "df_residual", "log_likelihood", "aic", "bic"]
LINKS = {
    "identity": sm.families.links.Identity,
    "log": sm.families.links.Log,
    "logit": sm.families.links.Logit,
    "probit": sm.families.links.Probit,
    "cloglog": sm.families.links.CLogLog,
    "inverse": sm.families.links.InversePower,
}
FAMILIES = {
    "gaussian": (sm.families.Gaussian, lambda rng, mean: rng.normal(mean, 0.4)),
    "binomial": (sm.families.Binomial, lambda rng, mean: rng.binomial(3, mean) / 3),
    "poisson": (sm.families.Poisson, lambda rng, mean: rng.poisson(mean)),
    "gamma": (sm.families.Gamma, lambda rng, mean: rng.gamma(4, mean / 4)),
    "tweedie": (
        partial(sm.families.Tweedie, var_power=1.5),
        lambda rng, mean: rng.gamma(rng.poisson(2 * mean**0.5), mean**0.5 / 2),
    ),
    "inverse-gaussian": (sm.families.InverseGaussian, lambda rng, mean: rng.wald(mean, 8)),
    "negative-binomial": (
        partial(sm.families.NegativeBinomial, alpha=1 / 2.5),
        lambda rng, mean: rng.poisson(rng.gamma(2.5, mean / 2.5)),
    ),
}
MODELS = [("binomial", link) for link in ("logit", "probit", "cloglog", "log", "identity")]
MODELS += [(family, link) for family in FAMILIES if family != "binomial" for link in ("log", "identity", "inverse")]


def quietly(work, *arguments, **keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return work(*arguments, **keywords)


def sample(family, link, seed=0):
    """X, y, whole weights, an offset and clusters, with means well inside their range."""
    rng, theirs = np.random.default_rng(seed), LINKS[link]()
    X, middle = rng.uniform(-1, 1, (ROWS, 3)), 0.45 if family == "binomial" else 3.0
    unit = abs(theirs(1.1 * middle) - theirs(middle))
    offset = unit * rng.uniform(-0.5, 0.5, ROWS)
    y = FAMILIES[family][1](rng, theirs.inverse(theirs(middle) + unit * X @ [1.5, -1, 0] + offset)).astype(float)
    return X, y, rng.integers(1, 4, ROWS).astype(float), offset, rng.integers(40, size=ROWS)


def peer(family, link, X, y, cov="model", clusters=None, constant=True, **rows):
    how = {"quasi": {"scale": "X2"}, "robust": {"cov_type": "HC0"}}.get(cov, {})
    how = {"cov_type": "cluster", "cov_kwds": {"groups": clusters}} if cov == "cluster" else how
    exog = np.column_stack([np.ones(len(y))] * constant + [X])
    model = quietly(sm.GLM, y, exog, FAMILIES[family][0](LINKS[link](), check_link=False), **rows)
    return quietly(model.fit, tol=1e-13, tol_criterion="params", **how)


def holding(estimator, params):
    """At the peer's optimum, so that no kernel need be compiled to find it."""
    estimator.coef_, estimator.intercept_ = params[1:], params[0]
    return estimator


def summary_of(model, X, y, weight=None, cov="model", clusters=None, **keywords):
    return model.summary(X, y, weight, cov=cov, clusters=clusters if cov == "cluster" else None, **keywords)


def assert_same(ours, theirs, rtol=1e-7):
    for name in [*ARRAYS, *TOTALS]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=rtol, atol=1e-10, err_msg=name)


@pytest.mark.parametrize(("family", "link"), MODELS)
def test_every_number_is_that_of_statsmodels(family, link):
    X, y, weight, offset, clusters = sample(family, link)
    plain = peer(family, link, X, y, var_weights=weight, offset=offset)
    model = holding(gs.GLMRegressor(family, link=link, theta=2.5 if "negative" in family else None), plain.params)
    for cov in COVARIANCES:
        theirs = peer(family, link, X, y, cov, clusters, var_weights=weight, offset=offset)
        ours = summary_of(model, X, y, weight, cov, clusters, offset=offset, level=0.9)
        assert_allclose(ours.covariance, theirs.cov_params(), rtol=1e-6)
        assert_allclose([ours.statistic, ours.p_value], [theirs.tvalues, theirs.pvalues], rtol=1e-5)
        assert_allclose([ours.lower, ours.upper], theirs.conf_int(0.1).T, rtol=1e-6)
        totals = theirs.scale, plain.deviance, quietly(lambda: plain.null_deviance), plain.df_resid, plain.llf
        assert_allclose([getattr(ours, name) for name in TOTALS], [*totals, plain.aic, plain.bic_llf], rtol=1e-7)
    counted = peer(family, link, X, y, freq_weights=weight, offset=offset)
    ours = model.summary(X, y, weight, offset=offset, weights_are="counts")
    assert_allclose([*ours.std_error, ours.aic, ours.bic], [*counted.bse, counted.aic, counted.bic_llf], rtol=1e-6)
    for kind in ("deviance", "pearson", "response"):
        theirs = getattr(plain, f"resid_{kind}")
        assert_allclose(model.residuals(X, y, weight, offset=offset, kind=kind), theirs, atol=1e-7)


@pytest.mark.parametrize("cov", COVARIANCES)
@pytest.mark.parametrize(("family", "link"), [("gaussian", "identity"), ("poisson", "log"), ("gamma", "log")])
def test_counts_give_the_summary_of_repeated_rows_and_zeros_count_for_nothing(family, link, cov):
    X, y, weight, offset, clusters = sample(family, link)
    weight[clusters == 3] = 0
    model, rows = gs.GLMRegressor(family).fit(X, y, weight, offset=offset), np.arange(ROWS).repeat(weight.astype(int))
    ours = summary_of(model, X, y, weight, cov, clusters, offset=offset, weights_are="counts")
    assert_same(ours, summary_of(model, X[rows], y[rows], None, cov, clusters[rows], offset=offset[rows]))
    rows = np.flatnonzero(weight)
    ours = summary_of(model, X, y, weight, cov, clusters, offset=offset)
    assert_same(ours, summary_of(model, X[rows], y[rows], weight[rows], cov, clusters[rows], offset=offset[rows]))


def test_closed_forms():
    X, y, offset = [[0], [0], [1], [1]], [2, 1, 4, 8], np.log([1, 2, 0.5, 1.5])
    ours = gs.GLMRegressor("poisson").fit(X, y, offset=offset).summary(X, y, offset=offset)
    assert_allclose([*ours.std_error, ours.null_deviance], [(1 / 3) ** 0.5, (1 / 3 + 1 / 12) ** 0.5, 11.847081], 1e-6)
    rows = [[0], [0], [1], [1], [1]], [1, 3, 4, 8, 100], [1, 1, 1, 1, 0]
    ours = gs.GLMRegressor().fit(*rows).summary(*rows)
    assert_allclose([*ours.coef, ours.df_residual, ours.dispersion, *ours.std_error**2], [2, 4, 2, 5, 2.5, 5])


def test_a_classifier_a_model_with_no_intercept_and_a_tuned_one():
    X, y, weight, offset, _ = sample("binomial", "logit")
    labels = np.where(y > 0.5, "yes", "no")
    model = gs.LogisticRegression(C=np.inf, fit_intercept=False).fit(X, labels, weight, offset=offset)
    theirs = peer("binomial", "logit", X, 1.0 * (y > 0.5), constant=False, var_weights=weight, offset=offset)
    ours = model.summary(X, labels, weight, offset=offset)
    assert ours.names == ["0", "1", "2"]
    assert_allclose(
        [*ours.std_error, ours.aic, ours.null_deviance], [*theirs.bse, theirs.aic, theirs.null_deviance], 1e-6
    )
    assert_allclose(model.residuals(X, labels, weight, offset=offset), theirs.resid_deviance, atol=1e-5)
    for tuned, plain, target in [
        (gs.LogisticRegressionCV(Cs=[0.05], cv=2), gs.LogisticRegression(C=0.05), labels),
        (gs.GLMRegressorCV("binomial", alphas=[0.05], cv=2), gs.GLMRegressor("binomial", alpha=0.05), y),
    ]:
        assert_same(tuned.fit(X, target).summary(X, target), plain.fit(X, target).summary(X, target), 1e-3)


def sandwich(U, mean, y, ridge, cov, clusters):
    """Of a Poisson model, by dense algebra: the covariance, and the effective number of coefficients."""
    information, scores = U.T @ (mean[:, None] * U), U * (y - mean)[:, None]
    bread, factor = np.linalg.inv(information + np.diag(ridge)), 1.0
    used = np.trace(bread @ information)
    if cov == "cluster":
        scores = pd.DataFrame(scores).groupby(clusters).sum().to_numpy()
        factor = len(scores) / (len(scores) - 1) * (len(y) - 1) / (len(y) - used)
    return factor * bread @ (information if cov == "model" else scores.T @ scores) @ bread, used


@pytest.mark.parametrize("cov", ["model", "robust", "cluster"])
def test_a_ridge_gets_the_sandwich_and_says_so(cov):
    X, y, _, _, clusters = sample("poisson", "log")
    model = gs.GLMRegressor("poisson", alpha=0.5).fit(X, y)
    ours = summary_of(model, X, y, None, cov, clusters)
    expected, used = sandwich(
        sm.add_constant(X), model.predict(X), y, ROWS * np.array([0, 0.5, 0.5, 0.5]), cov, clusters
    )
    assert_allclose(ours.covariance, expected, rtol=1e-8)
    assert_allclose(ours.df_residual, ROWS - used)
    assert "sandwich" in str(ours)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, np.float32])
@pytest.mark.parametrize("cov", ["model", "cluster"])
def test_of_aliased_columns_the_later_is_dropped(form, cov):
    X, y, weight, _, clusters = sample("poisson", "log")
    a, b, c = X.astype(np.float32).astype(float).T
    wide = form(np.column_stack([a, 1 - a, np.full(ROWS, 0.1), b, 0 * a, 2 * b - a, c]))
    ours = summary_of(quietly(gs.GLMRegressor("poisson").fit, wide, y, weight), wide, y, weight, cov, clusters)
    theirs, kept = peer("poisson", "log", X, y, cov, clusters, var_weights=weight), [0, 1, 4, 7]
    assert_allclose([ours.coef[kept], ours.std_error[kept]], [theirs.params, theirs.bse], rtol=1e-4)
    assert np.isnan(np.delete([ours.coef, ours.std_error, *ours.covariance], kept, axis=1)).all()
    assert ours.df_residual == theirs.df_resid
    assert "in no row: 1, 2, 4, 5." in str(ours)


@pytest.mark.parametrize(("family", "link"), [("gaussian", "identity"), ("gaussian", "log")])
@pytest.mark.parametrize("cov", COVARIANCES)
def test_columns_too_alike_for_a_gram_matrix_keep_their_digits(family, link, cov):
    """They are a known mix of well-conditioned ones. Under the log link some rows have a negative curvature."""
    X, y, _, _, clusters = sample(family, link)
    y[:5] = 9.0
    mix, theirs = np.eye(4), peer(family, link, X, y, cov, clusters)
    mix[:3, 2], mix[0, 3] = [0, 1, 2.0**-24], 4096
    alike, back = (sm.add_constant(X) @ mix)[:, 1:], np.linalg.inv(mix)
    ours = summary_of(holding(gs.GLMRegressor(family, link=link), back @ theirs.params), alike, y, None, cov, clusters)
    assert_allclose(ours.std_error, np.sqrt(np.diag(back @ theirs.cov_params() @ back.T)), rtol=1e-6)


NIST = "Norris Pontius NoInt1 NoInt2 Filip Longley Wampler1 Wampler2 Wampler3 Wampler4 Wampler5"


@pytest.mark.parametrize("name", NIST.split())
def test_least_squares_has_the_certified_errors_of_nist(name, real_data):
    text = (real_data / "nist" / f"{name}.dat").read_text()
    certified = np.array(re.findall(r"^ +B(\d+) +(\S+) +(\S+)\s*$", text, re.MULTILINE), float)
    y, *columns = np.loadtxt(text.splitlines()[60:]).T
    X = np.column_stack(columns if len(columns) > 1 else [columns[0] ** k for k in certified[:, 0] if k])
    ours = quietly(gs.GLMRegressor(fit_intercept=not certified[0, 0]).fit, X, y).summary(X, y)
    assert_allclose(ours.std_error, certified[:, 2], rtol=1e-6, atol=1e-7 * (not certified[:, 2].any()))
    assert_allclose(ours.coef, certified[:, 1], rtol=1e-6)


def table(seed=0, rows=900):
    """Workers who move within three separate sets of firms."""
    rng = np.random.default_rng(seed)
    worker = np.arange(rows) % 90
    firm = 8 * (worker % 3) + rng.integers(8, size=rows)
    columns = {"x": rng.normal(5, 1, rows), "worker": worker, "shift": rng.choice(list("abc"), rows), "firm": firm}
    frame = pd.DataFrame(columns).astype({"worker": "category", "firm": "category"})
    return frame, rng.poisson(np.exp(frame.x / 3 + rng.normal(0, 0.3, 90)[worker])), rng.integers(50, size=rows)


@pytest.fixture
def absorbing(monkeypatch):
    """Call it to absorb categories until so many columns are left."""

    def leaving(columns):
        for name, value in {"_CHEAP_WIDTH": 0, "_FEWEST_LEVELS": 4, "_LARGEST_REST": columns}.items():
            monkeypatch.setattr(absorbed, name, value)

    return leaving


@pytest.mark.parametrize("cov", COVARIANCES)
def test_a_frame_has_the_summary_of_its_dummies_and_a_test_for_each_term(cov):
    frame, y, clusters = table()
    frame = frame.drop(columns="worker")
    dummies = np.column_stack([frame.x, pd.get_dummies(frame[["shift", "firm"]], drop_first=True, dtype=float)])
    ours = summary_of(gs.GLMRegressor("poisson").fit(frame, y), frame, y, None, cov, clusters)
    theirs = peer("poisson", "log", dummies, y, cov, clusters)
    assert_allclose(ours.std_error, theirs.bse, rtol=1e-6)
    for name, rows in {"x": slice(1, 2), "shift": slice(2, 4), "firm": slice(4, None)}.items():
        test = theirs.wald_test(np.eye(len(theirs.params))[rows], scalar=True)
        assert_allclose(ours.terms[name], [test.df_denom, test.statistic, test.pvalue], rtol=1e-3)


@pytest.mark.parametrize("cov", ["model", "robust", "cluster"])
@pytest.mark.parametrize("alpha", [0, 1e-3])
@pytest.mark.parametrize("left", [40, 8], ids=["one", "two"])
def test_absorbed_categories_give_the_dense_numbers(left, alpha, cov, absorbing):
    """Without a penalty the sets of firms alias levels, and so does each column that is constant for a worker."""
    frame, y, clusters = table()
    frame = frame.assign(age=np.sin(frame.worker.astype(int)), born=np.cos(frame.worker.astype(int)))
    frame = frame[["age", "x", "worker", "shift", "firm", "born"]]
    model = quietly(gs.GLMRegressor("poisson", alpha=alpha).fit, frame, y)
    dense = summary_of(model, frame, y, None, cov, clusters)
    absorbing(left)
    ours = summary_of(model, frame, y, None, cov, clusters)
    lacking = np.array([left == 8 and name.startswith(("worker", "firm")) for name in ours.names])
    exact = not (alpha and left == 8)  # else the effective degrees of freedom are a bound
    assert np.isnan(dense.coef).sum() == (0 if alpha else 4)
    assert_allclose(ours.coef, dense.coef, atol=1e-7)
    assert_allclose(
        ours.std_error, np.where(lacking, np.nan, dense.std_error), rtol=1e-7 if exact or cov != "cluster" else 5e-3
    )
    assert (
        ours.df_residual == pytest.approx(dense.df_residual) if exact else 0 < dense.df_residual - ours.df_residual < 6
    )
    assert not any(ours.names[at].startswith("worker") for at in ours.covered)
    assert ("no standard errors" if left == 8 else "but no covariances") in " ".join(str(ours).split())
    if cov != "cluster" or exact:
        assert_allclose(ours.covariance, dense.covariance[np.ix_(ours.covered, ours.covered)], rtol=1e-6, atol=1e-12)


def test_two_absorbed_categories_need_no_narrow_band(absorbing, monkeypatch):
    frame, y, _ = table()
    model = quietly(gs.GLMRegressor("poisson").fit, frame, y)
    dense = model.summary(frame, y)
    absorbing(8)
    monkeypatch.setattr(banded, "_WIDEST", 1)
    ours = model.summary(frame, y)
    assert_allclose(ours.covariance, dense.covariance[np.ix_(ours.covered, ours.covered)], rtol=1e-7)


@pytest.mark.parametrize("cov", COVARIANCES)
@pytest.mark.parametrize("form", ["dense", "csr", "frame", "absorbed", "twice absorbed"])
def test_any_ranks_give_the_same_numbers(form, cov, absorbing):
    X, y, clusters = table()
    X, clusters = (X.drop(columns="firm") if form == "absorbed" else X), np.char.add("c", clusters.astype(str))
    clusters[:20] = "own"  # the others span ranks
    if form in ("dense", "csr"):
        X = pd.get_dummies(X.drop(columns="worker"), dtype=float).to_numpy()
        X = sp.csr_array(X) if form == "csr" else X
    if "absorbed" in form:
        absorbing(8)
    model, edges = quietly(gs.GLMRegressor("poisson").fit, X, y), [0, 200, 200, 890, 900]

    def part(comm):
        rows = slice(*edges[comm.rank : comm.rank + 2])
        return summary_of(model, X[rows], y[rows], None, cov, clusters[rows], comm=comm)

    first, *others = run_on_threads(4, part)
    assert_same(first, summary_of(model, X, y, None, cov, clusters))
    for theirs in others:
        assert_array_equal(theirs.std_error, first.std_error)


@pytest.mark.parametrize(
    "form",
    [pd.Categorical, lambda c: pd.Series(c, dtype="category"), lambda c: c * 10**15, lambda c: c / 7 - 3, np.int8],
)
def test_clusters_may_be_any_labels(form):
    X, y, _, _, clusters = sample("poisson", "log")
    model = gs.GLMRegressor("poisson").fit(X, y)
    assert_same(*(summary_of(model, X, y, None, "cluster", labels) for labels in (clusters, form(6 * clusters - 120))))


def test_other_rows_are_noticed():
    X, y, weight, offset, _ = sample("poisson", "log")
    model = gs.GLMRegressor("poisson").fit(X, y, weight, offset=offset)
    for rows, weights, offsets in [
        (slice(1, None), weight, offset),
        (..., 1 + 0 * weight, offset),
        (..., weight, 0 * y),
    ]:
        with pytest.warns(UserWarning, match="gradient on these rows is not 0"):
            assert "Warning" in str(model.summary(X[rows], y[rows], weights[rows], offset=offsets[rows]))


X, Y = np.array([[0.0], [0], [1], [1], [2], [2]]), np.array([0.0, 1, 0, 1, 1, 1])


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (gs.GLMRegressor(alpha=0.01, l1_ratio=0.5), {}, "an L1 penalty"),
        (gs.GLMRegressor(bounds={0: (None, 0.1)}), {}, "active bounds hold the model at '0'"),
        (gs.GLMRegressor(), {"sample_weight": np.full(6, 1 / 6), "weights_are": "counts"}, "fewer counts than coef"),
        (gs.GLMRegressor(), {"sample_weight": [1, 0, 0, 1, 0, 0]}, "no degrees of freedom"),
        (gs.GLMRegressor(), {"cov": "HC0"}, "not one of model, quasi"),
        (gs.GLMRegressor(), {"level": 95}, r"level=95 must be a number in \(0, 1\)"),
        (gs.GLMRegressor(), {"cov": "cluster"}, "needs clusters="),
        (gs.GLMRegressor(), {"clusters": Y}, 'clusters are for cov="cluster"'),
        (gs.GLMRegressor(), {"cov": "cluster", "clusters": [1] * 6}, "at least 2 clusters"),
        (gs.GLMRegressor(), {"cov": "cluster", "clusters": [1, 2]}, "one label for each"),
        (gs.GLMRegressor(), {"cov": "cluster", "clusters": [1, 2, np.nan, 1, 2, 2]}, "row 2: the cluster is missing"),
        (gs.GLMRegressor(), {"cov": "cluster", "clusters": ["a", None, *"bbab"]}, "row 1: the cluster is missing"),
        (gs.GLMRegressor(), {"X": np.where(X == 2, np.nan, X)}, "X, row 4, column 0: NaN"),
        (gs.GLMRegressor(), {"X": np.hstack([X, X])}, "X has 2 features"),
        (gs.LogisticRegression(), {"y": Y + 1}, "the model's classes"),
    ],
)
def test_what_has_no_summary_is_refused_with_the_reason(estimator, arguments, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, Y).summary(**{"X": X, "y": Y} | arguments)


def test_softmax_an_edge_and_too_many_columns_are_refused():
    softmax = gs.LogisticRegression().fit(X, X[:, 0])
    for method in (softmax.summary, softmax.residuals):
        with pytest.raises(ValueError, match="softmax model has 3"):
            method(X, X[:, 0])
    with pytest.raises(ValueError, match="on the edge"):
        holding(gs.GLMRegressor("poisson", link="identity"), np.array([1e-10, 4])).summary(X[:4], [0, 0, 3, 5])
    with pytest.raises(ValueError, match="dense matrix over 100,000 coefficients"):
        holding(gs.GLMRegressor(), np.zeros(100_001)).summary(sp.eye_array(6, 100_000, format="csr"), Y)


def test_a_term_with_more_coefficients_than_clusters_has_no_test():
    frame, y, clusters = table()
    summary = (
        gs.GLMRegressor("poisson", formula="~ x + firm")
        .fit(frame, y)
        .summary(frame, y, cov="cluster", clusters=clusters % 9)
    )
    assert [np.isnan(test.p_value) for test in summary.terms.values()] == [False, True]
    assert "fewer than 30 clusters" in str(summary)


def test_bounds_that_do_not_bind_change_nothing():
    assert_same(*(gs.GLMRegressor(bounds=bounds).fit(X, Y).summary(X, Y) for bounds in (None, {0: (0, 9)})), 1e-6)


def test_the_table_shows_base_levels_and_relativities_and_keeps_text_as_text():
    frame = pd.DataFrame({"<b>\x1b": pd.Categorical([0.5, 0.25, -1] * 4)})
    y = np.array([4, 8, 2] * 4)
    summary = gs.GLMRegressor("poisson").fit(frame, y).summary(frame, y)
    rows = [line.split() for line in str(summary).splitlines() if line.startswith("<b>\\x1b=")]
    error = (1 / 8 + 1 / 32) ** 0.5
    assert [row[0].partition("=")[2] for row in rows] == ["-1", "0.25", "0.5"]
    assert rows[0][1:] == ["(base)", "1"]
    expected = [np.log(4), error, *4 * np.exp(error * stats.norm.ppf([0.5, 0.025, 0.975]))]
    assert_allclose(np.array(rows[1][1:3] + rows[1][-3:], float), expected, rtol=1e-3)
    assert "&lt;b&gt;\\x1b=0.25" in summary._repr_html_()
    assert "\x1b" not in str(summary) + summary._repr_html_()
    assert_allclose(summary.to_frame().loc["<b>\x1b=0.25", ["coef", "std_error", "relativity"]], expected[:3], 1e-6)
