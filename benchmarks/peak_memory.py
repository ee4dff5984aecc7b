"""The peak memory of `gramstep train`, from a CSV or Parquet file to a model, beside the size of the Arrow table.

    python benchmarks/peak_memory.py [ROWS]

The tables are generated, with 1,000,000 rows by default. Their size is that of `pyarrow.parquet.read_table`. What the
command takes for 1,000 rows is printed too, since that does not grow with the table.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet
from table_to_model import METER

PIECE_ROWS = 500_000  # generated at a time
FEW_ROWS = 1000
FIRST_ID = 0xA000_0000  # none then looks like a number


def numbers(rng, rows, count):
    return {f"x{at}": rng.normal(size=rows).round(3) for at in range(count)}


def categories(rng, rows, counts):
    """Identifiers of eight characters, of which a few are frequent."""
    levels = {
        f"c{at}": pa.array([f"{level:08x}" for level in range(FIRST_ID, FIRST_ID + n)]) for at, n in enumerate(counts)
    }
    return {name: own.take((len(own) ** rng.random(rows)).astype(int)) for name, own in levels.items()}


TABLES = {
    "numeric": (20, [], ["--family", "gaussian"]),
    "mixed": (6, [3, 7, 12, 23, 100], ["--family", "poisson", "--alpha", "1e-6"]),
    "clicks": (0, [10, 10, 30, 100, 100, 300, 1000, 1000, 3000, 10_000, 30_000, 100_000], ["--hash-bits", "20"]),
}


def write(stem, rows, count, levels):
    """Writes both files, and returns the table's size in MiB."""
    rng, pieces = np.random.default_rng(0), []
    for start in range(0, rows, PIECE_ROWS):
        height = min(PIECE_ROWS, rows - start)
        columns = numbers(rng, height, count) | categories(rng, height, levels)
        margin = columns["x0"] if count else np.asarray(columns["c0"]) < "a0000003"
        pieces.append(pa.table(columns | {"y": (rng.logistic(size=height) < margin - 1.5).astype(np.int64)}))
    table = pa.concat_tables(pieces)
    parquet.write_table(table, f"{stem}.parquet")
    csv.write_csv(table, f"{stem}.csv", csv.WriteOptions(quoting_style="none"))
    return table.nbytes / 2**20


def peak(file, flags):
    train = ["-m", "gramstep", "train", file, "--target", "y", *flags, "-o", f"{file}.safetensors"]
    return float(subprocess.check_output([sys.executable, "-c", METER, sys.executable, *train]).split()[1])


def main(folder, rows):
    print(f"{rows:,} rows; MiB\n{'':16}{'table':>8}{'peak':>8}{'ratio':>8}{f'peak for {FEW_ROWS:,} rows':>24}")
    for name, (count, levels, flags) in TABLES.items():
        write(folder / "few", FEW_ROWS, count, levels)
        least = peak(f"{folder}/few.parquet", flags)
        size = write(folder / "all", rows, count, levels)
        for form in ("parquet", "csv"):
            most = peak(f"{folder}/all.{form}", flags)
            print(f"{name:8}{form:8}{size:8.0f}{most:8.0f}{most / size:8.2f}{least:24.0f}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
