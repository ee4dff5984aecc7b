"""What the regressors with scikit-learn's names share: each is a `GLMRegressor` under other parameters."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gramstep.core.collective import refuse_differences, same_error_everywhere
from gramstep.core.errors import InputError, check_flag
from gramstep.core.protocols import Communicator
from gramstep.data.encoding import arrays
from gramstep.data.encoding.frames import GivenRows
from gramstep.estimators.base import job_of, origin, with_origin
from gramstep.estimators.dask import on_workers
from gramstep.estimators.regressor import GLMRegressor
from gramstep.fitting.options import Options, Specification
from gramstep.model.model import Model

if TYPE_CHECKING:
    from gramstep.fitting.least_squares.regression import Regression

_WIDEST_GAP, _NARROWEST_GAP = 1e-8, 1e-14  # our own default, and the least that rounding always lets a solver show


class ScikitModel(GLMRegressor):
    """A parameter of `GLMRegressor` that a subclass does not take has its value here."""

    family, power, alpha, l1_ratio, link, theta = "gaussian", 0.0, 0.0, 0.0, None, None
    formula = reference = penalty_factor = bounds = hash_bits = None
    solver, precision, device, impute, warm_start, verbose = "auto", "auto", "cpu", False, False, 0
    tol, max_iter, n_jobs, random_state = 1e-4, None, None, 0

    def _options(self, solver_name: str | None) -> Options:
        """Their `tol` is about a gradient or a step, of which the gap is the square."""
        options = super()._options(solver_name)
        gap = float(np.clip(min(options.tol, 1.0) ** 2, _NARROWEST_GAP, _WIDEST_GAP))
        return replace(options, tol=gap, seed=0 if self.random_state is None else options.seed)


class LeastSquaresModel(ScikitModel):
    """With the Gaussian family, and any number of targets."""

    positive, copy_X = False, True

    def _squared_errors(self, **penalty: Any) -> Specification:
        for flag in ("positive", "copy_X"):
            check_flag(flag, getattr(self, flag))
        return replace(self._specifying("gaussian", False, **penalty), bounds=(0, None) if self.positive else None)

    def _solved(self, regression: "Regression") -> tuple[list[Model], dict[str, Any]]:
        """Collective. A model for each target, and any further attributes."""
        raise NotImplementedError

    def _of_targets(self, models: list[Model]) -> dict[str, Any]:
        """The attributes that have an entry for each target."""
        return {}

    @on_workers
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        comm: Any = None,
        checkpoint: Any = None,
    ) -> Self:
        """Fit a model to each column of y.

        Parameters
        ----------
        $rows_and_targets
        $sample_weight
        $least_squares_keywords

        Returns
        -------
        object
            This estimator, fitted.

        Raises
        ------
        ValueError
            On bad input or parameters. Rows in messages count from 0.

        Examples
        --------
        >>> import gramstep as gs
        >>> gs.LinearRegression().fit([[0], [1], [2]], [[1, 1], [3, 4], [5, 7]]).coef_.round(3)
        array([[2.],
               [3.]])
        """
        with self._running(comm) as (comm, observer):
            regression, had_columns = self._regression((X, y, sample_weight, offset), comm, checkpoint, observer)
            return self._holding_each(*self._solved(regression), had_columns)

    def _regression(
        self, rows: GivenRows, comm: Communicator, checkpoint: Any, observer: Any
    ) -> tuple["Regression", bool]:
        """Collective. And whether y was a matrix."""
        from gramstep.fitting.least_squares.regression import Regression

        X, y, weight, offset = rows
        with same_error_everywhere(comm):
            arrays.warn_of_other_order(X, y=y)
            if y is not None and (y := arrays.as_numbers(y, "y")).ndim not in (1, 2):
                raise InputError(f"y has shape {y.shape}; give a vector, or a column for each target")
            if had_columns := np.ndim(y) == 2:
                if not y.shape[1]:
                    raise InputError("y has no columns; give one for each target")
                if y.shape[1] > 1 and checkpoint is not None:
                    raise InputError("checkpoint= cannot be combined with several targets; fit one at a time")
        refuse_differences(comm.allgather({"the shape of a row of y": str(np.shape(y)[1:])}))
        job = job_of(self, (X, y[:, 0] if had_columns else y, weight, offset), comm, checkpoint)
        y = np.ascontiguousarray(y.T) if had_columns else job.shard.y[None]
        job = replace(job, remembers="a sample" if hasattr(self, "partial_fit") else "nothing")
        return Regression(job, y, arrays.per_output(job.shard.offset, len(y)), observer), had_columns

    def _holding_each(self, models: list[Model], attributes: dict[str, Any], had_columns: bool) -> Self:
        from gramstep.fitting.least_squares.regression import joined

        tuning = self._of_targets(models) | attributes | {"_y_had_columns": had_columns}
        return self._holding(with_origin(replace(joined(models), tuning=tuning), self))

    def _holding(self, model: Model) -> Self:
        return super()._holding(replace(model, tuning=self._of_targets([model]) | model.tuning))


def refuse_checkpoint(estimator: Any, checkpoint: Any) -> None:
    if checkpoint is not None:
        raise InputError(f"checkpoint= cannot be combined with {origin(estimator)[0]}; use GLMRegressor")


def absent(method: str, advice: str) -> Any:
    """In place of an inherited method, so that `hasattr` denies it."""

    def refuse(self: Any) -> None:
        raise AttributeError(f"{type(self).__name__} has no {method}; {advice}")

    return property(refuse)
