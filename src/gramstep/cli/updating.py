"""The options of `gramstep train --stream` and `--update`, and what the model to update decides in their place."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gramstep.cli.families import ModelFlags
from gramstep.core.errors import InputError, check_count, check_number, warn

if TYPE_CHECKING:
    from gramstep.data.request import Request
    from gramstep.model.model import Model


@dataclass(frozen=True)
class StreamFlags:
    stream: bool
    update: Path | None
    forget: float | None
    chunk_rows: int | None
    classes: tuple[str, ...]

    @property
    def wanted(self) -> bool:
        return self.stream or self.update is not None

    def check(self, **of_whole_fits: Any) -> None:
        for name, value in of_whole_fits.items():
            if value and self.wanted:
                flag = "--stream" if self.stream else "--update"
                raise InputError(f"--{name} needs all rows at once, so it cannot be combined with {flag}")
        if self.forget is not None:
            check_number("--forget", self.forget, "[0, 1]")
            if not self.update:
                raise InputError("--forget needs --update MODEL, whose rows it weighs")
        if self.chunk_rows is not None:
            check_count("--chunk-rows", self.chunk_rows)
            if not self.stream:
                raise InputError("--chunk-rows needs --stream")
        if self.classes and (self.update or not self.stream):
            raise InputError("--classes is for a new model under --stream; leave it out")


def flags_of(model: "Model", **given: Any) -> ModelFlags:
    """Of the model's own family. The flags of the first fit may be `given` again, but must agree."""
    family, parameters = model.family, model.parameters
    name = family.name
    if model.classes is not None:
        name = "logistic" if family.logistic else "svm" if family.loss.smooth else "hinge"
    own = {"family": name, "link": family.link.name, "power": family.power}
    own["hash_bits"] = model.schema and model.schema.hash_bits
    for key, value in given.items():
        if value not in (None, False) and value != (kept := own.get(key, parameters.get(key))):
            raise _disagreement(key, value, kept)
    return ModelFlags(name, None, None, 0.0, None if model.classes is not None else family.link.name)


def _disagreement(key: str, value: Any, kept: Any) -> InputError:
    return InputError(
        f"--{key.replace('_', '-')} is {value!r}, but the model was trained "
        f"{f'with {kept!r}' if kept else 'without it'}, and an update cannot change that; "
        "leave it out, or train a new model"
    )


def request_for(model: "Model", request: "Request") -> "Request":
    """For later rows, whose levels or LIBSVM indices may be new."""
    from gramstep.data.schema import Schema

    schema = model.schema or Schema()
    for role in ("target", "exposure", "offset"):
        given, kept = getattr(request.resolved(schema.header), role), getattr(schema, role)
        is_open = not schema.header and (role == "target" or model.expects_offset)  # a fit in Python names no column
        if given not in (None, kept) and not is_open:
            raise _disagreement(role, given, kept)
    for name in request.drop:
        if name in model.feature_names:
            raise InputError(f"--drop names {name!r}, which the model uses; leave it out, or train a new model")
    for column in schema.columns:
        if column.name in request.categorical and column.is_number:
            raise InputError(f"--categorical names {column.name!r}, which the model reads as a number; leave it out")
    request = request.for_model(schema, classes=model.classes is not None)
    if model.expects_offset and not (request.exposure or request.offset):
        raise InputError("the model was fitted with an offset; name its column with --offset or --exposure")
    if model.had_weights and not request.weight:
        warn("the model was fitted with weights, and these rows have none; name their column with --weight")
    return replace(request, grows=True)
