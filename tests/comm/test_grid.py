"""How rows and columns are shared among the ranks of a grid."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gramstep.comm.grid import partition_columns, shuffled_positions


def test_columns_are_dealt_evenly_by_number_and_by_entries():
    counts = np.random.default_rng(0).permutation(1e5 // np.arange(10, 20_000))
    parts = partition_columns(counts, 7)
    assert_array_equal(np.sort(np.concatenate(parts)), np.arange(len(counts)))
    assert np.ptp([len(part) for part in parts]) <= 1
    assert max(counts[part].sum() for part in parts) < 1.01 * counts.sum() / 7


@pytest.mark.parametrize("count", [1, 2, 17, 1000, 4096])
def test_the_shuffle_is_a_permutation_that_mixes(count):
    positions = shuffled_positions(np.arange(count), count, seed=3)
    assert_array_equal(np.sort(positions), np.arange(count))
    assert count < 1000 or abs(np.corrcoef(positions, np.arange(count))[0, 1]) < 0.1
