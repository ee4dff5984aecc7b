"""`gramstep train`"""

from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from gramstep.cli import arrow, options
from gramstep.cli.families import FAMILIES, LOG_LINKS, ModelFlags, choose_solver
from gramstep.cli.history import tensorboard_log, write_json_lines
from gramstep.cli.show import facts_of, theta_of
from gramstep.cli.summary import SummaryFlags
from gramstep.cli.terminal import emit, emit_facts, emit_json
from gramstep.cli.terms import TermFlags
from gramstep.cli.training import Trained, Training
from gramstep.cli.tune import TuneFlags
from gramstep.cli.updating import StreamFlags, flags_of
from gramstep.core.errors import InputError, check_choice, check_number, warn
from gramstep.core.settings import DEVICES, SOLVER_NAMES
from gramstep.display.progress import progress_bar


def train(
    data: options.Data,
    output: Annotated[Path | None, Option("-o", "--output", metavar="MODEL", help="The model file to write.")] = None,
    family: Annotated[str | None, Option(metavar="NAME", help=f"{', '.join(FAMILIES)}; the first by default.")] = None,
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
    l1_ratio: Annotated[float | None, Option(metavar="R", help="The share of the penalty that is L1; 0.")] = None,
    tune: Annotated[bool, Option("--tune", help="Choose the strength, on --valid or by cross-validation.")] = False,
    folds: Annotated[int | None, Option(metavar="N", help="For --tune: the number of folds; 5.")] = None,
    group: Annotated[str | None, Option(metavar="COL", help="For --tune: keep each of its values in one fold.")] = None,
    stream: Annotated[bool, Option("--stream", help="Learn chunk by chunk, in memory that does not grow.")] = False,
    update: Annotated[
        Path | None, Option(metavar="MODEL", help="Add the rows to this model; in place, unless -o is given.")
    ] = None,
    forget: Annotated[float | None, Option(metavar="F", help="For --update: multiplies its rows' weight; 1.")] = None,
    chunk_rows: Annotated[int | None, Option(metavar="N", help="For --stream: the size of a chunk.")] = None,
    classes: Annotated[
        list[str] | None, Option(metavar="LABELS", help="For --stream: all labels, as a,b,c, if some come late.")
    ] = None,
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
      gramstep train today.csv.gz --update clicks.safetensors --stream --forget 0.9
      mpiexec -n 8 gramstep train train.svm -o model.safetensors \\
          --solver ca-sgd --precision bf16
    """
    from gramstep.cli.ranks import reporting_on_rank_zero
    from gramstep.comm.launch import world
    from gramstep.core.collective import same_error_everywhere
    from gramstep.core.precision import PRESETS
    from gramstep.data.request import Request
    from gramstep.display.figures import check_can_draw
    from gramstep.model import file

    if target:  # LIBSVM text has none, and needs no Arrow
        arrow.start_without_pandas()
    if not (output := output or update):
        raise BadParameter("name the model file to write", param_hint="-o")
    comm = world(device if device == "cuda" else "cpu")
    with reporting_on_rank_zero(comm), ExitStack() as stack:
        tuning = TuneFlags(tune, folds, group, valid)
        tuning.check(C is not None or alpha is not None)
        streaming = StreamFlags(stream, update, forget, chunk_rows, options.columns(classes))
        streaming.check(tune=tune, summary=summary, checkpoint=checkpoint, cache=cache)
        terms = TermFlags.of(formula, reference or [], bounds or [], penalty_factor or [])
        with same_error_everywhere(comm):
            earlier = file.load(update) if update else None
        if earlier:
            kept = {"formula": formula, "reference": terms.reference, "hash_bits": hash_bits, "impute": impute}
            flags = flags_of(earlier, family=family, link=link, power=power, theta=theta, **kept)
            flags = replace(flags, C=C, alpha=alpha, l1_ratio=l1_ratio or 0.0)
        else:
            flags = ModelFlags(family or FAMILIES[0], C, 1.0 if tune else alpha, l1_ratio or 0.0, link, power, theta)
        if classes and not flags.classifies:
            raise InputError(f"--classes is for classifiers, not --family {flags.family}; leave it out")
        if terms.penalty_factor and flags.is_unpenalised and not earlier:
            raise InputError("--penalty-factor multiplies a penalty, and there is none; give --alpha, -C or --tune")
        if l1_ratio and flags.is_unpenalised and not earlier and C is None and alpha is None:
            warn("--l1-ratio has no effect, since by default a regression has no penalty; give --alpha or --tune")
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
            signed=flags.family == "gaussian",
        )
        log = None
        with same_error_everywhere(comm):
            if comm.rank == 0:
                options.check_outputs([output, plot, history], [*data, valid])
                options.check_outputs([plot, history], [update])
                if plot:
                    check_can_draw(plot)
                log = stack.enter_context(tensorboard_log(tensorboard)) if tensorboard else None
        settings = {"solver": method, "precision": precision, "device": device, "tol": tol}
        training = Training(data, valid, request, flags, terms, settings, solver_name, comm, log)

        with progress_bar(comm.rank == 0 and not streaming.wanted) as progress:  # a stream prints its own lines
            progress("reading", None)
            from gramstep.fitting.checkpoints.request import CheckpointRequest

            if streaming.wanted:
                from gramstep.cli.stream import Learner

                penalty = {
                    "C": C,
                    "alpha": alpha,
                    "l1_ratio": l1_ratio,
                    "bounds": bounds,
                    "penalty_factor": penalty_factor,
                }
                given = tuple(name for name, value in penalty.items() if value is not None)
                trained = Learner(training, streaming, earlier, given).run()
            else:
                from gramstep.cli.batch import fit_files

                keeping = CheckpointRequest(checkpoint, checkpoint_every) if checkpoint else None
                trained = fit_files(training, tuning, summarising, cache, keeping, progress)

        with same_error_everywhere(comm):
            if comm.rank == 0:
                file.save(trained.model, output)
                if history:
                    write_json_lines(history, trained.history)
                if plot:
                    trained.draw(plot)
        if trained.refusal:
            raise InputError(f"{output} is written, but has no summary: {trained.refusal}")
    if comm.rank == 0:
        _print(trained, output, json)


def _print(trained: Trained, output: Path, json: bool) -> None:
    model = trained.model
    facts = {"rows": trained.rows, **theta_of(model), **trained.facts, "saved_to": str(output)}
    if json:
        emit_json(
            asdict(model.result) | {"history": trained.history, "features": model.width} | facts | trained.details
        )
        return
    emit_facts(facts_of(model) | facts)
    if trained.report:
        emit(f"\n{trained.report}")
