"""The `Stepper` of the CUDA backend. Between `load` and `unload` it only queues work, and never waits for it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import triton.language as tl
from triton import cdiv

from gramstep.backends.cuda import device, losses, serial_steps, steps
from gramstep.backends.cuda.row_gram import row_grams
from gramstep.backends.cuda.rows import DeviceRows, tiling
from gramstep.backends.cuda.step_tiles import BUNDLE_WORDS, StepShape
from gramstep.backends.protocols import RecordingStepper, StepRule
from gramstep.core.arrays import Array
from gramstep.core.tensors import TORCH_FORMATS, as_array
from gramstep.objective.targets import Targets

_SWEEP = 1024  # weights that a program decays or thresholds: several for each of its threads
_ONE_PROGRAM = {"SWEEP": _SWEEP, "num_warps": 8, "maxnreg": 255}  # it does it all, so it gets all the registers


@dataclass
class _Recording:
    gram: torch.Tensor | None
    """Where its launches look for their Gram blocks."""
    graph: torch.cuda.CUDAGraph | None = None


class CudaStepper(RecordingStepper):
    bundle_words = BUNDLE_WORDS

    def __init__(self, X: DeviceRows, targets: Targets, rule: StepRule) -> None:
        self._X, self._rule = X, rule
        self._targets, self._loss = losses.on_device(rule.loss, targets), losses.constants_of(rule.loss, X.width)
        self._outputs, self._storage = rule.loss.outputs, tl.dtype(rule.precision.margin)
        dtype = TORCH_FORMATS[rule.precision.weights]
        self._model = steps.Model(
            weights=device.zeros(self._outputs, X.width + 1, dtype=dtype),
            scalars=device.zeros(steps.OVERFLOWS.value + 1),
            origin=device.zeros(1, dtype=torch.int64),
            l1=None if rule.l1 is None else device.upload(rule.l1),
            duals=device.empty(0, dtype=dtype),
            margins=device.empty(0, dtype=TORCH_FORMATS[rule.precision.vector_wire]),
        )
        self._averaged, self._ridge = self._model.weights.clone(), device.upload(rule.ridge)
        self._recordings: dict[Hashable, _Recording] = {}
        self._rate: float | None = None
        self._origin = 0
        entries, sparse = X.stored / max(X.height, 1), X.indptr is not None
        self._shape = StepShape(rule.batch, X.width, entries, self._outputs, sparse, X.data.itemsize, dtype.itemsize)
        self._update_tile = self._shape.update(device.multiprocessors())

    def _reserve(self, rows: int) -> None:
        model, size = self._model, rows * self._outputs
        if size > len(model.duals):
            self._reset_graphs()  # they point at the old buffers
            self._model = model._replace(duals=model.duals.new_empty(size), margins=model.margins.new_empty(size))

    def _set(self, scalar: Any, value: float) -> None:
        self._model.scalars[scalar.value].fill_(value)  # a kernel; an assignment could copy from the host, and wait

    def _set_rate(self, rate: float) -> None:
        if rate != self._rate:
            self._rate = rate
            self._set(steps.RATE, rate)

    def _relative(self, start: int, stop: int) -> tuple[int, int]:
        return start - self._origin, stop - self._origin

    def _sweep(self, kernel: Any) -> None:
        grid = (cdiv(self._X.width + 1, _SWEEP),)
        device.launch(kernel, grid, self._X, self._model, self._outputs, _SWEEP)

    def _finish_step(self) -> None:
        if self._model.l1 is not None:
            self._sweep(steps.threshold)
            self._set(steps.PENDING, 0.0)

    def load(self, weights: Array, margin_scale: float) -> None:
        rule, model, self._rate = self._rule, self._model, None
        self._averaged.copy_(model.weights.copy_(device.upload(weights)))
        model.scalars.zero_()
        self._set(steps.CONSTANT, rule.constant)
        self._set(steps.DECAY, rule.decay)
        self._set(steps.INTERCEPT_DECAY, rule.intercept_decay)
        self._set(steps.MARGIN_SCALE, margin_scale)

    def unload(self) -> tuple[Array, float, int]:
        self._finish_step()
        loss, overflows = as_array(self._model.scalars[steps.LOSS.value :])
        return as_array(self._model.weights).astype(float), float(loss), int(overflows)

    def run(self, start: int, stop: int, rate: float) -> None:
        rule, tile = self._rule, self._shape.rows_in_registers()
        if start >= stop:
            return
        if tile is None and not self._shape.fits_one_program(swept=bool(rule.decay) or rule.l1 is not None):
            for first in range(start, stop, rule.batch):
                last = min(first + rule.batch, stop)
                self.advance(first, last, self.margins(first, last), None, rate)
            return
        self._reserve(min(rule.batch, self._X.height))
        self._set_rate(rate)
        arguments = self._X, self._targets, self._model, *self._relative(start, stop), rule.batch, self._storage
        with device.phase("steps"):
            if tile is None:
                device.launch(steps.run, (1,), *arguments, **self._loss, **tiling(self._X), **_ONE_PROGRAM)
            else:
                device.launch(serial_steps.run_in_registers, (1,), *arguments, self._loss["LOSS_FUNCTION"], **tile)

    def margins(self, start: int, stop: int) -> torch.Tensor:
        self._reserve(stop - start)
        self._finish_step()
        arguments = self._X, self._model, *self._relative(start, stop), self._storage, self._outputs
        with device.phase("margins"):
            tile = self._shape.margins()
            device.launch(steps.margins, (cdiv(stop - start, tile["ROWS"]),), *arguments, **tile)
        return self._model.margins[: (stop - start) * self._outputs]

    def gram(self, blocks: Sequence[tuple[int, int]]) -> torch.Tensor:
        with device.phase("row gram"):
            return row_grams(self._X, blocks, self._rule.batch, TORCH_FORMATS[self._rule.precision.gram_wire])

    def advance(self, start: int, stop: int, margins: torch.Tensor, gram: torch.Tensor | None, rate: float) -> None:
        self._reserve(stop - start)
        self._set_rate(rate)
        X, model, rule, rows = self._X, self._model, self._rule, self._relative(start, stop)
        with device.phase("recurrence"):
            tile = None if gram is None else self._shape.duals_in_registers(cdiv(stop - start, rule.batch))
            arguments = X, self._targets, model, margins, gram, *rows
            if tile is None:
                tile = self._shape.recurrence(gram is not None)
                device.launch(steps.recurrence, (1,), *arguments, rule.batch, **self._loss, **tile)
            else:
                kernel, function = serial_steps.recurrence_in_registers, self._loss["LOSS_FUNCTION"]
                device.launch(kernel, (1,), *arguments, function, **tile, DECAYS=bool(rule.decay))
        with device.phase("update"):
            if X.indptr is not None and rule.decay:
                self._sweep(steps.decay)
            tile = self._update_tile
            programs = cdiv(X.width, tile["COLUMNS"]) if X.indptr is None else cdiv(stop - start, tile["ROWS"])
            device.launch(steps.update, (programs,), X, model, *rows, self._outputs, **tile)

    def shrink(self, rate: float) -> None:
        self._finish_step()
        for weights in (self._model.weights, self._averaged):
            weights.div_(1 + rate * self._ridge)

    def change(self, share: float) -> torch.Tensor:
        return (share * (self._model.weights - self._averaged)).to(self._model.margins.dtype)

    def apply_average(self, change: torch.Tensor) -> None:
        torch.add(self._averaged, change, out=self._model.weights)
        self._finish_step()
        self._averaged.copy_(self._model.weights)

    @cached_property
    def _recorder(self) -> device.Recorder | None:
        return None if device.INTERPRETED else device.Recorder()

    def replay(self, key: Hashable, origin: int, rate: float, gram: Any, work: Callable[[Any], None]) -> None:
        # Now, so that the recording holds neither.
        self._set_rate(rate)
        self._origin = origin
        self._model.origin.fill_(origin)
        recording = self._recordings.get(key)
        if recording is None or self._recorder is None:  # kernels are compiled and buffers grown outside a recording
            own = None if gram is None else gram.clone()
            work(own)
            self._recordings[key] = _Recording(own)
            return
        if recording.gram is not None:
            recording.gram.copy_(gram)
        if recording.graph is None:
            with device.phase("record"):
                recording.graph = self._recorder.record(lambda: work(recording.gram))
        with device.phase("replay"):
            recording.graph.replay()

    def mark(self) -> Callable[[], bool]:
        return device.mark()

    def close(self) -> None:
        self._reset_graphs()
        self._recordings.clear()

    def _reset_graphs(self) -> None:
        for recording in self._recordings.values():
            graph, recording.graph = recording.graph, None
            if graph is not None:
                graph.reset()
        vars(self).pop("_recorder", None)  # torch cannot record into a pool whose graphs are all gone
