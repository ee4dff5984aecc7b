"""Pictures of a fit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gramstep.cli.groups import Groups, equal_shares
from gramstep.core.arrays import Array
from gramstep.display.figures import panels_of, shortened

_GROUPS = 10  # deciles, as lift charts have them
_MOST_MARKERS = 60  # more would overlap
_LABELS_AN_INCH, _LETTERS_AN_INCH = 7, 9  # of levels on an axis: turned upright, and side by side
_GROUPS_INCHES, _BARS_SHARE = 9, 0.3  # the panel's width, and the part of its height that is left to the bars
_MOST_GAPS = 2  # between two numbers on average, in units of the least: beyond it, bars would be slivers
_LEAST_SHARE = 0.03  # of the mean group's exposure: a smaller group's rate does not set the axis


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


def draw_stream(path: Path, history: Sequence[dict[str, Any]]) -> None:
    """Each chunk's measure, before it was learned."""
    name = next((name for name in ("deviance", "accuracy") if name in history[-1]), "log_loss")
    with panels_of(path, 1, "Each chunk before it was learned") as (panel,):
        rows, values = (np.array([record.get(key) for record in history], float) for key in ("rows", name))
        panel.plot(rows.cumsum() - rows, values, marker="o" if len(rows) < _MOST_MARKERS else None)
        panel.set(xlabel="rows learned", title=name.replace("_", "-"))


def draw_fit(
    path: Path, predicted: Array, observed: Array, weight: Array | None, subject: str, *, is_calibrated: bool = True
) -> None:
    """Lift, and calibration where the predictions are means: both over groups of equal weight, by prediction."""
    weight = np.ones(len(predicted)) if weight is None else weight
    predicted, observed, weight = (values[weight > 0] for values in (predicted, observed, weight))
    # Equal predictions share a group, or the order of the file would show as lift.
    _, ranks = np.unique(predicted, return_inverse=True)
    used, groups = np.unique(equal_shares(np.bincount(ranks, weight), _GROUPS)[ranks], return_inverse=True)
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


def draw_groups(path: Path, groups: Groups, dispersion: float, column: str, subject: str, volume: str) -> None:
    """Actual against expected rates, above bars of the groups' volumes."""
    values, count, name = groups.values, len(groups.labels), shortened(column, 60)
    gap = np.diff(values).min() if values is not None and count > 1 else 0.0
    is_even = values is not None and 0 < np.ptp(values) <= _MOST_GAPS * count * gap
    places, gap = (np.asarray(values), gap) if is_even else (np.arange(count), 1.0)
    with panels_of(path, 1, f"Actual against expected, by {name}", _GROUPS_INCHES, height=4.4) as (rates,):
        _draw_rates(rates, places, groups, dispersion)
        rates.set(xlabel=name, ylabel=shortened(subject, 48), zorder=1, facecolor="none")
        bars, tallest = rates.twinx(), groups.volume.max()
        bars.bar(places, groups.volume, 0.8 * gap, color="#d5dae0", label=volume)
        bars.set_ylim(0, tallest / _BARS_SHARE)
        bars.set_yticks([tick for tick in bars.get_yticks() if tick <= 1.15 * tallest])
        bars.yaxis.set_major_formatter("{x:,.10g}")
        bars.set_ylabel(volume, loc="bottom")
        bars.grid(False)
        if not is_even:
            label_levels(rates, groups.labels, _GROUPS_INCHES)
        rates.figure.legend(loc="outside lower center", ncols=4)


def _draw_rates(panel: Any, places: Array, groups: Groups, dispersion: float) -> None:
    """The band is where chance alone would put the actual rate. One that is off the axis is a triangle at its end."""
    actual, expected = groups.actual / groups.volume, groups.expected / groups.volume
    reach = 2 * np.sqrt(dispersion * groups.variance) / groups.volume
    least = 0.0 if min(actual.min(), expected.min()) >= 0 else -np.inf
    lower, upper = np.maximum(expected - reach, least), expected + reach
    band = {"color": "C0", "alpha": 0.2, "linewidth": 0, "label": "expected \u00b1 2 standard errors"}
    panel.plot(places, actual, "o", color="C3", markersize=4.5, zorder=3, label="actual")
    if groups.is_ordered:
        panel.plot(places, expected, color="C0", label="expected")
        panel.fill_between(places, lower, upper, **band)
    else:
        panel.hlines(expected, places - 0.25, places + 0.25, color="C0", linewidth=2, label="expected")
        panel.bar(places, upper - lower, 0.5, lower, **band)
    shown = np.concatenate([each[groups.volume >= _LEAST_SHARE * groups.volume.mean()] for each in (actual, expected)])
    margin = max(0.15 * np.ptp(shown), 1.1 * reach.min()) or 1.0
    low, high = shown.min() - margin, shown.max() + margin
    floor = low - (high - low) * _BARS_SHARE / (1 - _BARS_SHARE)
    for beyond, edge, marker in ((actual > high, high, "^"), (actual < floor, floor, "v")):
        panel.plot(places[beyond], np.full(beyond.sum(), edge), marker, color="C3", clip_on=False, in_layout=False)
    panel.set_ylim(floor, high)
    panel.set_yticks([tick for tick in panel.get_yticks() if max(floor, least) <= tick <= high])


def label_levels(panel: Any, labels: Sequence[str], inches: float = 4.5) -> None:
    """Along a panel so wide, where they stand at 0, 1 and so on. If they cannot all be read, only some are named."""
    names, every = [shortened(label, 18) for label in labels], -(-len(labels) // int(_LABELS_AN_INCH * inches))
    crowded = len(names) * (1 + max(map(len, names))) > _LETTERS_AN_INCH * inches
    panel.set_xticks(
        range(0, len(names), every), names[::every], rotation=90 * crowded, fontsize="small" if crowded else None
    )
    panel.set_xlim(-0.6, len(names) - 0.4)
    panel.grid(False, axis="x")
