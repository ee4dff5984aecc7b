"""Actual against expected: over all rows ranked by their prediction, and in the groups that a column makes."""

from typing import NamedTuple, Self

import numpy as np

from gramstep.cli.scored import Scored
from gramstep.cli.scoring import share_ranked_above
from gramstep.core.arrays import Array
from gramstep.data.levels import in_display_order, label_of
from gramstep.model.model import Model
from gramstep.objective.links import LOG

_MOST_GROUPS = 100  # an age has fewer values
_BANDS = 20  # into which a column of more numbers is cut


class Outcomes(NamedTuple):
    """For each row with any weight, its rates per unit of `volume`, which is its weight times its exposure."""

    rows: Array | slice
    actual: Array
    expected: Array
    volume: Array
    variance: Array
    """Of volume * actual, under the model with a dispersion of 1."""

    @classmethod
    def of(cls, model: Model, data: Scored) -> Self:
        """Under a log link, any offset is the logarithm of an exposure. Of two classes, the greater counts as 1."""
        offset, is_log = data.offset, model.family.link is LOG
        exposure = np.exp(offset) if is_log and offset is not None else np.broadcast_to(1.0, len(data.y))
        volume = exposure if data.weight is None else data.weight * exposure
        rows = slice(None) if volume.all() else volume > 0  # a slice copies nothing
        margins = data.margins[0, rows] if is_log or offset is None else (data.margins[0] + offset)[rows]
        rates, exposure = model.family.link.mean(model.family.in_range(margins)), exposure[rows]
        variance = model.family.variance(rates * exposure) * (1.0 if data.weight is None else data.weight[rows])
        return cls(rows, data.y[rows] / exposure, rates, volume[rows], variance)

    def gini(self) -> float | None:
        """One less twice the area under the Lorenz curve: the target against the volume, from the lowest rate up."""
        if (self.actual < 0).any() or not self.actual.any():
            return None
        return 2 * share_ranked_above(self.expected, self.volume * self.actual, self.volume) - 1

    def dispersion(self) -> float:
        """Pearson's."""
        squares, varies = (self.volume * (self.actual - self.expected)) ** 2, self.variance > 0
        return float(np.mean(squares[varies] / self.variance[varies])) if varies.any() else 0.0


class Groups(NamedTuple):
    """Totals for each group. `values` are the groups' numbers, if each is a single one."""

    labels: list[str]
    values: Array | None
    is_ordered: bool
    rows: Array
    volume: Array
    actual: Array
    expected: Array
    variance: Array

    @classmethod
    def of(cls, outcomes: Outcomes, distinct: Array, codes: Array) -> Self:
        """`codes` are the rows' positions among a column's sorted values."""
        occurs = np.bincount(codes := codes[outcomes.rows], minlength=len(distinct)) > 0
        distinct, codes = distinct[occurs], (np.cumsum(occurs) - 1)[codes]
        volume, is_number, values = outcomes.volume, distinct.dtype.kind == "f", None
        labels, places = (_of_numbers if is_number else _of_levels)(distinct, np.bincount(codes, volume))
        if is_number and len(labels) == len(distinct) and np.isfinite(distinct).all():
            values = distinct
        amounts = None, volume, volume * outcomes.actual, volume * outcomes.expected, outcomes.variance
        return cls(labels, values, is_number, *(np.bincount(places[codes], each) for each in amounts))

    def records(self) -> list[dict[str, str | float | None]]:
        totals = zip(self.labels, *(each.tolist() for each in self[3:7]), strict=True)
        return [
            {"level": label, "rows": rows, "exposure": volume, "actual": actual, "expected": expected}
            | {"actual_over_expected": actual / expected if expected else None}
            for label, rows, volume, actual, expected in totals
        ]


def equal_shares(volumes: Array, count: int) -> Array:
    """For each of a run of values, which of so many parts of about equal volume it is in."""
    return np.minimum(count * (np.cumsum(volumes) - volumes / 2) / volumes.sum(), count - 1).astype(np.intp)


def _of_numbers(distinct: Array, volumes: Array) -> tuple[list[str], Array]:
    """The groups' labels, and the group of each distinct value. NaN comes last."""
    present = distinct[~np.isnan(distinct)]
    bands = np.arange(len(present)) if len(present) <= _MOST_GROUPS else equal_shares(volumes[: len(present)], _BANDS)
    _, firsts, places, sizes = np.unique(bands, return_index=True, return_inverse=True, return_counts=True)
    labels = [
        f"{present[first]:.15g}" if size == 1 else f"{present[first]:.6g} to {present[first + size - 1]:.6g}"
        for first, size in zip(firsts, sizes, strict=True)
    ]
    return (
        ([*labels, label_of("")], np.append(places, len(labels))) if len(present) < len(distinct) else (labels, places)
    )


def _of_levels(distinct: Array, volumes: Array) -> tuple[list[str], Array]:
    """The same for text. Of very many levels, the smallest share a group."""
    count = len(distinct) if len(distinct) <= _MOST_GROUPS else _MOST_GROUPS - 1
    kept = in_display_order(distinct[np.argsort(-volumes, kind="stable")[:count]].tolist())
    places = np.full(len(distinct), count)
    places[np.searchsorted(distinct, kept)] = np.arange(count)
    return [*map(label_of, kept), *[f"({len(distinct) - count:,} others)"] * (count < len(distinct))], places
