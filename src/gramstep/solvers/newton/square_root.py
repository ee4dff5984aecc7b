"""The Hessian's triangular factor by QR of the rows, which resolves twice the digits that a Gram matrix does.

A row with a huge cell in two columns, or a ridge beside columns of size 1e9, needs that.

Source: Demmel, Grigori, Hoemmen and Langou, SIAM J. Sci. Comput. 2012 (TSQR).
Cost: about four dense Gram matrices, and one gather of d^2 words from each rank.
"""

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.buffers import on_host
from gramstep.core.protocols import Buffer
from gramstep.objective.softmax import curvature_roots
from gramstep.problem.objective import Objective
from gramstep.solvers.newton.preconditioners import Cholesky

_BLOCK_ENTRIES = 1 << 20  # of rows made dense at a time
_ALIASED = 1e-12  # of columns of length 1: a shorter combination may be nothing but the rounding of the data
_JITTER = 1e-7  # the length that such a combination is given, so that the gradient's rounding does not move along it


def _triangle(rows: Buffer) -> Buffer:
    return np.linalg.qr(rows, mode="r")


def hessian_root(problem: Objective, curvature: Buffer, rows: Buffer, chances: Buffer) -> Array:
    """An upper triangle R with R'R = the loss's Hessian over these rows, the outputs one after another."""
    size = len(curvature) * (problem.width + 1)
    root, block = np.zeros((size, size), like=curvature), max(size, _BLOCK_ENTRIES // size) // len(curvature)
    for start in range(0, len(rows), block):
        part = slice(start, start + block)
        X = problem.X.select(rows[part], centre=problem.centre, dtype=np.dtype(np.float64)).dense()
        constant = np.ones(len(X), like=X) * problem.fit_intercept
        roots = curvature_roots(curvature[:, rows[part]] / (chances[part] * problem.totals.weight))
        scaled = np.einsum("kli,ij->iklj", roots, np.column_stack([X, constant]))
        root = _triangle(np.vstack([root, scaled.reshape(-1, size)]))
    return _triangle(np.vstack(problem.comm.allgather(on_host(root))))


def factor_of(root: Array, ridge: Array, scales: Array) -> Cholesky:
    """Of root' root + ridge. `scales` are those that give it a unit diagonal, or 0 to hold a weight fixed."""
    root = _triangle(np.vstack([root * scales, np.diag(np.sqrt(ridge) * scales + (scales == 0))]))
    _, lengths, directions = np.linalg.svd(root)
    root = _triangle(np.vstack([root, _JITTER * directions[lengths < _ALIASED]]))
    return Cholesky(np.ascontiguousarray(root.T)[None], scales[None])
