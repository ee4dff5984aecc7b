"""A tensor that NumPy's operators and functions work on, so that a solver's row arithmetic is written once.

They dispatch as they do for CuPy (NEP 13, 18 and 35), and the types of their results are NumPy's. A result with no
axes comes to the host as a scalar, and a host operand is uploaded. Nothing else crosses the bus unasked: what is not
listed here raises a TypeError, under the interpreter as on a card.
"""

from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import special

from gramstep.backends.cuda import device
from gramstep.core.arrays import Array, DType
from gramstep.core.buffers import OffHost
from gramstep.core.tensors import NUMPY_TYPES, as_array

_TORCH_TYPES = {dtype: kind for kind, dtype in NUMPY_TYPES.items()} | {
    np.dtype(name): getattr(torch, name) for name in ("bool", "uint8", "int8", "int16", "int32", "int64")
}
_NUMPY_TYPES = {kind: dtype for dtype, kind in _TORCH_TYPES.items()}


class DeviceArray(NDArrayOperatorsMixin, OffHost):
    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self.shape, self.dtype = tensor, tuple(tensor.shape), _NUMPY_TYPES[tensor.dtype]
        self.ndim, self.size, self.nbytes = tensor.ndim, tensor.numel(), tensor.nbytes

    def to_host(self) -> Array:
        return as_array(self.tensor.clone() if device.INTERPRETED else self.tensor)  # never the same memory

    def factor(self) -> bool:
        factor, failed = torch.linalg.cholesky_ex(self.tensor)
        self.tensor.copy_(factor)
        return not as_array((failed != 0) | ~factor.diagonal().isfinite().all())  # cuSOLVER takes a NaN for a pivot

    def triangular_inverse(self) -> "DeviceArray":
        unit = torch.eye(self.shape[-1], dtype=self.tensor.dtype, device=self.tensor.device)
        return DeviceArray(torch.linalg.solve_triangular(self.tensor, unit, upper=False))

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("this array is on the device; on_host() copies it")

    def __reduce__(self) -> tuple[Any, ...]:
        return on_device, (self.to_host(),)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (), where: Any = None) -> Any:
        if method != "__call__" or ufunc not in _UFUNCS or not all(isinstance(each, DeviceArray) for each in out):
            return NotImplemented
        *types, _ = ufunc.resolve_dtypes((*map(_type_of, inputs), None))
        result = _UFUNCS[ufunc](*map(tensor_of, inputs, types))
        if not out:
            return _result(result)
        if not torch.can_cast(result.dtype, out[0].tensor.dtype):
            raise TypeError(f"cannot put the {result.dtype} of {ufunc.__name__} into an array of {out[0].dtype}")
        np.copyto(out[0], DeviceArray(result), where=where)
        return out[0]

    def __array_function__(self, function: Any, _: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        return _result(_FUNCTIONS[function](*arguments, **named)) if function in _FUNCTIONS else NotImplemented

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(_result, self.tensor.unbind())

    def __bool__(self) -> bool:
        return bool(as_array(self.tensor))

    def __getitem__(self, key: Any) -> Any:
        return _result(self.tensor[_index(key)])

    def __setitem__(self, key: Any, values: Any) -> None:
        self.tensor[_index(key)] = tensor_of(values, self.dtype)

    @property
    def T(self) -> "DeviceArray":
        return DeviceArray(self.tensor.permute(tuple(reversed(range(self.ndim)))))

    def astype(self, dtype: Any) -> "DeviceArray":
        return DeviceArray(self.tensor.to(_TORCH_TYPES[np.dtype(dtype)], copy=True))

    def copy(self) -> "DeviceArray":
        return DeviceArray(self.tensor.clone(memory_format=torch.contiguous_format))

    def reshape(self, *shape: Any) -> "DeviceArray":
        return DeviceArray(self.tensor.reshape(*shape))

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> "DeviceArray":
        return DeviceArray(self.tensor.diagonal(offset, axis1, axis2))

    def take(self, indices: Any, axis: int) -> "DeviceArray":
        return self[(slice(None),) * axis + (indices,)]

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        return np.clip(self, min, max, out=out)

    def sum(self, axis: int | None = None, **named: Any) -> Any:
        return np.sum(self, axis, **named)

    def max(self, axis: int | None = None, **named: Any) -> Any:
        return np.max(self, axis, **named)

    def min(self, axis: int | None = None, **named: Any) -> Any:
        return np.min(self, axis, **named)

    def any(self, axis: int | None = None) -> Any:
        return np.any(self, axis)

    def all(self, axis: int | None = None) -> Any:
        return np.all(self, axis)


def tensor_of(values: Any, dtype: Any = None) -> torch.Tensor:
    """A buffer's own tensor, or a copy of host values. Scalars travel as a kernel's argument, with no wait."""
    if isinstance(values, DeviceArray):
        return values.tensor if dtype is None else values.tensor.to(_TORCH_TYPES[np.dtype(dtype)])
    values = np.asarray(values, dtype)
    if values.dtype not in _TORCH_TYPES:  # torch has few operations on the wider unsigned types
        values = values.astype(np.int64, casting="same_kind")
    if values.ndim:
        return device.upload(values)
    return torch.full((), values.item(), dtype=_TORCH_TYPES[values.dtype], device=device.current())


def on_device(values: Any) -> DeviceArray:
    return values if isinstance(values, DeviceArray) else DeviceArray(tensor_of(values))


def in_place(tensor: torch.Tensor) -> DeviceArray | None:
    """A user's tensor, if it is on this device and NumPy has its type."""
    usable = tensor.device == device.current() and tensor.layout == torch.strided and tensor.dtype in _NUMPY_TYPES
    return DeviceArray(tensor.detach()) if usable and tensor.dtype != torch.bfloat16 else None


def segment_sums(keys: torch.Tensor, values: torch.Tensor, least: int = 0) -> torch.Tensor:
    """The sum of the rows of `values` for each key. Sorted, since atomics would add them in any order."""
    lengths = torch.bincount(keys, minlength=least)
    if not len(keys):
        return values.new_zeros(least, *values.shape[1:])
    return torch.segment_reduce(values[keys.argsort(stable=True)], "sum", lengths=lengths, unsafe=True, initial=0)


def _result(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_result, value))
    if not isinstance(value, torch.Tensor):
        return value
    return DeviceArray(value) if value.ndim else as_array(value)[()]


def _type_of(value: Any) -> DType | type:
    """Python's numbers take the type of the other operand."""
    if type(value) in (int, float):
        return type(value)
    return value.dtype if isinstance(value, DeviceArray) else np.asarray(value).dtype


def _alike(values: Any) -> list[torch.Tensor]:
    dtype = np.result_type(*(each if type(each) in (int, float) else _type_of(each) for each in values))
    return [tensor_of(each, dtype) for each in values]


def _index(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_index, key))
    if not isinstance(key, DeviceArray | np.ndarray | list):
        return key
    return tensor_of(key, bool if _type_of(key) == np.bool_ else np.int64)  # torch takes uint8 for a mask


def _reduction(reduce: Callable[..., torch.Tensor], neutral: float) -> Callable[..., torch.Tensor]:
    def reduced(
        values: Any, axis: int | None = None, keepdims: bool = False, initial: Any = None, where: Any = None
    ) -> torch.Tensor:
        tensor = values.tensor
        if where is not None:
            tensor = torch.where(tensor_of(where), tensor, tensor_of(neutral, values.dtype))
        if initial is None:
            return reduce(tensor, tuple(range(tensor.ndim)) if axis is None else axis, keepdims)
        if axis is not None or keepdims:
            raise TypeError("on the device, only a reduction of the whole array takes initial=")
        first = tensor_of(initial, values.dtype)
        return reduce(torch.stack([first, reduce(tensor)])) if values.size else first

    return reduced


def _on_tensors(function: Callable[..., Any], operands: int = 1) -> Callable[..., Any]:
    """For a function of torch's that takes NumPy's arguments, of which so many at the start are arrays."""
    return wraps(function)(lambda *given, **named: function(*_alike(given[:operands]), *given[operands:], **named))


def _joining(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda arrays, *more, **named: function(_alike(arrays), *more, **named)


def _full(value: float, shape: Any, dtype: Any = None, **_order_and_device: Any) -> torch.Tensor:
    shape = shape if isinstance(shape, tuple) else (shape,)
    return torch.full(shape, value, dtype=_TORCH_TYPES[np.dtype(dtype)], device=device.current())


def _full_like(value: float, values: DeviceArray, dtype: Any = None) -> torch.Tensor:
    return _full(value, values.shape, dtype or values.dtype)


def _arange(count: int, dtype: Any = np.int64) -> torch.Tensor:
    return torch.arange(count, dtype=_TORCH_TYPES[np.dtype(dtype)], device=device.current())


def _copyto(out: DeviceArray, values: Any, where: Any = None) -> None:
    values = tensor_of(values, out.dtype)
    out.tensor.copy_(values if where is None else torch.where(tensor_of(where), values, out.tensor))


def _clip(values: Any, low: Any, high: Any, out: Any = None) -> Any:
    values = values if low is None else np.maximum(values, low, out=out)
    return values if high is None else np.minimum(values, high, out=out)


def _bincount(keys: Any, weights: Any = None, minlength: int = 0) -> torch.Tensor:
    if weights is None:
        return torch.bincount(tensor_of(keys), minlength=minlength)
    return segment_sums(tensor_of(keys), tensor_of(weights, np.float64), minlength)


def _array_equal(first: Any, second: Any) -> bool:
    return first is second or (np.shape(first) == np.shape(second) and bool(np.all(first == second)))


_UFUNCS: dict[Any, Callable[..., torch.Tensor]] = {
    **{
        getattr(np, name): getattr(torch, name)
        for name in (
            *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "matmul", "negative", "absolute"),
            *("sign", "square", "sqrt", "exp", "expm1", "log", "log1p", "maximum", "minimum", "isfinite", "isnan"),
            *("less", "less_equal", "greater", "greater_equal", "not_equal"),
            *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "bitwise_right_shift"),
        )
    },
    **{
        getattr(special, name): getattr(torch.special, name)
        for name in ("entr", "erfc", "erfcx", "expit", "gammaln", "log_ndtr", "ndtr", "psi", "xlogy")
    },
    np.power: torch.pow,
    np.equal: torch.eq,
}

_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.sum: _reduction(torch.sum, 0),
    np.max: _reduction(torch.amax, -np.inf),
    np.min: _reduction(torch.amin, np.inf),
    np.any: _reduction(lambda tensor, *how: tensor.bool().any(*how), 0),
    np.all: _reduction(lambda tensor, *how: tensor.bool().all(*how), 1),
    np.zeros: partial(_full, 0),
    np.ones: partial(_full, 1),
    np.zeros_like: partial(_full_like, 0),
    np.ones_like: partial(_full_like, 1),
    np.arange: _arange,
    np.asarray: tensor_of,
    np.shape: lambda values: values.shape,
    np.ascontiguousarray: lambda values: values.tensor.contiguous(),
    np.copyto: _copyto,
    np.clip: _clip,
    np.bincount: _bincount,
    np.array_equal: _array_equal,
    np.where: lambda condition, *choices: torch.where(tensor_of(condition, bool), *_alike(choices)),
    np.flatnonzero: lambda values: values.tensor.flatten().nonzero()[:, 0],
    np.cumsum: lambda values: values.tensor.flatten().cumsum(0),
    np.vdot: _on_tensors(lambda a, b: torch.dot(a.flatten(), b.flatten()), 2),
    np.einsum: lambda subscripts, *operands: torch.einsum(subscripts, *_alike(operands)),
    np.fill_diagonal: lambda square, values: square.tensor.diagonal().copy_(tensor_of(values, square.dtype)),
    np.count_nonzero: _on_tensors(torch.count_nonzero),
    np.unique: _on_tensors(torch.unique),
    np.searchsorted: _on_tensors(lambda edges, values: torch.searchsorted(edges, values.contiguous()), 2),
    np.diff: _on_tensors(torch.diff),
    np.tril: _on_tensors(torch.tril),
    np.isin: _on_tensors(torch.isin, 2),
    np.linalg.eigh: _on_tensors(torch.linalg.eigh),
    np.linalg.qr: _on_tensors(lambda rows, mode: torch.linalg.qr(rows, mode)[1] if mode == "r" else NotImplemented),
    np.stack: _joining(torch.stack),
    np.hstack: _joining(torch.hstack),
    np.vstack: _joining(torch.vstack),
    np.column_stack: _joining(torch.column_stack),
}
