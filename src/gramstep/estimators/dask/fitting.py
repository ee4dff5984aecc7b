"""A fit of Dask collections: on the current client's workers, or else in this process."""

import sys
from collections.abc import Callable
from typing import Any

from gramstep.core.errors import InputError
from gramstep.estimators.dask import is_collection
from gramstep.estimators.dask.partitions import check_shapes, computed


def fit(method: Callable[..., Any], estimator: Any, arguments: dict[str, Any]) -> Any:
    check_shapes(arguments)
    if arguments.get("comm") is not None or not is_collection(arguments["X"]) or (client := _client()) is None:
        return method(estimator, **computed(arguments))
    if client.asynchronous:
        raise InputError("a fit cannot wait on an asynchronous Dask client; use Client(asynchronous=False)")

    import distributed

    from gramstep.estimators.dask.cluster import fit_on

    try:
        distributed.get_worker()
    except ValueError:
        pass
    else:  # the caller is a task, and a rank may need its thread
        with distributed.worker_client():
            return fit_on(client, method, estimator, arguments)
    return fit_on(client, method, estimator, arguments)


def _client() -> Any:
    try:
        return sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return None
