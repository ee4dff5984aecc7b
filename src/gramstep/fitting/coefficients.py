"""`penalty_factor` and `bounds`, from the forms that users give to arrays over the coefficients."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError
from gramstep.data.schema import Schema, feature_names
from gramstep.data.terms import positions_named, terms_of


def penalty_factors(given: Any, schema: Schema | None, width: int) -> Array:
    if isinstance(given, Mapping):
        factors = np.ones(width)
        for name, positions in _positions("penalty_factor", given, schema, width):
            factors[positions] = _numbers(f"penalty_factor[{name!r}]", given[name], (), "a number")
    else:
        factors = _numbers("penalty_factor", given, (width,), f"a dict, or a number for each of {width} coefficients")
    if len(bad := np.flatnonzero(~((factors >= 0) & (factors < np.inf)))):
        raise InputError(
            f"penalty_factor of {feature_names(schema)(bad[0])!r} is {factors[bad[0]]}, but must be finite and not "
            "negative; to hold a coefficient at zero give it the bounds (0, 0)"
        )
    return factors


def bounds(given: Any, schema: Schema | None, width: int) -> tuple[Array, Array]:
    """The lowest and the highest value of each coefficient."""
    pairs = np.full((width, 2), None)
    if isinstance(given, Mapping):
        for name, positions in _positions("bounds", given, schema, width):
            if (pair := np.array(given[name], object)).shape != (2,):
                raise InputError(f"bounds[{name!r}] must be (low, high), with None for open, not {given[name]!r}")
            pairs[positions] = pair
    else:
        pairs[:] = _pairs(given, width)
    closed = np.where(np.equal(pairs, None), [-np.inf, np.inf], pairs)  # type: ignore[call-overload]
    low, high = np.ascontiguousarray(_numbers("bounds", closed, (width, 2), "numbers, with None for open").T)
    if len(bad := np.flatnonzero(~((low <= high) & (low < np.inf) & (high > -np.inf)))):
        name, at = feature_names(schema)(bad[0]), bad[0]
        raise InputError(f"bounds of {name!r} are ({low[at]:g}, {high[at]:g}), which no number lies between")
    return low, high


def _pairs(given: Any, width: int) -> Array:
    """A pair for each coefficient, one pair for all, or a tuple of the lows and the highs."""
    ends = isinstance(given, tuple | list) and len(given) == 2
    if ends and all(end is None or isinstance(end, Real) for end in given):
        return np.array(given, object)
    try:
        if ends and (width != 2 or (isinstance(given, tuple) and not any(isinstance(e, tuple | list) for e in given))):
            return np.column_stack([np.broadcast_to(np.array(end, object), width) for end in given])
        if (pairs := np.array(given, object)).shape == (width, 2):
            return pairs
    except ValueError:
        pass
    raise InputError(f"bounds must be a dict, or (low, high) for each of the {width} coefficients")


def _numbers(parameter: str, given: Any, shape: tuple[int, ...], wanted: str) -> Array:
    try:
        values = np.array(given, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{parameter} must be {wanted}") from None
    if values.shape != shape:
        raise InputError(f"{parameter} must be {wanted}, but has the shape {values.shape}")
    return values


def _positions(
    parameter: str, given: Mapping[Any, Any], schema: Schema | None, width: int
) -> list[tuple[Any, list[int]]]:
    """Of the coefficients that each name stands for. Whole terms come first, so that a coefficient's own name wins."""
    terms = terms_of(schema)
    try:
        found = [
            (name, positions_named(schema, str(name), terms) if terms else _numbered(str(name), schema, width))
            for name in given
        ]
    except InputError as error:
        raise InputError(f"{parameter}: {error}") from None
    return sorted(found, key=lambda pair: -len(pair[1]))


def _numbered(name: str, schema: Schema | None, width: int) -> list[int]:
    """A matrix's columns go by their numbers, as `show` prints them."""
    name_of, number = feature_names(schema), name.removeprefix("hash ")
    places = (int(number), int(number) - 1) if number.isdecimal() else ()
    if found := [at for at in places if 0 <= at < width and name_of(at) == name]:
        return found
    raise InputError(
        f"X has no column {name!r}; its columns have no names, and go by {name_of(0)} to {name_of(width - 1)}"
    )
