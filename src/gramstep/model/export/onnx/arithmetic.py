"""NumPy's and SciPy's functions from ONNX's operators, for those that it lacks or has only in float32."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from gramstep.model.export.onnx.graph import Graph, Value

_NORMAL_DEGREE, _NORMAL_SCALE = 24, 4.0  # the fit is then good to rounding
_NORMAL_REACH = 40.0  # a normal tail beyond it is below the least float64
_COMPARISONS = {"<": "Less", "<=": "LessOrEqual", ">": "Greater", ">=": "GreaterOrEqual", "==": "Equal"}
_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "**": "Pow", "log": "Log", "sqrt": "Sqrt"}


def operation(graph: Graph, name: str, *operands: Value) -> Value:
    """One of `expressions.OPERATIONS`."""
    if name in _OPERATORS:
        return graph(_OPERATORS[name], *operands)
    if name in _COMPARISONS:
        holds = graph.real(graph(_COMPARISONS[name], *operands))
        return graph("Where", graph("IsNaN", operands[0] + operands[1]), np.nan, holds)
    return _COMPOSED[name](graph, *operands)


def _negation(graph: Graph, x: Value) -> Value:
    return operation(graph, "==", x, graph.constant(0.0))


def _conjunction(graph: Graph, left: Value, right: Value) -> Value:
    is_false = graph("Equal", left, 0.0) | graph("Equal", right, 0.0)
    return graph("Where", is_false, 0.0, graph("Where", graph("IsNaN", left + right), np.nan, 1.0))


def _remainder(graph: Graph, left: Value, right: Value) -> Value:
    """With the divisor's sign."""
    rest = graph("Mod", left, right, fmod=1)
    return graph("Where", graph("Sign", rest) * right < 0.0, rest + right, rest)


def _log1p(graph: Graph, x: Value) -> Value:
    """The rounding of 1 + x cancels in the quotient."""
    rounded = x + 1.0
    return graph("Where", graph("Equal", rounded, 1.0), x, graph("Log", rounded) * (x / (rounded - 1.0)))


def clip(graph: Graph, x: Value, low: Any, high: Any) -> Value:
    """ONNX's own leaves open what becomes of NaN."""
    return graph("Where", x < low, low, graph("Where", x > high, high, x))


_COMPOSED: dict[str, Callable[..., Value]] = {
    "%": _remainder,
    "//": lambda graph, left, right: graph("Floor", (left - _remainder(graph, left, right)) / right + 0.5),
    "log1p": _log1p,
    "clip": clip,
    "!=": lambda graph, left, right: 1.0 - operation(graph, "==", left, right),
    "not": _negation,
    "and": _conjunction,
    "or": lambda graph, left, right: 1.0 - _conjunction(graph, _negation(graph, left), _negation(graph, right)),
}


def polynomial(x: Value, coefficients: Sequence[Any]) -> Value:
    """By Horner's rule, from the coefficients of at least two powers, the 0th first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = x * total + coefficient
    return total


def expit(graph: Graph, x: Value) -> Value:
    """onnxruntime's Sigmoid is a difference from 1, which loses the small probabilities."""
    return 1.0 / (graph("Exp", -x) + 1.0)


def one_less_exp(graph: Graph, x: Value) -> Value:
    """1 - exp(-x), accurate near 0."""
    half = graph("Tanh", x * 0.5)
    return half * 2.0 / (half + 1.0)


def normal_cdf(graph: Graph, x: Value) -> Value:
    """onnxruntime has Erf only in float32. A tail over its density is smooth in (|x| - k) / (|x| + k)."""

    def scaled_tail(u: Any) -> Any:
        distance = _NORMAL_SCALE * (1 + u) / (1 - u)
        return special.erfcx(distance / np.sqrt(2)) * (distance + _NORMAL_SCALE) / 2

    series = np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(scaled_tail, _NORMAL_DEGREE))
    distance = clip(graph, graph("Abs", x), 0.0, _NORMAL_REACH)
    scaled = polynomial((distance - _NORMAL_SCALE) / (distance + _NORMAL_SCALE), series.tolist())
    tail = graph("Exp", distance * distance * -0.5) * scaled / (distance + _NORMAL_SCALE)
    return graph("Where", x > 0.0, 1.0 - tail, tail)
