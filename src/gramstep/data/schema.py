"""What a model remembers about its training data, so that it can read more of the same kind."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from gramstep.data.levels import label_of

BOOLEANS = {"false": 0, "true": 1, "no": 0, "yes": 1}


@dataclass(frozen=True)
class Column:
    """A number, a category (with `levels`) or a hashed category.

    fill: what replaces a missing number; None makes one an error.
    reference: whether the first level goes without a coefficient.
    """

    name: str
    levels: tuple[str, ...] | None = None
    reference: bool = False
    hashed: bool = False
    fill: float | None = None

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
    """columns: the features of a table; empty for a matrix.

    header: every column of the training file, which names those of a later file that has no header.
    zero_based: the index base of LIBSVM text.
    """

    columns: tuple[Column, ...] = ()
    hash_bits: int | None = None
    zero_based: bool | None = None
    header: tuple[str, ...] = ()
    target: str | None = None
    weight: str | None = None
    exposure: str | None = None

    @property
    def buckets(self) -> int:
        return 1 << self.hash_bits if self.hash_bits else 0

    @property
    def width(self) -> int:
        """The number of encoded columns, or 0 where the schema does not fix it."""
        return sum(column.width for column in self.columns) + self.buckets

    def coefficient_names(self) -> list[str] | None:
        if not self.columns:
            return None
        names = [name for column in self.columns for name in column.coefficient_names()]
        return names + [f"hash {bucket}" for bucket in range(self.buckets)]

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`, after a trip through JSON."""
        columns = tuple(
            Column(**{**column, "levels": None if column["levels"] is None else tuple(column["levels"])})
            for column in fields["columns"]
        )
        return cls(**{**fields, "columns": columns, "header": tuple(fields["header"])})


def feature_names(schema: Schema | None) -> Callable[[int], str]:
    """From a coefficient's position to its name. One with no name goes by its index, as a LIBSVM file writes it."""
    if schema and (names := schema.coefficient_names()):
        return names.__getitem__
    if schema and schema.hash_bits:
        return "hash {}".format
    base = int(schema is not None and schema.zero_based is False)
    return lambda at: str(at + base)
