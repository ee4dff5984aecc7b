"""The ways to fit one problem on a machine that need not be this one, and what each is predicted to cost."""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from gramstep.backends.pim.stepper import check_supported
from gramstep.comm.grid import shuffled_positions
from gramstep.core.errors import InputError
from gramstep.core.precision import Precision
from gramstep.core.settings import SGD
from gramstep.fitting.options import Options
from gramstep.fitting.sgd import grids
from gramstep.fitting.sgd.costs import Cost, Layout, Shape
from gramstep.fitting.sgd.machine import Machine
from gramstep.fitting.sgd.setup import allowed_layouts, name_of, tuned, warn_of_bf16_gram_sum
from gramstep.problem.objective import Objective
from gramstep.simulation.costs import admm_cost, bank_bytes, set_up_seconds, sgd_cost
from gramstep.simulation.default_solver import DefaultSolver
from gramstep.simulation.dpus import Dpus

ON_DPUS = ("ma-sgd", "ga-sgd", "fedavg", "admm")


@dataclass(frozen=True)
class Method:
    """A solver with every setting decided. For ADMM an epoch is a round, and `layout` gives only the batch."""

    solver: str
    layout: Layout
    epochs: int

    @property
    def ranks(self) -> int:
        return self.layout.teams * self.layout.members

    @property
    def is_sgd(self) -> bool:
        return self.solver not in ("auto", "admm")

    def settings(self) -> dict[str, object]:
        """Those that mean something for this solver, and None for the rest."""
        layout = self.layout
        return {
            "grid": (layout.teams, layout.members),
            "batch_size": None if self.solver == "auto" else layout.batch,
            "s": layout.s if self.is_sgd else None,
            "tau": layout.tau if self.is_sgd and layout.teams > 1 else None,
        }


class Forecast:
    """`problem` holds all the rows, on one rank. `table` is that of a `Workload`."""

    def __init__(
        self, problem: Objective, machine: Machine | Dpus, precision: Precision, table: Objective | None = None
    ) -> None:
        if isinstance(machine, Dpus):
            check_supported(problem.loss, problem.penalty.has_l1)
            if precision != Precision():
                raise InputError("DPUs compute in 32-bit fixed point; leave out the precision")
        self.problem, self.machine, self.precision, rows = problem, machine, precision, problem.design.rows
        self.shape = Shape.of(rows, problem.design.counts, problem.loss.outputs, problem.X.sparse)
        self.default = DefaultSolver(table or problem, self.shape, precision)
        self._tuning_for = tuned(problem, SGD(), Options(), shuffled_positions(np.arange(rows), rows, 0))[1]

    def method(self, solver: str | None, settings: SGD, ranks: int) -> Method:
        """What a fit would choose for each "auto" in `settings`. None is SGD on any grid."""
        if isinstance(self.machine, Dpus):
            if solver not in ON_DPUS:
                raise InputError(f"DPUs talk only to the host, so they cannot run {solver}; use {', '.join(ON_DPUS)}")
            self.check_bank(ranks, ceil(self.shape.rows / ranks) * self.shape.entries)
        if solver in ("auto", "admm"):
            batch = Options().local_batch * ranks if settings.batch_size == "auto" else settings.batch_size
            return Method(solver, Layout(ranks, 1, ranks * ceil(batch / ranks), 1, 1, 0), settings.epochs)
        settings = grids.named(solver, settings, ranks, self.problem.penalty.has_l1)
        layouts = allowed_layouts(solver, settings, self.shape, ranks, self._tuning_for)
        return self.quickest([Method(solver or name_of(layout), layout, settings.epochs) for layout in layouts])

    def quickest(self, methods: list[Method]) -> Method:
        """Of SGDs, by the rule that a fit follows."""
        by_layout = {method.layout: method for method in methods}
        return by_layout[grids.cheapest(list(by_layout), lambda layout: self.cost(by_layout[layout]).seconds)]

    def candidates(self, settings: SGD, ranks: int) -> list[Method]:
        """First the SGD that a fit would choose; then each grid's best, the plainest two, ADMM and the default."""
        if isinstance(self.machine, Dpus):
            return [self.method(solver, settings, ranks) for solver in ("ma-sgd", "ga-sgd", "admm")]
        each_grid = [self.method(None, replace(settings, grid=grid), ranks) for grid in grids.grids(None, SGD(), ranks)]
        plain = [self.method(solver, settings, ranks) for solver in ("sgd", "ga-sgd") if ranks > 1]
        others = [self.method(solver, replace(settings, batch_size="auto"), ranks) for solver in ("admm", "auto")]
        chosen = self.method(None, settings, ranks)
        warn_of_bf16_gram_sum(chosen.layout, self.precision)
        return list(dict.fromkeys([chosen, *each_grid, *plain, *others]))

    def cost(self, method: Method) -> Cost:
        machine, shape, layout = self.machine, self.shape, method.layout
        if method.solver == "auto" and isinstance(machine, Machine):
            return self.default.cost(machine, method.ranks)
        if method.solver == "admm":
            return admm_cost(machine, shape, method.ranks, layout.batch // layout.teams, method.epochs, self.precision)
        return sgd_cost(machine, shape, layout, method.epochs, self.precision)

    def whole_fit(self, method: Method) -> Cost:
        """`cost`, with the time that SGD takes to set up."""
        cost = self.cost(method)
        if not (method.is_sgd and isinstance(self.machine, Machine)):
            return cost
        set_up = set_up_seconds(self.machine, self.shape, method.ranks, self.precision)
        return replace(cost, compute=cost.compute + set_up)

    def check_bank(self, dpus: int, entries: float) -> None:
        """`entries` are those of the fullest DPU."""
        shape, bank = self.shape, self.machine.memory
        held, model = bank_bytes(shape, ceil(shape.rows / dpus), entries), bank_bytes(shape, 0, 0)
        if held <= bank:
            return
        rows_that_fit = (bank - model) // ((held - model) / ceil(shape.rows / dpus))
        if rows_that_fit < 1:
            raise InputError(f"a model of {shape.columns:,} columns leaves no room in a bank of {bank:,.0f} bytes")
        raise InputError(
            f"with {dpus:,} workers a shard takes {held:,.0f} bytes, and a bank holds {bank:,.0f}; "
            f"this data needs at least {ceil(shape.rows / rows_that_fit):,} DPUs"
        )
