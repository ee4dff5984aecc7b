"""The parts of the solvers that small fits do not reach, with their rows on the device, against the CPU's."""

import signal
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cuda_support import both_forms, counting_transfers, twins
from numpy.testing import assert_allclose, assert_array_equal
from support import coefficients, make_case, objective_for

import gramstep as gs
from gramstep.backends.cpu.matrix import CpuMatrix
from gramstep.backends.cuda import matrix
from gramstep.backends.cuda.arrays import DeviceArray
from gramstep.comm.single import Single
from gramstep.core.buffers import on_host
from gramstep.core.coded import Coded
from gramstep.fitting import solve
from gramstep.fitting.devices import as_matrix
from gramstep.fitting.objectives import objective_of
from gramstep.fitting.options import Specification
from gramstep.objective.families import family_named
from gramstep.objective.targets import Targets
from gramstep.problem.design import Design
from gramstep.solvers.hessian import draw_rows, importance_of
from gramstep.solvers.newton.elimination import Elimination
from gramstep.solvers.newton.kernel import Kernel
from gramstep.solvers.newton.kronecker import Kronecker
from gramstep.solvers.newton.preconditioners import factored_hessian
from gramstep.solvers.newton.selection import Preconditioner, Selector
from gramstep.solvers.newton.square_root import hessian_root

DOUBLE, SINGLE = np.dtype(np.float64), np.dtype(np.float32)


@pytest.fixture(autouse=True)
def every_factor_on_the_device(monkeypatch):
    monkeypatch.setattr(matrix, "HOST_FACTOR", 0)
    with counting_transfers():
        yield


def table(rows):
    """Levels 1 to 6 and 8 to 10 and 11 to 12, and numbers in columns 0 and 7. A code of 13 is no level."""
    rng = np.random.default_rng(0)
    codes = [rng.choice([*range(first, last), 13], rows) for first, last in [(1, 7), (8, 11), (11, 13)]]
    numbers = np.array([rng.normal(1e4, 1, rows), rng.integers(2, size=rows)])
    return Coded(np.uint32(codes), np.array([[1, 7], [8, 11], [11, 13]]), numbers, np.array([0, 7]), 13)


def on_both(case, compute):
    """`compute(problem, point, curvature)` near the null model, on the device and on the CPU."""
    for device in ("cuda", "cpu"):
        design, family = Design.of(as_matrix(case.X, device, 1), Single()), family_named(case.loss, classes=3)
        targets = Targets(case.y, case.weight, np.ascontiguousarray(np.atleast_2d(case.offset.T)))
        problem = objective_of(Specification(case.loss, False, None, case.alpha), design, family, targets).centred()
        point = problem.evaluate(problem.null_model() + np.linspace(-0.2, 0.2, problem.width + 1))
        yield on_host(compute(problem, point, problem.curvature(point)))


def drawn(problem, curvature, share=1.0):
    return draw_rows(problem, importance_of(curvature), share)


PRECONDITIONERS = {
    "Gram": (("poisson", 90, 5), lambda p, c: factored_hessian(p, c, *drawn(p, c, 0.5), DOUBLE)[1]),
    "float32": (("poisson", 30, 5), lambda p, c: factored_hessian(p, c, *drawn(p, c), SINGLE)[1]),
    "softmax": (("softmax", 30, 4), lambda p, c: factored_hessian(p, c, *drawn(p, c), DOUBLE)[1]),
    "Kronecker": (("softmax", 30, 4), lambda p, c: Kronecker.at(p, c, *drawn(p, c))[1]),
    "kernel": (("poisson", 9, 20), Kernel.at),
}


@both_forms
@pytest.mark.parametrize("name", PRECONDITIONERS)
def test_preconditioners(name, sparse):
    shape, build = PRECONDITIONERS[name]

    def step(problem, point, curvature):
        return Preconditioner(build(problem, curvature), 0, False, False).solve(problem, point.gradient)

    assert_allclose(*on_both(make_case(*shape, sparse=sparse), step), atol=1e-5 if name == "float32" else 1e-11)


@both_forms
def test_the_hessians_root(sparse):
    def squared(problem, _, curvature):
        root = hessian_root(problem, curvature, *drawn(problem, curvature))
        return root.T @ root

    assert_allclose(*on_both(make_case("softmax", 30, 3, sparse=sparse), squared), atol=1e-13)


def test_a_tables_levels_are_eliminated():
    def step(problem, point, curvature):
        part = problem.restricted(kept := np.array([0, 1, 2, 4, 5, 7, 8, 10, 11]))
        return Elimination.at(part, curvature)[1].solve(point.gradient[:, [*kept, -1]])

    assert_allclose(*on_both(replace(make_case("poisson", 60), X=table(60)), step), atol=1e-9)


def test_a_table_is_the_cpus_on_the_device():
    gpu, cpu = (as_matrix(table(20), device, 1) for device in ("cuda", "cpu"))
    for ours, theirs in [(gpu, cpu), (gpu.compressed(), cpu.compressed())]:
        for one, other in zip(ours.to_host(), theirs.to_host(), strict=True):
            assert_array_equal(one, other)
        assert_array_equal(ours.always_stored(), theirs.always_stored())


def test_a_frame_is_fitted_as_on_the_cpu():
    rng = np.random.default_rng(0)
    frame, y = pd.DataFrame({"zone": rng.choice(list("abc"), 30), "age": rng.random(30)}), rng.poisson(2, 30)
    gpu, cpu = (gs.GLMRegressor("poisson", device=device).fit(frame, y) for device in ("cuda", "cpu"))
    assert_allclose(coefficients(gpu), coefficients(cpu), atol=1e-9)


@both_forms
@pytest.mark.parametrize("storage", ["fp64", "bf16"])
def test_hashes_and_searches_are_the_same_on_every_backend(sparse, storage):
    gpu, reference = twins(70, 35, sparse, storage)
    cpu, sizes = CpuMatrix(reference.to_host()), np.sort(np.abs(on_host(gpu.dense())[[0, 9, 69], 0].astype(float)))
    for X in (gpu, cpu):
        assert_array_equal(X.row_hashes(), reference.row_hashes())
        assert_array_equal(found := X.cells_among(sizes, 0.45), reference.cells_among(sizes, 0.45))
    assert found.min() < 0 < found.max()
    assert not found.all()


def test_separation_aliasing_and_a_missing_code_are_found():
    X = np.column_stack([np.arange(12) % 3, np.arange(12) == 4, 2 * (np.arange(12) % 3)]) * 1.0
    with pytest.warns(UserWarning, match="separat|depend|alias") as caught:
        gs.GLMRegressor("poisson", device="cuda", tol=1e-4).fit(X, np.arange(12) % 4)
    with pytest.warns(UserWarning, match="separat|depend|alias") as on_cpu:
        gs.GLMRegressor("poisson", tol=1e-4).fit(X, np.arange(12) % 4)
    assert [str(each.message) for each in caught] == [str(each.message) for each in on_cpu]
    X[7, 2] = -999
    with pytest.warns(UserWarning, match="X, row 7, column 2"):
        gs.GLMRegressor(alpha=1, device="cuda").fit(X, np.arange(12))


@pytest.mark.filterwarnings("ignore:.*stopped after")
@pytest.mark.parametrize("loss", ["gaussian", "hinge"])
def test_a_resumed_fit_is_equal_to_the_bit(loss, tmp_path, monkeypatch):
    case, add = make_case(loss, 16, 3), solve.History.add

    def fit(**checkpoint):
        return case.estimator(device="cuda", max_iter=3, tol=0).fit(case.X, case.y, **checkpoint)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(solve.History, "add", lambda *given: (signal.raise_signal(signal.SIGINT), add(*given))[1])
        fit(checkpoint=tmp_path)
    assert_array_equal(coefficients(fit(checkpoint=tmp_path)), coefficients(fit()))


def test_the_card_affords_a_gram_matrix_where_a_cpu_takes_a_sample():
    """As `wide` of the benchmarks: only the design's totals are read."""

    def passes(device):
        X = as_matrix(np.zeros((4, 2000), np.float32), device, 1)
        problem = objective_for(make_case("poisson", 4), Design.of(X, Single()))
        design = replace(problem.design, rows_by_rank=np.array([100_000]), stored=200_000_000)
        selector = Selector(replace(problem, design=design))
        return selector.exact_cost / selector.costs.one_pass

    assert passes("cuda") < 30 < 100 < passes("cpu")
    assert isinstance(as_matrix(np.eye(2), "cuda", 1).for_factoring(np.eye(2)), DeviceArray)


def test_many_classes_start_from_the_kronecker_product(monkeypatch):
    """As `probe` of the benchmarks, where the diagonal gains little and takes a launch for each class."""
    X, family = as_matrix(np.zeros((4, 384), np.float32), "cuda", 1), family_named("softmax", classes=100)
    design, specification = Design.of(X, Single()), Specification("softmax", False, None, 1e-3)
    problem = objective_of(specification, design, family, Targets(np.arange(4.0)))
    design = replace(problem.design, rows_by_rank=np.array([50_000]), stored=50_000 * 384)
    monkeypatch.setattr(Selector, "_from_kronecker", lambda *_: "Kronecker")
    assert Selector(replace(problem, design=design)).build(None, work=0.0, careful=False) == "Kronecker"
