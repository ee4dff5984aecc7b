"""Compile what the backend launches, for GPUs that need not be there, and print a line of JSON for each kernel.

The backend runs on host tensors with its launches turned into compilations, so the block sizes and argument types
are those that it ships with. By default each kernel is compiled once for sm_90, and with `--sm-80` those that use
Tensor Cores for sm_80 too. `--all` takes both for every kernel, at widths 28, 1000 and 2000 and at the extremes.
"""

import functools
import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from itertools import product

os.environ["TRITON_INTERPRET"] = "0"
os.environ["TRITON_DISABLE_LINE_INFO"] = "1"

import numpy as np
import scipy.sparse as sp
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from gramstep.backends.cuda import device
from gramstep.backends.cuda.losses import constants_of
from gramstep.backends.cuda.matrix import CudaMatrix
from gramstep.backends.protocols import ModelBlock, StepRule
from gramstep.core.arrays import Csr
from gramstep.core.precision import FORMATS, PRESETS
from gramstep.objective import losses
from gramstep.objective.losses import Loss
from gramstep.objective.targets import Targets

EVERYTHING = "--all" in sys.argv
HEIGHT = 131  # odd, so that only X is loaded 16 bytes at a time
SINGLE, DOUBLE = FORMATS["fp32"], FORMATS["fp64"]
LINKS = losses.identity_link, losses.inverse_link
FUNCTIONS = [
    *(each for each in vars(losses).values() if getattr(each, "__annotations__", {}).get("return") is losses.Terms),
    *(losses.composed(link, losses.negative_binomial) for link in LINKS),
]
LOSSES = [Loss(function) for function in FUNCTIONS if function not in LINKS]
LOGISTIC, SOFTMAX = Loss(losses.logistic), Loss(None, outputs=3)
INSTRUCTIONS = {
    "vector loads": r"ld\.global\S*\.v4\.b32|cp\.async\.cg",
    "asynchronous loads": r"cp\.async\.cg",
    "atomics": r"\s(?:atom|red)\.",
    "float atomics": r"\s(?:atom|red)\.\S*f\d\d",
    "mma": r"\smma\.sync",
    "wgmma": r"wgmma\.mma_async",
    "tf32": r"mma\S*\.tf32",
    "conversions": r"cvt\.f64\.f32",
    "divisions": r"(?:div|rcp)\.rn\.f64",
}
case, seen = {}, set()


class AbsentGpu:
    """As much of a driver as compiling needs."""

    def __init__(self, capability):
        self.capability = capability

    def get_current_device(self):
        return self.capability

    def get_current_stream(self, _):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


@functools.cache
def resources(cubin):
    """A thread's registers, and the bytes of its stack, which is where they spill."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    registers, stack = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
    return {"registers": int(registers), "stack": int(stack)}


def compile_instead(kernel, grid, *arguments, **constants):
    if not (EVERYTHING or case["again"]) and kernel in seen:
        return
    seen.add(kernel)
    for capability in (90, 80):
        triton.runtime.driver.set_active(AbsentGpu(capability))
        compiled = kernel.warmup(*arguments, grid=grid, enable_fp_fusion=True, **constants)
        counts = {name: len(re.findall(pattern, compiled.asm["ptx"])) for name, pattern in INSTRUCTIONS.items()}
        facts = {"kernel": kernel.__name__, "sm": capability, "shared": compiled.metadata.shared}
        print(json.dumps(case | facts | counts | resources(compiled.asm["cubin"])), flush=True)
        if not (EVERYTHING or ("--sm-80" in sys.argv and (counts["mma"] or counts["wgmma"]))):
            break


@triton.jit
def every_loss(values, FUNCTIONS: tl.constexpr):
    z = tl.load(values + tl.arange(0, 32))
    for at in tl.static_range(len(FUNCTIONS)):
        value, slope, curvature = FUNCTIONS[at](z * z, z, tl.load(values))
        z = value + slope + curvature
    tl.store(values + tl.arange(0, 32), z)


def matrix(width, storage="fp32", sparse=False, height=HEIGHT, again=False):
    """What is compiled from now on is reported as for this matrix. By default, only if it is new or asked `again`."""
    case.update(width=width, data=storage, sparse=sparse, again=again, loss=None)
    if not sparse:
        return CudaMatrix.like(np.ones((height, width), FORMATS[storage]))
    X = sp.csr_array(np.ones((height, 1)) * (np.arange(width) < (100 if width > 2000 else 4)))
    return CudaMatrix.like(Csr(X.data.astype(FORMATS[storage]), X.indices, X.indptr.astype(np.int64), width))


def targets(X, loss, plain):
    case.update(loss="softmax" if loss.softmax else loss.function.__qualname__)
    ones = np.ones(X.shape[0])
    return Targets(ones) if plain else Targets(ones, ones, np.ones((loss.outputs, len(ones))))


def gradient(X, loss, plain=False):
    return X.gradient(loss, targets(X, loss, plain), np.ones((loss.outputs, X.shape[1] + 1)))[2]


def block(X, loss, models, dtype):
    (height, width), own = X.shape, targets(X, loss, False)
    coefs = np.ones((models, loss.outputs, width + 1))
    X.gradients(loss, own, ModelBlock(coefs, np.zeros(height, np.int32), np.ones((models, 2)), np.ones(width), dtype))
    X.losses(loss, own, coefs, np.arange(height))


def gram(X, dtype):
    X.gram(np.arange(X.shape[0]), np.ones(X.shape[0]), np.zeros(X.shape[1]), dtype)


def statistics(X):
    ones, centre = np.ones(X.shape[0]), np.zeros(X.shape[1])
    X.margins(np.ones((1, X.shape[1] + 1)))
    X.transposed(ones[None])
    X.moments(ones, centre)
    X.squared_norms()
    X.row_hashes()
    X.cells_among(np.array([9.0, 99.0]), 999.0)
    X.select(dtype=FORMATS["bf16"])
    X.dense()
    gram(X, DOUBLE)


def stepper(X, loss, precision, plain=False, batch=32):
    ones = np.ones(X.shape[1] + 1)
    rule = StepRule(loss, PRESETS[precision], batch, 1.0, 0.1, 0.0, ones, None if plain else ones)
    return X.stepper(targets(X, loss, plain), rule)


def sgd(stepper):
    stepper.run(0, 128, 0.1)
    stepper.advance(0, 128, stepper.margins(0, 128), stepper.gram([(0, 128)]), 0.1)


def each_kernel():
    for width in (28, 1000, 2000):
        gradient(matrix(width, again=True), LOGISTIC, plain=True)
    gradient(matrix(28), SOFTMAX)
    gradient(matrix(1000), Loss(None, outputs=20))
    statistics(matrix(28))
    gram(matrix(2000, again=True), SINGLE)
    statistics(matrix(1000, sparse=True))
    sgd(stepper(matrix(2000, "bf16"), LOGISTIC, "bf16", plain=True))
    sgd(stepper(matrix(28, sparse=True), SOFTMAX, "fp32"))
    stepper(matrix(2000, again=True), LOGISTIC, "fp32").gram([(0, 128)])
    case.update(width=None, loss=None)
    functions = tuple(constants_of(loss, 1)["LOSS_FUNCTION"] for loss in LOSSES)
    compile_instead(every_loss, (1,), device.zeros(32), functions)


def every_form():
    for width, sparse in [(28, False), (1000, False), (2000, False), (1000, True)]:
        X = matrix(width, sparse=sparse)
        statistics(X)
        gram(X, SINGLE)
        for loss in (LOGISTIC, Loss(None, outputs=16 if width == 28 else 100)):
            X.derivatives(loss, targets(X, loss, False), gradient(X, loss))
        block(X, LOGISTIC, 100, SINGLE)
        X.many_moments(np.ones((100, HEIGHT)), np.zeros(width), (4,))
    for width, precision in product([28, 1000, 2000], ["fp32", "bf16"]):
        sgd(stepper(matrix(width, precision), LOGISTIC, precision, plain=True))
    for width in (28, 1000):
        X = matrix(width, "bf16")
        gradient(X, SOFTMAX)
        block(X, LOGISTIC, 20, SINGLE)
        gram(X, SINGLE)
        gram(X, DOUBLE)
    # Triton turns an argument that equals 1 into a constant.
    for (sparse, precision), loss in zip([(False, "fp16"), (True, "fp64")], LOSSES[-2:], strict=True):
        X = matrix(1, precision, sparse, height=1)
        gradient(X, loss)
        block(X, loss, 3, SINGLE)
        statistics(X)
        sgd(stepper(X, loss, precision))
    for width, classes in [(63, 16), (4096, 100)]:  # these take the most shared memory
        X = matrix(width, "fp64")
        gradient(X, LOGISTIC)
        gradient(X, Loss(None, outputs=classes))
        gram(X, SINGLE)
        gram(X, DOUBLE)


if __name__ == "__main__":
    device.launch, device.phase, device.current = compile_instead, nullcontext, lambda: torch.device("cpu")
    device.multiprocessors = lambda: 1
    each_kernel()
    if EVERYTHING:
        every_form()
