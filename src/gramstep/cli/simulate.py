"""`gramstep simulate`"""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gramstep.cli import options
from gramstep.cli.families import CLASSIFIERS, ModelFlags
from gramstep.cli.sweep import SOLVERS, Sweep
from gramstep.cli.terminal import emit, emit_json, emit_table, figure
from gramstep.cli.units import duration, size
from gramstep.core.errors import check_choice, check_number
from gramstep.display.progress import progress_bar

if TYPE_CHECKING:
    from gramstep.simulation.forecast import Method
    from gramstep.simulation.runs import Outcome


def simulate(
    data: options.Data,
    machine: Annotated[str, Option(metavar="NAME", help=f"{options.MACHINES}.")],
    workers: Annotated[str, Option(metavar="P,...", help="Numbers of ranks or DPUs.")],
    solver: Annotated[str, Option(metavar="NAME,...", help=f"{', '.join(SOLVERS)}.")] = "admm,ma-sgd,ga-sgd",
    test: Annotated[str | None, Option(metavar="FILE", help="Rows for accuracy and AUC; else those of DATA.")] = None,
    family: Annotated[str, Option(metavar="NAME", help=f"{', '.join(CLASSIFIERS)}.")] = "logistic",
    C: Annotated[float | None, Option("-C", metavar="C", help="Inverse strength of the penalty; 1.")] = None,
    alpha: Annotated[float | None, Option(metavar="A", help="Strength of the penalty.")] = None,
    precision: options.Precision = "fp32",
    epochs: Annotated[int, Option(metavar="N", help="Passes over the data; for ADMM, one a round.")] = 10,
    batch_size: Annotated[
        int | None, Option(metavar="B", help="Rows per step over all workers; else 8 for each team or ADMM worker.")
    ] = None,
    grid: Annotated[str | None, Option(metavar="RxC,...", help="Grids to sweep for hybrid-sgd.")] = None,
    s: Annotated[
        str | None, Option("-s", "--s", metavar="S,...", help="Values to sweep for ca-sgd and hybrid-sgd.")
    ] = None,
    tau: Annotated[str | None, Option(metavar="T,...", help="Values to sweep for ma-sgd, fedavg, hybrid-sgd.")] = None,
    scaling: Annotated[
        str, Option(metavar="KIND", help="strong: all rows. weak: rows in proportion to the workers.")
    ] = "strong",
    target_loss: Annotated[
        float | None, Option(metavar="F", help="The objective to time; else 95% of the way to the optimum.")
    ] = None,
    target: options.Target = None,
    encoding: options.Encoding = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the scaling to a .png, .svg or .pdf.")] = None,
    json: options.Json = False,
) -> None:
    """Run solvers with many workers here, and model their time.

    The workers really run, so the objective and the accuracy are measured. Every time comes from a model.

    \b
    Examples:
      gramstep simulate a9a.xz --test a9a.t.xz --machine upmem \\
          --workers 64,256,2048 --solver admm,ma-sgd,ga-sgd
      gramstep simulate wide.svm --machine cpu-cluster --workers 256 \\
          --solver hybrid-sgd --grid 4x64,16x16 --s 4,16 --tau 16,64
    """
    from gramstep.comm.launch import world

    if world().rank:
        return

    from gramstep.cli.scoring import class_scorer, read_held_out
    from gramstep.comm.single import Single
    from gramstep.core.precision import PRESETS
    from gramstep.data.request import Request
    from gramstep.display.figures import check_can_draw
    from gramstep.simulation.forecast import Forecast
    from gramstep.simulation.profiles import load_profile
    from gramstep.simulation.runs import Simulation
    from gramstep.simulation.workload import Workload

    check_choice("--family", family, CLASSIFIERS)
    check_choice("--precision", precision, PRESETS)
    check_choice("--scaling", scaling, ("strong", "weak"))
    if target_loss is not None:
        check_number("--target-loss", target_loss, "[0, inf)")
    sweep, modelled = Sweep(workers, solver, grid, s, tau, batch_size, epochs), load_profile(machine)
    options.check_outputs([plot], [*data, test, machine])
    if plot:
        check_can_draw(plot)

    with progress_bar(True) as progress:
        progress("reading", None)
        flags = ModelFlags(family, C, alpha, 0.0)
        training = flags.read(data, request := Request(target, encoding=encoding))
        workload = Workload.of(training, flags.specification())
        scored = read_held_out(test, replace(request, classes=True), training, Single()) if test else training
        scores, design = class_scorer(scored, workload.classes), workload.problem.design
        simulations: dict[int, Simulation] = {}
        jobs = []
        for count in sweep.workers:
            share = max(1, design.rows * count // max(sweep.workers)) if scaling == "weak" else design.rows
            if share not in simulations:
                some = workload.with_rows(share)
                forecast = Forecast(some.problem, modelled, PRESETS[precision], some.table)
                simulations[share] = Simulation(forecast, target_loss)
            jobs += [(simulations[share], method) for method in sweep.methods(simulations[share].forecast, count)]
        for simulation, method in jobs:
            simulation.check(method)
        records = []
        for done, (simulation, method) in enumerate(sorted(jobs, key=lambda job: sweep.solvers.index(job[1].solver))):
            progress(f"{method.solver} on {method.ranks:,} workers", done / len(jobs))
            outcome = simulation.outcome(method)
            setting = {"rows": simulation.forecast.shape.rows, "target_loss": simulation.target}
            records.append(_record(method, outcome, scores(design.widened(outcome.run.coef))) | setting)

    if json:
        emit_json(records)
    else:
        _emit_report(records, machine, "held-out" if test else "training")
    if plot:
        from gramstep.cli.scaling_plot import draw_scaling

        draw_scaling(plot, records, f"{scaling.capitalize()} scaling on {machine}")


def _record(method: "Method", outcome: "Outcome", scores: dict[str, float | None]) -> dict[str, Any]:
    return {
        "solver": method.solver,
        "workers": method.ranks,
        **method.settings(),
        "objective": outcome.run.result.objective,
        **scores,
        "rounds": outcome.traffic.collectives,
        "bytes": outcome.traffic.bytes_sent,
        "traffic_counted": outcome.counted,
        "saturations": outcome.run.saturations,
        "modelled_seconds": outcome.cost.seconds,
        "modelled_compute_seconds": outcome.cost.compute,
        "modelled_communication_seconds": outcome.cost.communication,
        "modelled_seconds_to_target": outcome.seconds_to_target,
    }


def _emit_report(records: list[dict[str, Any]], machine: str, scored_on: str) -> None:
    columns: dict[str, Callable[[Any], str]] = {
        "solver": str,
        "workers": figure,
        "rows": figure,
        "grid": lambda grid: "{}x{}".format(*grid),
        "s": figure,
        "tau": figure,
        "objective": "{:.5f}".format,
        "accuracy": "{:.2%}".format,
        "auc": lambda auc: "-" if auc is None else f"{auc:.4f}",
        "rounds": figure,
        "bytes": size,
        "saturations": figure,
        "modelled_compute_seconds": duration,
        "modelled_communication_seconds": duration,
        "modelled_seconds_to_target": duration,
    }
    hidden = {
        "rows": len({record["rows"] for record in records}) == 1,
        "saturations": not any(record["saturations"] for record in records),
        **dict.fromkeys(("grid", "s"), all(record["grid"][1] == 1 for record in records)),
    }
    names = [name for name in columns if not hidden.get(name)]
    above = ["modelled" * name.startswith("modelled") for name in names]
    head = [re.sub("modelled_|_?seconds_?", "", name).replace("_", " ") for name in names]
    emit_table([above, head, *([columns[name](record[name]) for name in names] for record in records)])
    targets = ", ".join(dict.fromkeys(f"{record['target_loss']:.5f}" for record in records))
    measured = f"The objective, and accuracy and AUC on the {scored_on} rows, are measured."
    emit(f"\n{measured} Rounds and bytes are a worker's.")
    emit(f"Times are modelled for {machine}. The target is an objective of {targets}; - is not reached.")
    if not all(record["traffic_counted"] for record in records):
        emit("Workers that cannot change the iterates were not run, so their rounds and bytes are estimates.")
