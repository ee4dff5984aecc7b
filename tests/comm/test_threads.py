"""Ranks that are threads of one process."""

import numpy as np
import pytest

from gramstep.comm.segments import Segments
from gramstep.comm.threads import run_on_threads


def test_thread_ranks_deliver_parcels_as_they_do_pieces():
    def exchange(comm):
        lengths = np.random.default_rng(comm.rank).integers(3, size=comm.size)
        segments = Segments(1000 * comm.rank + np.arange(lengths.sum()), lengths)
        return [[piece.tolist() for piece in comm.alltoall(sent)] for sent in (segments, list(segments))]

    assert all(in_bulk == singly for in_bulk, singly in run_on_threads(70, exchange))


def test_thread_ranks_that_wait_in_vain_are_found_out():
    with pytest.raises(RuntimeError, match="rank 1 waits in a collective"):
        run_on_threads(3, lambda comm: comm.rank and comm.allgather(None))
    with pytest.raises(ZeroDivisionError):
        run_on_threads(3, lambda comm: comm.allgather(1 / (comm.rank - 1)))
