"""Dual coordinate ascent's table, which has a row for each row of X. `DualTable` names its columns."""

import numpy as np
from scipy.special import log_softmax

from gramstep.backends.protocols import DualSteps, DualTable
from gramstep.core.arrays import Array, aligned_zeros
from gramstep.core.pool import in_parallel, pieces
from gramstep.objective.targets import Targets
from gramstep.problem.objective import Objective

_BLOCK_ROWS = 4096  # that stay in the cache while their columns are filled


def new_table(problem: Objective, steps: DualSteps, norms: Array) -> Array:
    """With duals of zero. It is filled a block at a time, so that each cache line is fetched once."""
    targets, outputs = problem.targets, problem.loss.outputs
    blocks = 0 if outputs == 1 else 2 + (targets.offset is not None)
    table = aligned_zeros((len(targets.y), DualTable.BLOCKS + blocks * outputs))

    def fill(start: int, stop: int) -> None:
        for rows in pieces(start, stop, _BLOCK_ROWS):
            block, weights = table[rows], 1.0 if targets.weight is None else targets.weight[rows]
            block[:, DualTable.TARGET], block[:, DualTable.WEIGHT] = targets.y[rows], weights
            block[:, DualTable.DIAGONAL] = weights * (steps.columns * norms[rows] + steps.intercept)
            tangents_in(problem, block)[:] = np.inf
            if targets.offset is not None:
                DualTable.of_outputs(block, DualTable.OFFSET, outputs)[:] = targets.offset[:, rows]

    in_parallel(fill, len(table), problem.X.threads, table.size)
    return table


def duals_in(problem: Objective, table: Array) -> Array:
    """A view, of shape (outputs, rows)."""
    return DualTable.of_outputs(table, DualTable.DUAL, problem.loss.outputs)


def tangents_in(problem: Objective, table: Array) -> Array:
    """The same, of the margins at which the duals are slopes."""
    return DualTable.of_outputs(table, DualTable.TANGENT, problem.loss.outputs)


def set_tangents(problem: Objective, table: Array, margins: Array) -> None:
    """With their duals and curvatures."""
    loss = problem.loss
    _, slope, curvature = problem.X.derivatives(loss, Targets(problem.targets.y), margins)
    duals_in(problem, table)[:] = np.where(problem.targets.weights > 0, -slope, 0.0)
    tangents_in(problem, table)[:] = log_softmax(margins, axis=0) if loss.softmax else margins
    table[:, DualTable.CURVATURE] = curvature[0]
