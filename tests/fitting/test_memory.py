"""Data larger than memory."""

import os
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import coefficients, make_case, run

import gramstep as gs
from gramstep.core import system

CAPPED = """
import resource, sys, numpy as np
from gramstep.cli import main
small, large, model, *options = sys.argv[1:]
for data in (small, large):
    try:
        main(["train", data, "-o", model, "--target", "1", *options])
    except SystemExit as exit:
        assert not exit.code
    # With the libraries and kernels loaded, allow a quarter of the data's size more.
    used = next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith("VmData"))
    if data == small:
        resource.setrlimit(resource.RLIMIT_DATA, (used + np.load(large, mmap_mode="r").nbytes // 4,) * 2)
"""


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("tables"), np.random.default_rng(0)
    table = rng.standard_normal((200_000, 301), np.float32)
    table[:, 0] = table[:, 1:11].sum(axis=1) + rng.logistic(size=200_000) > 0
    np.save(folder / "small.npy", table[:20_000])
    np.save(folder / "large.npy", table)
    return folder


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA covers mapped memory on Linux only")
@pytest.mark.parametrize("settings", [{}, {"solver": "sgd", "precision": "bf16"}], ids=["auto", "sgd"])
def test_a_fit_under_a_cap_of_a_quarter_of_the_data(settings, tables, tmp_path):
    options = [word for name, value in settings.items() for word in (f"--{name}", value)]
    done = run(sys.executable, "-c", CAPPED, tables / "small.npy", tables / "large.npy", tmp_path / "model", *options)
    assert done.returncode == 0, done.stderr
    table = np.load(tables / "large.npy")
    in_memory = gs.LogisticRegression(**settings).fit(table[:, 1:].copy(), table[:, 0])
    assert_allclose(coefficients(gs.load(tmp_path / "model")), coefficients(in_memory), atol=1e-12)


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "csr"])
def test_copies_that_spill_to_disk_change_no_bit(sparse, monkeypatch):
    case, solver = make_case("logistic", 900, sparse=sparse), gs.SGD(grid=(2, 2), s=2, tau=4, epochs=2)
    expected = coefficients(case.fit_on(4, solver=solver))
    spilled, reserve = [], os.posix_fallocate
    monkeypatch.setattr(os, "posix_fallocate", lambda file, at, size: spilled.append(size) or reserve(file, at, size))
    monkeypatch.setattr(system, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(system, "available_memory", lambda: 2000)
    assert_array_equal(coefficients(case.fit_on(4, solver=solver)), expected)
    assert sum(spilled) >= (case.X.data if sparse else case.X).nbytes


@pytest.mark.filterwarnings("ignore:the best penalty")
def test_folds_do_not_copy_the_rows():
    case, model = make_case("binomial", 20_000, 60), gs.GLMRegressorCV("binomial", alphas=10, l1_ratio=1)
    model.fit(case.X[:200], case.y[:200])
    tracemalloc.start()
    model.fit(case.X, case.y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < case.X.nbytes * 0.75
