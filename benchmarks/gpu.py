"""The GPU backend against its targets, on generated data. Under torchrun it runs the SGD race alone, on all ranks.

The parts, and the problems in each, come in order of importance. One that fails prints its traceback, and the rest go
on. With TRITON_INTERPRET=1 it runs at toy sizes, which tests this script and measures nothing.
"""

import argparse
import faulthandler
import os
import signal
import statistics
import sys
import time
import traceback
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))

import numpy as np
import torch
import torch.distributed as dist
import workloads
from torch_lbfgs import TorchProblem

import gramstep as gs
from gramstep.backends.cuda import device
from gramstep.comm import as_communicator
from gramstep.comm.launch import ending_job_on_failure, world
from gramstep.fitting.devices import as_matrix
from gramstep.objective.families import family_named
from gramstep.objective.targets import Targets

TOY = device.INTERPRETED
TOY_ROWS, TOY_COLUMNS = 32, 3
SHAPES = {
    "epsilon": ("logistic", 400_000, 2000),
    "HIGGS": ("logistic", 11_000_000, 28),
    "linear": ("gaussian", 400_000, 1000),
    "Poisson": ("poisson", 1_000_000, 200),
    "SUSY": ("logistic", 5_000_000, 18),
}
WORKLOADS = {
    "narrow": workloads.narrow,
    "wide": workloads.wide,
    "probe": partial(workloads.embeddings, classes=3 if TOY else 100),
}
BATCH, S, EPOCHS = (8, 2, 2) if TOY else (32, 16, 5)
GAP = 1e-4


class Bench:
    """A rehearsal makes each of our own calls once, which compiles their kernels."""

    def __init__(self, comm, rehearsal):
        self.comm, self.rehearsal, self.repeats = comm, rehearsal, 0 if rehearsal or TOY else 3

    def timed(self, work, calls=1):
        """The median seconds of one call, after a first that compiles; and what the last returned."""
        timings = []
        for run in [1] + [calls] * self.repeats:
            device.wait()
            began = time.perf_counter()
            for _ in range(run):
                outcome = work()
            device.wait()
            timings.append((time.perf_counter() - began) / run)
        return statistics.median(timings[1:] or timings), outcome

    def replayed(self, work, calls=20):
        """The seconds of one call inside a graph, so with nothing of the host's."""
        if TOY:
            return self.timed(work)[0]
        graph = device.Recorder().record(lambda: [work() for _ in range(calls)])
        try:
            return self.timed(graph.replay)[0] / calls
        finally:
            graph.reset()


def verdict(target, met):
    return f"(target {target}: {'not judged' if TOY else 'met' if met else 'MISSED'})"


def generated(name, rank=0, ranks=1):
    """This rank's rows, made on the device. Only the shape is that of the named data set."""
    family, rows, columns = SHAPES[name]
    rows, columns = (TOY_ROWS, TOY_COLUMNS) if TOY else (rows // ranks, columns)
    torch.manual_seed(0)
    w = torch.randn(columns, device=device.current()) / columns**0.5
    torch.manual_seed(1 + rank)
    X = torch.randn(rows, columns, device=device.current())
    z = X @ w
    if family == "logistic":
        return X, torch.bernoulli(z.sigmoid()), partial(gs.LogisticRegression, C=1.0)
    y = torch.poisson((z / 2).exp()) if family == "poisson" else z + torch.randn_like(z)
    return X, y, partial(gs.GLMRegressor, family, alpha=1e-6)


def loaded(make):
    """A workload, and its X and y on the card."""
    work = make(TOY_ROWS) if TOY else make()
    X = work.X[:, :TOY_COLUMNS] if TOY and isinstance(work.X, np.ndarray) else work.X
    if isinstance(X, np.ndarray):
        tensor = torch.tensor(X)
    else:
        with warnings.catch_warnings(action="ignore"):  # that CSR tensors are new
            tensor = torch.sparse_csr_tensor(*map(torch.tensor, (X.indptr, X.indices, X.data)), X.shape)
    return replace(work, X=X), tensor.to(device.current()), torch.tensor(work.y, device=device.current())


def size(X, ranks=1):
    return f"{X.shape[0] * ranks:,} x {X.shape[1]:,}"


def gradient_pass(bench, name):
    """A copy reads and writes each byte. The pass reads X and y, and writes the margins."""
    X, y, _ = generated(name)
    matrix, spare, loss = as_matrix(X, "cuda", 1), torch.empty_like(X), family_named(SHAPES[name][0]).loss
    targets, coef = Targets(matrix.buffer(y.double().cpu().numpy())), np.full((1, X.shape[1] + 1), 0.01)
    call = partial(matrix.gradient, loss, targets, coef)
    with mock.patch.object(device, "launch", wraps=device.launch) as launch:
        call()
    launches = [partial(device.launch, *each.args, **each.kwargs) for each in launch.call_args_list]
    copying = partial(spare.copy_, X)  # a graph's copy may go by another route, and a slow one would flatter the pass
    copy = 2 * X.nbytes / min(bench.replayed(copying), bench.timed(copying, calls=20)[0])
    yield f"{size(X)}: a copy moves {copy / 1e9:,.0f} GB/s"
    alone = bench.replayed(lambda: [each() for each in launches])
    for what, seconds in {"its kernels alone": alone, "the whole call": bench.timed(call, calls=20)[0]}.items():
        share = (X.nbytes + 16 * len(X)) / seconds / copy
        yield f"{what} {seconds * 1e6:,.0f} us, {share:.0%} of the copy's bandwidth {verdict('80%', share >= 0.8)}"


def whole_fit(bench, name):
    """Every answer is judged by a float64 objective in plain PyTorch."""
    work, X, y = loaded(WORKLOADS[name])
    problem = TorchProblem(X, y, work.alpha, softmax=work.family == "softmax")

    def ours(**settings):
        seconds, model = bench.timed(lambda: work.model(device="cuda", **settings).fit(X, y))
        return seconds, problem.parameters(model.coef_, model.intercept_), model.result_

    tight, best, result = ours()
    optimum = problem.exact(best)
    yield (
        f"{size(X)}: at the default tol {tight * 1e3:.4g} ms ({result.plan.solver}, {len(result.history)} steps); "
        f"the gradient there is {problem.gradient_left(best):.1e} of that at zero"
    )
    loose, found, result = ours(tol=GAP)
    gap = problem.exact(found) / optimum - 1
    yield f"at tol={GAP:g} {loose * 1e3:.4g} ms ({len(result.history)} steps), to a gap of {gap:.1e}"
    if bench.rehearsal:
        return
    peers = []
    for history in (10, 100):  # SciPy's default, and torch's
        evaluations, reached = problem.evaluations_to(optimum * (1 + GAP), history)
        if not reached:
            yield f"PyTorch's L-BFGS with {history} pairs was given up after {evaluations} evaluations"
            continue
        seconds, found = bench.timed(partial(problem.lbfgs, history, evaluations))
        peers.append(seconds)
        yield (
            f"PyTorch's L-BFGS with {history} pairs {seconds * 1e3:.4g} ms ({evaluations} evaluations), "
            f"to a gap of {problem.exact(found) / optimum - 1:.1e}"
        )
    if peer := min(peers, default=None):
        met = peer >= 10 * loose and gap <= GAP
        yield f"{peer / loose:.2f}x sooner to {GAP:g} {verdict('10x', met)}; at the default tol {peer / tight:.2f}x"


def sgd_race(bench, name):
    """An epoch's time leaves out the first two, which compile, form the Gram blocks and record. A fit's has it all."""
    comm = bench.comm
    X, y, estimator = generated(name, comm.rank, comm.size)

    def fit(precision, batch, s):
        solver = gs.SGD(batch_size=batch, s=s, epochs=EPOCHS, grid=(1, comm.size))
        model = estimator(solver=solver, precision=precision, device="cuda", random_state=0)
        result = [model.fit(X, y, comm=comm).result_ for _ in range(1 + bool(bench.repeats))][-1]
        epoch = np.median(np.diff([record["seconds"] for record in result.history])[-max(EPOCHS - 2, 1) :])
        method = f"{precision}, batch {result.plan.batch_size}, s = {result.plan.s}"
        return epoch, result, f"{method}: {epoch * 1e3:.4g} ms an epoch, {result.seconds * 1e3:.4g} ms in all"

    epoch, plain, text = fit("fp32", BATCH, 1)
    yield f"{size(X, comm.size)}, {EPOCHS} epochs. {text}"
    rivals = [("bf16", BATCH, S), *[("bf16-wire", BATCH, S)] * (comm.size > 1), ("bf16", BATCH, "auto")]
    for rival in [*rivals, ("bf16", "auto", "auto")][: 1 if TOY else None]:
        own, result, text = fit(*rival)
        excess = result.objective / plain.objective - 1
        speed = f"{epoch / own:.2f}x an epoch, {plain.seconds / result.seconds:.2f}x in all"
        loss = f"loss {excess:+.3%} {verdict('0.5%', excess <= 0.005)}"
        yield f"{'automatic: ' * ('auto' in rival)}{text}; {speed}; {loss}"


def against_the_cpu(bench, name):
    """Each device has the data in its own memory."""
    is_path, clicks = name == "lasso path", partial(workloads.clicks, bits=3 if TOY else 20)
    work, X, y = loaded(workloads.tall if is_path else clicks)

    def objectives(where, *data):
        model = replace(work, l1=is_path).model(device=where, tol=GAP)
        if not is_path:
            return model.fit(*data).result_.objective
        return model.path(*data, **{"alphas": 2, "min_ratio": 0.8} if TOY else {}).objectives

    ours, found = bench.timed(partial(objectives, "cuda", X, y))
    yield f"{size(X)}: {ours * 1e3:.4g} ms at tol={GAP:g}"
    theirs, expected = bench.timed(partial(objectives, "cpu", work.X, work.y))
    yield (
        f"on {os.cpu_count()} cores {theirs * 1e3:.4g} ms: {theirs / ours:.2f}x sooner; "
        f"the objectives differ by {np.abs(found / expected - 1).max():.1e} at most"
    )


def one_rank_sum(bench, _):
    """It shows that NCCL starts, can be recorded, and ends. With no peer, the times are only those of the calls."""
    for name in ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"):
        os.environ.setdefault(name, "lo")
    dist.init_process_group("gloo" if TOY else "nccl", store=dist.HashStore(), rank=0, world_size=1)
    comm, margins = as_communicator(dist.group.WORLD), device.message(BATCH * S)

    def work():
        comm.allreduce(margins.add_(1))

    yield f"an addition and a sum of {margins.nbytes} bytes {bench.timed(work, calls=100)[0] * 1e6:.3g} us from Python"
    yield f"{bench.replayed(work) * 1e6:.3g} us in a graph"
    dist.destroy_process_group()
    yield "the group was destroyed"


PARTS = {
    "fits": (whole_fit, list(WORKLOADS)),
    "pass": (gradient_pass, list(SHAPES)),
    "sgd": (sgd_race, list(SHAPES)),
    "nccl": (one_rank_sum, ["one rank"]),
    "others": (against_the_cpu, ["sparse fit", "lasso path"]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--problems", nargs="+", help="only those of these names")
    parser.add_argument("--rehearse", action="store_true", help="only compile the kernels")
    options, comm = parser.parse_args(), world("cuda")
    faulthandler.register(signal.SIGTERM, chain=True)  # which is how the check stops a part that hangs
    device.select_gpu()
    bench, failed = Bench(comm, options.rehearse), False
    say = partial(print, flush=True) if comm.rank == 0 else lambda _: None
    say(f"{comm.size} x {device.card().name}; torch {torch.__version__}")
    for part in options.parts if comm.size == 1 else ["sgd"]:
        measure, names = PARTS[part]
        for name in (name for name in names if name in (options.problems or names)):
            try:
                with ending_job_on_failure(comm):
                    for line in measure(bench, name):
                        say(f"{'(no measurement) ' * (not bench.repeats)}{part}, {name}: {line}")
            except Exception:
                if comm.size > 1:
                    raise
                failed = True
                say(f"FAILED {part}, {name}\n{traceback.format_exc()}")
    sys.exit(failed)


if __name__ == "__main__":
    main()
