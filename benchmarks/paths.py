"""Lasso paths beside adelie's, and cross-validation beside scikit-learn's and glum's.

    python benchmarks/paths.py [paths] [folds] [peers]

Every point of a path must be within 1e-4 of its optimum. adelie tries ever tighter settings and is timed at the first
that suffices; converting X to its quickest layout is not counted. The cross-validations run at their default
tolerances, with the peers' folds spread over the cores.
"""

import sys
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp
from common import best_seconds, describe_machine, heading, peak_bytes, row, timed
from peers import CORES
from sklearn.model_selection import KFold
from workloads import molecules, news, standardised_claims, tall

import gramstep as gs

GAP = 1e-4
PATHS = {
    "molecules": (molecules, 1e-2),
    "tall": (tall, 1e-3),
    "news": (news, 1e-3),
    "claims": (standardised_claims, 1e-3),
}
FAMILIES = {"logistic": "binomial", "poisson": "poisson"}


def each_path():
    for name, (make, ratio) in PATHS.items():
        try:
            yield name, replace(make(), l1=True), ratio
        except FileNotFoundError as missing:
            row(name, missing)


def data_of(work):
    return work.best_input, work.y, work.weight


def lasso(work, **settings):
    return gs.GLMRegressor(FAMILIES[work.family], l1_ratio=1, **settings)


def worst_gap(work, best, coefs, intercepts):
    points = zip(best.alphas, sp.csr_array(coefs).toarray(), intercepts, strict=True)
    objectives = [replace(work, C=work.C * work.alpha / alpha).objective(*point) for alpha, *point in points]
    return np.max(objectives / best.objectives - 1)


def adelie(work, best):
    """Its path at the loosest setting that arrives. Its matrix of categories serves only the group lasso."""
    import adelie as ad

    sparse = sp.issparse(work.X)
    X = ad.matrix.sparse(sp.csc_matrix(work.X, dtype=float), n_threads=CORES) if sparse else np.asfortranarray(work.X)
    weights = None if work.weight is None else work.weight / work.weight.sum()
    family = getattr(ad.glm, FAMILIES[work.family])(work.y.astype(float), weights=weights)
    settings = {"lmda_path": best.alphas, "early_exit": False, "progress_bar": False, "n_threads": CORES}
    for tol in 10.0 ** -np.arange(4, 13):
        state = (run := partial(ad.solver.grpnet, X, family, tol=tol, irls_tol=tol, **settings))()
        if worst_gap(work, best, state.betas, state.intercepts) <= GAP:
            return run
    raise RuntimeError("adelie stops short")


def paths():
    heading("Seconds for 100 penalties", "workload", "shape", "gramstep", "to 1e-8", "adelie", "ratio")
    for name, work, ratio in each_path():
        tight, loose = (partial(lasso(work, tol=tol).path, *data_of(work), min_ratio=ratio) for tol in (1e-8, GAP))
        best, ours = tight(), loose()
        if worst_gap(work, best, ours.coefs, ours.intercepts) > GAP:
            raise RuntimeError(f"gramstep stops short on {name}")
        seconds = best_seconds({"loose": loose, "tight": tight, "adelie": adelie(work, best)}, 3)
        row(
            name, "{:,} x {:,}".format(*work.X.shape), *seconds.values(), f"{seconds['adelie'] / seconds['loose']:.1f}x"
        )


def folds():
    columns = "seconds", "in paths", "to 1e-8", "in paths", "MB of a fit", "of the path", "of the folds"
    heading("Five folds and the refit, and memory beyond the data", "workload", *columns)
    for name, work, ratio in each_path():
        data, times = data_of(work), []
        alphas = lasso(work, tol=GAP).path(*data, min_ratio=ratio).alphas
        for tol in (GAP, 1e-8):
            runs = {
                "fit": partial(lasso(work, tol=tol, alpha=alphas[-1]).fit, *data),
                "path": partial(lasso(work, tol=tol).path, *data, alphas=alphas),
                "folds": partial(
                    gs.GLMRegressorCV(FAMILIES[work.family], l1_ratio=1, tol=tol, alphas=alphas).fit, *data
                ),
            }
            seconds = best_seconds(runs, 3)
            times += [seconds["folds"], f"{seconds['folds'] / seconds['path']:.1f}"]
        row(name, *times, *(peak_bytes(run) // 10**6 for run in runs.values()))


def beside_scikit_learn(work):
    """By its default, lbfgs, which is quicker here than its Newton solvers."""
    from sklearn.linear_model import LogisticRegressionCV

    common = {"scoring": "neg_log_loss", "l1_ratios": [0], "use_legacy_attributes": False}
    ours, peer = gs.LogisticRegressionCV(**common), LogisticRegressionCV(n_jobs=CORES, **common)
    return ours, peer, lambda model: model.fit(work.X, work.y).C_


def beside_glum(work):
    from glum import GeneralizedLinearRegressorCV

    X, y, weight = data_of(work)
    common = {"l1_ratio": 1, "cv": KFold(5, shuffle=True, random_state=0)}
    common["alphas"] = lasso(work, tol=GAP).path(X, y, weight, min_ratio=1e-3).alphas
    ours, peer = (
        gs.GLMRegressorCV("poisson", **common),
        GeneralizedLinearRegressorCV(family="poisson", n_jobs=CORES, **common),
    )
    return ours, peer, lambda model: model.fit(X, y, sample_weight=weight).alpha_


def peers():
    heading("Five folds and the refit", "workload", "gramstep", "its choice", "peer", "seconds", "its choice", "ratio")
    for name, make, peer, contest in [
        ("tall", tall, "scikit-learn lbfgs", beside_scikit_learn),
        ("news", news, "scikit-learn lbfgs", beside_scikit_learn),
        ("claims", standardised_claims, "glum", beside_glum),
    ]:
        try:
            ours, theirs, choose = contest(make())
        except FileNotFoundError as missing:
            row(name, missing)
            continue
        mine, other = min(timed(partial(choose, ours)) for _ in range(3)), timed(partial(choose, theirs))
        row(name, *mine, peer, *other, f"{other[0] / mine[0]:.1f}x")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    describe_machine("adelie", "scikit-learn", "glum")
    for table in (paths, folds, peers):
        if table.__name__ in sys.argv[1:] or not sys.argv[1:]:
            table()
