"""From a function's arguments and a sample to its basis. Each is collective, and fails alike on every rank."""

from dataclasses import replace
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, check_choice, check_count, check_flag, check_number, warn
from gramstep.data import limits
from gramstep.data.formulas.bases import Bands, BSpline, NaturalSpline, Polynomial, Steps, number_text
from gramstep.data.formulas.calls import Variable
from gramstep.data.formulas.sample import Sample

_CUT_MARGIN = 1e-3  # of the range, by which R widens equal intervals so that they hold both ends


def learn_basis(variable: Variable, sample: Sample) -> Any:
    arguments = {name: value for name, value in variable.arguments if name != "base"}
    try:
        if not sample.size:
            raise InputError(f"there are no rows with a value of {variable.stem}")
        if sample.low == sample.high:
            raise InputError(f"{variable.stem} does not vary; leave the term out")
        basis = _LEARNERS[variable.function](sample, **arguments)
    except InputError as error:
        raise InputError(f"formula: in {variable.text}, {error}") from None
    if variable.function == "bs" and basis.width < (arguments.get("df") or 0):
        warn(
            f"{variable.text} has only {basis.width} columns: so many values of {variable.stem} are equal that knots "
            "at its quantiles coincide. Give knots=[...] to place them yourself"
        )
    return basis


def _b_spline(
    sample: Sample,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    include_intercept: Any = False,
    lower_bound: Any = None,
    upper_bound: Any = None,
) -> BSpline:
    _check_size("degree", degree, least=0)
    check_flag("include_intercept", include_intercept)
    (low, high), sample = _boundary(sample, lower_bound, upper_bound)
    fewest = degree + include_intercept
    if knots is not None or df is None:
        inner = _inner_knots(() if knots is None else knots, low, high, df, fewest)
    else:
        _check_size("df", df, max(fewest, 1))
        inner = sample.quantiles(_shares(df - fewest))
    # A knot on the boundary, or one repeated more often than makes a jump, adds only a column that is zero or aliased.
    values, repeats = np.unique(inner[(low < inner) & (inner < high)], return_counts=True)
    inner = np.repeat(values, np.minimum(repeats, degree + 1))
    if not len(inner) + fewest:
        raise InputError("a spline of degree 0 needs a knot")
    expected = low if lower_bound is None else -np.inf, high if upper_bound is None else np.inf
    return BSpline((low, *inner.tolist(), high), degree, include_intercept, expected)


def _natural_spline(
    sample: Sample,
    df: Any = None,
    knots: Any = None,
    lower_bound: Any = None,
    upper_bound: Any = None,
    constraints: Any = None,
) -> NaturalSpline:
    if constraints is not None:
        check_choice("constraints", constraints, ["center"])
    (low, high), inside = _boundary(sample, lower_bound, upper_bound)
    fewest = 1 if constraints else 2
    if knots is not None:
        inner = _inner_knots(knots, low, high, df, fewest)
    else:
        _check_size("df", df, fewest)
        inner = np.quantile(inside.distinct(), _shares(df - fewest))
    spline = NaturalSpline(tuple(np.unique([low, *inner, high]).tolist()))
    return replace(spline, means=tuple(sample.total(spline(sample.values) / sample.size))) if constraints else spline


def _polynomial(sample: Sample, degree: Any = 1, raw: Any = False) -> Polynomial:
    _check_size("degree", degree)
    check_flag("raw", raw)
    if raw:
        return Polynomial(degree)
    if (count := len(sample.distinct(degree + 1))) <= degree:
        raise InputError(f"the degree must be less than the number of distinct values, which is {count}")
    basis, x = Polynomial(0, (), (float(sample.size),)), sample.values
    squares = np.ones(len(x))
    with np.errstate(all="ignore"):
        for width in range(1, degree + 1):
            basis = Polynomial(width, (*basis.centres, sample.total(x * squares) / basis.norms[-1]), basis.norms)
            squares = basis.monic(x)[-1] ** 2
            basis = replace(basis, norms=(*basis.norms, sample.total(squares)))
            if not 0 < basis.norms[-1] < np.inf:
                raise InputError("the powers leave the range of numbers; lower the degree, or rescale the column")
    return basis


def _steps(sample: Sample, knots: Any = None) -> Steps:
    if isinstance(knots, tuple) and knots:
        return Steps(tuple(np.unique(_numbers("knots", knots)).tolist()))
    if not isinstance(knots, int):
        raise InputError("give knots=[...], or how many to place at quantiles")
    _check_size("knots", knots)
    found = np.unique(sample.at(np.floor(_shares(knots) * sample.size)))
    return Steps(tuple(np.unique(np.maximum(found, sample.distinct(2)[1])).tolist()))  # all rows are >= the least


def _bands(sample: Sample, breaks: Any = None, right: Any = True, include_lowest: Any = False) -> Bands:
    check_flag("right", right)
    check_flag("include_lowest", include_lowest)
    if isinstance(breaks, tuple) and breaks:
        edges = np.unique([-np.inf, *_numbers("breaks", breaks, "[-inf, inf]"), np.inf])
    elif isinstance(breaks, int):
        _check_size("breaks", breaks, least=2)
        edges = np.linspace(sample.low, sample.high, breaks + 1)
        edges[[0, -1]] += _CUT_MARGIN * (sample.high - sample.low) * np.array([-1, 1])
    else:
        raise InputError("give breaks=[...], or a number of equal intervals")
    first, last = Bands(tuple(edges), right, False)(np.array([sample.low, sample.high]))
    if include_lowest:
        first += right and first == 0 < last and sample.low == edges[1]
        last -= not right and first < last == len(edges) - 2 and sample.high == edges[-2]
    return Bands(tuple(edges[first : last + 2].tolist()), right, include_lowest)


_LEARNERS: dict[str, Any] = {
    "bs": _b_spline,
    "cr": _natural_spline,
    "poly": _polynomial,
    "steps": _steps,
    "cut": _bands,
}


def _shares(count: int) -> Array:
    """Evenly between 0 and 1, without those."""
    return np.linspace(0, 1, count + 2)[1:-1]


def _check_size(name: str, value: Any, least: int = 1) -> None:
    check_count(name, value, least)
    if value > limits.BASIS_COLUMNS:
        raise InputError(f"{name}={value} is over the limit of {limits.BASIS_COLUMNS:,}")


def _numbers(name: str, values: tuple[Any, ...], interval: str = "(-inf, inf)") -> Array:
    for value in values:
        check_number(name, value, interval)
    return np.array(values, np.float64)


def _boundary(sample: Sample, low: Any, high: Any) -> tuple[list[float], Sample]:
    """The two ends, and the part of the sample between them."""
    ends = _numbers("a bound", (sample.low if low is None else low, sample.high if high is None else high)).tolist()
    if not (inside := sample.between(*ends)).low < inside.high:
        raise InputError(f"no two values lie between {number_text(ends[0])} and {number_text(ends[1])}")
    return ends, inside


def _inner_knots(knots: Any, low: float, high: float, df: Any, fewest: int) -> Array:
    inner = _numbers("knots", knots if isinstance(knots, tuple) else (knots,))
    if df not in (None, len(inner) + fewest):
        raise InputError(f"these knots make df={len(inner) + fewest}; give df or knots, and not both")
    if len(outside := inner[(inner < low) | (inner > high)]):
        raise InputError(
            f"the knot {number_text(outside[0])} is not between {number_text(low)} and {number_text(high)}; "
            "move it, or give lower_bound and upper_bound"
        )
    return inner
