"""Bytes as they arrive, and the libraries that unpack them."""

import bz2
import gzip
import io
import lzma
import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import IO, Any

_MAGIC_BYTES = 16


class ByteStream(io.RawIOBase):
    """Bytes that can be looked at before they are read. `more` gives about as many as it is asked for."""

    plain_file: IO[bytes] | None = None
    """A file that holds just these bytes, and can be mapped."""

    def __init__(self, more: Callable[[int], bytes]) -> None:
        self._more, self._ahead = more, b""

    def peek(self, count: int) -> bytes:
        while len(self._ahead) < count and (more := self._more(count - len(self._ahead))):
            self._ahead += more
        return self._ahead[:count]

    def read(self, count: int = -1) -> bytes:
        taken = self.peek(count)
        self._ahead = self._ahead[count:]
        return taken

    def unread(self, taken: bytes) -> None:
        self._ahead = taken + self._ahead

    def readable(self) -> bool:
        return True


def _open_zstd(stream: ByteStream) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(stream, "zstd")


_OPENERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY|\x17rE)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _open_zstd,  # a frame, or a skippable one as pzstd writes first
}


def unpacked(stream: ByteStream, stack: ExitStack) -> ByteStream:
    """The stream itself if it is not compressed."""
    for magic, unpack in _OPENERS.items():
        if re.match(magic, stream.peek(_MAGIC_BYTES)):
            return ByteStream(stack.enter_context(unpack(stream)).read)
    return stream
