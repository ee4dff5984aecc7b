"""NumPy files, a bounded piece at a time. Each piece maps the file anew, so that earlier pages leave the memory."""

import io
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.data.readers.binary import read_npy, read_npz
from gramstep.data.readers.pieces import excerpt_of, most_bytes
from gramstep.data.readers.sources import Source
from gramstep.data.request import Request
from gramstep.data.table import Table


def npy_pieces(source: Source, request: Request, rows: int) -> Iterator[Table]:
    count = max((*_mapped(source.path).shape, 1)[0], 1)
    for low, high in _runs(count, rows, len(source.content)):
        yield read_npy(source.narrowed(Fraction(low, count), Fraction(high, count)), request)


def npz_pieces(source: Source, request: Request, rows: int) -> Iterator[Table]:
    with _members(source) as (members, size):
        counts = {member().shape[:1] for member in members.values()}
        if len(counts) != 1 or counts == {()}:
            yield read_npz(source, request)  # which says what is wrong
            return
        for low, high in _runs(counts.pop()[0], rows, size):
            content = _archive({name: member()[low:high] for name, member in members.items()})
            yield replace(read_npz(excerpt_of(source, content), request), place=partial(_place, source.name, low))


def sparse_npz_pieces(source: Source, request: Request, rows: int) -> Iterator[tuple[int, bytes]]:
    """Only CSR keeps a row's entries together. A matrix in another format is one piece."""
    with _members(source) as (members, size):
        shape, layout = members["shape"]().tolist(), members["format"]().item()
        if layout not in (b"csr", "csr") or len(shape) != 2 or members["indptr"]().shape != (shape[0] + 1,):
            yield rows, bytes(source.content)
            return
        for low, high in _runs(shape[0], rows, size):
            starts = members["indptr"]()[low : high + 1]
            arrays: dict[str, Any] = {name: members[name]()[starts[0] : starts[-1]] for name in ("data", "indices")}
            arrays |= {"indptr": starts - starts[0], "shape": (high - low, shape[1]), "format": layout}
            if "y" in members:
                arrays["y"] = members["y"]().reshape(shape[0])[low:high]
            yield high - low, _archive(arrays)


def _runs(count: int, rows: int, size: int) -> Iterator[tuple[int, int]]:
    """Of so many rows, which take `size` bytes. There is at least one."""
    rows = max(min(rows, most_bytes(rows) * count // max(size, 1)), 1)
    return ((low, min(low + rows, count)) for low in range(0, max(count, 1), rows))


@contextmanager
def _members(source: Source) -> Iterator[tuple[dict[str, Callable[[], Array]], int]]:
    """What maps each array, which is unpacked to a temporary file, and the bytes of all."""
    with TemporaryDirectory(prefix="gramstep-") as folder, zipfile.ZipFile(source.path) as archive:
        paths = {name: Path(folder, str(at)) for at, name in enumerate(archive.namelist())}
        for name, path in paths.items():
            with archive.open(name) as member, open(path, "wb") as file:
                shutil.copyfileobj(member, file)
        members = {name.removesuffix(".npy"): partial(_mapped, path) for name, path in paths.items()}
        yield dict(members), sum(path.stat().st_size for path in paths.values())


def _mapped(path: str | Path) -> Array:
    return np.load(path, mmap_mode="r", allow_pickle=False)


def _archive(arrays: dict[str, Array]) -> bytes:
    """As `np.savez` writes it, which cannot take an array called "file"."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return content.getvalue()


def _place(name: str, first: int, row: int) -> str:
    return f"{name}, row {first + row + 1}"
