"""Whole processes on a small file, where starting is most of the time.

    python benchmarks/startup.py

A first run has no kernel cached. Uses libsvm/a9a.xz from $GRAMSTEP_DATA, unpacked, or generated rows of the same shape.
"""

import lzma
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import BIN, best_seconds, describe_machine, heading, row
from sklearn.datasets import dump_svmlight_file

OURS = "import gramstep as gs; X, y = gs.read_libsvm('rows'); "
THEIRS = "import pickle; from sklearn import datasets, linear_model as lm; X, y = datasets.load_svmlight_file('rows'); "
FIT = "pickle.dump(lm.LogisticRegression().fit(X, y), open('pickle', 'wb'))"
PREDICT = "import numpy; numpy.savetxt('predictions', pickle.load(open('pickle', 'rb')).predict(X), '%d')"
COMMAND, PYTHON = [BIN / "gramstep"], [sys.executable, "-c"]
JOBS = {
    "`gramstep train`": ([*COMMAND, "train", "rows", "-o", "model"], FIT),
    "a fit in Python": ([*PYTHON, OURS + "gs.LogisticRegression().fit(X, y).save('model')"], FIT),
    "a lasso path in Python": ([*PYTHON, OURS + "gs.GLMRegressor(l1_ratio=1).path(X, y)"], "lm.lasso_path(X, y)"),
    "`gramstep predict`": ([*COMMAND, "predict", "model", "rows", "-o", "predictions"], PREDICT),
}


def write_rows(path):
    real = Path(os.environ.get("GRAMSTEP_DATA", ""), "libsvm", "a9a.xz")
    if real.is_file():
        path.write_bytes(lzma.decompress(real.read_bytes()))
        return "a9a"
    rng = np.random.default_rng(0)
    X = (rng.random((32_561, 123)) < 0.11).astype(int)
    dump_svmlight_file(X, X @ rng.normal(size=123) + rng.logistic(size=len(X)) > 0, str(path), zero_based=False)
    return "generated rows"


def main(folder):
    def run(command, cached=True):
        cache = folder / "kernels" if cached else tempfile.mkdtemp(dir=folder)
        subprocess.run(command, check=True, capture_output=True, cwd=folder, env=os.environ | {"GRAMSTEP_CACHE": cache})

    columns = "the first run", "a later one", "a scikit-learn script", "first over script", "later over script"
    heading(f"Seconds for whole processes on {write_rows(folder / 'rows')}", "", *columns)
    for name, (ours, theirs) in JOBS.items():
        runs = partial(run, ours, cached=False), partial(run, ours), partial(run, [*PYTHON, THEIRS + theirs])
        first, later, peer = best_seconds(dict(enumerate(runs)), 3).values()
        row(name, first, later, peer, f"{first / peer:.2f}", f"{later / peer:.2f}")


if __name__ == "__main__":
    describe_machine("scikit-learn")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
