"""Categories with too many levels for a dense matrix, and the solves with their block of the information.

The block of one category is diagonal. With several, the largest is eliminated, and conjugate gradients solve the sparse
Schur complement of the others. Two categories have a dependence for each connected set of levels.

Source: Abowd, Creecy and Kramarz, LEHD TP-2002-06.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from gramstep.backends.protocols import LevelMatrix, Matrix
from gramstep.core.arrays import Array
from gramstep.core.errors import InputError
from gramstep.solvers.costs import LARGEST_GRAM
from gramstep.solvers.newton.banded import banded_inverse

_CHEAP_WIDTH = 1500  # a dense covariance of so many coefficients takes a few tenths of a second
_LARGEST_REST, _MOST_CELLS = 2048, 1 << 25  # of the other columns, and of their table with the absorbed levels
_FEWEST_LEVELS = 64  # of a category that is worth absorbing
_CELLS_LIMIT = 1 << 28  # of that table: two gigabytes
_UNPAIRED = 1e-11  # of a level's diagonal entry: less is the rounding of the sum of its pairs
_RESIDUAL, _ITERATIONS_A_LEVEL, _SPARE_ITERATIONS = 1e-12, 4, 100  # a chain of levels takes about one for each


def categories_to_absorb(X: Matrix) -> list[range]:
    """As few as leave the rest small, the largest first. It is an error if too much is left."""
    categories = [range(*ends) for ends in X.levels.tolist()] if isinstance(X, LevelMatrix) else []
    absorbed, rest, width = list[range](), X.shape[1], X.shape[1]
    for category in sorted(categories, key=len, reverse=True):
        small = rest <= (_LARGEST_REST if absorbed else _CHEAP_WIDTH) and rest * width <= _MOST_CELLS
        if small or len(category) < _FEWEST_LEVELS:
            break
        absorbed.append(category)
        rest -= len(category)
    if rest > LARGEST_GRAM or rest * width > _CELLS_LIMIT:
        beside = f" beside {width - rest:,} levels" * bool(absorbed)
        raise InputError(
            f"a summary needs a dense matrix over {rest:,} coefficients{beside}, which is too many. Use fewer columns; "
            "categories of any size are fine as columns of a frame or a table, but not hashed or encoded beforehand"
        )
    return absorbed


def redundant_levels(gram: Any, categories: list[range]) -> Array:
    """Where the rows of some levels of one category are those of some levels of another, the last of them all.

    The category that comes first is compared with each of the others.
    """
    first, *others = sorted(categories, key=lambda category: category.start)
    diagonal, found = gram.diagonal(), [np.empty(0, np.intp)]
    for other in others:
        pairs, columns = gram[first.start : first.stop, other.start : other.stop], np.r_[first, other].astype(np.intp)
        pairs.eliminate_zeros()
        count, sets = connected_components(sp.block_array([[None, pairs], [pairs.T, None]]), directed=False)
        # A ridge adds to the diagonal, and so does a row whose other level is the reference.
        unpaired = diagonal[columns] - np.append(pairs.sum(axis=1), pairs.sum(axis=0))
        last = np.zeros(count, np.intp)
        np.maximum.at(last, sets, columns)
        found.append(last[np.bincount(sets, np.abs(unpaired) > _UNPAIRED * diagonal[columns], count) == 0])
    return np.concatenate(found)


class LevelBlock:
    """The information of the absorbed levels that are kept. They are `columns`, those of the largest category first."""

    def __init__(self, gram: Any, categories: list[range], kept: Array) -> None:
        largest, *others = (each.start + np.flatnonzero(kept[each.start : each.stop]) for each in categories)
        rest = np.concatenate([np.empty(0, np.intp), *others])
        self.columns, self.is_diagonal = np.append(largest, rest), not others
        self.inverse_diagonal = 1 / gram.diagonal()[self.columns]
        self._inverse = self.inverse_diagonal[: len(largest), None]
        if not self.is_diagonal:
            rows = gram[rest]
            self._cross = rows[:, largest]
            self._schur = rows[:, rest] - self._cross @ sp.diags_array(self._inverse[:, 0]) @ self._cross.T

    def solve(self, targets: Array) -> Array:
        """For each column of `targets`, which has a row for each of `columns`."""
        alone = self._inverse * targets[: len(self._inverse)]
        if self.is_diagonal:
            return alone
        own, scale = targets[len(alone) :], np.sqrt(self.inverse_diagonal[len(alone) :])
        # The size of the terms, and not of their difference, which may be nothing but rounding.
        enough = _RESIDUAL**2 * (self.inverse_diagonal @ targets**2)
        others = _conjugate_gradients(self._schur, own - self._cross @ alone, scale, enough)
        return np.vstack([alone - self._inverse * (self._cross.T @ others), others])


def _conjugate_gradients(matrix: Any, targets: Array, scale: Array, enough: Array) -> Array:
    """For all the targets at once, until each scaled residual's square is `enough`."""
    diagonal = matrix.diagonal()
    scale = np.where(diagonal * scale**2 > _UNPAIRED, 1 / np.sqrt(np.abs(diagonal) + np.finfo(float).tiny), 0.0)
    matrix = (sp.diags_array(scale) @ matrix @ sp.diags_array(scale)).tocsr()
    residual = np.ascontiguousarray((scale[:, None] * targets).T)
    solution, precondition = np.zeros_like(residual), banded_inverse(matrix)
    size = np.vecdot(residual, direction := precondition(residual))
    for _ in range(_ITERATIONS_A_LEVEL * len(scale) + _SPARE_ITERATIONS):
        if not (active := np.vecdot(residual, residual) > enough).any():
            return scale[:, None] * solution.T
        product = np.ascontiguousarray((matrix @ direction.T).T)
        length = np.divide(size, np.vecdot(direction, product), out=np.zeros_like(size), where=active)[:, None]
        solution += length * direction
        residual -= length * product
        size, before = np.vecdot(residual, scaled := precondition(residual)), size
        direction *= np.divide(size, before, out=np.zeros_like(size), where=active)[:, None]
        direction += scaled
    raise InputError(
        "the levels of the largest categories are too weakly connected for standard errors; add a penalty, or drop one"
    )
