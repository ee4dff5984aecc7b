"""Predictions as lazy Dask arrays, a chunk for each partition of X, and scores from lazy margins."""

import copy
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, warn
from gramstep.estimators.dask import is_collection
from gramstep.estimators.dask.partitions import (
    Partition,
    Piece,
    check_shapes,
    computed,
    cut,
    delayed_partitions,
    has_rows,
    in_memory,
    is_frame,
    joined,
    joined_pieces,
    lengths_of,
    spans_of,
)
from gramstep.estimators.dask.recording import Heard, recording_warnings


def predict(method: Callable[..., Any], estimator: Any, arguments: dict[str, Any]) -> Any:
    check_shapes(arguments)
    X, offset = arguments["X"], arguments.get("offset")
    if not is_collection(X):
        return method(estimator, **computed(arguments))
    if not has_rows(offset):
        return _mapped(_Predictor.of(method, estimator, X, computed({"offset": offset})["offset"]), X)
    predictor, partitions = _Predictor.of(method, estimator, X, 0.0), delayed_partitions(X)
    lengths = _lengths(X, partitions)
    if is_collection(offset):
        theirs = delayed_partitions(offset)
        offsets = cut("offset", theirs, _lengths(offset, theirs), spans_of(lengths))
    else:
        whole = in_memory(offset)
        parts = map(joined_pieces, cut("offset", [[whole]], [len(whole)], spans_of(lengths)))
        offsets = [[([dask.delayed(part, traverse=False)], 0, len(part))] for part in parts]
    return _stacked(predictor, partitions, lengths, offsets)


def score(method: Callable[..., Any], estimator: Any, arguments: dict[str, Any]) -> Any:
    """The margins stand in for X, under a model whose coefficients are the identity."""
    check_shapes(arguments)
    X, model = arguments["X"], estimator._model()
    if not is_collection(X) or callable(getattr(estimator, "scoring", None)):
        return method(estimator, **computed(arguments))
    margins = _mapped(_Predictor.of(_margins, estimator, X, 0.0), X, as_frame=True)
    exposure = model.schema and model.schema.exposure
    exposures = X[[exposure]] if is_frame(X) and exposure in X.columns else None
    arguments = computed(arguments | {"X": margins, "exposures": exposures})
    arguments["offset"] = model._offset(arguments.pop("exposures"), arguments.get("offset"))
    identity = copy.copy(estimator)
    vars(identity).update(coef_=np.eye(len(model.coef)), intercept_=0.0, _schema=None, _had_offset=False)
    return method(identity, **arguments | {"X": np.asarray(arguments["X"])})


def _margins(estimator: Any, X: Any, offset: Any) -> Array:
    return estimator._model().margins(X, offset).T


@dataclass(frozen=True, eq=False)
class _Predictor:
    """`empty` is the answer for no rows, which has the type and the columns of any other."""

    method: Callable[..., Array]
    estimator: Any
    offset: Any
    empty: Array
    issued: Heard

    @classmethod
    def of(cls, method: Callable[..., Array], estimator: Any, X: Any, offset: Any) -> "_Predictor":
        """Wrong columns are raised or warned of at once. Later changes to the estimator do not count."""
        model, frozen = estimator._model(), copy.copy(estimator)
        vars(frozen).update(dict.fromkeys([*getattr(estimator, "_tuning", ()), "result_", "cv"]), n_iter_=0, n_jobs=1)
        vars(frozen).update(coef_=model.coef.copy(), intercept_=model.intercept)
        no_rows = X._meta if is_frame(X) else np.empty((0, model.width if np.isnan(X.shape[1]) else X.shape[1]))
        with recording_warnings() as heard:
            empty = method(frozen, no_rows, offset=offset)
        for message, category in heard:
            warn(message, category)
        return cls(method, frozen, offset, empty, heard)


def _predicted(blocks: Partition, predictor: _Predictor, number: int, offsets: list[Piece] | None = None) -> Array:
    X, offset = joined([blocks]), predictor.offset if offsets is None else joined_pieces(offsets)
    if not X.shape[0]:
        return predictor.empty
    try:
        with recording_warnings() as heard:
            answer = predictor.method(predictor.estimator, X, offset=offset)
    except InputError as error:
        raise InputError(f"partition {number}: {error}") from None
    issue = getattr(sys.modules.get("distributed"), "warn", warnings.warn)  # from a worker, Dask's reaches the client
    for message, category in heard:
        if (message, category) not in predictor.issued:
            issue(f"partition {number}: {message}", category)
    return answer


def _of_frame(frame: Any, predictor: _Predictor, wrap: Callable[[Array], Any], partition_info: Any = None) -> Any:
    return wrap(_predicted([frame], predictor, partition_info["number"]))


def _mapped(predictor: _Predictor, X: Any, as_frame: bool = False) -> Any:
    """Dask optimises a frame together with other frames alone, so `as_frame` keeps one that."""
    if not is_frame(X):
        return _stacked(predictor, delayed_partitions(X), X.chunks[0], [None] * X.numblocks[0])
    wrap = type(X._meta) if as_frame else np.asarray
    shared = dask.delayed(predictor, traverse=False)
    return X.map_partitions(_of_frame, shared, wrap, meta=wrap(predictor.empty), enforce_metadata=False)


def _stacked(predictor: _Predictor, partitions: list[Partition], lengths: Any, offsets: list[Any]) -> Any:
    shared, empty = dask.delayed(predictor, traverse=False), predictor.empty
    return da.concatenate(
        [
            da.from_delayed(dask.delayed(_predicted)(blocks, shared, at, own), (rows, *empty.shape[1:]), meta=empty)
            for at, (blocks, rows, own) in enumerate(zip(partitions, lengths, offsets, strict=True))
        ]
    )


def _lengths(collection: Any, partitions: list[Partition]) -> list[int]:
    if not is_frame(collection) and not np.isnan(collection.shape[0]):
        return list(collection.chunks[0])
    return [rows for (rows,) in dask.compute(*(dask.delayed(lengths_of)(blocks[:1]) for blocks in partitions))]
