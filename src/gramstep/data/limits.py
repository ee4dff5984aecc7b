"""Sizes past which input is refused. Each is well above real use, and docs/data.md lists them."""

from gramstep.core.system import available_memory

LINE_BYTES = 1 << 24  # a row of a CSV file
COLUMNS = 100_000
VECTOR_ENTRIES = 1 << 19  # each has a name in the model file; Spark hashes into 2^18 by default
LEVELS = 1_000_000  # in one column, unless it is hashed
INDEX_BITS = 28  # a model this wide takes 2 GiB for each copy of its coefficients
BASIS_COLUMNS = 1000  # of one spline, polynomial or set of steps, which are dense
CELL_BITS = 62  # a combination of levels is known by one 64-bit number
QUOTED_CHARACTERS = 60  # of bad input in a message, so that it stays on a line or two


def unpacked_bytes() -> float:
    """How much a compressed file or a pipe may hold: half of a rank's free memory, as the parsed rows need some too."""
    return available_memory() / 2
