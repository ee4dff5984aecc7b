"""`gramstep train` on all rows at once."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from gramstep.cli import plots
from gramstep.cli.progress import Reporter, Validation
from gramstep.cli.scoring import actual_over_expected, read_held_out
from gramstep.cli.summary import SummaryFlags, as_json, fitted_job
from gramstep.cli.training import Trained, Training
from gramstep.cli.tune import TuneFlags
from gramstep.core.errors import InputError
from gramstep.data.cache import cached_dataset
from gramstep.data.dataset import read_dataset
from gramstep.data.request import Dataset
from gramstep.display.progress import ShowProgress
from gramstep.estimators.base import fit_model, job_of, with_origin
from gramstep.fitting.checkpoints.request import CheckpointRequest
from gramstep.fitting.streaming.after_fit import with_stream
from gramstep.model.summary import Summary

_AMOUNTS = "gamma", "tweedie", "inverse-gaussian"  # whose actual and expected totals may differ
_EXPOSURE_NOTE = (
    "note: --exposure is an offset: it takes the mean to be proportional to the exposure, and the {family} variance to "
    "depend on that mean alone. Short exposures then count for more, and the actual total may differ from the expected "
    "one. For a pure premium, make the target the amount per unit of exposure, and give the exposure as --weight"
)


def fit_files(
    training: Training,
    tuning: TuneFlags,
    summarising: SummaryFlags,
    cache: Path | None,
    checkpoint: CheckpointRequest | None,
    progress: ShowProgress,
) -> Trained:
    request, flags, comm = training.request, training.flags, training.comm
    read = partial(read_dataset, training.data, request, comm, reference_levels=flags.is_unpenalised)
    rows = cached_dataset(cache, training.data, (request, flags.is_unpenalised), comm, read) if cache else read()
    count, weight = training.size_of(rows)
    estimator = training.estimator(weight)
    if flags.classifies:
        training.note_many_classes(rows)
    others = read_held_out(training.valid, request, rows, comm) if training.valid else None
    held_out = Validation.before_fit(flags.specification(), rows.y, others, comm) if others else None
    progress("fitting", None)
    reporter = Reporter(held_out, progress, training.log, reports=comm.rank == 0)
    given = rows.X, rows.y, rows.weight, rows.offset
    if tuning.tune:
        job = job_of(estimator, given, comm, checkpoint, training.solver_name, rows.schema, tuning.grid)
        tuned = tuning.run(job, rows.groups, others, reporter)
        path = with_origin(tuned.path, estimator)
        model = with_stream(path.model(tuned.place), fitted_job(path.model(tuned.place), rows, comm))
        trained = Trained(model, count, tuning.facts(tuned), reporter.history, path.draw, {"cv_results": tuned.results})
    else:
        model = fit_model(estimator, given, comm, checkpoint, reporter, training.solver_name, rows.schema)
        draw = partial(plots.draw_convergence, history=reporter.history, solver=model.result.plan.solver)
        trained = Trained(model, count, {}, reporter.history, draw)
    if held_out:
        trained.facts.update(held_out.measure(model.stacked, model.family))
    if request.exposure and flags.family in _AMOUNTS:
        trained.facts["actual_over_expected"] = actual_over_expected(model, rows, comm)
        training.say(_EXPOSURE_NOTE.format(family=flags.family))
    if not summarising.wanted:
        return trained
    progress("summarising", None)
    return _with_summary(trained, summarising, rows, training)


def _with_summary(trained: Trained, summarising: SummaryFlags, rows: Dataset, training: Training) -> Trained:
    try:
        estimates = summarising.run(model := trained.model, rows, training.comm)
    except InputError as error:  # the fit is still worth keeping
        return replace(trained, refusal=error)
    return replace(
        trained,
        model=replace(model, summary=estimates.stored()),
        details=trained.details | {"summary": as_json(estimates, model)},
        report=str(Summary(estimates, model.schema)),
    )
