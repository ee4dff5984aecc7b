"""Which solver `"auto"` means for a problem, and how each named one is built."""

from typing import Any

import numpy as np

from gramstep.backends.protocols import CoordinateMatrix
from gramstep.comm.single import Single
from gramstep.core.arrays import Array
from gramstep.core.errors import InputError
from gramstep.core.settings import ADMM, SGD
from gramstep.fitting.options import Options
from gramstep.fitting.sgd.setup import sgd_solver
from gramstep.objective.links import LOG
from gramstep.problem.design import Design, stratified_rows
from gramstep.problem.objective import Objective
from gramstep.solvers.costs import NEGLIGIBLE_COST
from gramstep.solvers.driver import Solver, Stopping, drive, solve
from gramstep.solvers.dual.admm import Admm
from gramstep.solvers.dual.coordinate_ascent import DualCoordinateAscent, DualState
from gramstep.solvers.dual.multipliers import Multipliers
from gramstep.solvers.handover import Handover
from gramstep.solvers.newton.selection import Selector
from gramstep.solvers.newton.solver import Newton
from gramstep.solvers.proximal.solver import ProxNewton

_FULL_RATE_ROUNDS = 10  # of ADMM, after which the rate of its local SGD falls as 1 / rounds
_LOCAL_STEPS, _LOCAL_TOL = 200, 1e-15  # the most that a local solve of ADMM takes, and the least gap that it can show
_NARROW = 20  # a Newton step on all rows costs at most this many passes
_ROUNDING_GAP = 1e-28  # about epsilon squared
_MIDDLING, _FURTHER, _DEFAULT_TOL = 10, 1e-5, 1e-8  # at this many negligible costs a step, go this far past that tol
_LOG_LINK_WIDTH = 8  # columns a row before the dual wins under a log link, whose curvature varies widely
_SPARSE_DIAGONAL, _DENSE_DIAGONAL = 100, 2  # up to these, dual ascent takes fewer passes than Newton's method
_SAMPLE_ROWS = 512  # enough for a mean to within a few per cent


def refinement(problem: Objective, tol: float) -> float:
    """The gap worth going on to where steps cost next to nothing. A gap of 1e-8 fixes only about four digits."""
    cost = Selector(problem).exact_cost
    if cost <= NEGLIGIBLE_COST:
        return _ROUNDING_GAP
    return _FURTHER * tol if tol <= _DEFAULT_TOL and cost <= _MIDDLING * NEGLIGIBLE_COST else tol


def choose(problem: Objective, warm: bool) -> tuple[str, str]:
    """A solver's name, and why."""
    selector, columns, is_log = Selector(problem), f"{problem.width:,} columns", problem.family.link is LOG
    narrow = selector.exact_cost <= max(NEGLIGIBLE_COST, _NARROW * selector.costs.one_pass)
    if problem.loss.smooth and not problem.penalty.has_l1 and selector.prefers_kernel:
        return "newton", f"{columns} and only {problem.design.rows:,} rows, so each step is solved on the rows' kernel"
    if not narrow and _dual_obstacle(problem) is None and not (warm and problem.loss.smooth):
        if not problem.loss.smooth:
            return "dual-cd", f"the hinge and {columns} on one rank, where the dual has a step in closed form"
        if problem.X.sparse and problem.width >= (_LOG_LINK_WIDTH if is_log else 1) * problem.design.rows:
            return "dual-cd", f"{columns} on one rank, and fewer rows, so the dual is the smaller problem"
        move = _dual_diagonal(problem)
        if not is_log and move <= (_SPARSE_DIAGONAL if problem.X.sparse else _DENSE_DIAGONAL):
            return "dual-cd", f"{columns} on one rank, and a ridge that lets a row move its margin by only {move:.2g}"
    if not problem.loss.smooth:
        return "multipliers", "the hinge has a kink, so smooth problems stand in for it"
    if problem.penalty.has_l1:
        return "prox-newton", "an L1 penalty, for which a working set keeps the steps small and the zeros exact"
    if narrow:
        return "newton", f"a smooth objective with {columns}, whose Gram matrix costs only a few passes"
    return "newton", f"a smooth objective with {columns}, preconditioned by the diagonal until a Gram matrix pays"


def _dual_diagonal(problem: Objective) -> float:
    """How far a row's own dual can move its margin, in units of the loss's curvature. Epochs grow with it."""
    rows, ridge = stratified_rows(problem.X.shape[0], _SAMPLE_ROWS), problem.penalty.l2[:-1].min()
    norms = problem.design.kept("some norms", lambda: problem.X.select(rows).squared_norms())
    mean = float(np.mean(norms * problem.targets.take(rows).weights))
    return mean * problem.typical_curvature / (ridge * problem.totals.weight)


def _dual_obstacle(problem: Objective) -> str | None:
    if problem.comm.size > 1 or not isinstance(problem.X, CoordinateMatrix):
        return "runs on the CPU of one rank only"
    if problem.penalty.has_l1 or not problem.penalty.l2[:-1].all():
        return "needs an L2 penalty and no L1"
    if problem.loss.outputs > 1 or problem.family.power > 2:
        return "handles neither softmax nor a Tweedie power above 2"
    return None


def _smooth_solver(problem: Objective, tol: float) -> Solver[Any]:
    return ProxNewton(problem, tol) if problem.penalty.has_l1 else Newton(problem)


def _primal_solver(problem: Objective, tol: float) -> Solver[Any]:
    return _smooth_solver(problem, tol) if problem.loss.smooth else Multipliers(problem, _smooth_solver)


def build(name: str, problem: Objective, options: Options) -> Solver[Any]:
    obstacle = {
        "dual-cd": _dual_obstacle(problem),
        "newton": "cannot handle an L1 penalty" if problem.penalty.has_l1 else None,
        "multipliers": "is for the hinge loss" if problem.loss.smooth else None,
    }.get(name)
    if name in ("newton", "prox-newton") and not problem.loss.smooth:
        obstacle = "needs a smooth loss, which the hinge is not"
    if obstacle:
        raise InputError(f'the solver {name} {obstacle}; use solver="auto"')
    if name == "dual-cd":
        dual = DualCoordinateAscent(problem, options.tol, options.seed)
        return (
            dual
            if options.solver != "auto"
            else Handover(dual, DualState, lambda: _primal_solver(problem.centred(), options.tol))
        )
    view = problem.centred()
    if name == "admm":
        return _admm(view, options.settings if isinstance(options.settings, ADMM) else ADMM(), options)
    return ProxNewton(view, options.tol) if name == "prox-newton" else _primal_solver(view, options.tol)


def _admm(problem: Objective, settings: ADMM, options: Options) -> Admm:
    def exactly(local: Objective, start: Array, tol: float, _: int) -> tuple[Array, float]:
        coef, state = solve(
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
