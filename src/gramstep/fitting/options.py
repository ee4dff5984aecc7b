"""What a user asked for: the model, and how it is to be solved."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gramstep.core.precision import Precision
from gramstep.core.settings import ADMM, SGD
from gramstep.objective.families import Family, family_named


@dataclass(frozen=True, eq=False)
class Specification:
    """The penalty's strength is `alpha`, or for a classifier 1 / (`C` * total weight)."""

    family: str
    classifies: bool
    C: float | None = None
    alpha: float = 0.0
    l1_ratio: float = 0.0
    power: float = 1.5
    fit_intercept: bool = True
    intercept_scaling: float | None = None
    """Given, the intercept is penalised as the weight of a column of this value."""
    class_weight: Any = None
    link: str | None = None
    theta: float | None = None
    """Of the negative binomial. None asks for an estimate."""
    penalty_factor: Any = None
    bounds: Any = None
    """These two are as the user gave them; `fitting/coefficients.py` reads them."""
    formula: str | None = None
    reference: Any = None
    hash_bits: int | None = None
    impute: bool = False

    def family_of(self, classes: int = 2) -> Family:
        return family_named(self.family, link=self.link, theta=self.theta, power=self.power, classes=classes)

    def strength(self, total_weight: float) -> float:
        return float(self.alpha) if self.C is None else 1 / (float(self.C) * total_weight)

    @property
    def penalised(self) -> bool:
        return bool(self.alpha > 0 if self.C is None else np.isfinite(self.C))


@dataclass(frozen=True)
class Options:
    """`solver` is a name from SOLVER_NAMES, or None for SGD on whatever grid `settings` allow."""

    solver: str | None = "auto"
    settings: SGD | ADMM | None = None
    precision: Precision | None = None
    tol: float = 1e-8
    max_iter: int | None = None
    seed: int = 0
    intercept_scaling: float = 1.0
    local_batch: int = 8
    """Rows per step in the local epochs of ADMM."""
    device: str = "cpu"
    threads: int = 1
