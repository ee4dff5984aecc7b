"""The tables of docs/simulation.md.

    GRAMSTEP_DATA=FOLDER python benchmarks/simulation.py [SECTION...] [--update docs/simulation.md]

A SECTION is a table's name, or `modelled` for the tables that run no solver and take a second. FOLDER holds
upmem_timings.csv (from VIA Research's uPIMulator) and libsvm/{a9a,a9a.t,covtype.libsvm.binary,news20}.xz (from the
LIBSVM data sets page). A table whose data is missing is left out.
"""

import argparse
import os
import re
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import upmem_fit
from sklearn.preprocessing import normalize

from gramstep import SGD, Precision, read_libsvm
from gramstep.cli.units import duration
from gramstep.comm.single import Single
from gramstep.core.errors import InputError
from gramstep.core.files.atomic import replacing
from gramstep.core.precision import PRESETS, SLOTS
from gramstep.fitting.devices import as_matrix
from gramstep.fitting.objectives import objective_of
from gramstep.fitting.options import Specification
from gramstep.fitting.sgd.costs import Layout, Shape
from gramstep.objective.families import LOGISTIC
from gramstep.objective.targets import Targets
from gramstep.problem.design import Design
from gramstep.simulation.costs import admm_cost, sgd_cost
from gramstep.simulation.forecast import Forecast
from gramstep.simulation.profiles import load_profile
from gramstep.simulation.runs import Simulation

EPOCHS, FP32 = 10, PRESETS["fp32"]
UPMEM, CPUS, GPUS = map(load_profile, ("upmem", "cpu-cluster", "gpu-cluster"))


def dense(rows, columns):
    return Shape(rows, columns, 1, False, columns, columns, 1.0)


def read(name, **options):
    return read_libsvm(
        Path(os.environ.get("GRAMSTEP_DATA", "data"), "libsvm", f"{name}.xz"), dtype=np.float32, **options
    )


def logistic(X, positive, alpha=None):
    design, specification = (
        Design.of(as_matrix(X, "cpu", 1), Single()),
        Specification("logistic", True, alpha=alpha or 1 / len(positive)),
    )
    return objective_of(specification, design, LOGISTIC, Targets(positive.astype(float)))


def fit():
    yield "held-out timings", "median error", "worst error"
    for name, errors in zip(("kernel", "host to DPUs", "DPUs to host"), upmem_fit.errors().T, strict=True):
        yield name, f"{np.median(errors):.1%}", f"{errors.max():.0%}"


def study():
    yfcc, criteo = dense(851_968, 4096), Shape(50_331_648, 1_000_000, 1, True, 39, 1.0, 1.0)

    def sgd(machine, shape, teams, batch):
        return sgd_cost(machine, shape, Layout(teams, 1, batch, 1, 1, 0), EPOCHS, FP32)

    def ratios(shape, local_batch, batch):
        def admm(shape, dpus):
            return admm_cost(UPMEM, shape, dpus, local_batch, EPOCHS, FP32)

        large = replace(shape, rows=8 * shape.rows)
        on_dpus = sgd(UPMEM, large, 2048, batch).seconds
        return (
            sgd(UPMEM, large, 2048, 2048 * local_batch).bytes_sent / admm(large, 2048).bytes_sent,
            on_dpus / admm(large, 2048).seconds,
            sgd(CPUS, large, 128, batch).seconds / on_dpus,
            sgd(GPUS, large, 1, batch).seconds / on_dpus,
            admm(shape, 256).seconds / admm(shape, 2048).seconds,
        )

    published = {
        "MA-SGD's host traffic over ADMM's": ("-", "64"),
        "ADMM's speed over GA-SGD's": ("1.39", "31.82"),
        "GA-SGD: speed of DPUs over a 128-core node": ("1.94", "0.41"),
        "GA-SGD: speed of DPUs over one A100": ("3.19", "10.65"),
        "ADMM: speed of 2,048 DPUs over 256": ("7.43", "3.85"),
    }
    yield "ratio", "YFCC, modelled", "published", "Criteo, modelled", "published"
    for name, first, second in zip(published, ratios(yfcc, 8, 4096), ratios(criteo, 2048, 262_144), strict=True):
        yield name, f"{first:.3g}", published[name][0], f"{second:.3g}", published[name][1]


def gpus():
    shape, batch = dense(400_000, 2000), 32

    def seconds(count, s, precision, gram_memory=0):
        return sgd_cost(GPUS, shape, Layout(1, count, batch, s, s, gram_memory), EPOCHS, PRESETS[precision]).seconds

    yield "GPUs", "fp32 SGD, modelled", "bf16, s = 16", "bf16, best s", "bf16-wire, best s", "bf16, G kept, best s"
    for count in (4, 16, 64, 256):
        base, cells = seconds(count, 1, "fp32"), []
        for recipe in (("bf16",), ("bf16-wire",), ("bf16", 1 << 32)):
            least, s = min((seconds(count, 1 << power, *recipe), 1 << power) for power in range(1, 8))
            cells.append(f"{base / least:.1f}x ({s})")
        yield count, duration(base), f"{base / seconds(count, 16, 'bf16'):.1f}x", *cells


def _accuracies(X, y, X_test, y_test, counts):
    forecast = Forecast(logistic(X, y), UPMEM, FP32)
    yield "DPUs", "MA-SGD", "ADMM, fixed rho", "ADMM, adaptive rho", "seconds to simulate each"
    for count in counts:
        cells, seconds = [], []
        for solver, rho in (("ma-sgd", "auto"), ("admm", 0.01 / count), ("admm", "auto")):
            started, simulation = time.process_time(), Simulation(forecast, 0.0, rho)
            run = simulation.outcome(forecast.method(solver, SGD(8 * count, tau=1), count)).run
            seconds.append(f"{time.process_time() - started:.0f}")
            right = (X_test @ run.coef[0, :-1] + run.coef[0, -1] > 0) == y_test
            cells.append(f"{run.result.objective:.4f}, {right.mean():.2%}")
        yield f"{count:,}", *cells, ", ".join(seconds)


def a9a():
    (X, y), (X_test, y_test) = read("a9a"), read("a9a.t", n_features=123, zero_based=False)
    yield from _accuracies(X, y > 0, X_test, y_test > 0, (8, 64, 512))


def covtype():
    X, y = read("covtype.libsvm.binary")
    test, train = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 10])
    yield from _accuracies(X[train], y[train] == 2, X[test], y[test] == 2, (256, 2048))


def hybrid():
    X, y = read("news20")
    commonest = np.sort(np.argsort(-np.bincount(X.indices), kind="stable")[:16_384])
    order = np.random.default_rng(0).permutation(len(y))
    forecast = Forecast(logistic(normalize(X[order][:, commonest]), y[order] <= 10), CPUS, FP32)
    simulation = Simulation(forecast)

    def seconds(solver, ranks, teams, **settings):
        method = forecast.method(solver, SGD(8 * teams, grid=(teams, ranks // teams), **settings), ranks)
        return simulation.outcome(method).seconds_to_target or np.inf, method

    def formatted(time):
        return "not reached" if np.isinf(time) else duration(time)

    yield "ranks", "s-step SGD", "FedAvg", "HybridSGD", "its grid, tau", "over s-step", "over FedAvg", "`auto`"
    for ranks in (32, 256, 2048):
        by_columns, auto = seconds("ca-sgd", ranks, 1, s=16)[0], seconds("auto", ranks, ranks)[0]
        by_rows = min(seconds("fedavg", ranks, ranks, tau=tau)[0] for tau in ((1, 4, 16) if ranks < 2048 else (1,)))
        grids = [(teams, tau) for teams in (2, 4, 8, 16, 32) if teams < ranks for tau in (16, 64)]
        best, method = min((seconds("hybrid-sgd", ranks, R, s=16, tau=tau) for R, tau in grids), key=lambda run: run[0])
        setting = f"{method.layout.teams}x{method.layout.members}, {method.layout.tau}"
        gains = ["-" if np.isinf(other) else f"{other / best:.1f}x" for other in (by_columns, by_rows)]
        yield f"{ranks:,}", formatted(by_columns), formatted(by_rows), formatted(best), setting, *gains, formatted(auto)


def slots():
    X, y = read("a9a")
    problem = logistic(X.toarray(), y > 0)

    def run(precision):
        forecast = Forecast(problem, GPUS, precision)
        return Simulation(forecast, 0.0).outcome(forecast.method("ca-sgd", SGD(32, epochs=3, s=16), 4)).run

    base = run(FP32)
    yield "in bf16", "change of the objective", "change of the weights"
    recipes = {f"`{slot}`": Precision(**{slot: "bf16"}) for slot in SLOTS}
    for name, precision in (
        recipes | {f"the preset `{name}`": PRESETS[name] for name in ("bf16", "bf16-wire")}
    ).items():
        lowered = run(precision)
        distance = np.linalg.norm(lowered.coef - base.coef) / np.linalg.norm(base.coef)
        yield name, f"{lowered.result.objective / base.result.objective - 1:+.1e}", f"{distance:.1e}"


TABLES = {table.__name__: table for table in (fit, study, gpus, hybrid, slots, a9a, covtype)}
MODELLED = ["fit", "study", "gpus"]


def markdown(rows):
    head, *body = ("| " + " | ".join(map(str, row)) + " |" for row in rows)
    return "\n".join([head, "|---" * (head.count("|") - 1) + "|", *body])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join([*TABLES, "modelled"]))
    parser.add_argument("--update", type=Path, metavar="PAGE", help="also put each table under its marker in PAGE")
    arguments = parser.parse_args()
    names = [name for asked in arguments.sections or TABLES for name in (MODELLED if asked == "modelled" else [asked])]
    if unknown := set(names) - set(TABLES):
        parser.error(f"there is no section {min(unknown)}")
    for name in names:
        try:
            table = f"<!-- table: {name} -->\n{markdown(TABLES[name]())}\n"
        except (FileNotFoundError, InputError) as missing:
            print(f"The table {name} is left out: {missing}\n")
            continue
        print(table, flush=True)
        if arguments.update:
            page = re.sub(rf"<!-- table: {name} -->\n(\|.*\n)*", table, arguments.update.read_text())
            with replacing(arguments.update) as file:
                file.write(page.encode())


if __name__ == "__main__":
    main()
