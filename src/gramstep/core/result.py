"""What a fit reports. Every field is plain JSON, so a result survives in the model file."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Plan:
    """What ran, and why: a fitted estimator's `result_.plan`.

    The attributes from `grid` on are the settings of `SGD` as they ran, and are None for other solvers. Printing a
    plan gives all of it on one line.

    Attributes
    ----------
    solver : str
        The solver's name.
    reason : str
        Why it was chosen, and whether it handed over to another.
    backend : str
        The kernels that ran: "cpu", "cuda" or "reference".
    precision : str
        "auto", the name of a preset, or the nine formats.
    ranks : int
        The number of processes.
    threads : int
        The number of threads in this one.
    grid : (int, int) or None
        The number of teams, and of ranks in a team.
    batch_size : int or None
        Rows per step over all teams.
    learning_rate : float or None
        The step size, given or estimated, before any decay.
    s : int or None
        Steps per AllReduce inside a team.
    tau : int or None
        Steps between averagings of the teams' models; None with one team.
    gram_memory : int or None
        Bytes per rank for Gram blocks kept between epochs.

    Examples
    --------
    >>> import gramstep as gs
    >>> plan = gs.GLMRegressor(solver="newton").fit([[0], [1], [2]], [1, 3, 4]).result_.plan
    >>> plan.solver, plan.reason, plan.ranks
    ('newton', 'as asked', 1)
    """

    solver: str
    reason: str
    backend: str = "cpu"
    precision: str = "auto"
    ranks: int = 1
    threads: int = 1
    grid: tuple[int, int] | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    s: int | None = None
    tau: int | None = None
    gram_memory: int | None = None

    def __str__(self) -> str:
        settings = {name: value for name, value in asdict(self).items() if value is not None}
        solver, reason = settings.pop("solver"), settings.pop("reason")
        return f"{solver} ({', '.join(f'{name}={value}' for name, value in settings.items())}): {reason}"


@dataclass(frozen=True)
class Result:
    """What a fit reports: a fitted estimator's `result_`.

    Where one class is fitted against the rest, objectives and costs are summed over the classes, histories are
    joined, and the gap is the worst.

    Attributes
    ----------
    converged : bool
        Whether the gap is within `tol`, or SGD ran all its epochs. False if the classes are separated.
    objective : float
        The weighted mean loss plus the penalty, whose strength is `alpha`, or 1 / (C times the total weight).
    gap : float or None
        How far the objective is above its minimum, relative to that minimum. None from SGD, which has no measure of it,
        and where the loss is not convex, so that the minimum may be a local one.
    seconds : float
        The time spent planning and solving, and on any compiling on the way.
    collectives : int
        This rank's collective calls while solving.
    bytes_sent : int
        Their payload.
    plan : Plan
        What ran, and why. ``help(model.result_.plan)`` describes it.
    history : list of dict
        One for each step, with `step`, `objective`, `gap`, `seconds`, `collectives` and `bytes_sent`. SGD adds
        `learning_rate`, `scale` and `overflows`, and its `objective` is the mean over the epoch. Under "dual-cd" the
        `objective` is None unless it was measured.

    Examples
    --------
    >>> import gramstep as gs
    >>> result = gs.GLMRegressor().fit([[0], [0], [1], [1]], [1, 3, 5, 7]).result_
    >>> result.converged, round(result.objective, 6)
    (True, 0.5)
    """

    converged: bool
    objective: float
    gap: float | None
    seconds: float
    collectives: int
    bytes_sent: int
    plan: Plan
    history: list[dict[str, Any]] = field(repr=False, default_factory=list)


def merged(results: list[Result]) -> Result:
    """One against the rest: objectives and costs add up, and the worst gap stands for all."""
    return Result(
        converged=all(result.converged for result in results),
        objective=sum(result.objective for result in results),
        gap=max((result.gap for result in results if result.gap is not None), default=None),
        seconds=sum(result.seconds for result in results),
        collectives=sum(result.collectives for result in results),
        bytes_sent=sum(result.bytes_sent for result in results),
        plan=results[0].plan,
        history=[record for result in results for record in result.history],
    )
