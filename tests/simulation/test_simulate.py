"""Simulated workers, against real ranks and through the command line."""

import json
import sys
from importlib.resources import files

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file
from support import in_test_all, make_case, mpiexec, objective_for

import gramstep as gs
from gramstep.cli import main
from gramstep.cli.families import ModelFlags
from gramstep.core.errors import deferring_warnings
from gramstep.core.precision import PRESETS
from gramstep.data.request import Request
from gramstep.fitting.sgd.costs import Layout
from gramstep.fitting.sgd.setup import warn_of_bf16_gram_sum
from gramstep.simulation.forecast import Forecast
from gramstep.simulation.profiles import load_profile
from gramstep.simulation.runs import Simulation
from gramstep.simulation.workload import Workload

ON_REAL_RANKS = """
import json, sys
import numpy as np
from mpi4py import MPI
import gramstep as gs

comm, (X, y) = MPI.COMM_WORLD, gs.read_libsvm(sys.argv[1], dtype=np.float64)
P, results = comm.size, {}
mine = slice(len(y) * comm.rank // P, len(y) * (comm.rank + 1) // P)
for name, solver in {
    "admm": gs.ADMM(local_epochs=1),
    "ga-sgd": gs.SGD(8 * P, epochs=3, grid=(P, 1), s=1, tau=1),
    "ma-sgd": gs.SGD(8 * P, epochs=3, grid=(P, 1), s=1, tau=4),
    "ca-sgd": gs.SGD(8 * P, epochs=3, grid=(1, P), s=4),
}.items():
    model = gs.LogisticRegression(solver=solver, precision="fp64", max_iter=3).fit(X[mine], y[mine], comm=comm)
    results[name] = [*model.coef_[0], *model.intercept_], model.result_.collectives, model.result_.bytes_sent
if comm.rank == 0:
    print(json.dumps(results))
"""
FP64 = gs.Precision(*["fp64"] * 9)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path, case = tmp_path_factory.mktemp("simulate") / "train.svm", make_case("logistic", 601, 20, sparse=True)
    dump_svmlight_file(np.round(8 * case.X.toarray()) / 8, case.y, str(path), zero_based=False)
    return path


def forecast_of(data, machine="ethernet", family="logistic"):
    flags = ModelFlags(family, None, None, 0.0)
    problem = Workload.of(flags.read([str(data)], Request()), flags.specification()).problem
    return Forecast(problem, load_profile(machine), FP64)


@pytest.fixture
def simulate(data, capsys):
    def command(arguments, code=0):
        with pytest.raises(SystemExit) as stop:
            main(["simulate", str(data), *arguments.split()])
        out, err = capsys.readouterr()
        assert stop.value.code == code, err
        return err if code else json.loads(out) if "--json" in arguments else out

    return command


@pytest.mark.parametrize("workers", [*in_test_all(2), 3])
def test_a_simulated_run_equals_the_real_one(data, workers):
    real = mpiexec(workers, sys.executable, "-c", ON_REAL_RANKS, data)
    assert real.returncode == 0, real.stderr
    forecast = forecast_of(data)
    simulation, settings = Simulation(forecast), {"ma-sgd": {"tau": 4}, "ca-sgd": {"s": 4}}
    for solver, (coef, rounds, sent) in json.loads(real.stdout).items():
        method = forecast.method(solver, gs.SGD(8 * workers, epochs=3, **settings.get(solver, {})), workers)
        outcome = simulation.outcome(method)
        np.testing.assert_allclose(outcome.run.coef[0], coef, rtol=0, atol=1e-12, err_msg=solver)
        assert (outcome.traffic.collectives, outcome.traffic.bytes_sent) == (rounds, sent), solver


def test_running_only_the_teams_gives_the_whole_grids_weights(data):
    forecast = forecast_of(data)
    simulation = Simulation(forecast)
    whole, teams = (
        simulation.outcome(forecast.method("hybrid-sgd", gs.SGD(16, epochs=2, s=4, tau=8, grid=(2, C)), 2 * C))
        for C in (4, 16)
    )
    assert (whole.counted, teams.counted) == (True, False)
    np.testing.assert_allclose(teams.run.coef, whole.run.coef, atol=1e-12)
    assert teams.traffic.collectives == pytest.approx(whole.traffic.collectives, rel=0.35)


@pytest.mark.parametrize(
    ("precision", "grid", "s", "warnings"),
    [
        ("bf16-wire", (1, 61), 2, 1),
        ("bf16-wire", (1, 60), 2, 0),
        ("bf16-wire", (2, 31), 2, 0),
        ("bf16-wire", (1, 61), 1, 0),
        ("bf16", (1, 61), 2, 0),
    ],
)
def test_only_a_large_team_that_sums_gram_blocks_in_bf16_is_warned_of(precision, grid, s, warnings):
    with deferring_warnings() as heard:
        warn_of_bf16_gram_sum(Layout(*grid, 16, s, 2, 0), PRESETS[precision])
    assert len(heard) == warnings


def test_a_plan_and_a_simulation_warn_of_such_a_team_too():
    narrow, wide = make_case("logistic"), make_case("logistic", 500, 200_000, sparse=True, density=1e-4)
    simulated, planned = (
        Forecast(objective_for(case), load_profile("ethernet"), PRESETS["bf16-wire"]) for case in (narrow, wide)
    )
    with pytest.warns(UserWarning, match="summed in bf16 over 61 ranks"):
        Simulation(simulated, 0.0).outcome(simulated.method("ca-sgd", gs.SGD(epochs=1, s=2), 61))
    with pytest.warns(UserWarning, match="summed in bf16 over 61 ranks"):
        planned.candidates(gs.SGD(), 61)


@pytest.mark.parametrize("family", ["logistic", "svm", "hinge"])
def test_dpus_stay_within_half_a_per_cent_of_floating_point(simulate, family):
    fixed, floating = (
        simulate(f"--machine {machine} --workers 5 --family {family} --epochs 4 --json")
        for machine in ("upmem", "ethernet")
    )
    assert [row["solver"] for row in fixed] == ["admm", "ma-sgd", "ga-sgd"]
    for ours, theirs in zip(fixed, floating, strict=True):
        assert ours["objective"] == pytest.approx(theirs["objective"], rel=5e-3)
        assert ours["objective"] != theirs["objective"]
        assert (ours["saturations"], theirs["saturations"]) == (0, None)


def test_the_measures_are_those_of_the_estimator(simulate, data):
    (row,) = simulate(f"--machine ethernet --workers 40 --solver auto --test {data} -C 0.5 --json")
    X, y = gs.read_libsvm(data)
    model = gs.LogisticRegression(C=0.5).fit(X, y)
    assert row["objective"] == pytest.approx(model.result_.objective, rel=1e-7)
    assert row["accuracy"] == model.score(X, y) < row["auc"]
    assert row["modelled_seconds"] == row["modelled_compute_seconds"] + row["modelled_communication_seconds"]
    assert 0 < row["modelled_seconds_to_target"] < row["modelled_seconds"]


def test_weak_scaling_and_an_unreachable_target(simulate):
    rows = simulate("--machine upmem --workers 32,8 --solver ma-sgd --scaling weak --target-loss 0 --epochs 2 --json")
    assert [(row["workers"], row["rows"]) for row in rows] == [(8, 150), (32, 601)]
    assert [row["modelled_seconds_to_target"] for row in rows] == [None, None]


def test_a_sweep_its_table_and_its_plot(simulate, tmp_path):
    sweep = "--machine cpu-cluster --workers 64 --solver hybrid-sgd --grid 2x32,4x16 --s 2,8 --tau 4,8 --epochs 2"
    found = [(row["grid"], row["s"], row["tau"]) for row in simulate(f"{sweep} --json")]
    assert found == [(grid, *pair) for grid in ([2, 32], [4, 16]) for pair in ((2, 4), (2, 8), (8, 8))]
    table = simulate(f"{sweep} --plot {tmp_path / 'sweep.svg'}")
    assert table.splitlines()[0].split() == ["modelled"] * 3
    assert "modelled" in (tmp_path / "sweep.svg").read_text()


def test_a_shard_too_large_for_a_bank_is_refused_with_the_dpus_it_needs(simulate, tmp_path):
    small = tmp_path / "small.toml"
    small.write_text((files("gramstep.simulation.profiles") / "upmem.toml").read_text().replace("67108864", "8000"))
    message = simulate(f"--machine {small} --workers 2 --solver ma-sgd", code=1)
    needed = int(message.split("at least ")[1].split()[0])
    assert "DPUs" in simulate(f"--machine {small} --workers {needed - 1} --solver ma-sgd", code=1)
    assert simulate(f"--machine {small} --workers {needed} --solver ma-sgd --epochs 1 --json")[0]["workers"] == needed


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--machine upmem --workers 4,x", "positive whole numbers"),
        ("--machine upmem --workers 4 --solver amm", "Did you mean 'admm'"),
        ("--machine upmem --workers 4 --solver ca-sgd", "cannot run ca-sgd"),
        ("--machine upmem --workers 4 --precision bf16", "fixed point"),
        ("--machine upmem --workers 700", "601 rows cannot be split 700 ways"),
        ("--machine upmem --workers 4 --s 8", "--s is for ca-sgd, hybrid-sgd"),
        ("--machine ethernet --workers 4 --solver hybrid-sgd --grid 2x4", "has 8 workers"),
        ("--machine ethernet --workers 4 --solver hybrid-sgd --s 8 --tau 2", "exceeds --tau"),
    ],
)
def test_bad_requests(simulate, arguments, complaint):
    assert complaint in simulate(arguments, code=1)
