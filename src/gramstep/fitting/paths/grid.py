"""The penalties of a path."""

import hashlib
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, check_count, check_number

RIDGE_RATIO = 1e-3  # no ridge leaves every weight zero, so its path starts as if this share of it were L1
MOST_PENALTIES = 100_000  # far more than any curve needs; a larger count is a slip
_TALL_RATIO, _WIDE_RATIO = 1e-4, 1e-2  # as in glmnet


@dataclass(frozen=True, eq=False)
class Grid:
    """Either descending `values`, or a `count` that runs down to `min_ratio` of the first."""

    count: int
    values: Array | None = None
    min_ratio: float | None = None
    of_C: bool = False
    """The values are 1 / C, which is alpha times the total weight."""

    @classmethod
    def of(cls, alphas: Any, min_ratio: Any = "auto", *, zero_allowed: bool = True) -> "Grid":
        if automatic := isinstance(min_ratio, str) and min_ratio == "auto":
            min_ratio = None
        else:
            check_number("min_ratio", min_ratio, "(0, 1)")
        if isinstance(alphas, numbers.Integral):
            return cls(checked_count("alphas", alphas), None, min_ratio)
        if not automatic:
            raise InputError("min_ratio is for a count of alphas, and alphas holds values; leave one of them out")
        values = checked_values("alphas", alphas, "[0, inf)" if zero_allowed else "(0, inf)")
        return cls(len(values), np.sort(values)[::-1].copy())

    def strengths(self, top: float, rows: int, columns: int, total_weight: float) -> Array:
        """`top` is the least that leaves every weight zero."""
        if self.values is not None:
            return self.values / (total_weight if self.of_C else 1.0)
        ratio = self.min_ratio or (_WIDE_RATIO if columns > rows else _TALL_RATIO)
        return (top or 1.0) * np.geomspace(1, ratio, self.count)

    def __str__(self) -> str:
        if self.values is None:
            return f"{self.count} to {self.min_ratio or 'auto'}"
        digest = hashlib.sha256(self.values.tobytes()).hexdigest()[:8]
        return f"{self.count} from {self.values[0]:g} to {self.values[-1]:g} (hash {digest})"


def checked_count(name: str, count: Any) -> int:
    check_count(name, count)
    if count > MOST_PENALTIES:
        raise InputError(f"{name}={count:,} is over the limit of {MOST_PENALTIES:,}; 100 penalties are usual")
    return int(count)


def checked_values(name: str, values: Any, interval: str) -> Array:
    """A list of numbers, each in the interval."""
    listed = np.asarray(values, object)
    if listed.ndim != 1 or not 0 < len(listed) <= MOST_PENALTIES:
        shown = f"{name}={values!r}" if listed.size < 2 else name
        raise InputError(f"{shown} must be a list of 1 to {MOST_PENALTIES:,} numbers in {interval}")
    for at, value in enumerate(listed):
        check_number(f"{name}[{at}]", value.item() if isinstance(value, np.generic) else value, interval)
    return listed.astype(np.float64)
