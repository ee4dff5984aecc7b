"""A model's summary, from the rows that it was fitted to.

Cost: about three passes and one Gram matrix, with a second for robust errors. Ranks sum that matrix, and for clusters
exchange the labels and the scores of those that they share.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import refuse_differences, summed
from gramstep.core.errors import InputError, check_choice, check_number, option, warn
from gramstep.fitting.inference.clusters import Clusters
from gramstep.fitting.inference.covariance import Meat, covariance_of, meat_of_clusters, meat_of_rows
from gramstep.fitting.inference.information import Information
from gramstep.fitting.inference.likelihood import has_dispersion, saturated
from gramstep.fitting.job import Job
from gramstep.model.model import Model
from gramstep.model.summary import COVARIANCES, WEIGHTS, Estimates
from gramstep.model.summary_report import OFF_OPTIMUM
from gramstep.objective.families import GAUSSIAN
from gramstep.problem.objective import PERFECT_FIT

_LEAST_GAP, _GAP_SLACK = 1e-8, 10  # a fit's own gap, at least that, may understate the true one by this factor
_FAR = 0.5  # standard errors from the optimum, whatever the fit's tolerance was
_ROUNDING = 1e-15  # of the null deviance: a fit that leaves less is exact, and its likelihood has no bound
_FEW_CLUSTERS = 30  # with fewer, clustered errors are known to be too small

_UNCONVERGED = "The fit did not converge. If it warned of separation, those coefficients and errors mean nothing."
_CLASS_WEIGHTS = 'Class weights count as precisions, which they seldom are; cov="robust" does not assume it.'
_DOUBTFUL = "Some columns are nearly collinear, so their standard errors may have few correct digits."


@dataclass(frozen=True, eq=False)
class SummaryOptions:
    cov: str = "model"
    clusters: Any = None
    weights_are: str = "precisions"
    level: float = 0.95

    def __post_init__(self) -> None:
        check_choice("cov", self.cov, COVARIANCES)
        check_choice("weights_are", self.weights_are, WEIGHTS)
        check_number("level", self.level, "(0, 1)")
        if self.cov == "cluster" and self.clusters is None:
            raise InputError('cov="cluster" needs clusters=, with a label for each row')
        if self.cov != "cluster" and self.clusters is not None:
            raise InputError(f'clusters are for cov="cluster", but cov is "{self.cov}"')

    @property
    def from_scores(self) -> bool:
        return self.cov in ("robust", "cluster")


def summarise(job: Job, model: Model, options: SummaryOptions) -> Estimates:
    """Collective."""
    settings = {"cov": options.cov, "weights_are": options.weights_are, "level": repr(float(options.level))}
    refuse_differences(job.comm.allgather(settings))
    with job.running():
        information = Information.of(job, model, observed=options.from_scores)
        null_deviance = information.null_deviance()
        is_off_optimum = _is_off_optimum(job, model, information, null_deviance)
        estimates = _estimates(job, model, information.without_aliased(), options, null_deviance, is_off_optimum)
    if is_off_optimum:
        warn(OFF_OPTIMUM)
    return estimates


def _estimates(
    job: Job,
    model: Model,
    information: Information,
    options: SummaryOptions,
    null_deviance: float,
    is_off_optimum: bool,
) -> Estimates:
    problem, products, inverse = information.problem, information.products, information.inverse
    family, comm, weights = problem.family, problem.comm, information.targets.weights
    counts, precisions = _counts_and_precisions(weights, job.shard.host.weight, options.weights_are)
    rows, parameters = float(summed(comm, counts.sum())[0]), information.parameters()
    scaled = options.cov == "quasi" or has_dispersion(family)
    _check_freedom(rows, parameters, scaled or options.cov == "cluster", options.weights_are)
    dispersion = information.pearson() / (rows - parameters) if scaled else 1.0

    clusters = Clusters(options.clusters, weights > 0, comm) if options.cov == "cluster" else None
    meat, factor = _meat(information, options, counts, clusters), 1.0 if options.from_scores else dispersion
    if clusters:
        factor = clusters.count / (clusters.count - 1) * (rows - 1) / (rows - parameters)
    order = np.roll(np.arange(problem.width + 1), 1)[not problem.fit_intercept :]
    is_covered = np.ones(problem.width + 1, bool)
    for category in products.absorbed:
        is_covered[category.start : category.stop] = False
    matrix, variances = problem.agreed(covariance_of(products, inverse, meat, order[is_covered[order]]))

    deviance = information.deviance
    scale = deviance / rows if family is GAUSSIAN else dispersion if has_dispersion(family) else 1.0
    is_exact = has_dispersion(family) and not (scale and deviance > _ROUNDING * null_deviance)
    (best,) = summed(comm, np.inf if is_exact else saturated(family, information.targets.y, precisions, counts, scale))
    return Estimates(
        family=family.name,
        link=family.link.name,
        shape=family.power if family.name == "tweedie" else family.theta,
        cov=options.cov,
        weights_are=options.weights_are,
        level=float(options.level),
        has_intercept=problem.fit_intercept,
        coef=_coefficients(information, model, order, is_off_optimum),
        variances=factor * variances[order],
        covariance=factor * matrix,
        covered=np.flatnonzero(is_covered[order]),
        rows=rows,
        row_sums=(rows, problem.totals.weight, float(problem.totals.mean[0]), null_deviance * (family.theta is None)),
        parameters=parameters,
        clusters=clusters.count if clusters else None,
        has_ridge=bool(information.ridge.any()),
        dispersion=dispersion,
        is_scaled=scaled,
        deviance=deviance,
        null_deviance=null_deviance,
        log_likelihood=float(best - deviance / (2 * (scale or 1.0))),
        is_off_optimum=is_off_optimum,
        remarks=_remarks(job, model, information, options, clusters),
    )


def _counts_and_precisions(weights: Array, own: Array | None, weights_are: str) -> tuple[Array, Array]:
    """`weights` are the rows' `own`, times those of their classes."""
    counted = weights > 0
    if weights_are == "precisions" or own is None:
        return counted.astype(np.float64), weights
    return own * counted, np.divide(weights, own, out=np.zeros_like(weights), where=counted)


def _check_freedom(rows: float, parameters: float, needed: bool, weights_are: str) -> None:
    if weights_are == "counts" and rows < parameters:
        raise InputError(
            f"there are fewer counts than coefficients: the weights sum to {rows:g}, for {parameters:,.6g}. "
            f"If the weights are not numbers of rows, use {option('weights_are', 'precisions')}"
        )
    if needed and rows <= parameters:
        raise InputError(
            f"{parameters:,.6g} coefficients fit {rows:,.6g} rows exactly, which leaves no degrees of freedom to "
            "estimate their errors; use fewer columns, or a penalty"
        )


def _meat(information: Information, options: SummaryOptions, counts: Array, clusters: Clusters | None) -> Meat | None:
    products, inverse, slopes = information.products, information.inverse, information.slopes
    if clusters:
        return meat_of_clusters(products, inverse, slopes, clusters)
    if options.cov == "robust":
        return meat_of_rows(
            products, inverse, np.divide(slopes**2, counts, out=np.zeros_like(slopes), where=counts > 0)
        )
    return meat_of_rows(products, inverse, information.weights, information.gram) if information.ridge.any() else None


def _coefficients(information: Information, model: Model, order: Array, is_off_optimum: bool) -> Array:
    """The model's, unless some are aliased. Ill-conditioned least squares gets the digits that `tol` left open."""
    coef, inverse, problem = information.coef, information.inverse, information.problem
    if inverse.by_qr and problem.family is GAUSSIAN and not is_off_optimum:
        coef = coef + information.newton_step()
    elif inverse.kept[order].all():
        return model.stacked[0, order]
    return np.where(inverse.kept, problem.agreed(problem.raw(coef)), np.nan)[order]


def _is_off_optimum(job: Job, model: Model, information: Information, null_deviance: float) -> bool:
    """Whether a Newton step lowers the deviance by more than the fit had left to gain, or by enough to matter."""
    problem, result = information.problem, model.result
    deviance = max(information.deviance, PERFECT_FIT * null_deviance)
    exact = result is not None and result.plan.grid is None and job.options.precision is None
    left = _GAP_SLACK * max(result.gap or job.options.tol, _LEAST_GAP) * deviance if exact else np.inf
    matters = _FAR**2 * max(deviance / problem.design.rows, not has_dispersion(problem.family))
    return bool(-problem.inner(information.gradient, information.newton_step()) > min(left, matters) > 0)


def _remarks(
    job: Job, model: Model, information: Information, options: SummaryOptions, clusters: Clusters | None
) -> tuple[str, ...]:
    few = clusters and clusters.count < _FEW_CLUSTERS
    remarks = {
        _UNCONVERGED: model.result is not None and not model.result.converged,
        _CLASS_WEIGHTS: job.specification.class_weight is not None and not options.from_scores,
        _DOUBTFUL: information.inverse.doubtful,
        f"With fewer than {_FEW_CLUSTERS} clusters, these errors tend to be too small.": few,
    }
    return tuple(remark for remark, holds in remarks.items() if holds)
