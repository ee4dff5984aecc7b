"""The 2D grid of ranks, and moving rows into its layout."""

from collections.abc import Sequence
from math import isqrt

import numpy as np

from gramstep.core.arrays import Array, Csr, Rows, starts_of
from gramstep.core.protocols import Buffer, Communicator
from gramstep.core.system import allocate

_GREEDY_ROUNDS = 1024  # the largest columns cause the imbalance, and each round is a step of a Python loop


class ProcessGrid:
    """Rank r is member r % C of team r // C."""

    def __init__(self, comm: Communicator, members: int) -> None:
        self.team, self.across = comm.split(comm.rank // members), comm.split(comm.rank % members)

    def close(self) -> None:
        self.team.close()
        self.across.close()


def shuffled_positions(indices: Buffer, count: int, seed: int) -> Buffer:
    """Where a seeded permutation of range(count) sends `indices`. No rank has to hold the whole of it.

    A four-round Feistel network permutes the cells of a rectangle just larger than `count`; a cell past the end is
    permuted again (cycle walking).
    """
    width = isqrt(count) + 1
    height, rng = -(-count // width), np.random.default_rng(seed)
    tables = [(rng.integers(height, size=width), rng.integers(width, size=height)) for _ in range(2)]
    rounds = [[np.asarray(table, like=indices) for table in pair] for pair in tables]

    def permuted(cells: Buffer) -> Buffer:
        row = cells // width
        column = cells - row * width
        for down, along in rounds:
            row += down[column]
            row -= height * (row >= height)
            column += along[row]
            column -= width * (column >= width)
        return row * width + column

    positions = permuted(indices)
    while len(outside := np.flatnonzero(positions >= count)):
        positions[outside] = permuted(positions[outside])
    return positions


def partition_columns(counts: Array, parts: int) -> list[Array]:
    """Ascending column numbers for each part, even both in number and in stored entries."""
    if parts == 1 or counts.min() == counts.max():
        return np.array_split(np.arange(len(counts)), parts)
    by_size = np.argsort(-counts, kind="stable")
    rounds, place = np.divmod(np.arange(len(counts)), parts)
    owners, loads = np.where(rounds % 2, parts - 1 - place, place), np.zeros(parts)
    # A snake order balances the long tail. In the head, the least loaded part takes the largest column.
    for start in range(0, min(len(counts), _GREEDY_ROUNDS * parts), parts):
        sizes = counts[by_size[start : start + parts]]
        owners[start : start + parts] = least_loaded = np.argsort(loads, kind="stable")[: len(sizes)]
        loads[least_loaded] += sizes
    return [np.sort(by_size[owners == part]) for part in range(parts)]


def exchange_rows(comm: Communicator, pieces: Sequence[Rows]) -> list[Rows]:
    """Send piece i to rank i."""
    sparse = [piece for piece in pieces if isinstance(piece, Csr)]
    if not sparse:
        return list(comm.alltoall([np.asarray(piece) for piece in pieces]))
    fields = [comm.alltoall(field) for field in zip(*(piece[:3] for piece in sparse), strict=True)]
    return [Csr(data, indices, indptr, sparse[comm.rank].width) for data, indices, indptr in zip(*fields, strict=True)]


def stacked(pieces: Sequence[Rows]) -> Rows:
    sparse = [piece for piece in pieces if isinstance(piece, Csr)]
    if not sparse:
        return _joined([np.asarray(piece) for piece in pieces])
    data, indices = _joined([piece.data for piece in sparse]), _joined([piece.indices for piece in sparse])
    return Csr(data, indices, starts_of(np.concatenate([np.diff(piece.indptr) for piece in sparse])), sparse[0].width)


def _joined(arrays: list[Array]) -> Array:
    return np.concatenate(arrays, out=allocate((sum(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype))
