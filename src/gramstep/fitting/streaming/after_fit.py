"""What a whole fit keeps of its rows, so that a stream can go on from it. A long fit takes it from a sample."""

from dataclasses import replace
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.fitting.job import Job
from gramstep.fitting.objectives import objectives_of, target_sets
from gramstep.fitting.prepare import prepare
from gramstep.fitting.streaming.expanding import expansion_of
from gramstep.fitting.streaming.state import Stream, meaning_of
from gramstep.model.model import Model
from gramstep.problem.design import SUBSAMPLE
from gramstep.problem.expansion import Expansion
from gramstep.problem.objective import Objective
from gramstep.solvers.costs import NEGLIGIBLE_COST, Costs
from gramstep.solvers.theta import Likelihood

WHOLE_AFTER_FIT = 256  # unknowns: with more, the Hessian would dwarf the model's file
_BUDGET = NEGLIGIBLE_COST / 3  # most fits are never updated, so they spend next to nothing on it
_DIAGONAL_PASSES, _ROWS_AN_UNKNOWN = 3, 20  # what the diagonal costs; a sample that gives a Hessian to about a fifth


def stream_after_fit(job: Job, problem: Objective, coef: Array, theta: float | None) -> Stream | None:
    """Collective. Of one objective. None for a fit that no stream could go on from."""
    if job.remembers == "nothing" or job.options.settings is not None or not problem.loss.smooth:
        return None
    fixed, design = problem.with_theta(theta), problem.design
    diagonal = problem.loss.outputs * (design.columns[-1] + 1) > WHOLE_AFTER_FIT
    sample = fixed if job.remembers == "all rows" else _sample(fixed, diagonal)
    if problem.loss.against_the_rest:
        found = [expansion_of(sample.one_class(code), own[None], diagonal) for code, own in enumerate(coef)]
    else:
        found = [expansion_of(sample, coef, diagonal)]
    if sample is not fixed:
        found = [_for_all_rows(each, problem) for each in found]
    information = Likelihood(sample).information(coef, theta) if theta and problem.family.estimates_theta else 0.0
    information *= problem.totals.weight / sample.totals.weight
    if diagonal and problem.penalty.has_l1:
        found = [_without_zeros(each) for each in found]
    return Stream(tuple(map(problem.agreed, found)), information, None, meaning_of(job.specification), design.columns)


def with_stream(model: Model, job: Job) -> Model:
    """Collective. For a model that is the job's optimum but has no record yet, such as a point of a path."""
    specification, shard, job = job.specification, job.shard, replace(job, remembers="all rows")
    sets, coef = target_sets(specification, shard, job.comm), model.stacked
    with job.running():
        design = prepare(shard, specification, job.options, job.comm)
        problems = list(objectives_of(specification, shard.schema, design, sets, None))
        coefs = np.split(coef.take(design.columns, axis=1), len(problems))
        streams = [stream_after_fit(job, *each, model.family.theta) for each in zip(problems, coefs, strict=True)]
    return replace(model, stream=stored(streams))


def stored(streams: list[Stream | None]) -> dict[str, Any]:
    """Those of all objectives. Diagonals are cut to the columns that have curvature, so a sparse model stays small."""
    if not (first := streams[0]):
        return {}
    expansions, columns = [each for stream in streams if stream for each in stream.expansions], first.columns
    if columns is not None and expansions[0].is_diagonal:
        places = np.append(np.flatnonzero(sum(each.hessian[:-1] for each in expansions)), len(columns) - 1)
        if len(places) < len(columns):
            expansions, columns = [each.take(places) for each in expansions], columns[places]
    columns = None if columns is None or len(columns) > columns[-1] else columns.astype(np.uint32)
    return replace(first, expansions=tuple(expansions), columns=columns).stored()


def _sample(problem: Objective, diagonal: bool) -> Objective:
    costs, unknowns = Costs(problem), problem.loss.outputs * (problem.width + 1)
    if diagonal:
        step = min(_DIAGONAL_PASSES * costs.one_pass / _BUDGET, SUBSAMPLE)
    else:
        cost = costs.one_pass + costs.newton_step(problem.width + 1)
        step = min(cost / _BUDGET, problem.design.rows / (_ROWS_AN_UNKNOWN * unknowns))
    sample = problem if step < 2 else problem.on(*problem.design.subsample(int(step)))
    return sample if sample.totals.weight else problem


def _for_all_rows(sampled: Expansion, problem: Objective) -> Expansion:
    """At the optimum, the gradient of all rows balances the penalty's."""
    penalty, weight, coef = problem.penalty, problem.totals.weight, sampled.coef
    whole = replace(
        sampled.times(weight / sampled.weight), gradient=-weight * (penalty.l2 * coef + penalty.l1 * np.sign(coef))
    )
    if whole.is_diagonal and problem.X.sparse and (rare := (whole.hessian[:-1] == 0)).any() and not rare.all():
        counts, known = problem.design.counts, ~rare & ~problem.design.always_stored
        whole.hessian[:-1] += rare * counts * (whole.hessian[:-1] @ known / (counts @ known or 1.0))
    return whole


def _without_zeros(expansion: Expansion) -> Expansion:
    """A weight that is zero then enters on the evidence of later rows alone."""
    used = np.append(expansion.coef[:, :-1].any(axis=0), True)
    gradient, hessian = expansion.gradient * used, expansion.hessian * used
    return replace(expansion, centre=expansion.centre * used[:-1], gradient=gradient, hessian=hessian)
