"""An optimum at which some fitted means are at an end of their range, as a link that confines the margins allows."""

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.problem.objective import Objective
from gramstep.solvers.interior import edge_distances, null_distance

_REACH = 100  # times the gap: the barrier leaves such rows within that share of the null model's distance
_REACHES = 1e-6, 1e-2  # the least and the most


def rows_on_edge(problem: Objective, coef: Array, gap: float | None) -> int:
    """Over all ranks. `coef` is for the columns as given."""
    if not problem.family.reaches_edge:
        return 0
    reach = float(np.clip(_REACH * (gap or 0.0), *_REACHES)) * null_distance(problem)
    distances = edge_distances(problem, problem.evaluate(problem.from_raw(coef)))
    return int(summed(problem.comm, np.count_nonzero(distances <= reach))[0])
