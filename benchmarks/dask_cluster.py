"""A logistic fit of persisted Dask arrays on two local workers of one thread, beside dask-ml's, to equal accuracy.

    python benchmarks/dask_cluster.py [ROWS]

Each of dask-ml's solvers gets more and more iterations, and is timed at the first count that suffices. Its "newton"
ignores the penalty, which hardly matters on so many rows. The cluster runs in a network namespace of its own.
"""

import sys
import warnings
from functools import partial

import dask.array as da
import numpy as np
from common import best_seconds, describe_machine, heading, in_own_network, row, timed
from dask_ml.linear_model import LogisticRegression
from distributed import Client, LocalCluster, wait
from workloads import narrow

GAP, CHUNKS = 1e-4, 2  # a chunk for each worker, since dask-ml pays for each in every iteration
ITERATIONS = {"newton": (2, 3, 4, 6, 9), "lbfgs": (10, 20, 30, 45, 70, 100), "admm": (1, 2, 4, 8, 16, 32)}
SECONDS = 18  # for one solver's whole search, which stops before a try that is expected to end later


def peer(solver, X, y, C, gap_of):
    """The seconds and the gap of its last try, and its iterations."""
    counts, spent = ITERATIONS[solver], 0.0
    for count, following in zip(counts, (*counts[1:], np.inf), strict=True):
        own = {"abstol": 0, "reltol": 0} if solver == "admm" else None
        model = LogisticRegression(C=C, solver=solver, tol=1e-12, max_iter=count, solver_kwargs=own)
        seconds = timed(partial(model.fit, X, y))[0]
        spent += seconds
        if (gap := gap_of(model)) <= GAP or spent + seconds * following / count > SECONDS:
            break
    return seconds if gap <= GAP else f"over {seconds:.3g}", gap, f"max_iter={count}"


def spread(client, values):
    """Equally over the workers."""
    workers, parts = sorted(client.nthreads()), np.array_split(values, CHUNKS)
    futures = [client.scatter(part, workers=[workers[at % 2]], hash=False) for at, part in enumerate(parts)]
    chunks = [da.from_delayed(future, part.shape, part.dtype) for future, part in zip(futures, parts, strict=True)]
    wait(whole := da.concatenate(chunks).persist())
    return whole


def race(client, work):
    best = work.model(tol=1e-12).fit(work.X, work.y)
    least = work.objective(best.coef_, best.intercept_)

    def gap_of(model):
        return float(work.objective(model.coef_, model.intercept_) / least - 1)

    data = spread(client, work.X), spread(client, work.y)
    ours, alone = work.model(tol=GAP), work.model(tol=GAP, n_jobs=2)
    first = timed(partial(ours.fit, *data))[0]
    seconds = best_seconds({"dask": partial(ours.fit, *data), "alone": partial(alone.fit, work.X, work.y)}, 3)
    row(f"gramstep, {ours.result_.plan.ranks} ranks", seconds["dask"], gap_of(ours), f"first fit: {first:.3g} s")
    row("gramstep, in memory", seconds["alone"], gap_of(alone), "no Dask, 2 threads")
    for solver in ITERATIONS:
        row(f"dask-ml {solver}", *peer(solver, *data, work.C, gap_of))


def warm_up():
    """So that no try of dask-ml's pays for imports and compiling."""
    X = da.random.default_rng(0).normal(size=(80, 2), chunks=(40, 2)).astype(np.float32)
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
        rows = int(sys.argv[2]) if sys.argv[2:] else 300_000
        heading(f"{rows:,} x 28, to a relative gap of {GAP:g}", "fit", "seconds", "gap", "note")
        race(client, narrow(rows))
