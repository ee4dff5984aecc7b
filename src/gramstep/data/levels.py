"""The levels of a category: their labels, their order, and those that training never saw."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.data.tallies import warn_of_counts

MISSING = ""  # the level of an empty cell
_MISSING_LABEL = "(missing)"
_LISTED_NAMES = 12  # about a line of a message
_LISTED_LEVELS = 5  # in a warning, which comes once for each column
_NUMBER, _DIGITS = re.compile(r"\d+"), 20  # 64 bits have 20 digits
_SPELLING = str.maketrans('"', "'", " `")
_BOOLEAN_SPELLINGS = (("false", "False", "FALSE"), ("true", "True", "TRUE"))
# 2.50, .5 and 1e+05. Not 007 or 1e5, which are codes more often than numbers.
_PADDED_NUMBER = re.compile(r"-?((0|[1-9]\d*)\.\d*0|\.\d+|[1-9](\.\d+)?[eE][-+]\d{1,3})", re.ASCII)


class LevelIndex(dict[str | None, int]):
    """The positions of a model's levels. `index[level]` also finds another program's spelling, and is -1 for none.

    TRUE is true and 2.50 is 2.5, unless training told such numbers apart, as it does the versions 1.1 and 1.10.
    """

    def __init__(self, levels: Sequence[str]) -> None:
        super().__init__(zip(levels, count()))
        for spellings in _BOOLEAN_SPELLINGS:
            if found := [self[each] for each in spellings if each in self]:
                self.update({each: self.get(each, found[0]) for each in spellings})

    def __missing__(self, level: str | None) -> int:
        if not level or self._padded is None:
            return -1
        plain = _plain(level) if _PADDED_NUMBER.fullmatch(level) else level
        return self.get(plain, self._padded.get(plain, -1))

    def positions(self, levels: Sequence[str | None]) -> Array:
        return np.fromiter(map(self.__getitem__, levels), np.int64, len(levels))

    @cached_property
    def _padded(self) -> dict[str, int] | None:
        """Its own levels that have a plainer spelling, by that. None if two levels are one number."""
        own = list(filter(_PADDED_NUMBER.fullmatch, filter(None, self)))
        padded = {_plain(level): self[level] for level in own}
        return padded if len(padded) == len(own) and self.keys().isdisjoint(padded) else None


def _plain(number: str) -> str:
    digits = format(Decimal(number), "f")
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def label_of(level: str) -> str:
    return level or _MISSING_LABEL


def level_labelled(label: str) -> str:
    return MISSING if label == _MISSING_LABEL else label


def same_name(given: object, name: str) -> bool:
    """Spaces, backquotes and the kind of quotes make no difference to the name of a term."""
    return str(given) == name or ("(" in name and str(given).translate(_SPELLING) == name.translate(_SPELLING))


def listing(names: Collection[str], most: int = _LISTED_NAMES) -> str:
    shown = ", ".join(repr(name) for name in list(names)[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def count_unseen(positions: Array, levels: Sequence[Any], codes: Array) -> Counter[str]:
    """The rows of each level that has no position in the model. `codes` are positions among `levels`."""
    unseen = Counter[str]()
    if unknown := [code for code in np.flatnonzero(positions < 0).tolist() if levels[code] is not None]:
        counts = np.bincount(codes, minlength=len(levels))
        for code in unknown:
            unseen[levels[code]] += int(counts[code])
    return +unseen


def warn_of_unseen(name: str, counts: Counter[str]) -> None:
    def describe(counts: Counter[str]) -> str:
        return (
            f"column {name!r}: {len(counts):,} unseen level(s) in {counts.total():,} row(s) have no effect "
            f"on the prediction: {listing(counts, _LISTED_LEVELS)}"
        )

    warn_of_counts(counts, describe)


def in_natural_order(levels: Collection[str]) -> tuple[str, ...]:
    """B2 before B10, and the missing level last, so that it is not the reference."""

    def padded(digits: re.Match[str]) -> str:
        return digits[0].zfill(_DIGITS)

    named = sorted(filter(None, levels))
    named.sort(key=lambda level: level.zfill(_DIGITS) if level.isdecimal() else _NUMBER.sub(padded, level))
    return (*named, *[MISSING] * (MISSING in levels))


def in_display_order(levels: Collection[str]) -> tuple[str, ...]:
    """The natural order, unless all are numbers: -2 comes before -1, and 0.25 before 0.5."""
    missing = [level for level in (MISSING, _MISSING_LABEL) if level in levels]
    named = sorted(level for level in levels if level not in missing)  # so that 7 and 07 have an order
    with suppress(ValueError):
        if not np.isnan(numbers := np.fromiter(map(float, named), np.float64)).any():
            return (*np.array(named, object)[np.argsort(numbers, kind="stable")], *missing)
    return (*in_natural_order(named), *missing)
