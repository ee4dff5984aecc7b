"""Ranks in processes that outlive the job, such as Dask's workers: gloo groups that torch's registry never sees.

Gloo has no call that interrupts a collective. A rank that leaves drops its groups, which closes their sockets, and the
collectives of its peers then fail.
"""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from gramstep.comm.torch import Torch
from gramstep.core.arrays import Array
from gramstep.core.errors import PeerError
from gramstep.core.protocols import Buffer

_TO_CONNECT = timedelta(seconds=30)  # all the ranks are running by then
_TO_SUM = timedelta(days=7)  # a peer may compute for any time, and the scheduler notices one that is lost
_PAUSES = 0.001, 0.1  # seconds between looks for a late rank: the first, and the longest

_servers: dict[str, Any] = {}
_lock = threading.Lock()


def store_address(host: str) -> tuple[str, int]:
    """Of this process's store, where the ranks of any number of jobs meet."""
    with _lock:
        if host not in _servers:
            # Bound here, because torch would listen on every interface.
            listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
            port = listener.getsockname()[1]
            _servers[host] = dist.TCPStore(host, port, is_master=True, master_listen_fd=listener.detach())
        return host, _servers[host].port


@contextmanager
def _reaching_peers() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise PeerError(str(error)) from None


class Groups:
    """One rank's part in a job. It holds the only reference to each group, so that it can end them all."""

    def __init__(self, host: str, poll: Callable[[], None]) -> None:
        """`host` is this process's address. `poll` raises once the job is cancelled."""
        self._host, self._poll, self._groups = host, poll, dict[str, Any]()

    @contextmanager
    def joined(self, address: tuple[str, int], job: str, rank: int, size: int) -> Iterator["Gloo"]:
        """Waits for all the ranks, however late they start."""
        with _reaching_peers():
            self._store = dist.TCPStore(*address, timeout=_TO_CONNECT)
            if self._store.add(f"{job}/rank{rank}", 1) > 1:
                raise PeerError(f"rank {rank} was started twice")
        try:
            self._meet(f"{job}/start", size)
            yield self.connect(job, rank, size)
            self._meet(f"{job}/end", size)  # or a slower rank could take a closed socket for a failure
        finally:
            self._groups.clear()

    def _meet(self, key: str, size: int) -> None:
        """Unlike a collective, this wait can be cancelled."""
        with _reaching_peers():
            arrived, (pause, longest) = self._store.add(key, 1), _PAUSES
            while arrived < size:
                self._poll()
                time.sleep(pause)
                arrived, pause = self._store.add(key, 0), min(1.1 * pause, longest)

    def connect(self, name: str, rank: int, size: int) -> "Gloo":
        kind, interfaces = dist.ProcessGroupGloo, os.environ.get("GLOO_SOCKET_IFNAME")
        options = kind._Options()  # the public constructor listens where the host's name resolves, often on loopback
        options._timeout = _TO_CONNECT
        options._devices = [
            kind.create_device(interface=interfaces.split(",")[0]) if interfaces else kind.create_device(self._host)
        ]
        with _reaching_peers():
            self._groups[name] = kind(dist.PrefixStore(name, self._store), rank, size, options)
        self._groups[name]._set_default_timeout(_TO_SUM)
        return Gloo(self, name, rank, size)

    def __getitem__(self, name: str) -> Any:
        self._poll()
        return self._groups[name]


class Gloo(Torch):
    def __init__(self, groups: Groups, name: str, rank: int, size: int) -> None:
        self._groups, self._name, self.rank, self.size = groups, name, rank, size
        self.recordable = self._nccl = False

    @property
    def _group(self) -> Any:
        return self._groups[self._name]

    def start_allreduce(self, buffer: Buffer) -> Callable[[], object]:
        finish = super().start_allreduce(buffer)
        return _reaching_peers()(finish)

    def _exchange(self, outgoing: list[Array], incoming: list[Array], longest: int) -> None:
        with _reaching_peers():
            super()._exchange(outgoing, incoming, longest)

    def _subgroup(self, peers: list[int], rank: int, name: str) -> "Gloo":
        return self._groups.connect(name, rank, len(peers))
