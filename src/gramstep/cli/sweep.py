"""The solvers, worker counts and settings that `gramstep simulate` was asked to cover."""

import re
from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING, Any

from gramstep.cli import options
from gramstep.cli.families import grid_of
from gramstep.core.errors import InputError, check_choice, check_count
from gramstep.core.settings import SGD, SGD_NAMES, Auto

if TYPE_CHECKING:
    from gramstep.simulation.forecast import Forecast, Method

SOLVERS = ("auto", "admm", *SGD_NAMES)

_TEAM_BATCH = 8  # rows a step, as in Rhyner et al.'s study of SGD on DPUs
_FREE_IN = {"grid": ("hybrid-sgd",), "s": ("ca-sgd", "hybrid-sgd"), "tau": ("ma-sgd", "fedavg", "hybrid-sgd")}

Items = str | None
"""An option's values, between commas."""


class Sweep:
    """Each list applies to the solvers that leave that setting free. An empty one leaves it to the planner."""

    def __init__(
        self, workers: str, solver: str, grid: Items, s: Items, tau: Items, batch: int | None, epochs: int
    ) -> None:
        self.solvers, self.grids = _items(solver), [grid_of(item) for item in _items(grid)]
        self.workers, self.s, self.tau = sorted(_counts("--workers", workers)), _counts("--s", s), _counts("--tau", tau)
        self.batch, self.epochs = batch, epochs
        check_count("--epochs", epochs)
        check_count("--batch-size", 1 if batch is None else batch)
        options.check_ranks("--workers", self.workers[-1])
        for name in self.solvers:
            check_choice("--solver", name, SOLVERS)
        for flag, values in (("grid", self.grids), ("s", self.s), ("tau", self.tau)):
            if values and not set(_FREE_IN[flag]) & set(self.solvers):
                raise InputError(f"--{flag} is for {', '.join(_FREE_IN[flag])}; add one to --solver, or leave it out")
        for teams, members in self.grids:
            if teams * members not in self.workers:
                raise InputError(f"--grid {teams}x{members} has {teams * members} workers; add that to --workers")

    def methods(self, forecast: "Forecast", workers: int) -> Iterator["Method"]:
        from gramstep.fitting.sgd.grids import grids

        for solver in self.solvers:
            every = grids(solver, SGD(), workers) if solver == "hybrid-sgd" else [(workers, 1)]
            every = [(1, workers)] if solver in ("sgd", "ca-sgd") else every
            asked = [[grid] for grid in self.grids if grid[0] * grid[1] == workers and solver == "hybrid-sgd"]
            found = [
                [forecast.method(solver, self._settings(grid, s, tau), workers) for grid in choice]
                for choice in asked or [every]
                for s, tau in self._steps(solver)
            ]
            yield from dict.fromkeys(each[0] if len(each) == 1 else forecast.quickest(each) for each in found)

    def _steps(self, solver: str) -> list[tuple[Any, Any]]:
        """The pairs of s and tau, less those where a block would span an averaging."""
        s_values: list[Any] = self.s * (solver in _FREE_IN["s"]) or ["auto"]
        taus: list[Any] = self.tau * (solver in _FREE_IN["tau"]) or [1 if solver == "ma-sgd" else "auto"]
        pairs = list(product(s_values, taus))
        return [pair for pair in pairs if "auto" in pair or pair[0] <= pair[1]] or pairs

    def _settings(self, grid: tuple[int, int], s: int | Auto, tau: int | Auto) -> SGD:
        return SGD(self.batch or _TEAM_BATCH * grid[0], epochs=self.epochs, s=s, tau=tau, grid=grid)


def _items(text: Items) -> list[str]:
    return [] if text is None else list(dict.fromkeys(item.strip() for item in text.split(",")))


def _counts(flag: str, text: Items) -> list[int]:
    if not all(re.fullmatch(r"[1-9][0-9]{0,8}", item) for item in _items(text)):
        raise InputError(f"{flag} {text!r} must be positive whole numbers between commas, such as 4,16")
    return list(map(int, _items(text)))
