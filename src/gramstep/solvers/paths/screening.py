"""Which columns may break the optimality conditions, for a small part of a pass.

A column's gradient is its product with the rows' slopes, so it changes by at most its length times theirs. Each
column keeps a bound that grows by that much, and is read again only once the bound is too large. This is exact. The
slopes are taken relative to the penalty, because along a path they shrink with it.

Source: Fujiwara, Ida, Shiokawa and Iwamura, AAAI 2016.
"""

import numpy as np

from gramstep.core.arrays import Array
from gramstep.problem.objective import Objective
from gramstep.solvers.proximal.subproblems import transposed_of


class Screen:
    def __init__(self, problem: Objective) -> None:
        columns, ones = transposed_of(problem), np.ones(problem.X.shape[0])
        self._columns, self._slopes = columns, np.zeros((problem.loss.outputs, len(ones)))
        self._lengths = problem.design.kept(
            "column lengths", lambda: np.sqrt(columns.sums(np.arange(problem.width + 1), ones, ones)[1]), problem.centre
        )
        self._bounds, self._l1 = np.zeros(problem.width + 1), problem.penalty.l1

    def outside(self, known: Array, slopes: Array, share: float) -> Array:
        """The columns, other than those `known`, whose gradient exceeds this share of their penalty.

        `slopes` are divided by the total weight and by the penalty's strength.
        """
        change, self._slopes = slopes - self._slopes, slopes
        slack = self._lengths * np.sqrt(np.einsum("ki,ki->k", change, change).max())
        self._bounds[known] = -np.inf
        found = self._columns.exceeding(slopes, share * self._l1, self._bounds, slack)
        self._bounds[known] = np.inf
        return found
