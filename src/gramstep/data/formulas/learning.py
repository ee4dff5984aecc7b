"""A formula's levels, knots and contrasts from the rows of all ranks, the same however they are dealt out."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import pyarrow as pa

from gramstep.core.arrays import Array
from gramstep.core.collective import concatenated, same_error_everywhere
from gramstep.core.errors import InputError, warn
from gramstep.core.protocols import Communicator
from gramstep.data import limits
from gramstep.data.encoding.columns import agreed_kinds, distinct_levels, mean_fills
from gramstep.data.encoding.references import References
from gramstep.data.formulas.calls import Variable
from gramstep.data.formulas.contrasts import Contrasts
from gramstep.data.formulas.encoding import cells_of
from gramstep.data.formulas.expressions import columns_of, is_condition
from gramstep.data.formulas.formula import Block, Factor, Formula, FormulaTerm
from gramstep.data.formulas.knots import learn_basis
from gramstep.data.formulas.parsing import Parsed, parse
from gramstep.data.formulas.sample import Sample
from gramstep.data.formulas.values import Values
from gramstep.data.levels import in_display_order, listing, same_name
from gramstep.data.request import Request
from gramstep.data.schema import Column, Schema
from gramstep.data.table import Table


def learn_formula(
    tables: Sequence[Table],
    others: Sequence[str],
    request: Request,
    weight: Array | None,
    comm: Communicator,
    *,
    penalised: bool,
    threads: int,
) -> tuple[Schema, Values]:
    """Collective. `others` are the columns that "." may stand for. The values hold what has been computed so far."""
    assert request.formula is not None
    parsed = parse(request.formula, others)
    for text in parsed.raised:
        warn(f"formula: ^ crosses terms, so it leaves {text} as it is. For a power, write I({text}^2) or use poly()")
    with same_error_everywhere(comm):
        for table in tables:
            table.require(parsed.named)
    variables = _with_kinds(parsed, tables, request, comm)
    computed = [each for each in variables if not each.reads_levels]
    numeric = columns_of(*(each.tree for each in computed), read_by=("column",))
    missing = columns_of(*(each.tree for each in variables), *parsed.offsets, read_by=("isna",))
    fills = mean_fills(tables, numeric, comm) if request.impute else {}
    values = Values(tables, dict.fromkeys(missing, np.nan) | fills, threads)
    with same_error_everywhere(comm):  # before any rank waits for another's knots
        for each in computed:
            (values.numbers if each.function in ("", "C") else values.distinct)(each.tree)
        ends = list(map(values.ends, numeric))
    lows, highs = np.reshape(comm.allgather(ends), (comm.size, len(numeric), 2)).T
    spans = tuple(zip(numeric, lows.min(axis=1).tolist(), highs.max(axis=1).tolist(), strict=True))

    stems = [each.stem for each in variables if each.function in ("C", "cut")]
    references = References(request.reference, values, weight, comm, stems)
    learned = [_factor(each, values, references, bool(request.hash_bits), comm) for each in variables]
    factors, chosen = _told_apart([factor for factor, _ in learned], variables), [chosen for _, chosen in learned]
    references.refuse_unused([factor.stem for factor in factors if factor.levels])
    formula = Formula(request.formula, factors, (), parsed.response, parsed.offsets, missing, spans)
    formula = replace(formula, terms=_terms(formula, parsed, request, chosen, penalised, values, comm))
    _check_widths(formula)
    schema = Schema(_raw_columns(formula, variables, fills, tables, comm), formula=formula)
    if hashed := tuple(term for term in _bare_terms(parsed) if any(factors[at].hashed for at in term.factors)):
        schema = replace(schema, hash_bits=request.hash_bits)
        schema = replace(schema, formula=replace(formula, hashed=hashed, buckets=schema.buckets))
    return schema, values


def _raw_columns(
    formula: Formula, variables: list[Variable], fills: dict[str, float], tables: Sequence[Table], comm: Communicator
) -> tuple[Column, ...]:
    """They tell a reader of later files which columns it needs, and which of them are text."""
    trees = [*(factor.tree for factor in formula.factors), *formula.offsets]
    as_text = {
        *columns_of(*(each.tree for each in variables if each.reads_levels)),
        *columns_of(*trees, read_by=("is one of",)),
    }
    tested = agreed_kinds(tables, formula.missing, (), comm)
    return tuple(
        Column(name, () if name in as_text or tested.get(name) else None, fill=fills.get(name))
        for name in columns_of(*trees)
    )


def _with_kinds(parsed: Parsed, tables: Sequence[Table], request: Request, comm: Communicator) -> list[Variable]:
    """A condition, and a bare column of text or of booleans, are categories as if they stood inside C()."""
    bare = [each.tree[1] for each in parsed.variables if not each.function and each.tree[0] == "column"]
    is_text = agreed_kinds(tables, bare, request.categorical, comm)
    own = [name for table in tables if len(table) for name in bare if table.column(name).type == pa.bool_()]
    booleans = {name for theirs in comm.allgather(own) for name in theirs if not is_text[name]}

    def with_kind(variable: Variable) -> Variable:
        name = variable.tree[1] if variable.tree[0] == "column" else None
        if not variable.function and name in booleans:
            return replace(variable, function="C", tree=("!=", variable.tree, ("number", 0.0)))
        is_category = is_condition(variable.tree) or is_text.get(name or "")
        return replace(variable, function="C") if is_category and not variable.function else variable

    return list(map(with_kind, parsed.variables))


def _factor(
    variable: Variable, values: Values, references: References, hashes: bool, comm: Communicator
) -> tuple[Factor, bool]:
    """And whether its reference level is left out under a penalty too. A condition is never hashed."""
    factor = Factor(variable.text, variable.stem, variable.tree)
    if not variable.function:
        return factor, False
    if variable.function != "C":
        basis = learn_basis(variable, Sample(*values.counted(variable.tree), comm))
        if variable.function != "cut":
            return replace(factor, basis=basis), False
        factor = replace(factor, bands=basis)
    factor = replace(factor, name=variable.text if factor.bands else variable.stem)
    base = dict(variable.arguments).get("base")
    if hashes and not is_condition(factor.tree):
        if base is not None:
            raise InputError(f"formula: {factor.name} is hashed, and so has no reference level; leave out base=")
        return replace(factor, levels=(), hashed=True), False
    seen = levels_seen(factor, values, comm)
    levels = tuple(filter(set(seen).__contains__, factor.bands.labels())) if factor.bands else in_display_order(seen)
    chosen = references.applied(factor := replace(factor, levels=levels), base)
    return (chosen[0], True) if chosen else (factor, is_condition(factor.tree))


def levels_seen(factor: Factor, values: Values, comm: Communicator) -> list[str]:
    """Collective. Of a category, in the rows of all ranks."""
    with same_error_everywhere(comm):
        own, codes = values.levels(factor.tree, factor.bands)
        if None in own:  # a column's own levels all occur, but these were computed
            own = [level for level in compress(own, np.bincount(codes)) if level is not None]
    return distinct_levels(factor.stem, comm.allgather(own))


def _told_apart(factors: Sequence[Factor], variables: Sequence[Variable]) -> tuple[Factor, ...]:
    """C(x) goes by the name x, unless x itself is there too."""
    uses = Counter(factor.name for factor in factors)
    return tuple(
        factor if uses[factor.name] == 1 else replace(factor, name=variable.text)
        for factor, variable in zip(factors, variables, strict=True)
    )


def _bare_terms(parsed: Parsed) -> list[FormulaTerm]:
    """With no blocks."""
    places = {variable: at for at, variable in enumerate(parsed.variables)}
    return [
        FormulaTerm(":".join(each.text for each in variables), tuple(map(places.__getitem__, variables)), ())
        for variables in parsed.terms
    ]


def _terms(
    formula: Formula,
    parsed: Parsed,
    request: Request,
    chosen: Sequence[bool],
    penalised: bool,
    values: Values,
    comm: Communicator,
) -> tuple[FormulaTerm, ...]:
    """Those that have coefficients of their own."""
    factors = formula.factors
    bare = [term for term in _bare_terms(parsed) if not any(factors[at].hashed for at in term.factors)]
    spanning = [at for at, factor in enumerate(factors) if factor.spans_constant]
    contrasts, terms = Contrasts(spanning, parsed.intercept and request.intercept), []
    alone = {formula.name_of(term) for term in bare if len(term.factors) == 1}  # means that term only
    for term in bare:
        names = formula.name_of(term), term.text, *(name for name in formula.columns_of(term) if name not in alone)
        is_free = not penalised or any(same_name(key, name) for key in request.unpenalised for name in names)
        blocks = contrasts.blocks(term.factors, [at for at in term.factors if is_free or chosen[at]])
        terms.append(replace(term, blocks=tuple(with_cells(block, factors, values, comm) for block in blocks)))
    return tuple(terms)


def with_cells(block: Block, factors: Sequence[Factor], values: Values, comm: Communicator) -> Block:
    parts = [(factors[at], reduced) for at, reduced in zip(block.factors, block.reduced, strict=True)]
    if len(parts := [(factor, reduced) for factor, reduced in parts if factor.levels is not None]) < 2:
        return block
    if math.prod(len(factor.levels or ()) for factor, _ in parts) >> limits.CELL_BITS:
        raise InputError(f"formula: {':'.join(factor.name for factor, _ in parts)} has too many combinations of levels")
    cells, _ = cells_of(parts, values)
    return replace(block, cells=tuple(np.unique(concatenated(comm, cells[cells >= 0])).tolist()))


def _check_widths(formula: Formula) -> None:
    if formula.width >> limits.INDEX_BITS:
        raise InputError(f"formula: it makes {formula.width:,} columns, over the limit of {1 << limits.INDEX_BITS:,}")
    for factor in formula.factors:
        if factor.levels is not None and len(factor.levels) == 1:
            warn(f"formula: {factor.name} is {listing(factor.levels)} in every row, and so explains nothing")
