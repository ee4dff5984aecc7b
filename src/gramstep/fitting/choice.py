"""Which solver `"auto"` means for a problem, and how each named one is built."""

from dataclasses import replace
from functools import partial
from typing import Any

from gramstep.backends.protocols import CoordinateMatrix
from gramstep.comm.single import Single
from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, option, worded
from gramstep.core.settings import ADMM, SGD
from gramstep.fitting.options import Options
from gramstep.fitting.sgd.setup import sgd_solver
from gramstep.objective.families import Family
from gramstep.objective.links import CLOGLOG, LOG
from gramstep.problem.design import Design
from gramstep.problem.objective import Objective
from gramstep.solvers.costs import NEGLIGIBLE_COST
from gramstep.solvers.driver import Solver, Stopping, drive, inner_solve
from gramstep.solvers.dual.admm import Admm
from gramstep.solvers.dual.coordinate_ascent import DualCoordinateAscent, DualState
from gramstep.solvers.dual.damping import dual_move
from gramstep.solvers.dual.multipliers import Multipliers
from gramstep.solvers.handover import Handover
from gramstep.solvers.interior import Barrier, feasible_start, needs_barrier
from gramstep.solvers.newton.bounded import has_few_bounds
from gramstep.solvers.newton.selection import Selector
from gramstep.solvers.newton.solver import Newton, NewtonState
from gramstep.solvers.proximal.solver import ProxNewton
from gramstep.solvers.separately import Separately
from gramstep.solvers.theta import Theta

_FULL_RATE_ROUNDS = 10  # of ADMM, after which the rate of its local SGD falls as 1 / rounds
_LOCAL_STEPS, _LOCAL_TOL = 200, 1e-15  # the most that a local solve of ADMM takes, and the least gap that it can show
_NARROW = 20  # a Newton step on all rows costs at most this many passes
_STEPS_A_SOLVE = 10  # Newton steps, in one step on the hinge
_ROUNDING_GAP = 1e-28  # about epsilon squared
_MIDDLING, _FURTHER, _DEFAULT_TOL = 10, 1e-5, 1e-8  # at this many negligible costs a step, go this far past that tol
_DUAL_WIDTH, _LOG_LINK_WIDTH = 2, 8  # columns a row from which the dual wins; a log link's curvature varies widely
_HINGE_ROWS, _HINGE_MOVE = 10_000, 20  # with few columns, the hinge's dual wins on more rows and a shorter move
_MOVE_ON_RANKS = 8  # the ranks times a row's move: past it, their safety factor costs more epochs than the dual saves
_SPARSE_MOVE, _DENSE_MOVE = 100, 2  # up to these, dual ascent takes fewer passes than Newton's method


def refinement(problem: Objective, tol: float) -> float:
    """The gap worth going on to where steps cost next to nothing. A gap of 1e-8 fixes only about four digits."""
    cost = Selector(problem).exact_cost * (1 if problem.loss.smooth else _STEPS_A_SOLVE)
    if cost <= NEGLIGIBLE_COST:
        return _ROUNDING_GAP
    return _FURTHER * tol if tol <= _DEFAULT_TOL and cost <= _MIDDLING * NEGLIGIBLE_COST else tol


def choose(problem: Objective, warm: bool, ranks: int | None = None) -> tuple[str, str]:
    """A solver's name, and why. A forecast asks for other `ranks` than the problem has."""
    if problem.loss.against_the_rest:
        name, reason = choose(problem.one_class(0), warm, ranks)
        return name, f"{reason}; all classes share each pass"
    selector, columns = Selector(problem), f"{problem.width:,} columns"
    narrow = selector.exact_cost <= max(NEGLIGIBLE_COST, _NARROW * selector.costs.one_pass)
    if problem.loss.smooth and problem.penalty.smooth:
        if selector.prefers_kernel:
            return (
                "newton",
                f"{columns} and only {problem.design.rows:,} rows, so each step is solved on the rows' kernel",
            )
        if selector.prefers_elimination:
            return "newton", f"{columns}, of which one category's levels are eliminated from each step"
    if not (_dual_obstacle(problem) or (warm and problem.loss.smooth)) and (
        why := _why_dual(problem, narrow, ranks or problem.comm.size)
    ):
        return "dual-cd", f"{columns}, and {why}"
    if not problem.loss.smooth:
        return "multipliers", "the hinge has a kink, so smooth problems stand in for it"
    if problem.penalty.has_l1:
        return "prox-newton", "an L1 penalty, for which a working set keeps the steps small and the zeros exact"
    if has_few_bounds(problem) and not (selector.exact_is_cheap or selector.prefers_kernel or problem.family.confined):
        return "newton", f"a smooth objective with {columns}, of which a few have bounds"
    if problem.penalty.bounds is not None:
        return "prox-newton", "bounds, which each step's quadratic model keeps exactly"
    if narrow:
        return "newton", f"a smooth objective with {columns}, whose Gram matrix costs only a few passes"
    return "newton", f"a smooth objective with {columns}, preconditioned by the diagonal until a Gram matrix pays"


def _why_dual(problem: Objective, narrow: bool, ranks: int) -> str | None:
    """None if Newton's method is likely to be sooner."""
    is_log, sparse = problem.family.link in (LOG, CLOGLOG), problem.X.sparse
    if not problem.loss.smooth:
        worth_shrinking = (
            ranks == 1 and sparse and problem.design.rows >= _HINGE_ROWS and dual_move(problem) <= _HINGE_MOVE
        )
        return "the hinge, whose dual has a step in closed form" if worth_shrinking or not narrow else None
    if narrow or (ranks > 1 and ranks * dual_move(problem) > _MOVE_ON_RANKS):
        return None
    if sparse and problem.width >= (_LOG_LINK_WIDTH if is_log else _DUAL_WIDTH) * problem.design.rows:
        return "far fewer rows, so the dual is the smaller problem"
    if is_log or (problem.loss.softmax and not sparse):  # dense softmax is quicker as matrix products
        return None
    move = dual_move(problem)
    return (
        f"a ridge that lets a row move its margin by only {move:.2g}"
        if move <= (_SPARSE_MOVE if sparse else _DENSE_MOVE)
        else None
    )


def solves_together(joint: Objective, options: Options, warm: bool) -> bool:
    """Whether all classes against the rest go to dual ascent at once. Their duals must not outweigh X."""
    if joint.loss.outputs * joint.design.rows > joint.design.stored or _dual_obstacle(joint):
        return False
    return (choose(joint, warm)[0] if options.solver == "auto" else options.solver) == "dual-cd"


def _dual_obstacle(problem: Objective) -> str | None:
    if not isinstance(problem.X, CoordinateMatrix):
        return "runs on CPUs only"
    if problem.penalty.has_l1 or not problem.penalty.l2[:-1].all():
        return "needs an L2 penalty and no L1" + f", and no {worded('penalty_factor', '--penalty-factor')} of 0" * bool(
            problem.penalty.free[:-1].any() and problem.penalty.has_l2
        )
    family = problem.family
    if family.name == "tweedie" and family.power > 2:
        return "cannot handle a Tweedie power above 2"
    not_convex = None if family.convex else f"needs a convex loss, which that of {_described(family)} is not"
    return _bounds_obstacle(problem) or _link_obstacle(problem) or not_convex


def _described(family: Family) -> str:
    return f"the {family.name} family under the {family.link.name} link"


def _bounds_obstacle(problem: Objective) -> str | None:
    return None if problem.penalty.bounds is None else "cannot keep bounds"


def _link_obstacle(problem: Objective) -> str | None:
    family = problem.family
    return f"cannot keep the means of {_described(family)} in range" if family.may_leave_range else None


def check_solver(problem: Objective, options: Options) -> None:
    """Refuse a named solver that cannot take this problem."""
    name, theta = options.solver, "cannot estimate theta" if problem.family.estimates_theta else None
    if isinstance(options.settings, SGD):
        name, obstacle = name or "sgd", _bounds_obstacle(problem) or _link_obstacle(problem) or theta
    elif name in ("newton", "prox-newton") and not problem.loss.smooth:
        obstacle = "needs a smooth loss, which the hinge is not"
    else:
        by_sgd = isinstance(options.settings, ADMM) and options.settings.local_epochs is not None
        obstacle = {
            "dual-cd": _dual_obstacle(problem),
            "newton": "cannot handle an L1 penalty" if problem.penalty.has_l1 else _bounds_obstacle(problem),
            "multipliers": "is for the hinge loss" if problem.loss.smooth else None,
            "admm": _link_obstacle(problem) or (theta if by_sgd else None),
        }.get(str(name))
    if obstacle:
        raise InputError(f"the solver {name} {obstacle}; use {option('solver', 'auto')}")


def first_coefficients(problem: Objective, start: Array | None) -> Array | None:
    """`start`, or others if the link needs them."""
    return feasible_start(problem, start, _smooth_solver) if problem.family.may_leave_range else start


def _smooth_solver(problem: Objective, tol: float) -> Solver[Any]:
    return Newton(problem, tol) if problem.penalty.smooth else ProxNewton(problem, tol)


def _primal_solver(problem: Objective, tol: float) -> Solver[Any]:
    return _smooth_solver(problem, tol) if problem.loss.smooth else Multipliers(problem, _smooth_solver)


def _after_dual(problem: Objective, options: Options) -> Solver[Any]:
    if problem.loss.against_the_rest:
        return Separately(problem, partial(_primal_solver, tol=options.tol), Stopping(options.tol, options.max_iter))
    return _primal_solver(problem.centred(), options.tol)


def build(name: str, problem: Objective, options: Options, stopping: Stopping) -> Solver[Any]:
    if problem.family.estimates_theta:
        return Theta(
            problem.centred(),
            name,
            lambda fixed: build(name, replace(fixed, centre=problem.centre), options, stopping),
            stopping,
        )
    if name == "dual-cd":
        dual = DualCoordinateAscent(problem, options.tol, options.seed)
        return Handover(dual, DualState, partial(_after_dual, problem, options)) if options.solver == "auto" else dual
    view = problem.centred()
    if needs_barrier(problem):
        return Barrier(view, name, ProxNewton if name == "prox-newton" else _smooth_solver, options.tol)
    if name == "newton" and view.penalty.bounds is not None:
        return Handover(Newton(view, options.tol), NewtonState, partial(ProxNewton, view, options.tol))
    if name == "admm":
        return _admm(view, options.settings if isinstance(options.settings, ADMM) else ADMM(), options)
    return ProxNewton(view, options.tol) if name == "prox-newton" else _primal_solver(view, options.tol)


def _admm(problem: Objective, settings: ADMM, options: Options) -> Admm:
    def exactly(local: Objective, start: Array, tol: float, _: int) -> tuple[Array, float]:
        coef, state = inner_solve(
            _primal_solver(local, tol), start, Stopping(max(tol, _LOCAL_TOL), _LOCAL_STEPS, verified=False)
        )
        return coef, min(state.gap or 0.0, 1.0)

    def by_sgd(local: Objective, start: Array, _: float, rounds: int) -> tuple[Array, float]:
        epochs = SGD(epochs=settings.local_epochs or 1, batch_size=options.local_batch)
        reseeded = Options(None, precision=options.precision, seed=options.seed + rounds)
        with sgd_solver(local, epochs, reseeded) as (sgd, _plan):
            state = sgd.init(start)
            state.rate /= 1 + max(0, rounds + 1 - _FULL_RATE_ROUNDS) / 2  # or SGD's noise would never die down
            return sgd.solution(drive(sgd, state, Stopping(0.0))), 0.0

    own_rows = problem.on(problem.design.kept("own rows", lambda: Design.of(problem.X, Single())))
    return Admm(
        problem,
        own_rows,
        settings,
        exactly if settings.local_epochs is None else by_sgd,
        options.max_iter,
        _smooth_solver(problem, options.tol) if problem.loss.smooth else None,
    )
