"""Bytes to text. charset-normalizer picks the encoding, unless the user names it."""

import codecs
import math
import re
from collections.abc import Iterator

import numpy as np

from gramstep.core.errors import InputError, option, warn, worded
from gramstep.data.readers.streams import ByteStream

UTF_8 = "utf-8"
SAMPLE_BYTES = 1 << 16  # that an encoding is picked from

NARROW = ["utf_8", "cp1252"]  # in which ASCII is itself
WIDE = [f"utf_{bits}{order}" for bits in (16, 32) for order in ("", "_le", "_be")]

_WHOLE_CHARACTERS = re.compile(rb"(?:....)*...[\0-9]|", re.DOTALL)  # in all of these encodings
_SHORT_BYTES = 1 << 10  # such as a line, for which a call of NumPy or Arrow costs more than it saves
_BLOCK_BYTES = 1 << 20  # stays in the cache


def picked(sample: bytes, name: str, among: list[str]) -> str:
    """The encoding of a file. A warning names it, unless it is UTF-8."""
    from charset_normalizer import from_bytes

    if len(sample) == SAMPLE_BYTES:
        sample = _WHOLE_CHARACTERS.match(sample)[0]  # type: ignore[index]
    # The library judges by what reads well as prose. A table need not, so that must neither bar it nor outvote UTF-8.
    matches = from_bytes(sample, 1, threshold=math.inf, cp_isolation=among, preemptive_behaviour=False)
    if "utf_8" in (found := [match.encoding for match in matches]):
        return UTF_8
    if among is WIDE and not found:
        raise unreadable(name)
    encoding = codecs.lookup(found[0] if among is WIDE else "cp1252").name
    warn(f"{name} is not UTF-8, so it was read as {encoding}" + worded("", "; --encoding names another"))
    return encoding


def named(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(f"{option('encoding', encoding)} is not known; try utf-8, utf-16, cp1252 or cp1250") from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


def recoded(stream: ByteStream, name: str, encoding: str) -> ByteStream:
    """As UTF-8."""

    def blocks() -> Iterator[bytes]:
        line = 1
        try:
            for text in codecs.iterdecode(iter(lambda: stream.read(_BLOCK_BYTES), b""), encoding):
                yield (block := text.encode())
                line += block.count(b"\n")
        except UnicodeDecodeError as error:
            line += error.object[: error.start].decode(encoding, "replace").count("\n")
            raise undecodable(f"{name}, line {line}", error, encoding) from None

    recoding = blocks()
    return ByteStream(lambda _: next(recoding, b""))


def first_beyond_ascii(text: memoryview) -> int | None:
    """The position of the first such byte, or one shortly before it."""
    if len(text) < _SHORT_BYTES:
        return None if bytes(text).isascii() else 0
    codes = np.frombuffer(text, np.uint8)
    for start in range(0, len(codes), _BLOCK_BYTES):
        if (block := codes[start : start + _BLOCK_BYTES]).max() > 127:
            return start + int(np.argmax(block > 127))
    return None


def as_utf8(text: memoryview, encoding: str) -> bytes | memoryview:
    """Not a copy if it is long, and that already. Raises UnicodeDecodeError."""
    if encoding == UTF_8 and len(text) >= _SHORT_BYTES:
        import pyarrow as pa

        try:
            ends = pa.py_buffer(np.array([0, len(text)], np.int64))
            pa.Array.from_buffers(pa.large_string(), 1, [None, ends, pa.py_buffer(text)]).validate(full=True)
        except pa.ArrowInvalid:
            pass  # Python says where
        else:
            return text
    return str(text, encoding).encode()


def unreadable(name: str) -> InputError:
    return InputError(
        f"{name} is not LIBSVM text, CSV, Parquet, Arrow, .npy or .npz, or its text is not in UTF-8, UTF-16, UTF-32 "
        f"or Windows-1252; save it as one of these{_or_name_it()}"
    )


def undecodable(place: str, error: UnicodeDecodeError, encoding: str) -> InputError:
    byte = error.object[error.start]
    return InputError(f"{place}: the byte 0x{byte:02x} is not {encoding} text; correct it{_or_name_it()}")


def warn_of_replacing(place: str, error: UnicodeDecodeError, encoding: str) -> None:
    warn(
        f"{place}: the byte 0x{error.object[error.start]:02x} is not {encoding} text, and all such were read as "
        f"U+FFFD; if its column is in use, correct it{_or_name_it()}"
    )


def _or_name_it() -> str:
    return worded("", ", or name the file's encoding with --encoding")
