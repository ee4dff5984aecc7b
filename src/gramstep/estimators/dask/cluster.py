"""The client's side of a fit: find the workers that hold X, start a rank on each, and watch them."""

import copy
import os
import re
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from typing import Any

import cloudpickle
from distributed import futures_of, wait

from gramstep.core.errors import GramstepError, PeerError, warn
from gramstep.estimators.dask import is_collection
from gramstep.estimators.dask.partitions import (
    BY_ROW,
    Partition,
    Piece,
    computed,
    cut,
    future_partitions,
    has_rows,
    in_memory,
    is_frame,
    joined_pieces,
    lengths_of,
    spans_of,
)
from gramstep.estimators.dask.rank import Report, check_extra, open_store, run_rank

_PRIORITY = 100  # above the user's tasks, since the other ranks wait meanwhile
_SECONDS_BETWEEN_CHECKS = 0.5
_SECONDS_FOR_A_CAUSE = 15  # to arrive, once a rank has lost a peer
_AGAIN = "Fit again, with checkpoint= to keep the progress; the worker's log may say why, such as a lack of memory"
_PLACE = re.compile(r"rank (\d+): (?:((?:Unknown label type: )?\w+, row )(\d+))?")


def fit_on(client: Any, method: Callable[..., Any], estimator: Any, arguments: dict[str, Any]) -> Any:
    check_extra()
    by_row = {name: arguments[name] for name in ("X", *BY_ROW) if has_rows(arguments.get(name))}
    call = _pickled(method, estimator, computed({name: arguments[name] for name in arguments.keys() - by_row.keys()}))
    partitions = _persisted(client, {name: value for name, value in by_row.items() if is_collection(value)})
    holders, lengths = _located(client, partitions)
    spans, members = spans_of(lengths["X"]), defaultdict(list)
    for at in [at for at, span in enumerate(spans) if span] or [0]:
        members[holders["X"][at]].append(at)
    workers, rows = list(members), [[spans[at] for at in own] for own in members.values()]
    if len(workers) > 1 and workers[0].startswith(("tls:", "wss:")):
        warn("the Dask cluster encrypts its traffic, but the ranks of a fit do not; use a network that you trust")

    others: list[dict[str, list[Piece]]] = [{} for _ in workers]
    for name in by_row.keys() - {"X"}:
        whole = None if name in partitions else in_memory(by_row[name])
        pieces = (
            cut(name, partitions[name], lengths[name], spans)
            if whole is None
            else cut(name, [[whole]], [len(whole)], spans)
        )
        for theirs, (worker, own) in zip(others, members.items(), strict=True):
            theirs[name] = [piece for at in own for piece in pieces[at]]
            if whole is not None:  # only the worker's own rows are sent, and not as part of a graph
                part = joined_pieces(theirs[name])
                theirs[name] = [(client.scatter([part], workers=[worker], hash=False), 0, len(part))]

    job, size = f"gramstep-{uuid.uuid4().hex}", len(workers)
    address = next(_results(client, {workers[0]: (open_store,)}))[1] if size > 1 else None
    tasks = {
        worker: (run_rank, call, (address, job, rank, size), rows[rank], [partitions["X"][at] for at in own], theirs)
        for rank, ((worker, own), theirs) in enumerate(zip(members.items(), others, strict=True))
    }
    report = _outcome(client, tasks, rows)
    if report.value is not None:
        return report.value
    vars(estimator).pop("feature_names_in_", None)
    vars(estimator).update(report.attributes)
    return estimator


def _pickled(method: Callable[..., Any], estimator: Any, arguments: dict[str, Any]) -> bytes:
    if isinstance(getattr(estimator, "cv", None), Iterator):
        estimator = copy.copy(estimator)
        estimator.cv = list(estimator.cv)
    if isinstance(arguments.get("checkpoint"), str | os.PathLike):  # a worker has a working folder of its own
        arguments = arguments | {"checkpoint": os.path.abspath(arguments["checkpoint"])}
    return cloudpickle.dumps((method, estimator, arguments))


def _persisted(client: Any, collections: dict[str, Any]) -> dict[str, list[Partition]]:
    """Those of a kind are computed together, so that they share their work and any shuffle."""
    partitions: dict[str, list[Partition]] = {}
    for frames in (True, False):
        if names := [name for name, value in collections.items() if is_frame(value) == frames]:
            kept = client.persist([collections[name] for name in names])
            partitions |= {name: future_partitions(futures_of(each)) for name, each in zip(names, kept, strict=True)}
    futures = futures_of(partitions)
    wait(futures)
    client.gather([future for future in futures if future.status == "error"][:1])
    return partitions


def _located(client: Any, partitions: dict[str, list[Partition]]) -> tuple[dict[str, list[str]], dict[str, list[int]]]:
    """The worker that holds most of each partition, and its rows. Of equal workers, the least loaded is taken."""
    who_has, holders, firsts = client.who_has(futures_of(partitions)), defaultdict(list), defaultdict(list)
    for name, each in partitions.items():
        load = Counter[str]()
        for blocks in each:
            if not (held := Counter(worker for block in blocks for worker in who_has[block.key])):
                raise PeerError(f"a partition of {name} was lost with its Dask worker. {_AGAIN}")
            worker = max(sorted(held), key=lambda worker: (held[worker], -load[worker]))
            load[worker] += 1
            holders[name].append(worker)
            firsts[worker].append(next(block for block in blocks if worker in who_has[block.key]))
    tasks = {worker: (lengths_of, blocks) for worker, blocks in firsts.items()}
    measured = {worker: iter(lengths) for worker, lengths in _results(client, tasks)}
    return holders, {name: [next(measured[worker]) for worker in workers] for name, workers in holders.items()}


def _results(
    client: Any, tasks: dict[str, tuple[Any, ...]], patient: Callable[[], bool] = lambda: True
) -> Generator[tuple[str, Any], None, None]:
    """Run a function and its arguments on each of these workers, and yield the results as they come.

    Dask would wait for ever for a task whose worker is gone, so the workers are watched.
    """
    pending = {}
    try:
        for worker, task in tasks.items():
            pinned = {"workers": [worker], "allow_other_workers": False, "retries": 0, "pure": False}
            pending[worker] = client.submit(*task, priority=_PRIORITY, **pinned)
        while pending and patient():
            with suppress(TimeoutError, CancelledError):
                wait(list(pending.values()), _SECONDS_BETWEEN_CHECKS, "FIRST_COMPLETED")
            if client.status != "running":
                raise PeerError("the Dask client was closed during the fit, or lost its scheduler; start a new one")
            done = [worker for worker, future in pending.items() if future.status in ("finished", "error", "cancelled")]
            is_well = done and all(pending[worker].status == "finished" for worker in done)
            if not is_well and (lost := sorted(pending.keys() - client.nthreads().keys())):
                raise PeerError(f"the Dask worker {lost[0]} was lost during the fit. {_AGAIN}")
            for worker in done:
                yield worker, pending.pop(worker).result()
    finally:
        if pending and client.status == "running":
            client.cancel(list(pending.values()))


def _outcome(client: Any, tasks: dict[str, tuple[Any, ...]], rows: Sequence[Sequence[range]]) -> Report:
    """Rank 0's report, once the warnings of all are issued. An error is raised, and by preference not a peer's echo."""
    reports, deadline = dict[str, Report](), float("inf")
    with closing(_results(client, tasks, lambda: time.monotonic() < deadline)) as results:
        for worker, report in results:
            reports[worker] = report
            if isinstance(report.error, PeerError):
                deadline = min(deadline, time.monotonic() + _SECONDS_FOR_A_CAUSE)
            elif report.error:
                break
    for message, category in dict.fromkeys(heard for report in reports.values() for heard in report.warnings):
        warn(_in_whole_data(message, rows), category)
    errors = [report.error for report in reports.values() if report.error]
    if not errors:
        return reports[next(iter(tasks))]
    if isinstance(error := errors[-1], PeerError):
        raise PeerError(
            f"the Dask workers lost each other during the fit: {errors[0]}. If all are alive, let them reach one "
            "another on any port, or name their network's interface in GLOO_SOCKET_IFNAME"
        )
    if isinstance(error, GramstepError):
        error.args = (_in_whole_data(str(error), rows),)
    raise error


def _in_whole_data(message: str, rows: Sequence[Sequence[range]]) -> str:
    """A rank names itself and one of its own rows, but the user knows only the rows of X."""
    if not (place := _PLACE.match(message)):
        return message
    if place[3] is None:
        return message[place.end() :]
    row = int(place[3])
    for span in rows[int(place[1])]:
        if row < len(span):
            return f"{place[2]}{span[row]}{message[place.end() :]}"
        row -= len(span)
    return message
