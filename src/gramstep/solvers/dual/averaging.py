"""How the ranks of dual coordinate ascent keep one model.

Each of the P moves its copy of the weights by P times its own changes, so the mean of the copies is what the duals
give. The more frequent a column, the more often it is averaged: after every round, every fourth, or only the sweep.

A rank keeps its rows. Where they pull a frequent column one way and another rank's pull it back, each copy soon resists
its own rows, though the mean would hardly move. So the pulls that will cancel are foreseen, and taken off the copies
as the sweep goes. They sum to zero, and change only the speed.

Sources: Ma et al., ICML 2015 (CoCoA+); Karimireddy et al., ICML 2020 (the control variates of SCAFFOLD).
Cost of a sweep: 32 AllReduces of 4,096 or 32,768 words an output, and one of all the columns in use, in float32.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.problem.objective import Objective

ROUNDS = 32  # of a sweep
FREQUENT, COMMON, COMMON_EVERY = 4096, 32_768, 4  # columns; the first hold most entries of hashed or text data
SINGLE_TOL = 1e-10  # down to it, rounding each change to float32 costs under a thousandth of the gap


def by_column(coef: Array, outputs: int) -> Array:
    """A view of a state's weights, without their padding."""
    return coef[0] if outputs == 1 else coef[:, :outputs]


def most_frequent(counts: Array, most: int = FREQUENT) -> Array:
    """With the intercept. Of equals the first are taken, so that every rank has the same."""
    counts = np.append(counts, np.inf)
    columns = np.flatnonzero(counts > 1)
    if len(columns) > most:
        columns = columns[counts[columns] >= np.partition(counts[columns], -most)[-most]]
    return np.sort(columns[np.argsort(-counts[columns], kind="stable")[:most]])


def frequent_of(problem: Objective) -> Array:
    """The columns on which the ranks agree after every round."""
    if not problem.X.sparse:
        return np.arange(problem.width + 1)
    return problem.design.kept("frequent", lambda: most_frequent(problem.design.counts))


class Averaging:
    """Every method is collective."""

    def __init__(self, problem: Objective, single: bool) -> None:
        self._problem, self._wire, counts = problem, np.float32 if single else np.float64, problem.design.counts
        self._used, self.frequent = np.append(np.flatnonzero(counts), problem.width), frequent_of(problem)
        self._common = most_frequent(counts, COMMON) if problem.X.sparse else self.frequent
        self.correction: Array | None = None
        """What to take off this rank's frequent columns in the course of a sweep."""

    @contextmanager
    def sweeping(self, coef: Array) -> Iterator[None]:
        """All ranks have the same weights before and after."""
        weights = by_column(coef, self._problem.loss.outputs)
        self._agreed, self._rounds = weights.copy(), 0
        yield
        weights[self._used] = self.mean(self._used, weights[self._used])

    def next_round(self) -> Array:
        """The columns to average after it."""
        self._rounds += 1
        return self._common if self._rounds % COMMON_EVERY == 0 and self._rounds < ROUNDS else self.frequent

    def mean(self, columns: Array, own: Array) -> Array:
        """Only the change is sent, so its rounding shrinks as the weights settle."""
        comm, agreed = self._problem.comm, self._agreed[columns]
        change: Array = (own - agreed).astype(self._wire)
        comm.allreduce(change)
        self._agreed[columns] = agreed = agreed + change / np.float64(comm.size)
        return agreed

    def summed(self, products: Array) -> Array:
        """In place, and in float64. They are zero in the empty columns."""
        products[:, self._used] = summed(self._problem.comm, products[:, self._used])[0]
        return products

    def foresee(self, pull: Array) -> None:
        """`pull` is how far this rank's rows would move the weights, if none of them answered the others."""
        problem, own = self._problem, pull[:, self.frequent]
        counts = np.append(problem.X.column_counts(), problem.X.shape[0])[self.frequent]
        total, all_counts = summed(problem.comm, own, counts)
        excess = problem.comm.size * (own - counts / all_counts * total)
        self.correction = excess[0] if len(excess) == 1 else excess.T
