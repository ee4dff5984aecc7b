"""Peak memory and CPU time of reading a file in chunks, for each format, at two numbers of rows.

    python benchmarks/chunks.py [ROWS ...]

The default is 1 and 10 million rows. Each figure is from a process of its own, which encodes every chunk.
"""

import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, feather, parquet
from scipy import sparse

BLOCK = 100_000
READ = """
import re, sys, time
from gramstep.comm.single import Single
from gramstep.data.dataset import read_chunks
from gramstep.data.request import Request
request, width, rows = Request(target=sys.argv[2] or None), None, 0
for chunk in read_chunks(sys.argv[1], request, Single()):
    dataset = chunk.dataset(request, width=width)
    request, width = request.for_model(dataset.schema, classes=False), dataset.X.shape[1]
    rows += len(dataset.y)
print(rows, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], time.process_time())
"""


def writers(blocks):
    """For each format, its target and what writes so many blocks of rows to a path."""
    rng = np.random.default_rng(0)
    numbers = rng.integers(1, 1000, (BLOCK, 4)).astype(np.float32)
    zones = [f"zone {code}" for code in rng.integers(50, size=BLOCK)]
    block = pa.table({"y": numbers[:, 0], "a": numbers[:, 1], "b": numbers[:, 2], "zone": zones})
    table = pa.concat_tables([block] * blocks)
    lines = "".join(f"{y:g} 1:{a:g} 5:{b:g} 9:{c:g}\n" for y, a, b, c in numbers).encode()

    def repeat(path, content):
        with open(path, "wb") as file:
            file.writelines([content] * blocks)

    def write_folder(path):
        path.mkdir()
        for part in range(blocks):
            parquet.write_table(block, path / f"{part:04}.parquet")

    def write_sparse(path):
        X = sparse.vstack([sparse.csr_array(numbers[:, 1:])] * blocks, "csr")
        parts = {name: getattr(X, name) for name in ("data", "indices", "indptr", "shape", "format")}
        np.savez(path, y=np.tile(numbers[:, 0], blocks), **parts)

    return {
        "rows.csv": ("y", lambda path: csv.write_csv(table, path)),
        "piped.csv": ("y", lambda path: csv.write_csv(table, path)),
        "rows.svm": ("", lambda path: repeat(path, lines)),
        "rows.svm.gz": ("", lambda path: repeat(path, gzip.compress(lines))),
        "one-row-group.parquet": ("y", lambda path: parquet.write_table(table, path, row_group_size=len(table))),
        "piped.parquet": ("y", lambda path: parquet.write_table(table, path)),
        "folder": ("y", write_folder),
        "rows.feather": ("y", lambda path: feather.write_feather(table, path)),
        "rows.npy": ("1", lambda path: np.save(path, np.tile(numbers, (blocks, 1)))),
        "rows.npz": ("y", lambda path: np.savez(path, X=np.tile(numbers, (blocks, 1)), y=table["y"].to_numpy())),
        "sparse.npz": ("", write_sparse),
    }


def measure(path, target):
    piped = path.read_bytes() if path.name.startswith("piped") else None
    command = [sys.executable, "-c", READ, "-" if piped else path, target]
    rows, kilobytes, seconds = subprocess.run(command, input=piped, stdout=subprocess.PIPE, check=True).stdout.split()
    print(f"{path.name:22} {int(rows):11,} rows {int(kilobytes) / 1024:6.0f} MiB {float(seconds):6.1f} s", flush=True)


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or [1_000_000, 10_000_000]):
        for name, (target, write) in writers(count // BLOCK).items():
            with tempfile.TemporaryDirectory() as folder:
                write(path := Path(folder, name))
                measure(path, target)
