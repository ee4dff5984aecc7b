"""Repeating a chunk of SGD from a recording, where the backend and the transports allow it."""

from collections.abc import Callable, Hashable

from gramstep.backends.protocols import RecordingStepper, Stepper
from gramstep.core.protocols import Communicator, Metered, Traffic


class Replays:
    """A replay runs no Python, so the messages that it sends are counted here."""

    def __init__(self, stepper: Stepper, team: Communicator, across: Communicator) -> None:
        self._stepper = stepper if isinstance(stepper, RecordingStepper) else None
        self._across, self.enabled = across, False
        self._possible = self._stepper is not None and all(
            comm.size == 1 or (isinstance(comm, Metered) and comm.recordable) for comm in (team, across)
        )
        self._traffic = team.traffic if isinstance(team, Metered) else Traffic()
        self._costs: dict[Hashable, tuple[int, int]] = {}

    def enable(self, allocated: bool) -> None:
        """Collective, after an epoch. `allocated`: the next will make no new buffer. All ranks record, or none."""
        if self._possible and not self.enabled:
            self.enabled = all(self._across.allgather(allocated))

    def run(self, key: Hashable, rate: float, work: Callable[[], None]) -> None:
        assert self._stepper is not None
        traffic = self._traffic
        collectives, sent = traffic.collectives, traffic.bytes_sent
        self._stepper.replay(key, rate, work)
        cost = self._costs.setdefault(key, (traffic.collectives - collectives, traffic.bytes_sent - sent))
        traffic.collectives, traffic.bytes_sent = collectives + cost[0], sent + cost[1]
