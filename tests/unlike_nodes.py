"""Jobs that reach every solver's branches. As a script, MPI ranks run them and compare their bits."""

import sys
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from support import coefficients, make_case

import gramstep as gs


def mine(case, comm):
    return slice(*(len(case.y) * (comm.rank + edge) // comm.size for edge in (0, 1)))


def fitted(case, comm, **parameters):
    model = case.fit(mine(case, comm), comm, **parameters)
    result = model.result_
    return coefficients(model), result.objective, result.gap, result.converged, len(result.history)


def path(case, comm, **parameters):
    rows = mine(case, comm)
    found = case.estimator(**parameters).path(case.X[rows], case.y[rows], alphas=6, min_ratio=0.01, comm=comm)
    coefs = np.array([coefficients(found[at]) for at in range(6)])
    return coefs, found.objectives.sum(), found.alphas, found.gaps


def tuned(case, estimator, comm):
    rows = mine(case, comm)
    model = estimator().fit(case.X[rows], case.y[rows], case.weight[rows], comm=comm)
    return coefficients(model), model.result_.objective, *model.cv_results_.values()


def on_a_table(comm):
    import pyarrow as pa

    rng, rows = np.random.default_rng(0), slice(comm.rank, None, comm.size)
    levels, other, x = rng.integers(900, size=3000), rng.integers(8, size=3000), rng.normal(3, 1, 3000)
    columns = {"level": levels.astype(str), "other": other.astype(str), "x": x}
    frame, y = pa.table({name: cells[rows] for name, cells in columns.items()}), rng.poisson(np.exp(x / 4))
    model = gs.GLMRegressor("poisson", alpha=1e-3).fit(frame, y[rows], comm=comm)
    return coefficients(model), model.result_.objective


def summarised(case, comm):
    rows = mine(case, comm)
    data, how = (case.X[rows], case.y[rows], case.weight[rows]), {"offset": case.offset[rows], "comm": comm}
    summary = case.fit(rows, comm).summary(*data, cov="cluster", clusters=np.arange(len(case.y))[rows] % 31, **how)
    return np.nan_to_num([summary.coef, summary.std_error]), summary.deviance, summary.log_likelihood


def jobs():
    def shifted(loss, *shape, **how):
        case = make_case(loss, *shape, **how)
        return replace(case, X=case.X + 1)

    logistic, lasso, free = shifted("logistic"), shifted("poisson", l1_ratio=0.9), shifted("logistic", alpha=0)
    classes, few = shifted("softmax", 900, 60), np.arange(900) % 24
    many_classes = replace(classes, y=few, offset=np.zeros((900, 24)))
    huge = logistic.X.copy()
    huge[3, :2] = 1e12
    rare = np.column_stack([free.X, free.y * (np.arange(200) % 9 == 0)])
    return {
        "cholesky": partial(fitted, logistic),
        "softmax": partial(fitted, shifted("softmax")),
        "qr": partial(fitted, replace(logistic, X=huge)),
        "kernel": partial(fitted, shifted("gamma", 60, 700)),
        "diagonal": partial(
            fitted, make_case("logistic", 3000, 2500, sparse=True, density=0.004, alpha=1e-3), solver="newton"
        ),
        "dual-cd": partial(
            fitted, make_case("softmax", 300, 400, sparse=True, density=0.02, alpha=0.1), solver="dual-cd"
        ),
        "gathered": partial(fitted, make_case("logistic", 100, 1100, sparse=True, density=0.02)),
        "kronecker": partial(fitted, many_classes),
        "elimination": on_a_table,
        "prox-newton": partial(fitted, lasso),
        "products": partial(
            fitted,
            make_case("logistic", 1500, 5000, sparse=True, density=0.004, alpha=3e-4, l1_ratio=0.9),
            tol=1e-4,
            solver="prox-newton",
        ),
        "multipliers": partial(fitted, shifted("hinge", 60, 4)),
        "admm": partial(fitted, shifted("logistic", 60, 4), solver="admm", tol=1e-5),
        "sgd": partial(fitted, lasso, solver=gs.SGD(epochs=2, grid=(2, 1))),
        "ca-sgd": partial(fitted, logistic, solver=gs.SGD(epochs=2, s=4, grid=(1, 2))),
        "aliased": partial(fitted, replace(free, X=np.column_stack([free.X, free.X[:, :3].sum(axis=1)]))),
        "summary": partial(summarised, replace(free, X=np.column_stack([free.X, free.X[:, :3].sum(axis=1)]))),
        "separated": partial(fitted, replace(free, X=rare)),
        "theta": partial(fitted, replace(lasso, loss="negative-binomial", y=lasso.y**2)),
        "barrier": partial(fitted, replace(lasso, offset=0 * lasso.offset), link="identity", tol=1e-4),
        "few bounds": partial(fitted, shifted("gamma", 20_000, 120), bounds={0: (1, None), 1: (-0.1, 0.1)}),
        "path with free columns": partial(path, lasso, penalty_factor={0: 0}, bounds={1: (0.1, None)}),
        "path": partial(path, lasso),
        "path, a penalty at a time": partial(path, logistic, solver="newton"),
        "GLMRegressorCV": partial(tuned, lasso, partial(gs.GLMRegressorCV, "poisson", alphas=5, l1_ratio=0.5, cv=2)),
        "LogisticRegressionCV": partial(
            tuned, logistic, partial(gs.LogisticRegressionCV, Cs=3, cv=2, scoring="neg_brier_score")
        ),
    }


def bits(answer):
    return [np.asarray(part, float).tobytes() for part in answer]


if __name__ == "__main__":
    from mpi4py import MPI

    world, chosen = MPI.COMM_WORLD, sys.argv[1:]
    warnings.simplefilter("ignore")
    # Unlike nodes would not even make the same data.
    for name, job in world.bcast(jobs()).items():
        if name in chosen or not chosen:
            first, *others = world.allgather(bits(job(world)))
            assert all(theirs == first for theirs in others), name
    print(f"rank {world.rank} is done", flush=True)
