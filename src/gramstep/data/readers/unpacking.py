"""A compressed file cannot be entered in the middle, so one rank of each host unpacks it, and the others map that."""

import mmap
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from gramstep.core.collective import same_error_everywhere
from gramstep.core.protocols import Communicator
from gramstep.core.system import meet_neighbours
from gramstep.data.readers.sources import Source


def unpack_once(sources: Sequence[Source], comm: Communicator) -> None:
    """Collective. A rank that cannot open the other's memory, as from another container, later unpacks for itself."""
    if comm.size == 1:
        return
    # At most two: a rank's share is a run of the files, so it has the first with earlier ranks and the last with later.
    sources = [source for source in sources if source.stop - source.start < 1]
    neighbours = meet_neighbours(comm, (comm.rank, [source.number for source in sources]))
    readers, link = [rank for rank, files in neighbours if sources and sources[-1].number in files], None
    with ExitStack() as stack:
        with same_error_everywhere(comm):
            if len(readers) > 1 and readers[0] == comm.rank:
                link = _unpacked_to_memory(sources[-1], len(readers), stack)
        for others, theirs in filter(None, comm.allgather(link and (readers[1:], link))):
            if comm.rank in others:
                _map(sources[0], *theirs)
        comm.allgather(None)  # the file must stay open until all have it


def _unpacked_to_memory(source: Source, readers: int, stack: ExitStack) -> tuple[str, int, int] | None:
    """A path to the nameless file that then holds its content, with its inode and size. None if it is not packed."""
    try:
        memory = stack.enter_context(os.fdopen(os.memfd_create("gramstep"), "w+b"))
    except (AttributeError, OSError):  # only Linux has such files
        return None
    source.unpack_into(memory, readers)
    status = os.fstat(memory.fileno())
    return (f"/proc/{os.getpid()}/fd/{memory.fileno()}", status.st_ino, status.st_size) if status.st_size else None


def _map(source: Source, path: str, inode: int, size: int) -> None:
    with suppress(OSError):
        status = os.stat(path)  # in another container, that path is another process's
        if (status.st_ino, status.st_size) == (inode, size):
            with open(path, "rb") as file:
                source.content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
