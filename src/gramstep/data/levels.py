"""The levels of a category: their labels and their order."""

import math
import re
from collections.abc import Collection

MISSING = ""  # the level of an empty cell
_MISSING_LABEL = "(missing)"
_NUMBER, _DIGITS = re.compile(r"\d+"), 20  # 64 bits have 20 digits


def label_of(level: str) -> str:
    return level or _MISSING_LABEL


def level_of(label: str) -> str:
    return MISSING if label == _MISSING_LABEL else label


def in_natural_order(levels: Collection[str]) -> tuple[str, ...]:
    """B2 before B10, and the missing level last, so that it is not the reference."""

    def padded(digits: re.Match[str]) -> str:
        return digits[0].zfill(_DIGITS)

    named = sorted(filter(None, levels))
    named.sort(key=lambda level: level.zfill(_DIGITS) if level.isdecimal() else _NUMBER.sub(padded, level))
    return (*named, *[MISSING] * (MISSING in levels))


def in_display_order(levels: Collection[str]) -> tuple[str, ...]:
    """The natural order, unless all are numbers: -2 comes before -1, and 0.25 before 0.5."""
    named = [level for level in levels if level_of(level)]
    try:
        numbers = list(map(float, named))
    except ValueError:
        numbers = [math.nan]
    if any(map(math.isnan, numbers)):
        ordered = in_natural_order(named)
    else:
        ordered = tuple(level for _, level in sorted(zip(numbers, named, strict=True)))
    return (*ordered, *(level for level in levels if not level_of(level)))
