"""What a stream loses against one fit of all rows.

python benchmarks/streaming.py [covtype] [clicks]
"""

import sys
import tempfile

import numpy as np
import workloads
from common import describe_machine, heading, row, timed
from sklearn.linear_model import SGDClassifier


def streamed(model, X, y, chunks):
    """The seconds inside `partial_fit`, and the model."""
    edges, seconds = np.linspace(0, len(y), chunks + 1).astype(int), 0.0
    for rows in map(slice, edges, edges[1:]):
        chunk = X[rows], y[rows]
        seconds += timed(lambda chunk=chunk: model.partial_fit(*chunk, classes=[0, 1]))[0]
    return seconds, model


def covtype():
    work = workloads.covtype()
    whole = work.model().fit(work.X, work.y)
    best, shuffled = work.objective(whole.coef_, whole.intercept_), np.random.default_rng(0).permutation(len(work.y))
    heading(
        "covtype: the objective's relative excess", "order of rows", "20 chunks", "seconds", "200 chunks", "seconds"
    )
    for name, order in {
        "shuffled": shuffled,
        "as in the file": np.arange(len(work.y)),
        "sorted by elevation": shuffled[np.argsort(work.X[shuffled, 0], kind="stable")],
        "sorted by label": shuffled[np.argsort(work.y[shuffled], kind="stable")],
    }.items():
        cells = []
        for chunks in (20, 200):
            seconds, model = streamed(work.model(), work.X[order], work.y[order], chunks)
            cells += [f"{work.objective(model.coef_, model.intercept_) / best - 1:.1e}", seconds]
        row(name, *cells)


def vowpal_wabbit(X, y, bits):
    """Its defaults but for the loss and the width. The seconds include its parsing of text."""
    from vowpalwabbit import Workspace

    with tempfile.NamedTemporaryFile("w") as file:
        for label, start, stop in zip(y, X.indptr, X.indptr[1:], strict=False):
            pairs = map("{}:{:.6g}".format, X.indices[start:stop].tolist(), X.data[start:stop].tolist())
            print(2 * int(label) - 1, "|", *pairs, file=file)
        file.flush()
        seconds, learner = timed(lambda: Workspace(f"--quiet --loss_function logistic -b {bits} -d {file.name}"))
    constant = 11650396 % 2**bits  # the hash of its intercept
    return seconds, np.array([learner.get_weight(at) for at in range(2**bits)]), learner.get_weight(constant)


def clicks(train=1_000_000, held_out=200_000, chunks=50, bits=20):
    work = workloads.clicks(train + held_out, bits)
    for title, scale in (("rows of unit length", 1.0), ("entries of 1", 39**0.5)):
        X, y, test, truth = work.X[:train] * scale, work.y[:train], work.X[train:] * scale, work.y[train:]

        def loss(coef, intercept, test=test, truth=truth):
            return np.logaddexp(0, (1 - 2 * truth) * (test @ np.ravel(coef) + intercept)).mean()

        fits = {
            "fit on all rows": timed(lambda X=X, y=y: work.model().fit(X, y)),
            "partial_fit": streamed(work.model(), X, y, chunks),
            "SGDClassifier": streamed(SGDClassifier("log_loss", random_state=0), X, y, chunks),
            "SGDClassifier at the same alpha": streamed(
                SGDClassifier("log_loss", alpha=1 / train, random_state=0), X, y, chunks
            ),
        }
        found = {name: (seconds, model.coef_, model.intercept_) for name, (seconds, model) in fits.items()}
        found["Vowpal Wabbit"] = vowpal_wabbit(X, y, bits)
        heading(f"clicks in {chunks} chunks, {title}", "", "held-out log-loss", "against fit", "seconds")
        whole = loss(*found["fit on all rows"][1:])
        for name, (seconds, *weights) in found.items():
            row(name, f"{loss(*weights):.4f}", f"{loss(*weights) / whole - 1:+.2%}", seconds)


if __name__ == "__main__":
    describe_machine("scikit-learn", "vowpalwabbit")
    for part in sys.argv[1:] or ("covtype", "clicks"):
        try:
            globals()[part]()
        except FileNotFoundError as error:
            print(f"\n{part} is left out: it {error}")
