"""A whole fit: encode the rows, prepare a design, solve each objective on it, and return a model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError
from gramstep.core.result import merged
from gramstep.fitting.checkpoints.checkpointer import Checkpointer
from gramstep.fitting.choice import solves_together
from gramstep.fitting.diagnosis.missing_codes import suspects
from gramstep.fitting.diagnosis.unpenalised import diagnosed
from gramstep.fitting.gathering import Gathering
from gramstep.fitting.job import Job
from gramstep.fitting.messages import Messages
from gramstep.fitting.objectives import TargetSets, objectives_of, target_sets
from gramstep.fitting.options import Specification
from gramstep.fitting.prepare import prepare
from gramstep.fitting.shard import Shard
from gramstep.fitting.solve import Observer, Start, solve
from gramstep.fitting.streaming.after_fit import stored, stream_after_fit
from gramstep.model.model import Model


def fit(job: Job, start: Model | None = None, observer: Observer | None = None) -> Model:
    """The observer gets coefficients for all of the shard's columns."""
    sets = target_sets(job.specification, job.shard, job.comm)
    starts = None if start is None else _warm_coefficients(start, job.specification, job.shard, sets.classes)
    with job.running():
        has_l1 = job.specification.penalised and job.specification.l1_ratio > 0
        if (gathering := Gathering.if_worthwhile(job, sets.outputs, has_l1)) is None:
            return _fit(job, sets, starts, observer)

        def alone(whole: Job, observer: Observer) -> tuple[Model, float | None]:
            model = _fit(whole, target_sets(whole.specification, whole.shard, whole.comm), starts, observer)
            return replace(model, family=None), model.family.theta  # type: ignore[arg-type]  # its functions cannot be sent

        model, theta = gathering.run(alone, observer)
        return replace(model, family=sets.family.with_theta(theta), result=gathering.described(model.result))


def _fit(job: Job, sets: TargetSets, starts: Array | None, observer: Observer | None) -> Model:
    specification, options, shard, checkpoint = job.specification, job.options, job.shard, job.checkpoint
    may_join = None if checkpoint else partial(solves_together, options=options, warm=starts is not None)

    def observe(record: dict[str, Any], done: float | None, coefficients: Callable[[], Array]) -> None:
        if observer:
            observer(record, done, lambda: design.widened(coefficients()))

    design, coefs, results, streams = prepare(shard, specification, options, job.comm), [], [], []
    messages = Messages(shard.schema, design.columns)
    for at, problem in enumerate(objectives_of(specification, shard.schema, design, sets, may_join)):
        first = None if starts is None else Start(starts[at : at + problem.loss.outputs].take(design.columns, axis=1))
        checkpointer = Checkpointer(checkpoint, f"fit{at}", problem) if checkpoint else None
        solution = solve(problem, options, first, observe, checkpointer)
        solution, findings = diagnosed(problem, solution, options.tol)
        messages.of_solve(solution.result, findings, options.tol, solution.fell_back)
        coefs.append(solution.coef)
        streams.append(stream_after_fit(job, problem, solution.coef, solution.theta))
        results.append(solution.result)
    messages.of_missing_codes(suspects(design, shard.weight, results[0]), job.comm.size)
    coef = design.widened(coefs[0] if len(coefs) == 1 else np.vstack(coefs))
    family, steps = sets.family.with_theta(solution.theta), max(len(result.history) for result in results)
    result = merged(results) if family.convex else replace(merged(results), gap=None)  # a local minimum has no bound
    return job.model(family, coef, sets.classes, result, steps, stored(streams))


def _warm_coefficients(start: Model, specification: Specification, shard: Shard, classes: Array | None) -> Array:
    """Where both fits have names, a coefficient follows its name, and a new one starts at zero."""
    coef, (old, new) = start.coef, (schema and schema.coefficient_names() for schema in (start.schema, shard.schema))
    if old and new and old != new:
        places = {name: at for at, name in enumerate(old)}
        coef = np.column_stack([coef, np.zeros(len(coef))])[:, [places.get(name, -1) for name in new]]
    if coef.shape[1] != shard.X.shape[1] or not np.array_equal(np.asarray(classes), np.asarray(start.classes)):
        raise InputError("warm_start=True, but the columns or the classes are not those of the last fit")
    return np.column_stack([coef, start.intercept * specification.fit_intercept])
