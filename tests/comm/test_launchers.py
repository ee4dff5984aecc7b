"""What each launcher's variables lead to. tests/cluster runs the real ones."""

import os
from types import SimpleNamespace

import pytest

from gramstep.comm import launch
from gramstep.core.errors import InputError, MissingExtraError

SECOND_TASKS = {
    "Open MPI": "OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=1",
    "Hydra": "PMI_SIZE=2 PMI_RANK=1 MPI_LOCALNRANKS=1",
    "Hydra with a port": "PMI_ID=1 MPI_LOCALNRANKS=1",
    "MVAPICH": "MV2_COMM_WORLD_SIZE=2",
    "Flux": "FLUX_JOB_SIZE=2",
    "PALS": "PALS_RANKID=1 PALS_LOCAL_SIZE=1",
    "aprun": "ALPS_APP_PE=1",
    "PMIx": "PMIX_RANK=1",
    "srun": "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1",
    "srun from a shell": "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1 SLURM_PTY_PORT=1",
    "Hydra in a step of one task": "SLURM_STEP_NUM_TASKS=1 PMI_ID=1",
}
SHELL = "SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 SLURM_PTY_PORT=1"
LONE_TORCH = "RANK=0 WORLD_SIZE=1 MASTER_ADDR=localhost"


@pytest.fixture
def size(monkeypatch):
    """Of the world, given these variables and an MPI that joins so many ranks, or none that is installed."""

    def size(variables, joins):
        def mpi_world():
            if joins is None:
                raise MissingExtraError("running on several ranks", "mpich")
            return SimpleNamespace(size=joins)

        monkeypatch.setattr(os, "environ", dict(pair.split("=") for pair in variables.split()))
        monkeypatch.setattr(launch, "mpi_world", mpi_world)
        return launch.world().size

    return size


@pytest.mark.parametrize("variables", SECOND_TASKS.values(), ids=SECOND_TASKS)
def test_a_task_joins_the_others_or_refuses(variables, size):
    assert size(variables, 2) == size(f"{variables} {LONE_TORCH}", 2) == 2
    with pytest.raises(InputError, match=r"2 tasks .* MPI joined 1.*GRAMSTEP_ALONE"):
        size(variables, 1)
    with pytest.raises(MissingExtraError):
        size(variables, None)
    assert size(f"{variables} GRAMSTEP_ALONE=1", 2) == 1


@pytest.mark.parametrize("variables", ["PMIX_RANK=0", "PALS_RANKID=0", "ALPS_APP_PE=0", "PMI_ID=0 MPI_LOCALNRANKS=1"])
def test_a_first_task_that_is_told_no_size_asks_mpi(variables, size):
    assert [size(variables, joins) for joins in (3, 1, None)] == [3, 1, 1]


@pytest.mark.parametrize("variables", ["", "SLURM_NTASKS=4 SLURM_PROCID=0", "PMI_SIZE=1", "PMI_SIZE=²", SHELL])
def test_one_process_starts_no_mpi(variables, size):
    assert size(variables, 4) == 1


def test_launchers_inside_others(size):
    assert size(f"{SHELL} PMI_SIZE=2", 2) == 2
    assert size("OMPI_COMM_WORLD_SIZE=1 PMI_SIZE=4", 4) == 4
    for inner in (1, 2):
        with pytest.warns(UserWarning, match=f"started 4 tasks .* MPI joined {inner}"):
            assert size(f"SLURM_STEP_NUM_TASKS=4 PMI_SIZE={inner}", inner) == inner
    with pytest.warns(UserWarning, match="one of 4 tasks.*--nnodes"):
        assert size(f"SLURM_STEP_NUM_TASKS=4 {LONE_TORCH} TORCHELASTIC_RUN_ID=a GROUP_WORLD_SIZE=1", 4) == 1
