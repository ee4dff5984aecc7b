"""Arrays in a backend's own memory. On the CPU they are NumPy's; on a GPU they answer to the same code."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.protocols import Buffer

_MULTIPLIERS = np.array([0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35], np.uint32).view(np.int32)  # Knuth's, and MurmurHash3's


class OffHost(ABC):
    """A buffer that NumPy cannot read, but whose operators and functions it dispatches."""

    tensor: Any
    """What a transport sums."""

    @abstractmethod
    def to_host(self) -> Array: ...

    @abstractmethod
    def astype(self, dtype: Any) -> Buffer: ...

    @abstractmethod
    def factor(self) -> bool:
        """Replace this lower triangle by its Cholesky factor, and say whether it has one."""

    @abstractmethod
    def triangular_inverse(self) -> Buffer:
        """Of these lower triangles."""


def on_host(value: Any) -> Any:
    return value.to_host() if isinstance(value, OffHost) else value


def contiguous(values: Buffer) -> Buffer:
    return np.ascontiguousarray(values, like=values)


def add_to_diagonals(matrices: Buffer, values: Buffer | float) -> None:
    at = np.arange(matrices.shape[-1], like=matrices)
    matrices[..., at, at] += values


def uniforms(numbers: Buffer, seed: int = 0) -> Buffer:
    """A float32 in [0, 1) for each row number. It is a hash, so every backend draws the same rows."""
    words = numbers.astype(np.int32)
    words += seed % (1 << 31)
    for multiplier in _MULTIPLIERS[:-1]:
        words *= multiplier
        words ^= words >> 15
    words *= _MULTIPLIERS[-1]
    words >>= 8  # what is left fits a float32
    draws = words.astype(np.float32)
    draws *= 2.0**-24
    draws += 0.5
    return draws
