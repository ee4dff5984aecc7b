"""Rows that a model was not trained on, and its deviance there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.core.placement import row_numbers
from gramstep.core.protocols import Buffer
from gramstep.fitting.paths.trace import Trace
from gramstep.problem.objective import Objective

_BLOCK_WEIGHTS, _FEWEST_MODELS = 1 << 19, 8  # that are measured in one pass
_BATCHES = 10  # into which a single set of rows is dealt, for the sake of a standard error


@dataclass(frozen=True, eq=False)
class HeldOut:
    """`parts` are sets of this rank's rows of `problem`, each of which is summed apart."""

    problem: Objective
    parts: Sequence[Buffer]

    @classmethod
    def of(cls, problem: Objective, rows: Array, alone: bool) -> "HeldOut":
        if not alone:
            return cls(problem, [problem.X.buffer(rows)])
        batches = row_numbers(problem.comm, problem.design.rows_by_rank)[rows] % _BATCHES
        return cls(problem, [problem.X.buffer(rows[batches == batch]) for batch in range(_BATCHES)])

    def with_theta(self, theta: float | None) -> "HeldOut":
        return replace(self, problem=replace(self.problem, family=self.problem.family.with_theta(theta)))

    def weights(self) -> Array:
        weight = self.problem.targets.weight
        own = [len(rows) if weight is None else weight[rows].sum() for rows in self.parts]
        return summed(self.problem.comm, own)[0]

    @np.errstate(over="ignore", invalid="ignore")
    def losses(self, trace: Trace) -> Array:
        """For each part and each point, the weighted sum of half the deviance."""
        problem, count = self.problem, len(trace.points)
        sums, step = np.zeros((len(self.parts), count)), max(_FEWEST_MODELS, _BLOCK_WEIGHTS // trace.coef(0).size)
        for first in range(0, count, step):
            coefs = np.array([trace.coef(at) for at in range(first, min(first + step, count))])
            for own, rows in zip(sums, self.parts, strict=True):
                own[first : first + step] = self._losses(coefs, rows)
        for own, rows in zip(sums, self.parts if problem.family.constant else (), strict=False):
            targets = problem.targets.take(rows)
            own += targets.total(problem.family.constant(targets.y))  # type: ignore[misc]
        return summed(problem.comm, sums)[0]

    def _losses(self, coefs: Array, rows: Buffer) -> Array:
        """A held-out mean beyond its range counts as if it were at the end, as in a prediction."""
        problem = self.problem
        losses = problem.X.losses(problem.loss, problem.targets, coefs, rows)
        for at in np.flatnonzero(np.isnan(losses)) if problem.family.confined else ():
            targets, margins = problem.targets.take(rows), problem.X.margins(coefs[at])[:, rows]
            margins = problem.family.in_range(margins if targets.offset is None else margins + targets.offset)
            values = problem.loss.terms(targets.y, margins)[0]
            losses[at] = targets.total(np.where(targets.weights > 0, values, 0.0))
        return losses


@np.errstate(over="ignore", invalid="ignore")
def mean_and_error(values: Array, weights: Array) -> tuple[Array, Array]:
    """Over the first axis, which is that of the folds. The standard error is glmnet's; of one fold it is 0."""
    values, weights = values[weights > 0], weights[weights > 0]
    mean = np.average(values, axis=0, weights=weights)
    return mean, np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights) / max(len(weights) - 1, 1))
