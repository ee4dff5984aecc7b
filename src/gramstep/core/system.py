"""What this process may use of its host: cores and memory."""

import functools
import math
import os
import socket
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.placement import placement_of
from gramstep.core.protocols import Communicator

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_ALWAYS_FITS = 16 << 20
_WRITE_BYTES = 1 << 20
_rank = threading.local()  # a rank may be a thread


def meet_neighbours(comm: Communicator, value: Any = None) -> list[Any]:
    """Collective. The values of the ranks on this host. Until the next call, `available_memory` is shared with them."""
    here, groups = (_kernel_identity(), set(map(_inode, _cgroups("memory")))) if comm.size > 1 else ("", set())
    neighbours = [theirs[1:] for theirs in comm.allgather((here, groups, value)) if theirs[0] == here]
    _rank.on_host, _rank.in_cgroup = len(neighbours), Counter(inode for inodes, _ in neighbours for inode in inodes)
    return [value for _, value in neighbours]


def available_cores(comm: Communicator | None = None) -> int:
    """Our share of the cores that we may run on and of the cgroup's quota. OMP_NUM_THREADS overrides it."""
    mine = frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))
    neighbours = meet_neighbours(comm, mine) if comm else [mine]
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    if asked == "1" and (local_ranks := _ranks_held_by_torchrun()):
        neighbours += [mine] * (local_ranks - len(neighbours))  # those outside `comm` need cores too
    elif asked.isdigit() and int(asked):
        return int(asked)
    users = Counter(core for cores in neighbours for core in cores)
    return max(1, int(min(sum(1 / users[core] for core in mine), _known_quota(CGROUPS) / len(neighbours)) + 1e-9))


def _ranks_held_by_torchrun() -> int:
    """The ranks on this host, if it was torchrun and not the user that set OMP_NUM_THREADS. Otherwise 0."""
    local_ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    if "TORCHELASTIC_RUN_ID" not in os.environ or not local_ranks.isdecimal() or int(local_ranks) < 2:
        return 0
    import psutil

    with suppress(psutil.Error):
        for parent in psutil.Process().parents():
            if "TORCHELASTIC_RUN_ID" not in (given := parent.environ()):  # torchrun's, as it was when it started
                return 0 if "OMP_NUM_THREADS" in given else int(local_ranks)
    return 0


def thread_count(n_jobs: int | None, comm: Communicator | None = None) -> int:
    """A negative `n_jobs` counts back from every core, as in scikit-learn."""
    share = available_cores(comm)  # in any case, since it also finds the ranks that share our memory
    cores = placement_of(comm).cores or share
    return cores if n_jobs is None else int(n_jobs) if n_jobs > 0 else max(1, cores + 1 + int(n_jobs))


def cpu_quota() -> float:
    """In cores."""
    limits = (
        _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        for group in _cgroups("cpu")
    )
    return min((int(words[0]) / int(words[1]) for words in limits if words and words[0].isdigit()), default=math.inf)


@functools.cache
def _known_quota(cgroups: Path) -> float:
    """Read once for each root of the cgroups, since that takes as long as a step of a small fit."""
    return cpu_quota()


def available_memory() -> float:
    """Bytes that we could still allocate: our share of the host's and of each cgroup's, within our own limit."""
    import psutil  # slow to import, and small inputs never ask

    limits = [math.inf]
    with suppress(OSError):  # a sandbox may hide /proc
        limits.append(psutil.virtual_memory().available / getattr(_rank, "on_host", 1))
    for group in _cgroups("memory"):
        limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if limit and limit[0].isdigit():  # mapped files count as used, but give way, so leave them out
            stat, ranks = group / "memory.stat", getattr(_rank, "in_cgroup", {}).get(_inode(group), 1)
            limits.append((int(limit[0]) - _field(stat, "anon", _field(stat, "total_rss", 0))) / ranks)
    with suppress(ImportError):
        import resource

        if (cap := resource.getrlimit(resource.RLIMIT_DATA)[0]) != resource.RLIM_INFINITY:
            limits.append(cap - 1024 * _field(Path("/proc/self/status"), "VmData:", 0))
    return min(limits)


def fits_in_memory(size: float) -> bool:
    return size <= _ALWAYS_FITS or size <= available_memory() / 2


def allocate(shape: tuple[int, ...], dtype: Any) -> Array:
    """For a copy of the data: in memory if it fits, and otherwise mapped from a nameless file in TMPDIR."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if fits_in_memory(size):
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        try:  # reserved now, because a full disk under a mapping kills the process
            _reserve(file, size)
        except OSError as error:
            advice = f"a working copy of {size:,} bytes fits neither in memory nor here; set TMPDIR to a larger disk"
            raise OSError(error.errno, advice, tempfile.gettempdir()) from None
        return np.memmap(file, np.uint8, "r+", shape=size).view(dtype).reshape(shape).view(np.ndarray)


def _reserve(file: IO[bytes], size: int) -> None:
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)
    else:  # macOS and Windows
        file.writelines(bytes(min(_WRITE_BYTES, size - at)) for at in range(0, size, _WRITE_BYTES))
        file.flush()


def _kernel_identity() -> str:
    """Containers on one machine have names of their own, but share its cores."""
    return "".join(_words(Path("/proc/sys/kernel/random/boot_id"))) or socket.gethostname()


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of our cgroup and its parents, under version 2 or version 1."""
    for line in _words(MEMBERSHIP):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (CGROUPS / controllers / part for part in (group, *group.parents))


def _inode(group: Path) -> tuple[int, int] | None:
    """It tells cgroups apart where paths do not: each container sees its own as the root."""
    try:
        return (status := group.stat()).st_dev, status.st_ino
    except OSError:
        return None


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _field(path: Path, name: str, default: float) -> float:
    words = _words(path)
    return int(words[words.index(name) + 1]) if name in words else default
