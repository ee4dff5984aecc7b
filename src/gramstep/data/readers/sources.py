"""Files as bytes: found, partitioned over the ranks, and decompressed."""

import codecs
import io
import lzma
import mmap
import os
import re
import sys
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import IO, Any, Self, TypeAlias

from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError, suggestion
from gramstep.core.protocols import Communicator
from gramstep.core.system import meet_neighbours
from gramstep.data import limits
from gramstep.data.readers import charsets
from gramstep.data.readers.charsets import UTF_8
from gramstep.data.readers.folders import Partition, files_under
from gramstep.data.readers.streams import ByteStream, unpacked

Bytes: TypeAlias = bytes | bytearray | mmap.mmap
Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_LINE_END = re.compile(rb"\r\n?|\n|\Z")
_BINARY = re.compile(rb"PAR1|ARROW1|\xff{4}|\x93NUMPY|PK\x03\x04")  # the formats that no encoding applies to
_WIDE_TEXT = re.compile(rb"\xff\xfe|\xfe\xff|.{0,3}\0", re.DOTALL)  # cannot be split at the byte 10
_DAMAGE = OSError, EOFError, ValueError, KeyError, tokenize.TokenError, lzma.LZMAError, zlib.error, zipfile.BadZipFile
_MAGIC_BYTES = 8
_READ_BYTES = 1 << 22  # of a stream at a time, so that one that is too large is refused before memory runs out


@dataclass
class Source:
    """A file, and the part of it that is this rank's, from `start` to `stop` as fractions of the whole."""

    path: str
    start: Fraction = Fraction(0)
    stop: Fraction = Fraction(1)
    number: int = 0
    """Its place among all the files."""
    readers: int = 1
    """The ranks whose shares of the memory its content may take."""
    format: Any = None
    """Set on a piece of a file, which is read as the whole file would be."""
    decided: dict[str, Any] = field(default_factory=dict)
    """What a reader has settled from rows that it saw. All pieces of a file share it."""
    partition: Partition = field(default_factory=dict)
    """The columns that are in the names of its folders."""
    encoding: str | None = None
    """As the user names it."""
    first_header: list[str] = field(default_factory=list)
    """The columns of the first table that was read, which positions refer to. All the files share it."""
    holds_end: bool = True
    """Whether `content` ends as the file does. That of a piece may not."""
    _memory: IO[bytes] | None = None

    @property
    def name(self) -> str:
        return "standard input" if self.path == "-" else self.path

    def share(self, count: int) -> tuple[int, int]:
        return int(count * self.start), int(count * self.stop)

    def narrowed(self, start: Fraction, stop: Fraction) -> Self:
        """A part of this part."""
        part, length = copy(self), self.stop - self.start
        part.start, part.stop = self.start + start * length, self.start + stop * length
        return part

    @property
    def is_pipe(self) -> bool:
        return self.path == "-" or not os.path.isfile(self.path)

    @contextmanager
    def opened(self) -> Iterator[ByteStream]:
        """The bytes of `content` as a stream."""
        with ExitStack() as stack, self.refusing_damage():
            file = sys.stdin.buffer if self.path == "-" else stack.enter_context(open(self.path, "rb"))
            stream = unpacked(stored := ByteStream(file.read), stack)
            if not is_binary(stream) and (encoding := self._encoding_at_start(stream)):
                self.decided["encoding"] = UTF_8
                stream = stream if encoding == UTF_8 else charsets.recoded(stream, self.name, encoding)
            stream.plain_file = file if stream is stored and _size(self.path) else None
            yield stream

    def _encoding_at_start(self, stream: ByteStream) -> str | None:
        """None if the bytes can be split into lines as they are. Then it is picked only if `text` needs it."""
        if self.encoding:
            return charsets.named(self.encoding)
        is_wide = _WIDE_TEXT.match(stream.peek(_MAGIC_BYTES))
        return charsets.picked(stream.peek(charsets.SAMPLE_BYTES), self.name, charsets.WIDE) if is_wide else None

    @cached_property
    def content(self) -> Bytes:
        """Unpacked, and any text with ASCII as ASCII. A plain file is mapped, so only what is used is read."""
        with self.opened() as stream:
            file = stream.plain_file
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file else self._read_all(stream)
            if content[:4] == b"PK\x03\x04":
                self._check_archive(content)
            return content

    def text(self, start: int, stop: int) -> bytes | memoryview:
        """These whole lines of `content` as UTF-8, copied only if they are not that."""
        text = memoryview(self.content)[start:stop]
        if (first := charsets.first_beyond_ascii(text)) is None:
            return text
        if "encoding" not in self.decided:
            sample = bytes(memoryview(self.content)[start + first :][: charsets.SAMPLE_BYTES])
            self.decided["encoding"] = UTF_8 if self.encoding else charsets.picked(sample, self.name, charsets.NARROW)
        try:
            return charsets.as_utf8(text, encoding := self.decided["encoding"])
        except UnicodeDecodeError as error:
            if "replaces bytes" not in self.decided:
                place = f"{self.name}, line {self.line_at(start + error.start)}"
                if self.encoding:
                    raise charsets.undecodable(place, error, encoding) from None
                charsets.warn_of_replacing(place, error, encoding)
                self.decided["replaces bytes"] = True
            return str(text, encoding, "replace").encode()

    def unpack_into(self, memory: IO[bytes], readers: int) -> None:
        """Keep `content` in this file, which so many ranks will map, unless it is that of a plain file."""
        self._memory, self.readers = memory, readers
        try:
            self.content  # noqa: B018
        finally:
            self._memory = None

    @contextmanager
    def refusing_damage(self, *others: type[Exception]) -> Iterator[None]:
        """What libraries raise on a damaged file, and these `others`, become an error that names the file."""
        try:
            yield
        except InputError:
            raise
        except _DAMAGE + others as error:
            cause = getattr(error, "strerror", None) or f"{error}; is the file damaged or cut short?"
            raise InputError(f"cannot read {self.name}: {cause}") from None

    def release(self) -> None:
        """Free the bytes, unless they came from a pipe and cannot be read again."""
        if _size(self.path):
            self.__dict__.pop("content", None)

    @property
    def text_start(self) -> int:
        return len(codecs.BOM_UTF8) if self.content[:3] == codecs.BOM_UTF8 else 0

    def line_at(self, position: int) -> int:
        return 1 + sum(1 for _ in re.compile(rb"\r\n?|\n").finditer(self.content, 0, position))

    def _check_archive(self, content: Bytes) -> None:
        with zipfile.ZipFile(as_file(content)) as archive:
            self.check_size(sum(member.file_size for member in archive.infolist()))
            if not all(name.endswith(".npy") for name in archive.namelist()):
                raise InputError(f"{self.name} is a spreadsheet or a zip archive; save it as CSV, or unpack it")

    def _read_all(self, stream: Any) -> Bytes:
        content, size, memory = bytearray(), 0, self._memory
        if memory:
            memory.truncate(memory.seek(0))
        while piece := stream.read(_READ_BYTES):
            self.check_size(size := size + len(piece))
            (memory.write if memory else content.extend)(piece)
        if not (memory and size):
            return content
        memory.flush()
        return mmap.mmap(memory.fileno(), 0, access=mmap.ACCESS_READ)

    @cached_property
    def _most_unpacked(self) -> float:
        return self.readers * limits.unpacked_bytes()

    def check_size(self, size: int) -> None:
        if size > (most := self._most_unpacked):
            raise InputError(
                f"{self.name} unpacks to over {most / 2**30:.1f} GiB, half of the free memory of its readers; "
                "store it uncompressed or in several files, and use more nodes"
            )


def is_binary(stream: ByteStream) -> bool:
    return bool(_BINARY.match(stream.peek(_MAGIC_BYTES)))


def as_file(content: Bytes) -> Any:
    if isinstance(content, mmap.mmap):
        content.seek(0)
        return content
    return io.BytesIO(content)


def next_line(content: Bytes, position: int) -> int:
    """The start of the first line after `position`. The start of the file stays where it is."""
    end = _LINE_END.search(content, position) if position else None
    return end.end() if end else 0


def partition_files(paths: Paths, comm: Communicator) -> list[Source]:
    """Collective. This rank's share of the files."""
    return share_of(*find_sources(paths, comm, None), comm)


def find_sources(paths: Paths, comm: Communicator, encoding: str | None) -> tuple[list[Source], list[int]]:
    """Collective. All the files, and their sizes, which are 0 for pipes."""
    with same_error_everywhere(comm):
        files, partitions = zip(*_files([paths] if isinstance(paths, str | os.PathLike) else paths), strict=True)
        sizes = [_size(file) for file in files]
    meet_neighbours(comm)
    views = comm.allgather([(os.path.basename(file), size) for file, size in zip(files, sizes, strict=True)])
    for rank, view in enumerate(views):
        if view != views[0]:
            raise InputError(f"rank {rank}: its files differ in name or size from rank 0's; give every rank the same")
    shared: Any = {"encoding": encoding, "first_header": []}
    return [Source(file, number=at, partition=partitions[at], **shared) for at, file in enumerate(files)], sizes


def share_of(sources: Sequence[Source], sizes: Sequence[int], comm: Communicator) -> list[Source]:
    """An equal share of the sources laid end to end, so that rank order is file order. Rank 0 gets those of size 0."""
    low, high = (Fraction(sum(sizes) * rank, comm.size) for rank in (comm.rank, comm.rank + 1))
    own, before = [], 0
    for source, size in zip(sources, sizes, strict=True):
        if size == 0 and comm.rank == 0:
            own.append(source)
        elif size and low < before + size and before < high:
            start, stop = (low - before) / size, (high - before) / size
            own.append(source.narrowed(max(start, Fraction(0)), min(stop, Fraction(1))))
        before += size
    return own


def _files(paths: Iterable[str | os.PathLike[str]]) -> list[tuple[str, Partition]]:
    files = []
    for path in (os.fspath(path) for path in paths):
        if os.path.isdir(path):
            files += files_under(path)
        elif path == "-" or os.path.exists(path):
            files.append((path, {}))
        else:
            folder = os.path.dirname(path) or "."
            neighbours = os.listdir(folder) if os.path.isdir(folder) else []
            raise InputError(f"{path}: no such file.{suggestion(os.path.basename(path), neighbours)}")
    if not files:
        raise InputError("no files were given")
    return files


def _size(path: str) -> int:
    return os.path.getsize(path) if path != "-" and os.path.isfile(path) else 0
