"""Pictures of a fit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.display.figures import panels_of

_GROUPS = 10  # deciles, as lift charts have them
_MOST_MARKERS = 60  # more would overlap


def draw_convergence(path: Path, history: Sequence[dict[str, Any]], solver: str) -> None:
    """A panel each for the objective, the gap and the held-out measure, where the history has them."""
    names = dict.fromkeys(name for record in history for name, value in record.items() if value is not None)
    shown = ["objective", *(name for name in names if name == "gap" or name.startswith("valid_"))]
    with panels_of(path, len(shown), f"Convergence of {solver}") as panels:
        for panel, name in zip(panels, shown, strict=True):
            steps = 1 + np.arange(len(history))  # the records' own count restarts with each one-against-rest fit
            values = np.array([record.get(name) for record in history], float)
            if name == "gap":
                values = np.log10(np.maximum(values, np.finfo(float).eps))
                panel.yaxis.set_major_formatter(lambda power, _: f"1e{power:g}")
                panel.locator_params(axis="y", integer=True)
            panel.plot(steps, values, marker="o" if len(steps) < _MOST_MARKERS else None)
            panel.locator_params(axis="x", integer=True)
            panel.set(xlabel="step", title=name.replace("valid_", "held-out ").replace("_", "-"))


def draw_fit(
    path: Path, predicted: Array, observed: Array, weight: Array | None, subject: str, *, is_calibrated: bool = True
) -> None:
    """Lift, and calibration where the predictions are means: both over groups of equal weight, by prediction."""
    weight = np.ones(len(predicted)) if weight is None else weight
    predicted, observed, weight = (values[weight > 0] for values in (predicted, observed, weight))
    # Equal predictions share a group, or the order of the file would show as lift.
    _, ranks = np.unique(predicted, return_inverse=True)
    masses = np.bincount(ranks, weight)
    groups = np.minimum(_GROUPS * (np.cumsum(masses) - masses / 2) / masses.sum(), _GROUPS - 1).astype(int)[ranks]
    used, groups = np.unique(groups, return_inverse=True)
    totals = np.bincount(groups, weight)
    actual, expected = (np.bincount(groups, weight * values) / totals for values in (observed, predicted))
    error = np.sqrt(np.bincount(groups, (weight * (observed - actual[groups])) ** 2)) / totals
    with panels_of(path, 1 + is_calibrated, subject) as panels:
        lift = panels[0]
        lift.bar(used + 1, actual, color="#9ecae1", label="observed")
        lift.axhline(np.average(observed, weights=weight), color="grey", linestyle="--", label="overall")
        if is_calibrated:
            lift.plot(used + 1, expected, "o-", color="C1", label="predicted")
            calibration = panels[1]
            calibration.axline((expected[0], expected[0]), slope=1, color="grey", linestyle="--", label="perfect")
            calibration.errorbar(expected, actual, 2 * error, fmt="o", label="observed, with 2 standard errors")
            calibration.set(title="Calibration", xlabel="predicted", ylabel="observed")
            calibration.legend()
        lift.set(title="Lift", xlabel="tenth of the data, from the lowest prediction", xticks=range(1, _GROUPS + 1))
        lift.legend()
