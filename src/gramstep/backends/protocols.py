"""What a backend offers to the solvers.

Coefficients are float64 arrays of shape (outputs, columns + 1), the intercept last. Per-row quantities have shape
(outputs, rows). There is one output, or one for each class: under softmax, or with all of them against the rest.

What has an entry for each row is a `Buffer`, and stays in the backend's memory. A host array may stand for one.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from scipy.sparse import csr_array

from gramstep.core.arrays import Array, Csr, DType, Rows
from gramstep.core.precision import Precision
from gramstep.core.protocols import Buffer
from gramstep.objective.losses import Loss
from gramstep.objective.penalties import Penalty
from gramstep.objective.targets import Targets

BUNDLE_WORDS = 1 << 17  # small Gram blocks travel together, so that a message's latency is shared


class Prices(NamedTuple):
    """What a backend's operations cost. The unit is 0.1 ns on a CPU, to whose kernels these defaults are fitted."""

    dense_entry: float = 1
    sparse_entry: float = 4
    row_loss: float = 24
    call: float = 1e5
    """These four make a pass."""
    further_output: float = 1
    """What each output after the first adds to a dense pass, as a share of it."""
    coefficient: float = 0
    """What each coefficient adds to a pass, where it must cross a bus and be worked on by a slower host."""
    gather_row: float = 40
    gather_entry: float = 3
    sparse_pair: float = 2
    product_byte: float = 1 / 80
    """These four make a Gram matrix; the last is for a byte of each product."""
    factor_byte: float = 1 / 120
    factor_entry: float = 30
    factor_column: float = 0
    """These three make a Cholesky factor, with the scaling and copies around it."""
    eigenvectors: float = 50
    """In such factors."""
    host: float = 1
    """The price here of work that the host does, for each unit that it would cost a CPU's backend."""

    def factor(self, size: int, itemsize: int) -> float:
        return size * (size * (size * itemsize * self.factor_byte + self.factor_entry) + self.factor_column)


class Matrix(Protocol):
    """A rank's rows of X, as a backend holds them. No method changes them, and sums are float64.

    A backend subclasses this for the few methods that have a body here.
    """

    backend: str
    threads: int
    shape: tuple[int, int]
    dtype: DType
    sparse: bool
    stored: int
    """How many entries are stored; a pass costs in proportion."""
    prices: Prices = Prices()

    def buffer(self, values: Array) -> Buffer:
        """In the backend's memory."""
        return values

    def for_factoring(self, squares: Buffer) -> Buffer:
        """In whichever memory such matrices are factored soonest."""
        return squares

    def row_numbers(self, count: int | None = None) -> Buffer:
        """The first so many, or all."""
        return np.arange(self.shape[0] if count is None else count, like=self.buffer(np.empty(0)))

    def ones(self) -> Buffer:
        return np.ones(self.shape[0], like=self.buffer(np.empty(0)))

    def gradient(self, loss: Loss, targets: Targets, coef: Array, lean: bool = False) -> tuple[float, Array, Buffer]:
        """In one pass: the weighted sum of the loss, its gradient, and the margins, offset included.

        With `lean`, a backend may return None for margins that would be costly to keep.
        """

    def gradients(self, loss: Loss, targets: Targets, block: "ModelBlock") -> tuple[Array, Array, Buffer]:
        """`gradient` for each model of a block, with the margins of the first. A backend may do it in one pass."""
        totals, gradients, first = np.empty(len(block.coefs)), np.empty_like(block.coefs), None
        for at, (coef, counts) in enumerate(zip(block.coefs, block.counts, strict=True)):
            own = targets.repeated(self.buffer(counts)[block.cells]) if len(block.cells) else targets
            totals[at], gradients[at], margins = self.gradient(loss, own, coef, lean=at > 0)
            first = first if at else margins
        return totals, gradients, first

    def losses(self, loss: Loss, targets: Targets, coefs: Array, rows: Buffer) -> Array:
        """For each of several models, the weighted sum of the loss of these rows."""
        own = replace(targets, weight=targets.weights * np.bincount(rows, minlength=self.shape[0]))
        return np.array([self.gradient(loss, own, coef, lean=True)[0] for coef in coefs])

    def derivatives(self, loss: Loss, targets: Targets, margins: Buffer) -> tuple[float, Buffer, Buffer]:
        """At those margins: the weighted sum of the loss, and each row's weighted slope and curvature."""

    def margins(self, coef: Array) -> Buffer:
        """X w + b."""

    def transposed(self, values: Buffer) -> Array:
        """X' v, and then sum(v)."""

    def gram(self, rows: Buffer, weights: Buffer, centre: Array, dtype: DType) -> Buffer:
        """The lower triangle of sum(weight * u u') over `rows`, where u = (x - centre, 1), computed in `dtype`.

        Here and below, a centre must be zero outside the columns that are `always_stored`.
        """

    def moments(self, weights: Buffer, centre: Array) -> Array:
        """By column: the weighted sums of x - centre to the powers 1, 2 and 4."""

    def many_moments(self, weights: Buffer, centre: Array, powers: tuple[int, ...]) -> Array:
        """Those `moments` under each line of `weights`. Shape (powers, lines, columns)."""
        wanted = [(1, 2, 4).index(power) for power in powers]
        return np.stack([self.moments(line, centre)[wanted] for line in weights], axis=1)

    def squared_norms(self) -> Buffer:
        """Of each row."""

    def column_counts(self) -> Array:
        """How many entries each column stores."""

    def always_stored(self) -> Array:
        """Whether each column stores an entry in every row."""
        return self.column_counts() == self.shape[0]

    def select(
        self,
        rows: Buffer | None = None,
        columns: Array | None = None,
        centre: Array | None = None,
        scale: Array | None = None,
        dtype: DType | None = None,
    ) -> Self:
        """A copy of ((X - centre) * scale)[rows, columns], rounded to `dtype`. `columns` must ascend."""
        width, rows = self.shape[1], self.row_numbers() if rows is None else rows
        columns = np.arange(width) if columns is None else columns
        centre = np.zeros(width) if centre is None else centre
        scale = np.ones(width) if scale is None else scale
        return self.gather(rows, columns, centre, scale, self.dtype if dtype is None else dtype)

    def gather(self, rows: Buffer, columns: Array, centre: Array, scale: Array, dtype: DType) -> Self:
        """`select` with every argument given."""

    def compressed(self) -> Self:
        """The same numbers, with only the non-zeros stored."""

    def to_host(self) -> Rows: ...

    def dense(self) -> Buffer:
        """Every cell, in the matrix's own type. It may be the matrix's own memory."""
        rows = self.to_host()
        return csr_array(rows[:3], rows.shape).toarray() if isinstance(rows, Csr) else rows

    def row_hashes(self) -> Array:
        """For each row, a uint64 of its non-zero cells that is the same on every backend."""

    def cells_among(self, sizes: Array, least: float) -> Array:
        """For each column, its largest cell whose size is one of these, or at least `least`; or else 0."""

    def like(self, rows: Rows) -> Self:
        """Other rows, on the same backend."""

    def minimise(self, model: "Quadratic", hessian: Array, sweeps: int) -> "Minimum":
        """Of `model`, given H + ridge. Each guess at the signs takes at most so many `sweeps` of coordinate descent."""

    def stepper(self, targets: Targets, rule: "StepRule") -> "Stepper": ...


class CoordinateMatrix(Matrix):
    """A matrix whose backend is also good at one row or one column at a time."""

    @abstractmethod
    def dual_epoch(
        self, loss: Loss, order: Array, table: Array, steps: "DualSteps", coef: Array, safety: float = 1.0
    ) -> None:
        """Maximise the dual in each row of `order` in turn, on one thread, updating `table` and `coef` in place.

        The weights move `safety` times as far as `steps` says.
        The columns of `table` are named by `DualTable`. With several outputs, `coef` is laid out by `side_by_side`.
        """

    @abstractmethod
    def weighted_norms(self, factors: Array) -> Array:
        """Of each row: sum(factors * x**2)."""

    @abstractmethod
    def by_columns(self, centre: Array) -> "Columns":
        """A transposed copy of (X - centre, 1)."""


class ModelBlock(NamedTuple):
    """Models that share a pass. Model m weights row i by `counts[m, cells[i]]`; with no `cells` every count is 1."""

    coefs: Array
    cells: Buffer
    counts: Array
    centre: Array
    """A point amid the rows, which keeps products in `dtype` accurate."""
    dtype: DType = np.dtype(np.float64)


class CrossTables(NamedTuple):
    """The Gram matrix of (X - centre, 1) for a table, without the zeros between the levels of one category."""

    pairs: Any
    """A SciPy CSR array: for each two levels of different categories, the weight of their rows. An upper triangle."""
    with_numbers: Array
    """The matrix's columns for the numbers and then the 1. For a level, the last is also its diagonal entry."""


class LevelMatrix(Matrix):
    """A matrix that knows which of its columns are the levels of one category, of which a row has at most one."""

    levels: Array
    """For each category, the first column of its levels and the one after the last."""
    number_columns: Array

    @abstractmethod
    def cross_tables(self, weights: Buffer, centre: Array) -> CrossTables: ...


class Columns(Protocol):
    def sums(self, columns: Array, weights: Array, values: Array) -> Array:
        """Of these columns: the weighted sums of their entries and of their squares, and their products with values."""

    def add_margins(self, columns: Array, coef: Array, margins: Array) -> None:
        """Add those of `coef`, which has only these columns."""

    def exceeding(self, values: Array, thresholds: Array, bounds: Array, slack: Array) -> Array:
        """The columns whose product with any line of `values` exceeds their threshold in size.

        `bounds + slack` must bound those products. Only where it is too large is a column read; `bounds` gets the best.
        """

    def descend(self, model: "Quadratic", columns: Array, curvature: Array, means: Array) -> tuple[Array, int]:
        """The minimiser of `model`, and about how many entries were read to find it.

        Its H is that of these columns under `curvature`, less means means'.
        """


class DualSteps(NamedTuple):
    """A unit of a row's weighted dual moves the weights by (columns * factors * x, intercept). No factors mean ones."""

    columns: float
    factors: Array
    intercept: float


class DualTable:
    """The columns of dual coordinate ascent's table, which fills one cache line for each row.

    DUAL is minus the slope of the loss at the margin TANGENT, where its curvature is CURVATURE. A unit of DUAL
    moves the row's own margin by DIAGONAL. GAP is about the weighted gap that the row had when it was last visited.

    With several outputs, a row goes on from BLOCKS with the duals of all, then their tangents, then any offsets.
    """

    TARGET, WEIGHT, OFFSET, DIAGONAL, DUAL, TANGENT, CURVATURE, GAP, BLOCKS = range(9)

    @classmethod
    def of_outputs(cls, table: Array, column: int, outputs: int) -> Array:
        """A view of the DUAL, TANGENT or OFFSET of each output, in the usual shape."""
        first = column if outputs == 1 else cls.BLOCKS + outputs * (cls.DUAL, cls.TANGENT, cls.OFFSET).index(column)
        return table[:, first : first + outputs].T


@dataclass(frozen=True, eq=False)
class Quadratic:
    """gradient'u + u'(H + ridge)u / 2 + sum(l1 * |w|) with u = w - start; flat, one output after another.

    The ridge, l1 and the bounds on w are those of `penalty`. `start` is within the bounds.
    `diagonal` is that of H + ridge. Coordinate descent leaves alone the coordinates where it is zero, and stops once
    a sweep gains less than `rtol` times the gain so far, plus `atol`.
    """

    start: Array
    gradient: Array
    diagonal: Array
    penalty: Penalty
    rtol: float
    atol: float = 0.0


class Minimum(NamedTuple):
    """Of a `Quadratic`: the minimiser, what it gains over the start, and what may be left to gain."""

    w: Array
    gain: float
    remainder: float
    least_pivot: float
    """Of the Hessian of the weights that are neither at a kink nor on a bound, scaled to a unit diagonal."""


@dataclass(frozen=True, eq=False)
class StepRule:
    """One SGD step with rate h: w <- soft_threshold((1 - h * decay) * w - h * mean gradient, h * l1).

    The intercept is the weight of a column whose value is `constant`, and has a decay of its own. `ridge` is a
    further L2 strength for each weight, which only `Stepper.shrink` applies.
    """

    loss: Loss
    precision: Precision
    batch: int
    constant: float
    decay: float
    intercept_decay: float
    ridge: Array
    l1: Array | None


class Stepper(Protocol):
    """SGD on one rank's tile of X. `start:stop` are rows: whole batches, of which only the last may be short."""

    bundle_words: int = BUNDLE_WORDS
    """Gram blocks are formed and summed together, up to so many words."""

    def load(self, weights: Array, margin_scale: float) -> None:
        """Begin from these weights. Margins are multiplied by `margin_scale` before they are rounded."""

    def unload(self) -> tuple[Array, float, int]:
        """The weights; and since `load`, the sum of the losses and the number of margins that overflowed."""

    def run(self, start: int, stop: int, rate: float) -> None:
        """Plain steps, for a rank that holds every column."""

    def margins(self, start: int, stop: int) -> Buffer:
        """This rank's part of Y w, in the wire format; valid until the next call."""

    def gram(self, blocks: Sequence[tuple[int, int]]) -> Buffer:
        """This rank's part of each block's Y Y', in the wire format, end to end. See `gram_words`."""

    def advance(self, start: int, stop: int, margins: Buffer, gram: Buffer | None, rate: float) -> None:
        """The s-step recurrence on the team's summed margins and Gram block, then the update of the weights."""

    def shrink(self, rate: float) -> None:
        """w <- w / (1 + rate * ridge)."""

    def change(self, share: float) -> Buffer:
        """`share` times the change of the weights since the last averaging, in the wire format."""

    def apply_average(self, change: Buffer) -> None:
        """Finish an averaging with the sum of the teams' changes. The last step's threshold comes after it."""

    def close(self) -> None:
        """Release at once what must not wait for the garbage collector."""
        return


@runtime_checkable
class RecordingStepper(Stepper, Protocol):
    """A stepper whose device can repeat a sequence of launches without the host."""

    def replay(self, key: Hashable, origin: int, rate: float, gram: Buffer, work: Callable[[Buffer], None]) -> None:
        """Do `work` on a copy of `gram`, which may be None. Under a known key, a recording may be replayed instead.

        So `work` must make the same calls each time, but for its one rate, and its rows as counted from `origin`.
        """

    def mark(self) -> Callable[[], bool]:
        """Tells any thread, without waiting, whether the device has finished all that is queued now."""


def stored_bytes(X: Matrix) -> int:
    return X.stored * (X.dtype.itemsize + 4 * X.sparse)


def gram_words(rows: int, batch: int) -> int:
    """The length of a packed Gram block, where each row holds its products with the rows of earlier batches."""
    whole, rest = divmod(rows, batch)
    return batch * whole * (batch * (whole - 1) + 2 * rest) // 2
