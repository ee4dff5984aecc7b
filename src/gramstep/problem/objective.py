"""One objective over all ranks' rows, and every full-batch reduction of it.

    F = sum(weight * loss(y, X w + b + offset)) / sum(weight) + penalty(w, b)

A centred problem is a view: its intercept is b + centre . w, which keeps columns far from zero well conditioned
and leaves F as it is.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from gramstep.backends.protocols import Matrix
from gramstep.core.arrays import Array, DType, inner
from gramstep.core.buffers import on_host
from gramstep.core.caching import cached
from gramstep.core.collective import agreed, sum_in_place, summed
from gramstep.core.errors import DivergenceError
from gramstep.core.protocols import Buffer, Communicator
from gramstep.objective.families import GAUSSIAN, Family
from gramstep.objective.losses import Loss
from gramstep.objective.penalties import Penalty
from gramstep.objective.softmax import apply_curvature, own_curvature
from gramstep.objective.targets import Targets
from gramstep.problem.design import Design
from gramstep.problem.totals import Totals

T = TypeVar("T")

PERFECT_FIT = 1e-6  # of the null model's loss: the least that a gap is taken relative to
_BAD_START = 10  # times the null loss, which comes from a few rows: a start above it is compared with the null model
_CENTRING_ERROR = 1e-13  # of a column's mean: a deviation below it is the rounding of the centre
_OFF_CENTRE = 1e-4  # of a column's second moment: a variance below it has lost four digits to the distance of the mean
_LEAST_CURVATURE = 1e-10  # of a row's slope, so that a quadratic model has a minimum where the loss is nearly linear


@dataclass(eq=False)
class Point:
    """`gradient` is that of F without its L1 term. `margins` are this rank's, or None until they are needed."""

    coef: Array
    objective: float
    gradient: Array
    margins: Buffer

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.objective) and np.isfinite(self.gradient).all())


@dataclass(frozen=True, eq=False)
class Objective:
    """Ranks may branch on the design's totals, on `totals`, on what a method has summed and on what is `agreed`."""

    design: Design
    targets: Targets
    family: Family
    penalty: Penalty
    fit_intercept: bool
    totals: Totals
    centre: Array
    shift: Array | None = None
    """In a view from `recentred`, how far its centre was moved."""

    @property
    def X(self) -> Matrix:
        return self.design.X

    @property
    def comm(self) -> Communicator:
        return self.design.comm

    @property
    def loss(self) -> Loss:
        return self.family.loss

    @property
    def width(self) -> int:
        return self.X.shape[1]

    @property
    def offset(self) -> Buffer | float:
        return 0.0 if self.targets.offset is None else self.targets.offset

    @property
    def free_intercept(self) -> bool:
        return self.fit_intercept and self.penalty.free_intercept

    @property
    def unidentified(self) -> Array:
        """The columns, and the intercept, in which adding the same to every class of a softmax changes nothing."""
        return np.append((self.penalty.free & ~self.penalty.bounded)[:-1], self.free_intercept) & self.loss.softmax

    @property
    def typical_curvature(self) -> float:
        """Collective."""
        return self.agreed(self.family.typical_curvature(self.totals.mean))

    def agreed(self, value: T) -> T:
        """See `collective.agreed`."""
        return agreed(self.comm, value)

    def inner(self, a: Array, b: Array) -> float:
        """Collective. Of two vectors that all ranks share."""
        return self.agreed(inner(a, b))

    def null_model(self) -> Array:
        """Each weight is as near to zero as its bounds allow."""
        coef = self.penalty.projected(np.zeros((self.loss.outputs, self.width + 1)))
        if self.fit_intercept:
            coef[:, -1] = self.totals.null_intercept
        return coef

    # Views

    def centred(self, exactly: bool = False) -> Self:
        """About the means of a few rows, or of all."""
        return replace(self, centre=self.design.centre(self.targets.weight, exactly)) if self.free_intercept else self

    def uncentred(self) -> Self:
        return replace(self, centre=np.zeros(self.width))

    def recentred(self, diagonal: Array, border: Array) -> Self:
        """About the means under a curvature, given `hessian_border`; or this same view, if its centre is near enough.

        A huge cell drags its column's mean far from every row that keeps any curvature.
        """
        squares, sums, total = diagonal[:, :-1].sum(axis=0), border[:, :-1].sum(axis=0), border[:, -1].sum()
        if not (self.free_intercept and total > 0 and (far := sums**2 > (1 - _OFF_CENTRE) * total * squares).any()):
            return self
        far &= self.design.always_stored & self.varying(diagonal)[:, :-1].any(axis=0)
        centre = self.centre + far * sums / total
        return (
            replace(self, centre=centre, shift=centre - self.centre + (0.0 if self.shift is None else self.shift))
            if far.any()
            else self
        )

    def raw(self, coef: Array) -> Array:
        """The coefficients for X as given. The intercept's last bits are this rank's own."""
        return shifted_coef(coef, self.centre, -1.0)

    def from_raw(self, coef: Array) -> Array:
        """Collective."""
        return self.agreed(shifted_coef(coef, self.centre))

    def restricted(self, columns: Array) -> Self:
        """With the other columns' weights held at zero."""
        design = replace(self.design, X=self.X.select(columns=columns))
        return replace(self, design=design, penalty=self.penalty.take(columns), centre=self.centre[columns], shift=None)

    def restricted_at(self, point: Point, kept: Array) -> tuple[Self, Point]:
        """`restricted` to these columns, of which the intercept is the last, and the point as seen from there."""
        at = Point(point.coef[:, kept], point.objective, point.gradient[:, kept], self.margins(point))
        return self.restricted(kept[:-1]), at

    def holding(self, coef: Array, kept: Array) -> Self:
        """The mean loss in these columns, which ascend, with the others' weights held at `coef` as an offset.

        It has the columns' own penalty, and the intercept if that is free. Its totals are still this problem's.
        """
        held = coef.copy()
        held[:, np.append(kept, -1) if self.free_intercept else kept] = 0.0
        part = replace(self if len(kept) == self.width else self.restricted(kept), fit_intercept=self.free_intercept)
        if not held.any():
            return part
        offset = self.X.margins(self.raw(held)) + self.offset
        return replace(part, targets=replace(self.targets, offset=offset))

    def on(self, design: Design, rows: Buffer = slice(None)) -> Self:
        """On some of this rank's rows, which `design` holds."""
        targets = self.targets.take(rows)
        return replace(self, design=design, targets=targets, totals=Totals.of(targets, self.family, design.comm))

    def under(self, family: Family, targets: Targets) -> Self:
        """Collective. With a similar family or targets, for which the null model is near enough as a start."""
        (constants,) = summed(self.comm, targets.total(family.constant(targets.y)) if family.constant else 0.0)
        totals = replace(self.totals, constant=float(constants) / self.totals.weight)
        return replace(self, family=family, targets=targets, totals=totals)

    def with_theta(self, theta: float | None) -> Self:
        """Collective, if the family leaves theta to be estimated."""
        return self.under(self.family.with_theta(theta), self.targets) if self.family.estimates_theta else self

    def one_class(self, code: int) -> Self:
        """This class's part of an objective of all classes against the rest."""
        targets, family = self.targets, replace(self.family, loss=replace(self.loss, outputs=1))
        offset = None if targets.offset is None else targets.offset[code : code + 1]
        targets = Targets((targets.y == code).astype(np.float64), targets.weight, offset)
        return replace(self, family=family, targets=targets, totals=Totals.of(targets, family, self.comm))

    @cached
    def _sample(self) -> tuple[Matrix, Targets]:
        X, rows = self.design.sample
        return X, self.targets.take(rows)

    # Reductions

    def rough_loss(self, coef: Array) -> float:
        """The mean loss of a few rows: a scale to compare with."""
        X, targets = self._sample
        return self._mean_loss(targets, X.margins(self.raw(coef) if self.centre.any() else coef))

    def _mean_loss(self, targets: Targets, margins: Buffer) -> float:
        constant, offset = self.family.constant, 0.0 if targets.offset is None else targets.offset
        losses = self.loss.terms(targets.y, margins + offset)[0] + (constant(targets.y) if constant else 0.0)
        total, weight = summed(
            self.comm, np.where(targets.weights > 0, losses, 0.0) @ targets.weights, targets.weights.sum()
        )
        return max(float(total / (weight or 1.0)), 0.0)

    @cached
    def rough_variances(self) -> Array:
        """About the centre, from a few rows."""
        X, targets = self._sample
        squares, weight = summed(self.comm, X.moments(targets.weights, self.centre)[1], targets.weights.sum())
        return squares / (weight or 1.0)

    @cached
    def null_loss(self) -> float:
        targets = self.targets.take(self.design.sample_rows)
        intercept = self.totals.null_intercept * self.fit_intercept
        loss = self._mean_loss(targets, intercept[:, None] * np.ones_like(targets.y))
        if np.isfinite(loss) or not self.family.may_leave_range:
            return loss
        # The link gives the null model no mean, so the mean target stands in for it.
        margins = self.family.margin_of(self.totals.mean)[:, None] * np.ones_like(targets.y)
        return self._mean_loss(replace(targets, offset=None), margins)

    @cached
    def null_objective(self) -> float:
        """What `null_loss` estimates, from all rows."""
        objective = self.evaluate(self.null_model(), lean=True).objective
        return objective if np.isfinite(objective) else self.null_loss

    def relative(self, gap: float, objective: float) -> float:
        """`relative_gap`. F_null takes a pass, so it is measured only where it matters."""
        near_perfect = np.isfinite(objective) and max(objective - gap, objective / 10) < PERFECT_FIT * self.null_loss
        return relative_gap(gap, objective, self.null_objective if near_perfect else 0.0)

    def objective(self, loss_sum: float, coef: Array) -> float:
        """Collective."""
        return float(loss_sum) / self.totals.weight + self.totals.constant + self.agreed(self.penalty.value(coef))

    def magnitude(self, objective: float) -> float:
        """The size of the terms that were summed for this value of F: its error is a few epsilons of that."""
        return abs(objective) + abs(self.totals.constant)

    def in_view(self, products: Array, weight: float | Array) -> Array:
        """Turn sums over raw rows of this total weight into means over the view's, in place."""
        products[..., :-1] -= products[..., -1:] * self.centre
        products[..., -1] *= self.fit_intercept
        products /= weight
        return products

    def means(self, products: Array) -> Array:
        """Over all ranks and in this view, of what `Matrix.transposed` gave."""
        return self.in_view(summed(self.comm, products)[0], self.totals.weight)

    @np.errstate(over="ignore", invalid="ignore")
    def evaluate(self, coef: Array, lean: bool = False) -> Point:
        """`lean` says that the margins will probably not be wanted."""
        total, gradient, margins = self.X.gradient(self.loss, self.targets, self.raw(coef), lean)
        loss_sum, gradient = summed(self.comm, total, gradient)
        gradient = self.in_view(gradient, self.totals.weight)
        gradient += self.penalty.slope(coef)
        return Point(coef, self.objective(float(loss_sum), coef), gradient, margins)

    def first_point(self, start: Array | None, lean: bool = False) -> Point:
        """At `start`, unless there is none or it is far worse than the null model."""
        point = None if start is None else self.evaluate(self.penalty.projected(start), lean)
        if point is not None and point.finite and point.objective <= _BAD_START * self.null_loss:
            return point
        if points := [each for each in (point, self.evaluate(self.null_model(), lean)) if each and each.finite]:
            return min(points, key=lambda each: each.objective)
        raise DivergenceError("the objective overflows at the start; rescale the largest columns, targets or offsets")

    def margins(self, point: Point) -> Buffer:
        if point.margins is None:
            point.margins = self.X.gradient(self.loss, self.targets, self.raw(point.coef))[2]
        return point.margins

    def line(self, point: Point, trial: Point) -> Callable[[float], tuple[float, float, float]]:
        """F, and the slope and curvature of its smooth part, a fraction of the way to `trial`. X is not read."""
        step, moves = trial.coef - point.coef, self.margins(trial) - self.margins(point)
        rise, bend = self.agreed([inner(self.penalty.slope(point.coef), step), inner(self.penalty.l2 * step, step)])

        @np.errstate(over="ignore", invalid="ignore")
        def at(fraction: float) -> tuple[float, float, float]:
            coef = point.coef + fraction * step
            total, slope, curvature = self.X.derivatives(self.loss, self.targets, point.margins + fraction * moves)
            (sums,) = summed(
                self.comm, [total, np.vdot(slope, moves), np.vdot(apply_curvature(curvature, moves), moves)]
            )
            first, second = sums[1:] / self.totals.weight + [rise + fraction * bend, bend]
            return self.objective(sums[0], coef), first, second

        return at

    def curvature(self, point: Point) -> Buffer:
        """Of each of this rank's rows, weighted."""
        margins = self.margins(point)
        return self.model_curvature(margins, *self.X.derivatives(self.loss, self.targets, margins)[1:])

    def model_curvature(self, margins: Buffer, slope: Buffer, curvature: Buffer) -> Buffer:
        """The curvature that a quadratic model may use. The last two arguments are overwritten.

        Where the loss is not convex it is the expected one, as in Fisher's scoring; but that would hide a barrier's.
        """
        if not self.family.convex:
            if self.family.edge_targets:
                curvature = np.abs(curvature)
            else:
                fitted = replace(self.targets, y=self.family.link.mean(margins)[0])
                curvature = self.X.derivatives(self.loss, fitted, margins)[2]
        if self.family is GAUSSIAN or (self.loss.hinged and self.penalty.l2.all()):
            return curvature
        return np.maximum(curvature, np.multiply(np.abs(slope, out=slope), _LEAST_CURVATURE, out=slope), out=curvature)

    def hessian_times(self, curvature: Buffer, step: Array) -> Array:
        products = self.X.transposed(apply_curvature(curvature, self.X.margins(self.raw(step))))
        return self.means(products) + self.penalty.l2 * step

    def centred_border(self, curvature: Buffer) -> tuple[Self, Array, Array]:
        """`recentred`, and `hessian_border` there."""
        border = self.hessian_border(curvature)
        return (self, *border) if (view := self.recentred(*border)) is self else view.centred_border(curvature)

    def hessian_border(self, curvature: Buffer) -> tuple[Array, Array]:
        """For each output, the diagonal of the loss's Hessian, and its row for the intercept."""
        diagonal, border = np.empty((2, len(curvature), self.width + 1))
        weights = own_curvature(curvature)
        border[:, :-1], diagonal[:, :-1] = self.X.many_moments(weights, self.centre, (1, 2))
        border[:, -1] = diagonal[:, -1] = on_host(weights.sum(axis=1))
        diagonal, border = summed(self.comm, diagonal, border)
        return diagonal / self.totals.weight, border * (self.fit_intercept / self.totals.weight)

    def grams(self, rows: Buffer, weightings: list[Buffer], dtype: DType) -> Buffer:
        """The lower triangle of the mean of weight * u u' for each weighting of `rows`, where u = (x - centre, 1)."""
        each = [self.design.gram(rows, weights / self.totals.weight, self.centre, dtype) for weights in weightings]
        grams = each[0][None] if len(each) == 1 else np.stack(each)
        sum_in_place(self.comm, grams)
        grams[:, -1] *= self.fit_intercept
        return grams

    def varying(self, diagonal: Array, columns: Array | slice = slice(None)) -> Array:
        """Which weights F depends on, given the Hessian's diagonal. A constant column, once centred, is rounding."""
        size = self.centre if self.shift is None else np.abs(self.centre) + np.abs(self.shift)
        if np.isinf(rounding := np.append(_CENTRING_ERROR * size[columns], 0.0) ** 2).any():
            raise DivergenceError("the squares of X overflow; rescale its largest columns")
        movable = diagonal > rounding * diagonal[:, -1:]
        movable[:, -1] &= self.fit_intercept
        return movable


def relative_gap(gap: float, objective: float, null_objective: float) -> float:
    """(F - F*) / max(F*, 1e-6 * F_null), given F - F* and F. A bound as large as F itself says little of F*."""
    if not np.isfinite(objective):
        return np.inf
    return gap / max(objective - gap, objective / 10, PERFECT_FIT * null_objective, 1e-300)


def shifted_gradient(gradient: Array, shift: Array | None) -> Array:
    """In a view whose centre was moved by `shift`."""
    return gradient if shift is None else gradient - np.append(shift, 0.0) * gradient[:, -1:]


def shifted_coef(coef: Array, shift: Array | None, sign: float = 1.0) -> Array:
    """The same for coefficients or a step; with a sign of -1, back from there."""
    coef = coef.copy()
    coef[..., -1] += 0.0 if shift is None else sign * (coef[..., :-1] @ shift)
    return coef
