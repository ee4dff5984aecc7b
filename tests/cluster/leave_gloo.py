"""A rank that still holds its communicators at exit. A thread of gloo's that is left then may abort the process."""

import atexit
import sys
from pathlib import Path

import numpy as np
import torch.distributed as dist

from gramstep.comm import as_communicator
from gramstep.comm.launch import world


def threads():
    return sum("gloo_runloop" in name.read_text() for name in Path("/proc/self/task").glob("*/comm"))


atexit.register(lambda: print(f"{threads()} threads left\n", end="", flush=True))  # the first registered runs last
if sys.argv[1] == "program":
    dist.init_process_group("gloo")
comm = as_communicator(dist.group.WORLD) if dist.is_initialized() else world()
sys.held = comm, comm.split(comm.rank // 2)
for group in sys.held:
    group.allreduce(np.ones(3))
assert threads()
if sys.argv[1] == "program":
    dist.destroy_process_group()
