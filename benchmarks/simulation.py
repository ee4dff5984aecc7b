"""The tables of docs/simulation.md.

    GRAMSTEP_DATA=FOLDER python benchmarks/simulation.py [SECTION...] [--update docs/simulation.md]

A SECTION is a table's name, or `modelled` for the tables that run no solver and take a second. FOLDER holds
upmem_timings.csv (from VIA Research's uPIMulator) and libsvm/{a9a,a9a.t,covtype.libsvm.binary,news20}.xz (from the
LIBSVM data sets page). A table whose data is missing is left out.
Only `baselines` is timed, so run it on a quiet machine.
"""

import argparse
import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import sgd_rates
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


YFCC, CRITEO = dense(6_815_744, 4096), Shape(402_653_184, 1_000_000, 1, True, 39, 1.0, 1.0)
GLOBAL_BATCH = {YFCC: 4096, CRITEO: 262_144}


def ga_sgd(machine, shape, teams, batch):
    return sgd_cost(machine, shape, Layout(teams, 1, batch, 1, 1, 0), EPOCHS, FP32)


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
    def ratios(shape, local_batch):
        def admm(shape, dpus):
            return admm_cost(UPMEM, shape, dpus, local_batch, EPOCHS, FP32)

        small, batch = replace(shape, rows=shape.rows // 8), GLOBAL_BATCH[shape]
        on_dpus = ga_sgd(UPMEM, shape, 2048, batch).seconds
        return (
            ga_sgd(UPMEM, shape, 2048, 2048 * local_batch).bytes_sent / admm(shape, 2048).bytes_sent,
            on_dpus / admm(shape, 2048).seconds,
            ga_sgd(CPUS, shape, 128, batch).seconds / on_dpus,
            ga_sgd(GPUS, shape, 1, batch).seconds / on_dpus,
            admm(small, 256).seconds / admm(small, 2048).seconds,
        )

    published = {
        "MA-SGD's host traffic over ADMM's": ("-", "64"),
        "ADMM's speed over GA-SGD's": ("1.39", "31.82"),
        "GA-SGD: speed of DPUs over a 128-core node": ("1.94", "0.41"),
        "GA-SGD: speed of DPUs over one A100": ("3.19", "10.65, unconfirmed"),
        "ADMM: speed of 2,048 DPUs over 256": ("7.43", "3.85"),
    }
    yield "ratio", "YFCC, modelled", "published", "Criteo, modelled", "published"
    for name, first, second in zip(published, ratios(YFCC, 8), ratios(CRITEO, 2048), strict=True):
        yield name, f"{first:.3g}", published[name][0], f"{second:.3g}", published[name][1]


def baselines():
    def column(shape, rows):
        batch, (X, y) = GLOBAL_BATCH[shape], sgd_rates.generated(shape, rows)
        dpus = EPOCHS * shape.rows / ga_sgd(UPMEM, shape, 2048, batch).seconds
        measured = sgd_rates.of_a_data_loader(X, y, batch), sgd_rates.of_gramstep(X, y, batch)
        return *(f"{rate / 1e3:,.0f}" for rate in (dpus, *measured)), *(f"{dpus / rate:.3g}" for rate in measured)

    names = (
        "2,048 DPUs: thousands of rows a second, modelled",
        "the PyTorch loop: the same, measured",
        "gramstep: the same, measured",
        "speed of DPUs over the PyTorch loop",
        "speed of DPUs over gramstep",
    )
    yield "hinge loss by GA-SGD", "YFCC", "Criteo"
    yield from zip(names, column(YFCC, 32_768), column(CRITEO, 524_288), strict=True)


def gpus():
    shape, batch = dense(400_000, 2000), 32

    def seconds(count, s, precision, gram_memory=0):
        return sgd_cost(GPUS, shape, Layout(1, count, batch, s, s, gram_memory), EPOCHS, PRESETS[precision]).seconds

    def gains(count, *recipe):
        base = seconds(count, 1, "fp32")
        least, s = min((seconds(count, 1 << power, *recipe), 1 << power) for power in range(1, 8))
        return f"{base / seconds(count, 16, *recipe):.1f}x", f"{base / least:.1f}x ({s})"

    recipes = [f"{name}, {s}" for name in ("bf16", "bf16-wire") for s in ("s = 16", "best s")]
    yield "GPUs", "fp32 SGD, modelled", *recipes, "bf16, G kept, best s"
    for count in (4, 16, 64, 256):
        cells = *gains(count, "bf16"), *gains(count, "bf16-wire"), gains(count, "bf16", 1 << 32)[1]
        yield count, duration(seconds(count, 1, "fp32")), *cells


def _accuracies(X, y, X_test, y_test, counts):
    forecast = Forecast(logistic(X, y), UPMEM, FP32)
    yield "DPUs", "MA-SGD", "ADMM, fixed rho", "ADMM, adaptive rho"
    for count in counts:
        cells = []
        for solver, rho in (("ma-sgd", "auto"), ("admm", 0.01 / count), ("admm", "auto")):
            run = Simulation(forecast, 0.0, rho).outcome(forecast.method(solver, SGD(8 * count, tau=1), count)).run
            right = (X_test @ run.coef[0, :-1] + run.coef[0, -1] > 0) == y_test
            cells.append(f"{run.result.objective:.4f}, {right.mean():.2%}")
        yield f"{count:,}", *cells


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

    def to_target(ranks, teams, batch):
        """The least seconds over a sweep of tau, and the epochs of that run. The teams share the batch."""
        s, taus = (1, (1, 4, 16, 64)) if teams == ranks else (16, (16, 64))
        settings = [SGD(batch, grid=(teams, ranks // teams), s=s, tau=tau) for tau in taus]
        outcomes = [simulation.outcome(forecast.method(None, each, ranks)) for each in settings]
        best = min(outcomes, key=lambda outcome: outcome.seconds_to_target or np.inf)
        epochs = 1 + np.argmax(np.array(best.run.objectives) <= simulation.target)
        return best.seconds_to_target, epochs

    def cell(ranks, teams, batch):
        (base, _), (seconds, epochs) = to_target(ranks, 1, batch), to_target(ranks, teams, batch)
        return f"{duration(seconds)} ({epochs}), {base / seconds:.1f}x" if seconds else "not reached"

    published = {32: {1: 1.0, 2: 1.2, 4: 1.6, 8: 0.5}, 2048: {1: 1.0, 2: 1.1, 4: 2.2, 8: 4.2, 16: 5.3, 32: 5.0}}
    batches = 32, 256
    yield "ranks", "grid", "published", *(f"a batch of {batch}" for batch in batches)
    for ranks, gains in published.items():
        for teams, gain in gains.items():
            grid = f"{teams}x{ranks // teams}" + ", s-step SGD" * (teams == 1)
            yield f"{ranks:,}", grid, f"{gain}x", *(cell(ranks, teams, batch) for batch in batches)
        if ranks <= min(batches):
            yield ranks, f"{ranks}x1, FedAvg", "-", *(cell(ranks, ranks, batch) for batch in batches)
        default = simulation.outcome(forecast.method("auto", SGD(), ranks)).seconds_to_target
        yield f"{ranks:,}", "`auto`, which has no batch", "-", *[duration(default)] * len(batches)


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


TABLES = {table.__name__: table for table in (fit, study, baselines, gpus, hybrid, slots, a9a, covtype)}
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
