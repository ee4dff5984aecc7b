"""Tables to a dataset: each column gets its role, and the features are encoded."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError, warn
from gramstep.core.protocols import Communicator
from gramstep.data.encoding.growth import grown
from gramstep.data.encoding.tables import features_of, learn_features
from gramstep.data.formulas.encoding import offset_of, target_of, values_for
from gramstep.data.formulas.expressions import columns_of
from gramstep.data.formulas.values import Values
from gramstep.data.levels import MISSING, listing
from gramstep.data.readers.binary import features_in_place
from gramstep.data.readers.folders import with_partition, without_partition
from gramstep.data.readers.formats import NPY, TABLE, detect_format
from gramstep.data.readers.sources import Source
from gramstep.data.request import Dataset, Request
from gramstep.data.schema import Column, Schema
from gramstep.data.table import Table, no_such_column
from gramstep.data.tallies import warn_of_count

_FILL_IT = "fill it in, or remove the row"
_EXACT = 2.0**53 - 1  # larger identifiers would run together as floats


def read_tables(
    sources: list[Source], request: Request, comm: Communicator, width: int | None, reference_levels: bool
) -> Dataset:
    with same_error_everywhere(comm):
        is_one_array = len(sources) == 1 and detect_format(sources[0], request) is NPY
        mapped = features_in_place(sources[0], request) if is_one_array else None
    mapped = mapped if all(comm.allgather(mapped is not None)) else None
    with same_error_everywhere(comm):
        reading = replace(request, drop=(*request.drop, *mapped[1])) if mapped else request
        tables = list(tables_of(sources, reading))
    everyones = comm.allgather(([(t.name, t.header) for t in tables], sources[0].first_header if sources else []))
    headers = [header for theirs, _ in everyones for header in theirs]
    name, header = headers[0]
    request = request.resolved(everyones[0][1]).resolved(header)
    if request.model is None:
        _check_same_columns(headers)
        request = _with_checked_columns(request, name, header)
    else:
        request = _with_present_columns(request, headers, width)
    _check_offsets(request)

    if request.labelled and request.exposure:
        tables = _without_unexposed(tables, request, comm)
    if not sum(comm.allgather(sum(map(len, tables)))) and not request.may_be_empty:
        raise InputError(f"{name} has no rows of data")
    if request.grows and request.model:
        request = replace(request, model=grown(request.model, tables, comm))

    def joined(column: str | None, read: Callable[[Table, str], Array]) -> Array | None:
        parts = [read(table, column) for table in tables if len(table)] if column else []
        if len({part.dtype.kind for part in parts}) > 1:
            raise InputError(f"column {column!r} holds numbers in one file and text in another; give it one type")
        return np.concatenate(parts or [np.empty(0)]) if column else None

    with same_error_everywhere(comm):
        read_target = _labels if request.classes else _numbers if request.signed else _non_negative
        y = joined(request.target if request.labelled else None, read_target)
        if request.labelled and y is None and request.response:
            y = target_of(request.response, Values(tables), request.classes)
        weight = joined(request.weight if request.labelled else None, _non_negative)
        exposure, shift = joined(request.exposure, _non_negative), joined(request.offset, _numbers)
        groups = joined(request.group, lambda table, name: _texts(table, name, "group"))
        extra: dict[str, Any] = {name: joined(name, _as_it_is) for name in request.extra}
        X = mapped[0] if mapped else request.model and features_of(tables, request.model)
    if (schema := request.model) is None:
        if mapped:
            schema = Schema(tuple(map(Column, mapped[1])))
        else:
            X, schema = _learn(tables, header, request, weight, comm, reference_levels)
        roles = {role: getattr(request, role) for role in ("target", "weight", "exposure", "offset")}
        schema = replace(schema, header=header, **roles)
    with same_error_everywhere(comm):
        if schema.formula and (own := offset_of(schema.formula.offsets, values_for(schema, tables))) is not None:
            shift = own if shift is None else shift + own
    tables.clear()
    pa.default_memory_pool().release_unused()
    groups = None if groups is None else _as_identifiers(groups)
    return Dataset(X, np.empty(0) if y is None else y, schema, weight, exposure, groups, shift, extra)


def tables_of(sources: list[Source], request: Request) -> Iterator[Table]:
    for source in sources:
        if found := detect_format(source, request):
            if found.kind != TABLE:
                raise InputError(f"{source.name} is {found.kind}, but other files are tables; give files of one kind")
            request = request.resolved(source.first_header)
            table = found.read(source, without_partition(request, source.partition))
            table = with_partition(table, source.partition, request) if source.partition else table
            source.first_header[:] = source.first_header or table.header
            yield table


def _check_same_columns(headers: list[tuple[str, tuple[str, ...]]]) -> None:
    first, expected = headers[0]
    for name, header in headers:
        if odd := (set(header) ^ set(expected)) - {""}:
            raise InputError(f"{first} and {name} must have the same columns, but only one has {listing(sorted(odd))}")


def _default_target(source: str, header: tuple[str, ...]) -> str:
    """The first column of a file with no header, or the y that is stored beside an X."""
    if header[0] == "1":
        return "y" if "y" in header else "1"
    raise InputError(f"say which column of {source} to predict with --target; it has {listing(header)}")


def _with_checked_columns(request: Request, source: str, header: tuple[str, ...]) -> Request:
    if request.response:
        named = request.response[1] if request.response[0] == "column" else None
        if request.target not in (None, named):
            raise InputError("--target and the left side of --formula both say what to predict; leave one out")
        request = replace(request, target=named)
    elif request.target is None:
        request = replace(request, target=_default_target(source, header))
        if request.target == "1":
            warn(f"{source} has no header, so column 1 is the target; --target N picks another")
    for name in (*request.roles, *request.categorical, *request.drop, *request.extra):
        if name not in header:
            raise no_such_column(source, name, header)
    for name in request.roles:
        if request.roles.count(name) > 1 or (name in request.drop and name != request.group):
            raise InputError(
                f"column {name!r} is given to two of --target, --weight, --exposure, --offset, --group and --drop"
            )
    for name in columns_of(*(each.tree for each in request.parsed.variables)) if request.parsed else ():
        if name in request.drop:
            raise InputError(f"--drop names {name!r}, which a term of --formula reads; take it out of one of them")
    return request


def _check_offsets(request: Request) -> None:
    formula = request.model.formula if request.model else request.parsed
    for flag, name in (("--exposure", request.exposure), ("--offset", request.offset)):
        if formula and name in columns_of(*formula.offsets):
            raise InputError(
                f"the formula's offset() reads {name!r} already, so it would count twice; leave out {flag}"
            )


def _with_present_columns(request: Request, headers: list[tuple[str, tuple[str, ...]]], width: int | None) -> Request:
    """A model can do without weights, and predict rates without exposure. One that knows no names goes by position."""
    source, header = headers[0][0], tuple(name for name in headers[0][1] if name not in request.drop)
    if request.model and request.target in request.features - {request.model.target}:
        raise InputError(f"in {source}, --target is {request.target!r}, a feature of the model; name the target")
    if request.weight and not any(request.weight in header for _, header in headers):
        request = replace(request, weight=None)
        if request.labelled:
            warn(f"{source} lacks the weights that the model had, so all rows count alike")
    if not request.labelled and not any(request.exposure in header for _, header in headers):
        request = replace(request, exposure=None)
    if (
        request.target is None
        and not request.response
        and (request.labelled or (request.by_position and len(header) != width))
    ):
        request = replace(request, target=_default_target(source, header))
    if not request.by_position:
        return request
    if request.hash_bits:
        raise InputError(f"the model was trained on hashed LIBSVM text, but {source} is a table")
    columns = tuple(Column(name) for name in header if name and name != request.target)
    if len(columns) != width:
        raise InputError(f"{source} has {len(columns)} columns beside the target, but the model needs {width}")
    if request.model and (fills := request.model.fills):
        columns = tuple(replace(column, fill=fill) for column, fill in zip(columns, fills, strict=True))
    return replace(request, model=Schema(columns))


def _without_unexposed(tables: list[Table], request: Request, comm: Communicator) -> list[Table]:
    """A row with no exposure and no claims says nothing about the rate."""
    assert request.exposure
    name = request.target or "the left side"
    kept = []
    with same_error_everywhere(comm):
        for table in tables:
            is_exposed = _non_negative(table, request.exposure) > 0
            y = _numbers(table, request.target) if request.target else Values([table]).numbers(request.response or ())
            if (impossible := ~is_exposed & (y != 0)).any():
                reason = f"the exposure is 0, but {name!r} is not; correct one of them"
                raise table.error(int(np.argmax(impossible)), request.exposure, reason)
            kept.append(table if is_exposed.all() else table.select(is_exposed))
    left_out = sum(comm.allgather(sum(map(len, tables)) - sum(map(len, kept))))
    warn_of_count(left_out, "left out {:,} row(s) with zero exposure and a target of zero".format)
    return kept


def _learn(
    tables: list[Table],
    header: tuple[str, ...],
    request: Request,
    weight: Array | None,
    comm: Communicator,
    reference_levels: bool,
) -> tuple[Any, Schema]:
    taken = {"", *request.roles, *request.drop}
    features = [name for name in header if name not in taken]
    if not features and request.formula is None:
        warn(f"no column of {listing(header)} is left to learn from, so the model has only an intercept")
    X, schema = learn_features(tables, features, request, weight, comm, penalised=not reference_levels)
    if request.hash_bits and not schema.hash_bits:
        raise InputError("--hash-bits hashes categories, but every column holds numbers; mark some with --categorical")
    return X, schema


def _as_it_is(table: Table, name: str) -> Array:
    if table.holds_numbers(name):
        numbers = table.numbers(name)
        if not (np.abs(numbers) > _EXACT).any():
            return numbers
    levels, codes = table.levels(name)
    return np.array(levels, str)[codes]


def _numbers(table: Table, name: str) -> Array:
    return table.finite_numbers(name, _FILL_IT)


def _non_negative(table: Table, name: str) -> Array:
    amounts = _numbers(table, name)
    if (amounts < 0).any():
        row = int(np.argmax(amounts < 0))
        raise table.error(row, name, f"{amounts[row]:g} is negative, but this column must be 0 or more; correct it")
    return amounts


def _labels(table: Table, name: str) -> Array:
    if table.holds_numbers(name) and table.column(name).type != pa.bool_():
        return _numbers(table, name)
    return _texts(table, name, "label")


def _as_identifiers(groups: Array) -> Array:
    """Whole numbers sort as they would in Python, and so give the same folds. Ranks that differ are joined as text."""
    with suppress(ValueError, OverflowError):
        if ((numbers := groups.astype(np.int64)).astype(str) == groups).all():
            return numbers
    return groups


def _texts(table: Table, name: str, kind: str) -> Array:
    levels, codes = table.levels(name)
    labels = np.array(levels, str)[codes]
    if MISSING in levels:
        raise table.error(int(np.argmax(labels == MISSING)), name, f"the {kind} is missing; {_FILL_IT}")
    return labels
