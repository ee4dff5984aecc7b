"""Arrays and a JSON document in one safetensors file, with a kind, a version and a checksum. Reading runs no code."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from gramstep.core.arrays import Array
from gramstep.core.errors import InputError
from gramstep.core.files.atomic import replacing

_HEADER_BYTES = 99_000_000  # safetensors reads up to 100 MB, which must also hold the tensors' entries


def write_archive(
    path: str | os.PathLike[str], kind: str, version: int, arrays: Mapping[str, Array], document: dict[str, Any]
) -> None:
    tensors = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    if len(json.dumps(text)) > _HEADER_BYTES:
        raise InputError(f"cannot write {path}: its names and levels take over 100 MB; hash the largest categories")
    metadata = {"format": f"gramstep-{kind}", "version": str(version), "document": text}
    content = safetensors.numpy.save(tensors, metadata | {"sha256": _checksum(tensors, text)})
    with replacing(path) as file:
        file.write(content)


def read_archive(path: str | os.PathLike[str], kind: str, version: int) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays and the document of a file of this kind, whose version is at most `version`."""
    with open(path, "rb"):  # for the operating system's own error on a path that cannot be read
        pass
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _check_kind(path, metadata, kind, version)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["sha256"] != _checksum(arrays, metadata["document"]):
            raise InputError(f"{path} is damaged: its checksum does not match; copy it again, or train again")
        return arrays, json.loads(metadata["document"])
    except InputError:
        raise
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError, AttributeError, RecursionError):
        raise InputError(f"{path} is not a gramstep {kind}, or is damaged or cut short") from None


def _check_kind(path: str | os.PathLike[str], metadata: dict[str, str], kind: str, version: int) -> None:
    if metadata.get("format") != f"gramstep-{kind}":
        raise InputError(f"{path} is a safetensors file, but not a gramstep {kind}")
    if int(metadata["version"]) > version:
        raise InputError(
            f"{path} has format version {metadata['version']}, and this release reads up to {version}; upgrade gramstep"
        )


def _checksum(arrays: Mapping[str, Array], text: str) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {list(array.shape)}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
