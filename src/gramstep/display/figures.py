"""Figures in one style. They are drawn with no window and no global state."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gramstep.core.errors import InputError, MissingExtraError
from gramstep.core.files.atomic import replacing
from gramstep.display.text import printable

_TITLE_CHARACTERS, _DPI = 100, 130  # a longer title would leave the figure
_TITLE_INCHES = 0.6
_STYLE: Any = {
    "text.parse_math": False,  # names come from users' files
    "text.usetex": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.constrained_layout.hspace": 0.06,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "lines.markersize": 4,
}


def check_can_draw(path: Path | None, asked_by: str = "--plot") -> None:
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{asked_by} {path} must end in .png, .svg or .pdf")
    if find_spec("matplotlib") is None:
        raise MissingExtraError(asked_by, "plot")


@contextmanager
def panels_of(
    path: Path | None, count: int, title: str, width: float = 5, across: int | None = None, height: float = 3.6
) -> Iterator[Any]:
    """Side by side, in rows of so many `across`, each of so many inches. It is then written, if there is a path."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        columns = min(across or count, count)
        rows = -(-count // columns)
        figure = Figure(figsize=(width * columns, _TITLE_INCHES + height * rows), layout="constrained")
        figure.suptitle(printable(title)[:_TITLE_CHARACTERS])
        yield [figure.add_subplot(rows, columns, at + 1) for at in range(count)]
        if path:
            with replacing(path) as file:
                figure.savefig(file, format=path.suffix[1:].lower(), dpi=_DPI)


def shortened(name: str, characters: int = 28) -> str:
    """A user's name, safe to draw. A long one keeps its two ends."""
    text = printable(name)
    return text if len(text) <= characters else f"{text[: characters // 2]}…{text[-characters // 2 :]}"


def as_png(figure: Any) -> bytes:
    figure.savefig(image := io.BytesIO(), format="png")
    return image.getvalue()
