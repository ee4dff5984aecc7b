"""Reading on several ranks: what each one's share costs, and errors that only one of them meets."""

import gzip
import os
import random
import re
import sys
import threading
import warnings
from collections import defaultdict
from fractions import Fraction
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pytest

import gramstep as gs
from gramstep.comm.threads import run_on_threads
from gramstep.core.errors import InputError
from gramstep.data.dataset import read_dataset
from gramstep.data.readers import libsvm, quotes, sources, streams
from gramstep.data.readers.delimited import read_delimited
from gramstep.data.request import Request

ROWS = "".join(f"{row} 1:{row} 3:1\n" for row in range(300))
on_linux = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="ranks share memory only on Linux")


@pytest.fixture
def unpacked(monkeypatch):
    """Grows by one for each file that is unpacked."""
    calls = []
    monkeypatch.setitem(streams._OPENERS, rb"\x1f\x8b", lambda file: calls.append(file) or gzip.GzipFile(fileobj=file))
    return calls


def labels(paths, ranks):
    return np.concatenate(run_on_threads(ranks, lambda comm: gs.read_libsvm(paths, comm=comm)[1])).tolist()


@on_linux
@pytest.mark.filterwarnings("ignore:.*read as utf-16")
@pytest.mark.parametrize("ranks", [2, 7])
def test_a_host_unpacks_each_file_once(ranks, unpacked, tmp_path):
    for name, text in {"a": ROWS.encode(), "b": ROWS.encode("utf-16"), "c": b"", "d": ROWS.encode()}.items():
        (tmp_path / name).write_bytes(gzip.compress(text))
    (tmp_path / "empty").touch()
    assert labels(tmp_path, ranks) == list(range(300)) * 3
    assert len(unpacked) == 4

    (table := tmp_path / "table").write_bytes(gzip.compress(b"y,x\n" + b"1,2\n" * 99))
    assert sum(run_on_threads(ranks, lambda comm: len(read_dataset(table, Request(target="y"), comm).y))) == 99
    assert len(unpacked) == 5


@on_linux
def test_ranks_that_cannot_share_memory_unpack_for_themselves(unpacked, tmp_path, monkeypatch):
    (path := tmp_path / "rows").write_bytes(gzip.compress(ROWS.encode()))
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: 0)
        assert (labels(path, 3), len(unpacked)) == (list(range(300)), 3)
    with monkeypatch.context() as patch:  # two hosts, which have every other rank
        hosts = defaultdict(cycle("ab").__next__)
        patch.setattr("gramstep.core.system._kernel_identity", lambda: hosts[threading.get_ident()])
        assert (labels(path, 5), len(unpacked)) == (list(range(300)), 3 + 2)
    monkeypatch.delattr(os, "memfd_create")
    assert labels(path, 2) == list(range(300))


@on_linux
def test_a_packed_file_may_take_the_memory_of_all_its_readers(tmp_path, monkeypatch):
    (path := tmp_path / "rows").write_bytes(gzip.compress(ROWS.encode()))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=3 * len(ROWS)))
    assert labels(path, 4) == list(range(300))
    with pytest.raises(InputError, match=r"rank 0: .* unpacks to over"):
        labels([path, path], 2)


def test_errors_in_a_packed_file_give_its_own_lines(tmp_path):
    (path := tmp_path / "rows").write_bytes(packed := gzip.compress(ROWS.encode() + b"1 1:x\n"))
    with pytest.raises(InputError, match=r"rank 2: .*line 301"):
        labels(path, 3)
    path.write_bytes(packed[:-20])
    with pytest.raises(InputError, match=r"rank 0: .*cut short"):
        labels(path, 3)


def test_rows_start_where_a_scan_of_the_whole_file_finds_them(monkeypatch):
    monkeypatch.setattr(quotes, "_BLOCK_BYTES", 4)
    rng, row = random.Random(0), re.compile(rb'(?:(?<![^,\r\n])"(?:[^"]|"")*+"?|[^\r\n])*+(?:\r\n?|\n|\Z)')
    for _ in range(60):
        content = b"h\n" + bytes(rng.choices(b'""",,\n\n\ra', k=30))
        starts = [match.end() for match in row.finditer(content)]
        for position in range(1, len(content)):
            assert quotes.row_start(content, position, 2, ",") == min(at for at in starts if at > position), content


def test_finding_a_row_reads_only_the_quotes_near_it(monkeypatch):
    content, looked_at, diff = b'1,"a, b","c\n""d"""\n' * 200_000, [], np.diff
    monkeypatch.setattr(np, "diff", lambda flags, **ends: looked_at.append(len(flags)) or diff(flags, **ends))
    assert quotes.row_start(content, 19 * 199_000 + 1, 0, ",") == 19 * 199_001
    assert 0 < sum(looked_at) < len(content) / 20


def test_a_share_of_a_quoted_file_is_no_more_work_than_all_of_it(tmp_path):
    (path := tmp_path / "table").write_text("y,zone,x\n" + '1,"a, b",2\n' * 40_000)

    def calls(start):
        events, profiler = [], sys.getprofile()
        sys.setprofile(lambda *_: events.append(None))
        try:
            read_delimited(sources.Source(str(path), start), Request(target="y"))
        finally:
            sys.setprofile(profiler)
        return len(events)

    calls(Fraction(0))  # imports and compiles patterns
    assert calls(Fraction(7, 8)) < 1.1 * calls(Fraction(0))


def errors_of(read, kind=InputError):
    def attempt(comm):
        with pytest.raises(kind) as caught:
            read(comm)
        return str(caught.value)

    (message,) = set(run_on_threads(2, attempt))
    return message


@pytest.mark.parametrize(
    "odd", [{"n_features": 0}, {"n_features": 2}, {"zero_based": "no"}, {"zero_based": True}, {"dtype": "nothing"}]
)
def test_an_argument_of_one_rank_is_refused_on_all(odd, tmp_path):
    (path := tmp_path / "rows").write_text(ROWS)
    assert errors_of(lambda comm: gs.read_libsvm(path, comm=comm, **(odd if comm.rank else {}))).startswith("rank 1: ")


@pytest.mark.parametrize("step", ["_allocate", "csr_array"])
def test_a_lack_of_memory_on_one_rank_is_raised_on_all(step, tmp_path, monkeypatch):
    (path := tmp_path / "rows").write_text(ROWS)
    usual, failures = getattr(libsvm, step), [MemoryError()]

    def failing_once(*arguments, **keywords):
        if failures:
            raise failures.pop()
        return usual(*arguments, **keywords)

    monkeypatch.setattr(libsvm, step, failing_once)
    assert "out of memory" in errors_of(lambda comm: gs.read_libsvm(path, comm=comm))


def test_a_warning_that_is_an_error_on_one_rank_is_raised_on_all(tmp_path):
    (path := tmp_path / "table").write_text("y,x\n" + "1,2\n" * 99 + ",\n1,2\n")
    with warnings.catch_warnings(action="error"):
        message = errors_of(lambda comm: read_dataset(path, Request(target="y"), comm), UserWarning)
    assert re.match("rank 1: .* skipped 1 row", message)
