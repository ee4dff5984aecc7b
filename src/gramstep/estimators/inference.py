"""The methods of the estimators that have a likelihood."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere
from gramstep.core.protocols import Communicator
from gramstep.data.encoding.frames import GivenRows
from gramstep.estimators.base import LinearModel, job_of
from gramstep.estimators.dask import from_margins, on_workers
from gramstep.model.model import Model
from gramstep.model.residuals import residuals
from gramstep.model.summary import Summary, refuse_softmax

if TYPE_CHECKING:
    from gramstep.fitting.job import Job


class LikelihoodModel(LinearModel):
    @on_workers
    def summary(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        cov: str = "model",
        clusters: Any = None,
        weights_are: str = "precisions",
        level: float = 0.95,
        comm: Any = None,
    ) -> Summary:
        """Compute standard errors, tests and likelihoods, from the rows that were fitted.

        The numbers are those of statsmodels' GLM. Of aliased columns the later one gets NaN, as in R. A ridge gets the
        sandwich. Other rows than those fitted draw a warning.

        Parameters
        ----------
        $rows
        $sample_weight
        offset : float or array-like of shape (n_samples,), default=None
            As in `fit`.
        cov : {"model", "quasi", "robust", "cluster"}, default="model"
            "model" trusts the family's variance, and "quasi" scales it by Pearson's dispersion. "robust" (HC0) takes
            only the rows to be independent, and "cluster" only the clusters.
        clusters : array-like of shape (n_samples,), default=None
            For "cluster": each row's label, a number or text. A cluster may span ranks.
        weights_are : {"precisions", "counts"}, default="precisions"
            Whether a weight divides its row's variance, or says how many such rows there are.
        level : float, default=0.95
            The confidence of the intervals.
        comm : mpi4py communicator or torch process group, default=None
            The ranks that hold the rows. Each passes its own and gets the whole summary.

        Returns
        -------
        Summary
            It prints as a table.

        Raises
        ------
        ValueError
            On bad input; under softmax, an L1 penalty or an active bound; or if there are too many columns.

        Examples
        --------
        >>> import numpy as np
        >>> import gramstep as gs
        >>> X, claims, years = [[0], [0], [1], [1]], [2, 1, 4, 8], np.array([1, 2, 0.5, 1.5])
        >>> model = gs.GLMRegressor("poisson").fit(X, claims, offset=np.log(years))
        >>> model.summary(X, claims, offset=np.log(years)).std_error.round(3)
        array([0.577, 0.645])
        """
        from gramstep.fitting.inference.summarise import SummaryOptions, summarise

        with self._running(comm) as (comm, _):
            with same_error_everywhere(comm):
                options = SummaryOptions(cov, clusters, weights_are, level)
                refuse_softmax(self._model(), "a summary")
            model, job = self._fitted_job(X, y, sample_weight, offset, comm)
            return Summary(summarise(job, model, options), model.schema)

    @from_margins
    def residuals(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None, kind: str = "deviance"
    ) -> Array:
        """Compute how far each row's target is from its fitted mean.

        Parameters
        ----------
        $X
        $y
        $sample_weight
        $offset
        kind : {"deviance", "pearson", "response"}, default="deviance"
            "response" is the target less the mean. The others have its sign, and their squares, which the weights
            multiply, add up to the deviance or to Pearson's statistic.

        Returns
        -------
        ndarray of shape (n_samples,)
            Of two classes, the greater counts as 1.

        Examples
        --------
        >>> import gramstep as gs
        >>> X, y = [[0], [0], [1], [1]], [2, 6, 6, 12]
        >>> gs.GLMRegressor("poisson").fit(X, y).residuals(X, y, kind="pearson").round(3)
        array([-1.,  1., -1.,  1.])
        """
        refuse_softmax(model := self._model(), "a residual")
        return residuals(model, X, y, sample_weight, offset, kind)


def job_at_optimum(estimator: LinearModel, model: Model, rows: GivenRows, comm: Communicator) -> "Job":
    """`_fitted_job`, for a model that this estimator made and for rows that a reader has encoded."""
    job = job_of(estimator._holding(model), rows, comm, schema=model.schema)
    return replace(job, specification=estimator._fitted_specification())
