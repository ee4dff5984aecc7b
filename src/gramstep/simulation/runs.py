"""Really run a method with many workers, as threads of this process, and model the time that it would take."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from gramstep.backends.cpu.blas import serial_blas
from gramstep.backends.pim.matrix import PimMatrix
from gramstep.comm.counting import Counting
from gramstep.comm.threads import Threads, run_on_threads
from gramstep.core.arrays import Array
from gramstep.core.errors import InputError
from gramstep.core.precision import PRESETS
from gramstep.core.protocols import Traffic
from gramstep.core.result import Result
from gramstep.core.settings import ADMM, SGD, Auto
from gramstep.core.system import available_memory
from gramstep.fitting.options import Options
from gramstep.fitting.sgd.costs import Cost
from gramstep.fitting.sgd.machine import Machine
from gramstep.fitting.sgd.setup import warn_of_bf16_gram_sum
from gramstep.fitting.solve import solve
from gramstep.problem.design import Design
from gramstep.simulation.dpus import Dpus
from gramstep.simulation.forecast import Forecast, Method

_MOST_RUN_IN_FULL = 8  # up to this many workers, all of them run, even those that cannot change the iterates
_TARGET_SHARE, _TARGET_TOL = 0.05, 1e-4  # of the distance from the optimum up to the null model; a gap far below that
_MODELS_A_WORKER = 24  # vectors of a model's length that a thread rank holds at its peak


@dataclass(frozen=True, eq=False)
class Run:
    """What was measured. `objectives` are over all rows, after each epoch or step."""

    coef: Array
    result: Result
    objectives: list[float]
    saturations: int | None


@dataclass(frozen=True, eq=False)
class Outcome:
    """`traffic` is a worker's. It is `counted` if every worker ran, and is otherwise modelled."""

    run: Run
    traffic: Traffic
    counted: bool
    cost: Cost
    seconds_to_target: float | None


class Simulation:
    def __init__(self, forecast: Forecast, target: float | None = None, rho: float | Auto = "auto") -> None:
        self.forecast, self._problem, self._rho = forecast, forecast.problem, rho
        self._on_dpus = isinstance(forecast.machine, Dpus)
        self._runs: dict[tuple[Options, int], Run] = {}
        self.target = self._near_optimum() if target is None else target

    def _near_optimum(self) -> float:
        with serial_blas():
            best = solve(self._problem, Options(tol=_TARGET_TOL)).result.objective
        return best + _TARGET_SHARE * (self._objective(self._problem.null_model()) - best)

    def _objective(self, coef: Array) -> float:
        return self._problem.evaluate(coef).objective

    def check(self, method: Method) -> None:
        """Refuse, before any run, what this machine or the modelled one has no memory for."""
        problem, threads = self._problem, self._equivalent(method)[1]
        if method.layout.teams > problem.design.rows:
            raise InputError(f"{problem.design.rows:,} rows cannot be split {method.layout.teams:,} ways; use fewer")
        needed = 8 * threads * (_MODELS_A_WORKER * problem.loss.outputs * (problem.width + 1) + 8 * threads)
        if needed > available_memory():
            raise InputError(
                f"simulating {threads:,} workers on {problem.width:,} columns takes about {needed / 1e9:.1f} GB, "
                f"and {available_memory() / 1e9:.1f} GB is free; use fewer workers or fewer columns"
            )
        if self._on_dpus and method.solver == "admm":  # SGD shuffles the rows, but ADMM leaves them in place
            self.forecast.check_bank(threads, max(problem.X.select(rows).stored for rows in self._shares(threads)))

    def outcome(self, method: Method) -> Outcome:
        # One thread may stand for a whole team, and then the run shows none of that sum's error.
        warn_of_bf16_gram_sum(method.layout, self.forecast.precision)
        options, threads = key = self._equivalent(method)
        if key not in self._runs:
            self._runs[key] = self._run(options, threads)
        run, counted = self._runs[key], threads == method.ranks
        cost = self._cost(method, run, len(run.objectives))
        traffic = Traffic(run.result.collectives, run.result.bytes_sent)
        if not counted and (method.is_sgd or threads == 1):
            traffic = Traffic(round(cost.collectives), round(cost.bytes_sent))
        reached = next((at for at, value in enumerate(run.objectives, 1) if value <= self.target), None)
        return Outcome(run, traffic, counted, cost, reached and self._cost(method, run, reached).seconds)

    def _cost(self, method: Method, run: Run, steps: int) -> Cost:
        """Of the first `steps` epochs, rounds or passes."""
        forecast = self.forecast
        if method.solver != "auto" or not isinstance(forecast.machine, Machine):
            return forecast.cost(replace(method, epochs=steps))
        record = run.result.history[steps - 1]
        traffic = Traffic(record["collectives"], record["bytes_sent"])
        return forecast.default.cost(forecast.machine, method.ranks, (steps, traffic))

    def _equivalent(self, method: Method) -> tuple[Options, int]:
        """The cheapest run that has the method's iterates, and its number of ranks."""
        layout, precision = method.layout, self.forecast.precision
        if method.solver == "auto":
            default, few = self.forecast.default, min(method.ranks, _MOST_RUN_IN_FULL)
            if default.gathers(method.ranks):
                return Options(), 1
            if (name := default.name(method.ranks)) == "dual-cd":
                return Options(), method.ranks
            # The others' sums are over all rows, however they are split.
            return Options("auto" if name == default.name(few) else name), few
        if method.solver == "admm":
            batch, settings = layout.batch // layout.teams, ADMM(self._rho, local_epochs=1)
            return Options("admm", settings, precision, max_iter=method.epochs, local_batch=batch), method.ranks
        if method.ranks > _MOST_RUN_IN_FULL:
            # A column split and s change only the rounding, which matters in low precision.
            layout = replace(layout, members=1, s=1 if precision in (PRESETS["fp32"], PRESETS["fp64"]) else layout.s)
        sgd = SGD(layout.batch, epochs=method.epochs, s=layout.s, tau=layout.tau, grid=(layout.teams, layout.members))
        return Options(None, sgd, precision), layout.teams * layout.members

    def _shares(self, ranks: int) -> list[Array]:
        """Equal runs of rows in their given order, as when ranks read a file."""
        edges = np.arange(ranks + 1) * self._problem.design.rows // ranks
        return [np.arange(start, stop) for start, stop in pairwise(edges)]

    def _run(self, options: Options, ranks: int) -> Run:
        whole = self._problem if options.settings else self.forecast.default.problem
        shares = self._shares(ranks)
        objectives: list[float] = []
        X = PimMatrix(whole.X.to_host()) if self._on_dpus else whole.X

        def work(threads: Threads) -> tuple[Array, Result] | None:
            rows, reports, traffic = shares[threads.rank], threads.rank == 0, Traffic()
            comm = Counting(threads, traffic) if reports else threads
            problem = whole.on(Design.of(X.select(rows), comm), rows)

            def observe(_record: object, _done: object, coefficients: Callable[[], Array]) -> None:
                before, coef = replace(traffic), coefficients()
                vars(traffic).update(vars(before))  # a real run has no observer, so this traffic is not counted
                if reports:
                    objectives.append(self._objective(coef))

            with np.errstate(over="ignore", invalid="ignore"):
                solution = solve(problem, options, observer=observe)
            return (solution.coef, solution.result) if reports else None

        with serial_blas():
            ((coef, result),) = filter(None, run_on_threads(ranks, work))
        return Run(coef, result, objectives, X.saturations if isinstance(X, PimMatrix) else None)
