"""The reference levels that a user asks for, by name or by rule."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.core.errors import InputError, option, suggestion, worded
from gramstep.core.protocols import Communicator
from gramstep.data.formulas.expressions import columns_of, is_condition
from gramstep.data.formulas.formula import Factor
from gramstep.data.formulas.values import Values
from gramstep.data.levels import label_of, level_labelled, listing, same_name
from gramstep.data.schema import Column, Schema
from gramstep.data.table import canonical

_RULES = ("largest", "declared")
_TIE = 1e-9  # totals this close are equal, since their rounding depends on how the rows are dealt out


class References:
    """`given` is None, a rule for every category, or a dict from a column to a level or a rule.

    A column also stands for a category that is computed from it, unless it is among `stems`, the categories' own names.
    """

    def __init__(
        self, given: Any, values: Values, weight: Array | None, comm: Communicator, stems: Collection[str] = ()
    ) -> None:
        if not (given is None or isinstance(given, Mapping) or (isinstance(given, str) and given in _RULES)):
            raise InputError(f'reference={given!r} must be a dict from column to level, "largest" or "declared"')
        self._rule = given if isinstance(given, str) else None
        self._named = {str(name): level for name, level in given.items()} if isinstance(given, Mapping) else {}
        self._unused, self._values, self._weight, self._comm = dict(self._named), values, weight, comm
        self._stems = stems

    def applied(self, factor: Factor, base: Any = None) -> tuple[Factor, bool] | None:
        """Collective. The factor with its reference, and whether its levels are now in their declared order."""
        keys = [key for key in self._named if same_name(key, factor.stem) or same_name(key, factor.name)]
        if not keys and base is None and not is_condition(factor.tree):
            keys = [key for key in self._named if columns_of(factor.tree) == (key,) and key not in self._stems]
        if keys and base is not None:
            raise InputError(
                f"both base= and {option('reference')} choose the reference level of {factor.name}; keep one"
            )
        for key in keys:
            self._unused.pop(key, None)
        if (wanted := self._named[keys[0]] if keys else base) is None:
            if self._rule is None or is_condition(factor.tree):
                return None
            return self._by_rule(factor, self._rule)
        levels, level = factor.levels or (), _as_level(factor, wanted)
        if (position := factor.known_levels()[level]) >= 0:
            return replace(factor, reference=position), False
        if level in _RULES:
            return self._by_rule(factor, level)
        labels = list(map(label_of, levels))
        raise InputError(
            f"the reference level {wanted!r} is not one of those of {factor.name}.{suggestion(level, labels)} "
            f"They are {listing(labels)}"
        )

    def _by_rule(self, factor: Factor, rule: str) -> tuple[Factor, bool]:
        levels = factor.levels or ()
        if rule == "declared":
            is_column = factor.tree[0] == "column" and not factor.bands
            mine = [level for table in self._values.tables if is_column for level in table.declared(factor.tree[1])]
            declared = [level for theirs in self._comm.allgather(mine) for level in theirs]
            ordered = tuple(filter(set(levels).__contains__, dict.fromkeys([*declared, *levels])))
            return replace(factor, levels=ordered), bool(declared)
        own, codes = self._values.levels(factor.tree, factor.bands)
        weights = np.bincount(factor.positions(own) + 1, np.bincount(codes, self._weight, len(own)), len(levels) + 1)
        (totals,) = summed(self._comm, weights[1:])  # the first is of the rows that have no level
        largest = np.flatnonzero(totals >= (1 - _TIE) * totals.max(initial=0))
        return replace(factor, reference=int(min(largest, default=0))), False

    def refuse_unused(self, categories: Collection[str]) -> None:
        for name in self._unused:
            known = f" The categories are {listing(categories)}." if categories else ""
            raise InputError(
                f"reference names {name!r}, which is not a category with levels.{suggestion(name, categories)}{known} "
                f"A column of numbers becomes one by {worded('its type', '--categorical')}, or by C() in a formula"
            )


def _as_level(factor: Factor, wanted: Any) -> str:
    try:
        (level,) = canonical(pa.array([wanted]))
    except (pa.ArrowException, TypeError):
        raise InputError(f"the reference level of {factor.name} must be text or a number, not {wanted!r}") from None
    return level.replace(" ", "") if factor.bands else level_labelled(level)


def with_references(schema: Schema, references: References) -> Schema:
    """Collective. Of a table with no formula. The chosen level goes first, and the others keep their order."""

    def applied(column: Column) -> Column:
        factor = Factor(column.name, column.name, ("column", column.name), levels=column.levels)
        if not column.levels or (found := references.applied(factor)) is None:
            return column
        levels, at = found[0].levels or (), found[0].reference
        return replace(column, levels=(levels[at], *levels[:at], *levels[at + 1 :]), reference=True, declared=found[1])

    columns = tuple(map(applied, schema.columns))
    references.refuse_unused([column.name for column in columns if column.levels])
    return replace(schema, columns=columns)
