"""From the rows that each rank was given to the tile that it steps on."""

import mmap
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from gramstep.backends.protocols import Matrix, stored_bytes
from gramstep.comm.grid import ProcessGrid, exchange_rows, partition_columns, stacked
from gramstep.comm.segments import Segments
from gramstep.core.arrays import Array, Csr, DType, Rows, starts_of
from gramstep.core.buffers import on_host
from gramstep.core.protocols import Buffer, Communicator
from gramstep.core.system import available_memory, fits_in_memory
from gramstep.objective.targets import Targets
from gramstep.problem.objective import Objective

_RUNS_IN_MEMORY = 8  # so that a run of rows, and its copy, leave most of the memory to the page cache


class Redistribution:
    """The row at `position` in the order of visits goes to team position % R, so every batch is split evenly."""

    def __init__(self, problem: Objective, grid: ProcessGrid, positions: Buffer) -> None:
        design, comm, targets, teams = problem.design, problem.comm, problem.targets, grid.across.size
        self._problem, members = problem, grid.team.size
        self._parts = design.kept("column parts", lambda: partition_columns(design.counts, members), members)
        if targets.weight is not None:
            targets = replace(targets, weight=targets.weight * (design.rows / problem.totals.weight))
        if comm.size > 1:  # rows change ranks through the hosts
            targets, positions = targets.map(on_host), on_host(positions)
            slots, owners = np.divmod(positions, teams)
            self._by_team, self._shares = np.argsort(owners, kind="stable"), np.bincount(owners, minlength=teams)
            extras = [extra for extra in (targets.weight, targets.offset) if extra is not None]
            side = np.ascontiguousarray(np.vstack([slots, targets.y, *extras]).T[self._by_team])
            if members > 1:
                pieces = [piece for piece in Segments(side, self._shares) for _ in self._parts]
                side = np.vstack(comm.alltoall(pieces)).T
            else:
                side = _sent(comm, side, self._shares).T
            positions, weighted = side[0].astype(np.int64), targets.weight is not None
            offset = None if targets.offset is None else side[2 + weighted :]
            targets = Targets(side[1], side[2] if weighted else None, offset)
        self._order, self.columns = _inverse(positions), self._parts[grid.team.rank]
        self.targets = targets.take(self._order)
        """Of the tile, with weights of mean 1."""

    def rows(self, scale: Array, dtype: DType) -> Matrix:
        """The tile: centred, scaled and rounded."""
        X, comm, centre, parts = self._problem.X, self._problem.comm, self._problem.centre, self._parts
        if comm.size == 1:
            return _reordered(X, self._order, centre, scale, dtype)

        def piece(rows: Array, columns: Array) -> Rows:
            return X.select(rows, columns, centre, scale, dtype).to_host()

        # One expression each, so that a stage's copy is freed as soon as the next exists.
        if len(parts) > 1:
            cells = product(Segments(self._by_team, self._shares), parts)
            arrived = stacked(exchange_rows(comm, [piece(*cell) for cell in cells]))
        else:  # whole rows need one copy, not one for each of what may be thousands of ranks
            arrived = _rows_sent(comm, piece(self._by_team, parts[0]), self._shares)
        return _reordered(X.like(arrived), self._order)


def _sent(comm: Communicator, values: Array, lengths: Array) -> Array:
    """Send each rank its run of `values`, and join the runs that arrive."""
    arrived: Sequence[Array] = comm.alltoall(Segments(values, lengths))
    return arrived.whole if isinstance(arrived, Segments) else np.asarray(stacked(arrived))


def _rows_sent(comm: Communicator, rows: Rows, shares: Array) -> Rows:
    if not isinstance(rows, Csr):
        return _sent(comm, rows, shares)
    entries, starts = np.diff(rows.indptr[starts_of(shares)]), starts_of(_sent(comm, np.diff(rows.indptr), shares))
    return Csr(_sent(comm, rows.data, entries), _sent(comm, rows.indices, entries), starts, rows.width)


def _reordered(
    X: Matrix, order: Array, centre: Array | None = None, scale: Array | None = None, dtype: DType | None = None
) -> Matrix:
    """Rows on disk must not be read at random: order each run that memory can hold, then merge the runs."""
    size = stored_bytes(X)
    if not _on_disk(X) or fits_in_memory(size):
        return X.select(order, None, centre, scale, dtype)
    run = max(1, int(len(order) * available_memory() / (_RUNS_IN_MEMORY * size)))
    staged = np.argsort(order // run, kind="stable")
    return X.select(order[staged], None, centre, scale, dtype).select(_inverse(staged))


def _on_disk(X: Matrix) -> bool:
    rows = X.to_host() if X.backend == "cpu" else None
    owner = rows.data if isinstance(rows, Csr) else rows
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, mmap.mmap)


def _inverse(permutation: Buffer) -> Buffer:
    inverse = np.zeros_like(permutation)
    inverse[permutation] = np.arange(len(permutation), like=permutation)
    return inverse
