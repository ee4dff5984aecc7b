"""What launchers say about a process, in its environment. Those of an outer launcher are inherited too."""

import os
from collections.abc import Iterable
from contextlib import suppress

_SIZES = (
    "OMPI_COMM_WORLD_SIZE",  # Open MPI
    "MV2_COMM_WORLD_SIZE",  # MVAPICH
    "PMI_SIZE",  # Hydra, which is MPICH's and Intel MPI's; Flux; PALS; srun --mpi=pmi2
    "FLUX_JOB_SIZE",
    "SLURM_STEP_NUM_TASKS",
)
_LOCAL_SIZES = ("MPI_LOCALNRANKS", "PALS_LOCAL_SIZE")  # with the ranks, these bound a size that is not given
_RANKS = ("PMIX_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID", "ALPS_APP_PE")
_OTHER_PREFIXES = ("SLURM_", "PMI_", "PMIX_NAMESPACE", "WORLD_SIZE", "TORCHELASTIC_", "GRAMSTEP_ALONE")
_OF_A_JOB = (*_SIZES, *_LOCAL_SIZES, *_RANKS, *_OTHER_PREFIXES)


def torch_size() -> int:
    """The size of the group that torchrun's variables describe, or 0."""
    described = not _alone() and "RANK" in os.environ and "MASTER_ADDR" in os.environ
    size = os.environ.get("WORLD_SIZE", "")
    return int(size) if described and size.isdecimal() else 0


def announced_tasks() -> dict[str, int]:
    """For each variable of an MPI launcher or a scheduler, the least number of tasks that it stands for."""
    if _alone():
        return {}
    names = [name for name in (*_SIZES, *_LOCAL_SIZES, *_RANKS) if os.environ.get(name, "").isdecimal()]
    if "SLURM_STEP_NUM_TASKS" in names and (inherited := _slurm_shell_variables()) is not None:
        names = [name for name in names if os.environ[name] != inherited.get(name)]  # the rest describe the shell
    return {name: int(os.environ[name]) + (name in _RANKS) for name in names}


def size_is_given(names: Iterable[str]) -> bool:
    return any(name in _SIZES for name in names)


def inner_launcher_started(ranks: int, announced: dict[str, int]) -> bool:
    """Whether a launcher that may run inside another says that it started just so many tasks."""
    return torch_size() == ranks or any(announced.get(name) == ranks for name in _SIZES if "SLURM" not in name)


def under_torchrun() -> bool:
    """Itself, and not another program that sets its variables."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def under_open_mpi() -> bool:
    return "OMPI_COMM_WORLD_SIZE" in os.environ


def across_nodes_by_slurms_pmi() -> bool:
    return "PMI_JOBID" in os.environ and os.environ.get("SLURM_STEP_NUM_NODES", "1") != "1"


def outside_any_job() -> dict[str, str]:
    """The environment in which a launcher starts its ranks on this host, without asking a scheduler."""
    return {name: value for name, value in os.environ.items() if not name.startswith(_OF_A_JOB)}


def _alone() -> bool:
    return os.environ.get("GRAMSTEP_ALONE", "") not in ("", "0")


def _slurm_shell_variables() -> dict[str, str] | None:
    """The environment of the shell of `srun --pty`, or of a batch script submitted from it, if we run under one.

    The shell's other tasks have no terminal and have ended. A step that the shell starts inherits SLURM_PTY_PORT, and
    `srun --pty` may also run a script on every task, so it takes a look at Slurm's own process to tell these apart.
    """
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_PROCID", "0") != "0":
        return None
    import psutil

    if (pid := os.environ.get("SLURM_TASK_PID", "")).isdecimal():
        with suppress(psutil.Error):
            task = psutil.Process(int(pid))
            if ".batch]" in " ".join(psutil.Process(task.ppid()).cmdline()):
                return task.environ()
            # Job control gives each command a process group, though not one inside $(...).
            interactive = os.getpgrp() != task.pid or all(word.startswith("-") for word in task.cmdline()[1:])
            return task.environ() if task.terminal() and task.pid != os.getpid() and interactive else None
        if not os.isatty(0):  # a container hides the process
            return None
    return {name: value for name, value in os.environ.items() if name.startswith("SLURM_")}
