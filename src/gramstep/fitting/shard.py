"""One rank's training rows, in a form that all ranks share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramstep.backends.protocols import Matrix
from gramstep.core.buffers import on_host
from gramstep.core.caching import cached
from gramstep.core.collective import refuse_differences, same_error_everywhere
from gramstep.core.errors import InputError, NoRowsError
from gramstep.core.protocols import Buffer, Communicator
from gramstep.data.encoding import arrays
from gramstep.data.encoding.frames import GivenRows, learn_rows
from gramstep.data.request import Request
from gramstep.data.schema import Schema
from gramstep.fitting.devices import as_matrix, as_row_values
from gramstep.fitting.options import Options, Specification


@dataclass(frozen=True, eq=False)
class Shard:
    """What the user gave on a GPU is still there."""

    X: Matrix
    y: Buffer
    weight: Buffer | None
    offset: Buffer | None
    schema: Schema | None

    @cached
    def host(self) -> "Shard":
        """With all but X in the host's memory."""
        return Shard(self.X, on_host(self.y), on_host(self.weight), on_host(self.offset), self.schema)


def encode_shard(
    rows: GivenRows,
    specification: Specification,
    options: Options,
    settings: dict[str, str],
    comm: Communicator,
    schema: Schema | None = None,
) -> Shard:
    """`settings` must be the same on every rank. `schema` is that of an X which is encoded already."""
    if schema is None:
        request, penalised = _request(specification), specification.penalised
        rows, schema = learn_rows(rows, request, settings, comm, penalised=penalised, threads=options.threads)
    X = rows[0]
    with same_error_everywhere(comm):
        X = as_matrix(X, options.device, options.threads)
        y, weight, offset = (as_row_values(values, options.device) for values in rows[1:])
        y = arrays.as_vector(y, X.shape[0], settings["estimator"])
        if not specification.classifies:
            y = arrays.as_targets(y, specification.family_of())
        weight, offset = arrays.as_weights(weight, len(y)), arrays.as_offset(offset, len(y))
    return _in_common_form(Shard(X, y, weight, offset, schema), settings, comm)


def _request(specification: Specification) -> Request:
    factors = specification.penalty_factor if isinstance(specification.penalty_factor, Mapping) else {}
    return Request(
        classes=specification.classifies,
        formula=specification.formula,
        reference=specification.reference,
        hash_bits=specification.hash_bits and int(specification.hash_bits),
        impute=bool(specification.impute),
        unpenalised=tuple(str(name) for name, factor in factors.items() if np.array_equal(factor, 0)),
        intercept=specification.fit_intercept,
    )


@dataclass(frozen=True)
class _Form:
    rows: int
    columns: int
    sparse: bool
    dtype: Any
    weight: float | None
    offsets: int
    settings: dict[str, str]


def _in_common_form(shard: Shard, settings: dict[str, str], comm: Communicator) -> Shard:
    """Ranks may differ in dtype, in sparsity and in whether they have weights or offsets; not in width or settings."""
    X, y, weight, offset = shard.X, shard.y, shard.weight, shard.offset
    total = None if weight is None else float(weight.sum())
    offsets = 0 if offset is None else len(offset)
    forms = comm.allgather(_Form(len(y), X.shape[1], X.sparse, X.dtype, total, offsets, settings))
    for rank, form in enumerate(forms):
        if form.columns != forms[0].columns:
            raise InputError(f"rank {rank}: X has {form.columns} columns, but on rank 0 it has {forms[0].columns}")
    refuse_differences([form.settings for form in forms])
    filled = [form for form in forms if form.rows]
    if not filled:
        raise NoRowsError(f"X has no rows: 0 sample(s) (shape=(0, {X.shape[1]})) while a minimum of 1 is required")
    if not any(form.weight != 0 for form in filled):
        raise NoRowsError("every sample weight is zero; at least one must be positive")
    if len({form.offsets for form in forms} - {0}) > 1:
        raise InputError("the ranks' offsets have different numbers of columns")

    dtypes = {form.dtype for form in filled}
    if (dtype := dtypes.pop() if len(dtypes) == 1 else np.dtype(np.float64)) != X.dtype:
        X = X.select(dtype=dtype)
    if any(form.sparse for form in filled):
        X = X if X.sparse else X.compressed()
    elif X.sparse:
        X = X.like(np.empty(X.shape, dtype))  # this rank has no rows
    if weight is None and any(form.weight is not None for form in forms):
        weight = np.ones(len(y))
    if offset is None and (offsets := max(form.offsets for form in forms)):
        offset = np.zeros((offsets, len(y)))
    return Shard(X, y, weight, offset, shard.schema)
