"""Follow the paths of some folds: by a solver for paths where one applies, and otherwise a penalty at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from gramstep.core.arrays import Array
from gramstep.fitting.choice import refinement
from gramstep.fitting.options import Options
from gramstep.fitting.paths.nulls import Nulls
from gramstep.fitting.paths.trace import Trace
from gramstep.fitting.solve import Solution, Start, solve, without_shared_part
from gramstep.problem.folds import Folds
from gramstep.problem.objective import Objective
from gramstep.solvers.costs import LARGEST_GRAM, NEGLIGIBLE_COST, Costs
from gramstep.solvers.driver import Stopping
from gramstep.solvers.paths.blocks import Blocks
from gramstep.solvers.paths.points import Origin, PathPoint, PathSolver
from gramstep.solvers.paths.working_set import WorkingSets
from gramstep.solvers.proximal.subproblems import is_local

_FACTORS_A_POINT, _POINTS_A_NODE = 3, 8  # that `Blocks` takes, roughly
_PASSES_A_POINT = 8, 30  # that it must beat: those of coordinate descent, and of a solve of its own
_MOST_FOLDS = 12  # in a block: ten-fold cross-validation at once
_HESSIANS_A_FOLD, _FREE_BYTES, _SHARE_OF_X = 6, 64 << 20, 0.25  # at once; the memory that they may take
_COARSE = 0.3  # of the last penalty: on such a grid, a solver for paths that has failed once is not worth another try
_FINEST = 1e-22  # a gap at which coefficients have ten digits
_AT_THE_TOP = 1 - 1e-12  # of the least penalty that leaves every weight zero: the rest is its rounding


def path_solver(problem: Objective, options: Options) -> tuple[type[Blocks | WorkingSets] | None, int]:
    """Its kind, if there is one for this problem, and how many folds it takes at once."""
    if options.solver != "auto" or not problem.loss.smooth or problem.family.estimates_theta:
        return None, 1
    costs, size = Costs(problem), problem.loss.outputs * (problem.width + 1)
    by_columns = problem.penalty.has_l1 and is_local(problem)
    cost = _FACTORS_A_POINT * costs.host_factor(size) + costs.newton_step(problem.width + 1) / _POINTS_A_NODE
    room = max(_FREE_BYTES, _SHARE_OF_X * problem.design.stored * problem.X.dtype.itemsize / problem.comm.size)
    folds = int(room / (_HESSIANS_A_FOLD * 8 * size**2))
    if (
        folds
        and size <= LARGEST_GRAM // 2
        and cost <= max(NEGLIGIBLE_COST, _PASSES_A_POINT[not by_columns] * costs.one_pass)
    ):
        return Blocks, min(folds, _MOST_FOLDS)
    return (WorkingSets, problem.X.threads) if by_columns else (None, 1)


def _is_fine(strengths: Array) -> bool:
    return bool(np.median(strengths[1:] / strengths[:-1].clip(1e-300)) > _COARSE) if len(strengths) > 1 else False


class Follower:
    """It fills a trace for each fold, and calls `pause` between steps. Every method is collective."""

    def __init__(
        self, folds: Folds, nulls: Nulls, traces: list[Trace], options: Options, pause: Callable[[], None]
    ) -> None:
        self._folds, self._nulls, self._traces, self._options, self._pause = folds, nulls, traces, options, pause
        self._tops, self._has_l1 = nulls.tops(folds), folds.problem.penalty.has_l1
        self._solutions: dict[int, Solution] = {}

    def follow(self, strengths: Array) -> Iterator[int]:
        """Yields the place of each penalty once all the folds have it."""
        problem, options = self._folds.problem, self._options
        stopping = Stopping(
            options.tol, options.max_iter, max(refinement(problem, options.tol), min(_FINEST, options.tol))
        )
        kind = path_solver(problem, options)[0]
        solver: PathSolver | None = kind(self._folds, stopping, self._nulls.objectives, self._pause) if kind else None
        done, retry_at, patience = min(len(trace.points) for trace in self._traces), 0, 1
        while done < len(strengths):
            if solver and done >= retry_at and strengths[done] > 0 and not self._at_null(strengths[done]).all():
                rest, before = strengths[done:], done
                for points in solver.follow(self._origin(strengths, done), rest[rest > 0]):
                    self._solutions.clear()
                    self._add(done, strengths[done], [(point, solver.name) for point in points])
                    yield done
                    done += 1
                patience = 1 if done > before + 1 else 2 * patience  # a hard stretch tends to go on
                retry_at = done + patience if _is_fine(strengths) else len(strengths)
            else:
                self._add(done, strengths[done], [self._alone(at, strengths, done) for at in range(len(self._folds))])
                yield done
                done += 1

    def _at_null(self, strength: float) -> Array:
        return (strength >= _AT_THE_TOP * self._tops) & (self._has_l1 and self._nulls.smooth)

    def _origin(self, strengths: Array, done: int) -> Origin:
        if done and strengths[done - 1] < self._tops.max():
            return Origin(strengths[done - 1], np.array([trace.coef(done - 1) for trace in self._traces]))
        return Origin(max(self._tops.max(), strengths[done]), self._nulls.coefs)

    def _alone(self, at: int, strengths: Array, done: int) -> tuple[PathPoint, str]:
        if self._at_null(strengths[done])[at]:
            return self._null(at, strengths[done]), ""
        start = self._solutions.get(at) or (Start(self._traces[at].coef(done - 1)) if done else None)
        problem = self._folds.each[at].objective(self._folds.problem, strengths[done])
        solution = self._solutions[at] = solve(problem.uncentred(), self._options, start, lambda *_: self._pause())
        result = solution.result
        point = PathPoint(solution.coef, result.objective, result.gap, len(result.history), solution.theta)
        return point, result.plan.solver

    def _null(self, at: int, strength: float) -> PathPoint:
        nulls, problem = self._nulls, self._folds.problem
        penalty = problem.agreed(self._folds.each[at].penalty(problem, strength).value(nulls.coefs[at]))
        return PathPoint(nulls.coefs[at].copy(), nulls.objectives[at] + penalty, 0.0, 0, nulls.thetas[at])

    def _add(self, done: int, strength: float, found: list[tuple[PathPoint, str]]) -> None:
        for at, (trace, (point, solver), is_null) in enumerate(
            zip(self._traces, found, self._at_null(strength), strict=True)
        ):
            if len(trace.points) == done:
                without_shared_part(self._folds.problem, point.coef)
                trace.add(self._null(at, strength) if is_null else point, solver, self._has_l1)
