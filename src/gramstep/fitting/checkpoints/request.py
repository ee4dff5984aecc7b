"""What the user asked of checkpoints: a folder, which one fit holds at a time, and the signals that ask for one."""

import errno
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from pathlib import Path

from gramstep.comm.launchers import under_open_mpi, under_torchrun
from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere, summed
from gramstep.core.errors import InputError, Interrupted, InterruptedByKeyboard
from gramstep.core.protocols import Communicator

STOPS = (signal.SIGTERM, signal.SIGINT)
SIGNALS = (*STOPS, *([signal.SIGUSR1] if hasattr(signal, "SIGUSR1") else []))
_SECONDS_BETWEEN = 300.0  # what a crash may cost, and far more than writing takes
# Open MPI's mpirun kills its ranks a second after its SIGTERM, which is too soon for a long step to end.
_OPEN_MPI_SECONDS_BETWEEN, _OPEN_MPI_SHARE_OF_TIME = 1.0, 0.02


@dataclass(eq=False)
class CheckpointRequest:
    folder: Path
    every: float | None = None
    settings: dict[str, str] = field(default_factory=dict)
    """What must be the same for a fit to resume."""
    received: set[int] = field(default_factory=set)
    deferring: bool = True
    """Whether Ctrl-C must wait for the next look at the signals. Otherwise it is raised at once."""
    _writing_seconds: float = field(default=0.0, init=False)
    _parent: int = field(default_factory=os.getppid, init=False)

    @contextmanager
    def in_use(self, comm: Communicator) -> Iterator[None]:
        """Collective."""
        with ExitStack() as stack:
            with same_error_everywhere(comm):
                try:
                    self.folder.mkdir(parents=True, exist_ok=True)
                    if comm.rank == 0:
                        self._lock(stack)
                except OSError as error:
                    raise InputError(f"cannot keep checkpoints in {self.folder}: {error.strerror}") from None
            self.deferring = comm.size > 1
            note = partial(self._note, comm)
            if threading.current_thread() is threading.main_thread():
                for number in SIGNALS:
                    stack.callback(signal.signal, number, signal.signal(number, note) or signal.SIG_DFL)
            yield
            self.stop_if_asked(summed(comm, [number in self.received for number in STOPS])[0], "after the last step")

    def settings_for(self, columns: Array) -> dict[str, str]:
        return self.settings | {"columns": f"{columns[-1]} (sum {columns.sum()})"}

    def poll(self, comm: Communicator, age: float | None, save: Callable[[], None], when: str) -> None:
        """Collective. Save if any rank wants a checkpoint now, and then stop if a signal says so.

        `age` is that of the last one, or None if nothing has changed since.
        """
        before, self.deferring = self.deferring, True
        if under_torchrun() and os.getppid() != self._parent:  # it died, as of SIGUSR1, and has left its ranks running
            self.received.add(signal.SIGTERM)
        every, received = self._seconds_between(), set(self.received)
        (flags,) = summed(comm, [*(number in received for number in SIGNALS), age is not None and age >= every])
        self.received -= received - set(STOPS)
        if flags.any():
            started = time.monotonic()
            save()
            self._writing_seconds = time.monotonic() - started
        self.stop_if_asked(flags, when)
        self.deferring = before

    def pass_on(self, comm: Communicator) -> None:
        """Collective. Give every rank's signals to rank 0, which alone will `poll`."""
        mine = set(self.received)
        self.received -= mine - set(STOPS)
        everyones = comm.allgather(mine)
        self.received.update(*everyones * (comm.rank == 0))

    def _seconds_between(self) -> float:
        if self.every is not None:
            return self.every
        if not under_open_mpi():
            return _SECONDS_BETWEEN
        return min(_SECONDS_BETWEEN, max(_OPEN_MPI_SECONDS_BETWEEN, self._writing_seconds / _OPEN_MPI_SHARE_OF_TIME))

    def stop_if_asked(self, flags: Array, when: str) -> None:
        """`flags` say which of the signals any rank has had."""
        for number in compress(STOPS, flags):
            kind = InterruptedByKeyboard if number == signal.SIGINT else Interrupted
            raise kind(number, f"stopped {when}; run the same fit again to resume from {self.folder}")

    def _lock(self, stack: ExitStack) -> None:
        from filelock import FileLock, Timeout

        try:
            stack.enter_context(FileLock(self.folder / ".lock", timeout=0, fallback_to_soft=False))
        except Timeout:
            raise InputError(
                f"another fit is using the checkpoint folder {self.folder}; wait for it, or give this one its own"
            ) from None
        except OSError as error:  # a file system with no locks; a lock file instead would outlive a kill
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise

    def _note(self, comm: Communicator, number: int, _: object) -> None:
        again = number in self.received
        self.received.add(number)
        if number == signal.SIGINT and (again or (comm.size == 1 and not self.deferring)):
            raise KeyboardInterrupt
        if number == signal.SIGINT and comm.rank == 0:
            os.write(2, b"stopping at the end of this step, with a checkpoint; Ctrl-C again stops at once\n")
