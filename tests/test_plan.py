"""The cost model, machine profiles and `gramstep plan`."""

import json
import tomllib
from importlib.resources import files

import numpy as np
import pytest
from support import make_case, run

import gramstep as gs
from gramstep.cli import machines, main
from gramstep.core.errors import InputError, MissingExtraError
from gramstep.core.precision import PRESETS
from gramstep.fitting.sgd.costs import Layout, Shape
from gramstep.fitting.sgd.machine import Machine
from gramstep.simulation.costs import admm_cost, sgd_cost
from gramstep.simulation.profiles import NAMES, load_profile

LINK = "latency = {}\nbandwidth = 1e9\nmemory_bandwidth = 1e10\ngemm_rate = 3e10\n"


@pytest.fixture
def plan(tmp_path, capsys):
    case = make_case("logistic", 2000, 12)
    np.savetxt(tmp_path / "train.svm", np.column_stack([case.y, case.X]), ["%d", *(f"{j}:%g" for j in range(1, 13))])

    def command(arguments, profile=None):
        if profile:
            (tmp_path / "mine.toml").write_text(profile)
            arguments += f" --machine {tmp_path / 'mine.toml'}"
        with pytest.raises(SystemExit) as stop:
            main(["plan", str(tmp_path / "train.svm"), *arguments.split()])
        out, err = capsys.readouterr()
        assert stop.value.code == 0, err
        return json.loads(out) if "--json" in arguments else out

    return command


@pytest.mark.parametrize("name", NAMES)
def test_every_constant_of_a_profile_has_a_source(name, plan):
    document = tomllib.loads((files("gramstep.simulation.profiles") / f"{name}.toml").read_text())
    assert set(document.pop("sources")) == set(document) - {"kind"}
    assert "modelled" in plan(f"--ranks 256 --machine {name}")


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


def test_a_slow_link_favours_long_blocks_and_the_default_solver(plan):
    quick, slow = (plan("--ranks 4 --json", LINK.format(latency)) for latency in (0, 1e-2))
    blocks = [max(row["s"] for row in answer["candidates"] if row["grid"] == [1, 4]) for answer in (quick, slow)]
    assert blocks[0] < blocks[1]
    assert "default solver beats every SGD" in slow["advice"]
    assert {tuple(row["grid"]) for row in slow["candidates"]} == {(1, 4), (2, 2), (4, 1)}
    assert sum(row["chosen"] for row in slow["candidates"]) == 1
    free_link = LINK.format(0).replace("= 1e9", "= 1e15") + "call = 0\n"
    assert "beats every SGD" not in plan("--ranks 4 --epochs 1 --batch-size 2000", free_link)


def test_the_table_says_whether_gram_blocks_are_kept_and_memory_suffices(plan):
    def row(arguments, more=""):
        return next(line for line in plan(arguments, LINK.format(1e-3) + more).splitlines() if "ca-sgd " in line)

    assert " yes " in row("--ranks 4")
    assert " no " in row("--ranks 4 --epochs 1")
    assert "too much" in row("--ranks 4", "memory = 1000")


def test_this_machine_is_measured_on_two_ranks_or_the_assumption_is_stated(plan, monkeypatch):
    assert "2 local ranks" in plan("--ranks 4 --json")["machine"]

    def no_mpi():
        raise MissingExtraError("it", "mpich")

    monkeypatch.setattr(machines, "find_mpiexec", no_mpi)
    assert "assumed to be 10 Gb/s Ethernet" in plan("--ranks 4")


@pytest.mark.parametrize(("grid", "s"), [((1, 4), 1), ((1, 4), 8), ((2, 2), 8), ((4, 1), 1)])
def test_predicted_traffic_is_near_the_counted(grid, s):
    case = make_case("logistic", 4096, 40, plain=True)
    settings = gs.SGD(16, 0.01, epochs=2, s=s, tau=8, grid=grid)
    result = case.fit_on(4, solver=settings, precision="fp32").result_
    shape, layout = Shape.of(4096, np.full(40, 4096), 1, False), Layout(*grid, 16, s, 8, 1 << 28)
    cost = sgd_cost(load_profile("ethernet"), shape, layout, 2, PRESETS["fp32"])
    assert cost.collectives == pytest.approx(result.collectives, rel=0.1)
    assert cost.bytes_sent == pytest.approx(result.bytes_sent, rel=0.1)


def test_an_allreduce_pays_for_the_network_only_between_nodes():
    machine = Machine(1.0, 1e30, 1, 1, node_size=8, node_latency=0.001)
    assert machine.allreduce(1, 8) == 0
    assert machine.allreduce(8, 8) == pytest.approx(0.003)
    assert machine.allreduce(32, 8) == pytest.approx(2.003)
    assert machine.allreduce(4, 8, stride=8) == pytest.approx(2)


def test_admm_meets_the_host_once_an_epoch_and_ma_sgd_at_every_step():
    dpus, shape, fp32 = load_profile("upmem"), Shape(64 * 80, 100, 1, False, 100, 100, 1), PRESETS["fp32"]
    averaging = sgd_cost(dpus, shape, Layout(64, 1, 64 * 8, 1, 1, 0), 3, fp32)
    consensus = admm_cost(dpus, shape, 64, 8, 3, fp32)
    assert (averaging.bytes_sent, consensus.bytes_sent) == (30 * 404, 3 * 404)
    assert averaging.communication == pytest.approx(10 * consensus.communication)


def test_the_upmem_profile_predicts_timings_that_it_was_not_fitted_to(real_data, request):
    printed = run("python", request.config.rootpath / "benchmarks" / "upmem_fit.py").stdout
    kernel, *transfers = (float(line.split()[-1].rstrip("%")) for line in printed.splitlines() if line[0] == "#")
    assert kernel < 15
    assert max(transfers) < 35
    for name, value in tomllib.loads(printed).items():
        assert getattr(load_profile("upmem"), name) == pytest.approx(value, rel=0.01)
