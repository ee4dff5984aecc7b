"""A schema that also has the levels of later rows. Knots, means and reference levels stay those of the first rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere
from gramstep.core.protocols import Communicator
from gramstep.data.encoding.columns import distinct_levels
from gramstep.data.formulas.encoding import values_for
from gramstep.data.formulas.formula import Block, Factor, Formula
from gramstep.data.formulas.learning import levels_seen, with_cells
from gramstep.data.formulas.values import Values
from gramstep.data.levels import LevelIndex, in_display_order, in_natural_order
from gramstep.data.schema import Column, Schema
from gramstep.data.table import Table


def grown(schema: Schema, tables: Sequence[Table], comm: Communicator) -> Schema:
    """Collective. New levels stand where they would if all rows had come at once."""
    tables = [table for table in tables if len(table)]
    if schema.formula:
        return replace(schema, formula=_grown_formula(schema.formula, values_for(schema, tables), comm))
    with same_error_everywhere(comm):
        own = [_new_levels(column, tables) for column in schema.columns]
    news = zip(*comm.allgather(own), strict=True)
    return replace(schema, columns=tuple(map(_with_levels, schema.columns, news)))


def new_places(old: Schema | None, new: Schema | None, old_width: int, new_width: int) -> Array:
    """Where each old coefficient goes, and then the intercept. They keep their order."""
    before, after = (schema and old_width != new_width and schema.coefficient_names() for schema in (old, new))
    if not (before and after):
        has_index_zero = bool(old and new and old.zero_based is False and new.zero_based)
        return np.append(np.arange(old_width) + has_index_zero, new_width)
    candidates = enumerate(after)
    return np.array([*(next(at for at, other in candidates if other == name) for name in before), new_width])


def _new_levels(column: Column, tables: Sequence[Table]) -> list[str]:
    if column.levels is None:
        return []
    known = LevelIndex(column.levels)
    return sorted({level for table in tables for level in table.levels(column.name)[0] if known[level] < 0})


def _with_levels(column: Column, news: Sequence[list[str]]) -> Column:
    if column.levels is None or not any(news):
        return column
    levels, fixed = (
        distinct_levels(column.name, [[*column.levels], *news]),
        len(column.levels) if column.declared else column.reference,
    )
    return replace(column, levels=(*levels[:fixed], *in_natural_order(levels[fixed:])))


def _grown_formula(formula: Formula, values: Values, comm: Communicator) -> Formula:
    factors = tuple(_grown_factor(factor, values, comm) for factor in formula.factors)
    terms = (
        replace(
            term, blocks=tuple(_grown_block(block, formula.factors, factors, values, comm) for block in term.blocks)
        )
        for term in formula.terms
    )
    return replace(formula, factors=factors, terms=tuple(terms))


def _grown_factor(factor: Factor, values: Values, comm: Communicator) -> Factor:
    if factor.levels is None or factor.hashed:
        return factor
    seen, old = levels_seen(factor, values, comm), factor.levels
    if not (new := [level for level, at in zip(seen, factor.positions(seen), strict=True) if at < 0]):
        return factor
    levels = tuple(distinct_levels(factor.stem, [[*old], new]))
    if factor.bands:
        levels = tuple(filter(set(levels).__contains__, factor.bands.labels()))
    elif tuple(filter(set(old).__contains__, ordered := in_display_order(levels))) == old:  # or it is the user's order
        levels = ordered
    return replace(factor, levels=levels, reference=levels.index(old[factor.reference]) if old else 0)


def _grown_block(
    block: Block, before: Sequence[Factor], after: Sequence[Factor], values: Values, comm: Communicator
) -> Block:
    """A cell is a position in the full cross of the levels, so new levels move the old cells too."""
    if block.cells is None:
        return block
    pairs = [(before[at].levels or (), after[at]) for at in block.factors if after[at].levels is not None]
    levels = np.unravel_index(np.array(block.cells, np.int64), [len(old) for old, _ in pairs], "F")
    moved = [new.positions(old)[at] for (old, new), at in zip(pairs, levels, strict=True)]
    cells = np.ravel_multi_index(moved, [len(new.levels or ()) for _, new in pairs], order="F")
    return replace(
        block, cells=tuple(np.union1d(cells, np.array(with_cells(block, after, values, comm).cells, int)).tolist())
    )
