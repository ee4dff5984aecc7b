"""A whole fit: encode the rows, prepare a design, solve each objective on it, and return a model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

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
from gramstep.fitting.checkpoints.checkpointer import Checkpointer
from gramstep.fitting.checkpoints.request import CheckpointRequest
from gramstep.fitting.choice import solves_together
from gramstep.fitting.diagnosis.missing_codes import suspects
from gramstep.fitting.diagnosis.unpenalised import diagnosed
from gramstep.fitting.messages import Messages
from gramstep.fitting.objectives import objectives_of, target_sets
from gramstep.fitting.options import Options, Specification
from gramstep.fitting.prepare import prepare
from gramstep.fitting.shard import Shard
from gramstep.fitting.solve import Observer, Start, solve
from gramstep.model.model import Model


@dataclass(frozen=True, eq=False)
class Job:
    """What to fit, how, and on which rows."""

    specification: Specification
    options: Options
    shard: Shard
    comm: Communicator
    checkpoint: CheckpointRequest | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        with (
            serial_blas(),
            ending_together(self.comm),
            self.checkpoint.in_use(self.comm) if self.checkpoint else nullcontext(),
            _checking_entries_on_failure(self.shard.X, self.options.precision, self.comm),
        ):
            yield


def fit(job: Job, start: Model | None = None, observer: Observer | None = None) -> Model:
    """The observer gets coefficients for all of the shard's columns."""
    specification, options, shard, comm, checkpoint = (
        job.specification,
        job.options,
        job.shard,
        job.comm,
        job.checkpoint,
    )
    sets = target_sets(specification, shard, comm)
    starts = None if start is None else _warm_coefficients(start, specification, shard, sets.classes)
    may_join = None if checkpoint else partial(solves_together, options=options, warm=start is not None)

    def observe(record: dict[str, Any], done: float | None, coefficients: Callable[[], Array]) -> None:
        if observer:
            observer(record, done, lambda: design.widened(coefficients()))

    with job.running():
        design, coefs, results = prepare(shard, specification, options, comm), [], []
        messages = Messages(shard.schema, design.columns)
        for at, problem in enumerate(objectives_of(specification, design, sets, may_join)):
            first = (
                None if starts is None else Start(starts[at : at + problem.loss.outputs].take(design.columns, axis=1))
            )
            checkpointer = Checkpointer(checkpoint, f"fit{at}", problem) if checkpoint else None
            solution = solve(problem, options, first, observe, checkpointer)
            solution, findings = diagnosed(problem, solution, options.tol)
            messages.of_solve(solution.result, findings, options.tol, solution.fell_back)
            coefs.append(solution.coef)
            results.append(solution.result)
        messages.of_missing_codes(suspects(design, shard.weight, results[0]), comm.size)
    coef, steps = (
        design.widened(coefs[0] if len(coefs) == 1 else np.vstack(coefs)),
        max(len(result.history) for result in results),
    )
    fitted = sets.classes, shard.schema, shard.offset is not None, _merged(results), steps
    return Model(sets.family, coef[:, :-1].copy(), coef[:, -1].copy(), *fitted)


def _warm_coefficients(start: Model, specification: Specification, shard: Shard, classes: Array | None) -> Array:
    """Where both fits have names, a coefficient follows its name, and a new one starts at zero."""
    coef, (old, new) = start.coef, (schema and schema.coefficient_names() for schema in (start.schema, shard.schema))
    if old and new and old != new:
        places = {name: at for at, name in enumerate(old)}
        coef = np.column_stack([coef, np.zeros(len(coef))])[:, [places.get(name, -1) for name in new]]
    if coef.shape[1] != shard.X.shape[1] or not np.array_equal(np.asarray(classes), np.asarray(start.classes)):
        raise InputError("warm_start=True, but the columns or the classes are not those of the last fit")
    return np.column_stack([coef, start.intercept * specification.fit_intercept])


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


def _merged(results: list[Result]) -> Result:
    """One against the rest: objectives and costs add up, and the worst gap stands for all."""
    return Result(
        converged=all(result.converged for result in results),
        objective=sum(result.objective for result in results),
        gap=max((result.gap for result in results if result.gap is not None), default=None),
        seconds=sum(result.seconds for result in results),
        collectives=sum(result.collectives for result in results),
        bytes_sent=sum(result.bytes_sent for result in results),
        plan=results[0].plan,
        history=[record for result in results for record in result.history],
    )
