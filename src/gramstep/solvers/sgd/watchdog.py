"""A deadline for recorded sums. Torch times out those that it queues itself, but a graph's would wait for ever."""

import os
import threading
from collections import deque
from collections.abc import Callable

DEADLINE_SECONDS = float(os.environ.get("GRAMSTEP_REPLAY_SECONDS", 600))
"""Without one chunk finishing. It is torch's own for NCCL, and far more than a peer takes to compile its kernels."""

_LOOKS = 600  # in that time. They are counted and no clock is read, so a job that was suspended is not blamed


class Watchdog:
    """Calls `interrupt` from a thread once the device has work in hand and has finished none until the deadline."""

    def __init__(self, interrupt: Callable[[], None]) -> None:
        self._interrupt, self._pending = interrupt, deque[Callable[[], bool]]()
        self._closed, self._has_fired = threading.Event(), False
        self._thread = threading.Thread(target=self._watch, name="gramstep watchdog", daemon=True)
        self._thread.start()

    def expect(self, finished: Callable[[], bool]) -> None:
        """Work finishes in the order of these calls."""
        self._pending.append(finished)

    def _watch(self) -> None:
        looks = 0
        while not self._closed.wait(DEADLINE_SECONDS / _LOOKS):
            looks = looks + 1 if self._pending else 0
            while self._pending and self._pending[0]():
                self._pending.popleft()
                looks = 0
            if looks >= _LOOKS:
                self._has_fired = True  # first, because the interrupted sums return garbage
                self._interrupt()
                return

    def check(self) -> None:
        """The error is none of ours, since those are known to reach every rank."""
        if self._has_fired:
            raise TimeoutError(
                f"the GPU finished no chunk of SGD in {DEADLINE_SECONDS:g} s, so its sums were aborted. Another rank "
                "has probably failed: see its output. If it is only slow, raise GRAMSTEP_REPLAY_SECONDS"
            )

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._pending.clear()
