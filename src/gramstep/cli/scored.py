"""What `evaluate` keeps of each row while it reads the files in chunks."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from gramstep.cli.model_input import in_chunks
from gramstep.core.arrays import Array
from gramstep.data.encoding.classes import class_positions
from gramstep.data.request import Request
from gramstep.data.tallies import summing_warnings
from gramstep.model.model import Model


class Scored(NamedTuple):
    """`margins` are without the offset. A classifier's `y` holds positions among its classes.

    by: the sorted values of the request's extra column, and each row's position among them.
    """

    target: str | None
    by: tuple[Array, Array] | None
    y: Array
    margins: Array
    weight: Array | None = None
    offset: Array | None = None

    @classmethod
    def of(cls, model: Model, paths: Sequence[str], request: Request) -> Self:
        parts, coded, target = defaultdict[str, list[Array]](list), [], None
        with summing_warnings():
            for rows, _ in in_chunks(model, paths, request):
                y, target = rows.y, rows.schema.target_name
                if model.classes is not None:
                    y = class_positions(y, model.classes).astype(np.min_scalar_type(len(model.classes)))
                margins = model.encoded_margins(rows.X, among_many=True)
                for name, own in {"y": y, "margins": margins, "weight": rows.weight, "offset": rows.offset}.items():
                    if own is not None:
                        parts[name].append(own)
                for cells in rows.extra.values():
                    distinct, codes = np.unique(cells, return_inverse=True)
                    coded.append((distinct, codes.astype(np.min_scalar_type(len(distinct)))))
        whole = {name: np.concatenate(parts.pop(name), axis=-1) for name in list(parts)}
        return cls(target, _joined(coded) if coded else None, **whole)


def _joined(coded: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """A column is text if it is in any chunk: in others it may be empty, or its integers short enough for floats."""
    values = [own for own, _ in coded]
    if any(own.dtype.kind == "U" for own in values):
        from gramstep.data.cells import level_of

        values = [own if own.dtype.kind == "U" else np.array(list(map(level_of, own.tolist()))) for own in values]
    distinct = np.unique(np.concatenate(values))
    places = [np.searchsorted(distinct, own).astype(np.min_scalar_type(len(distinct))) for own in values]
    return distinct, np.concatenate([own[codes] for own, (_, codes) in zip(places, coded, strict=True)])
