"""The options of `gramstep train` that speak of a model's terms."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from gramstep.core.errors import InputError

T = TypeVar("T")

_RULES = "largest", "declared"


@dataclass(frozen=True)
class TermFlags:
    """The estimators' parameters of these names."""

    formula: str | None
    reference: Any
    bounds: dict[str, tuple[float | None, float | None]] | None
    penalty_factor: dict[str, float] | None

    @classmethod
    def of(cls, formula: str | None, references: list[str], bounds: list[str], factors: list[str]) -> Self:
        """A coefficient's name may hold an =, and so may a level."""
        is_rule = len(references) == 1 and references[0] in _RULES
        form = "COL=LEVEL, such as Area=C; or, alone, largest or declared"
        return cls(
            formula,
            references[0] if is_rule else _by_name("--reference", references, form, str.partition, str),
            _by_name("--bounds", bounds, "NAME=LOW:HIGH, such as Age=0:1 or Age=0:", str.rpartition, _interval),
            _by_name("--penalty-factor", factors, "NAME=F, such as Area=0, with F at least 0", str.rpartition, _factor),
        )

    @property
    def unpenalised(self) -> tuple[str, ...]:
        return tuple(name for name, factor in (self.penalty_factor or {}).items() if not factor)


def _by_name(
    flag: str, texts: list[str], form: str, split: Callable[[str, str], tuple[str, str, str]], read: Callable[[str], T]
) -> dict[str, T] | None:
    found: dict[str, T] = {}
    for text in texts:
        name, sign, value = split(text, "=")
        if name in found:
            raise InputError(f"{flag} names {name!r} twice; give it once")
        try:
            if not (name and sign):
                raise ValueError
            found[name] = read(value)
        except ValueError:
            raise InputError(f"{flag} {text!r} must be {form}") from None
    return found or None


def _interval(text: str) -> tuple[float | None, float | None]:
    low, high = (float(end) if end.strip() else None for end in text.split(":"))
    return low, high


def _factor(text: str) -> float:
    if not 0 <= (factor := float(text)) < math.inf:
        raise ValueError
    return factor
