"""The decorators by which estimators' methods take Dask collections. Dask is imported only once one is seen."""

import functools
import inspect
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])

_COLLECTIONS = (("dask.array", "Array"), ("dask.dataframe.dask_expr", "FrameBase"))  # frames, series and their scalars


def is_collection(value: Any) -> bool:
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for module, name in _COLLECTIONS)


def on_workers(method: Method) -> Method:
    """For a method that fits, and takes `comm`."""
    return _diverted(method, "fitting", "fit")


def lazily(method: Method) -> Method:
    """For a method that gives an answer for each row."""
    return _diverted(method, "predicting", "predict")


def from_margins(method: Method) -> Method:
    """For a method that needs only the margins of X."""
    return _diverted(method, "predicting", "score")


def _diverted(method: Method, module: str, name: str) -> Method:
    """The named function gets the method, the estimator and the arguments by name, if any is a collection."""

    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        if "dask" not in sys.modules or not any(map(is_collection, (*args, *kwargs.values()))):
            return method(self, *args, **kwargs)
        _, *arguments = inspect.signature(method).bind(self, *args, **kwargs).arguments.items()
        return getattr(import_module(f"{__name__}.{module}"), name)(wrapper, self, dict(arguments))

    return cast(Method, wrapper)
