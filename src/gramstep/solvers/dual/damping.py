"""A proximal term on the frequent columns and on a free intercept, which lets each row's dual take a longer step.

The weights are w = (X' duals + damping * centre) / (ridge + damping). Frequent columns are most of a row's length, and
so shorten its step, although the other rows soon undo whatever it does to them. A damping well below a column's
curvature takes it out of that length, and hardly slows the column itself. The centre follows the weights,
so the limit is the optimum without damping.

Source: Rockafellar, Mathematics of Operations Research 1976 (the proximal point method).
"""

import numpy as np

from gramstep.backends.protocols import CoordinateMatrix, DualSteps
from gramstep.core.arrays import Array, inner
from gramstep.core.collective import summed
from gramstep.core.errors import DivergenceError
from gramstep.core.precision import FORMATS
from gramstep.problem.design import SUBSAMPLE, stratified_rows
from gramstep.problem.objective import Objective
from gramstep.solvers.dual.averaging import ROUNDS, tiers_of

_PROXIMAL_COLUMN = 0.05  # the squared size of the intercept's damped column, over that of a typical row
_SOFTMAX_CURVATURE = 0.25  # of a row in doubt between two classes, however many there are
_SAMPLE_ROWS = 512  # enough for a mean to within a few per cent
_WORTH_DAMPING, _WIDEST = 1.5, 2  # a row's move, and columns a row: on wider data the rare columns are its length
_SHARE, _LEAST, _MOST = 0.3, 0.25, 15  # a damping is this share of the curvature, within these multiples of the ridge
_SUBSAMPLE, _FEWEST_ROWS = 16, 3  # a column is frequent if one row in so many shows it so often
_RECENTRINGS = 8  # in a sweep, since a direction that no row sees gains only ridge / damping from each
SMALLEST_PART = 4096  # rows between recentrings, so that they outweigh the call
_WORTH_ON_RANKS = 0.3  # a row's move times the safety factor, past which fewer epochs pay for reading the factors
_EARLY_STEPS, _LATE_PACE = 5, 3  # on ranks the centre then moves faster, or its lag would outlast their other errors
_DENSE_MOVE, _RECENTRINGS_A_RIDGE = 0.15, 3  # what damping leaves of that; in a sweep, for each multiple of the ridge


class Damping:
    """All is in sums over the rows, not means. The centre has an entry for each of `columns`."""

    def __init__(self, problem: Objective) -> None:
        X, ridge = problem.X, problem.penalty.l2 * problem.totals.weight
        assert isinstance(X, CoordinateMatrix)
        self._problem, weakest = problem, float(ridge[:-1].min())
        columns, curvature = _frequent(problem, weakest)
        factors = _factors(ridge[:-1], columns, np.minimum(_SHARE * curvature, _MOST * ridge[columns]))
        damped, scale = weakest / factors[columns].astype(float), 1.0
        if len(columns) == problem.width and factors.min() == factors.max():  # dense rows then keep their quick kernel
            scale, factors = float(factors[0]), factors[:0]
        self.norms = X.weighted_norms(factors) if len(factors) else problem.design.squared_norms
        typical = scale * float(summed(problem.comm, problem.targets.total(self.norms))[0]) / problem.totals.weight
        if not np.isfinite(typical):
            raise DivergenceError("the squared length of a row overflows; rescale the largest columns")
        self.move = typical * problem.totals.weight / problem.design.rows * _curvature(problem) / weakest
        most = _PROXIMAL_COLUMN * problem.totals.weight * _curvature(problem)  # or a strong ridge would hold it still
        of_intercept = max(float(ridge[-1]), min(weakest / (_PROXIMAL_COLUMN * (typical or 1.0)), most or np.inf))
        self.steps = DualSteps(scale / weakest, factors, problem.fit_intercept / of_intercept)
        self.recentrings = (_RECENTRINGS if X.sparse else ROUNDS) if len(columns) else 1
        self.columns = np.append(columns, problem.width)
        self._ridge, damped = ridge[self.columns], np.append(damped, of_intercept)
        self._damping = (damped - self._ridge) * (self.columns < problem.width + problem.fit_intercept)
        self.pull = self._damping / damped
        pace = _SHARE * curvature / (self._damping[:-1] * (_RECENTRINGS if X.sparse else 1))
        self._pace = np.append(pace, 1.0)

    def recentre(self, coef: Array, centre: Array, steps: int) -> Array:
        """Move the centre towards `coef`, which follows in place, as fast as the rows can keep up."""
        now, late = coef[:, self.columns], steps >= _EARLY_STEPS and self._problem.comm.size > 1
        move = np.minimum(self._pace * (_LATE_PACE if late else 1), 1.0) * (now - centre)
        coef[:, self.columns] = now + self.pull * move
        return centre + move

    def conjugate(self, coef: Array, centre: Array) -> float:
        """inner(w, X' duals) less the ridge's penalty: what the weights take off the dual objective."""
        damped = coef[:, self.columns]
        return self._problem.penalty.value(coef) * self._problem.totals.weight + inner(
            self._damping * damped, damped - centre
        )

    def lag(self, coef: Array, centre: Array) -> float:
        """The length of ridge * w - X' duals, in the metric of the inverse ridge. A free intercept has none."""
        excess = self._damping * (coef[:, self.columns] - centre)
        return float(np.sqrt(np.sum(excess**2 / np.where(self._ridge > 0, self._ridge, np.inf))))


def _frequent(problem: Objective, ridge: float) -> tuple[Array, Array]:
    """The columns worth damping, and about their curvature once each row's rare columns have taken their part."""
    design, ranks = problem.design, problem.comm.size
    if not problem.X.sparse:
        return _dense(problem, ridge)
    least_move = _WORTH_DAMPING if ranks == 1 else _WORTH_ON_RANKS / ranks
    if problem.width > _WIDEST * design.rows or not dual_move(problem) > least_move:
        return np.empty(0, np.intp), np.empty(0)
    some, rows = design.subsample(step := _SUBSAMPLE if ranks == 1 else SUBSAMPLE)
    weights = problem.targets.take(rows).weights * _curvature(problem)
    weights /= (1 + weights * some.squared_norms / ridge) * np.sqrt(problem.loss.outputs)
    # Ranks can recentre only the columns on which they agree in mid-sweep.
    columns = np.arange(problem.width) if ranks == 1 else tiers_of(problem)[0][:-1]
    own = some.X.moments(weights * step, np.zeros(problem.width))[1][columns], some.X.column_counts()[columns]
    curvature, counts = summed(problem.comm, *own)
    own_ridge = problem.penalty.l2[columns] * problem.totals.weight
    worth = (_SHARE * curvature > _LEAST * own_ridge) & (counts >= _FEWEST_ROWS)
    return columns[worth], curvature[worth]


def _dense(problem: Objective, ridge: float) -> tuple[Array, Array]:
    """On ranks, one damping of all columns undoes the safety factor. It is given as the curvature that asks for it."""
    ranks, recentrings = problem.comm.size, min(ROUNDS, problem.design.rows // SMALLEST_PART)
    multiple = min(ranks * dual_move(problem) / _DENSE_MOVE - 1, recentrings / _RECENTRINGS_A_RIDGE) if ranks > 1 else 0
    columns = np.arange(problem.width if multiple > _LEAST else 0)
    return columns, np.full(len(columns), multiple * ridge / _SHARE)


def _factors(ridge: Array, columns: Array, damping: Array) -> Array:
    """The weakest ridge over each column's, damping included. Any damping is right, so two bytes may hold them."""
    if ridge.min() < ridge.max():
        factors = ridge.min() / ridge
    else:
        factors = np.ones(len(ridge) if len(columns) else 0, FORMATS["bf16"])
    factors[columns] = ridge.min() / (ridge[columns] + damping)
    return factors


def _curvature(problem: Objective) -> float:
    return _SOFTMAX_CURVATURE if problem.loss.softmax else problem.typical_curvature


def dual_move(problem: Objective) -> float:
    """How far a row's own dual can move its margin, in units of the loss's curvature. Epochs grow with it."""
    rows, ridge = stratified_rows(problem.X, _SAMPLE_ROWS), problem.penalty.l2[:-1].min()
    norms = problem.design.kept("some norms", lambda: problem.X.select(rows).squared_norms())
    total = np.sum(norms * problem.targets.take(rows).weights) * (problem.X.shape[0] / max(len(rows), 1))
    mean = float(summed(problem.comm, total)[0]) / problem.design.rows
    return mean * _curvature(problem) / (ridge * problem.totals.weight)
