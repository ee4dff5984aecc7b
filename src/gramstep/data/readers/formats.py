"""The formats: what reads each, and how each is told from its content. A new reader is entered here.

The reader of a TABLE takes `(source, request)` and returns a `Table`, whose columns are then given roles and encoded.
Any other takes `(sources, request, comm, width)` and returns the finished `Dataset`.
The splitter of a binary format takes `(source, request, rows)` and yields at most so many rows at a time: as a `Table`
if it is a TABLE, or else as their count and the content of a file that holds just them.
"""

import zipfile
from pkgutil import resolve_name
from typing import Any, NamedTuple

from gramstep.data.readers.charsets import unreadable
from gramstep.data.readers.sources import Source, as_file
from gramstep.data.readers.text_formats import FILLED_LINE, HEAD_BYTES, is_libsvm
from gramstep.data.request import Request


class Format(NamedTuple):
    """Files of one `kind` can be read together. `reader` is imported on use, since Arrow and Numba are slow to load."""

    kind: str
    reader: str
    splitter: str | None = None

    def read(self, *arguments: Any) -> Any:
        return resolve_name(f"{__package__}.{self.reader}")(*arguments)

    def split(self, *arguments: Any) -> Any:
        return resolve_name(f"{__package__}.{self.splitter}")(*arguments)


TABLE = "a table"
CSV = Format(TABLE, "delimited:read_delimited")
PARQUET = Format(TABLE, "columnar:read_parquet", "columnar:parquet_pieces")
ARROW = Format(TABLE, "columnar:read_arrow", "columnar:arrow_pieces")
NPY = Format(TABLE, "binary:read_npy", "array_pieces:npy_pieces")
NPZ = Format(TABLE, "binary:read_npz", "array_pieces:npz_pieces")
SPARSE_NPZ = Format("a sparse matrix", "binary:read_sparse_npz", "array_pieces:sparse_npz_pieces")
LIBSVM = Format("LIBSVM text", "libsvm:read_sources")

_MAGIC = {b"PAR1": PARQUET, b"ARROW1\0\0": ARROW, b"\xff\xff\xff\xff": ARROW, b"\x93NUMPY": NPY, b"PK\x03\x04": NPZ}


def detect_format(source: Source, request: Request) -> Format | None:
    """None for an empty file, which goes with any."""
    if source.format:
        return source.format
    head = bytes(source.content[source.text_start : HEAD_BYTES])
    for magic, found in _MAGIC.items():
        if head.startswith(magic):
            return SPARSE_NPZ if found is NPZ and _holds_sparse_matrix(source) else found
    if b"\0" in head or head.lstrip().startswith((b"{", b"[{", b"<?xml", b"<!")):
        raise unreadable(source.name)
    if not FILLED_LINE.search(source.content, source.text_start):
        return None
    if len(request.features) == 1 and source.content.find(b":") < 0:
        return CSV  # a lone column of numbers, not LIBSVM rows that are all empty
    return LIBSVM if is_libsvm(source, request) else CSV


def _holds_sparse_matrix(source: Source) -> bool:
    with source.refusing_damage(), zipfile.ZipFile(as_file(source.content)) as archive:
        return {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist())
