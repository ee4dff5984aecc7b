"""What the estimators that choose their own penalty share."""

import inspect
import numbers
from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, check_count, check_number
from gramstep.core.protocols import Communicator
from gramstep.data.encoding.frames import GivenRows
from gramstep.estimators.base import LinearModel, origin, with_origin
from gramstep.estimators.dask import on_workers
from gramstep.estimators.path import Path
from gramstep.fitting.paths.grid import checked_values
from gramstep.fitting.paths.splits import FOLDS
from gramstep.model.model import Model


class TunedModel(LinearModel):
    path_: Path

    @on_workers
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        offset: Any = None,
        comm: Any = None,
        checkpoint: Any = None,
    ) -> Self:
        """Choose the penalty by cross-validation, and fit it to all the rows.

        Splitters and index pairs count the rows of all ranks, in rank order. `RidgeCV` also takes y and `offset` with
        a column for each of several targets, and refuses `checkpoint`.

        Parameters
        ----------
        $rows
        $sample_weight
        groups : array-like of shape (n_samples,), default=None
            Rows of one group, such as a customer, stay in one fold. A splitter gets them as they are. `RidgeCV`,
            `LassoCV` and `ElasticNetCV` need a splitter that takes them, such as GroupKFold.
        $fit_keywords

        Returns
        -------
        object
            This estimator, fitted.

        Raises
        ------
        ValueError
            On bad input or parameters, or a fold that cannot be fitted. Rows and folds in messages count from 0.

        Examples
        --------
        >>> import numpy as np
        >>> import gramstep as gs
        >>> rng = np.random.default_rng(0)
        >>> X, customer = rng.normal(size=(60, 5)), np.arange(60) // 3
        >>> model = gs.GLMRegressorCV(alphas=[100, 0.1, 1e-4]).fit(X, X[:, 0] + rng.normal(size=60), groups=customer)
        >>> model.alpha_
        0.1
        """
        with self._running(comm) as (comm, observer):
            return self._search((X, y, sample_weight, offset), groups, comm, checkpoint, observer)

    @abstractmethod
    def _search(self, rows: GivenRows, groups: Any, comm: Communicator, checkpoint: Any, observer: Any) -> Self:
        """Collective. This estimator, fitted."""

    @property
    def partial_fit(self) -> Any:
        raise AttributeError(
            f"{type(self).__name__} has no partial_fit; fit the plain estimator, such as GLMRegressor or "
            "LogisticRegression, to the same rows with the chosen alpha_ or C_, and update that"
        )

    def _as(self, kind: Any, **own: Any) -> Any:
        """An estimator of that kind, with the parameters that it shares with this one."""
        shared = {name: value for name, value in origin(self)[1].items() if name in inspect.signature(kind).parameters}
        return kind(**shared | own)

    def _only(self, l1_ratios: Any) -> float:
        if len(l1_ratios) > 1:
            raise InputError(f"a path has one L1 ratio, and this estimator has {len(l1_ratios)}; use path_ after fit")
        return float(l1_ratios[0])

    def _holding(self, model: Model) -> Self:
        super()._holding(model)
        if "path_" in model.tuning:
            self.path_ = Path(model.tuning["path_"])
        return self

    def _fitted(self, point: Model, tuning: dict[str, Any]) -> Self:
        return self._holding(with_origin(replace(point, tuning=tuning), self))

    def _stored_model(self) -> Model:
        model = super()._stored_model()
        parameters = {name: _storable(name, value) for name, value in model.parameters.items()}
        tuning = {name: value._models if name == "path_" else value for name, value in model.tuning.items()}
        return replace(model, parameters=parameters, tuning=tuning)


def checked_ratios(l1_ratio: Any) -> Array:
    if np.ndim(l1_ratio):
        return checked_values("l1_ratio", l1_ratio, "[0, 1]")
    check_number("l1_ratio", l1_ratio, "[0, 1]")
    return np.array([l1_ratio], float)


def unshuffled(cv: Any, groups: Any) -> Any:
    """A count of folds means what it does to scikit-learn's regressors."""
    from sklearn.model_selection import KFold

    if not (cv is None or isinstance(cv, numbers.Integral)):
        return cv
    if groups is not None:
        raise InputError("groups cannot be combined with a count of unshuffled folds; give cv=GroupKFold()")
    check_count("cv", count := FOLDS if cv is None else cv, least=2)
    return KFold(count)


def _storable(name: str, value: Any) -> Any:
    """A file holds no code, so a splitter, index pairs or a function are kept as a description."""
    if name == "cv" and not (value is None or isinstance(value, numbers.Integral | str)):
        return f"<{type(value).__name__}, which a model file does not keep>"
    if name == "scoring" and callable(value):
        return "<a function, which a model file does not keep>"
    is_grid = name in ("alphas", "Cs", "l1_ratio", "l1_ratios") and np.ndim(value)
    return np.asarray(value, float) if is_grid and not isinstance(value, list | tuple) else value
