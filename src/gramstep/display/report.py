"""Tables and paragraphs, as text for a terminal or as HTML for a notebook. Users' text stays text in both."""

import math
from collections.abc import Sequence
from html import escape
from textwrap import fill
from typing import NamedTuple

import numpy as np

from gramstep.core.arrays import Array
from gramstep.display.text import aligned, printable

_NOTE_WIDTH = 100
_DIGITS, _MOST_DECIMALS, _LARGEST_FIXED = 3, 7, 1e7  # significant ones, at least; beyond the others, an exponent
_LEAST_P = 2e-16  # as R has it
_STARS = (0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, ".")


class Table(NamedTuple):
    """A row may be shorter than the head. A column with no heading is aligned to the left."""

    title: str
    head: list[str]
    rows: list[list[str]]
    foot: str = ""

    def as_text(self) -> str:
        rows = [self.head, *(row + [""] * (len(self.head) - len(row)) for row in self.rows)]
        body = aligned(rows, [bool(heading) for heading in self.head])
        return "\n".join([self.title, body, *(["---", self.foot] if self.foot else [])])

    def as_html(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            sides = ("right" if heading else "left" for heading in self.head)
            padded = zip(sides, cells + [""] * (len(self.head) - len(cells)), strict=True)
            return "".join(f'<{tag} style="text-align: {side}">{_html(cell)}</{tag}>' for side, cell in padded)

        body = "\n".join(f"<tr>{line(row, 'td')}</tr>" for row in self.rows)
        table = f"<table>\n<thead><tr>{line(self.head, 'th')}</tr></thead>\n<tbody>\n{body}\n</tbody>\n</table>"
        return f"<p><b>{_html(self.title)}</b></p>\n{table}" + f"\n<p><small>{_html(self.foot)}</small></p>" * bool(
            self.foot
        )


class Report(NamedTuple):
    """A part that is text keeps its lines. Notes are wrapped."""

    parts: list[str | Table]
    notes: list[str]

    def as_text(self) -> str:
        parts = [
            "\n".join(map(printable, part.split("\n"))) if isinstance(part, str) else part.as_text()
            for part in self.parts
        ]
        notes = [
            fill(printable(note), _NOTE_WIDTH, break_long_words=False, break_on_hyphens=False) for note in self.notes
        ]
        return "\n\n".join([*parts, *(["\n".join(notes)] if notes else [])])

    def as_html(self) -> str:
        def paragraph(text: str) -> str:
            return f"<p>{'<br>'.join(_html(line) for line in text.splitlines() if line)}</p>"

        parts = [paragraph(part) if isinstance(part, str) else part.as_html() for part in (*self.parts, *self.notes)]
        return "\n".join(
            ['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"]
        )  # a $ in a name is no formula


def _html(text: str) -> str:
    return escape(printable(text))


def in_decimals(columns: Sequence[Array], deciding: int | None = None) -> list[list[str]]:
    """With one number of decimals, which gives three digits to nearly all of the first so many columns' numbers."""
    sizes = np.abs(np.concatenate(columns[:deciding]))
    sizes = sizes[(sizes >= 10.0 ** (_DIGITS - 1 - _MOST_DECIMALS)) & np.isfinite(sizes)]
    small = np.quantile(sizes, 0.1, method="lower") if len(sizes) else 1.0
    decimals = min(max(_DIGITS - math.floor(math.log10(small)), 1), _MOST_DECIMALS)

    def text(value: float) -> str:
        fixed = value == 0 or 10.0 ** (_DIGITS - 1 - decimals) <= abs(value) < _LARGEST_FIXED
        return f"{value:.{decimals}f}" if fixed else f"{value:.{_DIGITS - 1}e}"

    return [list(map(text, column.tolist())) for column in columns]


def p_value_of(p: float) -> str:
    return f"<{_LEAST_P:g}" if p < _LEAST_P else f"{p:.4f}" if p >= 1e-3 else f"{p:.1e}"


def stars_of(p: float) -> str:
    return next((stars for bound, stars in _STARS if p < bound), "")
