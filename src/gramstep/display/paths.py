"""The picture of a path: coefficients against the penalty, and the held-out curve."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from gramstep.core.arrays import Array
from gramstep.display.figures import as_png, panels_of, shortened
from gramstep.display.text import printable

_MOST_NAMED, _MOST_DRAWN = 10, 300  # as many as there are colours; more lines would be a grey area
_LINE_HEIGHT = 0.055  # of a name, as a share of the panel
_MOST_BARS = 40  # more would touch
_PANEL_INCHES = 6.5


@dataclass(frozen=True, eq=False)
class Curve:
    """A held-out measure with a row for each L1 ratio and a column for each penalty, and the place that was chosen."""

    measure: str
    l1_ratios: Array
    alphas: Array
    values: Array
    errors: Array
    chosen: tuple[int, int]


def draw_path(
    file: Path | None, title: str, alphas: Array, coefs: Any, name: Callable[[int], str], curve: Curve | None
) -> Any:
    with panels_of(file, 1 + bool(curve), title, _PANEL_INCHES) as panels:
        _draw_coefficients(panels[0], alphas, coefs, name, curve.chosen[1] if curve else -1)
        if curve:
            _draw_curve(panels[1], curve)
            panels[0].axvline(curve.alphas[curve.chosen], color="black", linestyle="--", linewidth=1)
    figure = panels[0].figure
    figure._repr_png_ = partial(as_png, figure)  # or a notebook would show it only after pyplot has been used
    return figure


def _draw_coefficients(panel: Any, alphas: Array, coefs: Any, name: Callable[[int], str], place: int) -> None:
    """The names go to the largest at this place on the path, and then to the largest anywhere."""
    sizes = abs(coefs).max(axis=0).toarray().ravel() if sp.issparse(coefs) else np.maximum(coefs.max(0), -coefs.min(0))
    there = abs(coefs[[place]].toarray()[0] if sp.issparse(coefs) else coefs[place])
    drawn = np.lexsort((-sizes, -there))[: min(np.count_nonzero(sizes), _MOST_DRAWN)]
    lines = coefs[:, drawn].toarray() if sp.issparse(coefs) else coefs[:, drawn]
    marker = "o" if len(alphas) == 1 else None
    panel.axhline(0, color="grey", linewidth=0.8)
    panel.plot(alphas, lines[:, _MOST_NAMED:], color="silver", linewidth=0.6, marker=marker)
    named = [
        panel.plot(alphas, line, color=f"C{at}", marker=marker)[0] for at, line in enumerate(lines.T[:_MOST_NAMED])
    ]
    _penalty_axis(panel, alphas)
    some = f": the {len(drawn)} largest of {np.count_nonzero(sizes):,}" * bool(len(drawn) < np.count_nonzero(sizes))
    panel.set(title="Coefficients" + some)
    low, high = panel.get_ylim()
    ends = lines[-1, : len(named)]
    for column, line, end, height in zip(drawn, named, ends, _apart((ends - low) / (high - low)), strict=False):
        panel.annotate(
            shortened(name(int(column))),
            (alphas[-1], end),
            (1.02, height),
            textcoords="axes fraction",
            color=line.get_color(),
            fontsize="small",
            va="center",
            arrowprops={"arrowstyle": "-", "color": line.get_color(), "linewidth": 0.5, "relpos": (0, 0.5)},
        )


def _apart(heights: Array) -> Array:
    """Near these, in the same order, a line apart and within the panel."""
    order, steps, placed = np.argsort(heights), _LINE_HEIGHT * np.arange(len(heights)), np.empty(len(heights))
    placed[order] = np.minimum(np.maximum.accumulate(heights[order] - steps), 1 - steps.max(initial=0)) + steps
    return placed


def _draw_curve(panel: Any, curve: Curve) -> None:
    for at, (ratio, alphas, values, errors) in enumerate(
        zip(curve.l1_ratios, curve.alphas, curve.values, curve.errors, strict=True)
    ):
        finite = np.isfinite(values)
        label = f"l1_ratio={ratio:g}" if len(curve.l1_ratios) > 1 else "mean and standard error"
        bars = {"errorevery": 1 + len(alphas) // _MOST_BARS, "elinewidth": 0.8, "capsize": 2}
        panel.errorbar(alphas[finite], values[finite], errors[finite], color=f"C{at}", label=label, **bars)
    alpha = curve.alphas[curve.chosen]
    panel.axvline(alpha, color="black", linestyle="--", linewidth=1, label=f"chosen: alpha={alpha:.3g}")
    panel.errorbar(alpha, curve.values[curve.chosen], curve.errors[curve.chosen], fmt="o", color="black", zorder=3)
    _penalty_axis(panel, curve.alphas)
    panel.set(title=f"Held-out {printable(curve.measure)}")
    panel.legend(frameon=True, edgecolor="none")


def _penalty_axis(panel: Any, alphas: Array) -> None:
    """Logarithmic, from the strongest penalty to the weakest."""
    positive = alphas[alphas > 0]
    if positive.size == alphas.size:
        panel.set_xscale("log")
    else:
        panel.set_xscale("symlog", linthresh=positive.min(initial=1.0))
    panel.xaxis.set_major_formatter("{x:g}")
    panel.xaxis.set_minor_formatter("{x:g}" if positive.size and positive.max() < 10 * positive.min() else "")
    panel.tick_params(axis="x", which="minor", labelrotation=45, labelsize="small")
    panel.invert_xaxis()
    panel.set(xlabel="alpha, the strength of the penalty")
