"""The whole problem on one rank, which is what `plan` and `simulate` start from."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gramstep.backends.protocols import LevelMatrix
from gramstep.comm.single import Single
from gramstep.core.arrays import Array
from gramstep.core.errors import InputError
from gramstep.core.settings import SGD
from gramstep.data.encoding.arrays import refuse_non_finite
from gramstep.data.request import Dataset
from gramstep.fitting.devices import as_matrix
from gramstep.fitting.objectives import objective_of, target_sets
from gramstep.fitting.options import Options, Specification
from gramstep.fitting.prepare import prepare
from gramstep.fitting.shard import Shard
from gramstep.problem.design import Design, stratified_rows
from gramstep.problem.objective import Objective


@dataclass(frozen=True, eq=False)
class Workload:
    problem: Objective
    classes: Array | None
    table: Objective | None = None
    """The same with a table's categories as codes, which SGD expands and the default solver does not."""

    @classmethod
    def of(cls, data: Dataset, specification: Specification) -> Self:
        if specification.classifies and data.y.dtype.kind == "f":
            raise InputError("the targets are not whole numbers, so they are not classes; check --family and --target")
        X, y = as_matrix(data.X, "cpu", 1), data.y if specification.classifies else data.y.astype(np.float64)
        refuse_non_finite(X.to_host())
        shard = Shard(X, y, None, None, None)
        family, classes, all_targets, *_ = target_sets(specification, shard, Single())
        if family.loss.hinged and classes is not None and len(classes) > 2:
            raise InputError(f"an SVM is modelled for two classes, not {len(classes)}; use --family logistic")
        design, (targets,) = prepare(shard, specification, Options(settings=SGD()), Single()), all_targets
        problem, is_table = objective_of(specification, design, family, targets), isinstance(X, LevelMatrix)
        return cls(
            problem, classes, problem.on(Design.of(X, Single())) if is_table and X.shape == design.X.shape else None
        )

    def with_rows(self, count: int) -> Self:
        problem, rows = self.problem, stratified_rows(self.problem.X, count)
        if count == problem.design.rows:
            return self

        def part(whole: Objective) -> Objective:
            return whole.on(Design.of(whole.X.select(rows), Single()), rows)

        return replace(self, problem=part(problem), table=self.table and part(self.table))
