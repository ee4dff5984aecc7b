"""What a fit, a path and a cross-validation all start from."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gramstep.backends.cpu.blas import serial_blas
from gramstep.backends.protocols import Matrix
from gramstep.comm.lockstep import ending_together
from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import DivergenceError, InputError
from gramstep.core.precision import FORMATS, Precision
from gramstep.core.protocols import Communicator
from gramstep.core.result import Result
from gramstep.data.encoding.arrays import first_non_finite, refuse_non_finite
from gramstep.fitting.checkpoints.request import CheckpointRequest
from gramstep.fitting.options import Options, Specification
from gramstep.fitting.shard import Shard
from gramstep.model.model import Model
from gramstep.objective.families import Family


@dataclass(frozen=True, eq=False)
class Job:
    """What to fit, how, and on which rows."""

    specification: Specification
    options: Options
    shard: Shard
    comm: Communicator
    checkpoint: CheckpointRequest | None = None
    remembers: Literal["nothing", "a sample", "all rows"] = "nothing"
    """From what a fit makes the record that a stream can go on from."""

    @contextmanager
    def running(self) -> Iterator[None]:
        with (
            serial_blas(),
            ending_together(self.comm),
            self.checkpoint.in_use(self.comm) if self.checkpoint else nullcontext(),
            _checking_entries_on_failure(self.shard.X, self.options.precision, self.comm),
        ):
            yield

    def model(
        self, family: Family, coef: Array, classes: Array | None, result: Result, steps: int, stream: dict[str, Any]
    ) -> Model:
        """`coef` has the intercept last."""
        weights, intercept, had_offset = coef[:, :-1].copy(), coef[:, -1].copy(), self.shard.offset is not None
        return Model(family, weights, intercept, classes, self.shard.schema, had_offset, result, steps, stream=stream)


@contextmanager
def _checking_entries_on_failure(X: Matrix, precision: Precision | None, comm: Communicator) -> Iterator[None]:
    """A NaN or an infinity in X makes the first pass non-finite, on every rank. Only then is it looked for."""
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            yield
    except DivergenceError:
        try:
            with same_error_everywhere(comm):
                refuse_non_finite(X.to_host())
                if precision and first_non_finite(X.select(dtype=FORMATS[precision.data]).to_host()):
                    raise InputError(f'X holds numbers too large for {precision.data}; scale them, or use "auto"')
        except InputError as cause:
            raise cause from None
        raise
