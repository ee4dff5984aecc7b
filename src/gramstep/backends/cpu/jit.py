"""How kernels are compiled, and where they are kept on disk."""

import functools
import hashlib
import os
import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, ClassVar, TypeVar

import numba
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# `fastmath=True` would delete the NaN checks. Without Numba's runtime a kernel cannot allocate, and in return
# passing an array costs no atomic reference count.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}

before_compiling: list[Callable[[], None]] = []
"""Each is called once, when a kernel first turns out not to be in the cache."""

_PACKAGE = Path(__file__).parents[2]


@functools.cache
def cache_folder() -> Path | None:
    """A writable folder named after the kernel sources: Numba's own key misses edits to a callee's file."""
    digest = hashlib.sha256(f"{numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    for source in [*sorted(Path(__file__).parent.glob("*.py")), _PACKAGE / "objective" / "losses.py"]:
        digest.update(source.read_bytes())
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for root in filter(None, (os.environ.get("GRAMSTEP_CACHE"), os.path.join(home, "gramstep"))):
        folder = Path(root, digest.hexdigest()[:16])
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError:
            continue
        return folder
    return None


class _HostCache(FunctionCache):
    """On a miss, one process of a host compiles while the others wait, and then they load its work."""

    _held: ClassVar[list[IO[bytes] | None]] = []  # kernels compile their callees; Numba's own lock guards this

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (found := super().load_overload(signature, context)) is None:
            self._held.append(None if self._held else _host_lock())
            if (found := super().load_overload(signature, context)) is None:
                for announce in before_compiling:
                    announce()
                before_compiling.clear()
            else:
                self._release()
        return found

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk only costs another compilation
            super().save_overload(signature, compiled)
        self._release()

    def _release(self) -> None:
        if lock := self._held.pop():
            lock.close()


def _host_lock() -> IO[bytes] | None:
    with suppress(ImportError, OSError):  # some network file systems have no locks
        import fcntl

        lock = open(f"{cache_folder()}/{socket.gethostname()}.lock", "ab")  # noqa: SIM115
        fcntl.flock(lock, fcntl.LOCK_EX)
        return lock
    return None


def keep_on_disk(compiled: Any, function: Callable[..., Any]) -> Any:
    if (folder := cache_folder()) is not None:
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            compiled._cache = _HostCache(function)
        finally:
            numba.config.CACHE_DIR = theirs
    return compiled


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
