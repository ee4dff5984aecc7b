"""Any loss and penalty, by consensus ADMM: minimise sum_r f_r(w_r) + penalty(z) subject to w_r = z.

    w_r <- argmin f_r(w) + |w - z + u_r|^2 / 2        in a diagonal metric, of strength rho
    z   <- prox of the penalty at mean(w_r + u_r)
    u_r <- u_r + w_r - z

Source: Boyd et al., Foundations and Trends in Machine Learning 2011, sections 3.4 and 7.
Cost of a step: one local solve, one pass, and one AllReduce of 2d words, or of d with local SGD.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.core.errors import DivergenceError, option
from gramstep.core.settings import ADMM
from gramstep.objective.penalties import Penalty
from gramstep.problem.objective import Objective
from gramstep.solvers.driver import Solver, State

LocalSolve = Callable[[Objective, Array, float, int], tuple[Array, float]]
"""(problem, start, relative tolerance, round) -> the solution, and its relative gap if that is known, else 0."""

_EXACT_ROUNDS, _SGD_ROUNDS = 5000, 20  # local SGD has no gap to stop on, and gains little after these
_FIRST_RHO, _RHO_RANGE = 0.1, (1e-8, 1e4)  # relative to the curvature of all ranks' rows
_IMBALANCE = 4  # the ratio of squared residuals that changes rho
_ADAPT_SPACING = 10  # rounds after which it does so less often
_LOCAL_TOL = 1e-3  # of the gap, so that the local errors do not show in it
_LEAST_RIDGE = 1e-5  # of a column's curvature: what stands in for a ridge in the bound


@dataclass(kw_only=True, eq=False)
class AdmmState(State):
    consensus: Array
    local: Array
    scaled_dual: Array
    rho: float


class Admm(Solver[AdmmState]):
    name = "admm"

    def __init__(
        self,
        problem: Objective,
        own_rows: Objective,
        settings: ADMM,
        local_solve: LocalSolve,
        max_iter: int | None,
        primal: Solver[Any] | None,
    ) -> None:
        """`own_rows` is the problem of this rank's rows alone."""
        self.problem, self._own_rows, self._settings, self._local_solve = problem, own_rows, settings, local_solve
        self._exact, self._primal = settings.local_epochs is None, primal
        self.step_limit = max_iter or (_EXACT_ROUNDS if self._exact else _SGD_ROUNDS)
        self._share = own_rows.totals.weight / problem.totals.weight
        weights = problem.targets.weights[None] * problem.typical_curvature
        (self._curvatures,) = problem.hessian_border(weights)[0]
        if not np.isfinite(self._curvatures).all():
            raise DivergenceError("the variance of a column overflows; rescale the largest columns")
        self._curvatures[~problem.varying(self._curvatures[None])[0]] = 1.0
        self._metric = self._curvatures + problem.penalty.l2 if settings.rho == "auto" else np.ones(problem.width + 1)

    def init(self, start: Array | None, earlier: State | None = None) -> AdmmState:
        point = self.problem.first_point(start)
        rho = earlier.rho if isinstance(earlier, AdmmState) else _FIRST_RHO / self.problem.comm.size
        rho = rho if self._settings.rho == "auto" else self._settings.rho
        z, dual = point.coef, np.zeros_like(point.coef)
        if start is not None and self._share:  # at the optimum, each rank's dual balances its gradient
            own = self._own_rows.evaluate(z).gradient - self.problem.penalty.l2 * z
            dual = -self._share * own / (rho * self._metric)
        return AdmmState(objective=point.objective, gap=None, consensus=z, local=z, scaled_dual=dual, rho=rho)

    def step(self, state: AdmmState) -> AdmmState:
        problem, z, ranks = self.problem, state.consensus, self.problem.comm.size
        strength, centre = state.rho * self._metric, z - state.scaled_dual
        w, shortfall = self._solve_locally(state, centre, strength)
        # Each rank's f_r lies above its tangent at w_r, whose slope the local optimum gives: that bounds F*.
        slope, loss_at_z = strength * (centre - w), self._loss_at(z)
        below = loss_at_z - self._loss_at(w) - np.vdot(slope, z - w) + shortfall
        total, slope, (loss_at_z, below, primal_residual) = summed(
            problem.comm,
            w + state.scaled_dual,
            slope if self._exact else [],  # only the gap needs it
            [loss_at_z, below, np.sum(self._metric * (w - z) ** 2)],
        )
        if not np.isfinite(total).all():
            raise DivergenceError(
                f"a local fit diverged in round {state.steps + 1} of ADMM; use {option('solver', 'auto')}"
            )
        state.objective = problem.objective(loss_at_z * problem.totals.weight, z)
        state.gap = problem.relative(max(below, 0.0) + self._slack(z, slope), state.objective) if self._exact else None
        state.local, state.consensus = w, problem.penalty.prox(total / ranks, ranks * strength)
        state.scaled_dual = state.scaled_dual + w - state.consensus
        if self._settings.rho == "auto":
            self._adapt(state, float(primal_residual), ranks * float(np.sum(self._metric * (state.consensus - z) ** 2)))
        return state

    def verify(self, state: AdmmState, tol: float) -> None:
        """The bound rests on local solves and on a ridge that may not be there, so a primal solver must agree."""
        if state.gap is not None and state.gap <= tol and self._primal is not None:
            at = self._primal.init(state.consensus)
            self._primal.verify(at, tol)
            state.objective, state.gap = at.objective, max(state.gap, at.gap)

    def _solve_locally(self, state: AdmmState, centre: Array, strength: Array) -> tuple[Array, float]:
        """In w - centre this is a plain ridge problem, with the centre's margins as its offset."""
        own = self._own_rows
        if not self._share:
            return centre, 0.0
        offset = own.X.margins(own.raw(centre)) + own.offset
        penalty = Penalty(0 * strength, strength / self._share)
        local = replace(own, targets=replace(own.targets, offset=offset), penalty=penalty)
        tol = _LOCAL_TOL * min(state.gap or 1.0, _LOCAL_TOL)
        try:
            change, gap = self._local_solve(local, state.local - centre, tol, state.steps)
        except DivergenceError:  # the sums will tell every rank
            return centre * np.nan, 0.0
        return centre + change, gap * self._share * state.objective

    def _loss_at(self, coef: Array) -> float:
        problem = self.problem
        return problem.X.gradient(problem.loss, problem.targets, problem.raw(coef))[0] / problem.totals.weight

    def _slack(self, z: Array, slope: Array) -> float:
        """How far slope . w + penalty(w) falls below its value at z; a little curvature stands in for a ridge."""
        penalty = self.problem.penalty
        smooth = slope + penalty.l2 * z
        smooth[:, -1] *= self.problem.fit_intercept
        least = penalty.steepest(z, smooth)
        return float(np.sum(least**2 / (2 * np.where(penalty.l2 > 0, penalty.l2, _LEAST_RIDGE * self._curvatures))))

    def _adapt(self, state: AdmmState, primal_residual: float, dual_residual: float) -> None:
        """Balance the ranks' disagreement against the movement of the consensus, ever more rarely."""
        disagreement = max(primal_residual - dual_residual, 0.0)
        is_due = state.steps % (1 + state.steps // _ADAPT_SPACING) == 0
        if is_due and max(disagreement, dual_residual) > _IMBALANCE * min(disagreement, dual_residual):
            rho = float(np.clip(state.rho * (2.0 if disagreement > dual_residual else 0.5), *_RHO_RANGE))
            state.scaled_dual *= state.rho / rho
            state.rho = rho

    def solution(self, state: AdmmState) -> Array:
        return state.consensus

    def details(self, state: AdmmState) -> dict[str, Any]:
        return {"rho": state.rho}
