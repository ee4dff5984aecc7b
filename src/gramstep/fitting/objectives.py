"""The objectives that a specification asks for: one, or one for each class against the rest."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError, option
from gramstep.core.protocols import Communicator
from gramstep.data.encoding.arrays import per_output
from gramstep.data.encoding.classes import agreed_classes, class_positions, class_weights, codes_of, own_classes
from gramstep.data.schema import Schema
from gramstep.fitting import coefficients
from gramstep.fitting.options import Specification
from gramstep.fitting.shard import Shard
from gramstep.objective.families import Family
from gramstep.objective.links import INVERSE, LOG
from gramstep.objective.penalties import Bounds, Penalty
from gramstep.objective.targets import Targets
from gramstep.problem.design import Design
from gramstep.problem.objective import Objective
from gramstep.problem.totals import Totals


class TargetSets(NamedTuple):
    family: Family
    classes: Array | None
    each: Iterable[Targets]
    """Of each objective."""
    weight: Array | None
    """Each row's own, times that of its class."""
    together: Targets | None = None
    """Of all classes against the rest, if their rows have the same weights."""

    @property
    def outputs(self) -> int:
        """The rows of the model's coefficients."""
        return 1 if self.classes is None or len(self.classes) == 2 else len(self.classes)


def target_sets(
    specification: Specification, shard: Shard, comm: Communicator, known: Array | None = None
) -> TargetSets:
    """`known` are the classes of a stream, of which these rows may lack some."""
    if not specification.classifies:
        family = specification.family_of()
        return TargetSets(family, None, [Targets(shard.y, shard.weight, per_output(shard.offset, 1))], shard.weight)
    with same_error_everywhere(comm):
        own = own_classes(shard.y)
        positions = None if known is None else class_positions(own, known)
    classes = agreed_classes(own, comm) if known is None else known
    family = specification.family_of(len(classes))
    if family.loss.softmax and specification.intercept_scaling is not None:
        raise InputError(f"the solver liblinear takes two classes, not {len(classes)}; use {option('solver', 'auto')}")
    if positions is None:
        codes = codes_of(shard.y, classes)
    else:
        codes = positions.astype(np.float64)[np.searchsorted(own, shard.host.y)]
    factors = class_weights(specification.class_weight, classes, codes, shard.weight, comm, whole=known is None)
    offset = per_output(shard.offset, 1 if len(classes) == 2 else len(classes))

    def weighted(y: Array, factors: Array | None) -> Array | None:
        if factors is None:
            return shard.weight
        return shard.X.buffer(factors)[y.astype(np.intp)] * (1.0 if shard.weight is None else shard.weight)

    def against_the_rest(code: int) -> Targets:
        y, own_factors = (codes == code).astype(np.float64), None if factors is None else np.array([1, factors[code]])
        return Targets(y, weighted(y, own_factors), None if offset is None else offset[code : code + 1])

    weight = weighted(codes, factors)
    if len(classes) == 2 or family.loss.outputs > 1:
        return TargetSets(family, classes, [Targets(codes, weight, offset)], weight)
    together = Targets(codes, shard.weight, offset) if factors is None else None
    return TargetSets(family, classes, map(against_the_rest, range(len(classes))), weight, together)


def objectives_of(
    specification: Specification,
    schema: Schema | None,
    design: Design,
    sets: TargetSets,
    may_join: Callable[[Objective], bool] | None,
) -> Iterable[Objective]:
    """All classes against the rest are one objective if `may_join` says so of it."""
    if may_join and sets.together is not None and sets.classes is not None:
        family = replace(sets.family, loss=replace(sets.family.loss, outputs=len(sets.classes)))
        if may_join(joint := objective_of(specification, design, family, sets.together, schema)):
            return [joint]
    return (objective_of(specification, design, sets.family, targets, schema) for targets in sets.each)


def objective_of(
    specification: Specification, design: Design, family: Family, targets: Targets, schema: Schema | None = None
) -> Objective:
    targets = targets.map(design.X.buffer)
    totals = Totals.of(targets, family, design.comm)
    if family.name == "gaussian" and (
        totals.mean[0] <= 0 if family.link is LOG else family.link is INVERSE and not totals.mean[0]
    ):
        raise InputError(
            f"the mean of y is {totals.mean[0]:g}, which the {family.link.name} link cannot fit; use the identity link"
        )
    penalty = penalty_of(specification, schema, design, totals.weight)
    return Objective(design, targets, family, penalty, specification.fit_intercept, totals, np.zeros(design.X.shape[1]))


def penalty_of(specification: Specification, schema: Schema | None, design: Design, total_weight: float) -> Penalty:
    """For the design's columns, with the factors and the bounds."""
    kept, width = design.columns[:-1], int(design.columns[-1])
    factors = np.ones(len(kept))
    if specification.penalty_factor is not None:
        factors = coefficients.penalty_factors(specification.penalty_factor, schema, width)[kept]
    strength = specification.strength(total_weight)
    penalty = Penalty.elastic_net(factors, strength, specification.l1_ratio, specification.intercept_scaling)
    if specification.bounds is None:
        return penalty
    low, high = coefficients.bounds(specification.bounds, schema, width)
    bounds = Bounds(np.append(low[kept], -np.inf), np.append(high[kept], np.inf))
    return replace(penalty, bounds=bounds if np.isfinite(bounds).any() else None)
