"""The models of one estimator at a descending sequence of penalties."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from gramstep.core.arrays import Array
from gramstep.core.result import Result
from gramstep.data.schema import Schema, feature_names
from gramstep.display.paths import Curve, draw_path
from gramstep.model.attributes import from_attributes
from gramstep.model.model import Model


@dataclass(frozen=True, eq=False)
class ModelPath:
    """Each array has a row for each alpha. In one of `coefs`, the outputs lie end to end."""

    alphas: Array
    coefs: Any
    intercepts: Array
    objectives: Array
    gaps: Array
    steps: Array
    converged: Array
    total_weight: float
    classes: Array | None
    schema: Schema | None
    had_offset: bool
    result: Result
    """Of the whole job."""
    estimator: str
    parameters: dict[str, Any]
    curve: Curve | None = None
    thetas: Array | None = None
    """Of the negative binomial family, where they were estimated."""

    def model(self, at: int) -> Model:
        alpha, gap = float(self.alphas[at]), float(self.gaps[at])
        coef = self.coefs[[at]].toarray() if sp.issparse(self.coefs) else self.coefs[at].copy()
        own = {"converged": bool(self.converged[at]), "objective": float(self.objectives[at])}
        fitted = {
            "coef_": coef.reshape(self.intercepts.shape[1], -1),
            "intercept_": self.intercepts[at],
            "classes_": self.classes,
            "n_iter_": self.steps[at],
            "result_": replace(self.result, gap=None if np.isnan(gap) else gap, **own),  # type: ignore[arg-type]
        }
        if self.thetas is not None:
            fitted["theta_"] = float(self.thetas[at])
        strength = (
            {"alpha": alpha} if self.classes is None else {"C": 1 / (alpha * self.total_weight) if alpha else np.inf}
        )
        if self.estimator == "Ridge":  # its alpha stands beside a sum over the rows
            strength = {"alpha": alpha * self.total_weight}
        return from_attributes(self.estimator, self.parameters | strength, fitted, self.schema, self.had_offset)

    def draw(self, file: Path | None) -> Any:
        outputs = self.intercepts.shape[1]
        name_of = feature_names(self.schema)

        def name(at: int) -> str:
            output, column = divmod(at, self.coefs.shape[1] // outputs)
            return (
                name_of(column)
                if self.classes is None or outputs == 1
                else f"{name_of(column)} ({self.classes[output]})"
            )

        ratio = self.parameters.get(
            "l1_ratio", float(self.parameters.get("penalty") == "l1" or self.estimator == "Lasso")
        )
        kind = {0: "Ridge path", 1: "Lasso path"}.get(ratio, f"Elastic-net path, l1_ratio={ratio:g}")
        return draw_path(file, kind, self.alphas, self.coefs, name, self.curve)
