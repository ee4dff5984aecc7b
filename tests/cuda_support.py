"""What the tests of the CUDA backend's kernels share."""

import sys
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from torch.overrides import TorchFunctionMode

from gramstep.backends.cuda import device
from gramstep.backends.cuda.matrix import CudaMatrix
from gramstep.backends.reference.matrix import ReferenceMatrix
from gramstep.core.arrays import Csr
from gramstep.core.buffers import on_host
from gramstep.core.precision import FORMATS
from gramstep.core.tensors import as_array
from gramstep.objective import losses
from gramstep.objective.losses import Loss
from gramstep.objective.targets import Targets

LOSSES = [
    *map(Loss, [losses.gaussian, losses.logistic, losses.poisson, losses.gamma, losses.hinge, losses.squared_hinge]),
    Loss(losses.tweedie, 1.3),
    Loss(losses.smoothed_hinge, 0.3),
    Loss(None, outputs=3),
]
LOGISTIC, SOFTMAX = LOSSES[1], LOSSES[-1]
both_forms = pytest.mark.parametrize("sparse", [False, True], ids=["dense", "csr"])


def twins(height, width, sparse, storage="fp64"):
    rng = np.random.default_rng(height)
    X = rng.standard_normal((height, width)) / np.sqrt(max(width, 1))
    if sparse:
        X[:, 1:] *= rng.random((height, 1)) > 0.9 * rng.random((height, max(width - 1, 0)))
        X = sp.csr_array(X * (np.arange(height) != 3)[:, None])
        rows = Csr(X.data.astype(FORMATS[storage]), X.indices, X.indptr.astype(np.int64), width)
    else:
        rows = X.astype(FORMATS[storage])
    return CudaMatrix.like(rows), ReferenceMatrix(rows)


def targets_for(loss, height, plain=False):
    rng = np.random.default_rng(1)
    y = (
        rng.gamma(2, size=height)
        if loss.function in (losses.poisson, losses.gamma, losses.tweedie)
        else rng.integers(max(2, loss.outputs), size=height).astype(float)
    )
    weight = rng.uniform(0.5, 2, height) * (np.arange(height) != 5)
    return Targets(y) if plain else Targets(y, weight, rng.normal(0, 0.2, (loss.outputs, height)))


def assert_agree(ours, theirs, tolerance=1e-12):
    for one, other in zip(ours, theirs, strict=True):
        assert_allclose(on_host(one), other, rtol=tolerance, atol=tolerance)


@contextmanager
def counting_transfers():
    """The bytes of each copy to or from the device. Any other way for a tensor's numbers to reach the host fails."""
    sizes, upload = [], device.upload

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, _, arguments=(), named=None):
            name, caller = function.__name__, sys._getframe(1).f_code
            if name == "cpu" and caller is as_array.__code__:
                sizes.append(arguments[0].nbytes)
            elif name in ("cpu", "item", "tolist", "__array__", "__float__", "__int__", "__index__", "__bool__"):
                assert "triton" in caller.co_filename, f"{name} in {caller.co_filename}, {caller.co_name}"
            keys = arguments[1] if name == "__getitem__" and isinstance(arguments[1], tuple) else ()
            assert not any(isinstance(each, np.ndarray) for each in (*arguments, *keys)), f"NumPy's array in {name}"
            return function(*arguments, **named or {})

    def counted(array, *more):
        sizes.append(array.nbytes)
        return upload(array, *more)

    with Watch(), mock.patch.object(device, "upload", counted):
        yield sizes
