"""scikit-learn's scorers on the held-out rows of a logistic model's folds."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils import _safe_indexing

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.core.errors import InputError, suggestion
from gramstep.data.encoding.classes import codes_of
from gramstep.model.model import class_codes, probabilities

if TYPE_CHECKING:
    from gramstep.fitting.fit import Job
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
    """A classifier whose X is the margins, and whose labels are the classes' codes."""

    def __init__(self, outputs: int) -> None:
        self.outputs, self.classes_ = outputs, np.arange(max(outputs, 2))

    def decision_function(self, X: Array) -> Array:
        return X[:, 0] if self.outputs == 1 else X

    def predict(self, X: Array) -> Array:
        return class_codes(X.T)

    def predict_proba(self, X: Array) -> Array:
        return probabilities(X.T)


def score_of(name: str, margins: Array, codes: Array, weight: Array | None) -> float:
    return called(get_scorer(name), _FromMargins(len(margins)), margins.T, codes.astype(np.intp), weight)


def called(scorer: Callable[..., float], estimator: Any, X: Any, y: Array, weight: Array | None) -> float:
    return float(scorer(estimator, X, y, **({} if weight is None else {"sample_weight": weight})))


def fold_scores(scoring: Any, job: "Job", X: Any, outcome: "Outcome", fold: int) -> Array:
    """Collective. At each penalty; greater is better. `X` is the user's own, which only a function needs."""
    shard, comm, path, rows = job.shard, job.comm, outcome.path, outcome.fold_rows[fold]
    (coefs, intercepts), weight = outcome.fold_coefs[fold], None if shard.weight is None else shard.weight[rows]
    if callable(scoring):
        from gramstep.estimators.public import estimator_of

        own, held = (
            replace(path, coefs=coefs, intercepts=intercepts),
            _safe_indexing(X.tocsr() if sp.issparse(X) else X, rows),
        )
        models = (estimator_of(own.model(at)) for at in range(len(path.alphas)))
        return np.array([called(scoring, model, held, shard.y[rows], weight) for model in models])
    if scoring == "neg_log_loss":
        return -outcome.fold_deviances[fold] / 2
    codes, margins = codes_of(shard.y[rows], np.asarray(path.classes)), _margins(job, coefs, intercepts, rows)
    if scoring == "accuracy":  # the default, for which scikit-learn's checks of the labels would outweigh the fits
        weight = np.ones(len(rows)) if weight is None else weight
        right, total = summed(comm, [(class_codes(each) == codes) @ weight for each in margins], weight.sum())
        return right / total

    def gathered(own: Any) -> Any:
        return own if own is None or comm.size == 1 else np.concatenate(comm.allgather(own), axis=-1)

    codes, weight = gathered(codes), gathered(weight)
    return np.array([score_of(scoring, gathered(each), codes, weight) for each in margins])


def _margins(job: "Job", coefs: Any, intercepts: Array, rows: Array) -> Iterator[Array]:
    """Of these rows, at each penalty."""
    (X, offset), (count, outputs) = (job.shard.X, job.shard.offset), intercepts.shape
    models = max(1, min(_BLOCK_ENTRIES // coefs.shape[1], 4 * _BLOCK_ENTRIES // (outputs * job.shard.X.shape[0] + 1)))
    parts = np.array_split(rows, 1 + X.stored * len(rows) // (_BLOCK_ENTRIES * max(X.shape[0], 1)))
    for first in range(0, count, models):
        some = slice(first, first + models)
        weights = coefs[some].toarray() if sp.issparse(coefs) else coefs[some]
        block = np.column_stack([weights.reshape(-1, X.shape[1]), intercepts[some].ravel()])
        margins = np.hstack([X.select(part).margins(block) for part in parts]).reshape(len(weights), outputs, len(rows))
        yield from margins if offset is None else margins + offset[:, rows]
