"""Several targets on one X, each with its own model: by the solvers one at a time, or all at once in closed form."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.caching import cached
from gramstep.core.protocols import Traffic
from gramstep.core.result import Plan, Result, merged
from gramstep.fitting.fit import fit
from gramstep.fitting.job import Job
from gramstep.fitting.least_squares.spectrum import Spectrum
from gramstep.fitting.objectives import objective_of
from gramstep.fitting.solve import Observer
from gramstep.fitting.streaming.after_fit import WHOLE_AFTER_FIT, stored, stream_after_fit
from gramstep.fitting.streaming.state import Stream, meaning_of
from gramstep.model.model import Model
from gramstep.objective.families import GAUSSIAN
from gramstep.objective.targets import Targets
from gramstep.problem.design import Design
from gramstep.problem.expansion import Expansion
from gramstep.problem.objective import Objective

_SMALL_SIDE = 300  # of X: up to it the eigenvectors cost less than Newton's method does for one target
_LARGE_SIDE = 4000  # and past it they take minutes
_CORRECTABLE = 1e12  # a condition number up to which each correction gains three digits


@dataclass(frozen=True, eq=False)
class Regression:
    """`y` and `offset` have the shape (targets, rows), and take the place of the job's. Every method is collective."""

    job: Job
    y: Array
    offset: Array | None
    observer: Observer | None = None
    started: float = field(default_factory=time.perf_counter)

    def of_target(self, at: int, ridge: float | None = None) -> Job:
        """A `ridge` stands beside the sum of the squared errors, as 1 / C does."""
        job, offset = self.job, None if self.offset is None else self.offset[at : at + 1]
        if ridge is not None:
            job = replace(job, specification=replace(job.specification, C=1 / ridge if ridge else np.inf))
        remembers = job.remembers if len(self.y) == 1 else "nothing"
        return replace(job, shard=replace(job.shard, y=self.y[at], offset=offset), remembers=remembers)

    def on_fold(self, counts: Array) -> Self:
        shard = self.job.shard
        weight = counts * (1.0 if shard.weight is None else shard.weight)
        return replace(self, job=replace(self.job, shard=replace(shard, weight=weight), remembers="nothing"))

    def objective(self, job: Job) -> Objective:
        shard = job.shard
        return objective_of(job.specification, self.design, GAUSSIAN, Targets(shard.y, shard.weight, shard.offset))

    @property
    def without_offset(self) -> Array:
        return self.y if self.offset is None else self.y - self.offset

    @cached
    def design(self) -> Design:
        return Design.of(self.job.shard.X, self.job.comm)

    @cached
    def spectrum(self) -> Spectrum:
        return Spectrum.of(self.objective(self.of_target(0)))

    def one_at_a_time(self, start: Model | None = None) -> list[Model]:
        def own_start(at: int) -> Model | None:
            return start and replace(start, coef=start.coef[[at]], intercept=start.intercept[[at]])

        return [fit(self.of_target(at), own_start(at), self.observer) for at in range(len(self.y))]

    def with_ridges(self, ridges: Array, calls: int = 1) -> list[Model]:
        """A ridge for each target. So many `calls` will share the eigenvectors."""
        job, side = self.job, min(self.design.rows, self.design.X.shape[1])
        is_small = side <= min(_SMALL_SIDE * np.sqrt(len(self.y) * calls), _LARGE_SIDE)
        if is_small and not (job.shard.X.sparse or job.checkpoint or job.specification.bounds):
            with job.running():
                if self.spectrum.condition(ridges.min()) <= _CORRECTABLE:
                    return self.in_closed_form(self.spectrum, ridges)
        return [fit(self.of_target(at, ridge), None, self.observer) for at, ridge in enumerate(ridges.tolist())]

    def in_closed_form(self, spectrum: Spectrum, ridges: Array, rank: int | None = None) -> list[Model]:
        (coefs, squares), problem = spectrum.solve(self.without_offset, ridges, rank), spectrum.problem
        objectives = (squares + ridges * np.sum(coefs[:, :-1] ** 2, axis=1)) / (2 * problem.totals.weight)
        is_exact, models = problem.width < WHOLE_AFTER_FIT and rank in (None, problem.width), []
        for at, (coef, objective) in enumerate(zip(coefs, objectives.tolist(), strict=True)):
            known = spectrum.expansion(coef, ridges[at], squares[at]) if is_exact and len(coefs) == 1 else None
            result = self.result(objective, 0.0, "svd", "least squares has a closed form")
            models.append(self.model(self.of_target(at, ridges[at]), coef[None].copy(), result, known))
        return models

    def result(self, objective: float, gap: float | None, solver: str, reason: str) -> Result:
        """Of a method that takes no steps of the driver. Each target bears its share of the costs so far."""
        comm, count = self.job.comm, len(self.y)
        traffic, seconds = getattr(comm, "traffic", Traffic()), time.perf_counter() - self.started
        plan = Plan(solver, reason, ranks=comm.size, threads=self.design.X.threads)
        return Result(
            True, objective, gap, seconds / count, traffic.collectives // count, traffic.bytes_sent // count, plan
        )

    def model(self, job: Job, coef: Array, result: Result, expansion: Expansion | None = None) -> Model:
        """Of one target's job. An `expansion` that is at hand saves a stream's record its passes."""
        if job.remembers == "nothing":
            stream = None
        elif expansion:
            stream = Stream((expansion,), meaning=meaning_of(job.specification))
        else:
            stream = stream_after_fit(job, self.objective(job), coef, None)
        return job.model(GAUSSIAN, coef, None, result, max(len(result.history), 1), stored([stream]))


def joined(models: Sequence[Model]) -> Model:
    """With an output for each."""
    coef, intercept = (np.concatenate([getattr(each, name) for each in models]) for name in ("coef", "intercept"))
    result, steps = merged([each.result for each in models]), max(each.steps for each in models)
    return replace(models[0], coef=coef, intercept=intercept, result=result, steps=steps)
