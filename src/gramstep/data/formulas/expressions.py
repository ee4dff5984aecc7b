"""Arithmetic on columns as a tree of tuples, such as ("log", ("column", "age")), and what each operation computes.

A condition is 1 or 0. NaN stands for a missing number, and passes through every operation.
"""

import keyword
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gramstep.core.arrays import Array

Tree = tuple[Any, ...]

CELL_TESTS = ("isna", "is one of")
"""("isna", name) and ("is one of", name, *levels) look at a column's cells, which need not be numbers."""


def _comparison(compare: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda left, right: np.where(np.isnan(left + right), np.nan, compare(left, right))


def _negation(value: Array) -> Array:
    return 1 - np.abs(np.sign(value))


def _conjunction(left: Array, right: Array) -> Array:
    """False if either is, though the other be missing."""
    return np.where((left == 0) | (right == 0), 0.0, np.abs(np.sign(left) * np.sign(right)))


_ARITHMETIC: dict[str, Callable[..., Array]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "%": np.mod,
    "//": np.floor_divide,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "clip": np.clip,
}
_CONDITIONS: dict[str, Callable[..., Array]] = {
    "<": _comparison(np.less),
    "<=": _comparison(np.less_equal),
    ">": _comparison(np.greater),
    ">=": _comparison(np.greater_equal),
    "==": _comparison(np.equal),
    "!=": _comparison(np.not_equal),
    "not": _negation,
    "and": _conjunction,
    "or": lambda left, right: _negation(_conjunction(_negation(left), _negation(right))),
}
OPERATIONS = _ARITHMETIC | _CONDITIONS
_FUNCTIONS = tuple(filter(str.isidentifier, _ARITHMETIC))


def is_condition(tree: Tree) -> bool:
    return tree[0] in _CONDITIONS or tree[0] in CELL_TESTS


def columns_of(*trees: Tree, read_by: tuple[str, ...] = ("column", *CELL_TESTS)) -> tuple[str, ...]:
    """In the order of their first use."""
    return tuple(dict.fromkeys(leaf[1] for tree in trees for leaf in _leaves(tree) if leaf[0] in read_by))


def text_of(tree: Tree) -> str:
    """As a formula would have it, in Python's spelling and with every digit."""

    def operand(each: Tree) -> str:
        text = text_of(each)
        is_whole = each[0] in ("column", "number", "isna", *_FUNCTIONS) and not text.startswith("-")
        return text if is_whole else f"({text})"

    match tree:
        case "number", number:
            return repr(number).removesuffix(".0")
        case "column", name:
            return name if name.isidentifier() and not keyword.iskeyword(name) and name != "inf" else f"`{name}`"
        case "isna", name:
            return f"isna({text_of(('column', name))})"
        case "is one of", name, *levels:
            return f"{text_of(('column', name))} in {levels!r}"
        case "not", condition:
            return f"not {operand(condition)}"
    if tree[0] in _FUNCTIONS:
        return f"{tree[0]}({', '.join(map(text_of, tree[1:]))})"
    return f" {tree[0]} ".join(map(operand, tree[1:]))


def _leaves(tree: Tree) -> Iterator[Tree]:
    if tree[0] in OPERATIONS:
        for operand in tree[1:]:
            yield from _leaves(operand)
    elif tree[0] in ("column", "number", *CELL_TESTS):
        yield tree
    else:
        raise ValueError(f"a formula has the unknown operation {tree[0]!r}")
