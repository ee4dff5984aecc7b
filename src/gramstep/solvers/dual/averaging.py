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
_SINGLE_TOL, _SINGLE_RANGE = 1e-10, 1e15  # float32 serves down to this tol, and for weights of about this range
_ROUNDING = 1e-6  # of a change in float32: its epsilon, times the most that damping adds to a ridge


def by_column(coef: Array, outputs: int) -> Array:
    """A view of a state's weights, without their padding."""
    return coef[0] if outputs == 1 else coef[:, :outputs]


def most_frequent(counts: Array, most: int = FREQUENT) -> Array:
    """The intercept, and then the columns by falling count. Equals keep their order, so every rank has the same."""
    columns = np.flatnonzero(counts > 1)
    if len(columns) > most:
        columns = columns[(some := counts[columns]) >= np.partition(some, -most)[-most]]
    return np.append(len(counts), columns[np.argsort(-counts[columns], kind="stable")[: most - 1]])


def tiers_of(problem: Objective) -> tuple[Array, Array]:
    """The columns that ranks average after every round, and after every fourth. The second begins with the first."""
    if not problem.X.sparse:
        return (every := np.arange(problem.width + 1)), every
    common = problem.design.kept("common", lambda: most_frequent(problem.design.counts, COMMON))
    frequent = np.sort(common[:FREQUENT])
    return frequent, np.append(frequent, np.sort(common[FREQUENT:]))


class Averaging:
    """Every method is collective."""

    def __init__(self, problem: Objective, tol: float, may_drift: bool) -> None:
        ridge = problem.penalty.l2 * problem.totals.weight
        in_range = 1 / _SINGLE_RANGE < np.sqrt(problem.null_loss / problem.penalty.l2[:-1].min()) < _SINGLE_RANGE
        self._problem = problem
        self._wire = np.float32 if tol >= _SINGLE_TOL and in_range and not may_drift else np.float64
        self.frequent, self._common = tiers_of(problem)
        rare = np.append(problem.design.counts > 0, False)
        rare[self._common] = False
        self._used = np.append(self._common, np.flatnonzero(rare))
        self._ridge, self._rounding = ridge[self._used], 0.0
        self.correction: Array | None = None
        """What to take off this rank's frequent columns in the course of a sweep."""

    @contextmanager
    def sweeping(self, coef: Array) -> Iterator[None]:
        """All ranks have the same weights before and after."""
        weights = by_column(coef, self._problem.loss.outputs)
        self._agreed, self._rounds = weights.take(self._used, axis=0), 0
        yield
        weights[self._used] = self.mean(weights.take(self._used, axis=0))

    def next_round(self) -> Array:
        """The columns to average after it."""
        self._rounds += 1
        return self._common if self._rounds % COMMON_EVERY == 0 and self._rounds < ROUNDS else self.frequent

    def mean(self, own: Array) -> Array:
        """Of one of the tiers. Only the change is sent, so its rounding shrinks as the weights settle."""
        comm, agreed = self._problem.comm, self._agreed[: len(own)]
        change: Array = np.subtract(own, agreed, out=own).astype(self._wire)
        if self._wire is np.float32:
            columns = own.reshape(len(own), -1)
            self._rounding += _ROUNDING * np.sqrt(np.einsum("j,jk,jk->", self._ridge[: len(own)], columns, columns))
        comm.allreduce(change)
        agreed += np.divide(change, np.float64(comm.size), out=own)
        return agreed

    def drift(self) -> float:
        """How far rounding may have moved the weights from the duals' since the last call, in the ridge's metric."""
        own, self._rounding = self._rounding, 0.0
        return float(summed(self._problem.comm, own)[0])

    def summed(self, products: Array, exactly: bool) -> Array:
        """In place. They are zero in the empty columns, and in the common ones large parts may cancel."""
        rare = self._used[len(self._common) :], np.float64 if exactly else self._wire
        for columns, wire in ((self._common, np.float64), rare):
            self._problem.comm.allreduce(part := np.ascontiguousarray(products[:, columns], wire))
            products[:, columns] = part
        return products

    def foresee(self, pull: Array) -> None:
        """`pull` is how far this rank's rows would move the weights, if none of them answered the others."""
        problem, own = self._problem, pull[:, self.frequent]
        counts = np.append(problem.X.column_counts(), problem.X.shape[0])[self.frequent]
        total, all_counts = summed(problem.comm, own, counts)
        excess = problem.comm.size * (own - counts / all_counts * total)
        self.correction = excess[0] if len(excess) == 1 else excess.T
