"""One variable of a formula, such as `bs(log(age), df=5)`, as data. Python's parser reads it, and nothing runs it."""

import ast
import math
import re
import unicodedata
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from gramstep.core.errors import InputError, suggestion
from gramstep.data.formulas.expressions import Tree

QUOTING = "put a name that has spaces or signs in `backquotes`"
_ELEMENTWISE = {"log": (), "log1p": (), "sqrt": (), "I": (), "clip": ("lower", "upper"), "isna": ()}
_WHOLE = {
    "C": ("base",),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "include_intercept", "lower_bound", "upper_bound"),
    "cr": ("df", "knots", "lower_bound", "upper_bound", "constraints"),
    "cut": ("breaks", "right", "include_lowest"),
    "steps": ("knots",),
    "offset": (),
}
"""These make a whole factor. Each function has its parameters after the first."""
_SYNONYMS = {"intercept": "include_intercept", "include.lowest": "include_lowest", "bins": "breaks", "df": "knots"}
"""R's and pandas' names, and for steps the count that the splines call df."""

_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.Mod: "%",
    ast.FloorDiv: "//",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.And: "and",
    ast.Or: "or",
}
_IN_PYTHON = {"^": "**", "%%": "%", "%/%": "//", "%in%": "in", "&": "and", "|": "or", "!": "not"}
_IN_PYTHON |= {"TRUE": "True", "FALSE": "False", "NULL": "None"}
_KEPT = ("and", "or", "not", "in", "True", "False", "None")
_INFINITY = ("inf", "Inf", "np.inf")
_WORD = re.compile(
    r"""(?P<literal>'[^']*'|"[^"]*"|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"""
    r"|`(?P<quoted>[^`]+)`|(?P<name>[^\W\d][\w.]*)|%in%|%/?%|[\^&|]|!(?!=)"
)


@dataclass(frozen=True)
class Variable:
    """`function` is one of those that make a whole factor, or "". It is applied to `tree`, whose text is `stem`.

    Two that differ only in how they are written are equal.
    """

    function: str
    tree: Tree
    arguments: tuple[tuple[str, Any], ...] = ()
    text: str = field(default="", compare=False)
    stem: str = field(default="", compare=False)

    @property
    def reads_levels(self) -> bool:
        """Whether it is a column's own cells as a category, with nothing to compute."""
        return self.function == "C" and self.tree[0] == "column"

    @classmethod
    def of_column(cls, name: str) -> "Variable":
        return cls("", ("column", name), (), name, name)


def parse_variable(text: str) -> Variable:
    text = re.sub(r"\s*\n\s*", " ", text.strip())
    try:
        return _Call(text).variable()
    except (SyntaxError, RecursionError, MemoryError, OverflowError):
        raise InputError(f"formula: cannot read {text!r}; check its commas and brackets, and {QUOTING}") from None


class _Call:
    """Each name is swapped for a plain one before Python's parser sees it, so that `class` and `a.b` may be columns."""

    def __init__(self, text: str) -> None:
        self._text, self._names = text, list[str]()
        self._root = ast.parse(_WORD.sub(self._in_python, text).strip(), mode="eval").body

    def _in_python(self, word: re.Match[str]) -> str:
        if word["literal"] or word[0] in _KEPT:
            return word[0].replace("\\", "\\\\")
        if word[0] in _IN_PYTHON:
            return f" {_IN_PYTHON[word[0]]} "
        self._names.append(word["quoted"] or word["name"])
        return f" _{len(self._names) - 1} "

    def _name(self, placeholder: str) -> str:
        if not re.fullmatch(r"_\d+", placeholder):
            raise SyntaxError
        return self._names[int(placeholder[1:])]

    def _written(self, node: ast.expr) -> str:
        return re.sub(r"""'[^']*'|"[^"]*"|\b(_\d+)""", lambda m: self._name(m[1]) if m[1] else m[0], ast.unparse(node))

    def _error(self, reason: str) -> InputError:
        return InputError(f"formula: in {self._text}, {reason}")

    def _function(self, node: ast.expr) -> str:
        return self._name(node.func.id) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else ""

    def variable(self, node: ast.expr | None = None) -> Variable:
        node, text = node or self._root, self._text.replace("`", "")
        if (function := self._function(node)) not in _WHOLE:
            return Variable("", self._tree(node), (), text, text)
        inner, given = self._bound(node, _WHOLE[function])
        if function == "C" and isinstance(given.get("base"), ast.Call):
            raise self._error("name the reference level as in C(zone, base='B'); there are no other contrasts")
        arguments = tuple(sorted((key, self._constant(value)) for key, value in given.items()))
        if function == "C" and self._function(inner) == "cut":
            bands = self.variable(inner)
            return replace(bands, arguments=bands.arguments + arguments, text=self._written(inner))
        return Variable(function, self._tree(inner), arguments, text, self._written(inner))

    def _bound(self, call: Any, parameters: tuple[str, ...]) -> tuple[ast.expr, dict[str, ast.expr]]:
        """The first argument, and the others by name."""
        given = dict(zip(parameters, call.args[1:], strict=False))
        keys = [self._name(keyword.arg or "") for keyword in call.keywords]
        keys = [key if key in parameters else _SYNONYMS.get(key, key) for key in keys]
        given |= {key: keyword.value for key, keyword in zip(keys, call.keywords, strict=True)}
        if not call.args or len(given) != len(call.args) + len(keys) - 1 or given.keys() - parameters:
            usage = ", ".join(["x", *(f"{name}=" for name in parameters)])
            raise self._error(f"the arguments do not fit {self._function(call)}({usage})")
        return call.args[0], given

    def _constant(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=str() as text):
                return unicodedata.normalize("NFC", text)
            case ast.Constant(value=int() | float() | None as value):
                return value
            case ast.Name(id=name) if self._name(name) in _INFINITY:
                return math.inf
            case ast.UnaryOp(op=ast.USub()) if isinstance(value := self._constant(node.operand), int | float):
                return -value
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return tuple(map(self._constant, items))
            case ast.Call(args=items, keywords=[]) if self._function(node) == "c":
                return tuple(map(self._constant, items))
        raise self._error(
            f"{self._written(node)} must be written out as a number, a 'text' or a [list]; "
            "a formula cannot see Python's variables"
        )

    def _tree(self, node: ast.expr) -> Tree:
        match node:
            case ast.Name(id=name):
                return "column", self._name(name)
            case ast.Constant(value=int() | float() as number):
                return "number", float(number)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
                return "-" if isinstance(node.op, ast.USub) else "+", ("number", 0.0), self._tree(node.operand)
            case ast.UnaryOp(op=ast.Not()):
                return "not", self._tree(node.operand)
            case ast.BinOp(op=ast.Mod() | ast.FloorDiv(), left=ast.BinOp(op=ast.Mult() | ast.Div()) as product) if (
                product.col_offset == node.col_offset and re.search("%/?%", self._text)  # with no bracket before it
            ):
                raise self._error("R takes %% and %/% before * and /, and Python does not; add brackets")
            case ast.BinOp() if type(node.op) in _OPERATORS:
                return _OPERATORS[type(node.op)], self._tree(node.left), self._tree(node.right)
            case ast.BoolOp():
                return _joined(_OPERATORS[type(node.op)], list(map(self._tree, node.values)))
            case ast.Compare():
                return _joined(
                    "and", list(map(self._comparison, [node.left, *node.comparators], node.ops, node.comparators))
                )
            case ast.Call(func=ast.Name()):
                return self._applied(node)
        raise self._error(f"{self._written(node)} is not arithmetic on columns")

    def _comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Tree:
        is_text = isinstance(right, ast.Constant) and isinstance(right.value, str)
        if isinstance(operator, ast.In | ast.NotIn) or (is_text and isinstance(operator, ast.Eq | ast.NotEq)):
            tree, wanted = self._tree(left), self._constant(right)
            wanted = wanted if isinstance(wanted, tuple) else (wanted,)
            if wanted and all(isinstance(each, int | float) for each in wanted):
                test = _joined("or", [("==", tree, ("number", float(each))) for each in wanted])
            elif tree[0] == "column" and all(isinstance(each, str) for each in wanted):
                test = ("is one of", tree[1], *wanted)
            else:
                raise self._error("compare numbers with numbers, or a column with text")
            return test if isinstance(operator, ast.In | ast.Eq) else ("not", test)
        if type(operator) not in _OPERATORS:
            raise SyntaxError
        return _OPERATORS[type(operator)], self._tree(left), self._tree(right)

    def _applied(self, call: ast.Call) -> Tree:
        if (function := self._function(call)) in _WHOLE:
            raise self._error(f"{function}() makes a term of its own, and cannot stand inside another function")
        if function not in _ELEMENTWISE:
            known = [*_ELEMENTWISE, *_WHOLE]
            advice = f"; {QUOTING}" if function == "Q" else ""  # patsy quotes a name so
            raise InputError(
                f"formula: there is no function {function!r}.{suggestion(function, known)} "
                f"The known ones are {', '.join(sorted(known, key=str.lower))}{advice}"
            )
        inner, given = self._bound(call, _ELEMENTWISE[function])
        tree = self._tree(inner)
        if function == "isna":
            if tree[0] != "column":
                raise self._error("isna() takes a column's name")
            return "isna", tree[1]
        if function == "clip":
            low, high = (self._constant(given[end]) if end in given else None for end in _ELEMENTWISE["clip"])
            low, high = -math.inf if low is None else low, math.inf if high is None else high
            if not (isinstance(low, int | float) and isinstance(high, int | float) and low <= high):
                raise self._error("the bounds must be numbers or None, the lower one first")
            return "clip", tree, ("number", float(low)), ("number", float(high))
        return tree if function == "I" else (function, tree)


def _joined(operation: str, trees: list[Tree]) -> Tree:
    return reduce(lambda left, right: (operation, left, right), trees)
