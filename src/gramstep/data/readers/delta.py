"""A Delta table keeps old and unfinished files beside the live ones. Its log says which are which."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from gramstep.core.errors import InputError

_LOG = "_delta_log"
_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")


def live_files(folder: Path) -> list[Path] | None:
    """None unless the folder is a Delta table, or a partition of one."""
    table = place = folder.resolve()
    while "=" in table.name and not (table / _LOG).is_dir():
        table = table.parent
    if not (table / _LOG).is_dir():
        return None
    try:
        files = [table / path for path in _replayed(table / _LOG)]
        for file in files:
            if not (file.is_relative_to(table) and file.is_file()):
                raise ValueError(f"its log lists {file}, which is not in its folder")
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"cannot read the Delta table {folder}: {error}; export its rows as plain Parquet") from None
    return [folder / file.relative_to(place) for file in files if file.is_relative_to(place)]


def _replayed(log: Path) -> list[str]:
    live: dict[str, Any] = {}
    settings: dict[str, str] = {}
    for actions in _versions(log):
        for action in actions:
            if action.get("remove"):
                live.pop(unquote(action["remove"]["path"]), None)
            if action.get("metaData"):
                settings = dict(action["metaData"].get("configuration") or {})
            if action.get("sidecar"):
                raise ValueError("its checkpoint has sidecar files")
        live |= {unquote(action["add"]["path"]): action["add"] for action in actions if action.get("add")}
    if settings.get("delta.columnMapping.mode", "none") != "none":
        raise ValueError("it has column mapping, so its files' columns have other names")
    for path, added in live.items():
        if added.get("deletionVector"):
            raise ValueError(f"a deletion vector removes rows from {path}")
        if any(f"{name}=" not in unquote(path) for name in dict(added.get("partitionValues") or {})):
            raise ValueError(f"the partition of {path} is not in its folder's name")
    if not live:
        raise ValueError("its log lists no live file")
    return list(live)


def _versions(log: Path) -> Iterator[list[dict[str, Any]]]:
    """The actions of the last whole checkpoint, and then those of each later commit."""
    commits, checkpoints = {}, defaultdict(list)
    for file in log.iterdir():
        if found := _COMMIT.fullmatch(file.name):
            commits[int(found[1])] = file
        elif found := _CHECKPOINT.fullmatch(file.name):
            checkpoints[int(found[1]), int(found[2] or 1)].append(file)
    start, parts = max(
        ((key[0], files) for key, files in checkpoints.items() if len(files) == key[1]), default=(-1, [])
    )
    if parts:
        from pyarrow import parquet

        rows = (row for part in parts for row in parquet.ParquetFile(part).read().to_pylist())
        yield [row for row in rows if not row.get("remove")]
    for version in range(start + 1, max(commits, default=start) + 1):
        if version not in commits:
            raise ValueError(f"its log lacks version {version}")
        yield [json.loads(line) for line in commits[version].read_bytes().splitlines() if line.strip()]
