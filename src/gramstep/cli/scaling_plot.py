"""The picture of a simulation: what more workers cost in accuracy, and what they gain in modelled time."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from gramstep.display.figures import panels_of

_PANELS = {
    "objective": "objective (measured)",
    "accuracy": "accuracy (measured)",
    "modelled_seconds": "seconds in all (modelled)",
    "modelled_seconds_to_target": "seconds to the target loss (modelled)",
}
_MARKERS = "osD^vP*X"


def draw_scaling(path: Path, records: list[dict[str, Any]], title: str) -> None:
    shown = {name: label for name, label in _PANELS.items() if any(record[name] for record in records)}
    workers = sorted({record["workers"] for record in records})
    with panels_of(path, len(shown), title) as panels:
        for panel, (name, heading) in zip(panels, shown.items(), strict=True):
            for at, (label, line) in enumerate(_lines(records).items()):
                x, y = (np.array([record[key] for record in line], float) for key in ("workers", name))
                # Hollow markers of several shapes keep methods with equal results apart.
                panel.plot(x, y, marker=_MARKERS[at % len(_MARKERS)], markersize=8, fillstyle="none", label=label)
            panel.set_xscale("log", base=2)
            panel.set_xticks(workers, [f"{count:,}" for count in workers])
            panel.set(title=heading, xlabel="workers", xlim=(workers[0] / 1.3, workers[-1] * 1.3))
            if "seconds" in name:
                panel.set_yscale("log", subs=(2, 5))
                panel.yaxis.set_major_formatter("{x:g}")
                panel.yaxis.set_minor_formatter("{x:g}")
        panels[0].legend(fontsize="small")


def _lines(records: list[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    """One for each solver, or for each of its settings if they were swept."""
    repeats = Counter((record["solver"], record["workers"]) for record in records)
    swept = {solver for (solver, _), count in repeats.items() if count > 1}
    lines = defaultdict(list)
    for record in records:
        teams, members = record["grid"]
        settings = {"teams": teams if members > 1 else None, "s": record["s"], "tau": record["tau"]}
        labels = [f"{name}={value}" for name, value in settings.items() if value and record["solver"] in swept]
        lines[" ".join([record["solver"], *labels])].append(record)
    return lines
