"""Seconds for a whole `fit` to come within 1e-4 of the optimum: gramstep, untuned, beside its peers.

    python benchmarks/race.py [WORKLOAD ...] [--plot FILE]

A peer tries ever tighter settings and is timed at the first that suffices, so it gets the benefit of tuning. Each
runs in its own process, on every core, after a warm-up. Peers that are not installed are left out. LIBLINEAR runs
on the sparse and the tiny workloads, and converting them to its own structures is not counted.
"""

import argparse
import multiprocessing
import os
import warnings

import numpy as np
import scipy.sparse as sp
from common import describe_machine, heading, row, timed
from workloads import WORKLOADS

GAP = 1e-4  # loose enough for most peers to reach
TIME_LIMIT, OUR_TIME_LIMIT = 8.0, 120  # seconds a try; ours must finish, since every ratio needs it
WARM_UP_ROWS = 3000  # enough to load and compile everything
MOST_GRAM_COLUMNS = 4000  # past it, peers that form the whole Hessian cannot finish in time
TOLERANCES = 10 ** -np.arange(1, 9, 0.5)


def through_fit(make, takes_frames=False):
    def prepare(work):
        X = work.frame if takes_frames and work.frame is not None else work.X

        def fit(setting):
            model = make(work, setting).fit(
                X, work.y, **({} if work.weight is None else {"sample_weight": work.weight})
            )
            return model.coef_, model.intercept_

        return fit

    return prepare


ours = through_fit(lambda work, tol: work.model(tol=tol), takes_frames=True)


def scikit_learn(solver):
    def make(work, tol):
        from sklearn import linear_model, svm

        settings = {"solver": solver, "tol": tol, "max_iter": 50_000}
        if "hinge" in work.family:
            return svm.LinearSVC(C=work.C, loss=work.family, tol=100 * tol, max_iter=10**6)
        if work.family == "gaussian":
            return linear_model.Ridge(1 / work.C, **settings)
        if work.family == "poisson":
            return linear_model.PoissonRegressor(alpha=work.alpha, **settings)
        return linear_model.LogisticRegression(C=work.C, **settings)

    return through_fit(make)


def glum(work, tol):
    from glum import GeneralizedLinearRegressor

    family = "poisson" if work.family == "poisson" else "binomial"
    return GeneralizedLinearRegressor(family=family, alpha=work.alpha, gradient_tol=tol)


@through_fit
def skglm(work, tol):
    from skglm import SparseLogisticRegression

    return SparseLogisticRegression(alpha=work.alpha, tol=tol, max_iter=200)


@through_fit
def snap_ml(work, epochs):
    from snapml import LogisticRegression

    return LogisticRegression(int(epochs), 1 / work.C, dual=True, fit_intercept=True, tol=0, n_jobs=os.cpu_count())


def liblinear(work):
    from liblinear import liblinearutil

    rows = liblinearutil.problem(2.0 * work.y - 1, sp.csr_matrix(work.X, dtype=float))
    rows.set_bias(1)

    def fit(tol):
        flags = f"-q -s {6 if work.l1 else 0} -c {work.C} -e {tol} -B 1 -R -m {os.cpu_count()}"
        model = liblinearutil.train(rows, flags)
        *w, intercept = np.ctypeslib.as_array(model.w, (model.nr_feature + 1,))
        return np.append(w, np.zeros(work.X.shape[1] - len(w))), intercept

    return fit


def solvers(work):
    """The likely winner comes first, which cuts the others short."""
    yield "gramstep", ours, [GAP]
    is_logistic, sparse = work.family == "logistic", sp.issparse(work.X)
    own = {"gaussian": ["lsqr"] if sparse else ["cholesky"], "softmax": ["newton-cg", "lbfgs"], "hinge": ["LinearSVC"]}
    if names := own.get(work.family.removeprefix("squared_")):
        yield from (
            (f"scikit-learn {name}", scikit_learn(name), TOLERANCES[2 * (work.family == "softmax") :]) for name in names
        )
        return
    if work.X.shape[1] <= MOST_GRAM_COLUMNS:
        yield "glum", through_fit(glum, takes_frames=True), TOLERANCES
        yield "scikit-learn newton-cholesky", scikit_learn("newton-cholesky"), TOLERANCES
    if is_logistic and not work.l1:
        yield "Snap ML", snap_ml, np.geomspace(3, 200, 16)
    if is_logistic and (sparse or len(work.y) < WARM_UP_ROWS):
        yield "LIBLINEAR", liblinear, TOLERANCES
    yield ("skglm", skglm, TOLERANCES) if work.l1 else ("scikit-learn lbfgs", scikit_learn("lbfgs"), TOLERANCES[2:])


def tighten(prepare, work, settings, optimum, limit, pipe):
    """Send each try's seconds and gap; the one that suffices is the best of three."""
    warnings.simplefilter("ignore")
    try:
        prepare(work.every(len(work.y) // WARM_UP_ROWS))(settings[0])
    except ImportError:
        return
    fit = prepare(work)
    pipe.send(None)
    for setting in settings:
        seconds, answer = timed(lambda setting=setting: fit(setting))
        pipe.send((seconds, gap := work.objective(*answer) / optimum - 1))
        if gap <= GAP:
            for _ in range(2):
                pipe.send((timed(lambda setting=setting: fit(setting))[0], gap))
        if gap <= GAP or seconds > limit:
            return


def tries_of(prepare, work, settings, optimum, limit):
    mine, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(
        target=tighten, args=(prepare, work, settings, optimum, limit, theirs)
    )
    child.start()
    theirs.close()
    tries = []
    try:
        mine.recv()
        while mine.poll(limit + 2):
            tries.append(mine.recv())
    except EOFError:
        pass
    child.kill()
    child.join()
    return tries


def in_a_child(function):
    """The parent starts no threads of any library, so that forking it stays safe."""
    mine, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: theirs.send(function()))
    child.start()
    theirs.close()
    return mine.recv(), child.join()


def race(name, work):
    def solved(tol):
        seconds, answer = timed(lambda: ours(work)(tol))
        return seconds, work.objective(*answer)

    *steps, (default, optimum) = in_a_child(lambda: [solved(tol) for tol in (1e-1, 1e-1, 1e-2, 1e-6, 1e-8)])[0][1:]
    curves, times = {}, {}
    for solver, prepare, settings in solvers(work):
        # A peer that is already slower than another has lost.
        limit = min([TIME_LIMIT, *(seconds for peer, seconds in times.items() if peer != "gramstep")])
        curves[solver] = tries_of(prepare, work, settings, optimum, OUR_TIME_LIMIT if solver == "gramstep" else limit)
        if good := [seconds for seconds, gap in curves[solver] if gap <= GAP]:
            times[solver] = min(good)
    seconds = times.pop("gramstep")
    best = min(times, key=times.get, default=None)
    verdict = (best, times[best], f"{times[best] / seconds:.1f}x") if best else ("none", f"over {TIME_LIMIT:g}", "")
    row(name, "{:,} x {:,}".format(*work.X.shape), seconds, default, *verdict)
    curves["gramstep"] += [(seconds, objective / optimum - 1) for seconds, objective in steps]
    return curves


def draw(races, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 2.7 * -(-len(races) // 3) + 0.5), layout="constrained")
    names = list(dict.fromkeys(solver for curves in races.values() for solver in curves))
    lines = {}
    for at, (workload, curves) in enumerate(races.items(), 1):
        axes = figure.add_subplot(
            -(-len(races) // 3), 3, at, title=workload, xscale="log", yscale="log", ylim=(1e-8, 1)
        )
        axes.axhline(GAP, color="0.8", linewidth=1)
        axes.set(xlabel="seconds", ylabel="relative gap", xlim=(0.0002 if workload == "tiny" else 0.02, 12))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(axis="x", which="minor", labelbottom=False)
        for solver, points in curves.items():
            if points and min(gap for _, gap in points) < 1:
                quickest = {gap: seconds for seconds, gap in sorted(points, reverse=True)}
                gaps, seconds = np.transpose(sorted(quickest.items(), reverse=True))
                style = {
                    "color": "k" if solver == "gramstep" else f"C{names.index(solver) - 1}",
                    "linewidth": 2.5 if solver == "gramstep" else 1.2,
                }
                (lines[solver],) = axes.plot(seconds, np.maximum(gaps, 1.5e-8), marker=".", **style)
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--plot", metavar="FILE")
    arguments = parser.parse_args()
    describe_machine("scikit-learn", "glum", "skglm", "snapml", "liblinear-multicore")
    heading(
        "Seconds to a relative gap of 1e-4",
        "workload",
        "shape",
        "gramstep",
        "to 1e-8",
        "fastest peer",
        "its seconds",
        "ratio",
    )
    races = {}
    for name in arguments.workloads:
        try:
            races[name] = race(name, WORKLOADS[name]())
        except FileNotFoundError as missing:
            row(name, missing, "", "", "", "")
    if arguments.plot:
        draw(races, arguments.plot)
