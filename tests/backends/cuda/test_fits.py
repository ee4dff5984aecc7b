"""Whole fits with device="cuda", against the CPU's."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from support import coefficients, make_case, run

import gramstep as gs
from gramstep.backends.cuda import device
from gramstep.core.errors import InputError
from gramstep.fitting import devices
from gramstep.solvers.sgd.solver import Sgd

both_forms = pytest.mark.parametrize("sparse", [False, True], ids=["dense", "csr"])
needs_gpu = pytest.mark.skipif(device.INTERPRETED, reason="needs a GPU")


def assert_same_fit(case, tolerance, **parameters):
    gpu, cpu = (case.fit(device=name, **parameters) for name in ("cuda", "cpu"))
    assert gpu.result_.plan.backend == "cuda"
    assert_allclose(coefficients(gpu), coefficients(cpu), atol=tolerance, rtol=0)
    return gpu


@both_forms
@pytest.mark.parametrize(("loss", "l1_ratio"), [("logistic", 0), ("softmax", 0), ("poisson", 0.5)])
def test_auto(loss, l1_ratio, sparse):
    model = assert_same_fit(make_case(loss, 60, 5, sparse=sparse, l1_ratio=l1_ratio), 1e-8)
    assert model.result_.converged


@pytest.mark.parametrize("columns", [3, 3000], ids=["whole", "diagonal"])
def test_partial_fit(columns):
    case = make_case("logistic", 40, columns, sparse=columns > 3, density=0.002, alpha=0.1)
    cpu, gpu = (case.estimator(device=name) for name in ("cpu", "cuda"))
    for model in (cpu, gpu):
        model.partial_fit(case.X[:20], case.y[:20]).partial_fit(case.X[20:], case.y[20:])
    assert gpu.result_.plan.backend == "cuda"
    assert_allclose(coefficients(gpu), coefficients(cpu), atol=1e-3)


@pytest.mark.filterwarnings("ignore:the best penalty")
def test_cross_validation():
    case, model = make_case("poisson", 40, 3), gs.GLMRegressorCV("poisson", alphas=[0.1, 0.08], l1_ratio=0.5, cv=2)
    cpu, gpu = (model.set_params(device=name).fit(case.X, case.y).cv_results_ for name in ("cpu", "cuda"))
    assert model.result_.plan.backend == "cuda"
    assert_allclose(gpu["deviance"], cpu["deviance"], rtol=1e-7)


@both_forms
@pytest.mark.parametrize("rate", [0.2, "auto"])
def test_ca_sgd(rate, sparse):
    solver = gs.SGD(batch_size=4, s=3, epochs=2, learning_rate=rate)
    assert_same_fit(make_case("logistic", 22, 7, sparse=sparse), 1e-12, solver=solver)


def test_bf16_ends_within_half_a_percent_of_fp32():
    case = make_case("gaussian", 96, 7)
    ours = case.fit(device="cuda", precision="bf16", solver=gs.SGD(batch_size=8, s=4, epochs=3))
    plain = case.fit(precision="fp32", solver=gs.SGD(batch_size=8, s=1, epochs=3))
    assert ours.result_.objective == pytest.approx(plain.result_.objective, rel=0.005)


def test_fp16_lowers_its_scale_after_an_overflow():
    case = make_case("gaussian", 32, 3, plain=True)
    case.y *= 1000
    solver = gs.SGD(batch_size=8, s=2, epochs=2, learning_rate=0.3)
    last = assert_same_fit(case, 0.5, precision="fp16", solver=solver).result_.history[-1]
    assert last["overflows"] > 0
    assert last["scale"] < 256


@needs_gpu
@both_forms
@pytest.mark.parametrize(("batch", "s", "l1_ratio"), [(8, 8, 0), (8, 1, 0.5), (512, 1, 0.5)])
def test_graphs_at_full_size(batch, s, l1_ratio, sparse):
    case = make_case("logistic", 30_011, 301, sparse=sparse, alpha=1e-3, l1_ratio=l1_ratio)
    assert_same_fit(case, 1e-9, solver=gs.SGD(batch_size=batch, s=s, epochs=4))


@needs_gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_an_epoch_never_waits_for_the_device(monkeypatch):
    def watched(self, state, epoch=Sgd._epoch):
        torch.cuda.set_sync_debug_mode("error")
        try:
            epoch(self, state)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Sgd, "_epoch", watched)
    assert_same_fit(make_case("logistic", 5000, 40), 1e-9, solver=gs.SGD(batch_size=8, s=8, epochs=3))


@pytest.mark.filterwarnings("ignore:Sparse")
@both_forms
def test_tensors_stay_where_they_are(sparse):
    case = make_case("gaussian", 20, 3)
    X, y = (torch.tensor(array, device=device.current()) for array in (case.X, case.y))
    X = X.to_sparse_csr() if sparse else X.requires_grad_()
    assert devices.as_matrix(X, "cuda", 1)._X.data.data_ptr() == (X.values() if sparse else X).data_ptr()
    model, expected = gs.GLMRegressor(device="cuda").fit(X, y), gs.GLMRegressor().fit(case.X, case.y)
    assert_allclose(model.predict(X), expected.predict(case.X), atol=1e-10)
    assert_array_equal(X.detach().to_dense().cpu(), case.X)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_unsorted_csr_tensors_are_repaired():
    parts = [0, 3, 4], [2, 0, 2, 1], [1.0, 2.0, 3.0, 4.0]
    X = torch.sparse_csr_tensor(*parts, (2, 3), device=device.current(), check_invariants=False)
    rows = devices.as_matrix(X, "cuda", 1).to_host()
    assert_array_equal(sp.csr_array(rows[:3]).toarray(), [[2, 0, 4], [0, 4, 0]])
    assert_array_equal(rows.indices, [0, 2, 1])


def test_errors():
    case = make_case("hinge", 20, 3)
    with pytest.raises(InputError, match="dual-cd runs on CPUs only"):
        case.fit(device="cuda", solver="dual-cd")
    case.X[4, 1] = np.nan
    with pytest.raises(InputError, match="row 4, column 1: NaN"):
        case.fit(device="cuda")


def test_a_full_card_names_needed_and_free_bytes(monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(device, "upload", full)
    monkeypatch.setattr(device, "free_bytes", lambda: 100)
    with pytest.raises(MemoryError, match="X needs 480 bytes on the GPU and 100 are free"):
        make_case("logistic", 20, 3).fit(device="cuda")


@needs_gpu
def test_more_than_the_card_holds():
    X = torch.ones(1, 1, device="cuda").expand(1 << 20, 1 << 20)
    with pytest.raises(MemoryError, match=r"X needs 4,398,046,511,104 bytes on the GPU and [\d,]+ are free"):
        gs.GLMRegressor(device="cuda").fit(X, np.zeros(len(X)))


@needs_gpu
def test_dlpack_arrays_stay_where_they_are():
    X = torch.ones(4, 3, device="cuda")
    foreign = SimpleNamespace(__dlpack__=X.__dlpack__, __dlpack_device__=X.__dlpack_device__)
    assert devices.as_matrix(foreign, "cuda", 1)._X.data.data_ptr() == X.data_ptr()


def test_torch_is_left_alone_on_the_cpu_and_no_gpu_is_an_error():
    script = """if True:
        import sys, gramstep as gs
        gs.GLMRegressor().fit([[0.0], [1.0]], [0, 1]).predict([[2.0]])
        assert "torch" not in sys.modules
        gs.GLMRegressor(device="cuda").fit([[0.0], [1.0]], [0, 1])
    """
    done = run(sys.executable, "-c", script, env={"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""})
    assert 'InputError: device="cuda" needs an NVIDIA GPU' in done.stderr


@pytest.mark.parametrize("form", ["dense", "csr", "frame"])
def test_a_summary(form):
    import pyarrow as pa

    case, clusters = make_case("poisson", 90, 4, sparse=form == "csr"), np.arange(90) % 30
    X = pa.table({"x": case.X[:, 0], "zone": (clusters % 3).astype(str)}) if form == "frame" else case.X
    rows, how = (X, case.y, case.weight), {"offset": case.offset, "cov": "cluster", "clusters": clusters}
    model = case.estimator().fit(*rows, offset=case.offset)
    cpu, gpu = (model.set_params(device=name).summary(*rows, **how) for name in ("cpu", "cuda"))
    assert_allclose([*gpu.std_error, gpu.aic, gpu.null_deviance], [*cpu.std_error, cpu.aic, cpu.null_deviance])
