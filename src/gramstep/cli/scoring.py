"""A stored model applied to files, and measures of how well it does."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gramstep.cli.terminal import say
from gramstep.comm.single import Single
from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.core.errors import InputError
from gramstep.core.protocols import Communicator
from gramstep.data.dataset import read_dataset
from gramstep.data.encoding.arrays import as_numeric
from gramstep.data.encoding.classes import class_positions
from gramstep.data.request import Dataset, Request
from gramstep.data.schema import Schema
from gramstep.model.file import load
from gramstep.model.margins import products
from gramstep.model.model import Model, class_codes, log_probabilities
from gramstep.objective.families import Family
from gramstep.objective.links import LOG


def load_with_data(model_path: Path, paths: Sequence[str], request: Request) -> tuple[Model, Dataset]:
    """The model, and the files' rows encoded as in training."""
    model = load(model_path)
    asked, has_log_link = request.exposure, model.family.link is LOG
    if asked and not has_log_link:
        raise InputError(f"--exposure needs a model with a log link, which {model_path} is not")
    named = {"--weight": request.weight, "--exposure": asked, "--offset": request.offset}
    request = request.for_model(model.schema or Schema(), classes=model.classes is not None)
    data = read_dataset(paths, request, Single(), width=model.width)
    for (flag, column), found in zip(named.items(), (data.weight, data.exposure, data.shift), strict=True):
        if column and found is None:
            raise InputError(f"{flag} {column}: the data has no such column")
    _warn_of_other_roles(model, request)
    return model, data


def _warn_of_other_roles(model: Model, request: Request) -> None:
    """Where the rows lack an offset or weights that the fit had, or have one offset more."""
    schema = model.schema or Schema()
    if model.expects_offset and not (request.exposure or request.offset):
        remedy = "name its column with --offset"
        remedy += ", or with --exposure if it was an exposure" * (model.family.link is LOG)
        say(f"warning: the model was fitted with an offset, and these results have none; {remedy}")
    if schema.exposure or schema.offset or (model.had_offset and not model.expects_offset):
        for role in ("exposure", "offset"):
            if getattr(request, role) and not getattr(schema, role):
                say(f"warning: --{role} is added to the model's own offset, which is taken from the data already")
    if request.labelled and not request.weight and schema.formula and schema.formula.weighted:
        say("warning: the model was fitted with weights, and these results have none; name their column with --weight")


def read_held_out(path: str, request: Request, training: Dataset, comm: Communicator) -> Dataset:
    # These come from the schema, by name: a position would be one in the training file.
    by_name = replace(request, exposure=None, weight=None, offset=None, extra=())
    return read_dataset(
        path, by_name.for_model(training.schema, classes=request.classes), comm, width=training.X.shape[1]
    )


def margins_of(coef: Array, X: Any) -> Array:
    """Of coefficients that are not yet a model. The intercept is last."""
    return products(as_numeric(X), coef[:, :-1], 1) + coef[:, -1:]


def headline(family: Family, classifies: bool, y: Array, margins: Array, data: Dataset) -> tuple[str, float]:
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
    from sklearn.metrics import roc_auc_score

    present = np.unique(y if weight is None else y[weight > 0])
    if len(present) < 2:
        return None
    if scores.shape[1] == 1:
        return float(roc_auc_score(y, scores[:, 0], sample_weight=weight))
    return float(np.mean([roc_auc_score(y == one, scores[:, one], sample_weight=weight) for one in present]))
