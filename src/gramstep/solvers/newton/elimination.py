"""Newton's system for a table in which one category has many levels.

No row has two of them, so their block D of the Hessian [[D, C], [C', B]] is diagonal. What is left once they are
eliminated is the Schur complement S = B - C' D^-1 C. It is factored if it is small. If another category has many
levels too it is sparse, and conjugate gradients solve it without reading X.

Sources: Abowd, Creecy and Kramarz, LEHD TP-2002-06; Bergé, CREA DP 2018-13 (fixest).
Cost: a cross-tabulation of each two categories, which the ranks exchange, and the product C' D^-1 C.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, cg

from gramstep.backends.protocols import CrossTables, LevelMatrix
from gramstep.core.arrays import Array
from gramstep.core.caching import cached
from gramstep.core.collective import summed
from gramstep.core.protocols import Buffer
from gramstep.problem.objective import Objective
from gramstep.solvers.costs import Costs
from gramstep.solvers.diagonal import CANCELLATION, reciprocal
from gramstep.solvers.newton.banded import banded_inverse
from gramstep.solvers.newton.preconditioners import Cholesky

_WELL_FILLED = 4  # a category's part of C is kept dense if it has at most so many cells for each row of X
_LARGEST_FACTOR = 1024  # of S, whose factor then takes a few hundredths of a second
_RESIDUAL = 1e-7  # of conjugate gradients: a decrement is right even if S has a condition of 1e10
_MOST_ITERATIONS = 5000  # a safeguard; a chain of levels takes about as many as it is long


class Partition(NamedTuple):
    """The columns: those to eliminate, and the others by how their part of C is kept. The intercept is dense."""

    levels: slice
    dense: Array
    sparse: Array
    sparse_categories: int

    @classmethod
    def of(cls, X: LevelMatrix, rows: int) -> "Partition":
        sizes = X.levels[:, 1] - X.levels[:, 0]
        most, kinds = int(sizes.argmax()), np.zeros(X.shape[1] + 1, np.int8)
        sparse = (sizes * sizes[most] > _WELL_FILLED * rows) & (np.arange(len(sizes)) != most)
        for first, last in X.levels[sparse]:
            kinds[first:last] = 1
        kinds[levels := slice(*X.levels[most].tolist())] = 2
        return cls(levels, np.flatnonzero(kinds == 0), np.flatnonzero(kinds == 1), int(sparse.sum()))

    def cost(self, problem: Objective, costs: Costs) -> float:
        """Of an `Elimination`."""
        counts, dense = problem.design.counts[self.levels], len(self.dense)
        lengths = np.minimum(counts * self.sparse_categories, len(self.sparse))  # of the rows of C, at most
        tables = costs.cross_tables(self.sparse_categories + 1)
        products = costs.dense_product((len(counts) * dense + lengths.sum()) * dense)
        factor = costs.host_factor(max(dense, min(dense + len(self.sparse), _LARGEST_FACTOR)))
        return float(tables + products + costs.sparse_product(lengths @ lengths) + factor)


@dataclass(eq=False)
class Elimination:
    """C is [dense, sparse], and its columns are `rest`. `factor` is of the leading block of S, or of all of it."""

    first: int
    inverse: Array
    rest: Array
    dense: Array
    sparse: Any
    factor: Cholesky
    schur: Any
    """None if `factor` is of all of it."""

    @classmethod
    def at(cls, problem: Objective, curvature: Buffer) -> tuple[Objective, Self]:
        """Also the view that it is formed in, which may be recentred."""
        X, ridge = problem.X, problem.penalty.l2
        assert isinstance(X, LevelMatrix)
        (levels, dense, sparse, *_), tables = Partition.of(X, problem.design.rows), summed_tables(problem, curvature)
        numbers, border = np.append(X.number_columns, problem.width), tables.with_numbers[:, -1]
        diagonal = border.copy()
        diagonal[numbers] = tables.with_numbers[numbers, np.arange(len(numbers))]
        if (view := problem.recentred(diagonal[None], border[None])) is not problem:
            return cls.at(view, curvature)
        diagonal += ridge
        rest, inverse = np.append(dense, sparse), reciprocal(diagonal[levels])
        of_levels, of_rest = _rows(tables, numbers, levels, dense, sparse), _rows(tables, numbers, rest, dense, sparse)
        schur = _complement(of_levels, of_rest, inverse, diagonal[rest])
        movable = problem.varying(diagonal[None])[0, rest] & (schur.diagonal() > CANCELLATION * diagonal[rest])
        if len(rest) <= _LARGEST_FACTOR or not len(sparse):
            whole = Cholesky.of(schur.toarray()[None], movable)
            return problem, cls(levels.start, inverse, rest, *of_levels, whole, None)
        factor = Cholesky.of(schur[: len(dense), : len(dense)].toarray()[None], movable[: len(dense)])
        schur.setdiag(np.where(movable, schur.diagonal() + CANCELLATION * diagonal[rest], 0.0))
        return problem, cls(levels.start, inverse, rest, *of_levels, factor, schur)

    def solve(self, gradient: Array) -> Array:
        levels, step = slice(self.first, self.first + len(self.inverse)), np.empty_like(gradient)
        alone = self.inverse * gradient[0, levels]
        reduced = gradient[0, self.rest] - np.append(alone @ self.dense, alone @ self.sparse)
        step[0, self.rest] = rest = self.factor.solve(reduced) if self.schur is None else self._iterate(reduced)
        dense, sparse = np.split(rest, [self.dense.shape[1]])
        step[0, levels] = alone - self.inverse * (self.dense @ dense + self.sparse @ sparse)
        return step

    @cached
    def _banded(self) -> Callable[[Array], Array]:
        """For the sparse block of S."""
        block = self.schur[self.dense.shape[1] :, self.dense.shape[1] :]
        scale = sp.diags_array(np.sqrt(reciprocal(block.diagonal())))
        return banded_inverse((scale @ block @ scale).tocsr())

    def _iterate(self, target: Array) -> Array:
        """Scaled to a unit diagonal, so that the residual weighs every column alike."""
        scale, leading = np.sqrt(reciprocal(self.schur.diagonal())), self.dense.shape[1]
        lengths = reciprocal(scale[:leading])

        def precondition(v: Array) -> Array:
            return np.append(lengths * self.factor.solve(lengths * v[:leading]), self._banded(v[leading:]))

        product = LinearOperator(self.schur.shape, lambda v: scale * (self.schur @ (scale * v)), dtype=float)
        blocks = LinearOperator(self.schur.shape, precondition, dtype=float)
        return scale * cg(product, scale * target, rtol=_RESIDUAL, maxiter=_MOST_ITERATIONS, M=blocks)[0]


def dense_blocks(problem: Objective, curvature: Buffer) -> tuple[slice, Array, Array, Array]:
    """The levels' columns and the others; and C and B, both dense. B lacks its diagonal."""
    assert isinstance(problem.X, LevelMatrix)
    (levels, *others, _), tables = Partition.of(problem.X, problem.design.rows), summed_tables(problem, curvature)
    numbers, rest = np.append(problem.X.number_columns, problem.width), np.union1d(*others)
    across, among = (_rows(tables, numbers, rows, rest, rest[:0])[0] for rows in (levels, rest))
    return levels, rest, across, np.where(among == 0, among.T, among)


def summed_tables(problem: Objective, curvature: Buffer) -> CrossTables:
    """Over the ranks, with `pairs` made symmetric and given a row and a column for the intercept."""
    assert isinstance(problem.X, LevelMatrix)
    own = problem.X.cross_tables(curvature[0] / problem.totals.weight, problem.centre)
    first, *others = problem.comm.allgather(own.pairs)
    pairs = sum(others, first)
    pairs = pairs + pairs.T
    pairs.resize(problem.width + 1, problem.width + 1)
    return CrossTables(pairs, summed(problem.comm, own.with_numbers)[0])


def _rows(tables: CrossTables, numbers: Array, rows: Array | slice, dense: Array, sparse: Array) -> tuple[Array, Any]:
    """Of the Hessian, in its dense and its sparse columns. The levels' diagonal and the numbers' rows are left out."""
    pairs = tables.pairs[rows]
    filled = pairs[:, dense].toarray()
    filled[:, np.searchsorted(dense, numbers)] = tables.with_numbers[rows]
    return filled, pairs[:, sparse]


def _complement(of_levels: tuple[Array, Any], of_rest: tuple[Array, Any], inverse: Array, diagonal: Array) -> Any:
    """S as a CSR array, from `_rows` of C and of B, and B's diagonal."""
    (dense, sparse), leading = of_levels, of_levels[0].shape[1]
    scaled, across, corner = dense * inverse[:, None], sparse.T.tocsr(), of_rest[0][:leading]
    corner = np.where(corner == 0, corner.T, corner)  # the numbers' rows, from their columns
    np.fill_diagonal(corner, diagonal[:leading])
    corner, side = sp.csr_array(corner - dense.T @ scaled), sp.csr_array(of_rest[0][leading:] - across @ scaled)
    among = of_rest[1][leading:] + sp.diags_array(diagonal[leading:]) - across @ (sp.diags_array(inverse) @ sparse)
    return sp.block_array([[corner, side.T], [side, among]], format="csr")
