"""One fold's path, as far as it has got."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from gramstep.core.arrays import Array
from gramstep.solvers.paths.points import PathPoint

_FEW = 1024  # coefficients, which are not worth the time to compress


@dataclass(eq=False)
class Trace:
    points: list[PathPoint] = field(default_factory=list)
    """Under L1, many coefficients are kept as CSR. They are dropped once nothing needs them."""
    solvers: list[str] = field(default_factory=list)
    """Those that have found any."""
    losses: Array | None = None
    """Once it is finished: for each part of its held-out rows, the summed loss at each point."""

    def add(self, point: PathPoint, solver: str, sparse: bool) -> None:
        self.points.append(replace(point, coef=_compressed(point.coef)) if sparse and point.coef.size > _FEW else point)
        self.solvers += [solver] * (solver not in ("", *self.solvers))

    def coef(self, at: int) -> Array:
        coef = self.points[at].coef
        return coef.toarray() if sp.issparse(coef) else coef

    def first(self, count: int) -> "Trace":
        return Trace(self.points[:count], self.solvers, None if self.losses is None else self.losses[:, :count])

    def drop_coefficients(self) -> None:
        """But for the last, from which a longer path would go on."""
        self.points[:-1] = [replace(point, coef=None) for point in self.points[:-1]]

    def stacked(self, columns: Array, sparse: bool) -> tuple[Any, Array]:
        """The coefficients in the user's columns, with a row for each point, and the intercepts."""
        count, outputs, width = len(self.points), self.points[0].coef.shape[0], int(columns[-1])
        if sp.issparse(self.points[0].coef):
            rows = sp.vstack([point.coef for point in self.points], format="coo")
            at, output = np.divmod(rows.row.astype(np.int64), outputs)
            column, intercepts = columns[rows.col], np.zeros((count, outputs))
            weights = column < width
            intercepts[at[~weights], output[~weights]] = rows.data[~weights]
            places = at[weights], (output * width + column)[weights]
            return sp.csr_array((rows.data[weights], places), (count, outputs * width)), intercepts
        coefs, intercepts = np.zeros((count, outputs, width)), np.empty((count, outputs))
        for at, point in enumerate(self.points):
            coefs[at][:, columns[:-1]], intercepts[at] = point.coef[:, :-1], point.coef[:, -1]
            self.points[at] = replace(point, coef=None)  # or the answer would be held twice
        return (_compressed if sparse else np.asarray)(coefs.reshape(count, -1)), intercepts


def _compressed(coef: Array) -> sp.csr_array:
    """SciPy's own conversion takes ten times as long."""
    places = np.flatnonzero(coef.ravel() != 0)
    starts = np.searchsorted(places, np.arange(len(coef) + 1) * coef.shape[1])
    return sp.csr_array((coef.ravel()[places], places % coef.shape[1], starts), coef.shape)
