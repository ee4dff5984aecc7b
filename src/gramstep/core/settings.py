"""The solver settings that users write. The planner turns every "auto" into a number."""

from dataclasses import dataclass
from typing import Literal

from gramstep.core.errors import InputError, check_count, check_number

Auto = Literal["auto"]


@dataclass(frozen=True)
class SGD:
    """Mini-batch SGD on a grid of ranks: s-step inside a team, model averaging across teams.

    batch_size: rows per step over all teams, rounded up to a multiple of their number.
    learning_rate: a number gives the textbook method on the data as given; "auto" scales, decays and backs off.
    s: steps per AllReduce inside a team. It changes only the rounding.
    tau: steps between averagings of the teams' models, which also happen at the end of each epoch.
    grid: (teams that split the rows, ranks in a team that split the columns).
    gram_memory: bytes per rank for Gram blocks kept between epochs; 0 keeps none.
    """

    batch_size: int | Auto = "auto"
    learning_rate: float | Auto = "auto"
    epochs: int = 10
    s: int | Auto = "auto"
    tau: int | Auto = "auto"
    grid: tuple[int, int] | Auto = "auto"
    shuffle: bool = True
    gram_memory: int | Auto = "auto"

    def __post_init__(self) -> None:
        check_count("epochs", self.epochs)
        for name in ("batch_size", "s", "tau"):
            if getattr(self, name) != "auto":
                check_count(name, getattr(self, name))
        if self.gram_memory != "auto":
            check_number("gram_memory", self.gram_memory, "[0, inf)")
        if self.learning_rate != "auto":
            check_number("learning_rate", self.learning_rate, "(0, inf)")
        if self.grid != "auto":
            if not isinstance(self.grid, tuple | list) or len(self.grid) != 2:
                raise InputError(f'grid={self.grid!r} must be "auto" or a pair such as (2, 4)')
            for side in self.grid:
                check_count("a side of grid", side)
            object.__setattr__(self, "grid", tuple(self.grid))
        if self.s != "auto" and self.tau != "auto" and self.s > self.tau:
            raise InputError(f"s={self.s} exceeds tau={self.tau}, but a block ends at each averaging; use s <= tau")


@dataclass(frozen=True)
class ADMM:
    """Consensus ADMM: each rank fits its own rows, and one AllReduce a round pulls the models together.

    rho: the strength of that pull; "auto" scales it by column and adapts it.
    local_epochs: None solves each local problem; a number runs that many SGD epochs instead.
    """

    rho: float | Auto = "auto"
    local_epochs: int | None = None

    def __post_init__(self) -> None:
        if self.rho != "auto":
            check_number("rho", self.rho, "(0, inf)")
        if self.local_epochs is not None:
            check_count("local_epochs", self.local_epochs)


DEVICES = ("cpu", "cuda")
SGD_NAMES = ("sgd", "ca-sgd", "fedavg", "hybrid-sgd", "ma-sgd", "ga-sgd")
SOLVER_NAMES = ("auto", "newton", "prox-newton", "dual-cd", "multipliers", "admm", *SGD_NAMES)
