"""The scores by which a ridge is chosen: of each row left out in turn, or of folds. Greater is better."""

from collections.abc import Callable, Sequence

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import summed
from gramstep.core.errors import InputError
from gramstep.fitting.least_squares.regression import Regression, joined
from gramstep.fitting.least_squares.spectrum import Spectrum
from gramstep.fitting.paths.splits import Split
from gramstep.model.model import Model

_LARGEST_SIDE = 20_000  # of X: the eigenvectors and their workspace then take 10 GB


def spectrum_for_leaving_out(regression: Regression, ridges: Array) -> Spectrum:
    rows, columns = regression.design.rows, regression.design.X.shape[1]
    if min(rows, columns) > _LARGEST_SIDE:
        raise InputError(
            f"leave-one-out needs at most {_LARGEST_SIDE:,} rows or columns, not {rows:,} x {columns:,}; use cv=5"
        )
    if summed(regression.job.comm, np.count_nonzero(regression.spectrum.problem.targets.weights))[0] < 2:
        raise InputError("leave-one-out needs at least 2 rows with any weight, and X has 1 sample")
    return regression.spectrum.sharpened(ridges.min())


def squared_errors(regression: Regression, spectrum: Spectrum, ridges: Array, keep: bool) -> tuple[Array, Array | None]:
    """The means over the rows, of shape (ridges, targets); and if they are to be kept, each row's too."""
    sums = np.zeros((len(ridges), len(regression.y)))
    each = np.empty((len(ridges), *regression.y.shape)) if keep else None
    for rows, errors in spectrum.left_out_errors(regression.without_offset, ridges):
        sums += np.square(errors, out=errors).sum(axis=2)
        if each is not None:
            each[..., rows] = errors
    return summed(regression.job.comm, sums)[0] / regression.design.rows, each


def left_out_predictions(regression: Regression, spectrum: Spectrum, ridges: Array) -> Array:
    """Of shape (ridges, targets, rows)."""
    y, problem = regression.without_offset, spectrum.problem
    predictions, roots = np.empty((len(ridges), *y.shape)), np.sqrt(problem.targets.weights)
    for rows, errors in spectrum.left_out_errors(y, ridges):
        predictions[..., rows] = y[:, rows] - errors / np.where(roots[rows] > 0, roots[rows], 1.0)
    if any(problem.comm.allgather(not roots.all())):  # a row with no weight is left out of the whole fit
        for own, ridge in zip(predictions, ridges, strict=True):
            own[:, roots == 0] = problem.X.margins(spectrum.solve(y, np.full(len(y), ridge))[0])[:, roots == 0]
    return predictions if regression.offset is None else predictions + regression.offset


def fold_scores(
    regression: Regression, ridges: Array, splits: Sequence[Split], score: Callable[[float, Model, Array], float]
) -> Array:
    """Of shape (folds, ridges). `score` gets a ridge, its model, and the rows that it was not trained on."""
    scores, weight = np.empty((len(splits), len(ridges))), regression.job.shard.weight
    whole = np.ones(regression.y.shape[1]) if weight is None else weight
    for at, split in enumerate(splits):
        fold = regression.on_fold(split.counts)
        if not summed(fold.job.comm, split.counts @ whole)[0]:
            raise InputError(f"fold {at} has no row with any weight to train on; use fewer folds")
        for place, ridge in enumerate(ridges.tolist()):
            models = fold.with_ridges(np.full(len(fold.y), ridge), calls=len(ridges))
            scores[at, place] = score(ridge, joined(models), split.held_out)
    return scores
