"""The cost model."""

import numpy as np
import pytest
from support import make_case

import gramstep as gs
from gramstep.core.precision import PRESETS
from gramstep.fitting.sgd.costs import Layout, Shape
from gramstep.fitting.sgd.machine import Machine
from gramstep.simulation.costs import admm_cost, sgd_cost
from gramstep.simulation.profiles import load_profile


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
