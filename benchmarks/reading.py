"""How fast files are read: LIBSVM text against scikit-learn, and CSV against bare pyarrow.

    GRAMSTEP_DATA=/path/to/data python benchmarks/reading.py

Uses libsvm/covtype.libsvm.binary.xz and tables/freMTPL2freq.parquet from that folder, or generated data of the same
shapes. Each figure is the best of several runs in one process, with the file in the page cache.
"""

import lzma
import os
import tempfile
from pathlib import Path

import numpy as np
from common import best_seconds
from pyarrow import csv
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from table_to_model import policies

import gramstep as gs
from gramstep.comm.single import Single
from gramstep.data.dataset import read_dataset
from gramstep.data.readers.delimited import read_delimited
from gramstep.data.readers.sources import Source
from gramstep.data.request import Request


def report(title, path, seconds):
    print(f"\n{title}, {path.stat().st_size / 1e6:.0f} MB")
    baseline = next(iter(seconds.values()))
    for name, taken in seconds.items():
        print(f"  {name:34} {taken:7.3f} s  {baseline / taken:5.2f}x the speed")


def write_covtype(path):
    real = Path(os.environ.get("GRAMSTEP_DATA", ""), "libsvm", "covtype.libsvm.binary.xz")
    if real.is_file():
        path.write_bytes(lzma.decompress(real.read_bytes()))
        return "covtype"
    rng = np.random.default_rng(0)
    X = sparse.random(581_012, 54, 0.22, "csr", random_state=rng, data_rvs=lambda count: rng.integers(1, 4000, count))
    dump_svmlight_file(X, rng.integers(1, 3, X.shape[0]), str(path), zero_based=False)
    return "generated whole numbers"


def write_long_decimals(path):
    rng = np.random.default_rng(0)
    dump_svmlight_file(rng.normal(size=(100_000, 28)), rng.integers(2, size=100_000), str(path), zero_based=False)
    return "generated 16-digit decimals"


def race_libsvm(path, name):
    theirs, ours = load_svmlight_file(path), gs.read_libsvm(path)
    assert np.array_equal(theirs[0].data, ours[0].data), "the readers disagree"
    contenders = {"load_svmlight_file": lambda: load_svmlight_file(path), "read_libsvm": lambda: gs.read_libsvm(path)}
    report(f"LIBSVM text: {name}", path, best_seconds(contenders, repeats=3))


def race_csv(path):
    name, table = policies()
    table.to_pandas().to_csv(path, index=False)
    request = Request(target="ClaimNb", exposure="Exposure")
    contenders = {
        "pyarrow.csv.read_csv": lambda: csv.read_csv(path),
        "gramstep, to columns": lambda: read_delimited(Source(str(path)), request),
        "gramstep, to the encoded matrix": lambda: read_dataset(path, request, Single()),
    }
    report(f"CSV: {name}", path, best_seconds(contenders))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for write in (write_covtype, write_long_decimals):
            race_libsvm(Path(folder, "data.svm"), write(Path(folder, "data.svm")))
        race_csv(Path(folder, "data.csv"))
