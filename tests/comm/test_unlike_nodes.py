"""Ranks whose processors or libraries differ, so that the same numbers give them different last bits."""

import sys
import threading
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from numba.core.registry import cpu_target
from support import coefficients, make_case, mpiexec
from unlike_nodes import bits, jobs

import gramstep as gs
from gramstep.backends.cpu import active_set
from gramstep.comm.threads import run_on_threads
from gramstep.core.errors import DivergenceError, GramstepError, InputError
from gramstep.objective.penalties import Penalty
from gramstep.problem.objective import Objective
from gramstep.solvers.newton import solver as newton
from gramstep.solvers.newton.preconditioners import Cholesky, Diagonal
from gramstep.solvers.newton.selection import Selector
from gramstep.solvers.proximal import subproblems

JOBS = jobs()
node = threading.local()


def nudged(value):
    if isinstance(value, tuple):
        return value._make(map(nudged, value)) if hasattr(value, "_make") else tuple(map(nudged, value))
    if np.asarray(value).dtype != np.float64:
        return value
    return value * (1 + 4e-16)


@pytest.fixture
def on_unlike(monkeypatch):
    """Runs work on two thread ranks. On the second, the libraries' results are off in their last bits."""

    def spoiled(function):
        return lambda *a, **k: nudged(function(*a, **k)) if hasattr(node, "is_odd") else function(*a, **k)

    cpu_target.target_context.refresh()  # Numba must meet NumPy's own functions first
    for owner, names in [
        (np, "vdot geomspace"),
        (np.linalg, "eigh lstsq norm qr"),
        (Cholesky, "solve"),
        (Diagonal, "solve"),
        (Penalty, "value"),
        (Objective, "raw"),
        (newton, "daxpy"),
        (active_set, "minimise"),
    ]:
        for name in names.split():
            monkeypatch.setattr(owner, name, spoiled(getattr(owner, name)))

    def run(work):
        def rank(comm):
            if comm.rank:
                node.is_odd = True
            return work(comm)

        return run_on_threads(2, rank)

    return run


@pytest.mark.parametrize("name", JOBS)
def test_every_method_gives_each_rank_the_same_bits(name, on_unlike, monkeypatch):
    points, methods = defaultdict(list), set()
    evaluate, build = Objective.evaluate, Selector.build

    def noting_point(problem, coef, *rest, **keywords):
        if problem.comm.size > 1:
            points[problem.comm.rank].append(coef.tobytes())
        return evaluate(problem, coef, *rest, **keywords)

    def noting_method(*arguments, **keywords):
        methods.add(type((built := build(*arguments, **keywords)).matrix).__name__.lower())
        return built

    def noting(owner, method):
        function = getattr(owner, method)
        monkeypatch.setattr(owner, method, lambda *arguments: methods.add(method) or function(*arguments))

    monkeypatch.setattr(Objective, "evaluate", noting_point)
    monkeypatch.setattr(Selector, "build", noting_method)
    noting(Selector, "_by_qr")
    noting(subproblems, "_by_products")
    with warnings.catch_warnings(action="ignore"):
        first, second = on_unlike(JOBS[name])
        assert bits(first) == bits(second)
        assert points[0] == points[1]
        assert first[1] == pytest.approx(run_on_threads(2, JOBS[name])[0][1], rel=1e-7)
    if name in ("cholesky", "kernel", "diagonal", "kronecker", "elimination", "qr", "products"):
        assert methods & {name, f"_by_{name}"}


def test_real_ranks_with_the_kernels_of_an_older_processor():
    """The jobs that branch on `@`, which thread ranks cannot spoil."""
    chosen = "qr", "kernel", "products", "aliased", "separated", "GLMRegressorCV"
    program = sys.executable, Path(__file__).parents[1] / "unlike_nodes.py", *chosen
    older = "OPENBLAS_CORETYPE=Nehalem", "NPY_DISABLE_CPU_FEATURES=X86_V3 X86_V4 AVX512_ICL AVX512_SPR"
    done = mpiexec(1, *program, ":", "-n", 1, "env", *older, *program, timeout=200)
    assert done.stdout.count("is done") == 2, done.stderr


def diverging(*_):
    raise DivergenceError("planted")


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (newton.Newton, "_is_stale", diverging),
        (newton.Newton, "_is_stale", lambda *_: True),
        (newton.Newton, "solution", lambda _, state: np.nextafter(state.point.coef, 9)),
    ],
    ids=["an error", "another branch", "other coefficients"],
)
def test_a_disagreement_is_an_error_on_every_rank(owner, name, fault, on_unlike, monkeypatch):
    usual, case = getattr(owner, name), make_case("logistic", 3000, 2500, sparse=True, density=0.004)
    monkeypatch.setattr(owner, name, lambda *arguments: (fault if hasattr(node, "is_odd") else usual)(*arguments))

    def attempt(comm):
        with pytest.raises(GramstepError, match=r"rank 1: it has reached .* nodes of one kind") as caught:
            case.fit(slice(comm.rank, None, 2), comm, solver="newton")
        return str(caught.value)

    assert len(set(on_unlike(attempt))) == 1


def test_bad_input_keeps_its_message(on_unlike):
    def attempt(comm):
        with pytest.raises(InputError, match="rank 1: X, row 0, column 0: NaN"):
            gs.GLMRegressor().fit([[np.nan if comm.rank else 1.0], [2.0]], [1, 2], comm=comm)

    on_unlike(attempt)


def test_a_checkpoint_resumes_with_the_bits_of_an_unbroken_run(on_unlike, tmp_path):
    case = make_case("poisson")

    def fit(comm, folder, **limit):
        rows = slice(comm.rank, None, 2)
        return coefficients(case.estimator(**limit).fit(case.X[rows], case.y[rows], comm=comm, checkpoint=folder))

    unbroken = on_unlike(lambda comm: fit(comm, None))[0]
    with warnings.catch_warnings(action="ignore"):
        on_unlike(lambda comm: fit(comm, tmp_path, max_iter=2))
    for resumed in on_unlike(lambda comm: fit(comm, tmp_path)):
        np.testing.assert_array_equal(resumed, unbroken)
