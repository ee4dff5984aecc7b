"""A sweep of dual coordinate ascent on several threads.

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

_FREQUENT = 4096  # columns, which hold most entries of hashed or text data
_MOST_ROUNDS, _FEWEST_ROUNDS, _ROUND_COST = 48, 8, 6e6  # of a sweep; a round must outweigh waking the threads
_ENTRIES_A_WEIGHT = 4  # of X, for each weight in the copies, so that they stay small beside it
_MOST_MOVE = 1.5  # of a row's own margin, safety factor included: beyond it, shorter steps cost what threads gain


class Splitting:
    def __init__(self, problem: Objective, move: float) -> None:
        """`move` is how far a row's dual moves its own margin, in units of the loss's curvature."""
        self._problem, self._cost = problem, Costs(problem).one_pass
        by_memory = problem.X.stored / (_ENTRIES_A_WEIGHT * (problem.width + 1) * problem.loss.outputs)
        by_work, by_move = self._cost / (_FEWEST_ROUNDS * _ROUND_COST), _MOST_MOVE / (move or 1e-300)
        self.threads = max(1, int(min(problem.X.threads, by_memory, by_work, by_move)))
        self._copies: list[Array] = []

    @cached
    def _frequent(self) -> Array:
        counts = np.append(self._problem.design.sample[0].column_counts(), np.inf)
        columns = np.flatnonzero(counts > 1)
        return np.sort(columns[np.argsort(-counts[columns], kind="stable")[:_FREQUENT]])

    def sweep(self, epoch: Callable[[Array, Array, float], None], order: Array, coef: Array) -> None:
        """`epoch(rows, coef, safety)` visits some rows. `order` holds none twice."""
        threads, cost = self.threads, self._cost * len(order) / self._problem.design.rows
        rounds = min(_MOST_ROUNDS, int(cost / (threads * _ROUND_COST)))
        if threads == 1 or not rounds:
            epoch(order, coef, 1.0)
            return
        self._copies = self._copies or [aligned_zeros(coef.shape, coef.dtype) for _ in range(1, threads)]
        copies, frequent, parts = [coef, *self._copies], self._frequent, np.array_split(order, rounds)
        by_column = [copy.T if self._problem.loss.outputs == 1 else copy for copy in copies]
        for copy in self._copies:
            copy[:] = coef

        def visit(shares: list[Array], first: int, last: int) -> None:
            for thread in range(first, last):
                epoch(shares[thread], copies[thread], threads)

        for part in parts:
            in_parallel(partial(visit, np.array_split(part, threads)), threads, threads, cost)
            mean = sum(copy.take(frequent, axis=0) for copy in by_column) / threads
            for copy in by_column:
                copy[frequent] = mean
        for copy in self._copies:
            coef += copy
        coef /= threads
