"""The machine that a command plans for: a profile, or this one as measured."""

import json
import subprocess
from dataclasses import asdict, replace

from gramstep.backends.cpu.blas import serial_blas
from gramstep.cli.demo import find_mpiexec, on_two_ranks
from gramstep.comm.launch import world
from gramstep.comm.launchers import announced_tasks, torch_size
from gramstep.core.errors import MissingExtraError
from gramstep.core.protocols import Communicator
from gramstep.fitting.sgd.machine import Machine, measure
from gramstep.simulation.dpus import Dpus
from gramstep.simulation.profiles import load_profile

_TIMEOUT_SECONDS = 30  # measuring takes milliseconds, but a launcher can hang on a login node


def machine_of(name: str | None, comm: Communicator, ranks: int) -> tuple[Machine | Dpus, str]:
    """The machine, and where its figures come from. Collective."""
    if name is not None:
        return load_profile(name), f"the profile {name}"
    here = _measured(comm)
    if comm.size > 1:
        return here, f"this machine, measured on {comm.size} ranks"
    if ranks == 1:
        return here, "this machine, as measured"
    if pair := _local_pair():
        return pair, "this machine, measured on 2 local ranks and taken to have a core for every rank"
    link = load_profile("ethernet")
    assert isinstance(link, Machine)
    assumption = "no second MPI rank could be started, so the link is assumed to be 10 Gb/s Ethernet"
    return replace(here, latency=link.latency, bandwidth=link.bandwidth), f"this core, as measured; {assumption}"


def _measured(comm: Communicator) -> Machine:
    with serial_blas():
        measure(comm)  # the first messages also set up the connections
        return measure(comm)


def _local_pair() -> Machine | None:
    if announced_tasks() or torch_size():  # a launcher cannot be started from inside another
        return None
    try:
        return Machine(**json.loads(on_two_ranks(find_mpiexec(), report, _TIMEOUT_SECONDS)))
    except (MissingExtraError, subprocess.SubprocessError, OSError, ValueError):
        return None


def report() -> None:
    """What each of the two local ranks runs."""
    comm = world()
    machine = _measured(comm)
    if (comm.rank, comm.size) == (0, 2):
        print(json.dumps(asdict(machine)))
