"""The `Stepper` protocol as the equations read. Each quantity is formed in float64, then rounded to its slot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from gramstep.backends.protocols import Stepper, StepRule
from gramstep.core.arrays import Array
from gramstep.core.precision import FORMATS
from gramstep.objective.penalties import soft_threshold
from gramstep.objective.targets import Targets


class ReferenceStepper(Stepper):
    def __init__(self, X: Any, targets: Targets, rule: StepRule) -> None:
        self._X, self._targets, self._rule = X, targets, rule

    def _stored(self, values: Array, slot: str) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.ascontiguousarray(values, FORMATS[getattr(self._rule.precision, slot)])

    def _rounded(self, values: Array, slot: str) -> Array:
        return self._stored(values, slot).astype(np.float64)

    def load(self, weights: Array, margin_scale: float) -> None:
        self._weights = self._rounded(weights, "weights")
        self._averaged, self._margin_scale = self._weights.copy(), margin_scale
        self._loss, self._overflows, self._pending_rate = 0.0, 0, 0.0

    def _finish_step(self) -> None:
        if self._rule.l1 is not None:
            self._weights = self._rounded(soft_threshold(self._weights, self._pending_rate * self._rule.l1), "weights")
        self._pending_rate = 0.0

    def unload(self) -> tuple[Array, float, int]:
        self._finish_step()
        return self._weights.copy(), self._loss, self._overflows

    def run(self, start: int, stop: int, rate: float) -> None:
        for first in range(start, stop, self._rule.batch):
            last = min(first + self._rule.batch, stop)
            self.advance(first, last, self.margins(first, last), None, rate)

    def margins(self, start: int, stop: int) -> Array:
        self._finish_step()
        exact = (self._X[start:stop] @ self._weights[:, :-1].T).T
        stored = self._rounded(exact * self._margin_scale, "margin")
        self._overflows += int((np.isinf(stored) & np.isfinite(exact)).sum())
        return self._stored(stored.ravel() / self._margin_scale, "vector_wire")

    def _earlier(self, rows: int) -> Array:
        """Which pairs of a block's rows its packed Gram matrix holds."""
        batches = np.arange(rows) // self._rule.batch
        return batches[:, None] > batches

    def gram(self, blocks: Sequence[tuple[int, int]]) -> Array:
        squares = [self._X[start:stop] @ self._X[start:stop].T for start, stop in blocks]
        packed = [(G.toarray() if sp.issparse(G) else G)[self._earlier(G.shape[0])] for G in squares]
        return self._stored(self._rounded(np.concatenate(packed), "gram"), "gram_wire")

    @np.errstate(over="ignore", invalid="ignore")
    def advance(self, start: int, stop: int, margins: Array, gram: Array | None, rate: float) -> None:
        rule, rows = self._rule, stop - start
        r, G = margins.astype(np.float64).reshape(rule.loss.outputs, rows), np.zeros((rows, rows))
        if gram is not None:
            G[self._earlier(rows)] = gram[: self._earlier(rows).sum()]
        c, steps = 1 - rate * rule.decay, -(-rows // rule.batch)
        duals, intercept = np.zeros_like(r), self._weights[:, -1]
        for j in range(steps):
            batch = slice(j * rule.batch, min((j + 1) * rule.batch, rows))
            targets = self._targets.take(slice(start + batch.start, start + batch.stop))
            # z_j = c^j r_j + (h/b) sum_{i<j} c^(j-1-i) G_ji d_i
            correction = self._rounded(duals @ G[batch].T, "correction")
            z = c**j * r[:, batch] + correction + rule.constant * intercept[:, None]
            value, slope, _ = rule.loss.terms(targets.y, z if targets.offset is None else z + targets.offset)
            self._loss += float(targets.total(value))
            duals *= c
            duals[:, batch] = rate / len(targets.y) * self._rounded(-slope * targets.weights, "residual")
            intercept = (1 - rate * rule.intercept_decay) * intercept + rule.constant * duals[:, batch].sum(axis=1)
        # w <- c^s w + (h/b) sum_i c^(s-1-i) Y_i' d_i
        w = c**steps * self._weights[:, :-1] + rate * self._rounded(duals @ self._X[start:stop] / rate, "gradient")
        self._weights, self._pending_rate = self._rounded(np.column_stack([w, intercept]), "weights"), rate

    def shrink(self, rate: float) -> None:
        self._finish_step()
        self._weights = self._rounded(self._weights / (1 + rate * self._rule.ridge), "weights")
        self._averaged = self._weights.copy()

    def change(self, share: float) -> Array:
        return self._stored(share * (self._weights - self._averaged), "vector_wire")

    def apply_average(self, change: Array) -> None:
        self._weights = self._rounded(self._averaged + change.astype(np.float64), "weights")
        self._finish_step()
        self._averaged = self._weights.copy()
