"""Real ranks through torch.distributed: NCCL between GPUs, gloo between CPUs."""

import atexit
import os
import pickle
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
import torch
import torch.distributed as dist

from gramstep.comm.single import Single
from gramstep.core import collective
from gramstep.core.arrays import Array
from gramstep.core.errors import InputError
from gramstep.core.protocols import Buffer, Communicator
from gramstep.core.tensors import as_array, as_tensor

# Setting up a group is slow. Those split from a user's last as long as it does, or under NCCL until `end_job`.
_subgroups: WeakKeyDictionary[Any, dict[tuple[int, ...], Any]] = WeakKeyDictionary()
_on_gloo: WeakSet["Torch"] = WeakSet()
_started: WeakSet[Any] = WeakSet()  # NCCL's world, if `world` started it and it is not yet ended
_ABORT_SECONDS = 30  # it takes about one, but some versions of NCCL never return from it
_RELEASE_SECONDS = 0.05  # for a thread that has only to be scheduled
_ROUND_BYTES = 1 << 28  # of an exchange, each round of which is also held on the GPU


def world(device: str) -> Communicator:
    """The process group that torchrun describes, started if the program has not done so."""
    if not dist.is_initialized():
        if device == "cuda" and torch.cuda.is_available():
            local_rank, gpus = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
            if local_rank >= gpus:
                raise InputError(f"local rank {local_rank} has no GPU of its own; use --nproc-per-node {gpus}")
            torch.cuda.set_device(local_rank)
            dist.init_process_group("nccl")
            _started.add(dist.group.WORLD)
            atexit.register(_end_nccl_world)
        else:  # without a GPU, the fit itself tells every rank so
            dist.init_process_group("gloo")
            dist.barrier()  # a rank with nothing to do would leave while the others still connect
            atexit.register(_destroy_groups)
    return Torch.of(dist.group.WORLD)


def _end_nccl_world() -> None:
    """An orderly end waits for the peers, so after an uncaught error it is aborted."""
    if dist.is_initialized() and dist.group.WORLD in _started:
        crashed = hasattr(sys, "last_value")
        Torch.of(dist.group.WORLD).end_job(failed=crashed, alone=crashed)
        if not crashed:
            dist.destroy_process_group()


def _abort(groups: Iterable[Any], seconds: float) -> None:
    """On a thread each: one group's abort waits for its graphs, and for any kernel that is stuck in another's."""
    threads = [threading.Thread(target=group.abort, name="gramstep abort", daemon=True) for group in groups]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(seconds)


def _destroy_groups() -> None:
    """Gloo's threads must end before the interpreter does."""
    _subgroups.clear()
    if dist.is_initialized():
        dist.destroy_process_group()


@atexit.register
def _release_groups() -> None:
    """A thread of gloo's takes the GIL to free its last tensor, which aborts an interpreter that is shutting down.

    The threads end with the last reference to their group. Those of a group that the program holds get time instead.
    """
    while _on_gloo:
        _on_gloo.pop().release()
    time.sleep(_RELEASE_SECONDS)


class Torch(Communicator):
    """Whatever is not where the transport works is copied there and back."""

    def __init__(self, group: Any, root: Any, members: tuple[int, ...]) -> None:
        """`members` are ranks of `root`, the user's group, from which `group` was split."""
        self._group, self._root, self._members = group, root, members
        self.rank, self.size = group.rank(), group.size()
        self.recordable = self._nccl = "nccl" in dist.get_backend_config(root) and torch.cuda.is_available()
        if not self._nccl:
            _on_gloo.add(self)

    @classmethod
    def of(cls, group: Any) -> "Torch":
        return cls(group, group, tuple(range(group.size())))

    def release(self) -> None:
        _subgroups.pop(self._root, None)
        del self._group, self._root

    def end_job(self, failed: bool, alone: bool) -> None:
        """Once the graphs are gone, end the NCCL groups that were split off, which torch's own teardown cannot see.

        After a failure on this rank `alone`, a world that we started is aborted with them. A user's never is.
        """
        if not self._nccl:
            return
        groups = list(_subgroups.pop(self._root, {}).values())
        if alone and self._root in _started:
            _started.remove(self._root)
            groups.append(self._root)
        if failed:
            _abort(groups, _ABORT_SECONDS)
        else:
            for group in groups:
                group.shutdown()

    def interrupt(self) -> None:
        """Whoever owns the group: nothing else frees the GPU, and torch does the same when its own sums time out."""
        _abort([self._group], 0)

    @property
    def _device(self) -> torch.device:
        return torch.device("cuda", torch.cuda.current_device()) if self._nccl else torch.device("cpu")

    def allreduce(self, buffer: Buffer) -> None:
        self.start_allreduce(buffer)()

    def start_allreduce(self, buffer: Buffer) -> Callable[[], object]:
        local = (as_tensor(buffer) if isinstance(buffer, np.ndarray) else buffer).view(-1)
        wire, length = local.to(self._device), max(1, collective.MESSAGE_BYTES // local.itemsize)
        requests = [self._group.allreduce([wire[at : at + length]]) for at in range(0, len(wire), length)]

        def finish() -> None:
            for request in requests:
                request.wait()  # under NCCL it is the stream that waits, not the host
            if wire is not local:
                local.copy_(wire)

        return finish

    def allgather(self, value: Any) -> list[Any]:
        message = np.frombuffer(pickle.dumps(value), np.uint8)
        lengths = np.zeros(self.size, np.int64)
        lengths[self.rank] = len(message)
        self.allreduce(lengths)
        received = [np.empty(length, np.uint8) for length in lengths]
        self._exchange([message] * self.size, received, int(lengths.max()))
        return [pickle.loads(theirs.data) for theirs in received]

    def alltoall(self, pieces: Sequence[Array]) -> list[Array]:
        layouts = self.allgather([(piece.shape, piece.dtype, piece.nbytes) for piece in pieces])
        received = [np.empty(*theirs[self.rank][:2]) for theirs in layouts]
        longest = max(nbytes for theirs in layouts for _, _, nbytes in theirs)
        self._exchange(list(map(_bytes_of, pieces)), list(map(_bytes_of, received)), longest)
        return received

    def _exchange(self, outgoing: list[Array], incoming: list[Array], longest: int) -> None:
        """Bytes to and from each rank. All know the `longest` piece, so all take the same number of rounds."""
        length = max(1, min(collective.MESSAGE_BYTES, _ROUND_BYTES) // self.size)
        for at in range(0, longest, length):
            sends, places = ([piece[at : at + length] for piece in pieces] for pieces in (outgoing, incoming))
            sent, expected = list(map(len, sends)), list(map(len, places))
            message = as_tensor(np.concatenate(sends)).to(self._device)
            arrived = message.new_empty(sum(expected))
            self._group.alltoall_base(arrived, message, expected, sent, dist.AllToAllOptions()).wait()
            for place, part in zip(places, arrived.cpu().split(expected), strict=True):
                place[:] = as_array(part)

    def split(self, colour: int) -> Communicator:
        requests = self.allgather((colour, uuid.uuid4().hex))
        peers = [rank for rank, (theirs, _) in enumerate(requests) if theirs == colour]
        if len(peers) in (1, self.size):
            return Single() if len(peers) == 1 else self
        return self._subgroup(peers, peers.index(self.rank), requests[peers[0]][1])

    def _subgroup(self, peers: list[int], rank: int, name: str) -> "Torch":
        members, known = tuple(self._members[peer] for peer in peers), _subgroups.setdefault(self._root, {})
        if members not in known:
            # Not `dist.new_group`: that needs ranks outside the user's group to call it too, or to have made as many.
            place = dist.PrefixStore(f"gramstep/{name}", self._root.get_group_store()), rank, len(members)
            if self._nccl:
                known[members] = dist.ProcessGroupNCCL(*place, dist.ProcessGroupNCCL.Options())
            else:
                known[members] = dist.ProcessGroupGloo(*place)
        return Torch(known[members], self._root, members)


def _bytes_of(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
