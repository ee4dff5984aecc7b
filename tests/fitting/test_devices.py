"""Sparse rows on their way to the kernels."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from gramstep.fitting import devices


@pytest.fixture(params=[0, 100], ids=["by the kernel", "by SciPy"])
def X(request, monkeypatch):
    monkeypatch.setattr(devices, "_FEW_ENTRIES", request.param)
    X = sp.csr_array(([1.0, 2, 3, 4], [0, 2, 0, 1], [0, 2, 2, 4]), (3, 3))
    assert X.has_canonical_format  # which it now remembers
    return X


def test_ordered_rows_are_not_copied(X):
    assert np.shares_memory(devices.as_matrix(X, "cpu", 1).to_host().data, X.data)


@pytest.mark.parametrize(("index", "indices", "data"), [(2, [0, 2, 1, 2], [1, 2, 4, 3]), (1, [0, 2, 1], [1, 2, 7])])
def test_indices_are_sorted_and_merged_in_a_copy(X, index, indices, data):
    X.indices[2] = index
    rows = devices.as_matrix(X, "cpu", 1).to_host()
    assert_array_equal([rows.indices, rows.data], [indices, data])
    assert_array_equal(X.data, [1, 2, 3, 4])


@pytest.mark.parametrize("index", [3, -1])
def test_an_index_outside_the_columns_is_refused(X, index):
    X.indices[1] = index
    with pytest.raises(ValueError, match="outside its 3 columns"):
        devices.as_matrix(X, "cpu", 1)
