"""`gramstep plan`"""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Option

from gramstep.cli import options
from gramstep.cli.families import FAMILIES, ModelFlags
from gramstep.cli.terminal import emit, emit_json, emit_table, figure
from gramstep.cli.units import duration, size
from gramstep.core.errors import check_choice
from gramstep.core.settings import SGD


def plan(
    data: options.Data,
    ranks: Annotated[int, Option(metavar="P", help="How many ranks the fit would have.", show_default=False)],
    machine: Annotated[str | None, Option(metavar="NAME", help=f"{options.MACHINES}; else this machine.")] = None,
    family: Annotated[str, Option(metavar="NAME", help=f"{', '.join(FAMILIES)}.")] = "logistic",
    precision: options.Precision = "fp32",
    batch_size: Annotated[int | None, Option(metavar="B", help="SGD: rows per step.")] = None,
    epochs: Annotated[int, Option(metavar="N", help="SGD: passes over the data. ADMM: rounds.")] = 10,
    target: options.Target = None,
    categorical: options.Categorical = None,
    drop: options.Drop = None,
    hash_bits: options.HashBits = None,
    encoding: options.Encoding = None,
    json: options.Json = False,
) -> None:
    """Predict the time, traffic and memory of each way to fit.

    Nothing is trained. Under mpiexec, srun or torchrun, the links between those ranks are what is measured.

    \b
    Examples:
      gramstep plan train.svm --ranks 8
      gramstep plan train.svm --ranks 256 --machine cluster.toml
    """
    from gramstep.cli.machines import machine_of
    from gramstep.cli.ranks import reporting_on_rank_zero
    from gramstep.comm.launch import world
    from gramstep.core.precision import PRESETS
    from gramstep.data.request import Request
    from gramstep.simulation.forecast import Forecast
    from gramstep.simulation.workload import Workload

    comm = world()
    with reporting_on_rank_zero(comm):
        options.check_ranks("--ranks", ranks)
        check_choice("--precision", precision, PRESETS)
        flags = ModelFlags(family, None, None, 0.0)
        settings = SGD("auto" if batch_size is None else batch_size, epochs=epochs)
        modelled, origin = machine_of(machine, comm, ranks)
    if comm.rank:
        return

    request = Request(
        target,
        categorical=options.columns(categorical),
        drop=options.columns(drop),
        hash_bits=hash_bits,
        encoding=encoding,
    )
    workload = Workload.of(flags.read(data, request), flags.specification())
    forecast = Forecast(workload.problem, modelled, PRESETS[precision], workload.table)
    costs = {method: forecast.whole_fit(method) for method in forecast.candidates(settings, ranks)}
    chosen = next(iter(costs))
    candidates = [
        {"solver": method.solver, **method.settings(), "seconds": cost.seconds, **asdict(cost)}
        | {"fits": cost.memory <= modelled.memory, "chosen": method == chosen}
        for method, cost in sorted(costs.items(), key=lambda pair: pair[1].seconds)
    ]
    shape, advice = forecast.shape, _advice(candidates, epochs)
    default = forecast.default.method(ranks)
    if json:
        facts = {"rows": shape.rows, "columns": shape.columns, "ranks": ranks, "machine": origin, "default": default}
        emit_json(facts | {"constants": asdict(modelled), "candidates": candidates, "advice": advice})
        return
    classes = f" in {shape.outputs:,} classes" * (shape.outputs > 1)
    job = f"{ranks:,} ranks" if ranks > 1 else "one rank"
    emit(f"{shape.rows:,} rows of {shape.columns:,} columns{classes}, on {job} of {origin}.")
    emit("All figures are modelled; the default solver's assume a typical count of passes. Sizes are per rank.\n")
    head = ["solver", "grid", "batch", "s", "tau", "G kept", "time", "communicating", "messages", "sent", "memory"]
    emit_table([head, *map(_cells, candidates)])
    emit(f"\n* is what SGD would choose; auto would run {default}.\n{advice}")


def _cells(candidate: dict[str, Any]) -> list[str]:
    kept = candidate["gram_kept"]
    return [
        candidate["solver"] + " *" * candidate["chosen"],
        "{}x{}".format(*candidate["grid"]),
        *(figure(candidate[name]) for name in ("batch_size", "s", "tau")),
        {None: "-", 0: "no", 1: "yes"}.get(kept) or f"{kept:.0%}",
        duration(candidate["seconds"]),
        duration(candidate["communication"]),
        f"{candidate['collectives']:,.0f}",
        size(candidate["bytes_sent"]),
        size(candidate["memory"]) + " (too much)" * (not candidate["fits"]),
    ]


def _advice(candidates: list[dict[str, Any]], epochs: int) -> str:
    """`candidates` are in order of time."""
    sgd = next(candidate for candidate in candidates if candidate["s"])
    auto = next((candidate for candidate in candidates if candidate["solver"] == "auto"), None)
    if auto is None:
        return "These times are for equal epochs, not equal accuracy: gramstep simulate measures that."
    if auto["seconds"] <= sgd["seconds"]:
        return (
            "The default solver beats every SGD here, "
            f"by {sgd['seconds'] / auto['seconds']:.1f}x or more, and it reaches the optimum: leave out --solver."
        )
    return (
        f"{epochs} epochs of {sgd['solver']} are {auto['seconds'] / sgd['seconds']:.1f}x as quick as the default "
        "solver, but stop short of the optimum: gramstep simulate measures by how much."
    )
