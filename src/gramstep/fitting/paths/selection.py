"""Which penalty a held-out curve points to."""

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, warn

RULES = ("min", "1se")
_FURTHER = 1e4


def least(values: Array) -> tuple[int, int]:
    """The place of the first of the least, among those that are numbers."""
    if not np.isfinite(values).any():
        raise InputError(
            "no penalty has a finite held-out score; look for extreme values in X, or a fold that holds out one class"
        )
    row, column = np.unravel_index(np.nanargmin(values), values.shape)
    return int(row), int(column)


def chosen(values: Array, errors: Array, best: int, rule: str) -> int:
    """Along one path, from its strongest penalty. Less is better."""
    return best if rule == "min" else int(np.argmax(values <= values[best] + np.nan_to_num(errors[best])))


def warn_at_end(alphas: Array, best: int, all_zero: bool, where: str, remedies: tuple[str, str]) -> None:
    """`remedies` say how to try stronger penalties, and weaker ones. The second may show `first` and a lower `last`."""
    if alphas[0] == alphas[-1]:
        return
    if alphas[best] == alphas[0]:
        advice = "It leaves every coefficient zero, so no column was found to help" if all_zero else remedies[0]
        warn(f"the best penalty, {where}, is at the strong end of the grid. {advice}")
    elif alphas[best] == alphas[-1] > 0:
        advice = remedies[1].format(first=alphas[0], last=alphas[-1] / _FURTHER)
        warn(f"the best penalty, {where}, is at the weak end of the grid, so a weaker one may be better. {advice}")
