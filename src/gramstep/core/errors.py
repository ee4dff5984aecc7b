"""Errors meant for the user. Each says where, what, and what to do."""

import difflib
import numbers
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_deferred: ContextVar[list[tuple[str, type[Warning]]] | None] = ContextVar("deferred warnings", default=None)
_on_command_line = False  # no ContextVar, since a command's threads word messages too
_SYNONYMS = dict.fromkeys(("normal", "linear", "ols"), "gaussian")  # by spelling, "normal" is nearest to "binomial"


class GramstepError(Exception):
    """The command line prints these without a traceback."""


class InputError(GramstepError, ValueError):
    """The data, a file or a setting cannot be used."""


class NoRowsError(InputError):
    """No row has any weight. A stream goes on to its next chunk."""


class DivergenceError(GramstepError, ValueError, ArithmeticError):
    """The iterates left the finite numbers, and no smaller step was allowed or helped."""


class PeerError(GramstepError, ConnectionError):
    """Another rank failed, or cannot be reached."""


class Interrupted(SystemExit):
    """A signal stopped the fit, and its checkpoint is written. Uncaught, it exits as the signal would have."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(128 + signal_number)
        self.status, self.message = 128 + signal_number, message

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.status - 128, self.message)


class InterruptedByKeyboard(Interrupted, KeyboardInterrupt):
    """Code that expects Ctrl-C to raise KeyboardInterrupt gets one."""


class MissingExtraError(GramstepError, ImportError):
    def __init__(self, feature: str, extra: str) -> None:
        from gramstep.core.extras import how_to_install

        super().__init__(f'{feature} needs the "{extra}" extra; {how_to_install(extra)}')
        self._arguments = feature, extra

    def __reduce__(self) -> tuple[Any, ...]:
        """The command stays that of the process which lacks the extra, such as a Dask worker."""
        return type(self), self._arguments, {"args": self.args, "msg": self.msg}


@contextmanager
def deferring_warnings() -> Iterator[list[tuple[str, type[Warning]]]]:
    """Collect the arguments of `warn` on this thread, in place of warning."""
    token = _deferred.set(found := list[tuple[str, type[Warning]]]())
    try:
        yield found
    finally:
        _deferred.reset(token)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """At the user's own line."""
    if (deferred := _deferred.get()) is not None:
        deferred.append((message, category))
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("gramstep."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def wording_for_command_line() -> Iterator[None]:
    global _on_command_line
    before, _on_command_line = _on_command_line, True
    try:
        yield
    finally:
        _on_command_line = before


def worded(python: str, command_line: str) -> str:
    """Advice that the user can follow, in the interface that is in use."""
    return command_line if _on_command_line else python


def option(name: str, value: str | float | None = None) -> str:
    """A parameter as the user would give it: solver="auto" or --solver auto, impute=True or --impute."""
    flag = "-" * min(len(name), 2) + name.replace("_", "-")
    if value is None or value is True:
        return worded(f"{name}={value or ''}", flag)
    if isinstance(value, str):
        return worded(f'{name}="{value}"', f"{flag} {value}")
    return worded(f"{name}={value:g}", f"{flag} {value:g}")


def suggestion(word: object, choices: Collection[str]) -> str:
    """A sentence that offers the nearest choice, or nothing."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if (meant := _SYNONYMS.get(str(word).lower())) in choices:
        return f" Did you mean {meant!r}?"
    near = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[near[0]]!r}?" if near else ""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name}={value!r} is not one of {', '.join(choices)}.{suggestion(value, choices)}")


def check_flag(name: str, value: Any) -> None:
    if not (isinstance(value, bool) or getattr(value, "dtype", None) == "bool"):
        raise InputError(f"{name}={value!r} must be True or False")


def check_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name}={value!r} must be a whole number of at least {least}")


def check_number(name: str, value: Any, interval: str) -> None:
    """`interval` is written as in mathematics, such as "(0, inf]"."""
    low, high = map(float, interval[1:-1].split(","))
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if low < number < high or (number == low and interval[0] == "[") or (number == high and interval[-1] == "]"):
            return
    raise InputError(f"{name}={value!r} must be a number in {interval}")
