"""What a stream loses against one fit of all rows, and the memory of `gramstep train --stream`.

python benchmarks/streaming.py [covtype] [clicks] [memory]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import workloads
from common import BIN, describe_machine, heading, row, timed
from pyarrow import csv, parquet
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


def write_log(path, rows, fields=12, at_once=250_000):
    rng, sizes = np.random.default_rng(0), np.geomspace(4, 100_000, fields)
    with path.open("wb") as file:
        writer = None
        for _ in range(rows // at_once):
            levels = (sizes ** rng.random((at_once, fields))).astype(int)
            columns = {"click": 1 * (np.sin(levels).sum(axis=1) / 3 + rng.logistic(size=at_once) > 2)}
            if path.suffix == ".svm":
                pairs = (np.char.add((levels[:, at] * fields + at).astype(str), ":1") for at in range(fields))
                table = pa.table(columns | {str(at): each for at, each in enumerate(pairs)})
                csv.write_csv(table, file, csv.WriteOptions(False, delimiter=" ", quoting_style="none"))
                continue
            table = pa.table(columns | {f"f{at}": np.char.add("v", levels[:, at].astype(str)) for at in range(fields)})
            writer = writer or (csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter)(file, table.schema)
            writer.write_table(table)
        if writer:
            writer.close()


def peak_of(*command):
    """Megabytes resident, and seconds. A shell of its own reports them, or they would start from this process's."""
    measure = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, capture_output=True)"
    measure += "; print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss >> 10)"
    seconds, output = timed(lambda: subprocess.check_output([sys.executable, "-c", measure, *map(str, command)]))
    return int(output), seconds


def memory(counts=(1_000_000, 10_000_000)):
    columns = [f"{unit}, {count:,} rows" for count in counts for unit in ("MB", "seconds")]
    heading("train --stream on 12 hashed fields", "input", *columns)
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        flags = "-o", Path(folder, "model"), "--stream", "--hash-bits", "20"
        for count in counts:
            for kind in ("csv", "parquet", "svm"):
                write_log(path := Path(folder, f"log.{kind}"), count)
                train = BIN / "gramstep", "train", *flags, *(() if kind == "svm" else ("--target", "click"))
                results.setdefault(kind, []).extend(peak_of(*train, path))
                if kind == "csv":
                    results.setdefault("csv in a pipe", []).extend(
                        peak_of("sh", "-c", 'cat "$0" | "$@" -', path, *train)
                    )
                os.remove(path)
    for kind, cells in results.items():
        row(kind, *cells)


if __name__ == "__main__":
    describe_machine("scikit-learn", "vowpalwabbit")
    for part in sys.argv[1:] or ("covtype", "clicks", "memory"):
        try:
            globals()[part]()
        except FileNotFoundError as error:
            print(f"\n{part} is left out: it {error}")
