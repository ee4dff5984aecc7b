"""Compiling kernels on several ranks."""

import sys

from support import mpiexec


def test_ranks_on_one_host_compile_each_kernel_once(tmp_path):
    script = (
        "import numpy as np; from mpi4py import MPI; from gramstep.backends.cpu import jit, matrix\n"
        "jit.before_compiling.append(lambda: print('compiling', flush=True)); MPI.COMM_WORLD.Barrier()\n"
        "print(matrix.CpuMatrix(np.full((1, 2), 3.0)).squared_norms())"
    )
    done = mpiexec(3, sys.executable, "-c", script, env={"GRAMSTEP_CACHE": str(tmp_path)})
    assert (done.stdout.count("compiling"), done.stdout.count("[18.]")) == (1, 3)
