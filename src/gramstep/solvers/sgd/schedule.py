"""How an epoch of SGD is cut up. All lengths are in steps.

An epoch is a run of chunks, which are permuted whole. A chunk is a run of windows, each ending in an averaging, and
a window is a run of blocks, each one AllReduce. The cuts never move, so a block's Gram matrix serves every epoch.
"""

from dataclasses import dataclass
from itertools import pairwise

_CHUNK_STEPS, _CHUNK_ROWS = 256, 4096  # at least, so that the Python around a chunk is small beside it

Span = tuple[int, int]


def cut(span: Span, length: int) -> list[Span]:
    return list(pairwise([*range(span[0], span[1], length), span[1]]))


@dataclass(frozen=True)
class Schedule:
    rows: int
    batch: int
    """Over all teams."""
    teams: int
    epochs: int
    chunk: int
    tau: int
    s: int
    shuffle: bool

    @property
    def steps(self) -> int:
        return -(-self.rows // self.batch)

    @property
    def chunk_blocks(self) -> int:
        """The most that a chunk has."""
        return sum(len(cut(window, self.s)) for window in cut((0, min(self.chunk, self.steps)), self.tau))

    def rows_in(self, span: Span) -> int:
        return min(span[1] * self.batch, self.rows) - span[0] * self.batch


def chunk_length(batch: int, shrink_every: int | None, tau: int | None) -> int:
    """It depends on neither s nor the column split, so those change only the rounding."""
    length = min(max(_CHUNK_STEPS, _CHUNK_ROWS // batch), shrink_every or 1 << 30)
    return length if tau is None else tau * max(1, length // tau)
