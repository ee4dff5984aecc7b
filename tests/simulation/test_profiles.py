"""Machine profiles."""

import tomllib

import pytest
from support import run

from gramstep.core.errors import InputError
from gramstep.simulation.profiles import load_profile

LINK = "latency = {}\nbandwidth = 1e9\nmemory_bandwidth = 1e10\ngemm_rate = 3e10\n"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("latency = ", "Invalid value"),
        ("latency = 1e-6", "add bandwidth, memory_bandwidth, gemm_rate"),
        (LINK.format(-1), "latency=-1 must be a number"),
        (LINK.format('"fast"'), "must be a number"),
        (LINK.format("nan"), "must be a number"),
        (LINK.format(1) + "node_size = 2.5", "whole number"),
        (LINK.format(1) + "memroy = 1", "Did you mean 'memory'"),
        ('kind = "gpu"', "not one of cluster, pim"),
    ],
)
def test_a_bad_profile_is_refused(tmp_path, text, complaint):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=f"bad.toml: .*{complaint}"):
        load_profile(str(tmp_path / "bad.toml"))


def test_an_unknown_machine_is_refused():
    with pytest.raises(InputError, match="Did you mean 'upmem'"):
        load_profile("upmen")


def test_the_upmem_profile_predicts_timings_that_it_was_not_fitted_to(real_data, request):
    printed = run("python", request.config.rootpath / "benchmarks" / "upmem_fit.py").stdout
    kernel, *transfers = (float(line.split()[-1].rstrip("%")) for line in printed.splitlines() if line[0] == "#")
    assert kernel < 15
    assert max(transfers) < 35
    for name, value in tomllib.loads(printed).items():
        assert getattr(load_profile("upmem"), name) == pytest.approx(value, rel=0.01)
