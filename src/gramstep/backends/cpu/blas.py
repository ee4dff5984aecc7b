"""The BLAS and LAPACK routines that we call without the GIL, and control of the BLAS's own threads."""

import ctypes
import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numba.extending import get_cython_function_address
from threadpoolctl import ThreadpoolController

from gramstep.core.arrays import Array


@functools.cache
def _syrk(itemsize: int) -> Any:
    address = get_cython_function_address("scipy.linalg.cython_blas", "dsyrk" if itemsize == 8 else "ssyrk")
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 10)(address)


def syrk(block: Array, out: Array, *, of_rows: bool, keep: float) -> None:
    """The lower triangle of out = keep * out + the products of the block's rows, or of its columns."""
    rows, columns = block.shape
    size, depth = (rows, columns) if of_rows else (columns, rows)
    real = ctypes.c_double if block.itemsize == 8 else ctypes.c_float
    n, k, lda, ldc = (ctypes.byref(ctypes.c_int(max(v, 0))) for v in (size, depth, columns or 1, out.shape[1]))
    alpha, beta = ctypes.byref(real(1.0)), ctypes.byref(real(keep))
    # Fortran sees the transposes, so its upper triangle is our lower one.
    _syrk(block.itemsize)(
        b"U", b"T" if of_rows else b"N", n, k, alpha, block.ctypes.data, lda, beta, out.ctypes.data, ldc
    )


@functools.cache
def lapack(name: str) -> int:
    """The routine's address, for a kernel to call."""
    return get_cython_function_address("scipy.linalg.cython_lapack", name)


@functools.cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that it is found)

    return ThreadpoolController().select(user_api="blas")


def libraries() -> list[str]:
    """Each BLAS that is loaded, with the processor whose kernels it chose."""
    return sorted(
        str([info.get(key) for key in ("prefix", "version", "architecture")]) for info in _controller().info()
    )


def _from_any_thread(change: Callable[[], Any]) -> Any:
    """From version 3.8, threadpoolctl ignores every thread but the first that set OpenBLAS's limit."""

    def release() -> None:
        for library in _controller().lib_controllers:
            getattr(library, "clear_controlling_thread", lambda force: None)(force=True)

    release()
    try:
        return change()
    finally:
        release()


_lock = threading.Lock()
_limits: list[Any] = []


@contextmanager
def serial_blas() -> Iterator[None]:
    """Idle BLAS threads spin on the cores that our pool needs. Safe for fits that overlap in threads."""
    with _lock:
        _limits.append(None if _limits else _from_any_thread(lambda: _controller().limit(limits=1)))
    try:
        yield
    finally:
        with _lock:
            if (limit := _limits.pop()) is not None:
                _from_any_thread(limit.restore_original_limits)
