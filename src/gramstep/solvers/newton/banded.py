"""A preconditioner for a sparse matrix whose graph is long and thin, which is where conjugate gradients are slow.

Source: Cuthill and McKee, ACM National Conference 1969.
Cost: the size times the square of the bandwidth, which is bounded here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee

from gramstep.core.arrays import Array

_WIDEST, _MOST_CELLS = 512, 1 << 24  # of a band: a factor then costs no more than some hundreds of iterations
_JITTER = 1e-7  # on the unit diagonal, so that rounding along a dependence is not magnified beyond a solve's tolerance


def banded_inverse(matrix: Any) -> Callable[[Array], Array]:
    """Of a semidefinite CSR array with a unit diagonal, for one or more rows; the identity if its band is wide."""
    if not (size := matrix.shape[0]):
        return np.copy
    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    places, entries = np.argsort(order), sp.triu(matrix, 1, "coo")
    ends = places[entries.row], places[entries.col]
    distances = np.abs(ends[0] - ends[1])
    if (width := 1 + int(distances.max(initial=0))) > min(_WIDEST, _MOST_CELLS // size):
        return np.copy
    band = np.zeros((width, size), order="F")
    band[distances, np.minimum(*ends)], band[0] = entries.data, 1 + _JITTER
    factor, failed = lapack.dpbtrf(band, lower=True, overwrite_ab=True)
    return (
        np.copy
        if failed
        else lambda targets: lapack.dpbtrs(factor, targets[..., order].T, lower=True)[0].T[..., places]
    )
