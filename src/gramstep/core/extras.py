"""How to get an extra. The command names the extra's own packages, since no index holds gramstep itself."""

import platform
import shlex
import subprocess
import sys
from importlib.util import find_spec

# As in pyproject.toml, which a test checks. A checkout that is only on the path has no metadata to read them from.
REQUIREMENTS = {
    "cuda": ("torch>=2.11", "triton>=3.6"),
    "dask": ("dask[array,dataframe,distributed]>=2026.1", "torch>=2.11"),
    "mpi": ("mpi4py>=4.1",),
    "mpich": ("mpi4py>=4.1", "mpich>=4.3"),
    "onnx": ("onnx>=1.17",),
    "plot": ("matplotlib>=3.8.4",),
    "tensorboard": ("tensorboardX>=2.6",),
}


def how_to_install(extra: str) -> str:
    if extra == "cuda" and sys.platform != "linux":
        return "Triton runs only on Linux"
    if extra == "dask" and (sys.platform, platform.machine()) == ("darwin", "x86_64"):
        return "torch has no build for a Mac with an Intel processor"
    if extra == "mpich" and sys.platform == "win32":
        return f"on Windows, install Microsoft MPI in its place, and then run: {_command('mpi')}"
    return f"install it with: {_command(extra)}"


def _command(extra: str) -> str:
    """For this interpreter, whose environment need not be the active one. uv leaves pip out of those that it makes."""
    python = subprocess.list2cmdline([sys.executable]) if sys.platform == "win32" else shlex.quote(sys.executable)
    installer = f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"
    return " ".join([installer, *(f'"{requirement}"' for requirement in REQUIREMENTS[extra])])
