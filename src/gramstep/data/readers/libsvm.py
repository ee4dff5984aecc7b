"""LIBSVM text: a line for each row, as `label index:value index:value ...`."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from gramstep.comm import as_communicator
from gramstep.comm.launch import ending_job_on_failure
from gramstep.core.arrays import Array, starts_of
from gramstep.core.collective import refuse_differences, same_error_everywhere
from gramstep.core.errors import InputError, check_count, warn, worded
from gramstep.core.pool import in_parallel
from gramstep.core.protocols import Communicator
from gramstep.core.system import allocate, available_cores
from gramstep.data.limits import INDEX_BITS, QUOTED_CHARACTERS
from gramstep.data.readers import libsvm_kernels as kernels
from gramstep.data.readers.sources import Paths, Source, next_line, partition_files
from gramstep.data.readers.text_formats import VOWPAL_ADVICE, find_weighted_label
from gramstep.data.readers.unpacking import unpack_once
from gramstep.data.request import Dataset, Request
from gramstep.data.schema import Schema
from gramstep.data.tallies import warn_of_count

_CHUNK_BYTES = 1 << 20  # enough to hide a call's overhead, and few enough to balance the threads
_TOKEN = re.compile(rb"[^ \t\r\n#]*")
_TWO_NUMBERS = re.compile(rb"[-+]?[\d.]+:[-+\d.e]+")
_WEIGHTED_LABEL = (
    "is not a label; if it is label:weight, remove the weight, and if it is index:value, put a label before it"
)
_REASONS = {
    kernels.BAD_LABEL: "is not a label; a line starts with one finite number, then index:value pairs",
    kernels.BAD_PAIR: "is not an index:value pair with a whole index of 0 or more",
    kernels.BAD_VALUE: "has a value that is not a finite number",
    kernels.HUGE_INDEX: f"has an index above 2^{INDEX_BITS}; {{remedy}}",
}


class _Parsed(NamedTuple):
    labels: Array
    lengths: Array
    indices: Array
    values: Array


def read_libsvm(
    paths: Paths,
    *,
    n_features: int | None = None,
    zero_based: bool | Literal["auto"] = "auto",
    dtype: DTypeLike = np.float64,
    comm: Any = None,
) -> tuple[csr_array, Array]:
    """Read LIBSVM text into sparse rows and labels.

    Files may be plain, or packed by gzip, bzip2, xz or zstd. Comments, ``qid:`` and blank lines are ignored. Indices
    are sorted, and repeats are summed.

    Parameters
    ----------
    paths : str, path or sequence of them
        A file, a folder, or several, whose rows are joined.
    n_features : int, default=None
        The width of X. Entries beyond it are left out, with a warning that counts them. None fits the largest index.
    zero_based : bool or "auto", default="auto"
        Whether indices start at 0; "auto" says so if any file holds an index 0. It warns if the rows fit
        `n_features` from either base.
    dtype : {np.float64, np.float32}, default=np.float64
        The type of the values of X.
    comm : mpi4py communicator or torch process group, default=None
        Each rank names the same files, and gets its own part of the rows at a common width.

    Returns
    -------
    X : scipy.sparse.csr_array of shape (n_samples, n_features)
        The rows.
    y : ndarray of shape (n_samples,)
        The labels, as float64.

    Raises
    ------
    ValueError
        On NaN, infinity, several labels or a broken pair. The message gives the file, the line and the token.

    Examples
    --------
    >>> import gramstep as gs
    >>> with open("rows.svm", "w") as file:
    ...     print("1 1:0.5 3:2", "-1 2:4", sep="\\n", file=file)
    >>> X, y = gs.read_libsvm("rows.svm")
    >>> X.toarray()
    array([[0.5, 0. , 2. ],
           [0. , 4. , 0. ]])
    >>> y
    array([ 1., -1.])
    """
    with ending_job_on_failure(ranks := as_communicator(comm)):
        with same_error_everywhere(ranks):
            if n_features is not None:
                check_count("n_features", n_features)
            if zero_based not in ("auto", True, False):
                raise InputError(f'zero_based={zero_based!r} must be True, False or "auto"')
            if np.dtype(dtype) not in (np.float32, np.float64):
                raise InputError(f"dtype={np.dtype(dtype)} must be float64 or float32")
        base = None if zero_based == "auto" else bool(zero_based)
        shared = {"n_features": str(n_features), "zero_based": str(zero_based if base is None else base)}
        refuse_differences(ranks.allgather(shared))
        unpack_once(sources := partition_files(paths, ranks), ranks)
        X = (dataset := read_sources(sources, Request(zero_based=base), ranks, n_features)).X
        with same_error_everywhere(ranks), np.errstate(over="ignore"):
            X.data = X.data.astype(dtype, copy=False)
            if X.dtype == np.float32 and np.isinf(X.data).any():
                raise InputError("a value is too large for float32; use dtype=np.float64")
    return X, dataset.y


def read_sources(sources: Sequence[Source], request: Request, comm: Communicator, width: int | None) -> Dataset:
    """This rank's rows. The index base is the model's, or is decided once for all files and ranks."""
    hash_bits, zero_based = request.hash_bits, known_base(request)
    if hash_bits:
        width = 1 << hash_bits
    grows = request.grows and not hash_bits and bool(request.model and request.model.zero_based is not None)
    threads = available_cores(comm)
    with same_error_everywhere(comm):
        parts = []
        for source in sources:
            if not request.labelled:
                _check_first_pairs(source, zero_based, None if hash_bits else width)
            parts.append(_parse(source, hash_bits or 0, request.labelled, threads))
            if zero_based is False and not grows and parts[-1].indices.min(initial=1) == 0:
                remedy = worded("give zero_based=True", "train with a pair 0:0 in the first row")
                raise InputError(
                    f"{source.name} holds an index 0, but indices were to start at 1; renumber them, or {remedy}"
                )
            source.release()
        labels, lengths, indices, values = _joined(parts)
    extents = comm.allgather((len(labels), int(indices.min(initial=1)), int(indices.max(initial=0))))
    rows, lowest, highest = zip(*extents, strict=True)
    if not sum(rows) and not request.may_be_empty:
        raise InputError("the data has no rows")
    if is_inferred := zero_based is None:
        zero_based = min(lowest) == 0
    schema = request.model or Schema(hash_bits=hash_bits, zero_based=zero_based)
    if grows and width and not zero_based and min(lowest) == 0:  # the earlier rows happened to lack it
        width, zero_based, schema = width + 1, True, replace(schema, zero_based=True)
    needed = max(highest) + zero_based
    width = max(needed, width or 0) if grows else width
    with same_error_everywhere(comm):
        if not zero_based:
            indices -= 1
        indptr = starts_of(lengths).astype(np.int32 if len(values) < 2**31 else np.int64)
        X = csr_array((values, indices, indptr), shape=(len(labels), max(needed, width or 1)))
        X.sum_duplicates()
        entries = X.nnz
        if width is not None and needed > width:
            X.resize(len(labels), width)
    ignored = sum(comm.allgather(entries - X.nnz))
    with same_error_everywhere(comm):
        if width:
            warn_of_count(ignored, f"ignored {{:,}} entry(ies) with an index beyond the {width:,} features".format)
        if width and is_inferred and not zero_based and needed < width:
            _warn_of_unknown_base(request)
    return Dataset(X, labels, schema)


def _check_first_pairs(source: Source, zero_based: bool | None, width: int | None) -> None:
    """In rows that need no label, label:weight looks like index:value."""
    if found := find_weighted_label(source, zero_based, width):
        position, is_sure = found
        if is_sure:
            raise _bad_token(source, position, _WEIGHTED_LABEL)
        doubt = "is out of order, and was read as a feature; if it is label:weight, remove the weight"
        warn(str(_bad_token(source, position, doubt)))


def known_base(request: Request) -> bool | None:
    """Whether indices start at 0. None if that is left to the rows."""
    stored = request.model.zero_based if request.model else None
    return True if request.hash_bits else request.zero_based if stored is None else stored


def find_base(pieces: Iterable[Source], request: Request, width: int | None) -> bool:
    """Whether indices start at 0, for rows that come in chunks. The search ends at the first piece that shows it."""
    for number, piece in enumerate(pieces):
        codes = np.frombuffer(piece.content, np.uint8)
        may_hold_zero = ((codes[:-2] <= ord(" ")) & (codes[1:-1] == ord("0")) & (codes[2:] == ord(":"))).any()
        if may_hold_zero or number == 0:
            indices = _parse(piece, 0, request.labelled, 1).indices
            if (has_zero := indices.min(initial=1) == 0) or indices.max(initial=0) == width:
                return bool(has_zero)
        if width and piece.content.find(b" %d:" % width) >= 0:
            width = None  # the last feature occurs, so there is nothing to warn of
    if width:
        _warn_of_unknown_base(request)
    return False


def _warn_of_unknown_base(request: Request) -> None:
    """Rows with neither an index 0 nor the last feature fit the width from either base."""
    reason = "the model does not record an index base" if request.model else "no index is 0 or n_features"
    remedy = worded("say which with zero_based=", "if they start at 0, add a pair 0:0 to the first row")
    warn(f"{reason}, so indices were taken to start at 1; {remedy}")


def _parse(source: Source, hash_bits: int, needs_labels: bool, threads: int) -> _Parsed:
    """Count, allocate once, then let the threads parse their chunks of lines into place."""
    content = source.content
    start, stop = (max(next_line(content, edge), source.text_start) for edge in source.share(len(content)))
    edges = [start, *(next_line(content, at) for at in range(start + _CHUNK_BYTES, stop, _CHUNK_BYTES)), stop]
    whole = np.frombuffer(memoryview(content).toreadonly(), np.uint8)
    chunks = [whole[low:high] for low, high in pairwise(edges)]

    def on_chunks(task: Any) -> list[Any]:
        runs = in_parallel(lambda a, b: [task(at) for at in range(a, b)], len(chunks), threads, stop - start)
        return [outcome for run in runs for outcome in run]

    rows, entries = map(starts_of, zip(*on_chunks(lambda at: kernels.count_sizes(chunks[at])), strict=True))
    arrays = _allocate(rows[-1], entries[-1])

    def parse_chunk(at: int) -> _Parsed:
        into = _window(arrays, rows[at], rows[at + 1], entries[at], entries[at + 1])
        status, position, row_count, entry_count = kernels.parse_rows(chunks[at], hash_bits, needs_labels, *into)
        if status != kernels.OK:
            remedy = worded("number the features anew", "--hash-bits folds indices of up to 64 bits into fewer")
            reason = _REASONS[status].format(remedy=remedy)
            if status == kernels.BAD_LABEL and _TWO_NUMBERS.fullmatch(_token(source, edges[at] + position)):
                reason = _WEIGHTED_LABEL
            raise _bad_token(source, edges[at] + position, reason)
        filled = _window(into, 0, row_count, 0, entry_count)
        _convert_deferred(filled.labels, source, edges[at])
        _convert_deferred(filled.values, source, edges[at])
        return filled

    parts = on_chunks(parse_chunk)
    is_full = sum(len(part.labels) + len(part.values) for part in parts) == rows[-1] + entries[-1]
    return arrays if is_full else _joined(parts)


def _allocate(rows: int, entries: int) -> _Parsed:
    indices, values = allocate((entries,), np.int32), allocate((entries,), np.float64)
    return _Parsed(np.empty(rows), np.empty(rows, np.int64), indices, values)


def _window(parsed: _Parsed, first_row: int, last_row: int, first_entry: int, last_entry: int) -> _Parsed:
    rows, entries = slice(first_row, last_row), slice(first_entry, last_entry)
    return _Parsed(parsed.labels[rows], parsed.lengths[rows], parsed.indices[entries], parsed.values[entries])


def _joined(parts: list[_Parsed]) -> _Parsed:
    if len(parts) == 1:
        return parts[0]
    whole = _allocate(sum(len(part.labels) for part in parts), sum(len(part.values) for part in parts))
    for into, *pieces in zip(whole, _allocate(0, 0), *parts, strict=True):
        np.concatenate(pieces, out=into)
    return whole


def _convert_deferred(numbers: Array, source: Source, chunk_start: int) -> None:
    """Convert the numbers that the kernel left to Python."""
    left = np.flatnonzero(np.isnan(numbers))
    for at, bits in zip(left.tolist(), numbers[left].view(np.uint64).tolist(), strict=True):
        position = chunk_start + bits - kernels.QUIET_NAN
        numbers[at] = number = float(_token(source, position))
        if math.isinf(number):
            raise _bad_token(source, position, "is too large to be a finite number")


def _token(source: Source, position: int) -> bytes:
    token = _TOKEN.match(source.content, position)
    return bytes(token[0]) if token else b""


def _bad_token(source: Source, position: int, reason: str) -> InputError:
    token = _token(source, position)[:QUOTED_CHARACTERS].decode(errors="replace")
    if re.fullmatch(r"\d+:", token):
        reason = "has no value; is the file cut short?"
    elif "|" in token:
        reason += f". {VOWPAL_ADVICE}"
    return InputError(f'{source.name}, line {source.line_at(position)}: "{repr(token)[1:-1]}" {reason}')
