"""X over all ranks, and all that depends on it alone. Each part is computed on first use, and serves every solve."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np

from gramstep.backends.protocols import Matrix
from gramstep.core.arrays import Array, DType
from gramstep.core.buffers import uniforms
from gramstep.core.caching import cached
from gramstep.core.collective import summed
from gramstep.core.protocols import Buffer, Communicator

T = TypeVar("T")

SUBSAMPLE = 48  # one row in so many is cheap beside a pass; all who ask for the same share get the same copy
_SAMPLE_ENTRIES, _FEWEST_ROWS = 1 << 17, 64  # enough for a scale, and small enough to stay in the cache
_PILOT_ROWS, _PILOT_ENTRIES = 8192, 1 << 20  # a column that these lack is in under a thousandth of the rows
_RARE = 12  # a column is rare if its variance rests on fewer of the pilot's rows than this
_ORDINARY = 0.1  # the other columns' share of a probe: a row counts as long from ten times the usual length
_LARGE_MEAN, _NEAR_ZERO = 1e7, 1e-5  # such a mean, beside cells this share of it, comes from a huge one
_LONG = 4  # a leverage that ordinary rows do not reach
_LEAST_DEVIATION = 1e-6  # of a column, relative to its mean: below it, float32 data holds only rounding


@dataclass(frozen=True, eq=False)
class Design:
    """`X` is this rank's rows. What is summed over the ranks must be asked for by all of them."""

    X: Matrix
    comm: Communicator
    rows_by_rank: Array
    stored: int
    columns: Array
    """Where each column, and then the intercept, stands among the user's. Empty columns may have been left out."""
    _kept: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, X: Matrix, comm: Communicator, columns: Array | None = None) -> Self:
        rows, stored = summed(comm, X.shape[0] * (np.arange(comm.size) == comm.rank), X.stored)
        return cls(
            X, comm, rows.astype(np.int64), int(stored), np.arange(X.shape[1] + 1) if columns is None else columns
        )

    @cached
    def rows(self) -> int:
        return int(self.rows_by_rank.sum())

    @cached
    def own_rows(self) -> slice:
        """Where this rank's stand among all ranks' rows, in rank order."""
        first = self.rows_by_rank[: self.comm.rank].sum()
        return slice(first, first + self.X.shape[0])

    def widened(self, coef: Array) -> Array:
        """With zeros for the columns that were left out."""
        if len(self.columns) > self.columns[-1]:
            return coef
        whole = np.zeros((len(coef), self.columns[-1] + 1))
        whole[:, self.columns] = coef
        return whole

    def kept(self, name: str, compute: Callable[[], T], *arguments: Any) -> T:
        """`compute()`, or what it last gave under this name, if the arguments that it depends on are the same."""
        if name not in self._kept or not all(map(np.array_equal, arguments, self._kept[name][0])):
            self._kept.pop(name, None)  # it may be a copy of X
            self._kept[name] = arguments, compute()
        return self._kept[name][1]

    @cached
    def counts(self) -> Array:
        """How many entries each column stores."""
        counts = self.X.column_counts().astype(np.int32 if self.rows < 2**31 else np.int64)
        self.comm.allreduce(counts)
        return counts.astype(np.float64)

    @cached
    def always_stored(self) -> Array:
        return summed(self.comm, ~self.X.always_stored())[0] == 0

    @cached
    def squared_norms(self) -> Buffer:
        """Of this rank's rows."""
        return self.X.squared_norms()

    @cached
    def sample_rows(self) -> Buffer:
        """A few of this rank's."""
        rows = self.X.shape[0]
        wanted = max(_FEWEST_ROWS, _SAMPLE_ENTRIES * rows // max(self.X.stored, 1))
        return slice(None) if rows <= wanted else stratified_rows(self.X, wanted)

    @cached
    def sample(self) -> tuple[Matrix, Buffer]:
        """Those rows, and which they are."""
        rows = self.sample_rows
        return self.X if isinstance(rows, slice) else self.X.select(rows), rows

    @cached
    def uniforms(self) -> Buffer:
        """A random number for each of this rank's rows, from which every draw is made."""
        return uniforms(self.X.row_numbers())

    def subsample(self, count: int) -> tuple["Design", Buffer]:
        """One row in `count`, and which they are."""
        rows = stratified_rows(self.X, self.X.shape[0] // count)
        return self.kept("subsample", lambda: Design.of(self.X.select(rows), self.comm), count), rows

    def centre(self, weight: Buffer | None, exactly: bool) -> Array:
        """The means of the sample, or of all rows. Sparse columns with gaps get 0, and so stay sparse.

        Any point amid the data conditions it as well, so the first solve's weights decide for the later ones.
        """

        def means() -> Array:
            if not self.always_stored.any():
                return np.zeros(len(self.always_stored))
            X, rows = (self.X, slice(None)) if exactly else self.sample
            ((sums,),) = summed(self.comm, X.transposed(X.ones()[None] if weight is None else weight[None, rows]))
            centre = np.where(self.always_stored, sums[:-1] / (sums[-1] or 1.0), 0.0)
            for column in () if exactly else np.flatnonzero(np.abs(centre) > _LARGE_MEAN):
                cells = X.select(columns=np.array([column]), dtype=np.dtype(np.float64)).dense()
                if any(self.comm.allgather((np.abs(cells) < _NEAR_ZERO * abs(centre[column])).any())):
                    centre[column] = 0.0
            return centre

        return self.kept("mean" if exactly else "sample mean", means)

    def leverage(self, centre: Array) -> Buffer:
        """About 1 for most of this rank's rows, and large for long ones and those that hold a rare column."""

        def estimate() -> Buffer:
            X, (rows, width) = self.X, self.X.shape
            pilot = stratified_rows(X, min(_PILOT_ROWS, _PILOT_ENTRIES // max(1, X.stored // max(rows, 1))))
            _, squares, fourths = X.select(pilot).moments(np.ones_like(pilot, float) / max(len(pilot), 1), centre)
            least = _LEAST_DEVIATION * np.abs(centre) + 1e-30
            rare = (squares <= least**2) | (len(pilot) * squares**2 < _RARE * fourths)
            rng = np.random.default_rng(0)
            probe = np.where(rare, rng.uniform(1, 2, width), rng.normal(0, _ORDINARY, width)) / np.maximum(
                np.sqrt(squares), least
            )
            (projections,) = X.margins(np.append(probe, -probe @ centre)[None])
            np.square(projections, out=projections).clip(max=1e30, out=projections)
            return np.add(projections, width, out=projections) / width

        return self.kept("leverage", estimate, centre)

    def known_norms(self) -> Buffer | None:
        """`squared_norms`, if a solve has needed them."""
        return vars(self).get("squared_norms")

    def seen_rows(self) -> list[Matrix]:
        """The sample, the last subsample and the long rows, as far as solves have needed them."""
        seen = [self.sample[0], *([self._kept["subsample"][1].X] if "subsample" in self._kept else [])]
        return seen + (
            [self.X.select(np.flatnonzero(self._kept["leverage"][1] > _LONG))] if "leverage" in self._kept else []
        )

    def gram(self, rows: Buffer, weights: Buffer, centre: Array, dtype: DType) -> Buffer:
        """`Matrix.gram`. The first is kept: at a null model, the curvature of any loss is a multiple of the same."""
        largest = weights.max(initial=0.0) or 1.0
        arguments: tuple[Any, ...] = rows, weights / largest, centre, dtype
        if "gram" in self._kept and not all(map(np.array_equal, arguments, self._kept["gram"][0])):
            gram = self.X.gram(*arguments)
            return np.multiply(gram, dtype.type(largest), out=gram)
        return self.kept("gram", lambda: self.X.gram(*arguments), *arguments) * dtype.type(largest)


def stratified_rows(X: Matrix, wanted: int) -> Buffer:
    """One row at random from each of `wanted` equal runs, so that sorted and periodic data are both covered."""
    rows, wanted = X.shape[0], min(wanted, X.shape[0])
    edges = (runs := X.row_numbers(wanted + 1)) * rows // max(wanted, 1)
    return edges[:-1] + (uniforms(runs[:-1], seed=rows) * np.diff(edges)).astype(np.int64)
