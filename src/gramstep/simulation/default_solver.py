"""What the default solver would do on so many ranks, by the rules of a real fit, and what that would cost."""

import numpy as np

from gramstep.backends.protocols import stored_bytes
from gramstep.core.precision import Precision
from gramstep.core.protocols import Traffic
from gramstep.fitting.choice import choose
from gramstep.fitting.gathering import Hardness, size_worth_gathering
from gramstep.fitting.sgd.costs import Cost, Shape
from gramstep.fitting.sgd.machine import Machine
from gramstep.problem.objective import Objective
from gramstep.simulation.costs import dual_cost, gathered_cost, newton_cost
from gramstep.solvers.dual.damping import dual_move


class DefaultSolver:
    """`problem` holds all the rows, on one rank."""

    def __init__(self, problem: Objective, shape: Shape, precision: Precision) -> None:
        self.problem, self._shape, self._precision = problem, shape, precision
        self._size = stored_bytes(problem.X)

    def gathers(self, ranks: int) -> bool:
        problem = self.problem
        hard = Hardness(problem.penalty.has_l1, not problem.loss.smooth)
        return 0 < self._size <= size_worth_gathering(problem.X, problem.loss.outputs, ranks, hard)

    def name(self, ranks: int) -> str:
        """Of the solver on rows that are split so many ways."""
        return choose(self.problem, False, ranks)[0]

    def method(self, ranks: int) -> str:
        return f"{self.name(1)} on gathered rows" if self.gathers(ranks) else self.name(ranks)

    def cost(self, machine: Machine, ranks: int, measured: tuple[int, Traffic] | None = None) -> Cost:
        """`measured` has a real fit's steps and traffic."""
        problem, shape, precision = self.problem, self._shape, self._precision
        if self.gathers(ranks):
            return gathered_cost(machine, shape, ranks, self._size, self.cost(machine, 1, measured))
        if self.name(ranks) == "dual-cd":
            used, epochs = int(np.count_nonzero(problem.design.counts)), measured[0] if measured else None
            return dual_cost(machine, shape, ranks, precision, used, dual_move(problem), epochs)
        return newton_cost(machine, shape, ranks, precision, measured and (measured[0] + 1, measured[1]))
