"""What a model keeps of the rows that it has learned from. docs/files.md gives the stored form."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from gramstep.core.arrays import Array
from gramstep.fitting.options import Specification
from gramstep.problem.expansion import Expansion

_LARGEST_SINGLE = 1e30  # a diagonal is only an approximation, so float32 will do wherever it has the range


@dataclass(frozen=True, eq=False)
class Stream:
    """There is an expansion for each objective, about the model's own coefficients.

    Rows that all have the `sole_target` have no finite optimum to expand about. Until another target comes, the one
    expansion holds their moments: the weighted sums of (x, 1) as its gradient, and of its squares as its Hessian.
    """

    expansions: tuple[Expansion, ...]
    theta_information: float = 0.0
    sole_target: Any = None
    meaning: dict[str, str] = field(default_factory=dict)
    columns: Array | None = None
    """Only on the way to being stored: the places of the model that the expansions cover, if not all."""

    @property
    def weight(self) -> float:
        return self.expansions[0].weight

    def times(self, factor: float) -> Self:
        expansions = tuple(each.times(factor) for each in self.expansions)
        return replace(self, expansions=expansions, theta_information=factor * self.theta_information)

    def widened(self, places: Array) -> Self:
        return replace(self, expansions=tuple(each.widened(places) for each in self.expansions))

    def stored(self) -> dict[str, Any]:
        return vars(self) | {"expansions": list(map(_stored, self.expansions))}

    @classmethod
    def restored(cls, stored: Mapping[str, Any], coef: Array) -> Self:
        parts, sole = stored["expansions"], stored["sole_target"]
        coefs = np.split(coef, len(parts)) if sole is None else [np.zeros_like(coef[:1])]
        if (columns := stored["columns"]) is None:
            expansions = tuple(map(_restored, parts, coefs))
        else:
            some = (_restored(part, own[:, columns]).widened(columns) for part, own in zip(parts, coefs, strict=True))
            expansions = tuple(replace(each, coef=own) for each, own in zip(some, coefs, strict=True))
        return cls(expansions, stored["theta_information"], sole, stored["meaning"])


def meaning_of(specification: Specification) -> dict[str, str]:
    """The settings on which an expansion depends. The penalty is not among them, and may change."""
    family = specification.family_of()
    return {
        "the family": f"{family.name} (power {family.power:g}, {family.link.name} link)",
        "fit_intercept": str(bool(specification.fit_intercept)),
        "the formula": repr(specification.formula),
        "hash_bits": str(specification.hash_bits),
        "impute": str(bool(specification.impute)),
    }


def _stored(expansion: Expansion) -> dict[str, Any]:
    fields = {name: value for name, value in vars(expansion).items() if name != "coef"}
    gradient, hessian = expansion.gradient, expansion.hessian
    if not expansion.is_diagonal:
        return fields | {
            "hessian": hessian.reshape(gradient.size, -1)[np.tri(gradient.size, dtype=bool)],
            "diagonal": False,
        }
    kind = np.float32 if max(hessian.max(), gradient.max(), -gradient.min()) < _LARGEST_SINGLE else np.float64
    return fields | {"gradient": gradient.astype(kind), "hessian": hessian.astype(kind), "diagonal": True}


def _restored(fields: Mapping[str, Any], coef: Array) -> Expansion:
    gradient, hessian = (np.asarray(fields[name], np.float64) for name in ("gradient", "hessian"))
    if fields["diagonal"]:
        hessian = hessian.reshape(coef.shape[1])
    else:
        square, lower = np.empty((coef.size, coef.size)), np.tri(coef.size, dtype=bool)
        square[lower] = square.T[lower] = hessian
        hessian = square.reshape(coef.shape * 2)
    centre = fields["centre"].reshape(coef.shape[1] - 1)
    return Expansion(coef, centre, fields["value"], gradient.reshape(coef.shape), hessian, fields["weight"])
