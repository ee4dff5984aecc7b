"""Warnings that count something. Over the chunks of a file they are summed, and given once."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, SupportsInt, TypeAlias

from gramstep.core.errors import warn

Describe: TypeAlias = Callable[[Counter[Any]], str]
Tally: TypeAlias = tuple[Counter[Any], Describe]

_MOST_KINDS = 100_000  # such as unseen levels; more would let memory grow with the rows
_collected: ContextVar[Callable[[Tally], None] | None] = ContextVar("what takes tallies", default=None)


def warn_of_count(count: SupportsInt, describe: Callable[[int], str]) -> None:
    """Unless it is 0."""
    warn_of_counts(+Counter(all=int(count)), lambda counts: describe(counts.total()))


def warn_of_counts(counts: Counter[Any], describe: Describe) -> None:
    """Unless there are none. Tallies are of one thing if they describe empty counts in the same words."""
    if counts and (collect := _collected.get()) is not None:
        collect((counts, describe))
    elif counts:
        warn(describe(counts))


@contextmanager
def collecting_tallies() -> Iterator[list[Tally]]:
    """In place of their warnings, on this thread."""
    with _handing_to((tallies := list[Tally]()).append):
        yield tallies


@contextmanager
def summing_warnings() -> Iterator[None]:
    """Those of this thread, which are given at the end."""
    totals = _Totals()
    with _handing_to(totals.add):
        yield
    totals.warn()


@contextmanager
def _handing_to(collect: Callable[[Tally], None]) -> Iterator[None]:
    token = _collected.set(collect)
    try:
        yield
    finally:
        _collected.reset(token)


class _Totals:
    def __init__(self) -> None:
        self._totals: dict[str, Tally] = {}
        self._cut_short: set[str] = set()

    def add(self, tally: Tally) -> None:
        counts, describe = tally
        total, _ = self._totals.setdefault(subject := describe(Counter()), (Counter(), describe))
        if len(total) > _MOST_KINDS:
            self._cut_short.add(subject)
        else:
            total.update(counts)

    def warn(self) -> None:
        for subject, (total, describe) in self._totals.items():
            warn(describe(total) + "; later rows have more, which were not counted" * (subject in self._cut_short))
