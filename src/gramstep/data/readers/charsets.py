"""Bytes to text. charset-normalizer picks the encoding, unless the user names it."""

import codecs
import math
import re
from functools import partial

import numpy as np

from gramstep.core.errors import InputError, option, warn
from gramstep.data.readers.streams import Stream

UTF_8 = "utf-8"

# The library also judges whether so many characters look like prose, which tables do not: at its defaults it takes
# some valid UTF-8 for UTF-16. A few tell the byte order. Between narrow encodings, validity alone should decide.
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"], 12
_NARROW = ["utf_8", "cp1252"], 1
_WIDE_START = re.compile(rb"\xff\xfe|\xfe\xff|[\t-~]\0|\0[\0\t-~]")  # which cannot be split into rows as it is
_WIDE_SAMPLE_BYTES = 64
_BLOCK_BYTES = 1 << 20  # stays in the cache


def _is_utf8(encoding: str) -> bool:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(f"{option('encoding', encoding)} is not known; try utf-8, utf-16, cp1252 or cp1250") from None
    return codecs.lookup(encoding).name in (UTF_8, "utf-8-sig")


def recoded(stream: Stream, name: str, encoding: str | None) -> Stream:
    """As UTF-8 if it is in a named or a wide encoding. Otherwise the stream itself, to be decoded where it is read."""
    if not encoding and _WIDE_START.match(sample := stream.peek(_WIDE_SAMPLE_BYTES)):
        encoding = _picked(sample, name, *_WIDE)
    if not encoding or _is_utf8(encoding):
        return stream
    texts = codecs.iterdecode(iter(partial(stream.read, _BLOCK_BYTES), b""), encoding)
    return Stream(lambda _: next(texts, "").encode())


def narrow_encoding(lines: bytes, name: str) -> str:
    return _picked(b"\n" + lines, name, *_NARROW)


def first_beyond_ascii(text: memoryview) -> int | None:
    codes = np.frombuffer(text, np.uint8)
    for start in range(0, len(codes), _BLOCK_BYTES):
        if (block := codes[start : start + _BLOCK_BYTES]).max() > 127:
            return start + int(np.argmax(block > 127))
    return None


def as_utf8(text: memoryview, encoding: str) -> bytes | memoryview:
    """Not a copy if it is that already. Raises UnicodeDecodeError."""
    import pyarrow as pa

    if encoding == UTF_8:
        try:
            ends = pa.py_buffer(np.array([0, len(text)], np.int64))
            pa.Array.from_buffers(pa.large_string(), 1, [None, ends, pa.py_buffer(text)]).validate(full=True)
        except pa.ArrowInvalid:
            pass  # Python says where
        else:
            return text
    return str(text, encoding).encode()


def undecodable(place: str, error: UnicodeDecodeError, encoding: str) -> InputError:
    return InputError(
        f"{place}: the byte 0x{error.object[error.start]:02x} is not {encoding} text; "
        f"correct it, or name the file's encoding with {option('encoding')}"
    )


def _picked(sample: bytes, name: str, candidates: list[str], judged: int) -> str:
    from charset_normalizer import from_bytes

    matches = from_bytes(sample, 1, judged, math.inf, cp_isolation=candidates, preemptive_behaviour=False)
    if not (match := matches.best()):
        raise InputError(
            f"{name} is not text in UTF-8, UTF-16, UTF-32 or Windows-1252; name its encoding with {option('encoding')}"
        )
    if (encoding := codecs.lookup(match.encoding).name) != UTF_8:
        warn(f"{name} is not UTF-8, so it was read as {encoding}; {option('encoding')} names another")
    return encoding
