"""Functions that turn one number into several columns, with all that they learned in training.

Each gives an array of shape (width, values). The splines' numbers are patsy's, and the polynomials' are R's.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramstep.core.arrays import Array

_REMEMBERED = 256  # splines; SciPy takes far longer to set one up than to evaluate it for a row


@dataclass(frozen=True)
class BSpline:
    """`knots` begin and end with the boundary, beyond which the spline keeps its value there.

    expected: the range outside which a value is a surprise. It is open where the formula set the boundary.
    """

    knots: tuple[float, ...]
    degree: int
    spans_constant: bool
    expected: tuple[float, float]

    @property
    def width(self) -> int:
        return len(self.knots) + self.degree - 2 + self.spans_constant

    def curves(self) -> Any:
        """SciPy's spline, which holds between the ends."""
        return _b_spline(self)

    def __call__(self, x: Array) -> Array:
        return _b_spline(self)(np.minimum(np.maximum(x, self.knots[0]), self.knots[-1])).T


@functools.lru_cache(_REMEMBERED)
def _b_spline(basis: BSpline) -> Any:
    from scipy import interpolate

    knots, coef = np.pad(basis.knots, basis.degree, "edge"), np.eye(len(basis.knots) + basis.degree - 1)
    return interpolate.BSpline(knots, coef[:, -basis.width :], basis.degree)


@dataclass(frozen=True)
class NaturalSpline:
    """A cubic spline whose coefficients are its values at the knots, and which is linear beyond them (Wood 2006).

    means: of those columns in training, if they are to be centred, which takes one of them away.
    """

    knots: tuple[float, ...]
    means: tuple[float, ...] = ()

    degree = 3

    @property
    def spans_constant(self) -> bool:
        return not self.means

    @property
    def width(self) -> int:
        return len(self.knots) - bool(self.means)

    def curves(self) -> Any:
        """SciPy's spline, which holds between the ends."""
        return _natural_spline(self)

    def __call__(self, x: Array) -> Array:
        spline = _natural_spline(self)
        columns = spline(inside := x.clip(self.knots[0], self.knots[-1]))
        if len(beyond := (x != inside).nonzero()[0]):
            columns[beyond] += (x[beyond] - inside[beyond])[:, None] * spline(inside[beyond], 1)
        return columns.T


@functools.lru_cache(_REMEMBERED)
def _natural_spline(basis: NaturalSpline) -> Any:
    from scipy import interpolate

    coef = np.linalg.qr(np.transpose([basis.means]), "complete")[0][:, 1:] if basis.means else np.eye(basis.width)
    return interpolate.CubicSpline(basis.knots, coef, bc_type="natural")


@dataclass(frozen=True)
class Polynomial:
    """Orthonormal over the training rows, by the three-term recurrence. With no `norms`, the plain powers.

    centres and norms: each monic polynomial's weighted mean of x, and its sum of squares, from degree 0.
    """

    width: int
    centres: tuple[float, ...] = ()
    norms: tuple[float, ...] = ()

    spans_constant = False

    def __call__(self, x: Array) -> Array:
        if not self.norms:
            return np.cumprod(np.broadcast_to(x, (self.width, len(x))), axis=0)
        return self.monic(x)[1:] / np.sqrt(self.norms[1:])[:, None]

    def monic(self, x: Array) -> Array:
        """From degree 0."""
        monic = np.ones((self.width + 1, len(x)))
        for degree, centre in enumerate(self.centres):
            monic[degree + 1] = (x - centre) * monic[degree]
            if degree:
                monic[degree + 1] -= self.norms[degree] / self.norms[degree - 1] * monic[degree - 1]
        return monic

    def in_powers(self) -> tuple[float, Array]:
        """An origin, and each column's coefficients of the powers of x - origin, from the 0th."""
        monic = np.eye(self.width + 1)
        if not self.norms:
            return 0.0, monic[1:]
        for degree, centre in enumerate(self.centres):
            monic[degree + 1] = np.roll(monic[degree], 1) - (centre - self.centres[0]) * monic[degree]
            if degree:
                monic[degree + 1] -= self.norms[degree] / self.norms[degree - 1] * monic[degree - 1]
        return self.centres[0], monic[1:] / np.sqrt(self.norms[1:])[:, None]


@dataclass(frozen=True)
class Steps:
    """An indicator of x >= each knot."""

    knots: tuple[float, ...]

    spans_constant = False

    @property
    def width(self) -> int:
        return len(self.knots)

    def __call__(self, x: Array) -> Array:
        return (x >= np.array(self.knots)[:, None]).astype(np.float64)


Basis = BSpline | NaturalSpline | Polynomial | Steps


@dataclass(frozen=True)
class Bands:
    """The intervals between breaks, as levels. The outer two take in what lies beyond them."""

    breaks: tuple[float, ...]
    right: bool
    include_lowest: bool

    def labels(self) -> list[str]:
        count, texts = len(self.breaks) - 1, list(map(number_text, self.breaks))

        def label(at: int) -> str:
            opening = not self.right or (self.include_lowest and at == 0)
            closing = self.right or (self.include_lowest and at == count - 1)
            low, high = np.isfinite(self.breaks[at : at + 2])
            return f"{'[' if opening and low else '('}{texts[at]},{texts[at + 1]}{']' if closing and high else ')'}"

        return list(map(label, range(count)))

    def __call__(self, x: Array) -> Array:
        return np.searchsorted(self.breaks[1:-1], x, "left" if self.right else "right")


def number_text(number: float) -> str:
    """Enough digits to tell knots apart, and too few to show their rounding."""
    return f"{number + 0.0:.10g}"
