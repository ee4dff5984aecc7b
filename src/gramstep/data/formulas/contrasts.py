"""Which factors of a term lose their reference level, so that no term repeats what an earlier one spans.

A category spans the constant and its contrasts. So a term is a sum of pieces, one for each subset of its categories,
and keeps those that no earlier term with the same numbers had. Two pieces that differ by one category join into one in
which that has all its levels. The columns are patsy's; R's span the same, with an aliased one in `a:b` alone.
"""

from collections.abc import Collection, Sequence
from itertools import combinations

from gramstep.data.formulas.formula import Block

Piece = dict[int, bool]
"""Its categories, and whether each is reduced."""


class Contrasts:
    """Give it the terms in order. `spanning` are the factors that span the constant."""

    def __init__(self, spanning: Collection[int], intercept: bool) -> None:
        self._spanning, self._spanned = spanning, {frozenset[int]()} if intercept else set()

    def blocks(self, term: Sequence[int], reducible: Collection[int]) -> list[Block]:
        """Factors that are not `reducible` keep all their levels, as a penalty allows."""
        categories = [factor for factor in term if factor in self._spanning]
        numbers = frozenset(term).difference(categories)
        subsets = [subset for size in range(len(categories) + 1) for subset in combinations(categories, size)]
        if all(factor in reducible for factor in categories):
            pieces = _joined(
                [dict.fromkeys(each, True) for each in subsets if numbers.union(each) not in self._spanned]
            )
        else:
            pieces = [{at: at in reducible and frozenset(term) - {at} in self._spanned for at in categories}]
        self._spanned.update(map(numbers.union, subsets))
        kept = [[factor for factor in term if factor in numbers or factor in piece] for piece in pieces]
        return [
            Block(tuple(factors), tuple(piece.get(factor, False) for factor in factors))
            for factors, piece in zip(kept, pieces, strict=True)
        ]


def _joined(pieces: list[Piece]) -> list[Piece]:
    for (first, short), (second, long) in combinations(enumerate(pieces), 2):
        if len(long) == len(short) + 1 and short.items() <= long.items():
            whole = dict.fromkeys(long, False) | short
            return _joined([whole if at == second else piece for at, piece in enumerate(pieces) if at != first])
    return pieces
