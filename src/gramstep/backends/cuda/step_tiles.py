"""Which kernel takes a step of SGD, and in what tiles. It imports no Triton, so that the planner can ask too."""

from dataclasses import dataclass

# One SM streams this in about the time of three launches, so a step that reads more is spread over the card.
ONE_PROGRAM_BYTES = 1 << 18
ONE_PROGRAM_ENTRIES = 1 << 14  # the same where the weights stay in memory, and each tile waits for its loads

# A chunk's Gram blocks are formed by one launch, which then fills the card, unless they would take more than this.
BUNDLE_WORDS = 1 << 25

_WARPS, _FEWEST_WARPS, _WARP_ENTRIES = 8, 4, 128  # a warp for each scheduler at least, and a vector for each thread
_ROW_TILE_BYTES = 1 << 15  # 32 registers of each thread, which holds a gradient of the same size
_RECENT_BYTES = 1 << 16  # of a step's products: 64 registers of each thread, which holds as many duals
_MOST_RECENT = 15  # steps whose duals stay in registers: each is a load of its own in the kernel's text
_FLIGHT_BYTES, _MOST_AHEAD = 1 << 16, 4  # asked for ahead: it covers the memory's latency, and fits any card's SM
_SECTOR_BYTES = 32  # the least that the memory delivers
_UPDATE_BYTES = 512 * _SECTOR_BYTES  # so that a block of the usual height is one wait for the memory
_MOST_ROWS = 512  # of a tile, where threads work a row each
_SERIAL_ROWS = 128  # fewer than the threads, or Triton gives y a layout of its own and moves the tile to match it
_MARGIN_ROWS, _MARGIN_ENTRIES = 64, 4096  # a block has few rows, so small tiles spread it over many programs
_WARP = 32  # threads, and the fewest columns of a tile that is a row's part
_VECTOR_BYTES = 16  # the longest load of a thread
_GRAM_ROWS, _GRAM_COLUMNS = 32, 128  # of products in memory: 16 for each thread


def _power_of_two(least: float) -> int:
    return 1 << (max(int(least), 1) - 1).bit_length()


@dataclass(frozen=True)
class StepShape:
    """A rank's part of a step. `entries` are stored in a row, on average; the sizes are of X's and of the weights."""

    batch: int
    columns: int
    entries: float
    outputs: int
    sparse: bool
    itemsize: int
    weight_size: int

    @property
    def batch_bytes(self) -> float:
        return self.batch * self.entries * self.itemsize

    def rows_in_registers(self) -> dict[str, int] | None:
        """The tile of `run_in_registers`, if the steps suit it."""
        columns, most = _power_of_two(self.columns), _ROW_TILE_BYTES // self.weight_size
        if self.sparse or self.outputs > 1 or 2 * columns > most or self.batch_bytes > ONE_PROGRAM_BYTES:
            return None
        rows = min(_power_of_two(self.batch), most // columns, _SERIAL_ROWS)
        warps, vector = _warps(rows * columns), _VECTOR_BYTES // self.itemsize
        chunk = min(columns, max(_WARP, _WARP * warps * vector // rows))
        return {
            "ROWS": rows,
            "CHUNKS": columns // chunk,
            "COLUMNS": chunk,
            "TILES": -(-self.batch // rows),
            "STAGES": 1 + min(_MOST_AHEAD, _FLIGHT_BYTES // (rows * columns * self.weight_size)),
            "num_warps": warps,
        }

    def fits_one_program(self, swept: bool) -> bool:
        """`swept`: a step decays or thresholds every weight."""
        return self.outputs * (self.batch * self.entries + swept * self.columns) <= ONE_PROGRAM_ENTRIES

    def duals_in_registers(self, s: int) -> dict[str, int] | None:
        """The tile of `recurrence_in_registers`, if blocks of s steps suit it."""
        rows = _power_of_two(self.batch)
        recent = min(_power_of_two(s) - 1, _RECENT_BYTES // (self.weight_size * rows**2) - 1, _MOST_RECENT)
        if self.outputs > 1 or recent < 1:
            return None
        older = (recent + 1) // 2 if s - 1 > recent else 0
        return {"BATCH": self.batch, "ROWS": rows, "RECENT": recent, "OLDER": older, "num_warps": _warps(rows**2)}

    def recurrence(self, has_gram: bool) -> dict[str, int]:
        """One batch alone is taken in as few tiles as its threads can hold."""
        rows = _GRAM_ROWS if has_gram else min(_power_of_two(self.batch), _MOST_ROWS)
        rows = max(1, min(rows, _MARGIN_ENTRIES // (2 * _power_of_two(self.outputs))))
        return {"ROWS": rows, "COLUMNS": _GRAM_COLUMNS, "num_warps": _WARPS}

    def margins(self) -> dict[str, int]:
        """Whole rows where they fit, so that a program waits for the memory once."""
        columns = min(max(_power_of_two(self.entries), _WARP), _MARGIN_ENTRIES // 2)
        return {"ROWS": min(_MARGIN_ROWS, _MARGIN_ENTRIES // columns), "COLUMNS": columns, "num_warps": _WARPS}

    def update(self, programs: int) -> dict[str, int]:
        """Dense rows are shared by columns among about so many programs, each with a sector of them at least."""
        if self.sparse:
            return self.margins()
        least, entries = _SECTOR_BYTES // self.itemsize, _UPDATE_BYTES // self.itemsize
        columns = min(max(least, _power_of_two(self.columns / programs)), entries // _WARPS)
        return {"ROWS": entries // columns, "COLUMNS": columns, "num_warps": _WARPS}


def _warps(entries: int) -> int:
    return min(max(entries // _WARP_ENTRIES, _FEWEST_WARPS), _WARPS)
