"""Collections as partitions of rows: cut to match those of X, and joined into what `fit` takes.

A partition is a list of blocks, from left to right. A block is data, or a future or a `Delayed` of it.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import dask
import numpy as np
import scipy.sparse as sp

from gramstep.core.arrays import starts_of
from gramstep.core.errors import InputError
from gramstep.core.system import allocate
from gramstep.data.encoding.arrays import as_readable
from gramstep.estimators.dask import is_collection

Partition = list[Any]
Piece = tuple[Partition, int, int]
"""A partition, and the start and stop of the rows that are taken from it."""

BY_ROW = ("y", "sample_weight", "offset", "groups", "clusters")


def is_frame(collection: Any) -> bool:
    return hasattr(collection, "divisions")


def check_shapes(arguments: dict[str, Any]) -> None:
    for name, value in arguments.items():
        if is_collection(value) and value.ndim not in ((2,) if name == "X" else (0, 1, 2)):
            raise InputError(
                f"{name} has {value.ndim} dimension(s); give it rows and columns, as by reshape(-1, 1) or to_frame()"
            )


def has_rows(value: Any) -> bool:
    """Anything else, such as None or one number for all the rows, goes to every partition as it is."""
    return bool(getattr(value, "ndim", hasattr(value, "__len__") and not isinstance(value, str)))


def in_memory(value: Any) -> Any:
    """In a form that `sliced` takes. Pandas' own types are kept, since NumPy has no missing integers or labels."""
    return value if hasattr(value, "iloc") else np.asarray(as_readable(value))


def delayed_partitions(collection: Any) -> list[Partition]:
    if is_frame(collection):  # optimised apart, two columns of one frame may be partitioned or shuffled differently
        return [[part] for part in collection.to_delayed(optimize_graph=False)]
    blocks = collection.to_delayed()
    return blocks.reshape(len(blocks), -1).tolist()


def future_partitions(futures: Sequence[Any]) -> list[Partition]:
    """Of a persisted collection, whose keys are its name and a block's position."""
    ordered = sorted(futures, key=lambda future: future.key[1:])
    return [list(blocks) for _, blocks in groupby(ordered, lambda future: future.key[1])]


def computed(arguments: dict[str, Any]) -> dict[str, Any]:
    """With the collections in this process's memory."""
    lazy = {name: value for name, value in arguments.items() if is_collection(value)}
    (frames,) = dask.compute({name: value for name, value in lazy.items() if is_frame(value) or not value.ndim})
    (arrays,) = dask.compute({name: delayed_partitions(value) for name, value in lazy.items() if name not in frames})
    return arguments | frames | {name: joined(partitions) for name, partitions in arrays.items()}


def lengths_of(blocks: Sequence[Any]) -> list[int]:
    return [block.shape[0] for block in blocks]


def spans_of(lengths: Sequence[int]) -> list[range]:
    return list(map(range, (starts := starts_of(lengths).tolist())[:-1], starts[1:]))


def cut(name: str, partitions: list[Partition], lengths: Sequence[int], spans: list[range]) -> list[list[Piece]]:
    """For each of X's `spans` of rows, the pieces of another argument that hold them; at least one."""
    starts = starts_of(lengths)
    if starts[-1] != spans[-1].stop:
        raise InputError(f"X has {spans[-1].stop} rows and {name} has {starts[-1]}: inconsistent numbers of samples")

    def pieces(span: range) -> list[Piece]:
        first = min(int(np.searchsorted(starts, span.start, "right")), len(lengths)) - 1
        return [
            (partitions[at], max(span.start - int(starts[at]), 0), span.stop - int(starts[at]))
            for at in range(first, max(first + 1, int(np.searchsorted(starts, span.stop))))
        ]

    return list(map(pieces, spans))


def sliced(values: Any, start: int, stop: int) -> Any:
    return getattr(values, "iloc", values)[start:stop]


def joined_pieces(pieces: Sequence[Piece]) -> Any:
    return joined([[sliced(block, start, stop) for block in blocks] for blocks, start, stop in pieces])


def joined(partitions: Sequence[Partition]) -> Any:
    """One frame, array or sparse matrix. Empty partitions have no say in its type."""
    filled = [blocks for blocks in partitions if blocks[0].shape[0]] or partitions[:1]
    if len(filled) == len(filled[0]) == 1:
        return _readable(filled[0][0])
    if hasattr(filled[0][0], "iloc"):
        from dask.dataframe.dispatch import concat  # pandas' own would turn unlike categories into plain numbers

        return concat([frame for (frame,) in filled], ignore_order=True, ignore_index=True)
    grid = [list(map(_readable, blocks)) for blocks in filled]
    if len({sum(sum(block.shape[1:]) for block in blocks) for blocks in grid}) > 1:
        raise InputError("the chunks of a Dask array differ in their number of columns; give all the same")
    if any(sp.issparse(block) for blocks in grid for block in blocks):
        return sp.block_array([[sp.hstack(list(map(sp.csr_array, blocks)), "csr")] for blocks in grid], format="csr")
    rows = [blocks[0] if len(blocks) == 1 else np.hstack(blocks) for blocks in grid]
    shape, dtype = (sum(map(len, rows)), *rows[0].shape[1:]), np.result_type(*{part.dtype for part in rows})
    return np.concatenate(rows, out=None if dtype.hasobject else allocate(shape, dtype))


def _readable(block: Any) -> Any:
    """The arrays of pydata/sparse, which Dask's manual recommends, become SciPy's."""
    return block.to_scipy_sparse() if hasattr(block, "to_scipy_sparse") else as_readable(block)
