"""The coordinates that SGD works in, and its step size there."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gramstep.backends.protocols import StepRule
from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.core.errors import DivergenceError
from gramstep.core.precision import Precision
from gramstep.objective.links import CLOGLOG, LOG, PROBIT
from gramstep.problem.objective import Objective

_SHRINK_POWERS = 2, 24  # of two: the fewest and the most steps between applications of the ridge
_CURVATURE_GROWTH = 4  # from the null model on, for a loss whose curvature has no bound
_POWER_STEPS = 8  # the top eigenvalue is needed only to within a fifth or so


@dataclass(frozen=True, eq=False)
class Tuning:
    """SGD sees the columns (x - centre) * scale, and the constant `scale[-1]` for the intercept."""

    scale: Array
    rate: float
    adaptive: bool
    """The rate decays and backs off. Otherwise this is the textbook method, whose weights decay at every step."""
    shrink_every: int | None
    """Steps between applications of whatever ridge that decay leaves."""

    def rule(self, problem: Objective, columns: Array, batch: int, precision: Precision) -> StepRule:
        penalty, scale = problem.penalty.take(columns), self.scale[np.append(columns, -1)]
        ridge, constant = penalty.l2 * scale**2, float(scale[-1]) * problem.fit_intercept
        l1 = penalty.l1 * scale if problem.penalty.has_l1 else None
        decays = (0.0, 0.0) if self.adaptive else (float(problem.penalty.l2[:-1].min()), float(ridge[-1]))
        ridge -= np.repeat(decays, [len(columns), 1])
        return StepRule(problem.loss, precision, batch, constant, *decays, ridge, l1)


def textbook(problem: Objective, rate: float, intercept_scaling: float) -> Tuning:
    return Tuning(
        np.append(np.ones(problem.width), intercept_scaling),
        rate,
        False,
        1 if np.ptp(problem.penalty.l2[:-1]) else None,
    )


def tuner(problem: Objective, sample: Array) -> Callable[[int], Tuning]:
    """Scale each column to a curvature near 1, and take the largest step that is safely stable for a team's batch.

    `sample` picks this rank's part of a few rows of the whole.
    """
    design, totals, targets, curvature = problem.design, problem.totals, problem.targets, _curvature(problem)
    weights = targets.weights / totals.weight
    moments = design.kept("moments", lambda: problem.X.moments(weights, problem.centre), weights, problem.centre)
    fourths, unevenness = summed(problem.comm, moments[2], design.rows * weights @ weights)
    if not np.isfinite(fourths).all():
        raise DivergenceError("the variance of a column overflows; rescale the largest columns")
    # For a normal column this is the variance. It is larger for a rare one, whose few rows must not dwarf the rest.
    spread = np.append(np.sqrt(fourths / 3), 1.0)
    spread[:-1] *= problem.varying(spread[None])[0, :-1]
    diagonal = spread + problem.penalty.l2 / curvature
    scale = np.divide(1.0, np.sqrt(diagonal), out=np.zeros_like(diagonal), where=diagonal > 0)

    top, row = _spectrum(problem, sample, scale)
    # Putting off the ridge biases a column by about rate * steps * (its curvature) * (its share of ridge).
    fitted = spread * scale**2
    bias = curvature * max(float((fitted * (1 - fitted)).max()), 1e-12)

    def for_batch(batch: int) -> Tuning:
        rate = 1 / (curvature * ((1 - 1 / batch) * top + float(unevenness) * row / batch))
        return Tuning(scale, rate, True, 1 << problem.agreed(int(np.clip(np.log2(1 / (rate * bias)), *_SHRINK_POWERS))))

    return for_batch


def _curvature(problem: Objective) -> float:
    """What a row's curvature may well reach on the way from the null model to the optimum."""
    typical = problem.typical_curvature
    if problem.family.logistic:
        return float(np.sqrt(typical / 4)) * (2 if problem.loss.outputs > 1 else 1)
    return typical * (
        _CURVATURE_GROWTH if problem.family.link in (LOG, PROBIT, CLOGLOG) or not problem.loss.smooth else 1
    )


def _spectrum(problem: Objective, sample: Array, scale: Array) -> tuple[float, float]:
    """Of the scaled rows: the top eigenvalue of their second moment, and a squared length that favours the long."""
    X = problem.X.select(sample, centre=problem.centre, scale=scale[:-1], dtype=np.dtype(np.float64))
    constant = scale[-1] * problem.fit_intercept
    lengths = X.squared_norms() + constant**2
    count, total, squares = map(float, summed(problem.comm, len(lengths), lengths.sum(), lengths @ lengths))
    if not total:
        return 1.0, 1.0
    vector, top = np.random.default_rng(0).normal(0.5, 1, (1, problem.width + 1)), 0.0
    for _ in range(_POWER_STEPS):
        vector /= np.linalg.norm(vector) or 1.0
        vector[:, -1] *= constant
        (vector,) = summed(problem.comm, X.transposed(X.margins(vector)) / count)
        vector[:, -1] *= constant
        top = float(np.linalg.norm(vector))
    return problem.agreed(top), squares / total
