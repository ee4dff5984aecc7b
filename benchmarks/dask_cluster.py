"""A logistic fit of persisted Dask arrays on two local workers of one thread, beside dask-ml's, to equal accuracy.

    python benchmarks/dask_cluster.py [narrow] [wide]

Each of dask-ml's penalised solvers gets more and more iterations, and is timed at the first count that suffices. The
cluster runs in a network namespace of its own.
"""

import sys
import warnings
from functools import partial

import dask.array as da
import numpy as np
from common import best_seconds, describe_machine, heading, in_own_network, row, timed
from distributed import Client, LocalCluster, wait
from workloads import narrow, wide

import gramstep as gs

GAP, CHUNKS = 1e-4, 8
WORKLOADS = {"narrow": partial(narrow, 1_000_000), "wide": partial(wide, 10_000)}
ITERATIONS = {"lbfgs": (2, 3, 4, 6, 9, 13, 20, 30, 45, 70, 100), "admm": (1, 2, 4, 8, 16, 32)}
SECONDS = 10  # for one solver's whole search, which stops before a try that is expected to end later


def objective(model, X, y, C):
    w = np.ravel(model.coef_).astype(float)
    margins = np.einsum("ij,j->i", X, w) + model.intercept_
    return np.logaddexp(0, np.where(y > 0, -margins, margins)).sum() + w @ w / (2 * C)


def peer(solver, X, y, C, gap_of):
    """The seconds and the gap of its last try, and its iterations."""
    from dask_ml.linear_model import LogisticRegression

    counts, spent = ITERATIONS[solver], 0.0
    for count, following in zip(counts, (*counts[1:], np.inf), strict=True):
        own = {"abstol": 0, "reltol": 0} if solver == "admm" else None
        model = LogisticRegression(C=C, solver=solver, tol=1e-12, max_iter=count, solver_kwargs=own)
        seconds = timed(partial(model.fit, X, y))[0]
        spent += seconds
        if gap_of(model) <= GAP:
            return min(seconds, timed(partial(model.fit, X, y))[0]), gap_of(model), count
        if spent + seconds * following / count > SECONDS:
            return f"over {seconds:.3g}", gap_of(model), count


def spread(client, values):
    """Equally over the workers."""
    workers, parts = sorted(client.nthreads()), np.array_split(values, CHUNKS)
    futures = [client.scatter(part, workers=[workers[at % 2]], hash=False) for at, part in enumerate(parts)]
    chunks = [da.from_delayed(future, part.shape, part.dtype) for future, part in zip(futures, parts, strict=True)]
    wait(whole := da.concatenate(chunks).persist())
    return whole


def race(client, name):
    work = WORKLOADS[name]()
    X, y, C = work.X, work.y.astype(work.X.dtype), 1 / (work.alpha * len(work.y))
    least = objective(gs.LogisticRegression(C, tol=1e-12).fit(X, y), X, y, C)

    def gap_of(model):
        return float(objective(model, X, y, C) / least - 1)

    data, shape = (spread(client, X), spread(client, y)), f"{X.shape[0]:,} x {X.shape[1]:,}"
    ours, alone = gs.LogisticRegression(C, tol=GAP), gs.LogisticRegression(C, tol=GAP, n_jobs=2)
    first = timed(partial(ours.fit, *data))[0]
    best = best_seconds({"dask": partial(ours.fit, *data), "alone": partial(alone.fit, X, y)}, 3)
    row(
        name,
        shape,
        f"gramstep, {ours.result_.plan.ranks} ranks",
        best["dask"],
        gap_of(ours),
        f"first fit {first:.3g} s",
    )
    row(name, shape, "gramstep, in memory", best["alone"], gap_of(alone), "no Dask, 2 threads")
    for solver in ITERATIONS:
        seconds, gap, count = peer(solver, *data, C, gap_of)
        row(name, shape, f"dask-ml {solver}", seconds, gap, f"{count} iterations")


def warm_up():
    """So that no try of dask-ml's pays for imports and compiling."""
    from dask_ml.linear_model import LogisticRegression

    X = da.random.default_rng(0).normal(size=(80, 2), chunks=(10, 2)).astype(np.float32)
    for solver in ITERATIONS:
        LogisticRegression(solver=solver, max_iter=1).fit(X, (X[:, 0] > 0).astype(np.float32))


if __name__ == "__main__":
    if "--inside" not in sys.argv:
        in_own_network('exec "$@"', sys.executable, __file__, "--inside", *sys.argv[1:])
        sys.exit()
    describe_machine("dask", "dask-ml", "torch")
    warnings.simplefilter("ignore")
    local = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0, "silence_logs": 40}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        warm_up()
        heading(f"To a relative gap of {GAP:g}", "workload", "shape", "fit", "seconds", "gap", "note")
        for name in sys.argv[2:] or WORKLOADS:
            race(client, name)
