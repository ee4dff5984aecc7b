"""NumPy's code on a device array gives what it gives on NumPy's own, in value and in type."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from gramstep.backends.cuda.arrays import _FUNCTIONS, _UFUNCS, DeviceArray, on_device
from gramstep.core.buffers import add_to_diagonals, on_host, uniforms

RNG = np.random.default_rng(0)
X, CODES = RNG.uniform(0.1, 2, (3, 7)), RNG.integers(4, size=7).astype(np.uint8)


def assert_same(expression, *arrays):
    ours, theirs = expression(*map(on_device, arrays)), expression(*(array.copy() for array in arrays))
    assert isinstance(ours, DeviceArray) == bool(np.ndim(theirs))
    assert_allclose(on_host(ours), theirs, rtol=1e-11, atol=1e-13)
    assert np.asarray(on_host(ours)).dtype == np.asarray(theirs).dtype


@pytest.mark.parametrize("ufunc", _UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufuncs(ufunc):
    whole = "d" not in "".join(ufunc.types)
    first, second = (CODES.astype(np.int32) - 2, CODES) if whole else (X[0], X[1] + 1)
    assert_same(ufunc, *(first, second)[: ufunc.nin])


def changed(change):
    return lambda x, codes: (change(x, codes), x)[1]


EXPRESSIONS = {
    "Python's floats are not float32": lambda x, codes: 0.1 * (x > 1) + np.where(codes > 1, 0.1, 1e-300),
    "float32 stays so": lambda x, codes: x.astype(np.float32) * 0.5,
    "integers divide in float64": lambda x, codes: codes / 3,
    "an upload": lambda x, codes: np.asarray(X, like=x) * x,
    "a host operand": lambda x, codes: X[:, :1] - x,
    "small integers are no mask": lambda x, codes: x[:, codes],
    "a mask": lambda x, codes: x[0][codes > 1],
    "two indices": lambda x, codes: x[codes[:3] % 3, np.arange(3, like=x)],
    "take": lambda x, codes: x.take(np.array([5, 0]), axis=1).T.reshape(-1),
    "sums": lambda x, codes: x.sum(axis=0, where=x < 1) + x.sum() + (x > 1).sum(axis=1, keepdims=True),
    "extremes": lambda x, codes: x.max(axis=0) - x.min() + x.max(initial=-np.inf, where=x < 1),
    "of nothing": lambda x, codes: x[:0].max(initial=3.0) + x[:0].sum() + (x[:0] > 0).any() + (x[:0] > 0).all(),
    "any and all": lambda x, codes: (x * (x > 1.5)).any(axis=0) ^ codes.all(),
    "new arrays": lambda x, codes: np.zeros((3, 1), like=x) + np.ones(7, like=x) + np.zeros_like(x) * np.ones_like(x),
    "counts": lambda x, codes: np.bincount(codes, x[0], 6) + np.bincount(codes, minlength=6) + np.count_nonzero(codes),
    "no counts": lambda x, codes: np.bincount(codes[:0], x[0, :0], 2) + 0.0,
    "positions": lambda x, codes: np.diff(np.cumsum(np.flatnonzero(x > 1))),
    "products": lambda x, codes: np.einsum("ki,ki->i", x, x) * np.vdot(x, x) + (x[:, 0] > 1) @ x,
    "joins": lambda x, codes: np.stack([np.vstack([x, X]), np.hstack([x.T, X.T]).T]),
    "a column": lambda x, codes: np.column_stack([x.T, codes]).clip(0.5, 2),
    "triangles": lambda x, codes: np.tril(x, -1) + x.diagonal()[:, None] + np.ascontiguousarray(x.T, like=x).T,
    "equality": lambda x, codes: 2 * np.array_equal(x, X) + np.array_equal(x, X[:2]) + np.shape(x)[1] + x[0, 0],
    "labels": lambda x, codes: np.searchsorted(np.unique(codes), codes),
    "membership": lambda x, codes: np.isin(codes, [1, 3]),
    "eigenvalues": lambda x, codes: np.linalg.eigh(np.tril(x @ x.T))[0],
    "QR": lambda x, codes: np.abs(np.linalg.qr(x.T, mode="r")),
    "out and where": changed(lambda x, codes: np.divide(1.0, x, out=x, where=codes > 1)),
    "through a view": changed(lambda x, codes: [np.copyto(line, 0.0, where=codes > 1) for line in x[1:]]),
    "diagonals": changed(lambda x, codes: (np.fill_diagonal(x, 5.0), add_to_diagonals(x[None, :, 1:4], X[0, :3]))),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expressions(name):
    assert_same(EXPRESSIONS[name], X, CODES)


def test_the_expressions_use_every_function(monkeypatch):
    used, dispatch = set(), DeviceArray.__array_function__
    monkeypatch.setattr(DeviceArray, "__array_function__", lambda *given: (used.add(given[1]), dispatch(*given))[1])
    for expression in EXPRESSIONS.values():
        expression(on_device(X), on_device(CODES))
    assert used == set(_FUNCTIONS)


@pytest.mark.parametrize(
    "use", [np.asarray, np.sort, special.j0, lambda x: X.copy().__iadd__(x), lambda x: x.astype(int).__iadd__(0.5)]
)
def test_nothing_is_downloaded_or_truncated_unasked(use):
    with pytest.raises(TypeError):
        use(on_device(X))


def test_a_copy_on_either_side_is_its_own():
    host = X.copy()
    on_card = on_device(host)
    host[:], on_host(on_card)[:] = 0.0, 0.0
    assert_array_equal(on_host(pickle.loads(pickle.dumps(on_card))), X)


def test_a_factor_reads_only_the_lower_triangle():
    lower = on_device(np.tril(square := X @ X.T) + np.triu(X[:, :3], 1))
    assert lower.factor()
    assert_allclose(on_host(lower.triangular_inverse()), np.linalg.inv(np.linalg.cholesky(square)), atol=1e-12)
    assert not on_device(square - 5 * np.eye(3)).factor()


def test_a_factor_with_a_nan_has_failed_whatever_cusolver_reports(monkeypatch):
    monkeypatch.setattr("torch.linalg.cholesky_ex", lambda square: (square.sqrt(), square.new_zeros(()).int()))
    assert [on_device(np.diag([1.0, last])).factor() for last in (4.0, np.nan)] == [True, False]


def test_backends_draw_the_same_rows_and_no_period_shows():
    draws = uniforms(np.arange(200_000), seed=12)
    assert_array_equal(on_host(uniforms(on_device(np.arange(200_000)), seed=12)), draws)
    assert 0 <= draws.min() < draws.max() < 1
    for period in (1, 2, 7, 24, 64, 1000):
        assert stats.kstest(draws[::period], "uniform").pvalue > 1e-3
        assert abs(np.corrcoef(draws[:-period], draws[period:])[0, 1]) < 0.01
