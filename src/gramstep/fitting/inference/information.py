"""A fitted model on a job's rows: its deviance, its score, and the inverse of its information."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.buffers import on_host
from gramstep.core.collective import summed
from gramstep.core.errors import DivergenceError, InputError
from gramstep.data.schema import feature_names
from gramstep.fitting.inference.absorbed import categories_to_absorb
from gramstep.fitting.inference.inverse import Inverse, inverse_of, substituted
from gramstep.fitting.inference.products import Products
from gramstep.fitting.job import Job
from gramstep.fitting.objectives import objective_of, target_sets
from gramstep.model.model import Model
from gramstep.objective import losses
from gramstep.objective.targets import Targets
from gramstep.problem.design import Design
from gramstep.problem.objective import Objective

_CANONICAL = losses.gaussian, losses.logistic, losses.poisson  # their curvature does not depend on the target
_ON_EDGE = 1e-5  # of the margins' mean distance from an end of their range: a fit gets this near if it is held there
_UNMOVED = 1e-14  # of the deviance: margins that change by less change no printed digit
_NOT_NORMAL = "so its estimates are not normal about the truth, and have no standard errors"


@dataclass(frozen=True, eq=False)
class Information:
    """All is in the centred view and in sums, not means. Per-row values are this rank's, weighted, on the host.

    `gram` is the Gram matrix under `weights`, and `inverse` is of that plus the `ridge`.
    """

    products: Products
    targets: Targets
    observed: bool
    coef: Array
    deviance: float
    gradient: Array
    margins: Array
    slopes: Array
    weights: Array
    gram: Any
    ridge: Array
    inverse: Inverse

    @classmethod
    def of(cls, job: Job, model: Model, observed: bool) -> Self:
        """Collective. The information is that which is `observed` in these targets, or else its expectation."""
        absorbed, (problem, targets) = categories_to_absorb(job.shard.X), _objective(job, model)
        (coef,) = problem.from_raw(model.stacked)
        return cls._at(Products(problem, absorbed), targets, observed, coef)

    @classmethod
    def _at(cls, products: Products, targets: Targets, observed: bool, coef: Array) -> Self:
        problem, total = products.problem, products.problem.totals.weight
        if not (point := problem.evaluate(coef[None])).finite:
            raise DivergenceError(
                "the model's deviance on these rows is not finite: some mean is out of range. Use the rows, the "
                "weights and the offset that were fitted"
            )
        terms = problem.X.derivatives(problem.loss, problem.targets, point.margins)[1:]
        (margins,), (slopes,), (weights,) = map(on_host, (point.margins, *terms))
        _refuse_edge(problem, targets, margins)
        if problem.loss.function not in _CANONICAL:  # curvature is linear in the target, whose mean is known
            y = targets.y if observed else problem.family.link.mean(margins)
            weights = np.where(targets.weights > 0, targets.weights * problem.loss.terms(y, margins[None])[2][0], 0.0)
        gram, ridge, gradient = products.gram(weights), total * problem.penalty.l2, total * point.gradient[0]
        deviance = max(2 * total * (point.objective - problem.agreed(problem.penalty.value(point.coef))), 0.0)
        inverse = inverse_of(products, weights, gram, ridge)
        return cls(
            products, targets, observed, coef, deviance, gradient, margins, slopes, weights, gram, ridge, inverse
        )

    def without_aliased(self) -> Self:
        """Collective. At the optimum of the kept columns. The fit may have drawn on the rounding in the others."""
        if not self.coef[~self.inverse.kept].any():
            return self
        own = replace(self, coef=substituted(self.products, self.weights, self.inverse, self.coef))
        (moved,) = summed(self.problem.comm, np.abs(self.weights) @ self.products.margins(own.coef - self.coef) ** 2)
        for steps in (0, 1, 1) if moved > _UNMOVED * self.deviance else ():
            own = self._at(self.products, self.targets, self.observed, own.coef + steps * own.newton_step())
        return own

    @property
    def problem(self) -> Objective:
        return self.products.problem

    @np.errstate(over="ignore", invalid="ignore")
    def null_deviance(self) -> float:
        """Collective. Of the best intercept beside the offset, even if the model has none."""
        problem, targets = self.problem, self.problem.targets
        offset = np.zeros_like(targets.y)[None] if targets.offset is None else targets.offset
        margins = offset + problem.totals.null_intercept.item()
        (loss,) = summed(problem.comm, problem.X.derivatives(problem.loss, targets, margins)[0])
        return float(np.maximum(2 * (loss + problem.totals.weight * problem.totals.constant), 0.0))

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def pearson(self) -> float:
        """Collective. Pearson's chi-squared statistic."""
        family, targets = self.problem.family, self.targets
        if family.loss.function is losses.gaussian:
            return self.deviance
        means = family.link.mean(self.margins)
        squares = (targets.y - means) ** 2
        terms = np.where((squares > 0) & (targets.weights > 0), squares / family.variance(means), 0.0)
        return float(summed(self.problem.comm, targets.total(terms))[0])

    def parameters(self) -> float:
        """Collective. The rank; under a ridge, the trace of the hat matrix."""
        shrunk = self.problem.agreed(float(self.ridge @ self.inverse.diagonal())) if self.ridge.any() else 0
        return int(np.count_nonzero(self.inverse.kept)) - shrunk

    def newton_step(self) -> Array:
        """Collective. From the coefficients to the optimum of these rows."""
        return self.problem.agreed(-self.inverse.solve(self.gradient[:, None])[:, 0])


def _objective(job: Job, model: Model) -> tuple[Objective, Targets]:
    """And its targets in host memory."""
    if job.shard.X.shape[1] != model.width:
        raise InputError(f"X has {job.shard.X.shape[1]} features, but {model.estimator} is expecting {model.width}")
    sets = target_sets(job.specification, job.shard, job.comm)
    if sets.classes is not None and not np.array_equal(sets.classes, np.asarray(model.classes)):
        raise InputError(f"y does not have the model's classes, {np.asarray(model.classes).tolist()}")
    (targets,), design = sets.each, Design.of(job.shard.X, job.comm)
    problem = objective_of(job.specification, design, model.family, targets, model.schema)
    if problem.penalty.has_l1:
        raise InputError(
            f"an L1 penalty (l1_ratio > 0) chooses the model's columns, {_NOT_NORMAL}. Use a ridge (l1_ratio=0), or "
            "fit the chosen columns to other rows with no penalty"
        )
    if len(held := np.flatnonzero(problem.penalty.on_bound(model.stacked[0]))):
        others = f" and {len(held) - 1:,} more coefficient(s)" * (len(held) > 1)
        raise InputError(
            f"active bounds hold the model at {feature_names(model.schema)(int(held[0]))!r}{others}, {_NOT_NORMAL}. "
            "Take the summary of the model without bounds"
        )
    return problem.centred(), targets.map(on_host)


def _refuse_edge(problem: Objective, targets: Targets, margins: Array) -> None:
    for target, end in problem.family.end_targets.items():
        if np.isfinite(end):
            distances = np.where(targets.weights > 0, np.abs(margins - end), np.nan)
            typical = summed(problem.comm, np.nansum(distances * targets.weights))[0] / problem.totals.weight
            if summed(problem.comm, ((distances <= _ON_EDGE * typical) & (targets.y == target)).any())[0]:
                raise InputError(
                    f"the model's optimum is on the edge of the {problem.family.link.name} link's range, with a mean "
                    f"of {target:g}, {_NOT_NORMAL}. Use the family's usual link"
                )
