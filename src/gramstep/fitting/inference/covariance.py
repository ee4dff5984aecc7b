"""The covariance H^-1 M H^-1, where M is that of the score, or just H^-1.

With H^-1 = K K' it is K (K'MK) K', and the matrix in the middle is well conditioned. If one category is absorbed, its
levels' variances follow from their rows of K and of M K; nothing is formed between two of its levels.

Sources: White, Econometrica 1980; Liang and Zeger, Biometrika 1986.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.core.pool import pieces
from gramstep.fitting.inference.clusters import Clusters
from gramstep.fitting.inference.inverse import Inverse
from gramstep.fitting.inference.products import Products

_BLOCK_ENTRIES = 1 << 20  # of the clusters' scores times K, at a time


class Meat(NamedTuple):
    """K'MK; and where levels get variances, M K and the diagonal of M."""

    inner: Array
    product: Array | None = None
    diagonal: Array | None = None


def meat_of_rows(products: Products, inverse: Inverse, weights: Array, gram: Any = None) -> Meat:
    """M is the Gram matrix of these weights, which may be at hand."""
    if inverse.by_qr:
        whitened = products.root(weights) @ inverse.root
        return Meat(whitened.T @ whitened)
    gram = products.gram(weights) if gram is None else gram
    product = gram @ inverse.root
    return Meat(inverse.root.T @ product, product, gram.diagonal())


def meat_of_clusters(products: Products, inverse: Inverse, slopes: Array, clusters: Clusters) -> Meat:
    """M is the sum of the squares of the clusters' scores."""
    problem, with_levels = products.problem, bool(inverse.levels and inverse.levels.is_diagonal)
    root = np.ascontiguousarray(problem.raw(inverse.root.T).T)
    (size, rank), kept = root.shape, len(root) * with_levels
    inner, product, diagonal = np.zeros((rank, rank)), np.zeros((kept, rank)), np.zeros(kept)
    for block in clusters.scores(problem.X, slopes):
        height = max(_BLOCK_ENTRIES // max(rank, 1), kept)
        for scores in (
            (block[part] for part in pieces(0, block.shape[0], height)) if block.shape[0] > height else [block]
        ):
            whitened = scores @ root
            inner += whitened.T @ whitened
            if with_levels:
                assert sp.issparse(scores)
                product += scores.T @ whitened
                diagonal += np.bincount(scores.indices, scores.data**2, size)
    return Meat(*summed(problem.comm, inner, product, diagonal))


def covariance_of(products: Products, inverse: Inverse, meat: Meat | None, covered: Array) -> tuple[Array, Array]:
    """For X as given: the matrix of the `covered` columns, and every column's variance. NaN where there is none."""
    root, levels = products.problem.raw(inverse.root.T).T, inverse.levels
    matrix = (root[covered] if meat is None else root[covered] @ meat.inner) @ root[covered].T
    matrix = (matrix + matrix.T) / 2
    matrix[~inverse.kept[covered]] = matrix[:, ~inverse.kept[covered]] = np.nan
    variances = np.full(len(root), np.nan)
    variances[covered] = matrix.diagonal()
    if levels and levels.is_diagonal:
        at, own = levels.columns, levels.inverse_diagonal
        if meat is None:
            variances[at] = inverse.diagonal()[at]
        else:
            assert meat.product is not None
            assert meat.diagonal is not None
            shared = np.vecdot(2 * own[:, None] * meat.product[at] + root[at] @ meat.inner, root[at])
            variances[at] = own**2 * meat.diagonal[at] + shared
    return matrix, np.maximum(variances, 0.0)
