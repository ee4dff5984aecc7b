"""A formula as a model stores it: its terms, with the levels, knots and contrasts of training."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.caching import cached
from gramstep.core.files.codec import Codec, Record
from gramstep.data.formulas.bases import Bands, Basis, BSpline, NaturalSpline, Polynomial, Steps, number_text
from gramstep.data.formulas.expressions import Tree, columns_of
from gramstep.data.levels import LevelIndex, label_of


@dataclass(frozen=True)
class Factor:
    """What stands between a formula's operators: a number, a `basis` of one, or a category, which has `levels`.

    name: as it stands in the names of terms. stem: the text of `tree`, as it stands before a level or a step.
    reference: the position of the level that contrasts leave out. hashed: a category whose `levels` are left empty.
    """

    name: str
    stem: str
    tree: Tree
    basis: Basis | None = None
    bands: Bands | None = None
    levels: tuple[str, ...] | None = None
    reference: int = 0
    hashed: bool = False

    @property
    def key(self) -> str:
        """The name under which its levels are hashed. A column's is its own, as it is without a formula."""
        return self.tree[1] if self.tree[0] == "column" else self.stem

    @property
    def spans_constant(self) -> bool:
        return self.levels is not None or bool(self.basis and self.basis.spans_constant)

    def positions(self, levels: Sequence[str | None]) -> Array:
        """Among its own levels, or -1."""
        if tuple(levels) == self.levels:
            return np.arange(len(levels))
        return self.known_levels().positions(levels)

    def known_levels(self) -> LevelIndex:
        return LevelIndex(self.levels or ())

    def column_names(self) -> list[str]:
        if self.levels is not None:
            return [f"{self.stem}={label_of(level)}" for level in self.levels]
        if isinstance(self.basis, Steps):
            return [f"{self.stem}>={number_text(knot)}" for knot in self.basis.knots]
        return [f"{self.name}[{at + 1}]" for at in range(self.basis.width)] if self.basis else [self.name]


@dataclass(frozen=True)
class Block:
    """The products of some factors' columns. Each row has one cell, a combination of levels, and the numbers in it.

    reduced: for each factor, whether its reference level or its first column is left out.
    cells: of two or more categories, those that have columns, as positions in their full cross. The first varies
    fastest. One that no training row had gets no columns.
    """

    factors: tuple[int, ...]
    reduced: tuple[bool, ...]
    cells: tuple[int, ...] | None = None


@dataclass(frozen=True)
class FormulaTerm:
    """`text` is as it was written, with any C()."""

    text: str
    factors: tuple[int, ...]
    blocks: tuple[Block, ...]


class Layout:
    """Where a block's columns lie among the coefficients, from `first`."""

    def __init__(self, block: Block, factors: tuple[Factor, ...], first: int) -> None:
        self.first, self._parts = (
            first,
            [(factors[at], cut) for at, cut in zip(block.factors, block.reduced, strict=True)],
        )
        self.categories = [(factor, reduced) for factor, reduced in self._parts if factor.levels is not None]
        self.numbers = [(factor, reduced) for factor, reduced in self._parts if factor.levels is None]
        self.sizes = [len(factor.levels or ()) for factor, _ in self.categories]
        left_out = [factor.reference for factor, reduced in self.categories if reduced]
        self.cells = (
            np.delete(np.arange(math.prod(self.sizes)), left_out)
            if block.cells is None
            else np.array(block.cells, np.int64)
        )
        self.cell_width = math.prod(factor.basis.width - cut if factor.basis else 1 for factor, cut in self.numbers)
        self.width = len(self.cells) * self.cell_width

    def column(self, cell: Any, number: Any) -> Any:
        """Of positions among the cells and among a cell's numbers. As in R, what is written first varies fastest."""
        if self._parts[0][0].levels is None:
            return self.first + cell * self.cell_width + number
        return self.first + number * len(self.cells) + cell

    def names(self) -> list[str]:
        levels: Array | tuple[Array, ...] = np.unravel_index(self.cells, self.sizes, "F") if self.sizes else ()
        labels = [
            np.array(factor.column_names(), object)[at] for (factor, _), at in zip(self.categories, levels, strict=True)
        ]
        combinations = product(*(factor.column_names()[reduced:] for factor, reduced in reversed(self.numbers)))
        names = np.empty(self.width, object)
        for number, backwards in enumerate(combinations):
            of_numbers, of_levels = reversed(backwards), iter(labels)
            head, *rest = (next(of_numbers if factor.levels is None else of_levels) for factor, _ in self._parts)
            names[self.column(np.arange(len(self.cells)), number) - self.first] = sum(
                (np.array(":", object) + part for part in rest), np.array(head, object)
            )
        return names.tolist()


@dataclass(frozen=True)
class Formula:
    """missing: the columns that `isna` tests. Where one is missing, the terms that compute with it are zero.

    spans: each numeric column's name and its least and greatest value in training, for plots.
    more_offset: whether `fit` was given an offset beside `offsets`. weighted: whether it was given weights.
    hashed: the terms that have a hashed category. They have no blocks, and share `buckets` columns after the others.
    """

    text: str
    factors: tuple[Factor, ...]
    terms: tuple[FormulaTerm, ...]
    response: Tree | None = None
    offsets: tuple[Tree, ...] = ()
    missing: tuple[str, ...] = ()
    spans: tuple[tuple[str, float, float], ...] = ()
    more_offset: bool = False
    weighted: bool = False
    hashed: tuple[FormulaTerm, ...] = ()
    buckets: int = 0

    @cached
    def layouts(self) -> list[list[Layout]]:
        """Of each term's blocks."""
        layouts, first = list[list[Layout]](), 0
        for term in self.terms:
            layouts.append([])
            for block in term.blocks:
                layouts[-1].append(layout := Layout(block, self.factors, first))
                first += layout.width
        return layouts

    @property
    def width(self) -> int:
        return sum(layout.width for layouts in self.layouts for layout in layouts) + self.buckets

    def coefficient_names(self) -> list[str]:
        """But for the buckets'."""
        return [name for layouts in self.layouts for layout in layouts for name in layout.names()]

    def name_of(self, term: FormulaTerm) -> str:
        return ":".join(self.factors[at].name for at in term.factors)

    def columns_of(self, term: FormulaTerm) -> tuple[str, ...]:
        return columns_of(*(self.factors[at].tree for at in term.factors))

    def to_json(self) -> Any:
        return _CODEC.encode(self)

    @classmethod
    def from_json(cls, document: Any) -> Self:
        formula = _CODEC.decode(document)
        columns_of(*(factor.tree for factor in formula.factors), *formula.offsets, formula.response or ("number", 0))
        return formula


_CODEC = Codec(
    [
        Record(
            "Formula", Formula, "text factors terms response offsets missing spans more_offset weighted hashed buckets"
        ),
        Record("Factor", Factor, "name stem tree basis bands levels reference hashed"),
        Record("Term", FormulaTerm, "text factors blocks"),
        Record("Block", Block, "factors reduced cells"),
        Record("bs", BSpline, "knots degree spans_constant expected"),
        Record("cr", NaturalSpline, "knots means"),
        Record("poly", Polynomial, "width centres norms"),
        Record("steps", Steps, "knots"),
        Record("cut", Bands, "breaks right include_lowest"),
    ]
)
