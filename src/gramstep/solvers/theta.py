"""The negative binomial with an unknown theta: the coefficients at a fixed theta, and theta at fixed means, in turn.

The two are orthogonal in the expected information, so a few rounds are enough. The penalty does not depend on theta.

Sources: Lawless, Canadian Journal of Statistics 1987; Venables and Ripley, Modern Applied Statistics with S, 7.4.
Cost of a step: one solve, warm started; a few sums over the rows, each an AllReduce of two words.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from gramstep.core.arrays import Array
from gramstep.core.buffers import on_host
from gramstep.core.collective import summed
from gramstep.core.protocols import Buffer
from gramstep.objective.bracketing import bracketed_newton
from gramstep.problem.objective import Objective
from gramstep.solvers.driver import Solver, State, Stopping, drive

_ROUGHLY = Stopping(1e-4, verified=False)  # Poisson's fit, which only gives the first means
_SMALLEST, _LARGEST = 1e-8, 1e6  # of theta, the second over the mean: beyond it the variance is Poisson's to six digits
_ROUNDING = 1e-8  # of a mean log-likelihood at such a theta


@dataclass(kw_only=True, eq=False)
class ThetaState(State):
    coef: Array | None
    theta: float


class Theta(Solver[ThetaState]):
    """Its gap is that of the last solve, plus the square of the relative change in the variance since."""

    step_limit = 100

    def __init__(
        self, problem: Objective, name: str, solver_for: Callable[[Objective], Solver[Any]], stopping: Stopping
    ) -> None:
        self.problem, self.name, self._solver_for, self._stopping = problem, name, solver_for, stopping
        self._likelihood = Likelihood(problem)

    def init(self, start: Array | None, earlier: State | None = None) -> ThetaState:
        theta = earlier.theta if isinstance(earlier, ThetaState) else np.inf
        if start is not None and theta == np.inf and self.problem.evaluate(start).finite:
            theta = self._likelihood.best(start, theta)
        return ThetaState(objective=self.problem.null_loss, gap=None, coef=start, theta=theta)

    def step(self, state: ThetaState) -> ThetaState:
        problem, cold = self.problem, state.coef is None
        solver = self._solver_for(problem.with_theta(state.theta))
        start = None if state.coef is None else solver.problem.from_raw(problem.raw(state.coef))
        stopping = replace(_ROUGHLY, max_iter=self._stopping.max_iter) if cold else self._stopping
        inner = drive(solver, solver.init(start), stopping, lambda _: self.pause and self.pause())
        coef = problem.from_raw(solver.problem.raw(solver.solution(inner)))
        theta, size = self._likelihood.best(coef, state.theta), max(problem.totals.mean[0], 1.0)
        change = np.log1p(size / theta) - np.log1p(size / state.theta)
        gap = 1.0 if cold or inner.gap is None else inner.gap
        objective = problem.with_theta(theta).evaluate(coef, lean=True).objective
        settled = not cold and change**2 <= self._stopping.tol < gap  # the solve has stopped short, and would again
        return replace(state, objective=objective, gap=gap + change**2, coef=coef, theta=theta, finished=settled)

    def solution(self, state: ThetaState) -> Array:
        return self.problem.null_model() if state.coef is None else state.coef

    def details(self, state: ThetaState) -> dict[str, Any]:
        return {"theta": float(state.theta)}


class Likelihood:
    """As a function of theta. Its gamma functions depend on the targets alone, of which few are distinct.

    Earlier rows of a stream count as a quadratic in the logarithm, by the `earlier` estimate and its `information`.
    """

    def __init__(self, problem: Objective, earlier: float = 1.0, information: float = 0.0) -> None:
        self._problem, y = problem, problem.targets.y
        self._earlier, self._pull = np.log(earlier) if information else 0.0, information / problem.totals.weight
        self._values, places = problem.design.kept(
            "distinct targets", lambda: np.unique(on_host(y), return_inverse=True), y
        )
        self._weights = problem.targets.weights / problem.totals.weight
        self._shares = np.bincount(places, on_host(self._weights), len(self._values))

    def best(self, coef: Array, near: float) -> float:
        """The theta that is most likely at these coefficients, or infinity if that is Poisson's limit."""
        problem, weights, y = self._problem, self._weights, self._problem.targets.y
        if not (problem.totals.mean[0] or self._pull):
            return np.inf
        means = self._means(coef)
        excess, squares = summed(problem.comm, weights @ ((y - means) ** 2 - y), weights @ means**2)
        largest = _LARGEST * max(problem.totals.mean[0], 1.0)
        guess = near if near < np.inf else squares / excess if excess > 0 else 1.0
        start, low, high = problem.agreed(
            np.log([min(max(float(guess), 2 * _SMALLEST), largest / 4), _SMALLEST, largest])
        )
        theta = problem.agreed(
            float(np.exp(bracketed_newton(lambda at: self._derivatives(at, means), start, (low, high), 1.0)))
        )
        # With no excess of variance, Poisson's limit is a maximum too.
        is_limit = theta > largest / 2 or (excess <= 0 and self._over_poisson(theta, means) <= _ROUNDING)
        return np.inf if is_limit and not self._pull else theta

    def information(self, coef: Array, theta: float) -> float:
        """On the logarithm of theta, of these rows and the earlier ones."""
        if theta == np.inf:
            return 0.0
        curvature = self._problem.agreed(self._derivatives(np.log(theta), self._means(coef))[1])
        return max(curvature, self._pull) * self._problem.totals.weight

    def _means(self, coef: Array) -> Buffer:
        problem = self._problem
        margins = problem.X.margins(problem.raw(coef)) + problem.offset
        return problem.family.link.mean(np.where(self._weights > 0, margins[0], 1.0))

    def _derivatives(self, log_theta: float, means: Buffer) -> tuple[float, float]:
        """Of the mean log-likelihood, negated, by the logarithm of theta."""
        theta, weights = np.exp(log_theta), self._weights
        first, second = (
            self._shares @ (special.polygamma(n, theta + self._values) - special.polygamma(n, theta)) for n in (0, 1)
        )
        inverse = 1 / (theta + means)
        errors = (means - self._problem.targets.y) * inverse
        first += weights @ errors - weights @ np.log1p(means / theta)
        second += weights @ (inverse * (means / theta - errors))
        slope, curvature = summed(self._problem.comm, -theta * first, -theta * (first + theta * second))
        return float(slope + self._pull * (log_theta - self._earlier)), float(curvature + self._pull)

    def _over_poisson(self, theta: float, means: Buffer) -> float:
        """How much higher the mean log-likelihood is than Poisson's."""
        values, y = self._values, self._problem.targets.y
        gammas = self._shares @ (special.gammaln(theta + values) - special.gammaln(theta) - values * np.log(theta))
        return float(
            summed(self._problem.comm, gammas + self._weights @ (means - (theta + y) * np.log1p(means / theta)))[0]
        )
