"""`gramstep train`"""

from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gramstep.cli import options
from gramstep.cli.families import FAMILIES, LOG_LINKS, ModelFlags, choose_solver
from gramstep.cli.history import tensorboard_log, write_json_lines
from gramstep.cli.show import facts_of, theta_of
from gramstep.cli.summary import SummaryFlags, as_json
from gramstep.cli.terminal import emit, emit_facts, emit_json, say
from gramstep.cli.terms import TermFlags
from gramstep.cli.tune import TuneFlags
from gramstep.core.errors import InputError, check_choice, check_number
from gramstep.core.settings import DEVICES, SOLVER_NAMES
from gramstep.display.progress import progress_bar

if TYPE_CHECKING:
    from gramstep.data.request import Dataset

_EXPOSURE_NOTE = (
    "note: --exposure is an offset: it takes the mean to be proportional to the exposure, and the {family} variance to "
    "depend on that mean alone. Short exposures then count for more, and the actual total may differ from the expected "
    "one. For a pure premium, make the target the amount per unit of exposure, and give the exposure as --weight"
)
_MANY_CLASSES = 30  # more whole numbers than this are more often amounts than labels


def train(
    data: options.Data,
    output: Annotated[Path, Option("-o", "--output", metavar="MODEL", help="The model file to write.")],
    family: Annotated[str, Option(metavar="NAME", help=f"{', '.join(FAMILIES)}.")] = "logistic",
    link: Annotated[str | None, Option(metavar="NAME", help="identity, log, logit, probit, cloglog, inverse.")] = None,
    power: Annotated[float | None, Option(metavar="P", help="Tweedie's power; 1.5.")] = None,
    theta: Annotated[float | None, Option(metavar="T", help="The negative binomial's; estimated if not given.")] = None,
    formula: Annotated[
        str | None, Option(metavar="TEXT", help="The terms, as in R: 'y ~ zone + bs(age, df=5)'.")
    ] = None,
    reference: Annotated[
        list[str] | None, Option(metavar="COL=LEVEL", help="A category's base level; repeatable.")
    ] = None,
    bounds: Annotated[
        list[str] | None, Option(metavar="NAME=LOW:HIGH", help="Bounds on coefficients; repeatable.")
    ] = None,
    penalty_factor: Annotated[
        list[str] | None, Option(metavar="NAME=F", help="Multiplies their penalty; repeatable.")
    ] = None,
    summary: Annotated[bool, Option("--summary", help="Print standard errors and tests, and keep them.")] = False,
    cov: Annotated[str | None, Option(metavar="KIND", help="For --summary: model, quasi, robust, cluster.")] = None,
    cluster: Annotated[str | None, Option(metavar="COL", help="For --summary: each row's cluster.")] = None,
    weights_are: Annotated[str | None, Option(metavar="KIND", help="For --summary: precisions or counts.")] = None,
    C: Annotated[
        float | None, Option("-C", metavar="C", help="Inverse strength of the penalty; 1 for classes.")
    ] = None,
    alpha: Annotated[float | None, Option(metavar="A", help="Strength of the penalty; 0 for regression.")] = None,
    l1_ratio: Annotated[float, Option(metavar="R", help="The share of the penalty that is L1.")] = 0.0,
    tune: Annotated[bool, Option("--tune", help="Choose the strength, on --valid or by cross-validation.")] = False,
    folds: Annotated[int | None, Option(metavar="N", help="For --tune: the number of folds; 5.")] = None,
    group: Annotated[str | None, Option(metavar="COL", help="For --tune: keep each of its values in one fold.")] = None,
    solver: Annotated[str | None, Option(metavar="NAME", help=f"{', '.join(SOLVER_NAMES)}.")] = None,
    precision: Annotated[str, Option(metavar="NAME", help="auto, fp64, fp32, bf16, bf16-wire, fp16.")] = "auto",
    device: Annotated[str, Option(metavar="D", help="cpu or cuda.")] = "cpu",
    tol: Annotated[float, Option(metavar="T", help="The relative gap to the optimum at which to stop.")] = 1e-8,
    batch_size: Annotated[int | None, Option(metavar="B", help="SGD: rows per step.")] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="SGD: passes over the data.")] = None,
    # torchrun takes --s for a flag of its own
    s: Annotated[int | None, Option("-s", "--s", metavar="S", help="SGD: steps per AllReduce inside a team.")] = None,
    tau: Annotated[int | None, Option(metavar="T", help="SGD: steps between averagings across teams.")] = None,
    grid: Annotated[str | None, Option(metavar="RxC", help="SGD: R teams of C ranks each.")] = None,
    checkpoint: Annotated[
        Path | None, Option(metavar="DIR", help="Keep the fit's state here, and resume from it.")
    ] = None,
    checkpoint_every: Annotated[float | None, Option(metavar="SECONDS", help="Between checkpoints; 300.")] = None,
    cache: Annotated[Path | None, Option(metavar="DIR", help="Keep the parsed rows here, and map them.")] = None,
    target: options.Target = None,
    weight: options.Weight = None,
    exposure: options.Exposure = None,
    offset: options.Offset = None,
    categorical: options.Categorical = None,
    drop: options.Drop = None,
    hash_bits: options.HashBits = None,
    impute: Annotated[bool, Option("--impute", help="Fill each missing number with its column's mean.")] = False,
    header: options.Header = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    valid: Annotated[str | None, Option(metavar="FILE", help="Held-out rows to measure at each step.")] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw convergence, or the tuning: .png, .svg, .pdf.")
    ] = None,
    history: Annotated[Path | None, Option(metavar="FILE", help="Write the history as JSON Lines.")] = None,
    tensorboard: Annotated[Path | None, Option(metavar="DIR", help="Log the history for TensorBoard.")] = None,
    json: options.Json = False,
) -> None:
    """Fit a model and save it.

    Under mpiexec, srun or torchrun, each rank reads its own part of the files.

    \b
    Examples:
      gramstep train policies.csv -o freq.safetensors --family poisson \\
          --target claims --exposure years --drop id --tune
      gramstep train policies.csv -o freq.safetensors --family poisson --summary \\
          --formula "claims ~ zone + bs(age, df=5) + offset(log(years))"
      mpiexec -n 8 gramstep train train.svm -o model.safetensors \\
          --solver ca-sgd --precision bf16
    """
    from gramstep.cli import plots
    from gramstep.cli.ranks import reporting_on_rank_zero
    from gramstep.comm.launch import world
    from gramstep.core.collective import same_error_everywhere, summed
    from gramstep.core.precision import PRESETS
    from gramstep.data.request import Request
    from gramstep.display.figures import check_can_draw

    comm = world(device if device == "cuda" else "cpu")
    with reporting_on_rank_zero(comm), ExitStack() as stack:
        tuning = TuneFlags(tune, folds, group, valid)
        tuning.check(C is not None or alpha is not None)
        flags = ModelFlags(family, C, 1.0 if tune else alpha, l1_ratio, link, power, theta)
        terms = TermFlags.of(formula, reference or [], bounds or [], penalty_factor or [])
        if terms.penalty_factor and flags.is_unpenalised:
            raise InputError("--penalty-factor multiplies a penalty, and there is none; give --alpha, -C or --tune")
        summarising = SummaryFlags(summary, cov, cluster, weights_are)
        summarising.check(flags)
        method, solver_name = choose_solver(solver, grid, batch_size=batch_size, epochs=epochs, s=s, tau=tau)
        check_choice("--precision", precision, ("auto", *PRESETS))
        check_choice("--device", device, DEVICES)
        check_number("--tol", tol, "[0, inf)")
        if checkpoint_every is not None:
            check_number("--checkpoint-every", checkpoint_every, "[0, inf]")
            if checkpoint is None:
                raise InputError("--checkpoint-every needs --checkpoint DIR")
        if exposure and not flags.has_log_link:
            raise InputError(
                f"--exposure needs the log link, the default of --family {', '.join(LOG_LINKS)}; otherwise use --weight"
            )
        categories, dropped = options.columns(categorical), options.columns(drop)
        if cluster and not formula and cluster not in (*categories, *dropped, target, weight, exposure, offset):
            dropped += (cluster,)
        request = Request(
            target=target,
            weight=weight,
            exposure=exposure,
            offset=offset,
            group=group,
            extra=(cluster,) if cluster else (),
            formula=formula,
            reference=terms.reference,
            unpenalised=terms.unpenalised,
            categorical=categories,
            drop=dropped,
            hash_bits=hash_bits,
            impute=impute,
            header=header,
            decimal=decimal,
            encoding=encoding,
            classes=flags.classifies,
            signed=family == "gaussian",
        )
        log = None
        with same_error_everywhere(comm):
            if comm.rank == 0:
                options.check_outputs([output, plot, history], [*data, valid])
                if plot:
                    check_can_draw(plot)
                log = stack.enter_context(tensorboard_log(tensorboard)) if tensorboard else None

        with progress_bar(comm.rank == 0) as progress:
            progress("reading", None)
            import numpy as np

            from gramstep.backends.cpu.jit import before_compiling
            from gramstep.cli.progress import HeldOut, Reporter
            from gramstep.cli.scoring import actual_over_expected, read_held_out
            from gramstep.data.cache import cached_dataset
            from gramstep.data.dataset import read_dataset
            from gramstep.estimators.base import fit_model, job_of, named_path
            from gramstep.fitting.checkpoints.request import CheckpointRequest
            from gramstep.model.file import save
            from gramstep.model.summary import Summary

            before_compiling.append(partial(say, "compiling kernels for this machine; later runs will reuse them"))
            stack.callback(before_compiling.clear)  # or a later fit in this process would say it
            read = partial(read_dataset, data, request, comm, reference_levels=flags.is_unpenalised)
            rows = cached_dataset(cache, data, (request, flags.is_unpenalised), comm, read) if cache else read()
            count, total = summed(comm, len(rows.y), len(rows.y) if rows.weight is None else rows.weight.sum())
            settings = {"solver": method, "precision": precision, "device": device, "tol": tol}
            estimator = flags.estimator(float(total), **settings, **asdict(terms), hash_bits=hash_bits, impute=impute)
            if flags.classifies and comm.rank == 0:
                _note_many_classes(rows)
            others = read_held_out(valid, request, rows, comm) if valid else None
            held_out = HeldOut(flags.specification(), others, rows.y, comm) if others else None
            progress("fitting", None)
            reporter = Reporter(held_out, progress, log, reports=comm.rank == 0)
            keeping = CheckpointRequest(checkpoint, checkpoint_every) if checkpoint else None
            given, tuned = (rows.X, rows.y, rows.weight, rows.offset), None
            if tune:
                job = job_of(estimator, given, comm, keeping, solver_name, rows.schema, tuning.grid)
                tuned = tuning.run(job, rows.groups, others, reporter)
                path = named_path(tuned.path, estimator)
                model = path.model(tuned.place)
            else:
                model = fit_model(estimator, given, comm, keeping, reporter, solver_name, rows.schema)
            estimates, refusal = None, None
            if summary:
                progress("summarising", None)
                try:
                    estimates = summarising.run(model, rows, comm)
                    model = replace(model, summary=estimates.stored())
                except InputError as error:  # the fit is still worth keeping
                    refusal = InputError(f"{output} is written, but has no summary: {error}")
        measures = held_out.measure(np.column_stack([model.coef, model.intercept]), model.family) if held_out else {}
        if exposure and family in ("gamma", "tweedie", "inverse-gaussian"):  # amounts, whose two totals may differ
            measures["actual_over_expected"] = actual_over_expected(model, rows, comm)
            if comm.rank == 0:
                say(_EXPOSURE_NOTE.format(family=family))

        with same_error_everywhere(comm):
            if comm.rank == 0:
                save(model, output)
                if history:
                    write_json_lines(history, reporter.history)
                if plot and tuned:
                    path.draw(plot)
                elif plot:
                    plots.draw_convergence(plot, reporter.history, model.result.plan.solver)
        if refusal:
            raise refusal
    if comm.rank == 0:
        facts = {
            "rows": int(count),
            **theta_of(model),
            **(tuning.facts(tuned) if tuned else {}),
            **measures,
            "saved_to": str(output),
        }
        if json:
            facts |= {"cv_results": tuned.results} if tuned else {}
            facts |= {"summary": as_json(estimates, model)} if estimates else {}
            emit_json(asdict(model.result) | {"history": reporter.history, "features": rows.X.shape[1]} | facts)
        else:
            emit_facts(facts_of(model) | facts)
            if estimates:
                emit(f"\n{Summary(estimates, model.schema)}")


def _note_many_classes(rows: "Dataset") -> None:
    import numpy as np

    if rows.y.dtype.kind not in "iu" or not len(rows.y) or int(rows.y.max()) - int(rows.y.min()) < _MANY_CLASSES:
        return  # without a sort
    if (count := len(np.unique(rows.y))) > _MANY_CLASSES:
        say(f"note: each of {count:,} target values is a class; if they are amounts, give --family gaussian or poisson")
