"""Predicted points on their way to being accepted, and which of them the next pass must measure."""

from dataclasses import dataclass, field

import numpy as np

from gramstep.core.arrays import Array
from gramstep.objective.penalties import Penalty
from gramstep.solvers.paths.nodes import Segment
from gramstep.solvers.paths.points import PathPoint

_WITNESS_EVERY = 8  # points, at most; of a hundred, the gap changes by a factor of a few over so many


@dataclass(eq=False)
class Trial:
    index: int
    fold: int
    penalty: Penalty
    segment: Segment
    coef: Array
    gaps: list[float] = field(default_factory=list)
    """One for each time that it was measured, and then corrected."""
    accepted: PathPoint | None = None
    stalled: bool = False
    witnesses: tuple["Trial", ...] = ()
    """Trials with nearly the same error. It stays a step behind them, and needs no measuring where they passed."""

    @property
    def witnessed_gap(self) -> float | None:
        """The largest of its witnesses' after as many corrections as it has had, once they have all been measured."""
        steps = len(self.gaps)
        if not self.witnesses or any(len(each.gaps) <= steps and each.is_open for each in self.witnesses):
            return None
        return float(np.max([each.gaps[min(steps, len(each.gaps) - 1)] for each in self.witnesses]))

    @property
    def is_open(self) -> bool:
        return not (self.accepted or self.stalled)

    @property
    def is_due(self) -> bool:
        return self.is_open and (not self.witnesses or self.witnessed_gap is not None)


def name_witnesses(trials: list[Trial], folds: int) -> None:
    """`trials` are those of one segment, by penalty and then by fold. The errors jump at its ends."""
    last = len(trials) // folds - 1
    spacing = -(-last // max(2, -(-last // _WITNESS_EVERY))) or 1  # the middle is where interpolation is worst
    for place, trial in enumerate(trials):
        at, fold = divmod(place, folds)
        if fold and at % spacing and at < last:
            before, after = at - at % spacing, min(at - at % spacing + spacing, last)
            trial.witnesses = trials[at * folds], trials[before * folds + fold], trials[after * folds + fold]
