"""The folds of a cross-validation. They count all ranks' rows in the data's order, so the ranks do not change them."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError, check_count, worded
from gramstep.core.placement import in_row_order, row_numbers
from gramstep.core.protocols import Communicator
from gramstep.data.encoding.arrays import as_readable

FOLDS = 5


class Split(NamedTuple):
    """How often a fold trains on each row, and the rows that it is measured on."""

    counts: Array
    held_out: Array


@dataclass(frozen=True, eq=False)
class Splitting:
    """`cv` is a count of shuffled folds, a splitter or index pairs. A splitter gets `X` if one rank has all of it."""

    cv: Any
    groups: Any = None
    X: Any = None
    stratified: bool = False
    name: str = "cv"

    def splits(self, y: Array, seed: int, comm: Communicator) -> list[Split]:
        """Rank 0 draws them, since a splitter may shuffle with no seed."""
        groups, labels, lengths = self.all_groups(len(y), comm), in_row_order(comm, y), comm.allgather(len(y))
        with same_error_everywhere(comm):
            whole = None if comm.rank else self._drawn(labels, groups, seed, self.X if comm.size == 1 else None)
        if comm.size == 1 and whole:
            return whole
        mine = row_numbers(comm, lengths)
        return [Split(counts[mine], among(held, mine)) for counts, held in comm.allgather(whole)[0]]

    def all_groups(self, rows: int, comm: Communicator) -> Array | None:
        """Collective. Those of all ranks, given how many rows this one has."""
        with same_error_everywhere(comm):
            own = None if self.groups is None else _as_groups(self.groups, rows)
        if any(grouped := comm.allgather(own is not None)) and not all(grouped):
            raise InputError(f"rank {grouped.index(False)}: groups is None, but other ranks have groups")
        return None if own is None else in_row_order(comm, own)

    def _drawn(self, y: Any, groups: Array | None, seed: int, X: Any) -> list[Split]:
        cv = self.cv
        if isinstance(cv, numbers.Integral):
            check_count(self.name, cv, least=2)
            folds = self._shuffled(y, groups, int(cv), seed)
            return [Split((folds != fold).view(np.uint8), np.flatnonzero(folds == fold)) for fold in range(cv)]
        if hasattr(cv, "split") and not isinstance(cv, str | type):
            pairs = cv.split(np.empty((len(y), 0)) if X is None else X, y, groups)
        elif isinstance(cv, Iterable) and not isinstance(cv, str):
            if groups is not None:
                raise InputError("groups cannot be combined with index pairs, which fix the folds; leave one out")
            pairs = cv
        else:
            raise InputError(f"cv={cv!r} must be a count of folds, a scikit-learn splitter or (train, test) indices")
        every = np.arange(len(y))
        if not (splits := [_from_pair(pair, every, at) for at, pair in enumerate(pairs)]):
            raise InputError("cv gave no folds; a generator can be used only once, so pass a list")
        return splits

    def _shuffled(self, y: Array, groups: Array | None, count: int, seed: int) -> Array:
        """Each row's fold. Unless they are stratified, the folds are scikit-learn's own."""
        members = None if groups is None else _codes(groups)
        units, kind = (len(y), "rows") if members is None else (members.max() + 1, "groups")
        if count > units:
            which = worded(f"n_samples={units}", f"{units:,} rows") if members is None else f"{units:,} groups"
            raise InputError(
                f"{self.name}{worded('=', ' ')}{count} asks for more folds than there are {kind} ({which}); use fewer"
            )
        order, folds = (
            np.random.RandomState(seed % 2**32).permutation(units),
            np.empty(units, np.min_scalar_type(count)),
        )
        if self.stratified:
            folds[order[np.argsort(_strata(y, members, units)[order], kind="stable")]] = np.arange(units) % count
        else:
            for fold, some in enumerate(np.array_split(order, count)):
                folds[some] = fold
        return folds if members is None else folds[members]


def among(rows: Array, mine: Array) -> Array:
    """Those that a rank holds, as it counts them."""
    return np.searchsorted(mine, rows[np.isin(rows, mine)])


def _strata(y: Array, members: Array | None, units: int) -> Array:
    """Each row's class, or the rarest class in each group."""
    codes = _codes(y)
    if members is None:
        return codes
    places = np.argsort(np.argsort(np.bincount(codes), kind="stable"))
    np.minimum.at(rarest := np.full(units, len(places)), members, places[codes])
    return rarest


def _as_groups(groups: Any, rows: int) -> Array:
    groups = np.asarray(as_readable(groups))
    if groups.shape != (rows,):
        raise InputError(f"groups has shape {groups.shape}, and X has {rows} rows; give one group for each")
    if groups.dtype.kind == "O":
        present = np.fromiter(
            (
                isinstance(each, str | bytes) or (each is not None and (each == each) is True)
                for each in groups.tolist()
            ),
            bool,
        )
    else:
        present = groups == groups
    if not present.all():
        raise InputError(f"groups, row {np.argmin(present)}: the group is missing; fill it in, or drop the row")
    return groups


def _codes(labels: Array) -> Array:
    try:
        return np.unique(labels, return_inverse=True)[1]
    except TypeError:
        raise InputError("groups mixes text with numbers; give them one type") from None


def _from_pair(pair: Any, every: Array, at: int) -> Split:
    try:
        train, test = (every[np.asarray(side)] if len(side) else every[:0] for side in pair)
        counts = np.bincount(train, minlength=len(every))
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"cv, fold {at}: needs (train, test) indices among {len(every):,} rows, but {error}") from None
    return Split(counts.astype(np.min_scalar_type(counts.max())), test.ravel())
