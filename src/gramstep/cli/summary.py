"""`gramstep train --summary`, and the summary that it leaves in the model file."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gramstep.cli.families import ModelFlags
from gramstep.core.errors import InputError, check_choice

if TYPE_CHECKING:
    from gramstep.core.protocols import Communicator
    from gramstep.data.request import Dataset
    from gramstep.fitting.job import Job
    from gramstep.model.model import Model
    from gramstep.model.summary import Estimates


@dataclass(frozen=True)
class SummaryFlags:
    wanted: bool
    cov: str | None
    cluster: str | None
    weights_are: str | None

    def check(self, model: ModelFlags) -> None:
        """Before the fit, as far as can be told."""
        from gramstep.model.summary import COVARIANCES, WEIGHTS

        for flag, value in (("--cov", self.cov), ("--cluster", self.cluster), ("--weights-are", self.weights_are)):
            if value is not None and not self.wanted:
                raise InputError(f"{flag} needs --summary")
        check_choice("--cov", self._cov, COVARIANCES)
        check_choice("--weights-are", self.weights_are or WEIGHTS[0], WEIGHTS)
        if self._cov == "cluster" and not self.cluster:
            raise InputError("--cov cluster needs --cluster COL")
        if self._cov != "cluster" and self.cluster:
            raise InputError(f"--cluster is for --cov cluster, not --cov {self.cov}; leave one out")
        if self.wanted and model.family in ("svm", "hinge"):
            raise InputError(f"--summary needs a likelihood, which --family {model.family} lacks; use logistic")
        if self.wanted and model.l1_ratio and not model.is_unpenalised:
            raise InputError(
                "--summary cannot be combined with --l1-ratio: an L1 penalty chooses the columns, so its estimates "
                "have no standard errors"
            )

    @property
    def _cov(self) -> str:
        return self.cov or ("cluster" if self.cluster else "model")

    def run(self, model: "Model", rows: "Dataset", comm: "Communicator") -> "Estimates":
        import numpy as np

        from gramstep.core.collective import same_error_everywhere
        from gramstep.fitting.inference.summarise import SummaryOptions, summarise
        from gramstep.model.summary import WEIGHTS, refuse_softmax

        refuse_softmax(model, "a summary")
        labels = rows.extra[self.cluster] if self.cluster else None
        with same_error_everywhere(comm):
            if labels is not None and (np.isnan(labels) if labels.dtype.kind == "f" else labels == "").any():
                raise InputError(f"--cluster {self.cluster}: some cells are empty; fill them in, or remove the rows")
        options = SummaryOptions(self._cov, labels, self.weights_are or WEIGHTS[0])
        return summarise(fitted_job(model, rows, comm), model, options)


def fitted_job(model: "Model", rows: "Dataset", comm: "Communicator") -> "Job":
    """That of which the model is the optimum, if these rows were fitted."""
    from gramstep.estimators.inference import job_at_optimum
    from gramstep.estimators.kinds import KINDS

    estimator = KINDS[model.estimator](**model.parameters)
    return job_at_optimum(estimator, model, (rows.X, rows.y, rows.weight, rows.offset), comm)


def stored_estimates(model: "Model", path: Path) -> "Estimates | None":
    from gramstep.model.file import usable
    from gramstep.model.summary import Estimates, Summary

    if not model.summary:
        return None
    with usable(path):
        estimates = Estimates.from_stored(model.summary, model.width)
        Summary(estimates, model.schema)
    return estimates


def as_json(estimates: "Estimates", model: "Model") -> dict[str, Any]:
    """The attributes of `Summary`, but for the covariance."""
    from gramstep.model.summary import Summary, columns_of

    summary = Summary(estimates, model.schema)
    totals = "dispersion", "deviance", "null_deviance", "df_residual", "log_likelihood", "aic", "bic"
    return (
        {"cov": estimates.cov, "names": summary.names, **columns_of(summary)}
        | {name: getattr(summary, name) for name in totals}
        | {"terms": {name: test._asdict() for name, test in summary.terms.items()}}
    )
