"""Predictions as lazy Dask arrays, a chunk for each partition of X, and scores from lazy margins."""

import copy
import sys
import uuid
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, warn
from gramstep.data.formulas.expressions import columns_of
from gramstep.data.schema import Schema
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
from gramstep.estimators.dask.recording import Recorded, recording_warnings


def predict(method: Callable[..., Any], estimator: Any, arguments: dict[str, Any]) -> Any:
    check_shapes(arguments)
    X, offset = arguments["X"], arguments.get("offset")
    if not is_collection(X):
        return method(estimator, **computed(arguments))
    if not has_rows(offset):
        return _stacked(_Predictor.of(method, estimator, X, computed({"offset": offset})["offset"]), X)
    predictor, lengths = _Predictor.of(method, estimator, X, 0.0), _lengths(X)
    if is_collection(offset):
        offsets = cut("offset", delayed_partitions(offset), _lengths(offset), spans_of(lengths))
    else:
        whole = in_memory(offset)
        parts = map(joined_pieces, cut("offset", [[whole]], [len(whole)], spans_of(lengths)))
        offsets = [[([dask.delayed(part, traverse=False)], 0, len(part))] for part in parts]
    return _stacked(predictor, X, lengths, offsets)


def score(method: Callable[..., Any], estimator: Any, arguments: dict[str, Any]) -> Any:
    """The margins stand in for X, under a model whose coefficients are the identity."""
    check_shapes(arguments)
    X, model = arguments["X"], estimator._model()
    if not is_collection(X) or callable(getattr(estimator, "scoring", None)):
        return method(estimator, **computed(arguments))
    margins = (_as_frame if is_frame(X) else _stacked)(_Predictor.of(_margins, estimator, X, 0.0), X)
    beside = [name for name in _beside_features(model.schema) if name in X.columns] if is_frame(X) else []
    arguments = computed(arguments | {"X": margins, "beside": X[beside] if beside else None})
    beside = arguments.pop("beside")
    arguments["offset"] = model.total_offset(beside, arguments.get("offset"))
    arguments["y"] = model.target(beside, arguments.get("y"))
    identity = copy.copy(estimator)
    vars(identity).update(coef_=np.eye(len(model.coef)), intercept_=0.0, _schema=None, _had_offset=False)
    return method(identity, **arguments | {"X": np.asarray(arguments["X"])})


def _margins(estimator: Any, X: Any, offset: Any) -> Array:
    """Without the formula's offsets."""
    model = estimator._model()
    return model.encoded_margins(model.encoded(X), offset).T


def _beside_features(schema: Schema | None) -> tuple[str, ...]:
    """The columns from which a model may take its offset and its target."""
    if schema is None:
        return ()
    trees = [("column", name) for name in (schema.exposure, schema.offset) if name]
    return columns_of(
        *trees, *filter(None, (*schema.formula.offsets, schema.formula.response) if schema.formula else ())
    )


@dataclass(frozen=True, eq=False)
class _Predictor:
    """`empty` is the answer for no rows, which has the type and the columns of any other."""

    method: Callable[..., Array]
    estimator: Any
    offset: Any
    empty: Array
    issued: Recorded

    @classmethod
    def of(cls, method: Callable[..., Array], estimator: Any, X: Any, offset: Any) -> "_Predictor":
        """Wrong columns are raised or warned of at once. Later changes to the estimator do not count."""
        model, frozen = estimator._model(), copy.copy(estimator)
        vars(frozen).update(dict.fromkeys([*getattr(estimator, "_tuning", ()), "result_", "cv"]), n_iter_=0, n_jobs=1)
        vars(frozen).update(coef_=model.coef.reshape(np.shape(estimator.coef_)).copy(), intercept_=model.intercept)
        no_rows = X._meta if is_frame(X) else np.empty((0, model.width if np.isnan(X.shape[1]) else X.shape[1]))
        with recording_warnings() as recorded:
            empty = method(frozen, no_rows, offset=offset)
        for message, category in recorded:
            warn(message, category)
        return cls(method, frozen, offset, empty, recorded)


def _predicted(blocks: Partition, predictor: _Predictor, number: int, offsets: list[Piece] | None = None) -> Array:
    X, offset = joined([blocks]), predictor.offset if offsets is None else joined_pieces(offsets)
    if not X.shape[0]:
        return predictor.empty
    try:
        with recording_warnings() as recorded:
            answer = predictor.method(predictor.estimator, X, offset=offset)
    except InputError as error:
        raise InputError(f"partition {number}: {error}") from None
    issue = getattr(sys.modules.get("distributed"), "warn", warnings.warn)  # from a worker, Dask's reaches the client
    for message, category in recorded:
        if (message, category) not in predictor.issued:
            issue(f"partition {number}: {message}", category)
    return answer


def _stacked(
    predictor: _Predictor, X: Any, lengths: Sequence[float] = (), offsets: Sequence[list[Piece]] = ()
) -> da.Array:
    """Not by `concatenate`, which drops empty chunks: a frame takes a column only with a chunk for each partition."""
    shared, name = dask.delayed(predictor, traverse=False), f"predict-{uuid.uuid4().hex}"
    parts = [
        dask.delayed(_predicted)(blocks, shared, at, offsets[at] if offsets else None)
        for at, blocks in enumerate(delayed_partitions(X))
    ]
    lengths, columns = lengths or ([np.nan] * len(parts) if is_frame(X) else X.chunks[0]), predictor.empty.shape[1:]
    layer = {(name, at, *[0] * len(columns)): part.key for at, part in enumerate(parts)}
    graph = HighLevelGraph.from_collections(name, layer, dependencies=parts)
    return da.Array(graph, name, (tuple(lengths), *((count,) for count in columns)), meta=predictor.empty)


def _as_frame(predictor: _Predictor, X: Any) -> Any:
    """Dask optimises a frame together with other frames alone, and only then do their rows share any shuffle."""
    shared, meta = dask.delayed(predictor, traverse=False), type(X._meta)(predictor.empty)
    return X.map_partitions(_predicted_frame, shared, meta=meta, enforce_metadata=False)


def _predicted_frame(frame: Any, predictor: _Predictor, partition_info: Any = None) -> Any:
    return type(frame)(_predicted([frame], predictor, partition_info["number"]))


def _lengths(collection: Any) -> list[int]:
    if not is_frame(collection) and not np.isnan(collection.shape[0]):
        return list(collection.chunks[0])
    counts = (dask.delayed(lengths_of)(blocks[:1]) for blocks in delayed_partitions(collection))
    return [rows for (rows,) in dask.compute(*counts)]
