"""Compiled kernels on disk: one checksummed file for each signature, in a folder for each kind of host.

Numba's own cache will not do. It misses edits to other files, it runs damaged machine code, and hosts that share its
index can overwrite each other's entries.
"""

import functools
import gc
import hashlib
import inspect
import logging
import os
import pickle
import re
import socket
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import caching, compiler, compiler_lock, registry, serialize, sigutils
from numba.core.runtime import rtsys

import gramstep

_NOTICE = "gramstep is compiling kernels for this machine; later runs will reuse them"
before_compiling: list[Callable[[], None]] = [functools.partial(logging.getLogger("gramstep").warning, _NOTICE)]
"""Each is called once, when a kernel first turns out not to be in the cache."""

_LOCK_SECONDS = 60  # longer than any kernel takes, so the holder is probably suspended: compile without the lock
_PACKAGE = Path(__file__).parents[2]
_IMPORT = re.compile(r"^ *(?:from|import) gramstep([\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE)
_locks: list[Any] = []  # at most one, which covers the kernels that a kernel calls; Numba's compiler lock guards it


@functools.cache
def cache_folder() -> Path | None:
    """A writable folder named after the processor and the compiler."""
    versions = sys.version, *(package.__version__ for package in (gramstep, numba, llvmlite, np))
    settings = [getattr(numba.config, name, None) for name in ("BOUNDSCHECK", "OPT", "USING_SVML")]
    name = _digest(registry.cpu_target.target_context.codegen().magic_tuple(), versions, settings)
    roots = [os.environ.get("GRAMSTEP_CACHE")]
    with suppress(RuntimeError):  # a container's user may have no home
        roots.append(platformdirs.user_cache_dir("gramstep"))
    for root in filter(None, roots):
        with suppress(OSError):
            (folder := Path(root, name)).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@functools.cache
def _source(path: Path) -> tuple[str, list[Path]]:
    """The digest of a file, and the files of ours that it imports. `ast` would slow every start."""
    text, stems = path.read_text("utf-8"), []
    for module, names in _IMPORT.findall(text):
        stem = _PACKAGE.joinpath(*module.split("."))
        stems += [stem / name for name in re.findall(r"\w+", names)] if stem.is_dir() else [stem]
        stems += [stem / "__init__"] * bool(module)  # the top one imports the whole package, if only for mypy
    return _digest(text), [file for stem in stems if (file := stem.with_suffix(".py")).is_file()]


def sources_of(files: Iterable[Path]) -> set[Path]:
    """These, and those of ours that they import at any remove: all that a kernel can inline or take a constant from."""
    found, waiting = set(), list(files)
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            waiting += _source(path)[1]
    return found


class _Cache(caching.NullCache):
    """On a miss, one process of a host compiles a kernel while the others that want it wait, and then load it."""

    def __init__(self, folder: Path, function: Any) -> None:
        # `rebind` can give a function a callee that its file does not import.
        callees = {value.__code__.co_filename for value in function.__globals__.values() if inspect.isfunction(value)}
        names = [function.__code__.co_filename, *(name for name in callees if name.startswith(str(_PACKAGE)))]
        # Read now: by the first call the files may have been upgraded under the running process.
        sources = sorted(_source(path)[0] for path in sources_of(map(Path, names)))
        cells = [serialize.dumps(cell.cell_contents) for cell in function.__closure__ or ()]
        self._key = _digest(folder.name, function.__module__, function.__code__.co_firstlineno, sources, cells)
        self._folder, self._name = folder, re.sub("[<>]", "", function.__qualname__)

    def _path(self, signature: Any) -> Path:
        arguments, result = sigutils.normalize_signature(signature)
        return self._folder / f"{self._name}-{_digest(self._key, *map(str, (*arguments, result)))}.nbc"

    def _load(self, path: Path, context: Any) -> Any:
        with suppress(OSError):
            checksum, _, payload = path.read_bytes().partition(b"\n")
            if checksum == _checksum(path, payload):
                rtsys.initialize(context)  # `context.refresh` would also load all that only compiling needs
                return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def load_overload(self, signature: Any, context: Any) -> Any:
        path = self._path(signature)
        if (found := self._load(path, context)) is None and not _locks:
            from filelock import FileLock  # slow to import, and a warm cache never needs it

            # A soft lock would warn, and could outlive a killed process.
            _locks.append(FileLock(self._folder / f"{self._name}-{socket.gethostname()}.lock", fallback_to_soft=False))
            with suppress(OSError):  # the wait ran out, or the file system has no locks
                _locks[0].acquire(_LOCK_SECONDS)
            found = self._load(path, context)
        while found is None and before_compiling:
            before_compiling.pop(0)()
        return found

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:
            warnings.warn(f"{self._name} holds an address in this process, so it cannot be cached", stacklevel=1)
            return
        path, payload = self._path(signature), serialize.dumps(compiled._reduce())
        with suppress(OSError):  # a full disk only costs another compilation, since a partial file fails its checksum
            path.unlink(missing_ok=True)
            path.write_bytes(_checksum(path, payload) + b"\n" + payload)


def _checksum(path: Path, payload: bytes) -> bytes:
    """It covers the name, so that a sound file in another's place fails too."""
    return hashlib.sha256(path.name.encode() + payload).hexdigest().encode()


@contextmanager
def _compiling() -> Iterator[None]:
    """Releases the cache's lock. The collector waits, or it would keep scanning the compiler's many objects."""
    with compiler_lock.global_compiler_lock:
        outermost, collects = not _locks, gc.isenabled()
        try:
            gc.disable()
            yield
        finally:
            if collects:
                gc.enable()
            if outermost and _locks:
                _locks.pop().release()


def keep_on_disk(compiled: Any, function: Callable[..., Any]) -> Any:
    """Give a Numba dispatcher or C function this cache."""
    if (folder := cache_folder()) is not None:
        compiled._cache, compiled.compile = _Cache(folder, function), _compiling()(compiled.compile)
    return compiled
