"""The `Matrix` protocol in the plainest float64 NumPy."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.optimize import brentq
from scipy.special import log_softmax, logsumexp, wrightomega

from gramstep.backends.protocols import (
    CoordinateMatrix,
    CrossTables,
    DualSteps,
    DualTable,
    Minimum,
    Quadratic,
    StepRule,
)
from gramstep.backends.reference.stepper import ReferenceStepper
from gramstep.core.arrays import Array, Csr, DType, Rows
from gramstep.objective.losses import Loss
from gramstep.objective.penalties import soft_threshold
from gramstep.objective.softmax import apply_curvature
from gramstep.objective.targets import Targets

_MOST_SWEEPS = 1000  # a safeguard; the tolerance normally ends the descent


class ReferenceMatrix(CoordinateMatrix):
    backend = "reference"
    threads = 1

    def __init__(self, rows: Rows) -> None:
        self._rows, self.dtype, self.sparse = rows, rows.dtype, isinstance(rows, Csr)
        self.shape: tuple[int, int] = (rows.shape[0], rows.shape[1])
        if isinstance(rows, Csr):
            self._X: Any = sp.csr_array((rows.data.astype(float), rows.indices, rows.indptr), self.shape)
        else:
            self._X = rows.astype(float)
        self.stored = self._X.size

    def _centred(self, centre: Array) -> Any:
        if not self.sparse:
            return self._X - centre
        return sp.csr_array((self._X.data - centre[self._X.indices], self._X.indices, self._X.indptr), self.shape)

    def _with_ones(self, centre: Array) -> Any:
        return sp.hstack([sp.csr_array(self._centred(centre)), np.ones((self.shape[0], 1))], format="csr")

    def gradient(self, loss: Loss, targets: Targets, coef: Array, lean: bool = False) -> tuple[float, Array, Array]:
        margins = self.margins(coef) + (0.0 if targets.offset is None else targets.offset)
        total, slope, _ = self.derivatives(loss, targets, margins)
        return total, self.transposed(slope), margins

    def derivatives(self, loss: Loss, targets: Targets, margins: Array) -> tuple[float, Array, Array]:
        weights, terms = targets.weights, loss.terms(targets.y, margins)
        value, slope, curvature = (np.where(weights > 0, term, 0.0) * weights for term in terms)
        return float(value.sum()), slope, curvature

    def margins(self, coef: Array) -> Array:
        return np.ascontiguousarray((self._X @ coef[:, :-1].T).T + coef[:, -1:])

    def transposed(self, values: Array) -> Array:
        return np.column_stack([values @ self._X, values.sum(axis=1)])

    def gram(self, rows: Array, weights: Array, centre: Array, dtype: DType) -> Array:
        U = self._with_ones(centre)[rows]
        return np.tril((U.T @ (U * weights[:, None])).toarray()).astype(dtype)

    def moments(self, weights: Array, centre: Array) -> Array:
        centred = self._centred(centre)
        return np.array([weights @ centred**power for power in (1, 2, 4)])

    def squared_norms(self) -> Array:
        return (self._X**2).sum(axis=1)

    def weighted_norms(self, factors: Array) -> Array:
        return self._X**2 @ factors.astype(float)

    def column_counts(self) -> Array:
        rows, columns = self.shape
        return np.bincount(self._X.indices, minlength=columns) if self.sparse else np.full(columns, rows)

    def gather(self, rows: Array, columns: Array, centre: Array, scale: Array, dtype: DType) -> "ReferenceMatrix":
        X = self._centred(centre)
        X = sp.csr_array((X.data * scale[X.indices], X.indices, X.indptr), X.shape) if self.sparse else X * scale
        return self._holding(X[rows][:, columns], dtype)

    def compressed(self) -> "ReferenceMatrix":
        return self._holding(sp.csr_array(self._X), self.dtype)

    def _holding(self, X: Any, dtype: DType) -> "ReferenceMatrix":
        X = X.astype(np.float32) if dtype.itemsize == 2 else X  # the hardware's conversions start from float32
        if sp.issparse(X):
            return self.like(Csr(X.data.astype(dtype), X.indices, X.indptr.astype(np.int64), X.shape[1]))
        return self.like(np.ascontiguousarray(X, dtype))

    def to_host(self) -> Rows:
        return self._rows

    def row_hashes(self) -> Array:
        def mixed(words: Array) -> Array:
            words = (words ^ (words >> 32)) * np.uint64(0xD6E8FEB86659FD93)
            return words ^ (words >> 29)

        cells = sp.csr_array(self._X).toarray()
        terms = mixed(mixed((cells.view(np.uint64) + 128) >> 8) + np.arange(self.shape[1], dtype=np.uint64))
        return mixed(mixed(terms.sum(axis=1, where=cells != 0)))

    def cells_among(self, sizes: Array, least: float) -> Array:
        cells = np.vstack([np.zeros(self.shape[1]), sp.csr_array(self._X).toarray()])
        cells *= np.isin(np.abs(cells), sizes) | (np.abs(cells) >= least)
        return cells[np.abs(cells).argmax(axis=0), np.arange(self.shape[1])]

    def like(self, rows: Rows) -> "ReferenceMatrix":
        return ReferenceMatrix(rows)

    def stepper(self, targets: Targets, rule: StepRule) -> ReferenceStepper:
        return ReferenceStepper(self._X, targets, rule)

    def minimise(self, model: Quadratic, hessian: Array, sweeps: int) -> Minimum:
        w = _cyclic_descent(model, hessian)
        step, free = w - model.start, model.penalty.smooth_at(w) & (model.diagonal > 0)
        gain = -step @ (model.gradient + hessian @ step / 2) - model.penalty.l1 @ (np.abs(w) - np.abs(model.start))
        pivots = np.linalg.cholesky(hessian[np.ix_(free, free)]).diagonal() ** 2 / model.diagonal[free]
        return Minimum(w, gain, 0.0, pivots.min(initial=1.0))

    def by_columns(self, centre: Array) -> "ReferenceColumns":
        return ReferenceColumns(self._with_ones(centre))

    def dual_epoch(
        self, loss: Loss, order: Array, table: Array, steps: DualSteps, coef: Array, safety: float = 1.0
    ) -> None:
        U, outputs = self._with_ones(np.zeros(self.shape[1])), loss.outputs
        w, has_offset = (
            coef if outputs == 1 else coef.T[:outputs],
            outputs == 1 or table.shape[1] > DualTable.BLOCKS + 2 * outputs,
        )
        factors = steps.factors.astype(float) if len(steps.factors) else np.ones(self.shape[1])
        duals, tangents, offsets = (
            DualTable.of_outputs(table, at, outputs) for at in (DualTable.DUAL, DualTable.TANGENT, DualTable.OFFSET)
        )
        for row in order:
            y, weight, diagonal = table[row, [DualTable.TARGET, DualTable.WEIGHT, DualTable.DIAGONAL]]
            u, old, tangent = U[[row]].toarray()[0], duals[:, row].copy(), tangents[:, row]
            z = w @ u + (offsets[:, row] if has_offset else 0.0)
            if np.isfinite(tangent).all():
                table[row, DualTable.GAP] = weight * (
                    _terms(loss, y, z)[0] - _terms(loss, y, tangent)[0] + old @ (z - tangent)
                )
            duals[:, row], tangents[:, row] = _best_duals(loss, y, z, old, safety * diagonal)
            table[row, DualTable.CURVATURE] = _terms(loss, y, tangents[:, row])[2][0]
            w += np.outer(
                safety * weight * (duals[:, row] - old), u * np.append(steps.columns * factors, steps.intercept)
            )

    def cross_tables(self, weights: Array, centre: Array, numbers: Array) -> CrossTables:
        """What a `LevelMatrix` of these rows gives, if these columns are its numbers."""
        U = self._with_ones(centre)
        gram, is_level = (U.T @ (U * weights[:, None])).toarray(), ~np.isin(np.arange(self.shape[1]), numbers)
        return CrossTables(
            sp.csr_array(np.triu(gram[:-1, :-1] * np.outer(is_level, is_level), 1)), gram[:, [*numbers, -1]]
        )


class ReferenceColumns:
    def __init__(self, U: Any) -> None:
        self._U = U

    def sums(self, columns: Array, weights: Array, values: Array) -> Array:
        U = self._U[:, columns]
        return np.array([weights @ U, weights @ U**2, values @ U])

    def add_margins(self, columns: Array, coef: Array, margins: Array) -> None:
        margins += coef @ self._U[:, columns].T

    def exceeding(self, values: Array, thresholds: Array, bounds: Array, slack: Array) -> Array:
        bounds[:] = np.abs(values @ self._U).max(axis=0)
        return np.flatnonzero(bounds > thresholds)

    def descend(self, model: Quadratic, columns: Array, curvature: Array, means: Array) -> tuple[Array, int]:
        U, units = self._U[:, columns].toarray(), np.eye(len(model.start))
        hessian = [(apply_curvature(curvature, unit.reshape(len(curvature), -1) @ U.T) @ U).ravel() for unit in units]
        return _cyclic_descent(model, hessian + np.diag(model.penalty.l2) - np.outer(means, means)), U.size


def _cyclic_descent(model: Quadratic, hessian: Array) -> Array:
    w, total = model.start.copy(), 0.0
    for _ in range(_MOST_SWEEPS):
        before = w.copy()
        for j in np.flatnonzero(model.diagonal > 0):
            slope = model.gradient[j] + hessian[j] @ (w - model.start)
            w[j] = soft_threshold(model.diagonal[j] * w[j] - slope, model.penalty.l1[j]) / model.diagonal[j]
            w = model.penalty.projected(w)
        gain = model.diagonal @ (w - before) ** 2
        total += gain
        if gain <= model.rtol * total + model.atol:
            break
    return w


def _terms(loss: Loss, y: float, margins: Array) -> tuple[float, Array, Array]:
    value, slope, curvature = loss.terms(np.array([y]), margins[:, None])
    return value.item(), slope[:, 0], curvature[:, 0]


def _best_duals(loss: Loss, y: float, z: Array, old: Array, diagonal: float) -> tuple[Array, Array]:
    """And their tangent points t, the root of t - z + diagonal * (slope(t) + old)."""
    if not loss.smooth:
        signs = loss.signs(np.array([y]))[:, 0]
        return signs * np.clip(signs * old + (1 - signs * z) / diagonal, 0, 1), signs
    if loss.function is None:  # t + diagonal * exp(t) = c has a closed form, and exp(t) must sum to 1
        c = z + diagonal * ((np.arange(len(z)) == y) - old)

        def logs(shift: float) -> Array:
            return c - shift - wrightomega(c - shift + np.log(diagonal))

        tangents = log_softmax(
            logs(brentq(lambda shift: logsumexp(logs(shift)), c.max() - diagonal - 1, logsumexp(c) + 1, xtol=1e-14))
        )
    else:

        def error(tangent: float, k: int) -> float:
            return tangent - z[k] + diagonal * (_terms(loss, y, np.full(len(z), tangent))[1][k] + old[k])

        radii = [abs(error(z[k], k)) + 1e-9 for k in range(len(z))]  # the error's slope is at least 1
        tangents = np.array([brentq(error, z[k] - r, z[k] + r, (k,), xtol=1e-14) for k, r in enumerate(radii)])
    return -_terms(loss, y, tangents)[1], tangents
