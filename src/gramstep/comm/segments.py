"""An all-to-all of one array, cut into a run of entries for each rank."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gramstep.core.arrays import Array, starts_of


class Segments(Sequence[Array]):
    """Pieces that lie end to end along the first axis. Thousands of thread ranks can swap them without slicing."""

    def __init__(self, whole: Array, lengths: Array) -> None:
        self.whole, self.lengths, self._starts = whole, lengths, starts_of(lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, at: Any) -> Any:
        return self.whole[self._starts[at] : self._starts[at + 1]]


def transposed(sent: Sequence[Segments]) -> list[Segments]:
    """What each rank receives, given what each one sent."""
    ranks = np.arange(len(sent), dtype=np.min_scalar_type(len(sent)))
    destinations = np.concatenate([np.repeat(ranks, segments.lengths) for segments in sent])
    everything = np.concatenate([segments.whole for segments in sent])[np.argsort(destinations, kind="stable")]
    lengths = np.column_stack([segments.lengths for segments in sent])
    return list(map(Segments, Segments(everything, lengths.sum(axis=1)), lengths))
