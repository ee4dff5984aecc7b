"""A fit's history, one record per step, for other programs to read."""

import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from gramstep.core.errors import MissingExtraError
from gramstep.core.files.atomic import replacing

_FLUSH_SECONDS = 5  # the writer's default of two minutes is longer than most fits

Log = Callable[[dict[str, Any]], None]


def strict_json(value: Any) -> Any:
    """The value with null for each infinity or NaN, which JSON cannot hold."""
    if isinstance(value, dict):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    if hasattr(value, "tolist"):
        return strict_json(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json_lines(path: str | os.PathLike[str], history: Sequence[dict[str, Any]]) -> None:
    with replacing(path) as file:
        file.writelines(json.dumps(strict_json(record)).encode() + b"\n" for record in history)


@contextmanager
def tensorboard_log(folder: str | os.PathLike[str]) -> Iterator[Log]:
    """A function that logs each number of a record as a scalar, so that a running fit can be watched."""
    try:
        from tensorboardX import SummaryWriter
    except ImportError:
        raise MissingExtraError("--tensorboard", "tensorboard") from None

    # An absolute path, because the writer would take a name such as s3:run for an address.
    with closing(SummaryWriter(os.path.abspath(folder), flush_secs=_FLUSH_SECONDS)) as writer:

        def log(record: dict[str, Any]) -> None:
            for name, value in strict_json(record).items():
                if name != "step" and isinstance(value, int | float):
                    writer.add_scalar(name, value, record["step"])

        yield log
