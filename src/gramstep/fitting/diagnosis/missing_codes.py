"""Cells such as 999999999 or -999, which stand for "missing" in many files and would be fitted as numbers."""

from dataclasses import dataclass

import numpy as np

from gramstep.backends.cpu.coded import CodedMatrix
from gramstep.backends.cpu.intrinsics import read
from gramstep.backends.cpu.jit import inlined, kernel
from gramstep.backends.cpu.rows import KernelRows, kernel_rows
from gramstep.backends.protocols import Matrix
from gramstep.core.arrays import Array
from gramstep.core.pool import in_parallel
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


@inlined
def _is_code(size: float, codes: Array) -> bool:
    found = size >= _HUGE
    for code in codes:
        found |= size == code
    return found


@kernel
def _find_codes(X: KernelRows, start: int, stop: int, codes: Array, found: Array) -> None:
    """For each column, one of the codes that it holds. They ascend, and few numbers are as large as the third."""
    for row in range(start, stop):
        first, last = X.span(row)
        large = 0
        for entry in range(first, last):
            size = abs(read(X.values, entry, found))
            large += (size == codes[0]) | (size == codes[1]) | (size >= codes[2])
        for entry in range(first, last if large else first):
            x, j = read(X.values, entry, found), X.column(entry, first)
            if abs(x) >= _SMALLEST and abs(x) > abs(found[j]) and _is_code(abs(x), codes):
                found[j] = x


def suspects(design: Design, weights: Array | None, result: Result) -> list[Suspect]:
    """Collective. After a quick fit of much data, only the rows that it looked at are searched.

    A code elsewhere that could harm that fit would have made it slow, or have shown as a long row.
    """
    comm, quick = design.comm, result.plan.solver == "newton" and len(result.history) <= _QUICK_STEPS
    everywhere = design.stored <= _FEW_ENTRIES or (design.X.backend == "cpu" and not quick)
    too_short = (norms := design.known_norms()) is not None and norms.max(initial=0.0) < _SMALLEST**2
    mine = [pair for X in ([design.X] if everywhere else design.seen_rows()) if not too_short for pair in _codes_in(X)]
    codes = {column: value for theirs in comm.allgather(mine) for column, value in theirs}
    found = []
    for column, value in sorted(codes.items(), key=lambda pair: -abs(pair[1]))[:_MOST_COLUMNS]:
        if any(comm.allgather(_neighbours(_cells(design.sample[0], column), value).any())):
            continue
        cells = _cells(design.X, column)
        counted = np.ones(len(cells), bool) if weights is None else weights > 0
        rows, others = np.flatnonzero((cells == value) & counted), cells[(np.abs(cells - value) > _SAME_CODE) & counted]
        facts = _neighbours(others, value).any(), len(others), len(rows), int(rows[0]) if len(rows) else None
        near, rest, counts, firsts = zip(*comm.allgather(facts), strict=True)
        if sum(counts) and sum(rest) and not any(near):
            rank = next(rank for rank, count in enumerate(counts) if count)
            found.append(Suspect(column, value, sum(counts), rank, firsts[rank]))
    return found


def _codes_in(X: Matrix) -> list[tuple[int, float]]:
    if isinstance(X, CodedMatrix):
        numbers = zip(X.number_columns.tolist(), X.coded.numbers, strict=True)
        return [(column, code) for column, line in numbers for _, code in _codes_in(X.like(line[:, None]))]
    rows = kernel_rows(X.to_host())
    with np.errstate(over="ignore"):
        codes = np.sort(_CODES).astype(X.dtype).astype(np.float64)

    def search(start: int, stop: int) -> list[tuple[int, float]]:
        _find_codes(rows, start, stop, codes, found := np.zeros(X.shape[1]))
        return [(int(column), float(found[column])) for column in np.flatnonzero(found != 0)]

    return [pair for part in in_parallel(search, X.shape[0], X.threads, X.stored) for pair in part]


def _cells(X: Matrix, column: int) -> Array:
    unit = np.zeros((1, X.shape[1] + 1))
    unit[0, column] = 1.0
    return X.margins(unit)[0]


def _neighbours(cells: Array, value: float) -> Array:
    """Which cells make `value` look like one more number of its column."""
    return (np.abs(cells - value) > _SAME_CODE) & (cells / value > 1 - _APART)
