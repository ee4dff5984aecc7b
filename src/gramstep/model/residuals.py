"""How far each row's target is from its fitted mean."""

from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.errors import check_choice
from gramstep.data.encoding import arrays
from gramstep.data.encoding.classes import class_positions
from gramstep.model.model import Model

KINDS = "deviance", "pearson", "response"


def residuals(model: Model, X: Any, y: Any, weight: Any, offset: Any, kind: str) -> Array:
    """Of a regression, or of two classes, whose greater counts as 1."""
    check_choice("kind", kind, KINDS)
    family, (margins,) = model.family, model.margins(X, offset)
    y = arrays.as_vector(model.target(X, y, sample_weight=weight), len(margins), model.estimator)
    y = arrays.as_targets(y, family) if model.classes is None else class_positions(y, model.classes).astype(np.float64)
    weight, margins = arrays.as_weights(arrays.as_readable(weight), len(y)), family.in_range(margins)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        means = family.link.mean(margins)
        errors = y - means
        if kind == "response":
            return errors
        if kind == "pearson":
            squares = np.where(errors == 0, 0.0, errors**2 / family.variance(means))
        else:
            squares = 2 * (family.loss.terms(y, margins[None])[0] + (family.constant(y) if family.constant else 0.0))
        squares = squares if weight is None else np.where(weight > 0, weight * squares, 0.0)
    return np.copysign(np.sqrt(np.maximum(squares, 0.0)), errors)
