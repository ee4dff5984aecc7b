"""Timing and printing, for all the benchmarks."""

import os
import platform
import subprocess
import sys
import time
import tracemalloc
from importlib import metadata
from pathlib import Path

import numpy as np

BIN = Path(sys.executable).parent
OVER_TCP = {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}
REST = 0.2  # seconds, for the last contender's OpenMP and BLAS threads to stop spinning


def timed(run):
    start = time.perf_counter()
    outcome = run()
    return time.perf_counter() - start, outcome


def best_seconds(contenders, repeats=5):
    """The contenders take turns, so that a slow spell of the machine hits them alike."""
    seconds = dict.fromkeys(contenders, np.inf)
    for _ in range(repeats):
        for name, run in contenders.items():
            time.sleep(REST)
            seconds[name] = min(seconds[name], timed(run)[0])
    return seconds


def peak_bytes(run):
    """The most that NumPy and Python hold at once, beyond what they held before."""
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def heading(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    print("|---" * len(columns) + "|", flush=True)


def describe_machine(*packages):
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    cpu = names[0].partition(": ")[2] if names else platform.processor()
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    versions = ", ".join(f"{name} {installed.get(name, 'missing')}" for name in ("gramstep", "numba", *packages))
    print(f"{cpu}, {os.cpu_count()} cores; Python {platform.python_version()}, {versions}", flush=True)


def in_own_network(script, *arguments, **options):
    """Run a shell script in new network and mount namespaces, whose only interface is loopback."""
    unshare = ["unshare", "--net", "--uts", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    prelude = "ip link set lo up; hostname localhost\n"
    return subprocess.run([*unshare, "sh", "-ec", prelude + script, "sh", *map(str, arguments)], check=True, **options)


def timed_on_ranks(comm, model, X, y, weight=None):
    """The slowest rank's seconds for a whole `fit`, each rank passing its own rows."""
    mine = slice(len(y) * comm.rank // comm.size, len(y) * (comm.rank + 1) // comm.size)
    X, y, weight = X[mine], y[mine], None if weight is None else weight[mine]
    comm.Barrier()
    return max(comm.allgather(timed(lambda: model.fit(X, y, weight, comm=comm))[0]))
