"""What an objective needs of its targets over all ranks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import agreed, summed
from gramstep.core.protocols import Communicator
from gramstep.objective.families import Family
from gramstep.objective.targets import Targets


@dataclass(frozen=True, eq=False)
class Totals:
    """`mean` and `constant` are weighted means."""

    weight: float
    effective_rows: float
    """How many rows of equal weight would make a mean as precise."""
    mean: Array
    constant: float
    null_intercept: Array

    @classmethod
    def of(cls, targets: Targets, family: Family, comm: Communicator) -> Self:
        y, outputs = targets.y, family.loss.outputs
        weight, squares, total, constants = summed(
            comm,
            len(y) if targets.weight is None else targets.weight.sum(),
            len(y) if targets.weight is None else targets.weight @ targets.weight,
            np.bincount(y.astype(np.intp), targets.weight, outputs) if outputs > 1 else [targets.total(y)],
            targets.total(family.constant(y)) if family.constant else 0.0,
        )
        scale = float(weight) or 1.0
        intercept = agreed(comm, family.null_intercept(targets, total / scale, comm.allgather))
        return cls(
            float(weight), float(weight**2 / (squares or 1.0)), total / scale, float(constants) / scale, intercept
        )
