"""Rows that are no longer at hand, as the second-order expansion of their summed loss.

    value + gradient'd + d' hessian d / 2,    d = coefficients - coef, in the view about `centre`

Least squares loses nothing by it. Where the whole Hessian is too large only its diagonal is kept, one for all outputs,
with each dense column centred so that the diagonal is free of the intercept.
"""

import operator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gramstep.core.arrays import Array, inner
from gramstep.problem.objective import shifted_coef, shifted_gradient


@dataclass(frozen=True, eq=False)
class Expansion:
    """`coef` is for X as given. `hessian` has the shape (outputs, size, outputs, size), or (size,) if diagonal."""

    coef: Array
    centre: Array
    value: float
    gradient: Array
    hessian: Array
    weight: float

    @classmethod
    def of_no_rows(cls, outputs: int, width: int) -> Self:
        coef, gradient = np.zeros((2, outputs, width + 1))
        return cls(coef, np.zeros(width), 0.0, gradient, np.zeros(width + 1), 0.0)

    @property
    def is_diagonal(self) -> bool:
        return self.hessian.ndim == 1

    @property
    def diagonal(self) -> Array:
        return self.hessian if self.is_diagonal else shared_diagonal(np.einsum("kjkj->kj", self.hessian))

    @property
    def _sums(self) -> tuple[Any, Any, Any, Any]:
        return self.value, self.gradient, self.hessian, self.weight

    def along(self, coef: Array) -> tuple[float, Array]:
        """The value and the gradient at these coefficients of X as given."""
        step = shifted_coef(coef - self.coef, self.centre)
        change = self.hessian * step if self.is_diagonal else np.tensordot(self.hessian, step)
        return self.value + inner(self.gradient + change / 2, step), self.gradient + change

    def at(self, coef: Array) -> Self:
        """The same quadratic, expanded about other coefficients."""
        value, gradient = self.along(coef)
        return replace(self, coef=coef, value=value, gradient=gradient)

    def about(self, centre: Array) -> Self:
        """In the view about another centre. A diagonal loses its products with the intercept."""
        if not (shift := np.append(centre - self.centre, 0.0)).any():
            return self
        if self.is_diagonal:
            hessian = self.hessian + shift**2 * self.hessian[-1]
        else:
            hessian = self.hessian - self.hessian[..., -1:] * shift
            hessian -= shift[:, None, None] * hessian[:, -1:]
        return replace(self, centre=centre, gradient=shifted_gradient(self.gradient, shift[:-1]), hessian=hessian)

    def times(self, factor: float) -> Self:
        if factor == 1:
            return self
        return type(self)(self.coef, self.centre, *(factor * each for each in self._sums))

    def plus(self, other: Self) -> Self:
        """Both are about the same coefficients. The centre stays amid all rows, so that no digits are lost."""
        mine, theirs = self.diagonal[-1], other.diagonal[-1]
        centre = self.centre + (other.centre - self.centre) * (theirs / (mine + theirs) if theirs else 0.0)
        return type(self)(self.coef, centre, *map(operator.add, self.about(centre)._sums, other.about(centre)._sums))

    def in_form(self, diagonal: bool) -> Self:
        if diagonal == self.is_diagonal:
            return self
        if diagonal:
            border = np.einsum("kjk->j", self.hessian[..., -1])
            centred = self.about(self.centre + border[:-1] / (border[-1] or 1.0))
            return replace(centred, hessian=centred.diagonal.clip(0))
        return replace(self, hessian=np.einsum("kl,ij->kilj", np.eye(len(self.coef)), np.diag(self.hessian)))

    def take(self, places: Array) -> Self:
        """Of a diagonal, with the other coefficients held. The last place is the intercept's."""
        own = self.coef[:, places], self.centre[places[:-1]], self.value, self.gradient[:, places]
        return type(self)(*own, self.hessian[places], self.weight)

    def put(self, places: Array, part: Self) -> Self:
        """The inverse of `take`."""
        coef, centre, gradient, hessian = map(np.copy, (self.coef, self.centre, self.gradient, self.hessian))
        coef[:, places], centre[places[:-1]], gradient[:, places] = part.coef, part.centre, part.gradient
        hessian[places] = part.hessian
        return type(self)(coef, centre, part.value, gradient, hessian, part.weight)

    def widened(self, places: Array) -> Self:
        """With further columns that were zero in these rows. `places` are where its own go, the intercept last."""
        if len(places) > places[-1] and (np.diff(places) == 1).all():
            return self
        outputs, size = len(self.coef), places[-1] + 1
        whole = self.of_no_rows(outputs, size - 1).put(places, replace(self, hessian=self.diagonal))
        if self.is_diagonal:
            return whole
        hessian = np.zeros((outputs, size, outputs, size))
        hessian[np.ix_(np.arange(outputs), places, np.arange(outputs), places)] = self.hessian
        return replace(whole, hessian=hessian)


def shared_diagonal(diagonals: Array) -> Array:
    """One for all classes of a softmax, whose Hessian has one direction fewer than it has classes."""
    return diagonals[0] if len(diagonals) == 1 else diagonals.sum(axis=0) / (len(diagonals) - 1)
