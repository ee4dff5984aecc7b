"""An ONNX graph under construction, whose values take Python's operators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from gramstep import __version__
from gramstep.core.arrays import Array

_ML = "ai.onnx.ml"
_OPSETS = {"": 20, _ML: 4}  # the first with StringSplit, and with tables of levels as tensors
_IR_VERSION = 9  # theirs; the library's own is too new for most runtimes


def _binary(operator: str, swapped: bool = False) -> Any:
    return lambda self, other: self.graph(operator, *((other, self) if swapped else (self, other)))


@dataclass(frozen=True)
class Value:
    graph: "Graph"
    name: str

    __array_ufunc__ = None  # so that NumPy's operators defer to these
    __add__, __sub__, __mul__, __truediv__, __matmul__ = map(_binary, ("Add", "Sub", "Mul", "Div", "MatMul"))
    __radd__, __rsub__, __rmul__, __rtruediv__ = (_binary(each, True) for each in ("Add", "Sub", "Mul", "Div"))
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"))
    __and__, __or__ = map(_binary, ("And", "Or"))

    def __neg__(self) -> "Value":
        return self.graph("Neg", self)

    def __invert__(self) -> "Value":
        return self.graph("Not", self)


class Graph:
    """`columns` are the names that inputs may have, and that nothing else may take."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._taken, self._count = set(columns), 0
        self._nodes, self._constants, self._inputs, self._outputs = (list[Any]() for _ in range(4))
        self._known: dict[Any, Value] = {}

    def free_name(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _new(self, kind: str) -> Value:
        self._count += 1
        return Value(self, self.free_name(f"{kind}_{self._count}"))

    def constant(self, value: Any) -> Value:
        """Python's floats are float64, and its integers int64."""
        array = np.asarray(value)
        array = array.astype(object) if array.dtype.kind == "U" else array
        key = repr(value) if isinstance(value, float | int | list) else object()
        if key not in self._known:
            self._known[key] = self._new("constant")
            self._constants.append(numpy_helper.from_array(array, self._known[key].name))
        return self._known[key]

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> Value:
        """A node's first output. One that the graph has already is not made again."""
        names = [(each if isinstance(each, Value) else self.constant(each)).name for each in operands]
        if (key := (operator, *names, *attributes.items())) not in self._known:
            self._known[key] = self._new(operator)
            outputs = [self._known[key].name, *([self._new("counts").name] if operator == "StringSplit" else [])]
            self._nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return self._known[key]

    def input(self, name: str, dtype: type, *shape: int | str) -> Value:
        self._inputs.append(_described(name, dtype, shape))
        return Value(self, name)

    def output(self, name: str, value: Value, dtype: Any, *shape: int) -> None:
        self._nodes.append(helper.make_node("Identity", [value.name], [name := self.free_name(name)]))
        self._outputs.append(_described(name, dtype, shape))

    def serialized(self, name: str) -> bytes:
        graph = helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid(*each) for each in _OPSETS.items()]
        about = {"producer_name": "gramstep", "producer_version": __version__, "ir_version": _IR_VERSION}
        return helper.make_model(graph, opset_imports=opsets, **about).SerializeToString()

    def real(self, condition: Value) -> Value:
        return self("Cast", condition, to=TensorProto.DOUBLE)

    def integer(self, condition: Value) -> Value:
        return self("Cast", condition, to=TensorProto.INT64)

    def vector(self, column: Value) -> Value:
        return self("Squeeze", column, [1])

    def column(self, vector: Value) -> Value:
        return self("Unsqueeze", vector, [1])

    def rows_of(self, table: Array, positions: Value) -> Value:
        """table[positions], with a row for each entry of the column `positions`."""
        return self("Gather", table, self.vector(positions))

    def look_up(self, keys: Value, table: dict[Any, int], default: int) -> Value:
        """Of text or integers."""
        is_text, found = isinstance(next(iter(table)), str), self._new("LabelEncoder")
        tensors = {
            "keys_tensor": np.array(list(table), object if is_text else np.int64),
            "values_tensor": np.array(list(table.values()), np.int64),
            "default_tensor": np.array([default], np.int64),
        }
        attributes: dict[str, Any] = {name: numpy_helper.from_array(tensor) for name, tensor in tensors.items()}
        if is_text and len(table) == 1:  # onnxruntime 1.26 cannot load a tensor of one string
            del attributes["keys_tensor"]
            attributes["keys_strings"] = list(table)
        self._nodes.append(helper.make_node("LabelEncoder", [keys.name], [found.name], domain=_ML, **attributes))
        return found

    def count_at_most(self, ascending: Array, x: Value) -> Value:
        """How many of the numbers are <= x, by bisection. Of NaN, none."""
        steps = max(len(ascending).bit_length(), 1)
        padded = self.constant(np.pad(ascending, (1, (1 << steps) - 1 - len(ascending)), constant_values=np.nan))
        count = self.constant([[0]])
        for step in reversed(range(steps)):
            trial = count + (1 << step)
            count = self("Where", self("Gather", padded, trial) <= x, trial, count)
        return count

    def failing_where(self, condition: Value, reason: str, positions: Value, count: int) -> Value:
        """Positions among `count`. ONNX has no assertion, but a position out of range is an error."""
        checked, trial = self._new("checked"), self("Where", condition, count, positions)
        names = [self.constant(np.arange(count)).name, trial.name]
        self._nodes.append(helper.make_node("Gather", names, [checked.name], name=reason))
        return checked


def _described(name: str, dtype: Any, shape: Sequence[int | str]) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["rows", *shape])
