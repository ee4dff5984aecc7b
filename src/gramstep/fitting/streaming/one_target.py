"""The start of a stream whose rows all have one class, or no claim. Their optimum is at infinity, with no curvature.

They are kept as their moments, and expanded at the null model once a chunk has brought other targets.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.fitting.objectives import TargetSets
from gramstep.fitting.streaming.expanding import expansion_of
from gramstep.fitting.streaming.state import Stream
from gramstep.objective.families import GAUSSIAN
from gramstep.objective.softmax import summed_hessian
from gramstep.objective.targets import Targets
from gramstep.problem.expansion import Expansion, shared_diagonal
from gramstep.problem.objective import Objective
from gramstep.problem.totals import Totals

_MANY = 20  # rows of another target in one chunk, after none in all the others, cannot be chance


def sole_target(sets: TargetSets, problems: list[Objective]) -> Any:
    """The label or the number that all rows have, if a free intercept would fit it only at infinity."""
    means = np.concatenate([problem.totals.mean for problem in problems])
    if not problems[0].free_intercept:
        return None
    if sets.classes is None:
        return float(means[0]) if means[0] in sets.family.unattained_targets and sets.family.end_targets else None
    shares = np.append(1 - means, means) if len(means) == 1 else means
    return sets.classes.tolist()[shares.argmax()] if np.count_nonzero(shares) == 1 else None


def moments_of(problem: Objective, target: Any, earlier: Stream | None, diagonal: bool) -> Stream:
    """They are the expansion of least squares with targets of -1."""
    targets, zeros = Targets(-problem.X.ones(), problem.targets.weight), np.zeros((1, problem.width + 1))
    squares = replace(problem, family=GAUSSIAN, targets=targets, totals=Totals.of(targets, GAUSSIAN, problem.comm))
    moments = problem.agreed(expansion_of(squares, zeros, diagonal))
    return Stream((earlier.expansions[0].in_form(diagonal).plus(moments) if earlier else moments,), 0.0, target)


def smoothed_null_models(problems: list[Objective], weight: float) -> Array:
    """The null model, as if there had also been one row that was undecided."""
    coefs = []
    for problem in problems:
        undecided = 1 / max(problem.loss.outputs, 2)
        coefs.append(_null_model(problem, problem.totals.mean + (undecided - problem.totals.mean) / (weight + 2))[0])
    return np.vstack(coefs)


def expansions_of(stream: Stream, problems: list[Objective], sets: TargetSets) -> Stream:
    """Collective. Of the moments, at the null model of those rows and these."""
    (moments,), target, expansions = stream.expansions, stream.sole_target, []
    code = target if sets.classes is None else sets.classes.tolist().index(target)
    for at, problem in enumerate(problems):
        y, totals = np.array([float(code == at if len(problems) > 1 else code)]), problem.totals
        own = y if problem.loss.outputs == 1 else 1.0 * (np.arange(problem.loss.outputs) == code)
        is_sorted = totals.effective_rows * np.abs(totals.mean - own).max() > _MANY  # and more such rows will follow
        share = min(1 / (1 + totals.weight / moments.weight), 0.5 if is_sorted else 1.0)
        mean = totals.mean + share * (own - totals.mean)
        if len(mean) > 1:  # a class that is yet to come gets half a row, or it would have no curvature
            mean = np.where(mean > 0, mean, (1 - share) / (2 * totals.effective_rows + 2))
        coef, margins = _null_model(problem, mean)
        loss, slope, curvature = problem.loss.terms(y, margins[:, None])
        coupling = np.abs(curvature) if len(curvature) == 1 else summed_hessian(curvature)
        if moments.is_diagonal:
            hessian = shared_diagonal(coupling.diagonal()) * moments.hessian
        else:
            hessian = np.einsum("kl,ij->kilj", coupling, moments.hessian[0, :, 0])
        value = float(loss[0] + (problem.family.constant(y)[0] if problem.family.constant else 0.0)) * moments.weight
        expansions.append(Expansion(coef, moments.centre, value, slope * moments.gradient, hessian, moments.weight))
    return problems[0].agreed(Stream(tuple(expansions)))


def _null_model(problem: Objective, mean: Array) -> tuple[Array, Array]:
    """For this mean target at the chunk's mean offset; and its margins."""
    coef, margins, offset = problem.null_model(), problem.family.margin_of(mean), problem.targets.offset
    shift = 0.0 if offset is None else summed(problem.comm, problem.targets.total(offset))[0] / problem.totals.weight
    coef[:, -1] = margins - shift
    return problem.agreed((coef, margins))
