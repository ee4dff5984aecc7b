"""Measures of how well a model does."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from gramstep.cli.scored import Scored
from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.core.protocols import Communicator
from gramstep.data.dataset import read_dataset
from gramstep.data.encoding.arrays import as_numeric
from gramstep.data.encoding.classes import class_positions
from gramstep.data.request import Dataset, Request
from gramstep.model.margins import products
from gramstep.model.model import Model, class_codes, log_probabilities
from gramstep.objective.families import Family

_BLOCK_ROWS = 1 << 16  # ranked at a time, so that few arrays are as long as the data


def read_held_out(path: str, request: Request, training: Dataset, comm: Communicator) -> Dataset:
    by_name = replace(request.without_roles(), extra=())
    return read_dataset(
        path, by_name.for_model(training.schema, classes=request.classes), comm, width=training.X.shape[1]
    )


def margins_of(coef: Array, X: Any) -> Array:
    """Of coefficients that are not yet a model. The intercept is last."""
    return products(as_numeric(X), coef[:, :-1], 1) + coef[:, -1:]


def headline(family: Family, classifies: bool, y: Array, margins: Array, data: Dataset | Scored) -> tuple[str, float]:
    """The name and value of the family's own measure. For a classifier, y holds positions among its classes."""
    if not classifies:
        return "deviance", family.deviance(y, margins + (0 if data.offset is None else data.offset), data.weight)
    if family.logistic:
        return "log_loss", family.deviance(y, margins, data.weight) / 2
    return "accuracy", accuracy(y, margins, data.weight)


def actual_over_expected(model: Model, data: Dataset, comm: Communicator) -> float:
    """Of the weighted totals over all ranks' rows."""
    means, weight = (
        model.predictions(model.encoded_margins(data.X, data.offset)),
        1.0 if data.weight is None else data.weight,
    )
    actual, expected = summed(comm, np.sum(weight * data.y), np.sum(weight * means))
    return float(actual / expected)


def class_scorer(data: Dataset, classes: Any) -> Callable[[Array], dict[str, float | None]]:
    """From coefficients to their accuracy and AUC on these rows."""
    y = class_positions(data.y, classes)

    def scores(coef: Array) -> dict[str, float | None]:
        margins = margins_of(coef, data.X)
        ranked = margins.T if len(coef) == 1 else log_probabilities(margins)
        return {"accuracy": accuracy(y, margins, None), "auc": auc(y, ranked, None)}

    return scores


def accuracy(y: Array, margins: Array, weight: Array | None) -> float:
    return float(np.average(class_codes(margins) == y, weights=weight))


def auc(y: Array, scores: Array, weight: Array | None) -> float | None:
    """Of the last class for two, and otherwise the mean of each class against the rest. None if one is alone."""
    present = np.unique(y if weight is None else y[weight > 0])
    if len(present) < 2:
        return None

    def against_the_rest(own: Array, is_one: Array) -> float:
        ones, rest = (is_one, ~is_one) if weight is None else (weight * is_one, weight * ~is_one)
        return share_ranked_above(own, ones, rest)

    if scores.shape[1] == 1:
        return against_the_rest(scores[:, 0], y == 1)
    return float(np.mean([against_the_rest(scores[:, one], y == one) for one in present]))


def share_ranked_above(scores: Array, first: Array, second: Array) -> float:
    """How often a row drawn by the `first` weights outscores one drawn by the `second`. A tie counts half."""
    order = np.argsort(scores)
    ranked, pairs, below = scores[order], 0.0, 0.0
    for low, high in pairwise([*np.unique(np.searchsorted(ranked, ranked[::_BLOCK_ROWS])), len(ranked)]):
        ties = np.flatnonzero(np.append(True, ranked[low + 1 : high] != ranked[low : high - 1]))
        ones, others = (np.add.reduceat(each[order[low:high]], ties, dtype=np.float64) for each in (first, second))
        pairs, below = pairs + ones @ (below + np.cumsum(others) - others / 2), below + others.sum()
    return float(pairs / (first.sum() * below))
