"""What a model remembers about its training data, so that it can read more of the same kind."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from gramstep.data.formulas.expressions import columns_of
from gramstep.data.formulas.formula import Formula
from gramstep.data.levels import label_of

BOOLEANS = {"false": 0, "true": 1, "no": 0, "yes": 1}


@dataclass(frozen=True)
class Column:
    """A number, a category (with `levels`) or a hashed category.

    fill: what replaces a missing number; None makes one an error.
    reference: whether the first level goes without a coefficient.
    declared: whether the levels are in the user's own order.
    """

    name: str
    levels: tuple[str, ...] | None = None
    reference: bool = False
    hashed: bool = False
    fill: float | None = None
    declared: bool = False

    @property
    def is_number(self) -> bool:
        return self.levels is None and not self.hashed

    @property
    def width(self) -> int:
        """Coefficients of its own. Hashed columns share a block after all the others."""
        return int(self.is_number) if self.levels is None else len(self.levels) - self.reference

    def coefficient_names(self) -> list[str]:
        if self.levels is None:
            return [self.name] * self.width
        return [f"{self.name}={label_of(level)}" for level in self.levels[self.reference :]]


@dataclass(frozen=True)
class Schema:
    """columns: the features of a table; empty for a matrix. Under a `formula` they are only the columns that it
    reads, and one that it reads as text has no levels here.

    header: every column of the training file, which names those of a later file that has no header.
    zero_based: the index base of LIBSVM text. fills: what replaces a missing number in each column of a matrix.
    """

    columns: tuple[Column, ...] = ()
    hash_bits: int | None = None
    zero_based: bool | None = None
    header: tuple[str, ...] = ()
    target: str | None = None
    weight: str | None = None
    exposure: str | None = None
    offset: str | None = None
    formula: Formula | None = None
    fills: tuple[float, ...] = ()

    @property
    def target_name(self) -> str | None:
        """Of its column, or else the left side of the formula."""
        if self.target or not (self.formula and self.formula.response):
            return self.target
        return self.formula.text.partition("~")[0].strip().replace("`", "")

    @property
    def buckets(self) -> int:
        return 1 << self.hash_bits if self.hash_bits else 0

    @property
    def hashed_columns(self) -> tuple[str, ...]:
        if self.formula:
            return columns_of(*(factor.tree for factor in self.formula.factors if factor.hashed))
        return tuple(column.name for column in self.columns if column.hashed)

    @property
    def width(self) -> int:
        """The number of encoded columns, or 0 where the schema does not fix it."""
        if self.formula:
            return self.formula.width
        return sum(column.width for column in self.columns) + self.buckets

    def coefficient_names(self) -> list[str] | None:
        if not (self.formula or self.columns):
            return None
        parts = [self.formula] if self.formula else self.columns
        names = [name for part in parts for name in part.coefficient_names()]
        return names + [f"hash {bucket}" for bucket in range(self.buckets)]

    @property
    def is_plain(self) -> bool:
        """Whether it does without the fields that the first model files lacked."""
        return not (self.formula or self.offset or self.fills or any(column.declared for column in self.columns))

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(replace(self, formula=None))
        fields["formula"] = self.formula and self.formula.to_json()
        if self.is_plain:
            del fields["formula"], fields["offset"], fields["fills"]
            for column in fields["columns"]:
                del column["declared"]
        return fields

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `to_dict`, after a trip through JSON."""
        columns = tuple(
            Column(**{**column, "levels": None if column["levels"] is None else tuple(column["levels"])})
            for column in fields["columns"]
        )
        formula = fields.get("formula") and Formula.from_json(fields["formula"])
        lists = {name: tuple(fields.get(name, ())) for name in ("header", "fills")}
        return cls(**{**fields, **lists, "columns": columns, "formula": formula})


def feature_names(schema: Schema | None) -> Callable[[int], str]:
    """From a coefficient's position to its name. One with no name goes by its index, as a LIBSVM file writes it."""
    if schema and (names := schema.coefficient_names()):
        return names.__getitem__
    if schema and schema.hash_bits:
        return "hash {}".format
    base = int(schema is not None and schema.zero_based is False)
    return lambda at: str(at + base)
