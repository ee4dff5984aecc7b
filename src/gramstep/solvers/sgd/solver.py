"""Mini-batch SGD on an R x C grid of ranks: s-step SGD inside each team of C, model averaging across the R teams.

For a block Y of s batches, a team sums r = Y w and G = Y Y'. Every margin of the block follows from those, so the
next s steps need no further message, and are plain SGD's up to rounding. G does not depend on w, so it is kept.

Sources: Devarakonda, Simó Muñoz and Guidi, arXiv 2606.18463; Devarakonda and Kannan, arXiv 2501.07526.
Cost of s steps of b rows in a team: one AllReduce of s b words, and until G is kept one of s (s - 1) b^2 / 2 words.
Cost of an averaging: one AllReduce of d / C words. A `step` of this solver is an epoch.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramstep.backends.protocols import Stepper, gram_words
from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.core.errors import DivergenceError, option
from gramstep.core.protocols import Buffer, Communicator
from gramstep.problem.objective import Objective
from gramstep.solvers.driver import Solver, State
from gramstep.solvers.sgd.gram_blocks import Bundle, GramBlocks
from gramstep.solvers.sgd.replay import Replays
from gramstep.solvers.sgd.schedule import Schedule, Span, cut
from gramstep.solvers.sgd.step_size import Tuning

_RETRIES, _BACKOFF = 24, 3  # an epoch that diverges is repeated at a rate this much lower: 1e-11 of it in the end
_SAME_START = 2  # repeats after which the last epoch's end is to blame, and the start moves towards the null model
_DIVERGED, _DIVERGED_AS_GIVEN = 3, 1e6  # times the first loss, under the automatic rate and under the user's own
_LIMIT_GROWTH = 1.5  # at each repeat: the limit rests on a few rows, and may itself be what is wrong
_ROUNDING = 1e-9  # of the loss's constant, which a perfect fit cancels
_SCALE_BACKOFF, _SMALLEST_SCALE = 16, 2.0**-24  # of fp16 margins after an overflow; the least number that fp16 holds
_DECAY_START, _DECAY_POWER = 1.3, 1.5  # the rate is flat for the first quarter or so, and then falls to zero
_CHUNKS_BETWEEN_PAUSES = 16  # a pause costs a message


@dataclass(frozen=True, eq=False)
class Tile:
    """This rank's place in the grid."""

    stepper: Stepper
    rows: int
    columns: Array
    team: Communicator
    """The ranks with the same rows."""
    across: Communicator
    """The ranks with the same columns."""
    grams: dict[Bundle, Buffer]
    """The Gram blocks that are kept, which outlive a solve."""


@dataclass(kw_only=True, eq=False)
class SgdState(State):
    weights: Array
    """Of the tile's columns and the intercept, in scaled coordinates."""
    rate: float
    loss_limit: float
    """An epoch whose mean loss is above this has diverged."""
    margin_scale: float
    overflows: int = 0


class Sgd(Solver[SgdState]):
    name = "sgd"

    def __init__(
        self,
        problem: Objective,
        tile: Tile,
        schedule: Schedule,
        tuning: Tuning,
        gram_memory: int,
        largest_scale: float,
        seed: int,
    ) -> None:
        """`largest_scale` is the most that margins are scaled by before rounding: 1 unless they can overflow."""
        self.problem, self.tile, self.step_limit = problem, tile, schedule.epochs
        self._schedule, self._tuning, self._largest_scale, self._seed = schedule, tuning, largest_scale, seed
        self._batch, self._own = schedule.batch // schedule.teams, np.append(tile.columns, problem.width)
        self._adaptive = tuning.adaptive
        self._grams = GramBlocks(tile.stepper, tile.team, self._batch, gram_memory, tile.grams)
        self._chunks = cut((0, schedule.steps), schedule.chunk)
        chunk_words = schedule.chunk_blocks * gram_words(schedule.s * self._batch, self._batch)
        self.replays = Replays(tile.stepper, tile.team, tile.across, chunk_words)

    def close(self) -> None:
        """Before the tile's groups are ended, which waits for every recording of their sums."""
        try:
            self.tile.stepper.close()
        finally:
            self.replays.close()

    def init(self, start: Array | None, earlier: State | None = None) -> SgdState:
        problem = self.problem
        if start is None:
            start = problem.null_model() * self._adaptive
        loss, weights = problem.rough_loss(start), self._weights_of(start)
        rounding = _ROUNDING * abs(problem.totals.constant) + 1e-30
        loss_limit = (_DIVERGED if self._adaptive else _DIVERGED_AS_GIVEN) * max(loss, problem.null_loss) + rounding
        rate = self._tuning.rate
        return SgdState(
            objective=loss,
            gap=None,
            weights=weights,
            rate=rate,
            loss_limit=loss_limit,
            margin_scale=self._largest_scale,
        )

    def _weights_of(self, coef: Array) -> Array:
        return np.divide(coef, self._tuning.scale, out=np.zeros_like(coef), where=self._tuning.scale > 0)[:, self._own]

    def step(self, state: SgdState) -> SgdState:
        start = state.weights
        for attempt in range(_RETRIES):
            self.tile.stepper.load(start, state.margin_scale)
            with np.errstate(over="ignore", invalid="ignore"):
                self._epoch(state)
                weights, loss, penalty, overflows = self._epoch_totals()
            state.overflows += overflows
            if loss <= state.loss_limit and np.isfinite(penalty) and not overflows:
                state.weights, state.objective = weights, loss + penalty
                state.margin_scale = min(2 * state.margin_scale, self._largest_scale)
                state.finished = state.steps + 1 == self._schedule.epochs
                return state
            if overflows and self._largest_scale > 1 and state.margin_scale > _SMALLEST_SCALE:
                state.margin_scale /= _SCALE_BACKOFF
            elif self._adaptive:
                state.rate /= _BACKOFF
                state.loss_limit *= _LIMIT_GROWTH
                if attempt >= _SAME_START:
                    start = (start + self._weights_of(self.problem.null_model())) / 2
            else:
                break
        if self._adaptive and np.isfinite(self.problem.null_objective):  # the epoch is lost, but the fit is not
            state.weights, state.finished = start, state.steps + 1 == self._schedule.epochs
            return state
        advice = f"try {option('solver', 'auto')}" if self._adaptive else 'lower it, or use learning_rate="auto"'
        raise DivergenceError(
            f"SGD diverged in epoch {state.steps + 1} with a learning rate of {state.rate:.3g}; {advice}"
        )

    def _epoch(self, state: SgdState) -> None:
        schedule, stepper, chunks = self._schedule, self.tile.stepper, self._chunks
        if schedule.shuffle:
            chunks = [chunks[at] for at in np.random.default_rng([self._seed, state.steps]).permutation(len(chunks))]
        grams = None if self.replays.enabled else self._stream(chunks)
        done, unshrunk, rate_sum = 0, 0, 0.0
        for at, chunk in enumerate(chunks, 1):
            if self.pause is not None and at % _CHUNKS_BETWEEN_PAUSES == 0:
                self._grams.finish_sum()  # a pause may end the fit, and must leave no message in flight
                self.pause()
            steps = chunk[1] - chunk[0]
            progress = (state.steps + (done + steps / 2) / schedule.steps) / schedule.epochs
            rate = (
                state.rate * min(1.0, _DECAY_START * (1 - progress)) ** _DECAY_POWER if self._adaptive else state.rate
            )
            if grams is None:
                self._replay(chunk, rate)
            else:
                self._chunk(chunk, rate, grams)
            done, unshrunk, rate_sum = done + steps, unshrunk + steps, rate_sum + rate * steps
            if self._tuning.shrink_every and (unshrunk >= self._tuning.shrink_every or done == schedule.steps):
                stepper.shrink(rate_sum)
                unshrunk, rate_sum = 0, 0.0

    def _stream(self, chunks: list[Span]) -> Iterator[Buffer | None]:
        return self._grams.stream([bundle for chunk in chunks for bundle in self._bundles(chunk)])

    def _replay(self, chunk: Span, rate: float) -> None:
        """All chunks but the last have one shape, and so share a recording. Each has one bundle at most."""
        (bundle,) = self._bundles(chunk) or [()]

        def work(gram: Buffer | None) -> None:
            self._chunk(chunk, rate, self._grams.split(bundle, gram))

        self.replays.run(chunk == self._chunks[-1], self._rows(chunk)[0], rate, self._grams.summed(bundle), work)

    def _chunk(self, chunk: Span, rate: float, grams: Iterator[Buffer | None]) -> None:
        for window in cut(chunk, self._schedule.tau):
            self._window(window, rate, grams)

    def _rows(self, span: Span) -> Span:
        return min(span[0] * self._batch, self.tile.rows), min(span[1] * self._batch, self.tile.rows)

    def _blocks(self, window: Span) -> list[Span]:
        return cut(self._rows(window), self._schedule.s * self._batch)

    def _bundles(self, chunk: Span) -> list[tuple[Span, ...]]:
        if self._schedule.s == 1:
            return []
        return self._grams.bundles(
            [block for window in cut(chunk, self._schedule.tau) for block in self._blocks(window)]
        )

    def _window(self, window: Span, rate: float, grams: Iterator[Buffer | None]) -> None:
        stepper, team, across = self.tile.stepper, self.tile.team, self.tile.across
        first, last = self._rows(window)
        if team.size == 1 and self._schedule.s == 1:
            stepper.run(first, last, rate)
        else:
            for start, stop in self._blocks(window):
                gram = next(grams) if self._schedule.s > 1 else None
                margins = stepper.margins(start, stop)
                team.allreduce(margins)
                stepper.advance(start, stop, margins, gram, rate)
        if across.size > 1:
            change = stepper.change((last - first) / self._schedule.rows_in(window))
            across.allreduce(change)
            stepper.apply_average(change)

    def _owned(self, weights: Array) -> Array:
        """Unscaled, and zero where another rank holds the same number, so that a sum over ranks counts each once."""
        coef = weights * self._tuning.scale[self._own] * (self.tile.across.rank == 0)
        coef[:, -1] *= self.tile.team.rank == 0
        return coef

    def _epoch_totals(self) -> tuple[Array, float, float, int]:
        problem, tile = self.problem, self.tile
        weights, loss, overflows = tile.stepper.unload()
        self.replays.check()
        penalty = problem.penalty.take(tile.columns).value(self._owned(weights))
        (sums,) = summed(problem.comm, [loss / tile.team.size, penalty, overflows])
        return weights, float(sums[0]) / problem.design.rows + problem.totals.constant, float(sums[1]), int(sums[2])

    def solution(self, state: SgdState) -> Array:
        coef = np.zeros((len(state.weights), self.problem.width + 1))
        coef[:, self._own] = self._owned(state.weights)
        return summed(self.problem.comm, coef)[0]

    def details(self, state: SgdState) -> dict[str, Any]:
        return {"learning_rate": state.rate, "scale": state.margin_scale, "overflows": state.overflows}
