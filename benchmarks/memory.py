"""The commands' peak memory: a whole fit beside the size of its Arrow table, and those that read in chunks.

    python benchmarks/memory.py [ROWS]

The tables are generated, with 10,000,000 rows by default. Commands that read in chunks also get a tenth of that.
"""

import subprocess
import sys
import tempfile
from contextlib import chdir

import numpy as np
import pyarrow as pa
from common import BIN, describe_machine, heading, row
from pyarrow import csv, parquet
from table_to_model import METER

PIECE_ROWS = 500_000  # generated at a time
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
    "numeric": (20, [], "--family gaussian"),
    "mixed": (6, [3, 7, 12, 23, 100], "--family poisson --alpha 1e-6"),
    "clicks": (0, [10, 10, 30, 100, 100, 300, 1000, 1000, 3000, 10_000, 30_000, 100_000], "--hash-bits 20"),
}
STREAM = "-o model --stream --hash-bits 20"
IN_CHUNKS = (
    f"gramstep train rows.svm {STREAM}",
    f"gramstep train rows.parquet --target y {STREAM}",
    f"gramstep train rows.csv --target y {STREAM}",
    f"cat rows.csv | gramstep train - --target y {STREAM}",
    "gramstep predict model rows.csv -o out.csv",
    "gramstep predict model rows.parquet --keep c0 --proba -o out.parquet",
    "gramstep evaluate model rows.parquet",
)


def write(rows, count, levels):
    """As rows.parquet and rows.csv."""
    rng, pieces = np.random.default_rng(0), []
    for start in range(0, rows, PIECE_ROWS):
        height = min(PIECE_ROWS, rows - start)
        columns = numbers(rng, height, count) | categories(rng, height, levels)
        margin = columns["x0"] if count else np.asarray(columns["c0"]) < "a0000003"
        pieces.append(pa.table({"y": (rng.logistic(size=height) < margin - 1.5).astype(np.int64)} | columns))
    table = pa.concat_tables(pieces)
    parquet.write_table(table, "rows.parquet")
    csv.write_csv(table, "rows.csv", csv.WriteOptions(quoting_style="none"))
    return table


def write_libsvm(table):
    pairs = {}
    for at, name in enumerate(table.column_names[1:]):
        codes = table[name].combine_chunks().dictionary_encode()
        pairs[name] = pa.array([f"{at + 1}{code:06}:1" for code in range(len(codes.dictionary))]).take(codes.indices)
    options = csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
    csv.write_csv(pa.table({"y": table["y"]} | pairs), "rows.svm", options)


def peak(command):
    words = [sys.executable, "-c", METER, "sh", "-c", f'PATH="{BIN}:$PATH"; {command}']
    return round(float(subprocess.check_output(words, stderr=subprocess.DEVNULL).split()[1]))


def whole_fits(rows):
    heading(f"Peak MiB of `gramstep train` on {rows:,} rows", "table", "in Arrow", "Parquet", "ratio", "CSV", "ratio")
    for name, (count, levels, flags) in TABLES.items():
        size, cells = write(rows, count, levels).nbytes / 2**20, []
        for form in ("parquet", "csv"):
            most = peak(f"gramstep train rows.{form} --target y -o model {flags}")
            cells += [most, most / size]
        row(name, round(size), *cells)


def in_chunks(counts):
    peaks = []
    for rows in counts:
        write_libsvm(write(rows, *TABLES["clicks"][:2]))
        peaks.append(list(map(peak, IN_CHUNKS)))
    heading("Peak MiB on the clicks", "command", *(f"{rows:,} rows" for rows in counts))
    for command, *cells in zip(IN_CHUNKS, *peaks, strict=True):
        row(f"`{command}`", *cells)


if __name__ == "__main__":
    describe_machine("pyarrow")
    most_rows = int(sys.argv[1]) if sys.argv[1:] else 10_000_000
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        in_chunks((most_rows // 10, most_rows))
        whole_fits(most_rows)
