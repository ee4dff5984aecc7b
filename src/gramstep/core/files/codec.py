"""Python values as JSON and back, without pickle. What JSON lacks becomes an object whose one key names its type."""

import math
from collections.abc import Collection
from dataclasses import fields
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gramstep.core.arrays import Array
from gramstep.core.buffers import OffHost
from gramstep.core.errors import InputError
from gramstep.core.result import Plan

MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What decoding a document of the wrong form may raise."""


class Record:
    """A dataclass under the names that files know it by, so that renaming it or a field changes no file.

    `stored` lists the fields as files name them; `name:field` is one that the class names otherwise.
    """

    def __init__(self, name: str, kind: type, stored: str) -> None:
        self.name, self.kind = name, kind
        self.fields = {word.split(":")[0]: word.split(":")[-1] for word in stored.split()}
        if set(self.fields.values()) != {field.name for field in fields(kind)}:
            raise TypeError(f"the fields of {kind.__name__} are not those of the stored record {name}")


PLAN = Record(
    "Plan", Plan, "solver reason backend precision ranks threads grid batch_size learning_rate s tau gram_memory"
)
"""Both model files and checkpoints hold one."""


class Codec:
    """`records` are the dataclasses allowed. Given `tensors`, arrays are kept there and not written out as lists."""

    def __init__(self, records: Collection[Record], tensors: dict[str, Array] | None = None) -> None:
        self._by_name = {record.name: record for record in records}
        self._by_kind = {record.kind: record for record in records}
        self._tensors = tensors

    def encode(self, value: Any) -> Any:
        match value:
            case np.generic():
                return self.encode(value.item())
            case float() if not math.isfinite(value):
                return {"float": repr(value)}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [self.encode(item) for item in value]
            case tuple():
                return {"tuple": self.encode(list(value))}
            case dict():
                return {"dict": [self.encode([key, item]) for key, item in value.items()]}
            case np.ndarray() if self._tensors is not None and value.dtype.kind not in "OUS":
                self._tensors[name := f"tensor{len(self._tensors)}"] = value
                return {"tensor": name}
            case np.ndarray():
                return {"array": ["U" if value.dtype.kind == "U" else value.dtype.name, self.encode(value.tolist())]}
            case OffHost():
                return self.encode(value.to_host())
            case csr_array():
                return {"csr": self.encode([value.data, value.indices, value.indptr, value.shape])}
            case np.random.RandomState() | np.random.Generator():
                return None  # its state has moved on since the fit
            case _ if record := self._by_kind.get(type(value)):
                return {record.name: {key: self.encode(getattr(value, name)) for key, name in record.fields.items()}}
        raise InputError(f"cannot save a model that holds {value!r}; labels and parameters must be numbers or text")

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        match kind:
            case "float":
                return float(content)
            case "tuple":
                return tuple(self.decode(content))
            case "dict":
                return dict(self.decode(content))
            case "tensor" if self._tensors is not None:
                return np.require(self._tensors[content], requirements=["WRITEABLE", "ALIGNED"])
            case "csr":
                *parts, shape = self.decode(content)
                (matrix := csr_array(tuple(parts), shape)).check_format()
                return matrix
            case "array":
                dtype = np.dtype(content[0])
                if not 0 <= dtype.itemsize <= 16:  # no number is wider, and a wider type could exhaust memory
                    raise ValueError(f"an array of {dtype}")
                return np.array(self.decode(content[1]), dtype)
        record = self._by_name[kind]
        return record.kind(**{record.fields[key]: self.decode(item) for key, item in content.items()})
