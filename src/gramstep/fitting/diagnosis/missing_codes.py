"""Cells such as 999999999 or -999, which stand for "missing" in many files and would be fitted as numbers."""

from dataclasses import dataclass

import numpy as np

from gramstep.backends.protocols import Matrix
from gramstep.core.arrays import Array
from gramstep.core.protocols import Buffer
from gramstep.core.result import Result
from gramstep.problem.design import Design

_SMALLEST, _HUGE = 999.0, 1e15  # 99 is too often a real number; no measurement is as far as this from its neighbours
_CODES = np.array(
    [*(10.0**digits - 1 for digits in range(3, 15)), 1e9, 2**15 - 1, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1]
)
_APART = 0.9  # of a code's own size: the least distance to any other value of its column
_QUICK_STEPS, _FEW_ENTRIES = 12, 1 << 24  # a search is a pass: a tenth of such a fit, or a few milliseconds
_SAME_CODE = 9  # surveys tell reasons apart by the last digit, as in 997, 998 and 999
_MOST_COLUMNS = 12  # that are looked into, since each costs a pass


@dataclass(frozen=True)
class Suspect:
    column: int
    value: float
    count: int
    rank: int
    row: int
    """The first, among that rank's own."""


def suspects(design: Design, weights: Array | None, result: Result) -> list[Suspect]:
    """Collective. After a quick fit of much data on a CPU, only the rows that it looked at are searched.

    A code elsewhere that could harm that fit would have made it slow, or have shown as a long row.
    """
    comm, quick = design.comm, result.plan.solver == "newton" and len(result.history) <= _QUICK_STEPS
    everywhere = design.stored <= _FEW_ENTRIES or not quick or design.X.backend == "cuda"
    too_short = (norms := design.known_norms()) is not None and norms.max(initial=0.0) < _SMALLEST**2
    mine = [pair for X in ([design.X] if everywhere else design.seen_rows()) if not too_short for pair in _codes_in(X)]
    codes = {column: value for theirs in comm.allgather(mine) for column, value in theirs}
    found = []
    for column, value in sorted(codes.items(), key=lambda pair: -abs(pair[1]))[:_MOST_COLUMNS]:
        if any(comm.allgather(_neighbours(_cells(design.sample[0], column), value).any())):
            continue
        cells = _cells(design.X, column)
        counted = np.ones_like(cells, bool) if weights is None else weights > 0
        rows, others = np.flatnonzero((cells == value) & counted), cells[(np.abs(cells - value) > _SAME_CODE) & counted]
        facts = _neighbours(others, value).any(), len(others), len(rows), int(rows[0]) if len(rows) else None
        near, rest, counts, firsts = zip(*comm.allgather(facts), strict=True)
        if sum(counts) and sum(rest) and not any(near):
            rank = next(rank for rank, count in enumerate(counts) if count)
            found.append(Suspect(column, value, sum(counts), rank, firsts[rank]))
    return found


def _codes_in(X: Matrix) -> list[tuple[int, float]]:
    with np.errstate(over="ignore"):
        found = X.cells_among(np.sort(_CODES).astype(X.dtype).astype(np.float64), _HUGE)
    return [(int(column), float(found[column])) for column in np.flatnonzero(found != 0)]


def _cells(X: Matrix, column: int) -> Buffer:
    unit = np.zeros((1, X.shape[1] + 1))
    unit[0, column] = 1.0
    return X.margins(unit)[0]


def _neighbours(cells: Buffer, value: float) -> Buffer:
    """Which cells make `value` look like one more number of its column."""
    return (np.abs(cells - value) > _SAME_CODE) & (cells / value > 1 - _APART)
