"""A path as users see it."""

import operator
import os
import pathlib
from typing import Any

from gramstep.core.arrays import Array
from gramstep.display.figures import check_can_draw
from gramstep.model.path import ModelPath


class Path:
    """The models of one estimator at many strengths of its penalty, from the strongest to the weakest.

    An estimator's `path` makes one. ``path[i]`` is a fitted estimator, and ``len(path)`` their number.

    Attributes
    ----------
    alphas : ndarray of shape (n_alphas,)
        The strengths, descending. For a classifier, C is 1 / (alpha times the total weight).
    coefs : ndarray or CSR array of shape (n_alphas, n_coefficients)
        A row for each strength, with the classes end to end. Under an L1 penalty it is sparse.
    intercepts : ndarray of shape (n_alphas,) or (n_alphas, n_classes)
        With a column for each class, from three classes up.
    objectives : ndarray of shape (n_alphas,)
        The weighted mean loss plus the penalty.
    gaps : ndarray of shape (n_alphas,)
        How far each is above its minimum, relative to that minimum. NaN from SGD, or if the loss is not convex.

    See Also
    --------
    GLMRegressorCV : Chooses among a path's models.
    LogisticRegressionCV : The same for classes.

    Examples
    --------
    >>> import gramstep as gs
    >>> path = gs.GLMRegressor(l1_ratio=1).path([[0], [2]], [1, 5], alphas=[2, 1, 0.5])
    >>> len(path), path[1].alpha, path[1].predict([[4]]).round(3)
    (3, 1.0, array([6.]))
    """

    alphas: Array
    coefs: Any
    intercepts: Array
    objectives: Array
    gaps: Array

    def __init__(self, models: ModelPath) -> None:
        self._models, self.alphas, self.coefs = models, models.alphas, models.coefs
        self.intercepts = models.intercepts[:, 0] if models.intercepts.shape[1] == 1 else models.intercepts
        self.objectives, self.gaps = models.objectives, models.gaps

    def __len__(self) -> int:
        return len(self.alphas)

    def __getitem__(self, index: int) -> Any:
        from gramstep.estimators.public import estimator_of

        if isinstance(index, slice):
            raise TypeError("a path gives one estimator at a time; slice its arrays, or list(path)")
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"the path has {len(self)} points, and so none at {index}")
        return estimator_of(self._models.model(index % len(self)))

    def __repr__(self) -> str:
        return (
            f"<Path of {self._models.estimator}: {len(self)} alphas from {self.alphas[0]:.3g} to {self.alphas[-1]:.3g}>"
        )

    def plot(self, file: str | os.PathLike[str] | None = None) -> Any:
        """Draw the coefficients against the penalty, and name the ten largest.

        The `path_` of a cross-validation also gets the held-out curve, with its standard errors and the choice.
        This needs the extra "plot".

        Parameters
        ----------
        file : str or path, default=None
            A .png, .svg or .pdf file to write.

        Returns
        -------
        matplotlib.figure.Figure
            A notebook shows it. It opens no window.

        Examples
        --------
        >>> import gramstep as gs
        >>> figure = gs.GLMRegressor(l1_ratio=1).path([[0], [2]], [1, 5], alphas=5).plot("path.png")
        >>> len(figure.axes)
        1
        """
        check_can_draw(path := None if file is None else pathlib.Path(file), "Path.plot")
        return self._models.draw(path)
