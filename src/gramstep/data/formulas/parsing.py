"""A formula's text as terms. formulaic's parser expands R's operators, and its evaluator is never used."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from gramstep.core.errors import InputError, worded
from gramstep.data.formulas.calls import QUOTING, Variable, parse_variable
from gramstep.data.formulas.expressions import Tree, columns_of

Term = tuple[Variable, ...]

_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`""")
_REMEMBERED = 32  # formulas, since a fit asks several times, and a search repeats a few


@dataclass(frozen=True)
class Parsed:
    """The terms are in R's order: main effects, then interactions of two, and so on.

    has_dot: whether the formula says ".", for all other columns.
    """

    response: Tree | None
    terms: tuple[Term, ...]
    offsets: tuple[Tree, ...]
    intercept: bool
    has_dot: bool
    named: tuple[str, ...]
    """The columns that the right side names, if only to take them away."""
    categorical: tuple[str, ...]
    """Those that it reads as text."""
    raised: tuple[str, ...]
    """The variables that stand alone before a ^, which crosses terms and so leaves them as they are."""

    @property
    def variables(self) -> list[Variable]:
        return list(dict.fromkeys(variable for term in self.terms for variable in term))


def parse(text: str, header: Sequence[str] = ()) -> Parsed:
    """`header` has the columns that "." may stand for."""
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"{worded('formula=', '--formula ')}{text!r} must be text, such as 'y ~ x + C(zone)'")
    return _parse(text, tuple(header))


@functools.lru_cache(_REMEMBERED)
def _parse(text: str, header: tuple[str, ...]) -> Parsed:
    from formulaic.errors import FormulaParsingError

    try:
        words = list(_words(text))
        tilde = next((at for at, word in enumerate(words) if isinstance(word, str) and word.startswith("~")), 0)
        left, right = ([word for word in side if isinstance(word, Variable)] for side in (words[:tilde], words[tilde:]))
        taken = columns_of(*(each.tree for each in left))
        responses, terms = _expanded(words, [Variable.of_column(name) for name in header if name not in taken])
    except InputError:
        raise
    except FormulaParsingError as error:
        cause = str(error).splitlines()[0].removesuffix(".")
        advice = f"; {QUOTING}" * cause.startswith(("Missing operator", "Unknown operator"))
        raise InputError(f"formula: cannot read {text!r}. {cause}{advice}") from None
    except (ValueError, LookupError, TypeError, AttributeError, StopIteration, RecursionError):
        raise InputError(f"formula: cannot read {text!r}; check its operators and brackets") from None

    if not words or words[-1] == "~":
        raise InputError(f"formula: {text!r} has no right side; for the intercept alone, write ~ 1")
    offsets = [term for term in terms if any(variable.function == "offset" for variable in term)]
    if len(offsets) != len({each for each in right if each.function == "offset"}) or any(
        len(term) > 1 for term in offsets
    ):
        raise InputError("formula: an offset() can only be added; for its negative, write offset(-x)")
    response = _response(responses)
    if response and any(term == (Variable("", response),) for term in terms):
        raise InputError("formula: the left side stands on the right too; take it out there")
    as_text = [each.tree[1] for each in right if each.reads_levels]
    return Parsed(
        response,
        tuple(sorted((term for term in terms if term and term not in offsets), key=len)),
        tuple(offset.tree for (offset,) in offsets),
        () in terms,
        "." in words,
        columns_of(*(each.tree for each in right)),
        (*as_text, *columns_of(*(each.tree for each in left + right), read_by=("is one of",))),
        tuple(word.text for word, after in pairwise(words) if isinstance(word, Variable) and after in ("^", "**")),
    )


def _words(text: str) -> Iterator[Variable | str]:
    """The variables, and the operators, brackets and numbers between them."""
    from formulaic.parser.algos import tokenize

    literals: list[str] = []  # set aside, since the tokenizer would count a bracket in one, as in base='(30,40]'

    def aside(quoted: re.Match[str]) -> str:
        literals.append(quoted[0])
        return quoted[0] if quoted[0][0] == "`" else f"'{len(literals) - 1}'"

    def restored(quoted: re.Match[str]) -> str:
        return quoted[0] if quoted[0][0] == "`" else literals[int(quoted[0][1:-1])]

    for token in tokenize(_QUOTED.sub(aside, text)):
        if token.kind.name == "NAME" and token.token != ".":
            yield Variable.of_column(token.token)
        elif token.kind.name == "PYTHON":
            yield parse_variable(_QUOTED.sub(restored, token.token))
        else:
            yield "%in%" if token.token == "in" else _QUOTED.sub(restored, token.token)


def _expanded(words: list[Variable | str], others: list[Variable]) -> tuple[list[Term], list[Term]]:
    """The terms of each side. The intercept is the empty one. formulaic sees each variable as a plain name."""
    from formulaic.errors import FormulaParsingError
    from formulaic.parser import DefaultFormulaParser

    variables = dict.fromkeys(word for word in (*words, *others) if isinstance(word, Variable))
    names: dict[Variable | str, str] = {variable: f"_{at}" for at, variable in enumerate(variables)}
    by_name = dict(zip(names.values(), variables, strict=True))
    parser = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.TWOSIDED)
    try:
        sides = parser.get_terms(
            " ".join(names.get(word) or str(word) for word in words),
            context={"__formulaic_variables_available__": [names[other] for other in others]},
        )
    except FormulaParsingError as error:
        raise FormulaParsingError(re.sub(r"\b_\d+\b", lambda name: by_name[name[0]].text, str(error))) from None

    def terms_of(side: str) -> list[Term]:
        terms = [[factor.expr for factor in term.factors if factor.expr != "1"] for term in getattr(sides, side, ())]
        if odd := [word for term in terms for word in term if word not in by_name]:
            raise InputError(f"formula: {odd[0]} is not a term; put arithmetic inside I(), as in I(2 * x)")
        return list(dict.fromkeys(tuple(map(by_name.__getitem__, term)) for term in terms))

    return terms_of("lhs"), terms_of("rhs") + terms_of("root")


def _response(terms: list[Term]) -> Tree | None:
    match terms:
        case []:
            return None
        case [(Variable(function="", tree=tree),)] if columns_of(tree):
            return tree
    raise InputError("formula: the left side must be one column or number, such as y, log(y) or I(claims / years)")
