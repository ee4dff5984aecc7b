"""Number formats, and which of them each quantity of a fit is held in."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from importlib import import_module
from typing import Any

import numpy as np

from gramstep.core.errors import check_choice

_TYPES = {"fp64": "float64", "fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_SIGNIFICANT_BITS = {"fp64": 53, "fp32": 24, "bf16": 8, "fp16": 11}


class _Formats(Mapping[str, np.dtype[Any]]):
    """Name to dtype. Importing ml_dtypes takes longer than a small fit, so it waits until bf16 is asked for."""

    def __getitem__(self, name: str) -> np.dtype[Any]:
        return np.dtype(import_module("ml_dtypes").bfloat16 if name == "bf16" else _TYPES[name])

    def __iter__(self) -> Iterator[str]:
        return iter(_TYPES)

    def __len__(self) -> int:
        return len(_TYPES)


FORMATS = _Formats()


@dataclass(frozen=True)
class Precision:
    """A number format for each of nine quantities, for an estimator's `precision`.

    Each is "fp64", "fp32", "bf16" or "fp16". The five presets that `precision` takes by name run on the tuned
    kernels. Any other combination runs SGD on the slow reference backend, which really rounds each quantity, so that
    a recipe can be studied.

    Parameters
    ----------
    data : str, default="fp32"
        X as stored. It is the only one that solvers other than SGD use.
    gram : str, default="fp32"
        The products of the rows of s batches with each other.
    margin : str, default="fp32"
        The products of rows with the weights, as stored, without the intercept.
    vector_wire : str, default="fp32"
        Margins, and changes of the model, as ranks sum them.
    gram_wire : str, default="fp32"
        Gram blocks as ranks sum them.
    correction : str, default="fp32"
        What the earlier steps of a block add to a later step's margins.
    residual : str, default="fp32"
        The slope of each row's loss, times the row's weight.
    gradient : str, default="fp32"
        The sum of the rows, each times its residual.
    weights : str, default="fp32"
        The coefficients, after each update.

    See Also
    --------
    SGD : The solver whose arithmetic this sets.

    Examples
    --------
    >>> import gramstep as gs
    >>> model = gs.LogisticRegression(solver=gs.SGD(), precision=gs.Precision(gradient="bf16"))
    >>> model.fit([[0], [1], [2], [3]], [0, 0, 1, 1]).result_.plan.backend
    'reference'
    """

    data: str = "fp32"
    gram: str = "fp32"
    margin: str = "fp32"
    vector_wire: str = "fp32"
    gram_wire: str = "fp32"
    correction: str = "fp32"
    residual: str = "fp32"
    gradient: str = "fp32"
    weights: str = "fp32"

    def __post_init__(self) -> None:
        for slot in SLOTS:
            check_choice(f"Precision.{slot}", getattr(self, slot), _TYPES)


SLOTS = tuple(field.name for field in fields(Precision))
_BF16 = Precision(data="bf16", margin="bf16")
PRESETS = {
    "fp64": Precision(**dict.fromkeys(SLOTS, "fp64")),
    "fp32": Precision(),
    "bf16": _BF16,
    "bf16-wire": replace(_BF16, vector_wire="bf16", gram_wire="bf16"),
    "fp16": Precision(data="fp16", margin="fp16"),
}


def unit_roundoff(name: str) -> float:
    return 2.0 ** -_SIGNIFICANT_BITS[name]


def format_of(dtype: np.dtype[Any]) -> str:
    """Empty if it is none of the four."""
    return next((name for name, known in _TYPES.items() if dtype.isnative and dtype.name == known), "")
