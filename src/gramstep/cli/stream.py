"""`gramstep train --stream` and `--update`: each chunk is measured with the model so far, and then learned."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from gramstep.cli import plots
from gramstep.cli.progress import Validation
from gramstep.cli.terminal import figure
from gramstep.cli.training import Trained, Training
from gramstep.cli.updating import StreamFlags, request_for
from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError
from gramstep.core.settings import SOLVER_NAMES
from gramstep.data.dataset import Chunk, read_chunks, read_dataset, whole_files
from gramstep.data.encoding.classes import class_positions, labels_like, own_classes
from gramstep.data.encoding.growth import new_places
from gramstep.data.readers.pieces import CHUNK_ROWS
from gramstep.data.request import Dataset, Request
from gramstep.data.tallies import summing_warnings
from gramstep.estimators.kinds import KINDS
from gramstep.estimators.streaming import StreamingModel, updated_model, without_rows
from gramstep.fitting.streaming.update import stream_of
from gramstep.model.model import Model

_PENALTY = {"C": ("C", "alpha"), "alpha": ("C", "alpha"), "l1_ratio": ("l1_ratio", "penalty")}
"""For each flag, the estimators' parameters that it sets."""
_UNLIKELY = 1000  # rows in a row of one class, which suggest a sorted file


@dataclass
class Learner:
    """`penalty` names the flags that were given. Those that were not stay as the `earlier` model has them."""

    training: Training
    flags: StreamFlags
    earlier: Model | None
    penalty: tuple[str, ...]
    history: list[dict[str, Any]] = field(default_factory=list)

    def run(self) -> Trained:
        model, started = self.earlier, time.perf_counter()
        if model and not issubclass(KINDS[model.estimator], StreamingModel):
            raise InputError(f"a {model.estimator} cannot be updated; fit a model with the penalty that it chose")
        if model and self.flags.forget is not None:
            model = without_rows(model, self.flags.forget)
        with summing_warnings():
            for chunk in self._chunks():
                model = self._learn(model, chunk)
        if model is None:
            raise InputError("every weight is 0, so there is nothing to learn")
        if model.classes is not None and not (self.flags.classes or self.earlier) and _sole_target(model) is not None:
            raise InputError(f"every row has the class {_sole_target(model)!r}; a classifier needs at least 2 classes")
        model = replace(model, result=replace(model.result, seconds=time.perf_counter() - started))
        facts = {"chunks": len(self.history), **self._progressive(), **self._held_out(model)}
        rows = sum(record["rows"] for record in self.history)
        return Trained(model, rows, facts, self.history, partial(plots.draw_stream, history=self.history))

    def _chunks(self) -> Iterable[Chunk]:
        training, rows = self.training, self.flags.chunk_rows or CHUNK_ROWS
        request = request_for(self.earlier, training.request) if self.earlier else training.request
        if self.flags.stream:
            return read_chunks(training.data, request, training.comm, rows=rows)
        return [whole_files(training.data, request, training.comm)]

    def _later_request(self, model: Model) -> Request:
        return request_for(model, self.training.request if self.earlier else self.training.request.without_roles())

    def _learn(self, model: Model | None, chunk: Chunk) -> Model | None:
        training = self.training
        if model is None:
            rows = chunk.dataset(replace(training.request, grows=True), reference_levels=training.flags.is_unpenalised)
        else:
            rows = chunk.dataset(self._later_request(model), width=model.width)
        count, weight = training.size_of(rows)
        if not count:
            return model
        classes = self._classes(model, rows, count)
        is_known = model is not None and np.array_equal(np.asarray(classes), np.asarray(model.classes))
        measures = _measured(model, rows, training, "") if model and is_known and weight else {}
        self._report({"step": len(self.history) + 1, "rows": count, "weight": weight, **measures}, measures)
        estimator = self._estimator(weight + (stream_of(model).weight if model else 0.0))
        schema = rows.schema if model is None or model.schema else None
        given = rows.X, rows.y, rows.weight, rows.offset
        return updated_model(estimator, model, given, training.comm, classes, schema=schema)

    def _classes(self, model: Model | None, rows: Dataset, count: int) -> Array | None:
        """Unless they were given, they are those up to the first chunk that brings a second one."""
        training = self.training
        if not training.flags.classifies:
            return None
        with same_error_everywhere(training.comm):
            own = own_classes(rows.y)
        seen = np.unique(np.concatenate([labels for labels in training.comm.allgather(own) if len(labels)]))
        if len(seen) == 1 and count >= _UNLIKELY and not self.history:
            training.say(f"note: the first {count:,} rows have one class; if the rows are sorted, shuffle them")
        if model is None and self.flags.classes:
            classes = labels_like(self.flags.classes, seen)
        elif model is None:
            training.note_many_classes(rows)
            classes = seen
        elif _sole_target(model) is not None and not (self.flags.classes or self.earlier):
            classes = np.union1d(seen, labels_like([_sole_target(model)], seen))
        else:
            classes = np.asarray(model.classes)
        try:
            class_positions(seen, classes)
        except InputError as error:
            remedy = "train a new model" if self.earlier else "list them all with --classes"
            raise InputError(f"chunk {len(self.history) + 1}: {error}; {remedy}") from None
        if len(classes) == 1:  # any second label will do until the true one comes
            return np.append(classes, classes[0] + ("?" if classes.dtype.kind == "U" else 1))
        return classes

    def _estimator(self, total_weight: float) -> Any:
        fresh = self.training.estimator(total_weight)
        if self.earlier is None:
            return fresh
        kind, parameters = KINDS[self.earlier.estimator], self.earlier.parameters
        changed = {name for flag in self.penalty for name in _PENALTY.get(flag, (flag,)) if hasattr(fresh, name)}
        if changed and kind is not type(fresh):
            raise InputError(f"the penalty of a {kind.__name__} cannot be changed here; leave its flags out")
        changed |= {"tol", "precision", "device"} & parameters.keys()
        changed |= {"solver"} if parameters.get("solver") in SOLVER_NAMES or fresh.solver != "auto" else set()
        return kind(**parameters | {name: getattr(fresh, name) for name in changed})

    def _report(self, record: dict[str, Any], measures: dict[str, float]) -> None:
        self.history.append(record)
        if self.training.log:
            self.training.log(record)
        shown = "".join(f"  {name.replace('_', ' ')} {figure(value)}" for name, value in measures.items())
        self.training.say(f"chunk {record['step']}  rows {record['rows']:,}{shown}")

    def _progressive(self) -> dict[str, float]:
        """The mean of the chunks' measures, none of which has seen its own rows."""
        if not (measured := [record for record in self.history if record.keys() - {"step", "rows", "weight"}]):
            return {}
        name, weights = [*measured[0]][-1], [record["weight"] for record in measured]
        return {f"progressive_{name}": float(np.average([record[name] for record in measured], weights=weights))}

    def _held_out(self, model: Model) -> dict[str, float]:
        training = self.training
        if not training.valid:
            return {}
        request = replace(self._later_request(model), grows=False)
        return _measured(model, read_dataset(training.valid, request, training.comm, width=model.width), training)


def _sole_target(model: Model) -> Any:
    return model.stream["sole_target"]


def _measured(model: Model, rows: Dataset, training: Training, prefix: str = "valid_") -> dict[str, float]:
    """Collective. Levels that the model lacks have no effect."""
    coef = np.zeros((len(model.coef), rows.X.shape[1] + 1))
    places = new_places(model.schema, rows.schema, model.width, rows.X.shape[1])
    coef[:, places] = model.stacked
    return Validation(model.family, model.classes, rows, training.comm, prefix).measure(coef)
