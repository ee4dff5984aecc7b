"""What `gramstep train` was asked for, and what came of it, whether the rows are fitted at once or in chunks."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gramstep.cli.families import ModelFlags
from gramstep.cli.history import Log
from gramstep.cli.terminal import say
from gramstep.cli.terms import TermFlags
from gramstep.core.errors import InputError

if TYPE_CHECKING:
    from gramstep.core.protocols import Communicator
    from gramstep.data.request import Dataset, Request
    from gramstep.model.model import Model

_MANY_CLASSES = 30  # more whole numbers than this are more often amounts than labels


@dataclass(frozen=True)
class Training:
    """`settings` are the estimator's parameters that say how to solve."""

    data: list[str]
    valid: str | None
    request: "Request"
    flags: ModelFlags
    terms: TermFlags
    settings: dict[str, Any]
    solver_name: str | None
    comm: "Communicator"
    log: Log | None

    def estimator(self, total_weight: float) -> Any:
        encoding = {"hash_bits": self.request.hash_bits, "impute": self.request.impute}
        return self.flags.estimator(total_weight, **self.settings, **asdict(self.terms), **encoding)

    def size_of(self, rows: "Dataset") -> tuple[int, float]:
        """Collective. The count and the weight of all ranks' rows."""
        from gramstep.core.collective import summed

        count, weight = summed(self.comm, len(rows.y), len(rows.y) if rows.weight is None else rows.weight.sum())
        return int(count), float(weight)

    def say(self, message: str) -> None:
        if self.comm.rank == 0:
            say(message)

    def note_many_classes(self, rows: "Dataset") -> None:
        import numpy as np

        y = rows.y
        if y.dtype.kind not in "iu" or not len(y) or int(y.max()) - int(y.min()) < _MANY_CLASSES:
            return  # without a sort
        if (count := len(np.unique(y))) > _MANY_CLASSES:
            remedy = "if they are amounts, give --family gaussian or poisson"
            self.say(f"note: each of {count:,} target values is a class; {remedy}")


@dataclass(frozen=True)
class Trained:
    """`details` are for --json alone, and `report` for its absence. A `refusal` is raised once the model is saved."""

    model: "Model"
    rows: int
    facts: dict[str, Any]
    history: list[dict[str, Any]]
    draw: Callable[[Path], Any]
    details: dict[str, Any] = field(default_factory=dict)
    report: str = ""
    refusal: InputError | None = None
