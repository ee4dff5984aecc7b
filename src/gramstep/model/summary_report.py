"""A summary laid out as R's is, with base levels, relativities and a test for each term."""

from collections.abc import Iterator

import numpy as np

from gramstep.data.schema import Schema
from gramstep.data.terms import Term
from gramstep.display.report import Report, Table, in_decimals, p_value_of, stars_of
from gramstep.model.summary import RATIOS, Estimates, Summary, columns_of, term_estimates

OFF_OPTIMUM = (
    "the gradient on these rows is not 0, so they are not the rows, weights and offset that were fitted, or the fit "
    "stopped short of its optimum. The summary's errors and tests do not hold"
)
_MOST_LEVELS, _SHOWN_LEVELS = 200, 10  # a term with more than the first would not be read, and shows the second
_MOST_TERMS, _MOST_NAMED = 500, 12
_KEY = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
_SOURCES = {"model": "the model's variance", "quasi": "quasi-likelihood", "robust": "robust (HC0)"}
_RIDGE = (
    "Under the ridge, the errors are those of the sandwich: they give the spread of the shrunken estimates, and leave "
    "out their bias. Degrees of freedom are effective ones."
)


def report_of(summary: Summary, estimates: Estimates, terms: list[Term], schema: Schema | None) -> Report:
    parts: list[str | Table] = [_heading(estimates, schema), _coefficients(summary, estimates, terms)]
    if any(len(term.coefficients) > 1 for term in terms):
        parts.append(_tests(summary))
    notes = list(_notes(summary, estimates, terms))
    return Report([*parts, _fit(summary, estimates)], notes)


def _heading(estimates: Estimates, schema: Schema | None) -> str:
    shape = (
        ""
        if estimates.shape is None
        else f" ({'power' if estimates.family == 'tweedie' else 'theta'} {estimates.shape:.6g})"
    )
    source = f"robust to {estimates.clusters:,} clusters" if estimates.clusters else _SOURCES[estimates.cov]
    lines = [f"Formula: {' '.join(formula.text.split())}"] if (formula := getattr(schema, "formula", None)) else []
    lines.append(f"Family: {estimates.family}{shape}, {estimates.link} link; {estimates.rows:,.10g} rows")
    return "\n".join([*lines, f"Standard errors: {source}{', ridge sandwich' * estimates.has_ridge}"])


def _lines(summary: Summary, estimates: Estimates, terms: list[Term]) -> Iterator[tuple[str, int | str]]:
    """Each line's name, and the position of its coefficient or what to say in place of one."""
    first = int(estimates.has_intercept)
    yield from ((name, 0) for name in summary.names[:first])
    for term in terms[:_MOST_TERMS]:
        places = term.positions or term.coefficients
        shown = len(places) if len(places) <= _MOST_LEVELS else _SHOWN_LEVELS * (not _lacks_errors(estimates, term))
        for at, place in enumerate(places[:shown]):
            if place is None:
                yield _stem(term, summary.names[first:]) + term.levels[at], "(base)"
            else:
                yield summary.names[first + place], first + place
        if shown < len(places):
            yield f"{term.name}: {len(places) - shown:,}{' more' * bool(shown)} levels", "..."
    if len(terms) > _MOST_TERMS:
        yield f"{len(terms) - _MOST_TERMS:,} more terms", "..."


def _stem(term: Term, names: list[str]) -> str:
    """What comes before a level in its coefficient's name."""
    own = (
        names[at].removesuffix(level) for level, at in zip(term.levels, term.positions, strict=True) if at is not None
    )
    return next(own, f"{term.name}=")


def _lacks_errors(estimates: Estimates, term: Term) -> bool:
    variances = term_estimates(estimates, term)[1]
    return variances.ndim == 1 and bool(np.isnan(variances).all())


def _coefficients(summary: Summary, estimates: Estimates, terms: list[Term]) -> Table:
    lines, ratio = list(_lines(summary, estimates, terms)), RATIOS.get(estimates.link)
    shown = [place for _, place in lines if isinstance(place, int)]
    values = {name: column[shown] for name, column in columns_of(summary).items()}
    ends = [f"{50 * (1 + side * estimates.level):.6g} %" for side in (-1, 1)]
    head = ["", "Estimate", "Std. Error", "z value", "Pr(>|z|)", "", *([ratio.capitalize()] if ratio else []), *ends]
    coef, error, lower, upper = in_decimals([values[name] for name in ("coef", "std_error", "lower", "upper")], 2)
    intervals = (
        in_decimals([values[f"relativity{end}"] for end in ("", "_lower", "_upper")]) if ratio else [lower, upper]
    )
    z, p = [f"{z:.2f}" if abs(z) < 1e6 else f"{z:.2e}" for z in values["statistic"]], values["p_value"]
    cells = iter(zip(coef, error, z, map(p_value_of, p), map(stars_of, p), *intervals, strict=True))

    def row(name: str, place: int | str) -> list[str]:
        if isinstance(place, str):
            return [name, place, "", "", "", "", *["1"] * (bool(ratio) and place == "(base)")]
        own = next(cells)
        if np.isnan(summary.coef[place]):
            return [name, "(aliased)"]
        return [name, *(own[:1] if np.isnan(summary.std_error[place]) else own)]

    aliased = np.count_nonzero(np.isnan(summary.coef))
    title = "Coefficients:" + f" ({aliased:,} not defined because of singularities)" * bool(aliased)
    return Table(title, head, [row(*line) for line in lines], _KEY)


def _tests(summary: Summary) -> Table:
    rows = [
        [
            name,
            f"{df:,}",
            *(
                []
                if np.isnan(p)
                else [f"{statistic:,.2f}" if statistic < 1e9 else f"{statistic:.3e}", p_value_of(p), stars_of(p)]
            ),
        ]
        for name, (df, statistic, p) in list(summary.terms.items())[:_MOST_TERMS]
    ]
    return Table("Wald tests of the terms:", ["", "Df", "Chisq", "Pr(>Chisq)", ""], rows)


def _fit(summary: Summary, estimates: Estimates) -> str:
    how = "estimated to be" if estimates.is_scaled else "taken to be"
    deviances = [
        f"{deviance:,.2f}" if 100 <= deviance < 1e12 else f"{deviance:.5g}"
        for deviance in (summary.null_deviance, summary.deviance)
    ]
    null, residual = (each.rjust(max(map(len, deviances))) for each in deviances)
    lines = [
        f"(Dispersion parameter for {estimates.family} family {how} {summary.dispersion:.7g})",
        "",
        f"    Null deviance: {null}  on {round(estimates.rows - 1, 2):,.12g} degrees of freedom",
        f"Residual deviance: {residual}  on {round(summary.df_residual, 2):,.12g} degrees of freedom",
    ]
    if np.isfinite(summary.log_likelihood):
        lines.append(f"AIC: {summary.aic:,.2f}  BIC: {summary.bic:,.2f}  Log-likelihood: {summary.log_likelihood:,.2f}")
    return "\n".join(lines)


def _notes(summary: Summary, estimates: Estimates, terms: list[Term]) -> Iterator[str]:
    if estimates.is_off_optimum:
        yield f"Warning: {OFF_OPTIMUM}."
    yield from estimates.remarks
    if estimates.has_ridge:
        yield _RIDGE
    if len(aliased := np.flatnonzero(np.isnan(summary.coef))):
        more = f" and {len(aliased) - _MOST_NAMED:,} more" * (len(aliased) > _MOST_NAMED)
        names = ", ".join(summary.names[at] for at in aliased[:_MOST_NAMED])
        yield f"Aliased with earlier columns, or in no row: {names}{more}. The rest is the model without them."
    if absorbed := [term for term in terms if term_estimates(estimates, term)[1].ndim == 1]:
        has = (
            ", but no standard errors"
            if _lacks_errors(estimates, absorbed[0])
            else " and standard errors, but no covariances"
        )
        names = " and ".join(term.name for term in absorbed)
        yield f"The levels of {names} were eliminated exactly. They have estimates{has} and no joint test."
