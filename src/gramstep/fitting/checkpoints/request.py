"""What the user asked of checkpoints, and the signals that ask for one."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

STOPS = (signal.SIGTERM, signal.SIGINT)
SIGNALS = (*STOPS, *([signal.SIGUSR1] if hasattr(signal, "SIGUSR1") else []))


@dataclass(eq=False)
class CheckpointRequest:
    folder: Path
    every: float | None = None
    settings: dict[str, str] = field(default_factory=dict)
    """What must be the same for a fit to resume."""
    received: set[int] = field(default_factory=set)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Note signals for the next step to act on. A second Ctrl-C stops at once."""

        def note(number: int, _: object) -> None:
            if number == signal.SIGINT and number in self.received:
                raise KeyboardInterrupt
            self.received.add(number)

        in_main_thread = threading.current_thread() is threading.main_thread()
        theirs = {number: signal.signal(number, note) for number in SIGNALS if in_main_thread}
        try:
            yield
        finally:
            for number, handler in theirs.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
