"""The card: finding it, its memory, and launching on it. Under TRITON_INTERPRET=1 the kernels run on the host."""

import gc
import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
import torch
import triton

from gramstep.backends.cuda.cards import Card
from gramstep.backends.cuda.toolchain import triton_lacks
from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, option
from gramstep.core.tensors import as_tensor

INTERPRETED = bool(triton.knobs.runtime.interpret)

_LOCAL_RANKS = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
_PRETENDED = Card("Triton's interpreter", 108, 1.4e9, 1.5e12, 40e9)  # an A100's figures, so that plans are a card's


def select_gpu() -> None:
    """Make sure of a GPU. A launched rank takes its local rank's, unless the program has already chosen."""
    if INTERPRETED:
        return
    wanted, instead = option("device", "cuda"), option("device", "cpu")
    if not torch.cuda.is_available() or torch.version.cuda is None:
        why = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        raise InputError(f"{wanted} needs an NVIDIA GPU, but torch {torch.__version__} {why}; use {instead}")
    local_rank = next((os.environ[name] for name in _LOCAL_RANKS if name in os.environ), "")
    if local_rank.isdigit() and not torch.cuda.is_initialized():
        torch.cuda.set_device(int(local_rank) % torch.cuda.device_count())
    if torch.cuda.get_device_capability() < (8, 0):
        raise InputError(f"{torch.cuda.get_device_name()} is older than compute capability 8.0; use {instead}")
    if lack := triton_lacks():
        raise InputError(f"{wanted} needs {lack}")


def card() -> Card:
    """As it describes itself: no timing, so that the same card gives the same plan."""
    if INTERPRETED:
        return _PRETENDED
    own = torch.cuda.get_device_properties(current())
    bandwidth = 2 * own.memory_clock_rate * 1e3 * own.memory_bus_width / 8  # on both edges of a clock given in kHz
    return Card(own.name, own.multi_processor_count, own.clock_rate * 1e3, bandwidth, free_bytes())


def arithmetic() -> tuple[object, ...]:
    """What decides the last bits of a result: the card, how many programs share a sum, and the libraries."""
    return card().name, multiprocessors(), torch.__version__, triton.__version__


def current() -> torch.device:
    return torch.device("cpu") if INTERPRETED else torch.device("cuda", torch.cuda.current_device())


def multiprocessors() -> int:
    return 1 if INTERPRETED else torch.cuda.get_device_properties(current()).multi_processor_count


def free_bytes() -> float:
    """What the driver has left, and what torch holds but does not use."""
    if INTERPRETED:
        return math.inf
    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()


@contextmanager
def allocating(what: str, needed: int) -> Iterator[None]:
    """Around the allocation of `needed` bytes. One rank may fail alone, and a MemoryError ends the whole job."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise MemoryError(
            f"{what} needs {needed:,} bytes on the GPU and {free_bytes():,} are free; "
            f"pass X in a narrower type, split its rows over more GPUs, or use {option('device', 'cpu')}"
        ) from None


def upload(array: Array, dtype: torch.dtype | None = None) -> torch.Tensor:
    return as_tensor(array).to(current(), dtype, copy=True)


def empty(*shape: int, dtype: torch.dtype = torch.float64) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device=current())


def zeros(*shape: int, dtype: torch.dtype = torch.float64) -> torch.Tensor:
    return torch.zeros(shape, dtype=dtype, device=current())


def message(length: int) -> torch.Tensor:
    """Something to time a sum with."""
    return zeros(length, dtype=torch.float32)


def wait() -> None:
    if not INTERPRETED:
        torch.cuda.current_stream().synchronize()


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    if all(grid):
        with np.errstate(all="ignore") if INTERPRETED else nullcontext():  # a GPU overflows in silence
            kernel[grid](*arguments, enable_fp_fusion=True, **constants)  # later Tritons do not fuse unasked


def phase(name: str) -> AbstractContextManager[Any]:
    """A named range on Nsight's timeline."""
    return nullcontext() if INTERPRETED else torch.cuda.nvtx.range(f"gramstep {name}")


def mark() -> Callable[[], bool]:
    """Whether the work queued so far is done. Any thread may ask."""
    if INTERPRETED:
        return lambda: True
    event, index = torch.cuda.Event(), torch.cuda.current_device()
    event.record()

    def done() -> bool:
        with torch.cuda.device(index):  # a new thread starts on GPU 0
            return bool(event.query())

    return done


@contextmanager
def _without_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Recorder:
    """Records CUDA graphs. They share one pool for their temporaries, so they must be replayed one at a time."""

    def __init__(self) -> None:
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def record(self, work: Callable[[], None]) -> torch.cuda.CUDAGraph:
        """Nothing runs until the graph is replayed. Unlike `torch.cuda.graph`, this does not wait for the device."""
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), _without_collection():  # destroying any graph would spoil the capture
            graph.capture_begin(pool=self._pool, capture_error_mode="thread_local")  # NCCL's watchdog polls events
            try:
                work()
            except BaseException:
                with suppress(RuntimeError):  # the capture may be what failed
                    graph.capture_end()
                graph.reset()  # the traceback would keep it, and NCCL's teardown waits for it
                raise
            graph.capture_end()
        torch.cuda.current_stream().wait_stream(self._stream)
        return graph
