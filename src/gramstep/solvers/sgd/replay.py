"""Repeating a chunk of SGD from a recording, where the backend and the transports allow it."""

from collections.abc import Callable, Hashable

from gramstep.backends.protocols import RecordingStepper, Stepper
from gramstep.core.protocols import Buffer, Communicator, Metered, Traffic
from gramstep.solvers.sgd.watchdog import Watchdog


class Replays:
    """A replay runs no Python, so the messages that it sends are counted and watched here."""

    def __init__(self, stepper: Stepper, team: Communicator, across: Communicator, chunk_words: int) -> None:
        """`chunk_words` bounds the Gram blocks of a chunk. It must be the same on all ranks: all record, or none."""
        self._stepper = stepper if isinstance(stepper, RecordingStepper) else None
        groups = [comm for comm in (team, across) if comm.size > 1]
        self._groups = [comm for comm in groups if isinstance(comm, Metered) and comm.recordable]
        self.obstacle = ""
        """Why a stepper that can record does not."""
        if self._stepper is not None and len(self._groups) < len(groups):
            self.obstacle = "only NCCL's sums can be recorded"
        elif self._stepper is not None and chunk_words > stepper.bundle_words:
            self.obstacle = "the Gram blocks are too large; lower s"
        self.enabled = self._stepper is not None and not self.obstacle
        self._traffic = team.traffic if isinstance(team, Metered) else Traffic()
        self._costs: dict[Hashable, tuple[int, int]] = {}
        self._watchdog: Watchdog | None = None

    def run(self, key: Hashable, origin: int, rate: float, gram: Buffer, work: Callable[[Buffer], None]) -> None:
        assert self._stepper is not None
        self.check()
        traffic = self._traffic
        collectives, sent = traffic.collectives, traffic.bytes_sent
        self._stepper.replay(key, origin, rate, gram, work)
        cost = self._costs.setdefault(key, (traffic.collectives - collectives, traffic.bytes_sent - sent))
        traffic.collectives, traffic.bytes_sent = collectives + cost[0], sent + cost[1]
        if self._groups:
            self._watchdog = self._watchdog or Watchdog(self._interrupt)
            self._watchdog.expect(self._stepper.mark())

    def _interrupt(self) -> None:
        for comm in self._groups:
            comm.interrupt()

    def check(self) -> None:
        """Before any result of a replay is believed."""
        if self._watchdog is not None:
            self._watchdog.check()

    def close(self) -> None:
        if self._watchdog is not None:
            self._watchdog.close()
