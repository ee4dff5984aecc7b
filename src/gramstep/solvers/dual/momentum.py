"""Momentum across the steps of dual coordinate ascent.

Rows that are nearly equal undo each other's updates, so their duals creep the same way for hundreds of epochs.
Carrying that motion on takes about the square root of as many. It moves the tangent points, whose duals are always
feasible.

Source: O'Donoghue and Candès, Foundations of Computational Mathematics 2015 (adaptive restart).
Cost: half a pass each time.
"""

from dataclasses import dataclass

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.problem.objective import Objective
from gramstep.solvers.dual.table import duals_in, set_tangents, tangents_in

_QUICK = 3  # while the gap falls by this factor between chances, momentum would only disturb it
_FARTHEST = 0.5  # that a tangent point is moved; farther, its dual is no longer near linear in it


@dataclass(eq=False)
class Momentum:
    earlier: Array | None = None
    """The tangent points, or the hinge's duals, as they were before the last extrapolation."""
    count: int = 0
    value: float = -np.inf
    """The dual objective then. If it falls, the motion has overshot."""
    gap: float = np.inf
    """At the last chance to start."""

    def is_needed(self, gap: float) -> bool:
        slow, self.gap = _QUICK * gap > self.gap, gap
        return slow or self.earlier is not None

    def extrapolate(self, problem: Objective, table: Array, of_weights: float) -> Array | None:
        """Update the table, and return the change of the weighted duals if there is any.

        `of_weights` is what the weights take off the dual objective.
        """
        duals, tangents = duals_in(problem, table), tangents_in(problem, table)
        before, points = duals.copy(), np.nan_to_num(tangents.copy(), copy=False, posinf=0.0)
        loss = problem.X.derivatives(problem.loss, problem.targets, points)[0]
        (height,) = summed(problem.comm, loss + problem.targets.total(before * points).sum())
        now, earlier, value = points if problem.loss.smooth else before, self.earlier, float(height - of_weights)
        self.earlier, self.count, self.value = now, self.count + 1 if value >= self.value else 0, value
        if earlier is None or not self.count:
            return None
        ahead = now + (self.count / (self.count + 3) * (now - earlier)).clip(-_FARTHEST, _FARTHEST)
        if problem.loss.smooth:
            set_tangents(problem, table, ahead)
        else:
            duals[:] = points * (points * ahead).clip(0, 1)
        return (duals - before) * problem.targets.weights
