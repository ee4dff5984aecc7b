"""The warnings of one thread, to be issued in the client.

`catch_warnings` alone would take those of every thread, and `deferring_warnings` would miss a splitter's or a scorer's.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

Recorded = list[tuple[str, type[Warning]]]

_lock, _by_thread, _settings = threading.Lock(), dict[int, Recorded](), ExitStack()


@contextmanager
def recording_warnings() -> Iterator[Recorded]:
    with _lock:
        if not _by_thread:
            _start_recording()
        recorded = _by_thread[threading.get_ident()] = []
    try:
        yield recorded
    finally:
        with _lock:
            del _by_thread[threading.get_ident()]
            if not _by_thread:
                _settings.close()


def _start_recording() -> None:
    _settings.enter_context(warnings.catch_warnings(action="always", category=UserWarning))
    show = warnings.showwarning

    def note(message: Any, category: type[Warning], *place: Any) -> None:
        if (recorded := _by_thread.get(threading.get_ident())) is None:
            show(message, category, *place)
        else:
            recorded.append((str(message), category))

    warnings.showwarning = note  # type: ignore[assignment]
