"""`gramstep show --plot`: each term's effect on the margin, with its confidence band."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from gramstep.cli.plots import label_levels
from gramstep.cli.terminal import say
from gramstep.core.arrays import Array
from gramstep.core.errors import InputError
from gramstep.data.schema import Schema, feature_names
from gramstep.data.terms import Term, term_columns, terms_of, values_of
from gramstep.display.figures import panels_of, shortened
from gramstep.model.model import Model
from gramstep.model.summary import RATIOS, Estimates, term_estimates

_MOST_PANELS, _ACROSS = 24, 3
_MOST_LEVELS, _MOST_LISTED = 100, 20  # that can be read on an axis, and one under another
_MOST_LINES = 10  # as many as there are colours
_RANKED_POINTS = 2000  # of a category's ranked levels: more than the panel has pixels
_OUTLYING = 4  # times the typical interval: a level with a wider one does not set the axis
_LOG_SPAN = 1000  # a positive column whose range spans this factor may be better seen on a logarithmic axis


class _Effect(NamedTuple):
    """A term's coefficients, with 0 for the aliased, and their covariance or variances."""

    term: Term
    coef: Array
    covariance: Array

    def at(self, columns: Array) -> tuple[Array, Array]:
        """The effects of these rows of the term's columns, and their standard errors."""
        spread = columns @ self.covariance if self.covariance.ndim == 2 else columns * self.covariance
        return columns @ self.coef, np.sqrt(np.maximum(np.vecdot(spread, columns), 0.0))

    @property
    def errors(self) -> Array:
        return np.sqrt(self.covariance.diagonal() if self.covariance.ndim == 2 else self.covariance)


class _Axis(NamedTuple):
    """How an effect is shown: as it is, or as its exponential. An interval has `reach` standard errors on each side."""

    label: str
    is_ratio: bool
    reach: float

    def band(self, effects: Array, errors: Array) -> Array:
        """The estimates, and the lower and upper ends."""
        three = effects + self.reach * np.array([0 * effects, -errors, errors])
        return np.exp(np.clip(three, -50, 50)) if self.is_ratio else three

    def finish(self, panel: Any, title: str, effects: Array, errors: Array) -> None:
        """The limits take in every estimate that is not wildly unsure, and the intervals that are not."""
        typical = np.median(errors[errors > 0]) if (errors > 0).any() else np.inf
        sure = ~(errors > _OUTLYING**3 * typical)
        ends = self.band(
            np.append(effects[sure], 0.0), np.append(np.fmin(np.nan_to_num(errors[sure]), _OUTLYING * typical), 0.0)
        )
        low, high = ends.min(), ends.max()
        panel.axhline(float(self.is_ratio), color="grey", linewidth=0.8, zorder=1)
        if low < high:
            panel.set_ylim(low - 0.06 * (high - low), high + 0.06 * (high - low))
        panel.set(title=shortened(title, 48), ylabel=self.label)


def draw_effects(path: Path, model: Model, estimates: Estimates | None) -> None:
    if len(model.coef) > 1:
        raise InputError(f"--plot is for a regression or two classes, and this model has {len(model.coef):,}")
    if not model.width:
        raise InputError("--plot draws the terms, and this model has only an intercept")
    if estimates is None:
        say("note: the model holds no summary, so the effects have no bands; train it with --summary")
    link, level = model.family.link.name, estimates.level if estimates else 0.95
    axis = _Axis(
        RATIOS.get(link, "effect on the " + ("mean" if link == "identity" else "margin")),
        link in RATIOS,
        -special.ndtri((1 - level) / 2),
    )
    schema, name = model.schema or Schema(), feature_names(model.schema)
    drawers, listed = list[Callable[[Any], None]](), list[_Effect]()
    for term in terms_of(schema) or [Term("coefficients", "hashed", range(model.width), ())]:
        effect = _effect_of(model, estimates, term)
        if drawer := _drawer(schema, effect):
            drawers.append(partial(drawer, axis, effect))
        elif len(effect.coef) > 1:
            drawers.append(partial(_draw_list, axis, term.name, [effect], name))
        else:
            listed.append(effect)
    drawers += [partial(_draw_list, axis, "For one unit more", listed, name)] * bool(listed)
    if len(drawers) > _MOST_PANELS:
        say(f"note: only the first {_MOST_PANELS} of {len(drawers):,} terms are drawn")
    subject = f" on {schema.target_name}" if schema.target_name else ""
    title = f"Effects{subject}" + f", with {100 * level:g}% confidence" * bool(estimates)
    count = min(len(drawers), _MOST_PANELS)
    with panels_of(path, count, title, across=2 if count == 4 else _ACROSS) as panels:
        for panel, draw in zip(panels, drawers, strict=False):
            draw(panel)


def _effect_of(model: Model, estimates: Estimates | None, term: Term) -> _Effect:
    if estimates is None:
        coef = model.coef[0, term.coefficients.start : term.coefficients.stop]
        return _Effect(term, coef, np.zeros(len(coef)))
    return _Effect(term, *map(np.nan_to_num, term_estimates(estimates, term)))


def _drawer(schema: Schema, effect: _Effect) -> Callable[..., None] | None:
    """None where the term cannot be drawn against its columns."""
    term = effect.term
    if term.kind == "category":
        return _draw_levels if len(term.levels) <= _MOST_LEVELS else _draw_ranked
    grids: list[Any] = [values_of(schema, column) for column in term.columns[:3]]
    if term.kind == "hashed" or len(grids) not in (1, 2) or any(grid is None for grid in grids):
        return None
    if any(isinstance(grid, tuple) and len(grid) > _MOST_LEVELS for grid in grids):
        return None
    order = sorted(range(len(grids)), key=lambda at: (isinstance(grids[at], tuple), -len(grids[at])))
    (column, grid), *others = ((term.columns[at], grids[at]) for at in order)
    lines: list[dict[str, Any]] = [{}]
    for other, values in others:
        lines = [
            {other: value} for value in (values if isinstance(values, tuple) else np.quantile(values, [0.1, 0.5, 0.9]))
        ]
    return partial(_draw_lines, schema, column, grid, lines) if len(lines) <= _MOST_LINES else None


def _draw_levels(axis: _Axis, effect: _Effect, panel: Any) -> None:
    term = effect.term
    places = np.array([-1 if at is None else at - term.coefficients.start for at in term.positions])
    effects, errors = np.append(effect.coef, 0.0)[places], np.append(effect.errors, 0.0)[places]
    _draw_points(panel, np.arange(len(places)), axis.band(effects, errors), "C0")
    if term.reference is not None:
        panel.plot(places.argmin(), float(axis.is_ratio), "o", color="C0", markerfacecolor="white", markersize=6)
        panel.set_xlabel(f"base: {shortened(term.reference)}")
    label_levels(panel, term.levels)
    axis.finish(panel, term.name, effects, errors)


def _draw_points(panel: Any, places: Array, band: Array, colour: str) -> list[Any]:
    panel.vlines(places, band[1], band[2], color=colour, alpha=0.45, linewidth=2.5)
    return panel.plot(places, band[0], "o", color=colour, markersize=5)


def _draw_ranked(axis: _Axis, effect: _Effect, panel: Any) -> None:
    order = np.argsort(effect.coef)
    ranks = np.unique(np.linspace(0, len(order) - 1, _RANKED_POINTS).astype(int))
    effects, errors = effect.coef[order[ranks]], effect.errors[order[ranks]]
    estimate, lower, upper = axis.band(effects, errors)
    panel.vlines(ranks + 1, lower, upper, color="#c6dbef", linewidth=0.6, zorder=0.8)
    panel.plot(ranks + 1, estimate, color="C0")
    panel.set_xlabel(f"{len(effect.term.levels):,} levels, from the lowest effect")
    axis.finish(panel, effect.term.name, effects, errors)


def _draw_lines(
    schema: Schema, column: str, grid: Any, lines: list[dict[str, Any]], axis: _Axis, effect: _Effect, panel: Any
) -> None:
    """Against one column, with a line for each of some values of another."""
    term, label, drawn, marks = effect.term, column, [], []
    if not isinstance(grid, tuple) and "log" in term.name and 0 < _LOG_SPAN * grid[0] < grid[-1]:
        grid = np.geomspace(grid[0], grid[-1], len(grid))
        panel.set_xscale("log")
        panel.xaxis.set_major_formatter("{x:,g}")
    for at, fixed in enumerate(lines):
        others = {name: [value] * len(grid) for name, value in fixed.items()}
        columns = term_columns(schema, term, {column: grid} | others)
        if not fixed and not isinstance(grid, tuple):
            base = _surest(effect, columns, grid) if term.kind == "spline" else np.clip(0.0, grid[0], grid[-1])
            columns, label = columns - term_columns(schema, term, {column: [base]}), f"{column}, relative to {base:.6g}"
        drawn.append(effect.at(columns))
        band, colour, is_stepped = axis.band(*drawn[-1]), f"C{at}", term.kind == "steps"
        if isinstance(grid, tuple):
            marks += _draw_points(panel, np.arange(len(grid)) + ((at + 0.5) / len(lines) - 0.5) / 2, band, colour)
        else:
            panel.fill_between(
                grid, *band[1:], color=colour, alpha=0.2, linewidth=0, step="post" if is_stepped else None
            )
            marks += panel.plot(grid, band[0], color=colour, drawstyle="steps-post" if is_stepped else "default")
    if isinstance(grid, tuple):
        label_levels(panel, grid)
    if len(lines) > 1:
        (other,) = lines[0]
        values = [fixed[other] for fixed in lines]
        names = [shortened(f"{other}={value if isinstance(value, str) else format(value, '.3g')}") for value in values]
        panel.legend(marks, names, fontsize="small", loc="upper left", frameon=True, edgecolor="none")
    panel.set_xlabel(shortened(label, 48))
    axis.finish(panel, term.name, *np.concatenate(drawn, axis=1))


def _surest(effect: _Effect, columns: Array, grid: Array) -> float:
    """A round value against which the others are best known. It lies amid the data, as a spline's ends do not."""
    errors = [np.median(effect.at(columns - row)[1]) for row in columns]
    best = grid[np.argmin(errors) if effect.covariance.any() else len(grid) // 2]
    return float(np.clip(np.round(best, 1 - int(np.floor(np.log10(np.ptp(grid) or 1.0)))), grid[0], grid[-1]))


def _draw_list(axis: _Axis, title: str, effects: Sequence[_Effect], name: Callable[[int], str], panel: Any) -> None:
    """Coefficients one under another: the largest, if they are many."""
    coef, errors = np.concatenate([(effect.coef, effect.errors) for effect in effects], axis=1)
    positions = np.concatenate(
        [np.arange(each.term.coefficients.start, each.term.coefficients.stop) for each in effects]
    )
    shown = np.sort(np.argsort(-np.abs(coef), kind="stable")[:_MOST_LISTED])
    (estimate, lower, upper), heights = axis.band(coef[shown], errors[shown]), np.arange(len(shown))
    panel.hlines(heights, lower, upper, color="C0", alpha=0.45, linewidth=2.5)
    panel.plot(estimate, heights, "o", color="C0", markersize=5)
    panel.axvline(float(axis.is_ratio), color="grey", linewidth=0.8, zorder=1)
    panel.set_yticks(heights, [shortened(name(at)) for at in positions[shown].tolist()], fontsize="small")
    panel.locator_params(axis="x", nbins=5)
    some = f": the {len(shown)} largest of {len(coef):,}" * (len(shown) < len(coef))
    panel.set(title=shortened(title) + some, xlabel=axis.label, ylim=(len(shown) - 0.5, -0.5))
