"""What the three estimators share: parameters in, a `Model` out, and that model as their fitted attributes."""

import functools
import inspect
import os
import sys
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from gramstep.comm import as_communicator
from gramstep.comm.counting import Counting
from gramstep.comm.launch import ending_job_on_failure
from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere
from gramstep.core.protocols import Communicator, Traffic
from gramstep.core.result import Result
from gramstep.core.system import thread_count
from gramstep.data.schema import Schema
from gramstep.estimators import parameters
from gramstep.fitting.options import Specification
from gramstep.model import file
from gramstep.model.attributes import fitted_attributes, from_attributes
from gramstep.model.model import Model

if TYPE_CHECKING:
    from gramstep.fitting.solve import Observer


class LinearModel(ABC):
    fit_intercept: bool
    device: str
    warm_start: bool
    n_jobs: int | None
    verbose: int
    coef_: Array
    intercept_: Any
    result_: Result
    _schema: Schema | None = None
    _had_offset = False

    def _set_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments untouched, as scikit-learn requires."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    @abstractmethod
    def _specification(self) -> Specification:
        """Of the parameters that are this estimator's own, once they are checked."""

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, comm: Any = None, checkpoint: Any = None
    ) -> Self:
        """Fit the model.

        Row-major floats and sorted CSR are used in place; other layouts cost a copy. Inputs are never changed.

        Parameters
        ----------
        X : array-like, sparse matrix, tensor or frame of shape (n_samples, n_features)
            The rows. In a pandas, Polars or Arrow frame, text and categories become a feature for each level.
        y : array-like of shape (n_samples,)
            The labels of a classifier, or the targets of a regressor.
        $sample_weight
        offset : float or array-like of shape (n_samples,) or (n_samples, n_classes), default=None
            Added to each row's margin, such as the logarithm of an exposure. Under softmax it has a column for each
            class. The model then expects an offset when it predicts or is scored.
        comm : mpi4py communicator or torch process group, default=None
            The ranks that fit together. Each passes its own rows and gets the whole model.
        checkpoint : str or path, default=None
            A folder, which all ranks can see, in which to keep the fit's state. The same fit resumes from it. A folder
            that another fit is using is refused, and so is one that holds a fit of other data or settings.

        Returns
        -------
        object
            This estimator, fitted.

        Raises
        ------
        ValueError
            On bad input or parameters, or if the solver diverges. Rows in messages count from 0.

        Examples
        --------
        Claims per year, from policies that ran for different times:

        >>> import numpy as np
        >>> import gramstep as gs
        >>> X, claims, years = [[0], [0], [1], [1]], [1, 3, 6, 18], [1, 3, 1, 3]
        >>> model = gs.GLMRegressor("poisson").fit(X, claims, offset=np.log(years))
        >>> model.predict([[0], [1]], offset=0).round(3)
        array([1., 6.])
        """
        comm = as_communicator(comm)
        with ending_job_on_failure(comm):
            model = fit_model(
                self,
                (X, y, sample_weight, offset),
                comm,
                checkpoint,
                _print_step if self.verbose and not comm.rank else None,
            )
        return self._holding(model)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a safetensors file.

        `gramstep.load` and the commands open it. It holds the coefficients, the parameters, the encoding of a frame's
        columns and `result_`.

        Parameters
        ----------
        path : str or path
            The file. One that exists is replaced only once the new one is whole.

        Examples
        --------
        >>> import gramstep as gs
        >>> gs.GLMRegressor().fit([[0], [1], [2]], [1, 3, 5]).save("line.safetensors")
        >>> gs.load("line.safetensors").predict([[3]]).round(3)
        array([7.])
        """
        file.save(self._model(), path)

    def _holding(self, model: Model) -> Self:
        vars(self).pop("feature_names_in_", None)
        vars(self).update(fitted_attributes(model), _schema=model.schema, _had_offset=model.had_offset)
        return self

    def _model(self) -> Model:
        """Made at each use, because users do assign to `coef_` and `intercept_`."""
        if not hasattr(self, "coef_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first")
        return from_attributes(*_origin(self), vars(self), self._schema, self._had_offset)


def fit_model(
    estimator: LinearModel,
    rows: tuple[Any, Any, Any, Any],
    comm: Communicator,
    checkpoint: Any = None,
    observer: "Observer | None" = None,
    solver_name: str | None = None,
    schema: Schema | None = None,
) -> Model:
    """`rows` are X, y, the weights and the offset. `solver_name` names the method of a `solver` that is an object.

    `schema` is that of an X which a reader has encoded already.
    """
    from gramstep.fitting import devices, fit, shard  # they import Numba, which a loaded model does without

    comm = Counting(devices.for_device(comm, estimator.device), Traffic())
    with same_error_everywhere(comm):
        specification, options = estimator._specification(), parameters.options_of(estimator, solver_name)
        checkpoint = parameters.checkpoint_of(estimator, checkpoint, solver_name)
    options = replace(options, seed=comm.allgather(options.seed)[0], threads=thread_count(estimator.n_jobs, comm))
    encoded = shard.encode_shard(rows, specification, options, parameters.shared_settings(estimator, checkpoint), comm)
    encoded = replace(encoded, schema=schema or encoded.schema)
    start = estimator._model() if estimator.warm_start and hasattr(estimator, "coef_") else None
    model, (name, values) = (
        fit.fit(specification, options, encoded, comm, start, observer, checkpoint),
        _origin(estimator),
    )
    return replace(model, estimator=name, parameters=values)


def _origin(estimator: LinearModel) -> tuple[str, dict[str, Any]]:
    """The name and the parameters of our own class, of which the user's may be a subclass."""
    name, keys = _signature(type(estimator))
    return name, {key: getattr(estimator, key) for key in keys}


@functools.cache
def _signature(kind: Any) -> tuple[str, tuple[str, ...]]:
    ours = next(base for base in kind.__mro__ if base.__module__.startswith("gramstep."))
    return ours.__name__, tuple(inspect.signature(ours).parameters)


def _print_step(record: dict[str, Any], *_: object) -> None:
    print("  ".join(f"{key} {value:.6g}" for key, value in record.items() if value), file=sys.stderr)
