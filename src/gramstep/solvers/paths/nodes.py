"""Nodes: points near a path at which each fold's gradient and Hessian are known, and the models between two of them."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from gramstep.backends.protocols import Minimum, Quadratic
from gramstep.core.arrays import Array
from gramstep.objective.penalties import Penalty
from gramstep.problem.objective import Objective
from gramstep.solvers.proximal.subproblems import GRAM_RTOL

_SWEEPS = 2  # the signs at a neighbouring penalty are nearly all right
_TIE_BREAK = 1e-9  # of the L1 penalty: over rounding, and below the digits that a path has
_ROUNDING = 1e-9  # of the L1 penalty: a gradient that exceeds it by less does not show that a weight should move


@dataclass(frozen=True, eq=False)
class Node:
    """Of one fold's mean loss, without the penalty. Vectors are flat, one output after another."""

    coef: Array
    loss: float
    gradient: Array
    hessian: Array
    movable: Array
    curvature: float
    """The mean over the rows."""

    def distance(self, coef: Array) -> float:
        """The root mean square of the margins' changes, weighted by their curvature."""
        step = coef - self.coef
        return float(np.sqrt(max(step @ self.hessian @ step, 0.0) / (self.curvature or 1.0)))

    def solve(self, problem: Objective, penalty: Penalty) -> Minimum:
        """The minimum of its quadratic model plus this penalty."""
        return _minimum(problem, penalty, self, self.coef, self.gradient, self.hessian.copy())

    def expansion(self, coef: Array) -> float:
        """The loss by that model."""
        step = coef - self.coef
        return float(self.loss + step @ (self.gradient + self.hessian @ step / 2))


class Segment:
    """Between two nodes the Hessian is interpolated, and the gradient with it to third order."""

    def __init__(self, first: Node, last: Node) -> None:
        self.first, self.last, self._chord = first, last, last.coef - first.coef
        before, after = first.hessian @ self._chord, last.hessian @ self._chord
        self._bend, self._axis = (after - before) / 2, after + before

    def position(self, coef: Array) -> float:
        """Of the nearest point on the chord, from 0 to 1."""
        length = self._axis @ self._chord
        return min(max(self._axis @ (coef - self.first.coef) / length, 0.0), 1.0) if length > 0 else 1.0

    def predict(self, problem: Objective, penalty: Penalty, share: float) -> Minimum:
        """The minimum of the model that is made this far along the chord."""
        first, last = self.first, self.last
        gradient = first.gradient + share * (last.gradient - first.gradient) - share * (1 - share) * self._bend
        return _minimum(problem, penalty, last, first.coef + share * self._chord, gradient, self._hessian(share))

    def correct(self, problem: Objective, penalty: Penalty, coef: Array, gradient: Array) -> Minimum:
        """A proximal Newton step, given the true gradient."""
        return _minimum(problem, penalty, self.last, coef, gradient, self._hessian(self.position(coef)))

    def _hessian(self, share: float) -> Array:
        if self.first.hessian is self.last.hessian:
            return self.last.hessian.copy()
        hessian = self.last.hessian - self.first.hessian
        hessian *= share
        return np.add(hessian, self.first.hessian, out=hessian)


def _minimum(problem: Objective, penalty: Penalty, node: Node, coef: Array, gradient: Array, hessian: Array) -> Minimum:
    """`hessian` is overwritten."""
    flat = penalty.tiled(problem.loss.outputs)
    l1, ridge, coef = flat.l1 * _tie_breaks(len(coef)), flat.l2, flat.projected(coef)
    diagonal = np.einsum("jj->j", hessian)
    diagonal += ridge
    movable, gradient = node.movable | (ridge > 0), gradient + ridge * coef
    model = Quadratic(coef, gradient, diagonal * movable, replace(flat, l1=l1), GRAM_RTOL)
    minimum = problem.X.minimise(model, hessian, _SWEEPS)
    if not (unseen := (model.diagonal == 0) & (l1 > 0)).any():
        return minimum
    # The Hessian has no row of these columns. That is right only if the gradient has none either.
    w, wrong = flat.projected(np.where(unseen, 0.0, minimum.w)), np.abs(gradient) > (1 + _ROUNDING) * l1
    gain = np.inf if wrong[unseen].any() else minimum.gain + l1 @ (np.abs(minimum.w) - np.abs(w))
    return minimum._replace(w=w, gain=gain)


@functools.cache
def _tie_breaks(size: int) -> Array:
    """A lasso has many minima where columns are dependent, and its path would jump among them. This picks one."""
    return 1 + _TIE_BREAK * np.random.default_rng(0).random(size)


def moved(node: Node, coef: Array, loss: float, gradient: Array) -> Node:
    """With the same Hessian."""
    return replace(node, coef=coef, loss=loss, gradient=gradient)
