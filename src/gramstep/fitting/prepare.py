"""From a shard to a design: without the zeros and columns that would only cost time, and rounded if asked."""

import numpy as np

from gramstep.backends.protocols import LevelMatrix, Matrix
from gramstep.core.arrays import Array, Csr, values_of
from gramstep.core.collective import summed
from gramstep.core.precision import FORMATS
from gramstep.core.protocols import Communicator
from gramstep.core.settings import SGD
from gramstep.fitting import coefficients
from gramstep.fitting.messages import Messages
from gramstep.fitting.options import Options, Specification
from gramstep.fitting.shard import Shard
from gramstep.problem.design import Design, stratified_rows

_SPARSE_ENOUGH, _WORTH_COMPRESSING = 0.1, 1e6  # CSR is quicker below this share of non-zeros, from so many entries
_DENSITY_ROWS, _DENSITY_ENTRIES = 64, 8192  # enough to tell that share
_WORTH_TRIMMING, _ENTRIES_A_COLUMN = 256, 8  # with more columns and fewer entries, work on vectors outweighs the passes
_ROUNDING_ROWS = 512  # enough to compare two variances
_LOST_VARIANCE = 0.01  # of a variance: rounding noise that matters
_CONSTANT = 1e-14  # of a sum of squares: a variance that is itself noise


def prepare(
    shard: Shard, specification: Specification, options: Options, comm: Communicator, all_columns: bool = False
) -> Design:
    """SGD rounds its own copy, after centring it if it may."""
    X, settings, precision = shard.X, options.settings, options.precision
    X = X.compressed() if isinstance(settings, SGD) and X.sparse else X
    X, used = (
        (X, None)
        if isinstance(settings, SGD) and not X.sparse
        else _trimmed(X, comm, all_columns or _never_zero(shard, specification))
    )
    columns = np.append(np.arange(X.shape[1]) if used is None else used, shard.X.shape[1])
    if precision and FORMATS[precision.data].itemsize < X.dtype.itemsize:
        centred = isinstance(settings, SGD) and settings.learning_rate == "auto"
        if not (centred and specification.fit_intercept and specification.intercept_scaling is None):
            Messages(shard.schema, columns).of_rounding(_lost_by_rounding(X, precision.data, comm), precision.data)
        X = X if isinstance(settings, SGD) else X.select(dtype=FORMATS[precision.data])
    return Design.of(X, comm, columns)


def _never_zero(shard: Shard, specification: Specification) -> Array | bool:
    """Which weights have bounds that exclude zero. Their columns are needed even if they are empty."""
    if specification.bounds is None:
        return False
    low, high = coefficients.bounds(specification.bounds, shard.schema, shard.X.shape[1])
    return (low > 0) | (high < 0)


def _trimmed(X: Matrix, comm: Communicator, needed: Array | bool) -> tuple[Matrix, Array | None]:
    """A smaller copy where one is much quicker, and the columns that it keeps if not all."""
    width = X.shape[1]
    wanted = _DENSITY_ROWS + _DENSITY_ENTRIES // max(width, 1)
    stores_zeros = (isinstance(X, LevelMatrix) or not X.sparse) and X.stored * comm.size > _WORTH_COMPRESSING
    sample = values_of(X.select(stratified_rows(X, wanted)).to_host()) if stores_zeros else np.empty(0)
    stored, sampled, nonzeros = summed(comm, X.stored, sample.size, np.count_nonzero(sample))
    if stored > _WORTH_COMPRESSING and nonzeros < _SPARSE_ENOUGH * sampled:
        return X.compressed(), None
    if X.sparse and width > _WORTH_TRIMMING and stored < _ENTRIES_A_COLUMN * width:
        used = np.flatnonzero(summed(comm, X.column_counts())[0] + needed)
        if 0 < len(used) < width / 2:
            return X.select(columns=used), used
    return X, None


def _lost_by_rounding(X: Matrix, storage: str, comm: Communicator) -> list[int]:
    """The columns whose rounding error is not small beside their spread."""
    sample = X.select(stratified_rows(X, _ROUNDING_ROWS), dtype=np.dtype(np.float64))
    exact = sample.to_host()
    errors = values_of(sample.select(dtype=FORMATS[storage]).to_host()).astype(np.float64) - values_of(exact)
    ones, zeros = np.ones(sample.shape[0]), np.zeros(X.shape[1])
    noise = sample.like(exact._replace(data=errors) if isinstance(exact, Csr) else errors).moments(ones, zeros)[1]
    count, noise, (sums, squares, _) = summed(comm, len(ones), noise, sample.moments(ones, zeros))
    spread = squares - sums**2 / count
    return np.flatnonzero(
        np.isfinite(noise) & (noise > _LOST_VARIANCE * spread) & (spread > _CONSTANT * squares)
    ).tolist()
