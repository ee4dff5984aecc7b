"""What a checkpoint holds, under the names that its files use. A new solver's state is listed here."""

from dataclasses import dataclass
from typing import Any

from gramstep.core.arrays import Array
from gramstep.core.files.codec import PLAN, Record
from gramstep.core.result import Plan
from gramstep.fitting.paths.trace import Trace
from gramstep.problem.objective import Point
from gramstep.solvers.driver import State
from gramstep.solvers.dual.admm import AdmmState
from gramstep.solvers.dual.coordinate_ascent import DualState
from gramstep.solvers.dual.momentum import Momentum
from gramstep.solvers.dual.multipliers import MultiplierState
from gramstep.solvers.dual.schedule import RowSchedule
from gramstep.solvers.interior import BarrierState
from gramstep.solvers.newton.elimination import Elimination
from gramstep.solvers.newton.kernel import Kernel
from gramstep.solvers.newton.kronecker import Kronecker
from gramstep.solvers.newton.preconditioners import Cholesky, Diagonal
from gramstep.solvers.newton.selection import Preconditioner
from gramstep.solvers.newton.solver import NewtonState
from gramstep.solvers.paths.points import PathPoint
from gramstep.solvers.proximal.solver import ProxNewtonState
from gramstep.solvers.sgd.solver import SgdState
from gramstep.solvers.theta import ThetaState


@dataclass(eq=False)
class Manifest:
    settings: dict[str, str]
    data: str
    shards: list[str]
    seed: int
    plan: Plan
    solver: str
    """The one that was running, which after a handover is not the plan's."""
    history: list[dict[str, Any]]
    coef: Array
    steps: int
    state: State | None
    """Unless each rank has its own."""


@dataclass(eq=False)
class PathManifest:
    settings: dict[str, str]
    data: str
    traces: dict[str, Trace]


_STATE = "objective gap steps finished"
RECORDS = (
    Record("Manifest", Manifest, "settings data shards seed plan solver history coef steps state"),
    Record("PathManifest", PathManifest, "settings data traces"),
    Record("Trace", Trace, "points solvers losses"),
    Record("PathPoint", PathPoint, "coef objective gap steps theta"),
    PLAN,
    Record("Point", Point, "coef objective gradient margins"),
    Record(
        "Purchase", Preconditioner, "metric:matrix price:cost exact faithful:accurate borrowed:from_subsample shift"
    ),
    Record("Cholesky", Cholesky, "factors scales"),
    Record("Kernel", Kernel, "factors roots border inverse_schur"),
    Record("Elimination", Elimination, "first inverse rest dense sparse factor schur"),
    Record("Kronecker", Kronecker, "classes columns inverse means"),
    Record("Diagonal", Diagonal, "inverse means"),
    Record("Agenda", RowSchedule, "active urgency:priority owed:carry"),
    Record("Momentum", Momentum, "earlier count value gap"),
    Record("BarrierState", BarrierState, f"{_STATE} coef shifts distance"),
    Record("ThetaState", ThetaState, f"{_STATE} coef theta"),
    Record("AdmmState", AdmmState, f"{_STATE} consensus local scaled_dual rho"),
    Record(
        "DualState",
        DualState,
        f"{_STATE} coef ledger:table agenda:schedule resting_intercept:proximal_centre last_estimate least_gaps "
        "momentum slow drift",
    ),
    Record("MultiplierState", MultiplierState, f"{_STATE} coef multipliers width careful"),
    Record(
        "NewtonState",
        NewtonState,
        f"{_STATE} point purchase:preconditioner direction moves gains spent:work "
        "spent_at_purchase:work_at_build misses",
    ),
    Record("ProxNewtonState", ProxNewtonState, f"{_STATE} point decrement rent:iterative_cost"),
    Record("SgdState", SgdState, f"{_STATE} weights rate ceiling:loss_limit margin_scale overflows"),
)
