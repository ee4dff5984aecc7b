"""Draw docs/fits.png from the table of fits in docs/benchmarks.md, so that the two agree.

python benchmarks/picture.py
"""

from itertools import takewhile
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
OURS, THEIRS = "#1f6fb2", "#c8552b"


def fits():
    section = (DOCS / "benchmarks.md").read_text().partition("## One fit")[2]
    lines = list(takewhile(bool, section[section.index("\n| workload") + 1 :].splitlines()))
    names, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return [dict(zip(names, cells, strict=True)) for cells in rows]


def peer_seconds(fit):
    return float(fit["its seconds"].removeprefix("over "))


def draw(rows):
    figure = Figure(figsize=(11, 0.3 * len(rows) + 1.3), layout="constrained")
    axes = figure.add_subplot(
        xscale="log", xlabel="seconds for a whole fit, on two cores", ylim=(-0.7, len(rows) - 0.3)
    )
    places = range(len(rows))
    loose, tight = ([float(fit[column]) for fit in rows] for column in ("gramstep", "at its default"))
    theirs = list(map(peer_seconds, rows))
    axes.hlines(places, loose, theirs, color="0.8", zorder=1)
    axes.scatter(loose, places, color=OURS, zorder=3, label="gramstep, to a gap of 1e-4")
    axes.scatter(tight, places, color="white", edgecolors=OURS, zorder=2, label="gramstep at its default, 1e-8")
    axes.scatter(theirs, places, color=THEIRS, marker="s", zorder=2, label="the fastest peer, to 1e-4")
    axes.set_yticks(places, [f"{fit['data']}, {fit['shape']}" for fit in rows])
    verdicts = [f"{fit['ratio']}  {fit['fastest peer'].partition(',')[0]}" for fit in rows]
    axes.secondary_yaxis("right").set_yticks(places, verdicts)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(axis="x", color="0.92")
    axes.set_axisbelow(True)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(DOCS / "fits.png", dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    draw(sorted(fits(), key=lambda fit: peer_seconds(fit) / float(fit["gramstep"])))
