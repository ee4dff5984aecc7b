"""A fit that says it converged has: on huge cells, heavy rows, long tails, large offsets and wide data."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import optimize, special
from support import Case, coefficients, make_case, pairs_of

import gramstep as gs

pytestmark = pytest.mark.filterwarnings("ignore:.*missing-value code")
GROUPS, LN = np.array([[0.0], [0], [1], [1]]), np.log
LOSSES = ["logistic", "softmax", "squared_hinge", "gaussian", "poisson", "gamma", "tweedie"]


def flat(model):
    return coefficients(model)[0]


def plain(loss, X, y, alpha, l1_ratio=0.0):
    return Case(
        loss,
        np.asarray(X, float).reshape(len(y), -1),
        np.asarray(y, float),
        np.ones(len(y)),
        np.zeros(len(y)),
        alpha,
        l1_ratio,
    )


def ridge_by_svd(X, y, alpha, weight):
    shares = weight / weight.sum()
    u, s, vt = np.linalg.svd(np.sqrt(shares)[:, None] * (X - shares @ X), full_matrices=False)
    w = vt.T @ (s / (s * s + alpha) * (u.T @ (np.sqrt(shares) * (y - shares @ y))))
    return np.append(w, shares @ (y - X @ w))[None]


def assert_within(case, model, best):
    assert model.result_.converged
    assert case.objective(coefficients(model)) / case.objective(np.atleast_2d(best)) - 1 <= max(model.tol, 1e-9)


@pytest.mark.parametrize(("l1_ratio", "wanted"), [(0, [0.8220788738, -2.827911205]), (1, [0.7605488601, -2.604421118])])
def test_a_huge_cell_in_eight_rows(l1_ratio, wanted):
    X, y = np.append(np.arange(1.0, 8), 999999999)[:, None], [0, 0, 1, 0, 1, 1, 1, 1]
    assert_allclose(flat(gs.LogisticRegression(l1_ratio=l1_ratio).fit(X, y)), wanted, atol=1e-4)


CURVATURES = {
    "exact": (1000, 5, {}),
    "proximal": (1000, 5, {"solver": "prox-newton"}),
    "subsample": (700_000, 24, {"tol": 1e-4}),
    "sampled": (20_000, 150, {"tol": 1e-4}),
    "by columns": (20_000, 150, {"tol": 1e-4, "solver": "prox-newton"}),
    "diagonal": (3000, 600, {"tol": 1e-4, "solver": "newton"}),
}


@pytest.mark.parametrize(("curvature", "share"), pairs_of(CURVATURES, [0, 0.1]))
def test_rows_that_a_huge_cell_fits_perfectly_leave_the_others_optimum(curvature, share):
    rows, columns, parameters = CURVATURES[curvature]
    rng = np.random.default_rng(1)
    X = rng.standard_normal((rows, columns))
    y = rng.random(rows) < special.expit(1.5 * X[:, 0] - X[:, 1])
    huge = np.flatnonzero(y)[: 1 + int(share * rows)]
    without = gs.LogisticRegression().fit(np.delete(X, huge, 0), np.delete(y, huge))
    X[huge, 0] = 999999999
    assert_within(
        plain("logistic", X, y, 1 / rows), gs.LogisticRegression(**parameters).fit(X, y), coefficients(without)
    )


@pytest.mark.parametrize("loss", ["gaussian", "squared_hinge"])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_row_of_huge_cells_only_ties_their_coefficients(loss, l1_ratio):
    """The row forces w0 + w1 = 0 or lets it be, and w1 = -w0 is the fit of the difference of the two columns."""
    case = make_case(loss, 4000, 120, alpha=1e-4, l1_ratio=l1_ratio, plain=True)
    tied = coefficients(replace(case, X=np.column_stack([case.X[:, 0] - case.X[:, 1], case.X[:, 2:]])).fit())[0]
    case.X[7, :2] = 999999999
    assert_within(case, case.fit(tol=1e-4), np.concatenate([[tied[0], -tied[0]], tied[1:]]))


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("cell", [1e16, 1e20, 1e30])
def test_a_cell_too_large_to_centre_by(cell, l1_ratio):
    case = make_case("logistic", 1000, 4, alpha=1e-3, l1_ratio=l1_ratio, plain=True)
    best = coefficients(case.fit())
    case.X[np.argmax(case.y), 0] = np.copysign(cell, best[0, 0])
    assert_within(case, case.fit(), best)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_signal_in_the_difference_of_two_large_columns(sparse, l1_ratio):
    case = make_case(
        "logistic", 3000, 3000 if sparse else 900, sparse=sparse, density=0.005, alpha=1e-3, l1_ratio=l1_ratio
    )
    rng, beside = np.random.default_rng(0), (lambda parts: sp.hstack(parts, "csr")) if sparse else np.hstack
    start, length = rng.uniform(0, 3e7, (3000, 1)), 240 + 60 * (2 * case.y[:, None] - 1) + rng.normal(0, 60, (3000, 1))
    w = flat(replace(case, X=beside([case.X, length])).fit())
    case = replace(case, X=beside([case.X, start, start + length]))
    assert_within(case, case.fit(), np.append(w[:-2], [-w[-2], w[-2], w[-1]]))


def test_a_warm_start_far_above_the_null_model_is_dropped():
    case = make_case("poisson")
    model = case.fit(warm_start=True, max_iter=30).fit(100 * case.X, case.y)
    assert model.result_.converged


def test_three_heavy_rows_among_many_columns():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, 700))
    case = plain("gaussian", X, X[:, 0] + rng.standard_normal(3000), 1e-6)
    case.weight[::1000] = 1e6
    assert_within(case, case.fit(tol=1e-4), ridge_by_svd(X, case.y, 1e-6, case.weight))


@pytest.mark.parametrize(
    ("l1_ratio", "wanted"),
    [(0, [1.309336317, -1.118740283, 0.8419172105]), (1, [1.373882449, -1.161507956, 0.8583237603])],
)
def test_long_tails(l1_ratio, wanted):
    rng = np.random.default_rng(5)
    X = rng.standard_t(0.5, (100, 2))
    case = plain("logistic", X, rng.random(100) < special.expit(X[:, 0] - X[:, 1]), 0.01, l1_ratio)
    assert_within(case, case.fit(tol=1e-4), wanted)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("steps", [1, 3, 10, None])
@pytest.mark.parametrize(
    ("case", "best"),
    [
        (
            plain("logistic", [-0.8, 0.2, -0.1, -0.1, 0.3, 0.7, 0.2, 0.2], np.arange(8) > 0, 1 / 80),
            [3.441668034, 2.374621536],
        ),
        (plain("poisson", [8, 9, 10, 11], [1, 2, 4, 9], 0.25), [0.6958666439, -5.508561933]),
    ],
    ids=["logistic", "far from zero"],
)
def test_the_duality_gap_is_a_bound_with_a_free_intercept(case, best, steps):
    model = case.fit(solver="dual-cd", tol=1e-4, max_iter=steps)
    excess = case.objective(coefficients(model)) / case.objective(np.array([best])) - 1
    assert model.result_.gap >= min(excess, 10) - 1e-12


@pytest.mark.parametrize(
    ("parameters", "y", "offset", "wanted"),
    [
        ({"family": "gamma"}, [2, 2, 5, 5], [0, 40, 0, 40], [LN(2.5), 0]),
        ({"family": "tweedie", "power": 1.9}, [2, 2, 5, 5], [0, 60, 0, 60], [LN(2.5), LN(2 / (1 + np.exp(6)))]),
        ({"family": "poisson"}, [1, 3, 4, 6], -800, [LN(2.5), LN(2) + 800]),
        ({"family": "poisson"}, [1, 3, 4, 6], 730, [LN(2.5), LN(2) - 730]),
        ({"family": "binomial"}, [0.2, 0.2, 0.5, 0.5], 900, [LN(4), -LN(4) - 900]),
    ],
)
def test_large_offsets(parameters, y, offset, wanted):
    model = gs.GLMRegressor(**parameters).fit(GROUPS, y, offset=offset)
    assert_allclose(flat(model), wanted, atol=1e-6)
    assert 0 <= model.score(GROUPS, y, offset=offset) <= 1


def test_a_row_of_no_weight_has_no_effect():
    data = np.vstack([GROUPS, [1e12]]), [1, 3, 4, 6, 2], [1, 1, 1, 1, 0]
    model = gs.GLMRegressor("poisson").fit(*data, offset=[0, 0, 0, 0, 800])
    assert_allclose(flat(model), LN([2.5, 2]), atol=1e-9)
    assert model.score(*data, offset=[0, 0, 0, 0, 800]) == pytest.approx(model.score(GROUPS, data[1][:4], offset=0))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("ranks", [1, 3])
def test_a_ridge_on_more_columns_than_rows_is_solved_on_the_kernel(form, ranks):
    rng = np.random.default_rng(0)
    case = plain("gaussian", rng.standard_normal((50, 3000)).cumsum(axis=1), rng.standard_normal(50), 0.01)
    model = replace(case, X=form(case.X)).fit_on(ranks)
    assert_within(case, model, ridge_by_svd(case.X, case.y, 0.01, case.weight))
    assert "kernel" in model.result_.plan.reason
    assert model.n_iter_ <= 4


def test_a_wide_squared_hinge_equals_non_negative_least_squares():
    X, y = 10 * np.random.default_rng(0).standard_normal((100, 5000)), np.arange(100) % 2
    signed = np.column_stack([X, np.ones(100)]) * (2 * y - 1)[:, None]
    factor = np.linalg.cholesky(signed @ signed.T + np.eye(100) / 2)
    duals = optimize.nnls(factor.T, np.linalg.solve(factor, np.ones(100)))[0]
    assert_allclose(flat(gs.LinearSVC().fit(X, y)), duals @ signed, atol=1e-9)


def test_wide_softmax_meets_its_optimality_conditions():
    case = make_case("softmax", 40, 2000, alpha=1e-3)
    case.X[:] = case.X.cumsum(axis=1)
    assert case.violation(coefficients(case.fit(tol=1e-14))) < 1e-6


def awkward(seed):
    """A penalised problem with one or two of the things that break a Newton decrement."""
    rng = np.random.default_rng(seed)
    rows, columns = [(15, 3), (60, 6), (400, 4), (12, 30)][seed % 4]
    case = make_case(
        LOSSES[seed % 7], rows, columns, alpha=10.0 ** rng.integers(-4, 0), l1_ratio=seed % 3 // 2, seed=seed
    )
    case.y[:3] = (
        np.arange(3) % 3 if case.loss == "softmax" else [0, 1, 1] if case.loss in LOSSES[:3] else case.y[:3] + 1
    )
    for twist in rng.choice(5, 2):
        if twist == 0:
            case.X[rng.integers(rows), rng.integers(columns, size=2)] = rng.choice([-1, 1]) * 10.0 ** rng.integers(
                4, 10
            )
        elif twist == 1:
            case.X[:] *= rng.lognormal(0, 2, case.X.shape)
        elif twist == 2:
            case.X[:] *= 10 ** rng.uniform(-3, 4, columns)
        elif twist == 3:
            case.weight[rng.integers(rows)] = 1e6
        else:
            case.offset[rng.random(rows) < 0.3] += 25
    return case


def lowest_nearby(case, coef):
    """By SciPy, from the fit itself: searches of each coefficient over 14 decades, and then Powell's method."""
    best, value = coef.ravel(), lambda w: np.nan_to_num(case.objective(w.reshape(coef.shape)), nan=np.inf)
    lengths = np.outer([1, -1], 10.0 ** np.arange(-12, 2, 1.5)).ravel()
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for unit in np.eye(len(best))[:12]:
            best = min([best, *(best + lengths[:, None] * unit)], key=value)
        return min(value(best), optimize.minimize(value, best, method="Powell", options={"maxfev": 300}).fun)


@pytest.mark.parametrize("seed", range(84))
def test_no_better_point_is_found_for_an_awkward_problem(seed):
    case = awkward(seed)
    model = case.fit(tol=1e-5)
    coef = coefficients(model)
    assert model.result_.converged
    assert case.objective(coef) <= (1 + 1e-4) * lowest_nearby(case, coef) + 1e-11
