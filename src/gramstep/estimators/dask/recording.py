"""The warnings of one thread, to be issued in the client. `catch_warnings` alone would take those of every thread."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

Heard = list[tuple[str, type[Warning]]]

_lock, _listeners, _settings = threading.Lock(), dict[int, Heard](), ExitStack()


@contextmanager
def recording_warnings() -> Iterator[Heard]:
    with _lock:
        if not _listeners:
            _listen()
        heard = _listeners[threading.get_ident()] = []
    try:
        yield heard
    finally:
        with _lock:
            del _listeners[threading.get_ident()]
            if not _listeners:
                _settings.close()


def _listen() -> None:
    _settings.enter_context(warnings.catch_warnings(action="always", category=UserWarning))
    show = warnings.showwarning

    def note(message: Any, category: type[Warning], *place: Any) -> None:
        if (heard := _listeners.get(threading.get_ident())) is None:
            show(message, category, *place)
        else:
            heard.append((str(message), category))

    warnings.showwarning = note  # type: ignore[assignment]
