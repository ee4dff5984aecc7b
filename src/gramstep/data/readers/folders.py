"""The data files of a folder, in order, and the columns that are in their folders' names, such as zone=n."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

from gramstep.core.errors import InputError, warn
from gramstep.data.readers import delta
from gramstep.data.request import Request

if TYPE_CHECKING:
    from gramstep.data.table import Table

_NUMBER = re.compile(r"(\d+)(?![\da-f])")  # not the digits of a hexadecimal identifier


class Key(NamedTuple):
    """A partition's value as it is written, and as the type that suits those of all the folders."""

    text: str | None
    value: Any


Partition = Mapping[str, Key]


def files_under(folder: str) -> list[tuple[str, Partition]]:
    """Sorted by name, one part of the path at a time."""
    top = Path(folder)
    files = sorted(_walk(top, [top.resolve()]))
    if not files:
        raise InputError(f"the folder {folder} holds no data files")
    partitions = _partitions({file.parent.relative_to(top) for file in files})
    return [(str(file), partitions.get(file.parent.relative_to(top), {})) for file in files]


def _walk(folder: Path, entered: list[Path]) -> Iterator[Path]:
    """Arrow's own listing passes over a broken link in silence, and never finishes among links that loop.

    A link to a folder that is read anyway, one in `entered`, is not followed.
    """
    if (live := delta.live_files(folder)) is not None:
        yield from live
        return
    for path in sorted(folder.iterdir()):
        if _is_hidden(path):
            continue
        if path.is_file():
            yield path
        elif not os.path.exists(path):
            raise InputError(
                f"{path} is a link to {os.readlink(path)}, which is missing; restore it, or remove the link"
            )
        elif path.is_dir() and not (path.is_symlink() and _is_entered(path.resolve(), entered)):
            entered += [path.resolve()] * path.is_symlink()
            yield from _walk(path, entered)


def _is_hidden(path: Path) -> bool:
    """Markers such as _SUCCESS are not data, but a partition's column may have any name."""
    return path.name[0] == "." or (path.name[0] == "_" and not ("=" in path.name and path.is_dir()))


def _is_entered(target: Path, entered: list[Path]) -> bool:
    inside = (target.relative_to(top) for top in entered if target.is_relative_to(top))
    is_above = any(top.is_relative_to(target) for top in entered)
    return is_above or any(all(part[0] not in "._" for part in path.parts) for path in inside)


def _partitions(folders: set[Path]) -> dict[Path, Partition]:
    ordered = sorted(folders)
    parts = (part.partition("=") for folder in ordered for part in folder.parts)
    if not (names := dict.fromkeys(unquote(name) for name, equals, _ in parts if name and equals)):
        return {}

    import pyarrow as pa
    from pyarrow import dataset

    hive = dataset.HivePartitioning(pa.schema((name, pa.string()) for name in names))
    try:
        keys = [dataset.get_partition_keys(hive.parse(f"{folder.as_posix()}/")) for folder in ordered]
    except (pa.ArrowException, UnicodeError) as error:
        raise InputError(f"cannot read the partitions {', '.join(names)} from the folders' names: {error}") from None
    texts = {name: [own.get(name) or None for own in keys] for name in names}
    values = {name: _typed(pa.array(texts[name], pa.string())) for name in names}
    return {
        folder: {name: Key(texts[name][at], values[name][at]) for name in names} for at, folder in enumerate(ordered)
    }


def _typed(texts: Any) -> Any:
    """As the column of a flat table would be."""
    for kind in ("int64", "float64", "bool"):
        with suppress(ValueError):
            return texts.cast(kind)
    return texts


def without_partition(request: Request, partition: Partition) -> Request:
    """For the file's own reader, which names the columns of a file with no header from those of the model."""
    if not (partition and request.model and request.model.header):
        return request
    own = tuple(name for name in request.model.header if name not in partition)
    return replace(request, model=replace(request.model, header=own))


def with_partition(table: "Table", partition: Partition, request: Request) -> "Table":
    """The partition's columns come last. One that the file has too is the file's."""
    import pyarrow as pa

    names = [
        name for name in partition if name not in table.header and (not request.model or name in request.known_names)
    ]
    header, cells = (*table.header, *names), table.cells
    request = request.resolved(header)
    for name in filter(request.wants, names):
        text, value = partition[name]
        is_text = name in request.read_as_text or (name in table.texts and name not in request.roles)
        if is_text or value.type == pa.string():
            codes = pa.repeat(pa.scalar(None if text is None else 0, pa.int8()), len(table))
            cells = cells.append_column(name, pa.DictionaryArray.from_arrays(codes, [text or ""]))
        else:
            if request.model is None and re.fullmatch(r"0\d+", text or ""):
                warn(f"the partition {name!r} has a leading 0, but was read as numbers; for codes, give --categorical")
            cells = cells.append_column(name, pa.repeat(value, len(table)))
    return replace(table, cells=cells, header=header)


def warn_of_unread_partitions(files: Sequence[tuple[str, Partition]]) -> None:
    """Those above what the user named, as the shell makes of data/*/*.parquet."""
    folders = {os.path.dirname(path): partition for path, partition in files}
    parts = ((part.partition("="), own) for folder, own in folders.items() for part in Path(folder).parts)
    unread = {(name, value) for (name, equals, value), own in parts if name and equals and unquote(name) not in own}
    if names := sorted(f"{name}=" for name, count in Counter(name for name, _ in unread).items() if count > 1):
        warn(f"the files' folders differ in {', '.join(names)}, which is a column only if you name a folder above")


def note_on_order(paths: Sequence[str]) -> str | None:
    """Where sorting by name, here or in the shell, has put part-10 before part-2."""
    files = [file for path in paths for file, _ in (files_under(path) if os.path.isdir(path) else [(path, {})])]
    for first, second in pairwise(files):
        pairs = enumerate(zip(_NUMBER.split(first), _NUMBER.split(second), strict=False))
        at, one, other = next(((at, one, other) for at, (one, other) in pairs if one != other), (0, "", ""))
        if at % 2 and one < other and int(one) > int(other):
            return (
                f"the files are read in the order of their names, so the rows of {first} come before those of "
                f"{second}; for another order, list the files"
            )
    return None
