"""What a fit asks of the card and of the host before it starts."""

import sysconfig
import threading

import pytest
import torch
from support import make_case

from gramstep.backends.cuda import device
from gramstep.backends.cuda.cards import Card
from gramstep.backends.cuda.toolchain import triton_lacks
from gramstep.comm.lockstep import Lockstep
from gramstep.comm.threads import run_on_threads
from gramstep.core.errors import InputError
from gramstep.estimators.base import job_of


@pytest.fixture
def bare_host(tmp_path, monkeypatch):
    """A folder that is the whole PATH, and where Python's headers should be."""
    for name in ("CC", "CPATH", "C_INCLUDE_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sysconfig, "get_paths", lambda _: {"include": str(tmp_path)})
    return tmp_path


def test_each_missing_tool_is_named(bare_host, monkeypatch):
    assert "neither gcc nor clang" in triton_lacks()
    (bare_host / "clang").touch(0o755)
    assert f"Python.h, which is not in {bare_host}" in triton_lacks()
    (bare_host / "other").mkdir()
    (bare_host / "other" / "Python.h").touch()
    monkeypatch.setenv("CPATH", str(bare_host / "other"))
    assert triton_lacks() is None
    monkeypatch.setenv("CC", "icx")
    assert "CC='icx' names no program" in triton_lacks()


def test_a_fit_without_a_compiler_is_refused(bare_host, monkeypatch):
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    monkeypatch.setattr(device, "INTERPRETED", False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    with pytest.raises(InputError, match='device="cuda" needs a C compiler'):
        make_case("logistic", 20, 3).fit(device="cuda")


@pytest.mark.parametrize(
    ("where", "cards", "unlike"),
    [("cuda", ["H100", "A100"], True), ("cuda", ["H100", "H100"], False), ("cpu", ["H100", "A100"], False)],
)
def test_ranks_with_unlike_cards_keep_in_lockstep(where, cards, unlike, monkeypatch):
    case, own = make_case("logistic", 20, 3), threading.local()
    monkeypatch.setattr(device, "card", lambda: Card(own.card, 132, 2e9, 3e12, 80e9))

    def communicator(comm):
        own.card = cards[comm.rank]
        return job_of(case.estimator(device=where), (case.X, case.y, None, None), comm).comm

    assert [isinstance(comm, Lockstep) for comm in run_on_threads(2, communicator)] == [unlike] * 2
