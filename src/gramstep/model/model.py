"""All that a fit leaves: the encoding of the columns, the coefficients, the family and the classes."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy import special

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, warn
from gramstep.core.result import Result
from gramstep.core.system import thread_count
from gramstep.data.encoding import arrays, frames
from gramstep.data.encoding.records import as_frame, as_records
from gramstep.data.schema import Schema
from gramstep.model.margins import NO_EXPOSURE, Row, as_row, as_rows, products, row_products
from gramstep.model.records import record_margins
from gramstep.objective.families import Family
from gramstep.objective.targets import Targets

_SIGNS = np.array([-1.0, 1.0])
_NO_OFFSET = (
    "the model was fitted with an offset, and is used here without one. Pass offset=, or offset=0 if none is meant. "
    "scikit-learn's searches and cross-validation pass it to fit alone: under a log link, fit y / exposure with the "
    "exposure as sample_weight instead"
)


@dataclass(frozen=True, eq=False)
class Model:
    """`coef` has shape (outputs, columns). `estimator` and `parameters` say what made it, and how to make it again."""

    family: Family
    coef: Array
    intercept: Array
    classes: Array | None
    schema: Schema | None
    had_offset: bool
    result: Result
    steps: int
    estimator: str = "Model"
    parameters: dict[str, Any] = field(default_factory=dict)
    tuning: dict[str, Any] = field(default_factory=dict)
    """What a search for the penalty found, as further fitted attributes."""
    summary: Mapping[str, Any] = field(default_factory=dict)
    """What `train --summary` found, for `show` to print again."""
    stream: Mapping[str, Any] = field(default_factory=dict)
    """What `partial_fit` needs of the training rows."""

    @property
    def width(self) -> int:
        return self.coef.shape[1]

    @property
    def stacked(self) -> Array:
        """A copy of the coefficients with the intercept last, as the solvers have them."""
        return np.column_stack([self.coef, self.intercept])

    @property
    def feature_names(self) -> list[str]:
        """Of the table's columns, before they are encoded. Empty for a matrix."""
        return [column.name for column in self.schema.columns] if self.schema else []

    @property
    def expects_offset(self) -> bool:
        """One that it was given in training, beside any in its formula."""
        if self.schema and self.schema.formula and self.schema.formula.offsets:
            return bool(self.schema.formula.more_offset or self.schema.exposure or self.schema.offset)
        return self.had_offset

    @property
    def had_weights(self) -> bool:
        """As far as it is known: only a formula and `gramstep train` record it."""
        return bool(self.schema and (self.schema.weight or (self.schema.formula and self.schema.formula.weighted)))

    def margins(self, X: Any, offset: Any = None) -> Array:
        """Shape (outputs, rows), of a frame, of records, or of rows that are encoded already."""
        if (records := as_records(X, self.schema)) is not None:
            if (margins := record_margins(self, records, offset)) is not None:
                return margins
            X = as_frame(records, self.schema)
        if offset is not None:
            arrays.warn_of_other_order(X, offset=offset)
        return self.encoded_margins(self.encoded(X), self.total_offset(X, offset))

    def encoded(self, X: Any) -> Any:
        if self.schema is None:
            return X
        if getattr(X, "ndim", None) == 1 and hasattr(X, "iloc") and self.schema.columns:
            raise InputError("X is a Series; give one row as X.to_dict(), or one column as X.to_frame()")
        encoded = frames.apply_columns(X := as_frame(X, self.schema), self.schema, self._threads(X))
        if encoded is X and self.schema.columns:
            self._check_unnamed(X, self.schema)
        return encoded

    def _check_unnamed(self, X: Any, schema: Schema) -> None:
        """An array holds the encoded columns. One as wide as the raw frame more likely holds that frame's values."""
        message = f"X does not have valid feature names, but {self.estimator} was fitted with feature names"
        category = next((column.name for column in schema.columns if not column.is_number), None)
        if category is not None and np.shape(X)[1:] == (len(schema.columns),):
            remedy = "give X as a frame, or a dict for each row"
            if len(schema.columns) != self.width:
                raise InputError(f"{category!r} is a category, which an array cannot hold; {remedy}")
            message += f". Its columns are taken as those of coef_names_, so {category!r} is not encoded; {remedy}"
        warn(message)

    def target(self, X: Any, y: Any, **beside: Any) -> Any:
        """`y` if it is given, or else the left side of the formula. What is `beside` it must be in X's order too."""
        arrays.warn_of_other_order(X, y=y, **beside)
        return frames.target_in(as_frame(X, self.schema) if y is None else X, y, self.schema, self.classes is not None)

    def check_width(self, X: Any) -> None:
        if X.shape[1] != self.width:
            expected = f"{self.estimator} is expecting {self.width} features as input"
            hint = f"; read_libsvm takes n_features={self.width}" * sp.issparse(X)
            raise InputError(f"X has {X.shape[1]} features, but {expected}{hint}")

    def encoded_margins(self, X: Any, offset: Any = None, *, among_many: bool = False) -> Array:
        """`among_many` sums a lone row as it does any other, so that no last digit depends on where a chunk ends."""
        self.check_width(X := as_rows(X))
        if X.shape[0] == 1 and not among_many and (row := as_row(X, self.schema)) is not None:
            margins = np.array([own := self.row_margins(row)]).T
            is_finite = math.isfinite(sum(own))
        else:
            margins = products(X, self.coef, self._threads(X))
            margins += self.intercept[:, None]
            is_finite = bool(np.isfinite(margins).all())
        if not is_finite:
            arrays.refuse_non_finite(arrays.as_numeric(X))
        if offset is None or (isinstance(offset, int | float) and math.isfinite(offset)):
            return margins + offset if offset else margins
        shift = arrays.per_output(arrays.as_offset(offset, X.shape[0]), len(margins))
        return margins if shift is None else margins + shift

    def row_margins(self, row: Row) -> list[float]:
        return list(map(operator.add, row_products(row, self.coef), self.intercept.tolist()))

    def _threads(self, X: Any) -> int:
        """Counting the cores takes longer than one row does."""
        return 1 if getattr(X, "shape", ())[:1] == (1,) else thread_count(self.parameters.get("n_jobs"))

    def total_offset(self, X: Any, offset: Any) -> Any:
        """What is given, plus the formula's. Given none, a model from `gramstep train` looks for its own columns."""
        if self.schema is None and (offset is not None or not self.had_offset):
            return offset
        X, formula = as_frame(X, self.schema), self.schema and self.schema.formula
        if offset is None:
            offset = self._offset_in(X)
        elif formula and formula.offsets and not self.expects_offset and np.any(arrays.as_readable(offset)):
            warn("offset= is added to the offset() of the formula, which is taken from X already; leave it out")
        return frames.with_offsets(X, offset, self.schema)

    def _offset_in(self, X: Any) -> Array | None:
        shift, exposure = frames.offset_in(X, self.schema), frames.exposure_of(X, self.schema)
        if exposure is None:
            if self.schema and self.schema.exposure:
                warn(f"X has no column {self.schema.exposure!r}, so these are rates per unit of exposure")
            elif self.expects_offset and shift is None:
                warn(_NO_OFFSET)
            return shift
        logarithm = np.log(exposure, out=np.full(len(exposure), NO_EXPOSURE), where=exposure > 0)
        return logarithm if shift is None else logarithm + shift

    def predictions(self, margins: Array) -> Array:
        """The means, with a column for each of several targets, or the labels of a classifier."""
        if self.classes is None:
            means = self.family.link.mean(self.family.in_range(margins) if self.family.confined else margins)
            return means[0] if len(means) == 1 else means.T
        return self.classes[class_codes(margins)]

    def deviance_explained(self, X: Any, y: Any, weight: Any, offset: Any) -> float:
        X = as_frame(X, self.schema)
        y, offset = self.target(X, y, sample_weight=weight, offset=offset), self.total_offset(X, offset)
        margins = self.encoded_margins(self.encoded(X), offset)
        (outputs, rows), shares = margins.shape, []
        weight, offset = (
            arrays.as_score_weights(weight, rows),
            arrays.per_output(arrays.as_offset(offset, rows), outputs),
        )
        for at, own in enumerate(self._each_target(y)):
            own = arrays.as_targets(arrays.as_vector(own, rows, self.estimator), self.family)
            targets = Targets(own, weight, None if offset is None else offset[[at]])
            shares.append(self.family.deviance_explained(targets, margins[[at]]))
        return sum(shares) / outputs

    def _each_target(self, y: Any) -> Any:
        if y is None:
            return [y]
        y = arrays.as_numbers(y, "y")
        if (y.shape[1:] or (1,)) != (len(self.coef),):
            raise InputError(
                f"y has shape {y.shape}, and the model has {len(self.coef)} target(s); give a column for each"
            )
        return y.T if y.ndim == 2 else [y]


def class_codes(margins: Array) -> Array:
    return (margins[0] > 0).astype(np.intp) if len(margins) == 1 else margins.argmax(axis=0)


def log_probabilities(margins: Array) -> Array:
    """Of a logistic model: a row for each row, and a column for each class."""
    if len(margins) == 1:
        both = margins.T * _SIGNS if margins.size == 1 else np.column_stack([-margins[0], margins[0]])
        return special.log_expit(both)
    shifted = margins.T - np.maximum.reduce(margins)[:, None]  # SciPy's log_softmax takes 15 us to start
    return shifted - np.log(np.add.reduce(np.exp(shifted), axis=1, keepdims=True))


def probabilities(margins: Array) -> Array:
    return np.exp(log_probabilities(margins))
