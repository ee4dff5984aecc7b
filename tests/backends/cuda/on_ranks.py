"""What `test_ranks` runs on each rank. The argument names the checks."""

import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import torch
import torch.distributed as dist
from numpy.testing import assert_allclose, assert_array_equal

from gramstep.comm import as_communicator
from gramstep.comm.launch import world
from gramstep.core import collective

HERE = "cuda" if torch.cuda.is_available() else "cpu"


def check_sums(comm):
    ranks = comm.size * (comm.size + 1) // 2
    for dtype in (torch.float64, torch.float32, torch.bfloat16, torch.float16):
        tensor = torch.arange(21, device=HERE).to(dtype) * (comm.rank + 1)
        comm.allreduce(tensor[:10])
        comm.start_allreduce(tensor[10:])()
        assert tensor.tolist() == [ranks * n for n in range(21)]


def check_protocol(comm):
    check_sums(comm)
    for dtype in (np.float64, ml_dtypes.bfloat16):
        array = np.full((3, 7), comm.rank + 1, dtype)
        comm.allreduce(array)
        comm.allreduce(array[:0])
        assert_array_equal(array.astype(float), comm.size * (comm.size + 1) // 2)
    assert comm.allgather("x" * 40 * comm.rank) == ["x" * 40 * rank for rank in range(comm.size)]

    def piece(source, target):
        return np.full((5 * source, target + 1), 10 * source + target, ml_dtypes.bfloat16).T

    for source, arrived in enumerate(comm.alltoall([piece(comm.rank, target) for target in range(comm.size)])):
        assert_array_equal(arrived, piece(source, comm.rank), strict=True)


def protocol(comm):
    """On three ranks."""
    collective.MESSAGE_BYTES = 48
    check_protocol(comm)
    for _ in range(2):
        part = comm.split(comm.rank % 2)
        assert part.allgather(comm.rank) == ([1] if comm.rank == 1 else [0, 2])
        check_protocol(part)
        part.close()
    group = dist.new_group([1, 2])
    if comm.rank:
        check_protocol(as_communicator(group).split(0))


def fits(comm, grids=((1, 2), (2, 1))):
    from support import coefficients, make_case
    from triton_interpreter import drop_repeated_work

    import gramstep as gs

    if HERE == "cpu":
        drop_repeated_work()
    case, mine = make_case("logistic", 24, 5), slice(9) if comm.rank == 0 else slice(9, None)
    assert_allclose(coefficients(case.fit(mine, comm, device="cuda")), coefficients(case.fit()), atol=1e-8)
    for grid in grids:
        solver = gs.SGD(batch_size=4, s=2, tau=4, epochs=3, grid=grid, learning_rate=0.2)
        gpu, cpu = (case.fit(mine, comm, device=device, solver=solver) for device in ("cuda", "cpu"))
        assert_allclose(coefficients(gpu), coefficients(cpu), atol=1e-12)
        assert gpu.result_.history[0]["bytes_sent"] == cpu.result_.history[0]["bytes_sent"] > 0
        assert ("no CUDA graphs, as only NCCL" in gpu.result_.plan.reason) != getattr(comm, "recordable", False)
        traffic = [np.diff([epoch["bytes_sent"] for epoch in model.result_.history]) for model in (gpu, cpu)]
        assert_array_equal(*traffic)


def staging(comm):
    from gramstep.comm.staging import Staged

    collective.MESSAGE_BYTES = 48
    check_sums(Staged(comm))
    fits(comm, grids=[(1, 2)])
    if HERE == "cpu":  # any MPI can read a host tensor, so the direct path can be tried
        os.environ["MV2_USE_CUDA"] = "1"
        check_sums(Staged(comm))


def recorded_sum(_):
    """One rank is enough to try NCCL inside a CUDA graph, and both ends of a group. Without a GPU, only a sum."""
    from gramstep.backends.cuda.device import Recorder, mark
    from gramstep.comm import torch as transport

    comm, tensor = transport.world(HERE), torch.ones(8, device=HERE)

    def work():
        comm.allreduce(tensor.mul_(2))

    work()
    assert tensor.tolist() == [2] * 8
    assert comm.recordable == (HERE == "cuda")
    if comm.recordable:
        graph = Recorder().record(work)
        graph.replay()
        graph.replay()
        finished = mark()
        assert tensor.tolist() == [8] * 8
        assert ThreadPoolExecutor(1).submit(finished).result()
        graph.reset()
        for failed in (False, True):
            part = comm._subgroup((0,), 0, f"failed={failed}")
            part.allreduce(tensor)  # NCCL connects at the first sum, which cannot be recorded
            graph = Recorder().record(lambda part=part: part.allreduce(tensor.mul_(1)))
            graph.replay()
            graph.reset()
            comm.end_job(failed, alone=False)
        work()
        assert tensor.tolist() == [16] * 8


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    one_each = torch.cuda.device_count() >= int(os.environ.get("WORLD_SIZE", 1))
    everyone = world("cuda" if one_each else "cpu")
    globals()[sys.argv[1]](everyone)
    print(f"rank {everyone.rank} passed", flush=True)
    everyone.allgather(None)
    del everyone  # or gloo's threads outlive the interpreter, which can abort the process
