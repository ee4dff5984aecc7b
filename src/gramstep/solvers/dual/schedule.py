"""Which rows dual coordinate ascent visits next.

While the gap is spread evenly, all of them once. Where a few rows hold most of it, such as twins with opposite
labels, each row comes up about as often as its recent gaps call for.
"""

from dataclasses import dataclass, field

import numpy as np

from gramstep.core.arrays import Array

# The squared mean root of the gaps over their mean, about the share of a sweep that is of use, below which sweeps
# turn uneven. It is lower for data past the cache, which then loses its runs of neighbours and its threads.
_UNEVEN, _UNEVEN_IN_RUNS = 0.6, 0.3
_FEWEST, _MEAN, _MOST = 0.3, 0.6, 40  # visits to a row in an uneven sweep
_MEMORY = 0.6  # of a row's priority from one sweep to the next: a gap measured once is noisy
_SAMPLE = 8192  # rows enough to tell whether the gaps are even


@dataclass(eq=False)
class RowSchedule:
    active: Array
    """The rows worth visiting; the others had no gap when it was last measured."""
    priority: Array = field(default_factory=lambda: np.empty(0))
    """Each row's recent gaps, relative to the mean. Empty while sweeps are even."""
    carry: Array = field(default_factory=lambda: np.empty(0))
    """The fraction of a visit that each row carries over to the next sweep."""

    @property
    def even(self) -> bool:
        """Whether a sweep visits each active row once."""
        return not len(self.priority)

    def sweep(self, gaps: Array, rng: np.random.Generator, run: int) -> Array:
        """The rows in order, given the gap that each had at its last visit."""
        active = self.active
        if self.even:
            some = np.abs(gaps[active[:: len(active) // _SAMPLE + 1]])
            if not np.sqrt(some).sum() ** 2 < (_UNEVEN if run == 1 else _UNEVEN_IN_RUNS) * len(some) * some.sum():
                return _shuffled(rng, active, run)
            self.priority, self.carry = np.zeros(len(gaps)), rng.random(len(gaps))
        here = active if len(active) < len(gaps) else slice(None)
        self.priority[here] = priority = _MEMORY * self.priority[here] + _of_mean_one(np.abs(gaps[here]))
        shares = _MEAN * _of_mean_one(np.sqrt(priority * np.sqrt(priority)))
        carry = self.carry[here] + shares.clip(_FEWEST, _MOST)
        visits = carry.astype(np.intp)
        self.carry[here], often = carry - visits, np.flatnonzero(visits > 1)
        again = rng.permutation(active[often].repeat(visits[often] - 1))
        return _shuffled(rng, np.concatenate([active.compress(visits > 0), again]), run)


def _of_mean_one(values: Array) -> Array:
    return values * (len(values) / total) if 1e-300 < (total := values.sum()) < np.inf else np.ones(len(values))


def _shuffled(rng: np.random.Generator, rows: Array, run: int) -> Array:
    """Runs of neighbours, cut at a random place and put in a random order."""
    start = int(rng.integers(run))
    stop = start + max(len(rows) - start, 0) // run * run
    runs = rows[start:stop].reshape(-1, run)
    return np.concatenate([rows[:start], runs.take(rng.permutation(len(runs)), axis=0).ravel(), rows[stop:]])
