"""A smooth loss on few columns, with many penalties and all the folds on each pass over X.

A predictor and corrector. Nodes are placed along the path, so close that the Hessian changes little from one to the
next. The solutions between two are predicted from both, without reading X. One pass then measures them all, beside
the next node. A point is accepted once a proximal Newton step from it, over all the columns, would gain under `tol`.

The folds' errors follow each other closely, and change slowly along the path. So at a loose `tol` only the first fold
is measured at every point. The others' last measurement is spared where that fold and their own neighbouring points
have passed.

A decrement misleads where a row that owns the Hessian is losing its curvature (see `verification`). The Hessians of
two nodes then differ by a factor of e however close they are, and this solver stops.

Source: Allgower and Georg, Introduction to Numerical Continuation Methods, chapters 2 and 6.
Cost of a node: a Gram matrix, a pass, and one AllReduce for each. Of a point: a few Cholesky factors.
"""

import math
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import TypeVar

import numpy as np

from gramstep.core.arrays import Array, DType
from gramstep.core.pool import in_parallel
from gramstep.core.protocols import Buffer
from gramstep.objective.families import GAUSSIAN
from gramstep.problem.folds import Folds
from gramstep.problem.objective import relative_gap, shifted_coef
from gramstep.solvers.costs import NEGLIGIBLE_COST, Costs
from gramstep.solvers.driver import Stopping
from gramstep.solvers.newton.preconditioners import LEAST_PIVOT
from gramstep.solvers.paths.hessians import Hessians
from gramstep.solvers.paths.nodes import Node, Segment, moved
from gramstep.solvers.paths.points import Origin, PathPoint
from gramstep.solvers.paths.trials import Trial, name_witnesses

T = TypeVar("T")

_DISTANCE = 0.4  # of the margins, from one node to the next
_CHANGE, _AIM = 0.9, 0.7  # the most that the logarithm of a column's curvature may change there, and what is aimed at
_LONGEST = np.log(300), np.log(8)  # in the logarithm of the strength, for a smooth path, and one with corners
_SHORTEST, _SHORTER = 1e-3, 0.7  # in the same; the factor by which a step that goes too far is cut
_SAFETY = 4  # the gap over the predicted gain, if the Hessian is off by as much as it may be
_SLOW, _MOST_STEPS = 0.3, 30  # of the last gap: a step that leaves more has a poor Hessian
_LOOSE = 1e-6  # a tol for which float32 products are enough, and a sampled Hessian
_WITNESSED = 1e-5  # the least tol for unmeasured points: smaller gaps depend on where single weights change sign
_ROWS_AN_UNKNOWN = 50  # of that sample; the gap falls by about this factor in a step
_SINGLE_PIVOT = 1e-3  # with a smaller one, the rounding of float32 would be amplified too much
_THREADED_SOLVE = 1e6  # a cheaper one is mostly Python, and threads would only wait for each other
_EPSILON = float(np.finfo(float).eps)
_DOUBLE: DType = np.dtype(np.float64)
_SINGLE: DType = np.dtype(np.float32)


class Blocks:
    name = "path-newton"

    def __init__(self, folds: Folds, stopping: Stopping, null_objectives: Array, pause: Callable[[], None]) -> None:
        self._folds, self._stopping, self._nulls, self._pause = folds, stopping, null_objectives, pause
        self._problem = problem = folds.problem
        self._shape, self._quadratic = (problem.loss.outputs, problem.width + 1), problem.family is GAUSSIAN
        size, costs = math.prod(self._shape), Costs(problem)
        self._solve_work, self._loose = (
            costs.host_factor(size),
            min(stopping.tol, stopping.refine_to) >= _LOOSE,
        )
        self._cheap = costs.newton_step(problem.width + 1) <= NEGLIGIBLE_COST
        exact = self._quadratic or not self._loose or self._cheap
        share = 1.0 if exact else min(1.0, _ROWS_AN_UNKNOWN * size / problem.totals.effective_rows)
        self._hessians, self._dtype = Hessians(folds, share, _DOUBLE), _DOUBLE
        self._may_round = not (self._quadratic or problem.X.sparse or costs.one_pass < NEGLIGIBLE_COST / _SAFETY)
        self._distance, self._unit = _DISTANCE, problem.family.margin_unit(problem.totals.mean)
        self._shared = np.flatnonzero(problem.unidentified)

    def follow(self, origin: Origin, strengths: Array) -> Iterator[list[PathPoint]]:
        while True:
            done = 0
            for points in self._sweep(origin, strengths):
                origin, done = Origin(strengths[done], np.array([point.coef for point in points])), done + 1
                yield points
            if not (len(strengths := strengths[done:]) and self._take_more_care()):
                return

    def _take_more_care(self) -> bool:
        """False if it cannot."""
        if self._distance < _DISTANCE:
            return False
        self._hessians.share, self._hessians.dtype, self._dtype, self._may_round = 1.0, _DOUBLE, _DOUBLE, False
        self._distance /= 2
        return True

    def _sweep(self, origin: Origin, strengths: Array) -> Iterator[list[PathPoint]]:
        count, trials, done, predicted = len(self._folds), list[Trial](), 0, 0
        coefs: Array | None = self._problem.from_raw(origin.coefs).reshape(count, -1)
        nodes, strength, ahead, reach = list[Node](), origin.strength, origin.strength, 1.0
        while done < len(strengths):
            self._pause()
            if coefs is None and not any(trial.is_due for trial in trials):
                return
            measured = self._measure(coefs, [trial for trial in trials if trial.is_due])
            for trial in trials:
                self._infer(trial)
            self._agree_on(trials)
            if coefs is not None:
                new = self._nodes(coefs, *measured, nodes)
                change = self._problem.agreed(self._change(nodes, new, ahead)) if new else np.inf
                if change <= _CHANGE:
                    stop = int(np.count_nonzero(strengths >= ahead)) if nodes else 0
                    trials += self._predicted(nodes, new, (strength, ahead), strengths, range(predicted, stop))
                    nodes, strength, predicted = new, ahead, stop
                reach *= min(max(_AIM / max(change, _EPSILON), _SHORTER**4), 1 / _SHORTER**2)
                wanted = nodes and predicted < len(strengths) and not any(trial.stalled for trial in trials)
                found = self._next(nodes, strength, reach, strengths[-1]) if wanted else None
                coefs, ahead, reach, pivot = self._problem.agreed(found) or (None, 0.0, 0.0, None)
                if pivot is not None:
                    self._choose_precision(pivot)
            while trials and all(trial.accepted for trial in trials[:count]):
                yield [trial.accepted for trial in trials[:count] if trial.accepted]
                trials, done = trials[count:], done + 1

    # Nodes

    def _next(
        self, nodes: list[Node], strength: float, reach: float, last: float
    ) -> tuple[Array, float, float, float] | None:
        """The next node, if one is near enough: each fold's coefficients, its strength, its reach and a least pivot."""
        problem, each = self._problem, self._folds.each
        reach = min(reach, _LONGEST[not problem.penalty.smooth])
        while reach >= _SHORTEST:
            ahead = (
                last if np.log(strength / last) < reach * (1 + _SHORTER) / (2 * _SHORTER) else strength / np.exp(reach)
            )
            first = nodes[0].solve(problem, each[0].penalty(problem, ahead))
            if self._quadratic or nodes[0].distance(first.w) <= self._distance * self._unit:
                others = self._for_each(
                    lambda at, ahead=ahead: nodes[at].solve(problem, each[at].penalty(problem, ahead)).w,  # type: ignore[misc]
                    range(1, len(nodes)),
                )
                return np.array([first.w, *others]), ahead, reach, first.least_pivot
            reach *= _SHORTER
        return None

    def _choose_precision(self, pivot: float) -> None:
        single = self._may_round and pivot >= _SINGLE_PIVOT
        self._hessians.dtype, self._dtype = (_SINGLE if use else _DOUBLE for use in (single, single and self._loose))

    def _nodes(self, coefs: Array, losses: Array, gradients: Array, margins: Buffer, last: list[Node]) -> list[Node]:
        """None if they overflow, or the columns need another centre."""
        problem, measured = self._problem, list(zip(coefs, losses, gradients, strict=False))
        if not all(np.isfinite(loss) and np.isfinite(gradient).all() for _, loss, gradient in measured):
            return []
        if self._quadratic and last:
            return [moved(node, *own) for node, own in zip(last, measured, strict=True)]
        nodes = []
        for own, hessian, curvature in zip(measured, *self._hessians.at(self._shaped(coefs), margins), strict=True):
            diagonal = hessian.diagonal().reshape(self._shape)
            border = np.einsum("kkj->kj", hessian.reshape(*self._shape, *self._shape)[:, -1])
            if not np.isfinite(diagonal).all() or problem.recentred(diagonal, border) is not problem:
                return []
            movable, size = problem.varying(diagonal).ravel(), self._shape[1]
            for j in self._shared:  # or rounding along their sum would pass for a gap
                hessian[j::size, j::size] += diagonal[:, j].min() / len(diagonal)
            nodes.append(Node(*own, hessian, movable, curvature))
        return nodes

    def _change(self, old: list[Node], new: list[Node], strength: float) -> float:
        """The largest in the logarithm of the curvature of a weight that is in use."""
        change = 0.0
        for fold, before, after in zip(self._folds.each, old, new, strict=False):
            ridge = np.tile(fold.penalty(self._problem, strength).l2, self._shape[0]) + 1e-300
            used = ((before.coef != 0) | (after.coef != 0)) & (before.movable | after.movable)
            logs = np.log(after.hessian.diagonal() + ridge) - np.log(before.hessian.diagonal() + ridge)
            change = max(change, np.abs(logs[used]).max(initial=0.0))
        return change

    # Points

    def _predicted(
        self, old: list[Node], new: list[Node], ends: tuple[float, float], strengths: Array, indices: range
    ) -> list[Trial]:
        problem, segments = self._problem, list(map(Segment, old, new))

        def predict(place: int) -> Trial:
            at, index = place // len(indices), indices[place % len(indices)]  # a fold's Hessians stay in the cache
            segment, penalty = segments[at], self._folds.each[at].penalty(problem, strengths[index])
            share = np.clip((ends[0] - strengths[index]) / ((ends[0] - ends[1]) or 1.0), 0, 1)
            minimum = segment.predict(problem, penalty, share)
            if not self._quadratic and not (self._loose and penalty.has_l1):
                minimum = segment.predict(problem, penalty, segment.position(minimum.w))
            trial = Trial(index, at, penalty, segment, minimum.w)
            if self._quadratic:  # the model is the objective, but for rounding
                rounding = len(minimum.w) * _EPSILON / max(minimum.least_pivot, _EPSILON)
                gain = minimum.remainder + abs(minimum.gain) * rounding**2
                self._judge(trial, segment.last.expansion(minimum.w), gain, measured=False)
            return trial

        trials = sorted(self._for_each(predict, range(len(indices) * len(segments))), key=attrgetter("index"))
        if trials and self._stopping.tol >= _WITNESSED and not (self._cheap or self._quadratic):
            name_witnesses(trials, len(segments))
        self._agree_on(trials)
        return trials

    def _agree_on(self, trials: list[Trial]) -> None:
        """Each rank has solved and judged them by itself."""
        outcomes = self._problem.agreed([(trial.coef, trial.gaps, trial.accepted, trial.stalled) for trial in trials])
        for trial, outcome in zip(trials, outcomes, strict=True):
            trial.coef, trial.gaps, trial.accepted, trial.stalled = outcome

    def _measure(self, ahead: Array | None, trials: list[Trial]) -> tuple[Array, Array, Buffer]:
        """One pass, after which each trial is accepted or corrected. Returns what it found of the node `ahead`."""
        first = 0 if ahead is None else len(ahead)
        coefs = np.array([*(() if ahead is None else ahead), *(trial.coef for trial in trials)])
        folds = np.array([*range(first), *(trial.fold for trial in trials)])
        losses, gradients, margins = self._folds.evaluate(self._shaped(coefs), folds, self._dtype)
        gradients = gradients.reshape(coefs.shape)

        def correct(at: int) -> None:
            trial = trials[at - first]
            minimum = trial.segment.correct(self._problem, trial.penalty, trial.coef, gradients[at])
            singular = minimum.least_pivot < LEAST_PIVOT * _EPSILON and not (trial.penalty.has_l1 or self._shape[0] > 1)
            loss, gain = losses[at], np.inf if singular else abs(minimum.gain) + minimum.remainder
            if self._is_fold(trial):  # it takes the step unmeasured, since held-out losses are linear in the error
                loss, trial.coef = loss + gradients[at] @ (minimum.w - trial.coef), minimum.w
            self._judge(trial, loss, gain, measured=True)
            trial.coef = minimum.w

        self._for_each(correct, range(first, len(coefs)))
        return losses[:first], gradients[:first], margins

    def _judge(self, trial: Trial, loss: float, gain: float, measured: bool) -> None:
        stopping, coef = self._stopping, trial.coef.reshape(self._shape)
        objective = float(loss) + trial.penalty.value(coef)
        gap = relative_gap(_SAFETY * gain, objective, self._nulls[trial.fold])
        slow = not gap < _SLOW * min(trial.gaps, default=np.inf)
        trial.gaps += [gap] * measured
        exhausted = measured and (slow or len(trial.gaps) >= (stopping.max_iter or _MOST_STEPS))
        # Further digits are for the coefficients that users read.
        refined = gap <= stopping.refine_to or (self._is_fold(trial) and not self._cheap)
        if gap <= stopping.tol and (exhausted or refined):
            self._accept(trial, objective, gap)
        else:
            trial.stalled = exhausted

    def _is_fold(self, trial: Trial) -> bool:
        return self._folds.each[trial.fold].counts is not None

    def _infer(self, trial: Trial) -> None:
        if trial.is_open and (gap := trial.witnessed_gap) is not None and gap <= self._stopping.tol:
            loss = trial.segment.last.expansion(trial.coef)
            self._accept(trial, loss + trial.penalty.value(trial.coef.reshape(self._shape)), gap)

    def _accept(self, trial: Trial, objective: float, gap: float) -> None:
        coef = shifted_coef(trial.coef.reshape(self._shape), self._problem.centre, -1.0)
        trial.accepted = PathPoint(coef, objective, gap, len(trial.gaps))

    def _for_each(self, task: Callable[[int], T], places: range) -> list[T]:
        @np.errstate(over="ignore", invalid="ignore")
        def part(start: int, stop: int) -> list[T]:
            return [task(place) for place in places[start:stop]]

        threads = self._problem.X.threads if self._solve_work > _THREADED_SOLVE else 1
        return [
            each for some in in_parallel(part, len(places), threads, len(places) * self._solve_work) for each in some
        ]

    def _shaped(self, coefs: Array) -> Array:
        return coefs.reshape(len(coefs), *self._shape)
