"""What the estimators that choose their own penalty share."""

import inspect
import numbers
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gramstep.core.errors import InputError
from gramstep.estimators.base import LinearModel, origin
from gramstep.estimators.path import Path
from gramstep.model import file
from gramstep.model.model import Model


class TunedModel(LinearModel):
    path_: Path
    _tuning: tuple[str, ...] = ()
    """The names of the attributes that the search gave."""

    @property
    def partial_fit(self) -> Any:
        raise AttributeError(f"{type(self).__name__} has no partial_fit; stream with a model of the chosen penalty")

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
        self.path_, self._tuning = Path(model.tuning["path_"]), tuple(model.tuning)
        return self

    def _fitted(self, point: Model, tuning: dict[str, Any]) -> Self:
        name, parameters = origin(self)
        return self._holding(replace(point, estimator=name, parameters=parameters, tuning=tuning))

    def _write(self, path: Any) -> None:
        model, tuning = self._model(), {name: getattr(self, name) for name in self._tuning}
        parameters = {name: _storable(name, value) for name, value in model.parameters.items()}
        file.save(replace(model, parameters=parameters, tuning=tuning | {"path_": self.path_._models}), path)


def _storable(name: str, value: Any) -> Any:
    """A file holds no code, so a splitter, index pairs or a function are kept as a description."""
    if name == "cv" and not (value is None or isinstance(value, numbers.Integral | str)):
        return f"<{type(value).__name__}, which a model file does not keep>"
    if name == "scoring" and callable(value):
        return "<a function, which a model file does not keep>"
    is_grid = name in ("alphas", "Cs", "l1_ratio", "l1_ratios") and np.ndim(value)
    return np.asarray(value, float) if is_grid and not isinstance(value, list | tuple) else value
