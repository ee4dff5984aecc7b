"""What a search for the penalty solves and measures: the objectives, their folds, and the held-out rows."""

from dataclasses import replace

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere, summed
from gramstep.core.errors import InputError, warn
from gramstep.data.encoding.arrays import as_targets, per_output
from gramstep.data.encoding.classes import class_positions
from gramstep.data.request import Dataset
from gramstep.fitting.devices import as_matrix
from gramstep.fitting.job import Job
from gramstep.fitting.objectives import objective_of, penalty_of, target_sets
from gramstep.fitting.paths.held_out import HeldOut
from gramstep.fitting.paths.splits import Split, Splitting
from gramstep.fitting.prepare import prepare
from gramstep.objective.targets import Targets
from gramstep.problem.design import Design
from gramstep.problem.folds import Fold
from gramstep.problem.objective import Objective


class Problems:
    """`each` has one objective, or one for each class against the rest, with a penalty of strength 1.

    For each of them, `folds` and `held_out` begin with that of all the rows, which is measured only on `valid`.
    """

    def __init__(
        self, job: Job, splitting: Splitting | None = None, valid: Dataset | None = None, same_C: bool = False
    ) -> None:
        self._job, shard = job, job.shard
        sets = target_sets(job.specification, shard, job.comm)
        self.splits = splits = splitting.splits(shard.host.y, job.options.seed, job.comm) if splitting else []
        self.classes, self.design = sets.classes, prepare(shard, job.specification, job.options, job.comm)
        self.total_weight = float(summed(job.comm, len(shard.y) if sets.weight is None else sets.weight.sum())[0])
        unit = replace(job.specification, C=None, alpha=1.0)
        self.each = [
            objective_of(unit, self.design, sets.family, targets, shard.schema).centred() for targets in sets.each
        ]
        self.folds = [
            [Fold.of(problem), *(Fold.of(problem, split.counts, same_C) for split in splits)] for problem in self.each
        ]
        held_out = [self._checked(at, split) for at, split in enumerate(splits)]
        self.held_out: list[list[HeldOut | None]] = []
        for problem, other in zip(self.each, self._on(valid) if valid else [None] * len(self.each), strict=True):
            unweighted = replace(problem.targets, weight=shard.weight)  # no class weights
            plain = replace(problem, targets=unweighted.map(problem.X.buffer))
            whole = HeldOut.of(other, np.arange(other.X.shape[0]), alone=True) if other else None
            self.held_out.append([whole, *(HeldOut.of(plain, rows, alone=len(splits) == 1) for rows in held_out)])
        self.held_out_weights = np.concatenate([[], *(rows.weights() for rows in self.held_out[0] if rows)])
        if (splits or valid) and not self.held_out_weights.any():
            raise InputError("no held-out row has any weight, so there is nothing to measure")

    def with_ratio(self, l1_ratio: float) -> list[Objective]:
        """Classes against the rest share one C, though their total weights may differ."""
        specification, schema = self._job.specification, self._job.shard.schema
        unit = penalty_of(replace(specification, C=None, alpha=1.0, l1_ratio=l1_ratio), schema, self.design, 1.0)
        return [replace(each, penalty=unit.times(self.total_weight / each.totals.weight)) for each in self.each]

    def _checked(self, at: int, split: Split) -> Array:
        """The fold's held-out rows, without those of a class that it cannot predict at any penalty."""
        (problem, *_), (whole, *_), fold = self.each, self.folds[0], self.folds[0][at + 1]
        advice = "use fewer folds, and spread the rarer class's rows over them"
        if not fold.totals.weight:
            raise InputError(f"fold {at} has no row with any weight to train on; use fewer folds")
        if self.classes is None:
            bounds = problem.family.unattained_targets
            if (mean := fold.totals.mean[0]) in bounds and whole.totals.mean[0] not in bounds:
                raise InputError(f"fold {at} trains on only one class: every target there is {mean:g}; {advice}")
            return split.held_out
        present, anywhere = (self._class_weights(place) > 0 for place in (at + 1, 0))
        if np.count_nonzero(present) < 2:
            raise InputError(f"fold {at} trains on only one class, {self.classes[present].tolist()[0]!r}; {advice}")
        if not (missing := anywhere & ~present).any():
            return split.held_out
        absent = self.classes[missing].tolist()
        warn(f"fold {at} trains on no row of the classes {absent}, so its deviance leaves them out")
        return split.held_out[~np.isin(self._job.shard.host.y[split.held_out], self.classes[missing])]

    def _class_weights(self, fold: int) -> Array:
        means = np.concatenate([folds[fold].totals.mean for folds in self.folds])
        if len(means) > 1:
            return means
        targets, counts = self.each[0].targets, self.folds[0][fold].counts
        weights = targets.weight if counts is None else targets.repeated(counts).weight
        return summed(self._job.comm, np.bincount(targets.y.astype(np.intp), weights, 2))[0]

    def _on(self, valid: Dataset) -> list[Objective]:
        """The objectives on other rows."""
        job, (problem, *others), columns = self._job, self.each, self.design.columns
        with same_error_everywhere(job.comm):
            X = as_matrix(valid.X, job.options.device, job.options.threads)
            y = as_targets(valid.y, problem.family) if self.classes is None else class_positions(valid.y, self.classes)
        design = Design.of(X if len(columns) > columns[-1] else X.select(columns=columns[:-1]), job.comm)
        offset = None if valid.offset is None else per_output(valid.offset[None], problem.loss.outputs)
        targets = (Targets(1.0 * (y == code if others else y), valid.weight, offset) for code in range(len(self.each)))
        return [
            replace(each, design=design, targets=own.map(design.X.buffer))
            for each, own in zip(self.each, targets, strict=True)
        ]
