"""A checkpoint on disk: a manifest, and a file for each rank whose state is its own. docs/files.md gives the format.

The ranks' files are written first, under new names. Replacing the manifest then switches over in one step, so a kill
or a full disk at any moment leaves the last checkpoint whole.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gramstep.core.arrays import Array
from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError
from gramstep.core.files.archive import read_archive, write_archive
from gramstep.core.files.atomic import check_writable
from gramstep.core.files.codec import MALFORMED, Codec, Record
from gramstep.core.protocols import Communicator

VERSION = 2


class CheckpointFiles:
    """Every method is collective, and all ranks must see the same folder."""

    def __init__(self, folder: Path, name: str, records: Sequence[Record], comm: Communicator) -> None:
        self._folder, self._name, self._records, self._comm = folder, name, records, comm
        self.manifest, self._generation = folder / f"{name}.safetensors", 0
        self._written = time.monotonic()
        with same_error_everywhere(comm):
            check_writable(self.manifest)

    @property
    def seconds_since_written(self) -> float:
        return time.monotonic() - self._written

    def check(self, found: Any, settings: dict[str, str], data: str) -> None:
        """That a manifest is of the same job."""
        advice = f"use another folder, or empty {self._folder} to start again"
        for name, value in settings.items():
            if found.settings.get(name, value) != value:
                was = f"{name}={found.settings[name]}, and this fit has {value}"
                raise InputError(f"the settings changed: the checkpoint {self.manifest} has {was}; {advice}")
        if found.data != data:
            raise InputError(f"the data changed since the checkpoint {self.manifest} was written; {advice}")

    def _own(self) -> Path:
        return self._folder / f"{self._name}.{self._generation}.rank{self._comm.rank}.safetensors"

    def _put(self, path: Path, value: Any) -> None:
        tensors: dict[str, Array] = {}
        document = {"content": Codec(self._records, tensors).encode(value)}
        write_archive(path, "checkpoint", VERSION, tensors, document)

    def _get(self, path: Path) -> Any:
        try:
            tensors, document = read_archive(path, "checkpoint", VERSION)
            return Codec(self._records, tensors).decode(document["content"])
        except (OSError, *MALFORMED) as error:
            cause = (
                str(error).partition("; copy")[0] if isinstance(error, InputError | OSError) else f"{path} is damaged"
            )
            raise InputError(f"cannot resume: {cause}. Restore it, or empty {self._folder} to start again") from None

    def read_manifest(self) -> Any:
        """None if there is no checkpoint yet."""
        seen = self._comm.allgather(self.manifest.exists())
        if not any(seen):
            return None
        if not all(seen):
            raise InputError(f"rank {seen.index(False)}: cannot see {self.manifest}; use a folder that all ranks share")
        with same_error_everywhere(self._comm):
            self._generation, manifest = self._get(self.manifest)
        return manifest

    def read_own(self) -> Any:
        with same_error_everywhere(self._comm):
            return self._get(self._own())

    def write(self, manifest: Any, own: Any | None) -> None:
        self._generation += 1
        with same_error_everywhere(self._comm):
            if own is not None:
                self._put(self._own(), own)
        with same_error_everywhere(self._comm):
            if self._comm.rank == 0:
                self._put(self.manifest, (self._generation, manifest))
                self._remove_stale()
        self._written = time.monotonic()

    def _remove_stale(self) -> None:
        """Earlier generations, and what a kill left half written."""
        stale = [path for path in self._folder.glob(f"{self._name}.*.rank*.safetensors") if not self._is_current(path)]
        for path in [*stale, *self._folder.glob(".gramstep-*.part")]:
            with suppress(OSError):
                path.unlink()

    def _is_current(self, path: Path) -> bool:
        return path.name.startswith(f"{self._name}.{self._generation}.")
