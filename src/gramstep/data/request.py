"""What a reader is asked for, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError, option, worded
from gramstep.data.formulas.expressions import Tree, columns_of
from gramstep.data.formulas.parsing import Parsed, parse
from gramstep.data.limits import INDEX_BITS
from gramstep.data.schema import Schema


@dataclass(frozen=True)
class Request:
    """A column is given by its name, or by its position from 1. None leaves a matter to the file's content.

    model: the schema of the model that the rows are for; None in training.
    labelled: whether the target is needed. classes: whether it is a label rather than a number.
    signed: whether it may be negative.
    reference: a dict from column to level, or a rule. unpenalised: the names whose penalty factor is 0.
    extra: columns to hand back as they are, whatever other role they have.
    may_be_empty: whether to accept no rows, as from a chunk that follows others.
    zero_based: whether LIBSVM indices start at 0, where no model says.
    grows: whether levels and LIBSVM indices that the model lacks get columns, for it to learn.
    """

    target: str | None = None
    weight: str | None = None
    exposure: str | None = None
    group: str | None = None
    categorical: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    hash_bits: int | None = None
    impute: bool = False
    header: bool | None = None
    decimal: str | None = None
    model: Schema | None = None
    labelled: bool = True
    classes: bool = False
    signed: bool = True
    offset: str | None = None
    formula: str | None = None
    reference: Any = None
    unpenalised: tuple[str, ...] = ()
    intercept: bool = True
    extra: tuple[str, ...] = ()
    may_be_empty: bool = False
    encoding: str | None = None
    zero_based: bool | None = None
    grows: bool = False

    def __post_init__(self) -> None:
        if self.hash_bits is not None and not 1 <= self.hash_bits <= INDEX_BITS:
            raise InputError(
                f"{worded('hash_bits', '--hash-bits')} must be from 1 to {INDEX_BITS}, not {self.hash_bits}"
            )
        if self.decimal not in (None, ".", ","):
            raise InputError(f"{option('decimal')} must be '.' or ',', not {self.decimal!r}")

    def for_model(self, schema: Schema, *, classes: bool) -> Self:
        """The columns in the roles that they had in training."""
        return replace(
            self,
            target=self.target or schema.target,
            weight=self.weight or schema.weight,
            offset=self.offset or schema.offset,
            formula=None,
            reference=None,
            exposure=self.exposure or schema.exposure,
            categorical=tuple(column.name for column in schema.columns if not column.is_number),
            group=None,
            drop=(),
            hash_bits=schema.hash_bits,
            model=schema,
            classes=classes,
        )

    def without_roles(self) -> Self:
        """So that `for_model` finds them by name: a position would be one in the training file."""
        return replace(self, target=None, weight=None, exposure=None, offset=None)

    def resolved(self, names: Sequence[str]) -> Self:
        """With positions turned into names."""
        by_position = {str(at): name for at, name in enumerate(names, 1) if name} | {name: name for name in names}

        def resolve(column: str) -> str:
            return column if column in self._model_names else by_position.get(column, column)

        return replace(
            self,
            target=self.target and resolve(self.target),
            weight=self.weight and resolve(self.weight),
            exposure=self.exposure and resolve(self.exposure),
            offset=self.offset and resolve(self.offset),
            extra=tuple(map(resolve, self.extra)),
            group=self.group and resolve(self.group),
            categorical=tuple(map(resolve, self.categorical)),
            drop=tuple(map(resolve, self.drop)),
        )

    @property
    def roles(self) -> list[str]:
        return [name for name in (self.target, self.weight, self.exposure, self.offset, self.group) if name is not None]

    @property
    def parsed(self) -> Parsed | None:
        """Without the columns that "." stands for."""
        return None if self.formula is None else parse(self.formula)

    @property
    def response(self) -> Tree | None:
        """The left side of the formula, or of the model's."""
        formula = self.model.formula if self.model else self.parsed
        return formula.response if formula else None

    @property
    def read_as_text(self) -> tuple[str, ...]:
        return (*self.categorical, *(self.parsed.categorical if self.parsed else ()))

    @property
    def trims(self) -> bool:
        """Whether the spaces around a text file's cells may be lost."""
        return True

    @cached_property
    def features(self) -> frozenset[str]:
        return frozenset(column.name for column in self.model.columns) if self.model else frozenset()

    @property
    def by_position(self) -> bool:
        """Whether the model was fitted to a matrix, and so takes a table's columns in their order."""
        return self.model is not None and not (self.model.columns or self.model.formula)

    @cached_property
    def known_names(self) -> frozenset[str]:
        return self._model_names | {*self.roles, *self.categorical, *self.drop, *self.extra, *self._formula_names}

    @cached_property
    def _model_names(self) -> frozenset[str]:
        return self.features | set(self.model.header if self.model else ())

    @cached_property
    def _formula_names(self) -> frozenset[str]:
        left = columns_of(self.response) if self.response and self.labelled and not self.target else ()
        return frozenset([*left, *(self.parsed.named if self.parsed else ())])

    def wants(self, name: str) -> bool:
        if name in self.extra or name in self._formula_names or name in self.features:
            return True
        if name in self.roles:
            return self.labelled or name in (self.exposure, self.offset)
        if self.model:
            return self.by_position and name not in self.drop
        return not (name in self.drop or (self.parsed and not self.parsed.has_dot))

    def names_by_position(self, source: str, count: int) -> list[str]:
        """Names for columns that have none: those of the training file, or their positions."""
        if self.model is None or self.by_position:
            return [str(position) for position in range(1, count + 1)]
        features = [column.name for column in self.model.columns]
        header = list(self.model.header) or features
        for names in (header, [name for name in header if name != self.model.target], features):
            if len(names) == count:
                return names
        raise InputError(f"{source} has no header and {count} columns, but the model was trained on {len(header)}")


@dataclass(frozen=True)
class Dataset:
    """This rank's rows. `y` is empty where the request was for no target.

    shift: the offset's column plus the formula's offsets. extra: the columns that were asked for as they are.
    """

    X: Any
    y: Array
    schema: Schema
    weight: Array | None = None
    exposure: Array | None = None
    groups: Array | None = None
    shift: Array | None = None
    extra: Mapping[str, Array] = field(default_factory=dict)

    @property
    def offset(self) -> Array | None:
        if self.exposure is None:
            return self.shift
        return np.log(self.exposure) + (0.0 if self.shift is None else self.shift)
