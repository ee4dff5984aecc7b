"""One objective under several weightings of its rows and any strength of its penalty. X is shared by all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gramstep.backends.protocols import ModelBlock
from gramstep.core.arrays import Array, DType
from gramstep.core.buffers import on_host
from gramstep.core.caching import cached
from gramstep.core.collective import summed
from gramstep.core.protocols import Buffer
from gramstep.objective.penalties import Penalty
from gramstep.problem.objective import Objective, shifted_coef
from gramstep.problem.totals import Totals


@dataclass(frozen=True, eq=False)
class Fold:
    """Rows to train on. All of them are a fold too."""

    counts: Buffer | None
    """How often it has each of this rank's rows; None for once each."""
    totals: Totals
    scale: float
    """Of the penalty's strength: at a given C, fewer rows mean a stronger one."""

    @classmethod
    def of(cls, problem: Objective, counts: Array | None = None, same_C: bool = False) -> "Fold":
        if counts is None:
            return cls(None, problem.totals, 1.0)
        counts = problem.X.buffer(counts)
        totals = Totals.of(problem.targets.repeated(counts), problem.family, problem.comm)
        return cls(counts, totals, problem.totals.weight / totals.weight if same_C and totals.weight else 1.0)

    def objective(self, problem: Objective, strength: float) -> Objective:
        """`problem` has all the rows, and a penalty of strength 1."""
        targets = problem.targets if self.counts is None else problem.targets.repeated(self.counts)
        return replace(problem, targets=targets, totals=self.totals, penalty=self.penalty(problem, strength))

    def penalty(self, problem: Objective, strength: float) -> Penalty:
        return problem.penalty.times(strength * self.scale)


@dataclass(frozen=True, eq=False)
class Folds:
    """Folds that are solved together. A cell is a set of this rank's rows that each fold counts equally often."""

    problem: Objective
    each: Sequence[Fold]

    def __len__(self) -> int:
        return len(self.each)

    @cached
    def cells(self) -> tuple[Buffer, Array]:
        """The cell of each row, or nothing if no fold leaves out any; and each fold's count for each cell."""
        cells, table = np.zeros(0, np.int32), np.ones((len(self), 1))
        for at, fold in enumerate(self.each):
            if fold.counts is not None and len(fold.counts):
                base = int(fold.counts.max()) + 1
                keys = fold.counts + (cells * np.intp(base) if len(cells) else np.intp(0))
                used = on_host(np.flatnonzero(occurs := np.bincount(keys)))
                cells, table = (np.cumsum(occurs > 0) - 1).astype(np.int32)[keys], table[:, used // base]
                table[at] = used % base
        return cells, table

    @cached
    def weights(self) -> Array:
        return np.array([fold.totals.weight for fold in self.each])

    @np.errstate(over="ignore", invalid="ignore")
    def evaluate(self, coefs: Array, folds: Array, dtype: DType) -> tuple[Array, Array, Buffer]:
        """In one pass and one message: each model's mean loss on its fold, the gradient, and the first's margins."""
        problem, (cells, table) = self.problem, self.cells
        block = ModelBlock(shifted_coef(coefs, problem.centre, -1.0), cells, table[folds], problem.centre, dtype)
        *sums, margins = problem.X.gradients(problem.loss, problem.targets, block)
        totals, gradients = summed(problem.comm, *sums)
        constants, weights = np.array([fold.totals.constant for fold in self.each])[folds], self.weights[folds]
        return totals / weights + constants, problem.in_view(gradients, weights[:, None, None]), margins
