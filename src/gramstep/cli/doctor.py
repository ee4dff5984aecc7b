"""`gramstep doctor`"""

import os
import platform
import shutil
import sys
from importlib import metadata
from importlib.util import find_spec
from typing import Annotated, Any

from typer import Option

from gramstep import __version__
from gramstep.cli import options
from gramstep.cli.terminal import emit_facts, emit_json
from gramstep.core.errors import MissingExtraError
from gramstep.display.progress import progress_bar

_PACKAGES = ("numpy", "scipy", "numba", "scikit-learn", "pyarrow", "mpi4py", "torch", "triton")
_VECTOR_FEATURES = ("avx2", "fma", "f16c", "avx512f", "avx512bf16", "neon", "sve")


def doctor(
    fill_cache: Annotated[bool, Option("--compile", help="Fill the kernel cache now, ahead of a job.")] = False,
    json: options.Json = False,
) -> None:
    """Report what gramstep finds on this machine.

    Under a launcher it measures the link between the job's own ranks.

    \b
    Examples:
      gramstep doctor --compile
      srun -N 2 gramstep doctor
    """
    from llvmlite import binding

    from gramstep.backends.cpu.jit import cache_folder
    from gramstep.backends.cuda.toolchain import triton_lacks
    from gramstep.cli.machines import machine_of
    from gramstep.cli.ranks import reporting_on_rank_zero
    from gramstep.comm.launch import world
    from gramstep.core.system import available_cores, available_memory

    comm = world()
    with reporting_on_rank_zero(comm):
        if fill_cache:
            from gramstep.cli.precompile import precompile

            with progress_bar(comm.rank == 0) as progress:
                precompile(progress)
        threads, features, folder = available_cores(comm), binding.get_host_cpu_features(), cache_folder()
        machine: Any  # with no profile, it is never of DPUs
        machine, source = machine_of(None, comm, ranks=2)
    if comm.rank:
        return
    facts = {
        "gramstep": __version__,
        "python": platform.python_version(),
        **{name: _version(name) for name in _PACKAGES},
        "cpu": binding.get_host_cpu_name(),
        "vector_instructions": " ".join(name for name in _VECTOR_FEATURES if features.get(name)) or "basic",
        "threads_per_rank": threads,
        "free_memory": f"{available_memory() / 2**30:.1f} GiB" + " a rank" * (comm.size > 1),
        "mpi": _mpi_library(),
        "launcher": _launcher(comm.size),
        "gpu": _gpus(),
        "gpu_toolchain": f"Triton needs {lack}" if (lack := triton_lacks()) else "a C compiler and Python.h are here",
        "kernel_cache": f"{len(list(folder.rglob('*.nbc')))} kernels in {folder}" if folder else "none is writable",
        "allreduce_latency": f"{machine.latency * 1e6:.3g} us",
        "allreduce_bandwidth": f"{machine.bandwidth / 1e9:.3g} GB/s",
        "link_figures_from": source,
    }
    (emit_json if json else emit_facts)(facts)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _mpi_library() -> str:
    """Without starting MPI, which outside a job can fail or hang on a login node."""
    try:
        import mpi4py

        mpi4py.rc.initialize = False
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        return str(MissingExtraError("none found: MPI", "mpich"))
    return " ".join(MPI.Get_library_version().rstrip("\0").splitlines()[0].split())


def _launcher(ranks: int) -> str:
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    found = filter(None, (shutil.which(name, path=path) for name in ("mpiexec", "srun", "torchrun")))
    return f"{ranks} rank(s) running; found {', '.join(found) or 'none'}"


def _gpus() -> str:
    if not find_spec("torch"):
        return str(MissingExtraError("none usable: a GPU", "cuda"))
    import torch

    names = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    return ", ".join(names) or f"none that torch {torch.__version__} can use"
