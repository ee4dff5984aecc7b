"""Parsed rows kept as .npy files, which later runs map instead of reading the text again."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import sparse

from gramstep.core.coded import Coded
from gramstep.core.collective import same_error_everywhere
from gramstep.core.errors import InputError
from gramstep.core.protocols import Communicator
from gramstep.data.readers.sources import Paths, partition_files
from gramstep.data.request import Dataset
from gramstep.data.schema import Schema

_FORMAT = 4  # raise it when a reader or the encoding changes
_SPARSE_PARTS, _CODED_PARTS = ("data", "indices", "indptr"), ("codes", "levels", "numbers", "number_columns")


def cached_dataset(folder: Path, paths: Paths, how: object, comm: Communicator, read: Callable[[], Dataset]) -> Dataset:
    """What `read` gives, mapped from `folder`. An entry serves the same files, unchanged, read the same way (`how`)."""
    sources = partition_files(paths, comm)
    with same_error_everywhere(comm):
        if not all(os.path.isfile(source.path) for source in sources):
            raise InputError("--cache needs files; it cannot tell whether a pipe holds the same rows as last time")
        files = [(os.path.realpath(s.path), os.stat(s.path).st_size, os.stat(s.path).st_mtime_ns) for s in sources]
    partitions = [{name: key.text for name, key in source.partition.items()} for source in sources]
    key = hashlib.sha256(repr((_FORMAT, comm.allgather((files, partitions)), how)).encode()).hexdigest()[:16]
    entry = folder / f"{key}-rank{comm.rank}"
    dataset = _mapped(entry)
    if all(comm.allgather(dataset is not None)) and dataset is not None:
        return dataset
    dataset = read()
    with same_error_everywhere(comm):
        _store(dataset, entry)
    return _mapped(entry) or dataset


def _store(dataset: Dataset, entry: Path) -> None:
    X = dataset.X
    parts = _CODED_PARTS if isinstance(X, Coded) else _SPARSE_PARTS if sparse.issparse(X) else ()
    arrays = {part: getattr(X, part) for part in parts} or {"X": X}
    arrays |= {
        name: value
        for name in ("y", "weight", "exposure", "groups", "shift")
        if (value := getattr(dataset, name)) is not None
    }
    arrays |= {f"extra{at}": column for at, column in enumerate(dataset.extra.values())}
    entry.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry.parent, prefix=".") as scratch:
        (draft := Path(scratch, "entry")).mkdir()
        for name, array in arrays.items():
            with open(draft / f"{name}.npy", "wb") as file:
                np.save(file, array, allow_pickle=False)
                file.flush()
                os.fsync(file.fileno())
        about = {
            "shape": X.shape,
            "arrays": list(arrays),
            "schema": dataset.schema.to_dict(),
            "extra": list(dataset.extra),
        }
        (draft / "about.json").write_text(json.dumps(about))
        shutil.rmtree(entry, ignore_errors=True)
        draft.rename(entry)


def _mapped(entry: Path) -> Dataset | None:
    """None if the entry is missing or cut short, which only costs reading the files again."""
    try:
        about = json.loads((entry / "about.json").read_text())
        arrays = {name: np.load(entry / f"{name}.npy", mmap_mode="r", allow_pickle=False) for name in about["arrays"]}
        if "codes" in arrays:
            arrays["X"] = Coded(**{part: arrays.pop(part) for part in _CODED_PARTS}, width=about["shape"][1])
        elif "X" not in arrays:
            arrays["X"] = sparse.csr_array(tuple(arrays.pop(part) for part in _SPARSE_PARTS), tuple(about["shape"]))
        extra = {name: arrays.pop(f"extra{at}") for at, name in enumerate(about["extra"])}
        return Dataset(schema=Schema.from_dict(about["schema"]), extra=extra, **arrays)
    except (OSError, ValueError, EOFError, KeyError, TypeError):
        return None
