"""Compile what the backend launches, for GPUs that need not be there, and print a line of JSON for each kernel.

The backend runs on host tensors with its launches turned into compilations, so the block sizes and argument types
are those that it ships with. By default each kernel is compiled in a few forms; `--all` takes every loss and preset.
"""

import json
import os
import sys
from contextlib import nullcontext
from itertools import product

os.environ["TRITON_INTERPRET"] = "0"
os.environ["TRITON_DISABLE_LINE_INFO"] = "1"

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from gramstep.backends.cuda import device
from gramstep.backends.cuda.matrix import CudaMatrix
from gramstep.backends.protocols import StepRule
from gramstep.core.precision import FORMATS, PRESETS
from gramstep.objective import losses
from gramstep.objective.families import family_named
from gramstep.objective.losses import Loss
from gramstep.objective.targets import Targets

NAMES = "gaussian", "logistic", "poisson", "gamma", "tweedie", "hinge", "squared_hinge"
LOSSES = [*(family_named(name).loss for name in NAMES), Loss(losses.smoothed_hinge), Loss(None, outputs=3)]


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


def compile_instead(kernel, grid, *arguments, **constants):
    for capability in (80, 90):
        triton.runtime.driver.set_active(AbsentGpu(capability))
        compiled = kernel.warmup(*arguments, grid=grid, **constants)
        facts = {"kernel": kernel.__name__, "sm": capability, "shared": compiled.metadata.shared}
        marks = [mark for mark in ("mma.sync", "wgmma", "tf32") if mark in compiled.asm["ptx"]]
        print(json.dumps(facts | {"data": str(getattr(arguments[0], "data", torch.ones(0)).dtype), "marks": marks}))


def matrix(width, sparse, precision):
    X = CudaMatrix.like(np.ones((32, width), FORMATS[PRESETS[precision].data]))
    return X.compressed() if sparse else X


def targets(loss, plain):
    return Targets(np.ones(32)) if plain else Targets(np.ones(32), np.ones(32), np.ones((loss.outputs, 32)))


def gradient(X, loss, plain=False):
    return X.gradient(loss, targets(loss, plain), np.ones((loss.outputs, X.shape[1] + 1)))[2]


def statistics(X):
    ones, centre = np.ones(32), np.zeros(X.shape[1])
    X.margins(np.ones((1, X.shape[1] + 1)))
    X.transposed(ones[None])
    X.moments(ones, centre)
    X.squared_norms()
    X.gram(np.arange(32), ones, centre, FORMATS["fp64"])


def stepper(X, loss, precision, plain=False):
    ones = np.ones(X.shape[1] + 1)
    rule = StepRule(loss, PRESETS[precision], 4, 1.0, 0.1, 0.0, ones, None if plain else ones)
    return X.stepper(targets(loss, plain), rule)


def sgd(stepper):
    stepper.run(0, 32, 0.1)
    stepper.advance(0, 32, stepper.margins(0, 32), stepper.gram([(0, 32)]), 0.1)


def main():
    device.launch, device.phase, device.current = compile_instead, nullcontext, lambda: torch.device("cpu")
    device.resident_programs = lambda: 2
    logistic, softmax = Loss(losses.logistic), LOSSES[-1]
    dense, sparse = matrix(2000, False, "bf16"), matrix(28, True, "fp32")
    sgd(stepper(dense, logistic, "bf16", plain=True))
    sgd(stepper(sparse, softmax, "fp32"))
    for precision in ("fp64", "fp32", "fp16"):
        stepper(matrix(2000, False, precision), logistic, precision).gram([(0, 32)])
    gradient(dense, logistic, plain=True)
    gradient(sparse, softmax)
    statistics(sparse)
    for loss in LOSSES[:-1]:
        sparse.derivatives(loss, targets(loss, False), device.zeros(loss.outputs, 32))
    if "--all" in sys.argv:
        for X in (dense, sparse):  # Triton turns an argument that equals 1 into a constant
            one_row = X.select(np.arange(1))
            one_row.derivatives(logistic, targets(logistic, True), gradient(one_row, logistic))
            one_row.gram(np.arange(1), np.ones(1), np.zeros(X.shape[1]), FORMATS["fp64"])
            sgd(stepper(one_row, logistic, "bf16"))
        forms = product(product([1, 28, 2000, 4099], [False, True]), PRESETS)
        for at, ((width, is_sparse), precision) in enumerate(forms):
            X, loss = matrix(width, is_sparse, precision), LOSSES[(at + at // 10) % len(LOSSES)]
            gradient(X, loss, plain=at % 3 == 0)
            statistics(X)
            sgd(stepper(X, loss, precision, plain=at % 3 == 0))


if __name__ == "__main__":
    main()
