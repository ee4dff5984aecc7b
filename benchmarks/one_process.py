"""One process: SGD beside scikit-learn's, passes beside a bare read of the same bytes, and growth with the rows.

python benchmarks/one_process.py
"""

import numba
import numpy as np
from common import best_seconds, describe_machine, heading, peak_bytes, row, timed
from sklearn.linear_model import SGDClassifier
from workloads import clicks, narrow, wide

import gramstep as gs
from gramstep.backends.cpu.matrix import CpuMatrix
from gramstep.core.pool import in_parallel
from gramstep.core.system import available_cores
from gramstep.objective import losses
from gramstep.objective.losses import Loss
from gramstep.objective.targets import Targets


@numba.njit(nogil=True)
def _or_of(words):
    """Four streams at once, which reads faster than one."""
    a, b, c, d = words[: len(words) // 4 * 4].reshape(4, -1)
    total = 0
    for i in range(len(a)):
        total |= a[i] | b[i] | c[i] | d[i]
    return total


def bare_read(X, threads):
    words = X.reshape(-1).view(np.int64)
    return lambda: in_parallel(lambda start, stop: _or_of(words[start:stop]), len(words), threads, len(words))


def sgd(work):
    heading("Ten epochs of SGD on `wide`", "", "seconds", "objective", "an epoch, GB/s", "of a bare read")
    read = work.X.nbytes / best_seconds({"read": bare_read(work.X, 1)})["read"]
    peer = SGDClassifier("log_loss", alpha=work.alpha, max_iter=10, tol=None, random_state=0)
    seconds = best_seconds({"fit": lambda: peer.fit(work.X, work.y)}, 2)["fit"]
    row("SGDClassifier", seconds, f"{work.objective(peer.coef_, peer.intercept_):.5f}", "", "")
    for precision, size in (("fp32", work.X.nbytes), ("bf16", work.X.nbytes / 2)):
        model = work.model(solver="sgd", precision=precision)
        seconds = best_seconds({"fit": lambda model=model: model.fit(work.X, work.y)}, 3)["fit"]
        rate = size / np.median(np.diff([step["seconds"] for step in model.result_.history]))
        objective = f"{work.objective(model.coef_, model.intercept_):.5f}"
        row(f"gramstep, {precision}", seconds, objective, rate / 1e9, f"{rate / read:.0%}")


def passes(works):
    threads = available_cores()
    heading(f"The fused pass in float64, on {threads} threads", "workload", "GB/s", "a bare read", "share")
    for name, work in works.items():
        X, targets = CpuMatrix(work.X, threads), Targets(work.y.astype(float))
        coef = np.full((1, work.X.shape[1] + 1), 0.01)
        ours = lambda X=X, targets=targets, coef=coef: X.gradient(Loss(losses.logistic), targets, coef)  # noqa: E731
        seconds = best_seconds({"pass": ours, "read": bare_read(work.X, threads)}, 9)
        row(
            name,
            *(work.X.nbytes / taken / 1e9 for taken in seconds.values()),
            f"{seconds['read'] / seconds['pass']:.0%}",
        )


def growth():
    heading("Ten times the rows", "fit", "rows", "seconds", "extra memory, MB", "of the data")
    for name, make, rows, settings in [
        ("narrow", narrow, 400_000, {"tol": 1e-4}),
        ("clicks", clicks, 100_000, {"tol": 1e-4}),
        ("wide, SGD in bf16", wide, 10_000, {"solver": "sgd", "precision": "bf16"}),
    ]:
        for work in (make(rows), make(10 * rows)):
            model = gs.LogisticRegression(**settings).fit(work.X, work.y)
            seconds = min(timed(lambda model=model, work=work: model.fit(work.X, work.y))[0] for _ in range(2))
            peak = peak_bytes(lambda model=model, work=work: model.fit(work.X, work.y))
            size = work.X.nbytes if isinstance(work.X, np.ndarray) else work.X.data.nbytes + work.X.indices.nbytes
            row(name, f"{len(work.y):,}", seconds, peak // 10**6, f"{peak / size:.0%}")


if __name__ == "__main__":
    describe_machine("scikit-learn")
    dense = {"wide": wide(), "narrow": narrow()}
    sgd(dense["wide"])
    passes(dense)
    growth()
