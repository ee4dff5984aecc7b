"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

from gramstep.backends.cpu.kernel_cache import before_compiling, cache_folder, keep_on_disk

__all__ = ["OPTIONS", "before_compiling", "cache_folder", "inlined", "keep_on_disk", "kernel", "pinned", "routine"]

Function = TypeVar("Function", bound=Callable[..., Any])

# `fastmath=True` would delete the NaN checks. Without Numba's runtime a kernel cannot allocate, and in return
# passing an array costs no atomic reference count.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}


def kernel(function: Function) -> Function:
    """An entry point: called from Python, cached on disk, and run without the GIL."""
    return keep_on_disk(numba.njit(nogil=True, no_cfunc_wrapper=True, **OPTIONS)(function), function)


def pinned(compiled: Any, *constant: Any) -> Callable[..., Any]:
    """A kernel with its first arguments bound, whose others always have the same types.

    Choosing among a kernel's compiled forms takes longer than a small step of SGD, so it is done only once.
    """
    entry: list[Callable[..., Any]] = []

    def call(*arguments: Any) -> Any:
        if not entry:
            entry.append(compiled.compile(tuple(map(numba.typeof, (*constant, *arguments)))))
        return entry[0](*constant, *arguments)

    return call


def routine(function: Function) -> Function:
    """A function that only kernels call."""
    return register_jitable(**OPTIONS)(function)


def inlined(function: Function) -> Function:
    """A routine too small to be worth a call."""
    return register_jitable(forceinline=True, **OPTIONS)(function)
