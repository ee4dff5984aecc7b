"""The cores and the memory that a rank may use."""

import os
from types import SimpleNamespace

import pytest

from gramstep.comm.threads import run_on_threads
from gramstep.core import system


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A host of 16 cores, whose cgroup files a test writes."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(16)))
    monkeypatch.setattr(system, "CGROUPS", tmp_path)
    monkeypatch.setattr(system, "MEMBERSHIP", tmp_path / "membership")

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


def test_threads_follow_affinity_neighbours_and_an_explicit_setting(host, monkeypatch):
    assert system.available_cores() == 16
    assert run_on_threads(3, system.available_cores) == [5, 5, 5]
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    assert run_on_threads(3, system.available_cores) == [7, 7, 7]


@pytest.mark.parametrize(("given", "threads"), [({}, 4), ({"OMP_NUM_THREADS": "1"}, 1)])
def test_one_thread_is_kept_only_if_torchrun_was_given_it(given, threads, host, monkeypatch):
    for name, value in {"OMP_NUM_THREADS": "1", "LOCAL_WORLD_SIZE": "4", "TORCHELASTIC_RUN_ID": "a"}.items():
        monkeypatch.setenv(name, value)
    wrapper, torchrun = SimpleNamespace(environ=os.environ.copy), SimpleNamespace(environ=given.copy)
    monkeypatch.setattr("psutil.Process.parents", lambda _: [wrapper, torchrun])
    assert system.available_cores() == threads
    assert run_on_threads(4, system.available_cores) == [threads] * 4


@pytest.mark.parametrize(
    "files",
    [
        {"membership": "0::/job/step", "job/cpu.max": "450000 100000", "job/step/cpu.max": "max 100000"},
        {
            "membership": "3:cpu,cpuacct:/",
            "cpu,cpuacct/cpu.cfs_quota_us": "450",
            "cpu,cpuacct/cpu.cfs_period_us": "100",
        },
    ],
    ids=["v2", "v1"],
)
def test_threads_follow_the_quota(files, host):
    host(files)
    assert system.available_cores() == 4
    assert run_on_threads(2, system.available_cores) == [2, 2]


def test_memory_follows_the_cgroups_limit(host):
    host({"membership": "0::/job", "job/memory.max": "5000000", "job/memory.stat": "anon 1000000\nfile 3900000"})
    assert system.available_memory() == 4_000_000


def test_ranks_share_the_memory_of_their_host_and_of_their_cgroup(host, monkeypatch):
    def share(comm):
        system.available_cores(comm)
        return system.available_memory(), system.fits_in_memory(4e8)

    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=12e8))
    assert run_on_threads(1, share) == [(12e8, True)]
    assert run_on_threads(3, share) == [(4e8, False)] * 3
    host({"membership": "0::/job", "job/memory.max": "700000000", "job/memory.stat": "anon 100000000"})
    assert run_on_threads(3, share) == [(2e8, False)] * 3


def test_ranks_on_other_hosts_take_none_of_the_memory(host, monkeypatch):
    hosts = iter("aab")
    monkeypatch.setattr(system, "_kernel_identity", lambda: next(hosts))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=8e8))
    assert run_on_threads(3, lambda comm: system.available_cores(comm) and system.available_memory()) == [4e8, 4e8, 8e8]


def test_a_copy_spills_to_disk_without_posix_fallocate(monkeypatch):
    monkeypatch.delattr(os, "posix_fallocate", raising=False)
    monkeypatch.setattr(system, "fits_in_memory", lambda _: False)
    spilled = system.allocate((3, 100_001), "float64")
    spilled += 2
    assert not spilled.flags.owndata
    assert spilled.sum() == 600_006
