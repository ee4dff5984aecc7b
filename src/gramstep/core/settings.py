"""The solver settings that users write. The planner turns every "auto" into a number."""

from dataclasses import dataclass
from typing import Literal

from gramstep.core.errors import InputError, check_count, check_number, option

Auto = Literal["auto"]


@dataclass(frozen=True)
class SGD:
    """Settings of mini-batch SGD on a grid of ranks, for an estimator's `solver`.

    A team of ranks shares its rows, splits the columns and runs s-step SGD. Teams split the rows and average their
    models. SGD runs its epochs and ignores `tol`; `result_.plan` records what each "auto" became.

    Parameters
    ----------
    batch_size : int or "auto", default="auto"
        Rows per step over all teams, rounded up to a multiple of their number. "auto" is at most 16 a team, or 256 on
        a GPU.
    learning_rate : float or "auto", default="auto"
        A number gives the textbook method: a constant step on the data as given, where divergence is an error. "auto"
        centres and scales the columns, estimates the step, decays it, and repeats a divergent epoch with a smaller one.
    epochs : int, default=10
        Passes over the rows.
    s : int or "auto", default="auto"
        Steps per AllReduce inside a team, and on a GPU per three launches. It changes only the rounding. At most `tau`,
        and 1 with an L1 penalty.
    tau : int or "auto", default="auto"
        Steps between averagings of the teams' models, which also happen at the end of each epoch.
    grid : (int, int) or "auto", default="auto"
        The number of teams, and of ranks in a team. Their product is the number of ranks.
    shuffle : bool, default=True
        Shuffle the rows once, and permute chunks of batches in each epoch.
    gram_memory : int or "auto", default="auto"
        Bytes per rank for Gram blocks kept between epochs; 0 keeps none.

    See Also
    --------
    ADMM : Settings of a distributed solver that reaches the optimum.
    Precision : The formats that SGD computes in.

    Examples
    --------
    >>> import gramstep as gs
    >>> solver = gs.SGD(batch_size=2, epochs=5, s=1)
    >>> model = gs.LogisticRegression(solver=solver).fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    >>> model.result_.plan.batch_size, len(model.result_.history)
    (2, 5)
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
            s, tau = option("s", self.s), option("tau", self.tau)
            raise InputError(f"{s} exceeds {tau}, but a block ends at each averaging; use s <= tau")


@dataclass(frozen=True)
class ADMM:
    """Settings of consensus ADMM, for an estimator's `solver`.

    Each rank fits its own rows, and one AllReduce a round brings the models together.

    Parameters
    ----------
    rho : float or "auto", default="auto"
        The weight of the augmented Lagrangian's penalty; "auto" scales it by column and adapts it.
    local_epochs : int, default=None
        None solves each local problem. A number runs that many epochs of SGD instead; the fit then has no gap, and
        runs `max_iter` rounds, or 20.

    See Also
    --------
    SGD : Settings of mini-batch SGD.

    Examples
    --------
    >>> import gramstep as gs
    >>> model = gs.LogisticRegression(solver=gs.ADMM()).fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    >>> model.result_.plan.solver, model.result_.converged
    ('admm', True)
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
