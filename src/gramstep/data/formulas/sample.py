"""A column's numbers over all ranks, for placing knots. Rows count alike whatever their weights, as in R."""

from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import concatenated, summed
from gramstep.core.protocols import Communicator

_SIGN = np.uint64(1 << 63)
_BYTE = np.arange(256, dtype=np.uint64)


class Sample:
    """`values` are this rank's distinct ones, ascending. Every method is collective."""

    def __init__(self, values: Array, counts: Array, comm: Communicator) -> None:
        self.values, self._counts, self._comm = values, counts, comm
        ends = comm.allgather((values.min(initial=np.inf), values.max(initial=-np.inf), counts.sum()))
        lows, highs, sizes = zip(*ends, strict=True)
        self.low, self.high, self.size = float(min(lows)), float(max(highs)), int(sum(sizes))

    def between(self, low: float, high: float) -> "Sample":
        inside = (low <= self.values) & (self.values <= high)
        return Sample(self.values[inside], self._counts[inside], self._comm)

    def total(self, of_values: Array) -> Any:
        """Over the rows, of a function of `values`, which run along its last axis."""
        return summed(self._comm, of_values @ self._counts)[0].tolist()

    def distinct(self, most: int | None = None) -> Array:
        """Ascending. With `most`, only so many of the least."""
        return np.unique(concatenated(self._comm, self.values[:most]))[:most]

    def quantiles(self, shares: Array) -> Array:
        """Interpolated, as by NumPy and R."""
        places = shares * (self.size - 1)
        below, above = self.at(np.concatenate([np.floor(places), np.ceil(places)])).reshape(2, -1)
        return below + (above - below) * (places % 1)

    def at(self, places: Array) -> Array:
        """What would stand there if all rows were sorted. It is found a byte at a time, and no row is sent."""
        bits = (self.values + 0.0).view(np.uint64)
        keys, before = np.where(bits & _SIGN, ~bits, bits | _SIGN), np.append(0, np.cumsum(self._counts))
        found = np.zeros(len(places), np.uint64)
        for shift in range(56, -1, -8):
            candidates = found[:, None] | (_BYTE << np.uint64(shift))
            (smaller,) = summed(self._comm, before[np.searchsorted(keys, candidates)])
            found = candidates.max(axis=1, initial=0, where=smaller <= places[:, None])
        return np.where(found & _SIGN, found ^ _SIGN, ~found).view(np.float64)
