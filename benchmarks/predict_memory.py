"""The peak memory of `gramstep predict` and `gramstep evaluate`, for a file and for one ten times as long.

python benchmarks/predict_memory.py [ROWS]

ROWS is the shorter length, 1,000,000 by default.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from common import describe_machine, heading, row
from pyarrow import csv, parquet
from table_to_model import METER

import gramstep as gs

LONGER = 10
COMMANDS = (
    "predict model rows.csv -o out.csv",
    "predict model rows.parquet --keep id --proba -o out.parquet",
    "evaluate model rows.parquet --target y",
)


def clicks(rows, first):
    rng, sites = np.random.default_rng(first), pa.array([f"s{at}" for at in range(1000)])
    x = rng.normal(size=rows).round(4)
    site, y = sites.take(rng.integers(0, len(sites), rows)), (rng.logistic(size=rows) < x).astype(np.int64)
    return pa.table({"id": first + np.arange(rows), "site": site, "x": x, "y": y})


def peaks(folder, rows, pieces):
    schema = clicks(1, 0).schema
    with (
        csv.CSVWriter(folder / "rows.csv", schema) as text,
        parquet.ParquetWriter(folder / "rows.parquet", schema) as binary,
    ):
        for at in range(pieces):
            text.write_table(table := clicks(rows, at * rows))
            binary.write_table(table)
    for command in COMMANDS:
        words = [sys.executable, "-c", METER, sys.executable, "-m", "gramstep", *command.split()]
        yield float(subprocess.check_output(words, cwd=folder).split()[-1])


if __name__ == "__main__":
    describe_machine("pyarrow")
    rows, training = int(sys.argv[1]) if sys.argv[1:] else 1_000_000, clicks(50_000, 0)
    heading("Peak MiB", "command", f"{rows:,} rows", f"{LONGER * rows:,} rows", "bytes for each further row")
    with tempfile.TemporaryDirectory() as name:
        model = gs.LogisticRegression().fit(training.select(["site", "x"]), training["y"].to_numpy())
        model.save(Path(name, "model"))
        short, long = (list(peaks(Path(name), rows, pieces)) for pieces in (1, LONGER))
    for command, less, more in zip(COMMANDS, short, long, strict=True):
        row(f"`{command}`", round(less), round(more), round((more - less) * 2**20 / ((LONGER - 1) * rows)))
