"""The forecast of the default solver, against what real fits do and send."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support import clicks, make_case, objective_for

from gramstep.cli import main
from gramstep.core.precision import PRESETS
from gramstep.simulation.forecast import Forecast
from gramstep.simulation.profiles import load_profile


def forecast_of(case):
    return Forecast(objective_for(case), load_profile("cpu-cluster"), PRESETS["fp32"])


@pytest.mark.parametrize(
    ("case", "method"),
    [
        (make_case("logistic", 300, 2000, sparse=True, density=0.02), "newton on gathered rows"),
        (replace(clicks("logistic", 40_000), alpha=1e-3), "dual-cd"),
    ],
)
def test_the_method_and_its_traffic_are_those_of_a_fit(case, method, monkeypatch):
    monkeypatch.setattr("gramstep.fitting.gathering._SMALL_BYTES", 1e6)
    forecast, result = forecast_of(case), case.fit_on(2, [0, len(case.y) // 2, len(case.y)]).result_
    assert (
        forecast.default.method(2)
        == method
        == result.plan.solver + " on gathered rows" * ("gath" in result.plan.reason)
    )
    if method == "dual-cd":
        cost = forecast.default.cost(forecast.machine, 2)
        assert cost.bytes_sent == pytest.approx(result.bytes_sent, rel=0.4)
        assert cost.collectives == pytest.approx(result.collectives, rel=0.4)


def test_dual_ascent_gives_way_to_newton_on_many_ranks(monkeypatch):
    monkeypatch.setattr("gramstep.fitting.gathering._SMALL_BYTES", 1e6)
    forecast = forecast_of(replace(clicks("logistic", 40_000), alpha=1e-3))
    assert [forecast.default.method(ranks) for ranks in (1, 8, 2048)] == ["dual-cd", "dual-cd", "newton"]
    assert 0 < forecast.default.cost(forecast.machine, 2048).seconds < 10


def test_a_table_with_many_levels_stays_split(tmp_path, capsys):
    rng, file = np.random.default_rng(0), tmp_path / "table.csv"
    file.write_text("y,level\n" + "".join(f"{rng.integers(2)},L{rng.integers(2000)}\n" for _ in range(8000)))
    with pytest.raises(SystemExit):
        main(["plan", str(file), "--target", "y", "--ranks", "2", "--machine", "ethernet", "--json"])
    assert json.loads(capsys.readouterr().out)["default"] == "newton"
