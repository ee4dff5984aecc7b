"""The `Stepper` of the CUDA backend. Between `load` and `unload` it only queues work, and never waits for it."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import torch
import triton.language as tl
from triton import cdiv

from gramstep.backends.cuda import device, losses, steps
from gramstep.backends.cuda.row_gram import row_grams
from gramstep.backends.cuda.rows import TALL_TILE, DeviceRows, tiling
from gramstep.backends.protocols import StepRule
from gramstep.core.arrays import Array
from gramstep.core.tensors import TORCH_FORMATS, as_array
from gramstep.objective.targets import Targets

ONE_PROGRAM_ENTRIES = 1 << 14  # a step that touches more is spread over the card
_MOST_GRAPHS = 4096  # each holds memory on the host and on the card
_SWEEP = 1024  # weights that a program decays or thresholds: several for each of its threads
# A block has few rows, so long ones are tiled to give many programs a short loop each.
_LONG_ROW, _LONG_ROW_TILE = 512, {"ROWS": 2, "COLUMNS": 1024}
_RECURRENCE_TILE = {"ROWS": 32, "COLUMNS": 128, "num_warps": 8}  # one program does it all, so it gets more warps


class CudaStepper:
    def __init__(self, X: DeviceRows, targets: Targets, rule: StepRule) -> None:
        self._X, self._rule, self._tiling = X, rule, tiling(X)
        self._targets, self._loss = losses.on_device(rule.loss, targets), losses.constants_of(rule.loss, X.width)
        self._outputs, self._storage = rule.loss.outputs, tl.dtype(rule.precision.margin)
        dtype = TORCH_FORMATS[rule.precision.weights]
        self._model = steps.Model(
            weights=device.zeros(self._outputs, X.width + 1, dtype=dtype),
            scalars=device.zeros(steps.OVERFLOWS.value + 1),
            l1=None if rule.l1 is None else device.upload(rule.l1),
            duals=device.empty(0, dtype=dtype),
            margins=device.empty(0, dtype=TORCH_FORMATS[rule.precision.vector_wire]),
        )
        self._averaged, self._ridge = self._model.weights.clone(), device.upload(rule.ridge)
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph] = {}
        self._rate: float | None = None
        swept = X.width if rule.decay or rule.l1 is not None else 0
        row_length = X.stored / max(X.height, 1)
        self._step_entries = self._outputs * (rule.batch * row_length + swept)
        self._margin_tile = _LONG_ROW_TILE if row_length > _LONG_ROW else self._tiling
        self._update_tile = TALL_TILE if X.indptr is None else self._margin_tile

    def _reserve(self, rows: int) -> None:
        model, size = self._model, rows * self._outputs
        if size > len(model.duals):
            self._model = model._replace(duals=model.duals.new_empty(size), margins=model.margins.new_empty(size))
            self._graphs.clear()  # they point at the old buffers

    def _set(self, scalar: Any, value: float) -> None:
        self._model.scalars[scalar.value].fill_(value)  # a kernel; an assignment could copy from the host, and wait

    def _set_rate(self, rate: float) -> None:
        if rate != self._rate:
            self._rate = rate
            self._set(steps.RATE, rate)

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
        loss, overflows = self._model.scalars[steps.LOSS.value :].tolist()
        return as_array(self._model.weights).astype(float), loss, int(overflows)

    def run(self, start: int, stop: int, rate: float) -> None:
        batch = self._rule.batch
        if self._step_entries > ONE_PROGRAM_ENTRIES:
            for first in range(start, stop, batch):
                last = min(first + batch, stop)
                self.advance(first, last, self.margins(first, last), None, rate)
            return
        self._reserve(min(batch, self._X.height))
        self._set_rate(rate)
        arguments = self._X, self._targets, self._model, start, stop, batch, self._storage
        with device.phase("steps"):
            device.launch(steps.run, (1,), *arguments, **self._loss, **self._tiling, SWEEP=_SWEEP)

    def margins(self, start: int, stop: int) -> torch.Tensor:
        self._reserve(stop - start)
        self._finish_step()
        arguments, tile = (self._X, self._model, start, stop, self._storage, self._outputs), self._margin_tile
        with device.phase("margins"):
            device.launch(steps.margins, (cdiv(stop - start, tile["ROWS"]),), *arguments, **tile)
        return self._model.margins[: (stop - start) * self._outputs]

    def gram(self, blocks: Sequence[tuple[int, int]]) -> torch.Tensor:
        with device.phase("row gram"):
            return row_grams(self._X, blocks, self._rule.batch, TORCH_FORMATS[self._rule.precision.gram_wire])

    def advance(self, start: int, stop: int, margins: torch.Tensor, gram: torch.Tensor | None, rate: float) -> None:
        self._reserve(stop - start)
        self._set_rate(rate)
        X, model, tile = self._X, self._model, self._update_tile
        with device.phase("recurrence"):
            arguments = X, self._targets, model, margins, gram, start, stop, self._rule.batch
            device.launch(steps.recurrence, (1,), *arguments, **self._loss, **_RECURRENCE_TILE)
        with device.phase("update"):
            if X.indptr is not None and self._rule.decay:
                self._sweep(steps.decay)
            programs = cdiv(X.width, tile["COLUMNS"]) if X.indptr is None else cdiv(stop - start, tile["ROWS"])
            device.launch(steps.update, (programs,), X, model, start, stop, self._outputs, **tile)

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

    def replay(self, key: Hashable, rate: float, work: Callable[[], None]) -> None:
        self._set_rate(rate)  # now, so that the recording holds no rate
        if key not in self._graphs:
            if self._recorder is None or len(self._graphs) >= _MOST_GRAPHS:
                work()
                return
            with device.phase("record"):
                self._graphs[key] = self._recorder.record(work)
        with device.phase("replay"):
            self._graphs[key].replay()
