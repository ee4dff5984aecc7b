"""A sweep of dual coordinate ascent on several threads, and on the ranks that `averaging` joins.

Each of the T has a copy of the weights, which it moves by T times its own changes. The mean of the copies is then
always what the duals give, and no step lowers the dual objective. Frequent columns are averaged many times in a sweep,
and the others at its end. Rows are dealt out afresh each sweep: with a fixed split, the last digits take hundreds.

Source: Ma et al., ICML 2015 (CoCoA+).
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from gramstep.core.arrays import Array, aligned_zeros
from gramstep.core.caching import cached
from gramstep.core.pool import in_parallel
from gramstep.problem.objective import Objective
from gramstep.solvers.costs import Costs
from gramstep.solvers.dual.averaging import ROUNDS, Averaging, by_column, most_frequent

Epoch = Callable[[Array, Array, float], None]
"""Visits some rows, given the weights and a safety factor."""

_MOST_ROUNDS, _FEWEST_ROUNDS, _ROUND_COST = 48, 8, 6e6  # of a sweep; a round must outweigh waking the threads
_ENTRIES_A_WEIGHT = 4  # of X, for each weight in the copies, so that they stay small beside it
_MOST_MOVE = 1.5  # of a row's own margin, safety factor included: beyond it, shorter steps cost what threads gain
_CORRECTIONS = 8  # parts in which a round takes its correction: all at once, the first few rows would absorb it


class ParallelSweep:
    def __init__(self, problem: Objective, move: float, ranks: Averaging | None) -> None:
        """`move` is how far a row's dual moves its own margin, in units of the loss's curvature."""
        self._problem, self._ranks, self._cost = problem, ranks, Costs(problem).one_pass / problem.comm.size
        by_memory = problem.X.stored / (_ENTRIES_A_WEIGHT * (problem.width + 1) * problem.loss.outputs)
        by_work = self._cost / (_FEWEST_ROUNDS * _ROUND_COST)
        by_move = _MOST_MOVE / (move * problem.comm.size or 1e-300)
        self.threads = max(1, int(min(problem.X.threads, by_memory, by_work, by_move)))
        self._copies: list[Array] = []

    @cached
    def _frequent(self) -> Array:
        return np.sort(most_frequent(self._problem.design.sample[0].column_counts()))

    def sweep(self, epoch: Epoch, order: Array, coef: Array, share: float, distinct: bool) -> None:
        """Collective. `share` is of an epoch, over all ranks. Threads need rows that are `distinct`."""
        ranks, rounds = self._ranks, min(_MOST_ROUNDS, int(self._cost * share / (self.threads * _ROUND_COST)))
        threads = self.threads if rounds and distinct else 1
        if threads == 1 and not ranks:
            epoch(order, coef, 1.0)
            return
        self._copies += [aligned_zeros(coef.shape, coef.dtype) for _ in range(1 + len(self._copies), threads)]
        copies, safety = [coef, *self._copies[: threads - 1]], threads * self._problem.comm.size
        views = [by_column(copy, self._problem.loss.outputs) for copy in copies]
        for copy in copies[1:]:
            copy[:] = coef
        rounds = max(1, round(ROUNDS * share)) if ranks else rounds

        def visit(shares: list[Array], first: int, last: int) -> None:
            for thread in range(first, last):
                if not ranks or ranks.correction is None:
                    epoch(shares[thread], copies[thread], safety)
                    continue
                for rows in np.array_split(shares[thread], _CORRECTIONS):
                    views[thread][ranks.frequent] -= ranks.correction * (share / (rounds * _CORRECTIONS))
                    epoch(rows, copies[thread], safety)

        for rows in np.array_split(order, rounds):
            in_parallel(partial(visit, np.array_split(rows, threads)), threads, threads, self._cost * share)
            columns = ranks.next_round() if ranks else self._frequent
            own = [view.take(columns, axis=0) for view in views]
            mean = own[0] if threads == 1 else np.mean(own, axis=0)
            mean = ranks.mean(mean) if ranks else mean
            for view in views:
                view[columns] = mean
        for copy in copies[1:]:
            coef += copy
        if threads > 1:
            coef /= threads
