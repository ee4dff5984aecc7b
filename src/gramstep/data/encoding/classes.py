"""Class labels: agreed over the ranks, turned into codes, matched to a model's classes, and weighted."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.buffers import on_host
from gramstep.core.collective import summed
from gramstep.core.errors import InputError, check_number, worded
from gramstep.core.protocols import Communicator
from gramstep.data.encoding.arrays import refuse
from gramstep.data.schema import BOOLEANS

_SHOWN_CHARACTERS = 200  # of a model's classes in a message, since there may be thousands


def own_classes(y: Array) -> Array:
    """The sorted labels among this rank's rows."""
    if y.dtype.kind not in "biuf":
        try:
            classes = np.unique(y)
        except TypeError:
            raise InputError("Unknown label type: y mixes text with numbers or missing values") from None
        if y.dtype.kind == "O" and not all(isinstance(label, str) for label in classes):
            raise InputError("Unknown label type: y holds objects that are not text; make them numbers or text")
        return classes
    if not len(y):
        return on_host(y)
    classes = np.unique([y.min(), y.max()])
    if not np.isfinite(classes).all():
        refuse(~np.isfinite(y), y, "y", "is not a label; drop the row or fill it in")
    if sum(np.count_nonzero(y == label) for label in classes) != len(y):  # two classes need no sort
        classes = on_host(np.unique(y))
    if y.dtype.kind == "f" and (classes != np.round(classes)).any():
        y = on_host(y)
        remedy = worded("use a regressor, such as GLMRegressor", "give --family gaussian, or another regression family")
        refuse(y != np.round(y), y, "Unknown label type: y", f"looks continuous, not a class; {remedy}")
    return classes


def agreed_classes(own: Array, comm: Communicator) -> Array:
    everyone = [classes for classes in comm.allgather(own) if len(classes)]
    if len({classes.dtype.kind in "biuf" for classes in everyone}) > 1:
        raise InputError("some ranks have numbers for labels and others have text")
    classes = np.unique(np.concatenate(everyone))
    if len(classes) < 2:
        raise InputError(f"y has only one class, {classes.tolist()[0]!r}; a classifier needs at least 2 classes")
    return classes


def codes_of(y: Array, classes: Array) -> Array:
    if not len(y):
        return np.empty(0)
    return (y == classes[1] if len(classes) == 2 else np.searchsorted(classes, y)).astype(np.float64)


def class_weights(
    setting: Any, classes: Array, codes: Array, weight: Array | None, comm: Communicator, whole: bool = True
) -> Array | None:
    """One for each class, or None if they are equal. If the data is `whole`, two classes must have some weight."""
    if setting is None and weight is None:
        return None
    (totals,) = summed(comm, np.bincount(codes.astype(np.intp), weight, len(classes)))
    if setting is None:
        factors = None
    elif isinstance(setting, Mapping):
        labels = classes.tolist()
        for label, factor in setting.items():
            check_number(f"class_weight[{label!r}]", factor, "[0, inf)")
            if label not in labels and not all(known in setting for known in labels):
                raise InputError(f"class_weight names {label!r}, which is not among the classes {labels}")
        factors = np.array([setting.get(label, 1.0) for label in labels], np.float64)
    elif isinstance(setting, str) and setting == "balanced":
        mean_total = totals.sum() / np.count_nonzero(totals)
        factors = np.divide(mean_total, totals, out=np.zeros_like(totals), where=totals > 0)
    else:
        raise InputError(f'class_weight={setting!r} must be None, "balanced" or a dict from class to weight')
    if whole and np.count_nonzero(totals if factors is None else totals * factors) < 2:
        raise InputError("the weights leave only one class; a classifier needs at least 2 classes with weight")
    return factors


def agree_on_labels(y: Array, comm: Communicator) -> Array:
    """One type on all ranks: whole numbers as integers, and TRUE, True and true as one class."""
    is_text = y.dtype.kind == "U"
    is_whole = not is_text and bool(np.all((y == np.rint(y)) & (np.abs(y) < 2**53)))
    words = np.unique(y).tolist() if is_text else []
    views = list(filter(None, comm.allgather((is_text, is_whole, words) if len(y) else None)))
    if len({is_text for is_text, _, _ in views}) > 1:
        raise InputError("the labels are numbers in one part of the data and text in another; give them one type")
    words = sorted({word for _, _, theirs in views for word in theirs})
    if not words:
        return y.astype(np.int64) if all(is_whole for _, is_whole, _ in views) else y.astype(np.float64)
    canonical = words
    if all(word.lower() in BOOLEANS for word in words):
        chosen = {BOOLEANS[word.lower()]: word for word in words}
        if chosen.get(0, "") > chosen.get(1, "~"):  # the greater label is the positive class
            chosen = {truth: word.lower() for truth, word in chosen.items()}
        canonical = [chosen[BOOLEANS[word.lower()]] for word in words]
    return np.array(canonical)[np.searchsorted(words, y.astype(str))]


def class_positions(y: Array, classes: Array) -> Array:
    """For each label, its position among a model's classes, whether it is written 1, 1.0 or true."""
    labels, codes = np.unique(y, return_inverse=True)
    exact = {label: at for at, label in enumerate(classes.tolist())}
    loose = {_normalised(label): at for label, at in exact.items()}
    positions = []
    for label in labels.tolist():
        position = exact.get(label, loose.get(_normalised(label)))
        if position is None:
            known = str(list(exact))[:_SHOWN_CHARACTERS]
            raise InputError(f"the label {label!r} is not one of the model's classes, {known}")
        positions.append(position)
    return np.array(positions, np.intp)[codes]


def labels_like(given: Sequence[Any], labels: Array) -> Array:
    """Sorted, and of the type that a reader gave these labels."""
    try:
        return np.unique(np.array(given, str if labels.dtype.kind == "U" else labels.dtype))
    except ValueError:
        raise InputError(f"the classes {list(given)} are not whole numbers, as the labels are; correct them") from None


def _normalised(label: str | float) -> str | float:
    try:
        return float(BOOLEANS.get(str(label).lower(), label))
    except ValueError:
        return label
