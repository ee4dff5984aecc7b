"""`partial_fit`: from a model and a chunk of rows to the model of all rows so far."""

from dataclasses import replace

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, NoRowsError, option, worded
from gramstep.core.result import Plan, Result, merged
from gramstep.data.encoding.growth import new_places
from gramstep.fitting.diagnosis.unpenalised import Findings
from gramstep.fitting.job import Job
from gramstep.fitting.messages import Messages
from gramstep.fitting.objectives import objectives_of, target_sets
from gramstep.fitting.options import Options, Specification
from gramstep.fitting.prepare import prepare
from gramstep.fitting.solve import Observer
from gramstep.fitting.streaming.learning import ThetaEstimate, learn
from gramstep.fitting.streaming.one_target import expansions_of, moments_of, smoothed_null_models, sole_target
from gramstep.fitting.streaming.state import Stream, meaning_of
from gramstep.model.file import usable
from gramstep.model.model import Model
from gramstep.objective.families import GAUSSIAN
from gramstep.problem.expansion import Expansion
from gramstep.problem.objective import Objective

_WHOLE, _WHOLE_IF_EXACT = 2500, 5000  # unknowns up to which the whole Hessian is kept: 50 MB, or 200 for least squares


def check_can_stream(specification: Specification, options: Options) -> None:
    what = worded("partial_fit", "a stream")
    if specification.family == "hinge":
        instead = worded('loss="squared_hinge"', "--family svm")
        raise InputError(f"{what} needs a smooth loss, which the hinge is not; use {instead}")
    if options.settings is not None or options.solver not in ("auto", "newton", "prox-newton"):
        raise InputError(
            f"{what} has its own solver, and cannot use {options.solver or 'sgd'}; use {option('solver', 'auto')}"
        )
    if isinstance(specification.class_weight, str):
        raise InputError(f"{what} cannot balance classes that are yet to come; give the class weights as a dict")


def stream_of(model: Model) -> Stream:
    if not model.stream:
        raise InputError(
            "this model has no record of its training rows, so it cannot be updated: it comes from a path, "
            "a CV estimator, the hinge, SGD, ADMM, several targets or an earlier release. "
            f"Train it again with {worded('fit or partial_fit', '`gramstep train`')}"
        )
    with usable("the model"):
        return Stream.restored(model.stream, model.stacked)


def _carried_over(earlier: Model, job: Job, forget: float) -> Stream | None:
    """For the job's columns."""
    stream, now = stream_of(earlier), meaning_of(job.specification)
    for name in stream.meaning:
        if stream.meaning[name] != now[name]:
            raise InputError(
                f"{name} is {now[name]}, but the earlier rows were learned with {stream.meaning[name]}; fit again"
            )
    places = new_places(earlier.schema, job.shard.schema, earlier.width, job.shard.X.shape[1])
    return stream.times(forget).widened(places) if stream.weight else None


def update(job: Job, earlier: Model | None, classes: Array | None, forget: float, observer: Observer | None) -> Model:
    """Collective. With no `classes`, a classifier's are those of the chunk."""
    check_can_stream(job.specification, job.options)
    stream = _carried_over(earlier, job, forget) if earlier and forget else None
    specification, shard = job.specification, job.shard
    sets = target_sets(specification, shard, job.comm, classes)
    with job.running():
        design = prepare(shard, specification, job.options, job.comm, all_columns=True)
        problems = list(objectives_of(specification, shard.schema, design, sets, None))
        if not all(problem.totals.weight for problem in problems):
            raise NoRowsError("the class weights leave no rows")
        unknowns = problems[0].loss.outputs * (design.X.shape[1] + 1)
        diagonal = len(problems) * unknowns**2 > (_WHOLE_IF_EXACT if sets.family is GAUSSIAN else _WHOLE) ** 2
        sole = sole_target(sets, problems)
        if sole is not None and (stream is None or stream.sole_target == sole):
            stream = moments_of(problems[0], sole, stream, diagonal)
            coef, theta = smoothed_null_models(problems, stream.weight), None
            result = Result(True, 0.0, None, 0.0, 0, 0, Plan("none", "all rows so far have the same target"))
        else:
            if stream is None:
                stream = Stream(tuple(Expansion.of_no_rows(each.loss.outputs, each.width) for each in problems))
            elif stream.sole_target is not None:
                stream = expansions_of(stream, problems, sets)
            stream, theta, result = _learned(job, problems, stream, earlier, diagonal, observer)
            coef = np.vstack([each.coef for each in stream.expansions])
    record = replace(stream, meaning=meaning_of(specification)).stored()
    model = job.model(sets.family.with_theta(theta), coef, sets.classes, result, len(result.history), record)
    return replace(model, had_offset=True) if earlier and earlier.had_offset else model


def _learned(
    job: Job,
    problems: list[Objective],
    stream: Stream,
    earlier: Model | None,
    diagonal: bool,
    observer: Observer | None,
) -> tuple[Stream, float | None, Result]:
    expansions, results, theta = [], [], None
    if problems[0].family.estimates_theta:
        theta = ThetaEstimate((earlier and earlier.family.theta) or np.inf, stream.theta_information)
    for problem, before in zip(problems, stream.expansions, strict=True):
        rows, penalty = 1 + before.weight / problem.totals.weight, problem.penalty
        if job.specification.C is None:  # alpha stands beside a mean loss, and C beside a sum
            problem = replace(problem, penalty=penalty.times(rows))
        after, result, theta = learn(problem, before.in_form(diagonal), theta, job.options, observer)
        objective = after.value / after.weight + problem.agreed(problem.penalty.value(after.coef)) / rows
        if not result.converged:
            Messages(None, problem.design.columns).of_solve(result, Findings([], []), job.options.tol, False)
        expansions.append(after)
        is_bound = problem.family.convex and not before.weight  # a gap beside the expansion says nothing of its error
        results.append(replace(result, objective=max(objective, 0.0), gap=result.gap if is_bound else None))
    return Stream(tuple(expansions), theta.information if theta else 0.0), theta and theta.estimate, merged(results)
