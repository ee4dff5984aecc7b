"""The levels of a category: their labels, their order, and those that training never saw."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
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


def label_of(level: str) -> str:
    return level or _MISSING_LABEL


def level_of(label: str) -> str:
    return MISSING if label == _MISSING_LABEL else label


def same_name(given: object, name: str) -> bool:
    """Spaces, backquotes and the kind of quotes make no difference to the name of a term."""
    return str(given) == name or ("(" in name and str(given).translate(_SPELLING) == name.translate(_SPELLING))


def listing(names: Collection[str], most: int = _LISTED_NAMES) -> str:
    shown = ", ".join(repr(name) for name in list(names)[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def count_unseen(known: Collection[Any], levels: Sequence[Any], codes: Array) -> Counter[str]:
    """The rows of each level that is not known. `codes` are positions among `levels`."""
    unseen = Counter[str]()
    if unknown := [code for code, level in enumerate(levels) if level not in known]:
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
