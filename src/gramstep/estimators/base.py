"""What the estimators share: parameters in, a `Model` out, and that model as their fitted attributes."""

import functools
import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from gramstep.comm import as_communicator
from gramstep.comm.counting import Counting
from gramstep.comm.launch import ending_job_on_failure
from gramstep.comm.lockstep import Lockstep
from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError, check_number, option
from gramstep.core.placement import placement_of
from gramstep.core.protocols import Communicator, Traffic
from gramstep.core.result import Result
from gramstep.core.system import thread_count
from gramstep.data.encoding.frames import GivenRows
from gramstep.data.formulas.parsing import parse
from gramstep.data.schema import Schema, feature_names
from gramstep.estimators import parameters
from gramstep.estimators.dask import on_workers
from gramstep.estimators.path import Path
from gramstep.estimators.verbose import reporting
from gramstep.fitting.options import Options, Specification
from gramstep.model import file
from gramstep.model.attributes import fitted_attributes, from_attributes
from gramstep.model.model import Model
from gramstep.model.path import ModelPath

if TYPE_CHECKING:
    from gramstep.fitting.job import Job
    from gramstep.fitting.paths.grid import Grid
    from gramstep.fitting.solve import Observer

Fitted = TypeVar("Fitted", Model, ModelPath)

_TERMS = ("formula", "reference", "penalty_factor", "bounds", "hash_bits", "impute")


class LinearModel(ABC):
    formula: str | None
    reference: Any
    penalty_factor: Any
    bounds: Any
    hash_bits: int | None
    impute: bool
    fit_intercept: bool
    solver: Any
    device: str
    warm_start: bool
    n_jobs: int | None
    verbose: int
    coef_: Array
    intercept_: Any
    result_: Result
    _schema: Schema | None = None
    _had_offset = False
    _stored_summary: Mapping[str, Any] = {}
    _stream: Mapping[str, Any] = {}
    _tuning: tuple[str, ...] = ()
    """The names of the fitted attributes that only some estimators have, such as those of a search."""

    def _set_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments untouched, as scikit-learn requires."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    @abstractmethod
    def _specification(self) -> Specification:
        """Of the parameters that are this estimator's own, once they are checked."""

    def _specifying(self, family: str, classifies: bool, **own: Any) -> Specification:
        """With the parameters that all the estimators share."""
        parameters.check_encoding(self.hash_bits, self.impute)
        shared = {name: getattr(self, name) for name in _TERMS}
        intercept = self.fit_intercept and (self.formula is None or parse(self.formula).intercept)
        check_number("intercept_scaling", scaling := getattr(self, "intercept_scaling", 1.0), "(0, inf)")
        own.setdefault("intercept_scaling", scaling if self.solver == "liblinear" else None)
        return Specification(family, classifies, fit_intercept=intercept, **shared, **own)

    def _options(self, solver_name: str | None) -> Options:
        return parameters.options_of(self, solver_name)

    def _fitted_specification(self) -> Specification:
        """With what the fit chose or estimated."""
        return replace(self._specification(), theta=getattr(self, "theta_", None))

    def _fitted_job(self, X: Any, y: Any, weight: Any, offset: Any, comm: Communicator) -> tuple[Model, "Job"]:
        """Collective. The fitted model, and the job of which it is the optimum if these are the rows of the fit."""
        with same_error_everywhere(comm):
            model, specification = self._model(), self._fitted_specification()
            y = model.target(X, y, sample_weight=weight, offset=offset)
            rows = model.encoded(X), y, weight, model.total_offset(X, offset)
        return model, replace(job_of(self, rows, comm, schema=model.schema), specification=specification)

    @property
    def coef_names_(self) -> Array:
        """Made at each use, since a wide model has millions."""
        model = self._model()
        return np.array(list(map(feature_names(model.schema), range(model.width))), object)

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
        """Fit the model.

        Row-major floats and sorted CSR are used in place; other layouts cost a copy. Inputs are never changed.

        Parameters
        ----------
        $rows
        $sample_weight
        $fit_keywords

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
        with self._running(comm) as (comm, observer):
            model = fit_model(self, (X, y, sample_weight, offset), comm, checkpoint, observer)
        return self._holding(model)

    @on_workers
    def path(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        alphas: Any = 100,
        min_ratio: float | str = "auto",
        offset: Any = None,
        comm: Any = None,
        checkpoint: Any = None,
    ) -> Path:
        """Fit the model at many strengths of its penalty, far sooner than one at a time.

        The estimator's own `alpha` or `C` is not used, and it is left as it was. `tol` holds at every point.

        Parameters
        ----------
        $rows
        $sample_weight
        alphas : int or array-like, default=100
            A count, or the strengths themselves; for a classifier, one is 1 / (C times the total weight). A count
            runs down from the least that leaves every penalised weight zero. A ridge starts as if `l1_ratio` were
            0.001.
        min_ratio : float or "auto", default="auto"
            If `alphas` is a count, the ratio of the weakest strength to the strongest. "auto" is 1e-4, or 1e-2 with
            more columns than rows.
        $fit_keywords

        Returns
        -------
        Path
            The models, from the strongest penalty to the weakest.

        Examples
        --------
        >>> import gramstep as gs
        >>> path = gs.GLMRegressor(l1_ratio=1).path([[0], [2]], [1, 5], alphas=3, min_ratio=0.25)
        >>> path.alphas.round(3), path.coefs.toarray().ravel().round(3)
        (array([2. , 1. , 0.5]), array([0. , 1. , 1.5]))
        """
        from gramstep.fitting.paths.grid import Grid
        from gramstep.fitting.paths.jobs import search

        with self._running(comm) as (comm, observer):
            with same_error_everywhere(comm):
                plain = self._untuned()
                grid = Grid.of(alphas, min_ratio, zero_allowed=plain._specification().intercept_scaling is None)
            job = job_of(plain, (X, y, sample_weight, offset), comm, checkpoint, grid=grid)
            (outcome,) = search(job, grid, [job.specification.l1_ratio], observer)
        return Path(with_origin(outcome.path, plain))

    def _untuned(self) -> "LinearModel":
        """The estimator that a point of a path is."""
        return self

    @contextmanager
    def _running(self, comm: Any) -> Iterator[tuple[Communicator, Any]]:
        comm = as_communicator(comm)
        with ending_job_on_failure(comm), reporting(bool(self.verbose) and not comm.rank) as observer:
            yield comm, observer or placement_of(comm).poll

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
        file.save(self._stored_model(), path)

    def export(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Write the fitted model for another program to use.

        Parameters
        ----------
        path : str or path
            The file. One that exists is replaced only once the new one is whole.
        format : {"onnx", "liblinear", "csv"}, default=None
            None goes by the suffix of `path`. "onnx" predicts from the raw columns, and needs the extra of that name.
            "csv" is a table of terms, levels, coefficients and relativities.

        Raises
        ------
        ValueError
            If the format cannot express the model. Nothing is written then.

        Examples
        --------
        >>> import pandas as pd
        >>> import gramstep as gs
        >>> gs.GLMRegressor("poisson").fit(pd.DataFrame({"zone": ["n", "s"]}), [2, 6]).export("rates.csv")
        >>> pd.read_csv("rates.csv")[["term", "level", "relativity"]].round(3)
                  term level  relativity
        0  (intercept)   NaN         2.0
        1         zone     n         1.0
        2         zone     s         3.0
        """
        from gramstep.model.export import export

        export(self._stored_model(), path, format)

    def _stored_model(self) -> Model:
        tuning = {name: getattr(self, name) for name in self._tuning}
        return replace(self._model(), tuning=tuning, summary=self._stored_summary, stream=self._stream)

    def _holding(self, model: Model) -> Self:
        for name in ("feature_names_in_", "theta_", *self._tuning):
            vars(self).pop(name, None)
        self._stored_summary, self._stream, self._tuning = model.summary, model.stream, tuple(model.tuning)
        vars(self).update(fitted_attributes(model), _schema=model.schema, _had_offset=model.had_offset)
        return self

    def _model(self) -> Model:
        """Made at each use, because users do assign to `coef_` and `intercept_`."""
        if not hasattr(self, "coef_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first")
        try:
            return from_attributes(*origin(self), vars(self), self._schema, self._had_offset)
        except KeyError as lacking:
            raise InputError(f"{type(self).__name__} has coef_ but no {lacking.args[0]}; assign that too") from None


def job_of(
    estimator: LinearModel,
    rows: GivenRows,
    comm: Communicator,
    checkpoint: Any = None,
    solver_name: str | None = None,
    schema: Schema | None = None,
    grid: "Grid | None" = None,
) -> "Job":
    """`solver_name` names the method of a `solver` that is an object.

    `schema` is that of an X which a reader has encoded already. A `grid` takes the place of the estimator's penalty.
    """
    from gramstep.backends.cpu.arithmetic import arithmetic_fingerprint
    from gramstep.fitting import devices, job, shard  # they import Numba, which a loaded model does without

    comm = Counting(devices.for_device(comm, estimator.device), Traffic())
    with same_error_everywhere(comm):
        specification, options = estimator._specification(), estimator._options(solver_name)
        checkpoint = parameters.checkpoint_of(estimator, checkpoint, solver_name, grid)
    if grid:
        specification = replace(specification, C=None, alpha=1.0 if grid.values is None else grid.values[0])
    kind = comm.size > 1 and arithmetic_fingerprint() + devices.card_fingerprint(estimator.device)
    seeds, kinds = zip(*comm.allgather((options.seed, kind)), strict=True)
    options = replace(options, seed=seeds[0], threads=thread_count(estimator.n_jobs, comm))
    settings = parameters.shared_settings(estimator, checkpoint, grid, comm.size)
    encoded = shard.encode_shard(rows, specification, options, settings, comm, schema)
    if not encoded.X.shape[1]:
        _check_null_model(specification, options, grid)
    comm = Lockstep(comm) if len(set(kinds)) > 1 else comm
    return job.Job(specification, options, encoded, comm, checkpoint)


def _check_null_model(specification: Specification, options: Options, grid: "Grid | None") -> None:
    """There are no columns, as under the formula "y ~ 1", or where each category has only its reference level."""
    if not specification.fit_intercept:
        raise InputError("the model has neither a term nor an intercept; add one")
    if grid:
        raise InputError("the model has only an intercept, so there is no penalty to choose; add a term")
    if options.solver not in ("auto", "newton") or options.precision:
        raise InputError(f"an intercept alone needs {option('solver', 'auto')} and {option('precision', 'auto')}")


def fit_model(
    estimator: LinearModel,
    rows: GivenRows,
    comm: Communicator,
    checkpoint: Any = None,
    observer: "Observer | None" = None,
    solver_name: str | None = None,
    schema: Schema | None = None,
) -> Model:
    from gramstep.fitting.fit import fit

    job = job_of(estimator, rows, comm, checkpoint, solver_name, schema)
    if hasattr(estimator, "partial_fit"):  # beside the reading of files, a pass over all rows costs nothing
        job = replace(job, remembers="a sample" if schema is None else "all rows")
    start = estimator._model() if estimator.warm_start and hasattr(estimator, "coef_") else None
    return with_origin(fit(job, start, observer), estimator)


def with_origin(fitted: Fitted, estimator: LinearModel) -> Fitted:
    """A model or a path, from which copies of this estimator can be made."""
    name, values = origin(estimator)
    return replace(fitted, estimator=name, parameters=values)


def origin(estimator: LinearModel) -> tuple[str, dict[str, Any]]:
    """The name and the parameters of our own class, of which the user's may be a subclass."""
    name, keys = _signature(type(estimator))
    return name, {key: getattr(estimator, key) for key in keys}


@functools.cache
def _signature(kind: Any) -> tuple[str, tuple[str, ...]]:
    ours = next(base for base in kind.__mro__ if base.__module__.startswith("gramstep."))
    return ours.__name__, tuple(inspect.signature(ours).parameters)
