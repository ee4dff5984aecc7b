"""The GPU backend against its targets, on generated data. Under torchrun it runs the SGD race alone, on all ranks.

With TRITON_INTERPRET=1 it runs at toy sizes, which tests this script and measures nothing.
"""

import argparse
import statistics
import sys
import time
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))

import numpy as np
import torch

import gramstep as gs
from gramstep.backends.cuda import device
from gramstep.backends.cuda.copies import from_tensor
from gramstep.backends.cuda.matrix import CudaMatrix
from gramstep.backends.cuda.row_gram import row_grams
from gramstep.comm.launch import world
from gramstep.objective.families import family_named
from gramstep.objective.targets import Targets

TOY = device.INTERPRETED
PROBLEMS = {
    "epsilon": ("logistic", 400_000, 2000),
    "SUSY": ("logistic", 5_000_000, 18),
    "HIGGS": ("logistic", 11_000_000, 28),
    "linear": ("gaussian", 400_000, 1000),
    "poisson": ("poisson", 1_000_000, 200),
}
BATCH, S, EPOCHS = (8, 2, 3) if TOY else (32, 16, 4)


def generated(name, rank=0, ranks=1):
    """This rank's rows, made on the device. Only the shape is that of the named data set."""
    family, rows, columns = PROBLEMS[name]
    rows, columns = (32, 5) if TOY else (rows // ranks, columns)
    torch.manual_seed(0)
    w = torch.randn(columns, device=device.current()) / columns**0.5
    torch.manual_seed(1 + rank)
    X = torch.randn(rows, columns, device=device.current())
    z = X @ w
    if family == "logistic":
        return X, torch.bernoulli(z.sigmoid()), partial(gs.LogisticRegression, C=1.0)
    y = torch.poisson((z / 2).exp()) if family == "poisson" else z + torch.randn_like(z)
    return X, y, partial(gs.GLMRegressor, family, alpha=1e-6)


def seconds(work, calls=1 if TOY else 10):
    """Of one call: the median of five timings, after a first call that compiles."""
    wait, timings = (lambda: None) if TOY else torch.cuda.synchronize, []
    work()
    for _ in range(1 if TOY else 5):
        wait()
        began = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        timings.append((time.perf_counter() - began) / calls)
    return statistics.median(timings)


def verdict(met):
    return "not judged" if TOY else "met" if met else "MISSED"


def race(X, y, estimator, comm):
    """The first epoch runs from Python and the second is recorded, so the last is a pure replay."""
    budget = 1 << 20 if TOY else min(comm.allgather(int(device.free_bytes() / 2)))

    def fit(precision, s):
        solver = gs.SGD(batch_size=BATCH, s=s, epochs=EPOCHS, grid=(1, comm.size), gram_memory=budget)
        result = estimator(solver=solver, precision=precision, device="cuda").fit(X, y, comm=comm).result_
        return result.history[-1]["seconds"] - result.history[-2]["seconds"], result.seconds, result.objective

    plain = fit("fp32", 1)
    for precision in ("bf16", "bf16-wire") if comm.size > 1 else ("bf16",):
        ours = fit(precision, S)
        speed, excess = plain[0] / ours[0], ours[2] / plain[2] - 1
        yield (
            f"{precision} CA-SGD {ours[0]:.3g} s an epoch ({ours[1]:.3g} s in all), "
            f"fp32 SGD {plain[0]:.3g} s ({plain[1]:.3g} s): {speed:.2f}x"
            + (f" (target 6.8x: {verdict(speed >= 6.8)})" if comm.size > 1 else "")
        )
        yield f"{precision} loss {excess:+.3%} (target 0.5%: {verdict(abs(excess) <= 0.005)})"


def gram_against_cublas(X):
    height = BATCH * S
    count = min(64, len(X) // height)
    Y = X[: count * height].bfloat16()
    rows, blocks = from_tensor(Y), [(at * height, (at + 1) * height) for at in range(count)]
    stacked = Y.view(count, height, -1)
    ours = seconds(lambda: row_grams(rows, blocks, BATCH, torch.float32))
    theirs = seconds(lambda: torch.bmm(stacked, stacked.mT, **({} if TOY else {"out_dtype": torch.float32})))
    yield f"{count} bf16 Gram blocks: packed triangles {ours * 1e6:.3g} us, cuBLAS's full squares {theirs * 1e6:.3g} us"


def gradient_against_copy(X, y, family):
    """A copy reads and writes each byte. The pass reads X and y and writes margins; its time includes the host's."""
    matrix, targets = CudaMatrix(from_tensor(X)), Targets(y.double().cpu().numpy())
    coef, spare = np.full((1, X.shape[1] + 1), 0.01), torch.empty_like(X)
    ours = (X.nbytes + 16 * len(X)) / seconds(lambda: matrix.gradient(family_named(family).loss, targets, coef))
    copy = 2 * X.nbytes / seconds(lambda: spare.copy_(X))
    share = f"{ours / copy:.0%} (target 80%: {verdict(ours >= 0.8 * copy)})"
    yield f"gradient pass {ours / 1e9:.3g} GB/s, copy {copy / 1e9:.3g} GB/s: {share}"


def auto_against_cpu(X, y, estimator):
    """Each device is timed on its second fit, with the data already in its own memory."""

    def fit(X, name):
        estimator(device=name).fit(X, y)
        began = time.perf_counter()
        result = estimator(device=name).fit(X, y).result_
        return time.perf_counter() - began, result

    (ours, gpu), (theirs, cpu) = fit(X, "cuda"), fit(X.cpu().numpy(), "cpu")
    yield (
        f"auto {ours:.3g} s, on {cpu.plan.threads} CPU threads {theirs:.3g} s: {theirs / ours:.2f}x; "
        f"objectives differ by {abs(gpu.objective / cpu.objective - 1):.1e}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    names, comm = parser.parse_args().problems, world("cuda")
    device.select_gpu()
    say = partial(print, flush=True) if comm.rank == 0 else lambda _: None
    where = (
        "NO MEASUREMENT: toy sizes under the interpreter" if TOY else f"{comm.size} x {torch.cuda.get_device_name()}"
    )
    say(f"{where}; torch {torch.__version__}; batches of {BATCH}, s = {S}, {EPOCHS} epochs")
    for name in names:
        X, y, estimator = generated(name, comm.rank, comm.size)
        say(f"{name}, generated: {len(X) * comm.size:,} x {X.shape[1]:,}")
        parts = [race(X, y, estimator, comm)]
        if comm.size == 1:
            family = PROBLEMS[name][0]
            parts += [gram_against_cublas(X), gradient_against_copy(X, y, family), auto_against_cpu(X, y, estimator)]
        for part in parts:
            for line in part:
                say(f"  {'(no measurement) ' * TOY}{line}")


if __name__ == "__main__":
    main()
