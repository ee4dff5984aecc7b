"""scikit-learn's scorers on held-out rows."""

import inspect
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils import _safe_indexing

from gramstep.core.arrays import Array
from gramstep.core.buffers import on_host
from gramstep.core.collective import concatenated, summed
from gramstep.core.errors import InputError, suggestion
from gramstep.core.placement import in_row_order
from gramstep.core.protocols import Communicator
from gramstep.data.encoding.classes import codes_of
from gramstep.model.model import class_codes, probabilities

if TYPE_CHECKING:
    from gramstep.fitting.job import Job
    from gramstep.fitting.paths.search import Outcome

_BLOCK_ENTRIES = 1 << 21  # of X, that are copied at a time


def checked_scoring(scoring: Any) -> Any:
    """A scorer's name, or a function."""
    if scoring is None or (isinstance(scoring, str) and scoring == "warn"):
        return "accuracy"
    if not (callable(scoring) or (isinstance(scoring, str) and scoring in get_scorer_names())):
        hint = suggestion(scoring, get_scorer_names())
        raise InputError(f"scoring={scoring!r} is neither a function nor one of scikit-learn's scorers.{hint}")
    return scoring


class _FromMargins(ClassifierMixin, BaseEstimator):
    """A classifier whose X is the margins."""

    def __init__(self, classes: Array) -> None:
        self.classes = self.classes_ = classes

    def decision_function(self, X: Array) -> Array:
        return X[:, 0] if X.shape[1] == 1 else X

    def predict(self, X: Array) -> Array:
        return self.classes_[class_codes(X.T)]

    def predict_proba(self, X: Array) -> Array:
        return probabilities(X.T)


def score_of(scoring: Any, classes: Array, margins: Array, codes: Array, weight: Array | None) -> float:
    return called(get_scorer(scoring), _FromMargins(classes), margins.T, classes[codes.astype(np.intp)], weight)


class _FromPredictions(RegressorMixin, BaseEstimator):
    """A regressor whose X is the predictions."""

    def predict(self, X: Array) -> Array:
        return X


def regression_score(scoring: Any, predictions: Array, y: Array, weight: Array | None, comm: Communicator) -> float:
    """Collective. Both arrays have the shape (targets, rows)."""
    predictions, y = (as_columns(in_row_order(comm, own)) for own in (predictions, y))
    weight = None if weight is None else in_row_order(comm, weight)
    return comm.allgather(called(get_scorer(scoring), _FromPredictions(), predictions, y, weight))[0]


def as_columns(targets: Array) -> Array:
    return targets[0] if len(targets) == 1 else targets.T


def rows_of(X: Any, rows: Array) -> Any:
    """In the user's own type."""
    return _safe_indexing(X.tocsr() if sp.issparse(X) else X, rows)


def _for_folds(scoring: Any, classes: Array) -> Any:
    """A fold may lack a class, so its metric is told them all, as in scikit-learn. That has no public way to say so."""
    scorer = copy(get_scorer(scoring))
    if hasattr(scorer, "_score_func") and "labels" in (takes := inspect.signature(scorer._score_func).parameters):
        positive = {"pos_label": classes[-1]} if len(classes) == 2 and "pos_label" in takes else {}
        scorer._kwargs = {"labels": classes} | positive | scorer._kwargs
    return scorer


def takes_weights(scoring: Any) -> bool:
    """scikit-learn has no public way to ask for a scorer's metric."""
    scorer = get_scorer(scoring)
    return "sample_weight" in inspect.signature(getattr(scorer, "_score_func", scorer)).parameters


def called(scorer: Callable[..., float], estimator: Any, X: Any, y: Array, weight: Array | None) -> float:
    return float(scorer(estimator, X, y, **({} if weight is None else {"sample_weight": weight})))


def fold_scores(scoring: Any, job: "Job", X: Any, outcome: "Outcome", fold: int) -> Array:
    """Collective. At each penalty; greater is better. `X` is the user's own, which only a function needs."""
    shard, comm, path, rows = job.shard.host, job.comm, outcome.path, outcome.fold_rows[fold]
    (coefs, intercepts), weight = outcome.fold_coefs[fold], None if shard.weight is None else shard.weight[rows]
    scorer = _for_folds(scoring, classes := np.asarray(path.classes))
    if callable(scoring):
        from gramstep.estimators.public import estimator_of

        own, held = (
            replace(path, coefs=coefs, intercepts=intercepts),
            rows_of(X, rows),
        )
        models = (estimator_of(own.model(at)) for at in range(len(path.alphas)))
        return np.array([called(scorer, model, held, shard.y[rows], weight) for model in models])
    if scoring == "neg_log_loss":
        return -outcome.fold_deviances[fold] / 2
    codes, margins = codes_of(shard.y[rows], classes), _margins(job, coefs, intercepts, rows)
    if scoring == "accuracy":  # the default, for which scikit-learn's checks of the labels would outweigh the fits
        weight = np.ones(len(rows)) if weight is None else weight
        right, total = summed(comm, [(class_codes(each) == codes) @ weight for each in margins], weight.sum())
        return right / total
    codes, weight = concatenated(comm, codes), None if weight is None else concatenated(comm, weight)
    return np.array([score_of(scorer, classes, concatenated(comm, each), codes, weight) for each in margins])


def _margins(job: "Job", coefs: Any, intercepts: Array, rows: Array) -> Iterator[Array]:
    """Of these rows, at each penalty."""
    (X, offset), (count, outputs) = (job.shard.X, job.shard.host.offset), intercepts.shape
    models = max(1, min(_BLOCK_ENTRIES // coefs.shape[1], 4 * _BLOCK_ENTRIES // (outputs * job.shard.X.shape[0] + 1)))
    parts = np.array_split(rows, 1 + X.stored * len(rows) // (_BLOCK_ENTRIES * max(X.shape[0], 1)))
    for first in range(0, count, models):
        some = slice(first, first + models)
        weights = coefs[some].toarray() if sp.issparse(coefs) else coefs[some]
        block = np.column_stack([weights.reshape(-1, X.shape[1]), intercepts[some].ravel()])
        margins = np.hstack([on_host(X.select(part).margins(block)) for part in parts]).reshape(
            len(weights), outputs, len(rows)
        )
        yield from margins if offset is None else margins + offset[:, rows]
