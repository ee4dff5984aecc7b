"""What a path's solvers have in common."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from gramstep.core.arrays import Array


@dataclass(frozen=True, eq=False)
class PathPoint:
    """One fold's solution at one penalty. `coef` is for the design's columns as given, and `gap` is relative."""

    coef: Any
    objective: float
    gap: float | None
    steps: int
    theta: float | None = None
    """Of the negative binomial, where it is estimated."""


class Origin(NamedTuple):
    """Where a path goes on from: each fold's solution, or nearly, at a penalty above those that are wanted."""

    strength: float
    coefs: Array


class PathSolver(Protocol):
    name: str

    def follow(self, origin: Origin, strengths: Array) -> Iterator[list[PathPoint]]:
        """For each of these positive strengths in turn, a point for each fold.

        It ends early at one that it cannot bring within `tol`, which is then for a solver of single problems.
        """
