"""An array that is mostly zeros as three tensors: its shape, and the flat positions and values of the rest."""

import math
from collections.abc import Mapping

import numpy as np

from gramstep.core.arrays import Array

_PARTS = ("shape", "indices", "values")
_LEAST_BYTES = 1 << 12  # a smaller array takes one block of a disk either way


def compressed(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """NAME becomes NAME.shape, NAME.indices and NAME.values, where those are smaller."""
    tensors = {}
    for name, array in arrays.items():
        array = np.asarray(array)
        index = np.min_scalar_type(array.size)
        if array.nbytes <= _LEAST_BYTES or not _is_mostly_zeros(array, index):
            tensors[name] = array
            continue
        indices = np.flatnonzero(array)
        parts = np.array(array.shape, np.int64), indices.astype(index), array.flat[indices]
        tensors |= {f"{name}.{key}": part for key, part in zip(_PARTS, parts, strict=True)}
    return tensors


def _is_mostly_zeros(array: Array, index: np.dtype) -> bool:
    return bool(np.count_nonzero(array) * (array.itemsize + max(index.itemsize, array.itemsize)) < array.nbytes)


def expanded(tensors: Mapping[str, Array]) -> dict[str, Array]:
    arrays = dict(tensors)
    for name in {name.rpartition(".")[0] for name in tensors} - {""}:
        shape, indices, values = (arrays.pop(f"{name}.{key}") for key in _PARTS)
        size = math.prod(shape.tolist())
        if indices.dtype.kind != "u" or indices.ndim != 1 or indices.shape != values.shape:
            raise ValueError(f"the indices of {name} do not go with its values")
        if (indices[1:] <= indices[:-1]).any() or (indices[-1:] >= size).any():
            raise ValueError(f"the indices of {name} do not ascend within its shape")
        try:
            arrays[name] = np.zeros(shape.tolist(), values.dtype)
        except MemoryError:
            raise ValueError(f"{name} has {size:,} entries, too many for this machine's memory") from None
        arrays[name].flat[indices] = values
    return arrays
