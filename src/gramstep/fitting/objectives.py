"""The objectives that a specification asks for: one, or one for each class against the rest."""

from collections.abc import Iterable

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere
from gramstep.core.protocols import Communicator
from gramstep.data.encoding.arrays import per_output
from gramstep.data.encoding.classes import agreed_classes, class_weights, codes_of, own_classes
from gramstep.fitting.options import Specification
from gramstep.fitting.shard import Shard
from gramstep.objective.families import Family, family_named
from gramstep.objective.penalties import Penalty
from gramstep.objective.targets import Targets
from gramstep.problem.design import Design
from gramstep.problem.objective import Objective, Totals


def target_sets(
    specification: Specification, shard: Shard, comm: Communicator
) -> tuple[Family, Array | None, Iterable[Targets]]:
    """The family, the classes if there are any, and the targets of each objective."""
    if not specification.classifies:
        family = family_named(specification.family, power=specification.power)
        return family, None, [Targets(shard.y, shard.weight, per_output(shard.offset, 1))]
    with same_error_everywhere(comm):
        own = own_classes(shard.y)
    classes = agreed_classes(own, comm)
    codes, family = codes_of(shard.y, classes), family_named(specification.family, classes=len(classes))
    factors = class_weights(specification.class_weight, classes, codes, shard.weight, comm)
    offset = per_output(shard.offset, 1 if len(classes) == 2 else len(classes))

    def weighted(y: Array, factors: Array | None) -> Array | None:
        return (
            shard.weight
            if factors is None
            else factors[y.astype(np.intp)] * (1.0 if shard.weight is None else shard.weight)
        )

    def against_the_rest(code: int) -> Targets:
        y, own_factors = (codes == code).astype(np.float64), None if factors is None else np.array([1, factors[code]])
        return Targets(y, weighted(y, own_factors), None if offset is None else offset[code : code + 1])

    if len(classes) == 2 or family.loss.outputs > 1:
        return family, classes, [Targets(codes, weighted(codes, factors), offset)]
    return family, classes, map(against_the_rest, range(len(classes)))


def objective_of(specification: Specification, design: Design, family: Family, targets: Targets) -> Objective:
    totals, width = Totals.of(targets, family, design.comm), design.X.shape[1]
    strength = specification.strength(totals.weight)
    penalty = Penalty.elastic_net(width, strength, specification.l1_ratio, specification.intercept_scaling)
    return Objective(design, targets, family, penalty, specification.fit_intercept, totals, np.zeros(width))
