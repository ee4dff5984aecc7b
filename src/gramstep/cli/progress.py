"""What happens after each step of a fit: the held-out measure, the progress bar and the log."""

import sys
import time
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from gramstep.cli import scoring
from gramstep.cli.history import Log
from gramstep.cli.terminal import figure, say
from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere, summed
from gramstep.core.errors import InputError
from gramstep.core.protocols import Communicator
from gramstep.data.encoding.classes import class_positions
from gramstep.data.request import Dataset
from gramstep.display.progress import SHOWN, ShowProgress
from gramstep.fitting.options import Specification
from gramstep.objective.families import Family

_SECONDS_BETWEEN_MEASURES, _SECONDS_OF_SILENCE = 1.0, 30.0  # between lines in a log, with and without --valid


class Validation:
    """Rows that a model has not learned from. Each rank has a part of them, so all must measure together."""

    def __init__(
        self, family: Family, classes: Array | None, data: Dataset, comm: Communicator, prefix: str = "valid_"
    ) -> None:
        self._family, self._classifies, self._prefix = family, classes is not None, prefix
        self._data, self._comm, self._y = data, comm, data.y
        self._weight = len(data.y) if data.weight is None else data.weight.sum()
        self._outputs = 1 if classes is None or len(classes) == 2 else len(classes)
        if not summed(comm, self._weight)[0]:
            raise InputError("every weight in the --valid data is 0, so there is nothing to measure")
        if classes is not None:
            with same_error_everywhere(comm):
                self._y = class_positions(data.y, classes)

    @classmethod
    def before_fit(cls, specification: Specification, training_y: Array, data: Dataset, comm: Communicator) -> Self:
        classes = np.unique(np.concatenate(comm.allgather(np.unique(training_y)))) if specification.classifies else None
        return cls(specification.family_of(0 if classes is None else len(classes)), classes, data, comm)

    def measure(self, coef: Array, family: Family | None = None) -> dict[str, float]:
        """Nothing while one class of several is being fitted against the rest. A fitted `family` has its own theta."""
        if len(coef) != self._outputs:
            return {}
        margins = scoring.margins_of(coef, self._data.X)
        if self._classifies and self._data.offset is not None:
            margins += self._data.offset
        mine = "", 0.0
        if self._weight:
            mine = scoring.headline(family or self._family, self._classifies, self._y, margins, self._data)
        names, values, weights = zip(*self._comm.allgather((*mine, self._weight)), strict=True)
        return {self._prefix + max(names): float(np.average(values, weights=weights))}


class Reporter:
    """The observer of a fit. With no terminal to draw on, it prints a line now and then."""

    def __init__(self, held_out: Validation | None, progress: ShowProgress, log: Log | None, reports: bool) -> None:
        self._held_out, self._progress, self._log = held_out, progress, log
        self._prints = reports and not sys.stderr.isatty()
        self._interval = _SECONDS_BETWEEN_MEASURES if held_out else _SECONDS_OF_SILENCE
        self._last_line = -np.inf if held_out else time.monotonic()
        self.history: list[dict[str, Any]] = []

    def __call__(
        self, record: dict[str, Any], fraction_done: float | None, coefficients: Callable[[], Array] | None = None
    ) -> None:
        measures = self._held_out.measure(coefficients()) if self._held_out and coefficients else {}
        self.history.append(record | measures)
        if self._log:
            self._log(self.history[-1])
        shown = {name: record[name] for name in SHOWN if record.get(name) is not None}
        status = "  ".join(f"{name.replace('_', ' ')} {figure(value)}" for name, value in (shown | measures).items())
        self._progress(status, fraction_done)
        if self._prints and time.monotonic() - self._last_line >= self._interval:
            self._last_line = time.monotonic()
            say(status)
