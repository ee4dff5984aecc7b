"""A chunk of a stream beside the expansion of the earlier rows, with its whole Hessian, by proximal Newton steps.

The earlier rows hold most of the curvature, so the chunk's own Gram matrix is formed again only if steps gain little.

Cost of a step: one pass, and one AllReduce of d words. A new Gram matrix adds one AllReduce of d^2 words.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from gramstep.backends.protocols import Quadratic
from gramstep.core.arrays import Array, inner
from gramstep.objective.penalties import Penalty
from gramstep.problem.expansion import Expansion
from gramstep.problem.objective import Objective, Point, relative_gap, shifted_coef
from gramstep.solvers.hessian import loss_hessian
from gramstep.solvers.proximal.solver import ProxNewton, ProxNewtonState
from gramstep.solvers.proximal.subproblems import GRAM_RTOL, SWEEPS

_SLOW = 0.03  # of the last decrement: a step that leaves more would gain by a new Gram matrix
_NEGLIGIBLE = 0.01  # of the tolerance: a decrement that ends the solve, however old the Gram matrix
_RESOLUTION = 1e-12  # of the intercept's square: with targets that are all equal, no more can be asked


@dataclass(frozen=True, eq=False)
class _WithEarlier(Penalty):
    """To the chunk's objective, the earlier rows are a further penalty."""

    earlier: Expansion = field(kw_only=True)

    def _along(self, coef: Array) -> tuple[float, Array]:
        return self.earlier.along(shifted_coef(coef, self.earlier.centre, -1.0))

    def value(self, coef: Array) -> float:
        return super().value(coef) + self._along(coef)[0]

    def slope(self, coef: Array) -> Array:
        return super().slope(coef) + self._along(coef)[1]


class BesideEarlier(ProxNewton):
    """`earlier` is in the problem's view, and `hessian` is the chunk's near the start. Both are sums over rows."""

    def __init__(self, problem: Objective, earlier: Expansion, tol: float, hessian: Array | None = None) -> None:
        self._plain, self._earlier = problem, earlier.times(1 / problem.totals.weight)
        own = problem.penalty
        super().__init__(replace(problem, penalty=_WithEarlier(own.l1, own.l2, own.bounds, earlier=self._earlier)), tol)
        self._hessian = None if hessian is None else self._of_all_rows(hessian)

    def verify(self, state: ProxNewtonState, tol: float) -> None:
        """The earlier rows keep their curvature, whatever the chunk's does."""

    def _relative(self, gap: float, point: Point) -> float:
        """Where the fit is perfect, the spread of the margins stands for the null model's loss, which is not kept."""
        assert self._hessian is not None
        squares = (self._hessian.diagonal().reshape(point.coef.shape) * point.coef**2).sum(axis=0)
        return relative_gap(gap, point.objective, squares[:-1].sum() + _RESOLUTION * squares[-1])

    def _of_all_rows(self, own: Array) -> Array:
        size = self._earlier.coef.size
        hessian = own / self.problem.totals.weight + self._earlier.hessian
        if len(own) > 1:  # what all classes share has no curvature, so rounding alone would make a long step in it
            free = np.flatnonzero(self._plain.unidentified)
            hessian[:, free, :, free] += np.einsum("kjkj->j", hessian)[free, None, None] / len(own) ** 2
        hessian = hessian.reshape(size, size)
        hessian.flat[:: size + 1] += np.tile(self.problem.penalty.l2, len(own))
        return hessian

    def _model_step(
        self, problem: Objective, point: Point, state: ProxNewtonState
    ) -> tuple[Array, float, float, float]:
        enough = max(_SLOW * state.decrement, _NEGLIGIBLE * self._tol * abs(point.objective))
        if self._hessian is not None and (found := self._step_by(self._hessian, point))[1] <= enough:
            return found
        self._hessian = self._of_all_rows(loss_hessian(self._plain, point))
        return self._step_by(self._hessian, point)

    def _step_by(self, hessian: Array, point: Point) -> tuple[Array, float, float, float]:
        problem, start, diagonal = self.problem, point.coef.flatten(), hessian.diagonal().reshape(point.coef.shape)
        penalty, movable = self._plain.penalty.tiled(len(point.coef)), diagonal * problem.varying(diagonal)
        model = Quadratic(start, point.gradient.flatten(), movable.ravel(), penalty, GRAM_RTOL)
        w, _, remainder, _ = problem.X.minimise(model, hessian, SWEEPS)
        decrement = -inner(model.gradient, w - start) - inner(np.abs(w) - np.abs(start), penalty.l1)
        return problem.agreed(((w - start).reshape(point.coef.shape), decrement, remainder, 0.0))
