"""A fingerprint of this process's arithmetic. Ranks that have the same one get the same bits from the same numbers."""

import functools
import hashlib
import platform

import numba
import numpy as np
import scipy
from numba.core import registry
from scipy.linalg import get_lapack_funcs

from gramstep.backends.cpu.blas import libraries

_SIDE = 37  # of the probe's matrix: several vectors long, with a remainder


def arithmetic_fingerprint() -> bytes:
    """The libraries and the instructions that they chose; and a few results, for what they do not report."""
    rows = np.random.default_rng(0).random((_SIDE, _SIDE))
    gram = rows @ rows.T + np.eye(_SIDE)
    factor = get_lapack_funcs("potrf", (gram,))(gram)[0]
    results = gram, factor, rows @ rows[0], np.vdot(rows, gram), np.exp(rows), np.log(rows)
    return hashlib.sha256(_description() + b"".join(result.tobytes() for result in results)).digest()[:8]


@functools.cache
def _description() -> bytes:
    versions = platform.libc_ver(), *(package.__version__ for package in (np, scipy, numba))
    loops = [loop["current"] for types in np.lib.introspect.opt_func_info().values() for loop in types.values()]
    return repr((versions, libraries(), loops, registry.cpu_target.target_context.codegen().magic_tuple())).encode()
