"""Scenarios for real ranks: `on_ranks.py TRANSPORT SCENARIO`. Each exits non-zero if what it checks is false."""

import os
import signal
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import coefficients, make_case

import gramstep as gs
from gramstep.comm import as_communicator
from gramstep.core import collective
from gramstep.core.settings import SGD_NAMES
from gramstep.problem.objective import Objective
from gramstep.solvers.sgd.solver import Sgd

transport, scenario, *arguments = sys.argv[1:]
if transport == "mpi":
    from mpi4py import MPI

    world = MPI.COMM_WORLD
else:
    import torch.distributed as dist

    dist.init_process_group("gloo")
    world = dist.group.WORLD
comm = as_communicator(world)
rank, size = comm.rank, comm.size
warnings.simplefilter("error")

SOLVERS = [("auto", "logistic", 0), ("auto", "logistic", 0.5), ("auto", "hinge", 0), ("admm", "logistic", 0)]
SOLVERS += [(name, "logistic", 0) for name in SGD_NAMES]


def mine(rows):
    return slice(int(rows * (rank / size) ** 2), int(rows * ((rank + 1) / size) ** 2))


def same_everywhere(model):
    for theirs in comm.allgather(coefficients(model)):
        assert_array_equal(theirs, coefficients(model))
    return coefficients(model)


def equals_one_process():
    for sparse in (False, True):
        case = make_case("softmax", 100, sparse=sparse)
        for grid, tau in [((1, size), "auto"), ((size, 1), 4)]:
            solver = gs.SGD(batch_size=6, learning_rate=0.05, epochs=2, s=4, tau=tau, grid=grid)
            expected = coefficients(case.fit_on(size, solver=solver))
            assert_allclose(same_everywhere(case.fit(mine(100), world, solver=solver)), expected, atol=1e-12)
        assert_allclose(same_everywhere(case.fit(mine(100), world)), coefficients(case.fit()), atol=1e-10)


def two_byte_wire_in_small_messages():
    case, solver = make_case("logistic", 100), gs.SGD(batch_size=4, epochs=2, s=8, grid=(1, size))
    expected = coefficients(case.fit_on(size, solver=solver, precision="bf16-wire"))
    whole, collective.MESSAGE_BYTES = collective.MESSAGE_BYTES, 600
    model = case.fit(mine(100), world, solver=solver, precision="bf16-wire")
    collective.MESSAGE_BYTES = whole
    assert_allclose(same_everywhere(model), expected, atol=0 if size == 2 else 0.01)  # three addends have an order


def sub_communicator():
    case = make_case("poisson", 60)
    group = world.Split(int(rank < 2)) if transport == "mpi" else dist.new_group([0, 1])
    if rank < 2:
        model = case.fit(slice(rank, None, 2), group, solver=gs.SGD(epochs=2, s=2, grid=(1, 2)))
        assert model.result_.plan.ranks == 2
        assert_allclose(coefficients(case.fit(slice(rank, None, 2), group)), coefficients(case.fit()), atol=1e-10)


def awkward_shards(solvers=SOLVERS):
    """One class on each of two ranks, and nothing on a third; then everything on one."""
    for solver, loss, l1_ratio in solvers:
        case = make_case(loss, 40, 3, alpha=0.1, l1_ratio=l1_ratio)
        optimum = case.fit().result_.objective
        for rows in (case.y == rank, np.full(40, rank == 0)):
            found = case.objective(same_everywhere(case.fit(rows, world, solver=solver)))
            assert found / optimum - 1 < (0.02 if solver in SGD_NAMES else 1e-7), solver


def bad_input_on_one_rank(solvers=("auto", "admm", *SGD_NAMES)):
    case = make_case("logistic", 40, 3)
    spoiled = replace(case, X=np.where(np.arange(3) == 2, np.nan, case.X))
    faults = [(solver, spoiled, "rank 1: X, row 0, column 2: NaN") for solver in solvers]
    faults.append(("auto", replace(case, X=case.X[:, :2]), "rank 1: X has 2 columns"))
    faults.append(("auto", replace(case, weight=-case.weight, alpha=-case.alpha), "rank 1: sample_weight, row 0"))
    faults.append(("auto", replace(case, alpha=1.0), "rank 1: C is"))
    for solver, bad, expected in faults:
        message = "no error"
        try:
            (bad if rank == 1 else case).fit(comm=world, solver=solver)
        except ValueError as error:
            message = str(error)
        assert message.startswith(expected), message
        assert set(comm.allgather(message)) == {message}


def everything_that_should_work():
    equals_one_process()
    two_byte_wire_in_small_messages()
    sub_communicator()
    awkward_shards()
    bad_input_on_one_rank()


def each_kind_of_solver():
    """For gloo, whose sums are slow where ranks outnumber cores. `equals_one_process` has SGD on both grids."""
    equals_one_process()
    two_byte_wire_in_small_messages()
    sub_communicator()
    awkward_shards([("auto", "logistic", 0), ("ca-sgd", "logistic", 0)])
    bad_input_on_one_rank(["auto", "admm", "fedavg"])


def failure(how, solver, marker):
    def fail(*_):
        Path(marker).touch()
        if how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        raise ZeroDivisionError("planted")

    if rank == 1:
        Objective.curvature = Sgd.step = fail
    make_case("logistic").fit(mine(200), world, solver=solver)
    print(f"rank {rank} returned from the fit", flush=True)


globals()[scenario](*arguments)
if transport != "mpi":
    del world, comm  # or gloo's threads outlive the interpreter, which can abort the process
    dist.destroy_process_group()
print(f"rank {rank} is done", flush=True)
