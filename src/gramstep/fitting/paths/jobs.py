"""A path, and the choice of a penalty by held-out deviance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from gramstep.core.arrays import Array
from gramstep.core.placement import row_numbers
from gramstep.data.request import Dataset
from gramstep.display.paths import Curve
from gramstep.fitting.gathering import Gathering
from gramstep.fitting.job import Job
from gramstep.fitting.objectives import target_sets
from gramstep.fitting.paths.grid import Grid
from gramstep.fitting.paths.problems import Problems
from gramstep.fitting.paths.search import Growth, Outcome, PathObserver, Search
from gramstep.fitting.paths.selection import chosen, least, warn_at_end
from gramstep.fitting.paths.splits import Splitting, among
from gramstep.model.path import ModelPath


@dataclass(frozen=True, eq=False)
class Tuned:
    """The path at the chosen L1 ratio, the chosen place on it, and a row of `results` for each candidate."""

    path: ModelPath
    place: int
    l1_ratio: float
    results: dict[str, Array]


def search(
    job: Job,
    grid: Grid,
    l1_ratios: Sequence[float],
    observer: PathObserver | None,
    splitting: Splitting | None = None,
    valid: Dataset | None = None,
    *,
    growth: Growth = None,
) -> list[Outcome]:
    """A grid of C is the same C in each fold, whose coefficients are then kept, as in scikit-learn."""

    def run(job: Job, observer: PathObserver | None, splitting: Splitting | None) -> list[Outcome]:
        problems = Problems(job, splitting, valid, same_C=grid.of_C)
        return Search(job, problems, observer, keep_folds=grid.of_C).run(grid, l1_ratios, growth)

    with job.running():
        if job.comm.size == 1 or valid:
            return run(job, observer, splitting)
        outputs = target_sets(job.specification, job.shard, job.comm).outputs
        if (gathering := Gathering.if_worthwhile(job, outputs, any(l1_ratios), path=True)) is None:
            return run(job, observer, splitting)
        rows = len(job.shard.y)
        mine = row_numbers(job.comm, job.comm.allgather(rows))
        whole = splitting and replace(splitting, groups=splitting.all_groups(rows, job.comm), X=None)
        return [
            replace(
                outcome,
                path=replace(outcome.path, result=gathering.described(outcome.path.result)),
                fold_rows=[among(held_out, mine) for held_out in outcome.fold_rows],
            )
            for outcome in gathering.run(partial(run, splitting=whole), observer)
        ]


def results_of(outcomes: Sequence[Outcome], l1_ratios: Sequence[float]) -> dict[str, Array]:
    each = [
        {
            "alpha": outcome.path.alphas,
            "l1_ratio": np.full(len(outcome.deviance), float(ratio)),
            "deviance": outcome.deviance,
            "std_error": outcome.std_error,
            "nonzero": _nonzero(outcome.path.coefs),
        }
        for outcome, ratio in zip(outcomes, l1_ratios, strict=True)
    ]
    return {name: np.concatenate([own[name] for own in each]) for name in each[0]}


def by_deviance(outcomes: Sequence[Outcome], l1_ratios: Sequence[float], rule: str, remedies: tuple[str, str]) -> Tuned:
    results, shape = results_of(outcomes, l1_ratios), (len(outcomes), -1)
    alphas, values, errors, nonzero = (
        results[name].reshape(shape) for name in ("alpha", "deviance", "std_error", "nonzero")
    )
    row, best = least(values)
    warn_at_end(alphas[row], best, not nonzero[row, best], f"alpha={alphas[row, best]:.3g}", remedies)
    place = chosen(values[row], errors[row], best, rule)
    curve = Curve("deviance", np.array(l1_ratios, float), alphas, values, errors, (row, place))
    return Tuned(replace(outcomes[row].path, curve=curve), place, float(l1_ratios[row]), results)


def _nonzero(coefs: Any) -> Array:
    return (
        np.diff(coefs.indptr).astype(np.int64) if sp.issparse(coefs) else np.array(list(map(np.count_nonzero, coefs)))
    )
