"""Recordings of SGD: what they repeat, how they are watched, and that they and their groups end in order."""

import gc
import threading
import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch.distributed as dist
from numpy.testing import assert_allclose, assert_array_equal
from support import coefficients, make_case

import gramstep as gs
from gramstep.backends.cpu.matrix import CpuMatrix
from gramstep.backends.cpu.stepper import CpuStepper
from gramstep.backends.cuda import device
from gramstep.backends.cuda.stepper import CudaStepper
from gramstep.backends.protocols import RecordingStepper
from gramstep.comm import threads
from gramstep.comm import torch as transport
from gramstep.comm.counting import Counting
from gramstep.comm.launch import ending_job_on_failure
from gramstep.comm.single import Single
from gramstep.core.errors import InputError
from gramstep.core.protocols import Traffic
from gramstep.solvers.sgd import watchdog
from gramstep.solvers.sgd.replay import Replays
from gramstep.solvers.sgd.solver import Sgd


class Tape:
    """A stand-in for a CUDA graph: the launches of one call, with their arguments frozen."""

    def __init__(self, work):
        self.launches, self.replays = [], 0
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(device, "launch", lambda *arguments, **named: self.launches.append((arguments, named)))
            work()

    def replay(self):
        self.replays += 1
        for arguments, named in self.launches:
            device.launch(*arguments, **named)

    def reset(self):
        self.launches = None


@pytest.fixture
def tapes(monkeypatch):
    """Those that fits make, of chunks of two steps. The collector is off, so only `close` can reset them."""
    made = []
    recorder = SimpleNamespace(record=lambda work: made.append(Tape(work)) or made[-1])
    monkeypatch.setattr(CudaStepper, "_recorder", recorder)
    monkeypatch.setattr("gramstep.fitting.sgd.setup.chunk_length", lambda *_: 2)
    gc.disable()
    yield made
    gc.enable()


@pytest.mark.parametrize(
    ("s", "gram_memory", "loss", "sparse"),
    [(1, 0, "logistic", False), (1, 0, "poisson", True), (2, "auto", "logistic", False), (2, 0, "softmax", True)],
)
def test_two_recordings_serve_every_chunk_and_rate(s, gram_memory, loss, sparse, tapes):
    """Two whole chunks and a short one, twice: each shape runs once from Python."""
    case, solver = make_case(loss, 23, 3, sparse=sparse), gs.SGD(4, s=s, epochs=2, gram_memory=gram_memory)
    gpu, cpu = (case.fit(device=name, solver=solver) for name in ("cuda", "cpu"))
    assert_allclose(coefficients(gpu), coefficients(cpu), atol=1e-12, rtol=0)
    assert sorted(tape.replays for tape in tapes) == [1, 3]
    assert gpu.result_.plan.reason == "as asked"


class Comparing(CpuStepper, RecordingStepper):
    """Does all its work, and checks that the work of one key is always the same but for its origin."""

    bundle_words = CudaStepper.bundle_words

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.recorded, self.calls, self.origin = {}, [], 0

    def replay(self, key, origin, rate, gram, work):
        self.calls, self.origin = [None if gram is None else len(gram)], origin
        work(gram)
        assert self.recorded.setdefault(key, self.calls) == self.calls

    def mark(self):
        return lambda: True

    def advance(self, start, stop, margins, gram, rate):
        self.calls.append((start - self.origin, stop - self.origin, None if gram is None else len(gram)))
        super().advance(start, stop, margins, gram, rate)

    def change(self, share):
        self.calls.append(share)
        return super().change(share)


@pytest.mark.parametrize("rows", [97, 101, 120], ids=["a team has no last chunk", "ragged", "whole"])
def test_the_chunks_of_a_grid_have_two_shapes(rows, monkeypatch):
    monkeypatch.setattr("gramstep.fitting.sgd.setup.chunk_length", lambda *_: 6)
    case, solver, made = make_case("logistic", rows, 5), gs.SGD(4, s=2, tau=3, epochs=2, grid=(2, 2)), []
    plain = case.fit_on(4, solver=solver)
    monkeypatch.setattr(CpuMatrix, "stepper", lambda *given: made.append(Comparing(*given)) or made[-1])
    assert "no CUDA graphs, as only NCCL's sums" in case.fit_on(4, solver=solver).result_.plan.reason
    monkeypatch.setattr(threads.Threads, "recordable", True, raising=False)
    assert_array_equal(coefficients(case.fit_on(4, solver=solver)), coefficients(plain))
    assert [len(stepper.recorded) for stepper in made] == [0] * 4 + [2] * 4


def test_the_plan_says_when_nothing_is_recorded(tapes, monkeypatch):
    monkeypatch.setattr(CudaStepper, "bundle_words", 15)
    case, solver = make_case("logistic", 15, 3), gs.SGD(4, s=2, epochs=2)
    gpu, cpu = (case.fit(device=name, solver=solver) for name in ("cuda", "cpu"))
    assert_allclose(coefficients(gpu), coefficients(cpu), atol=1e-12, rtol=0)
    assert "no CUDA graphs, as the Gram blocks are too large" in gpu.result_.plan.reason
    assert not tapes


def test_no_recording_outlives_a_checkpointed_fit(tapes, tmp_path):
    case = make_case("logistic", 23, 3)
    case.estimator(device="cuda", solver=gs.SGD(4, s=1, epochs=1)).fit(case.X, case.y, checkpoint=tmp_path)
    assert [tape.launches for tape in tapes] == [None]


def test_recordings_are_reset_before_a_failed_job_ends_its_groups(tapes, monkeypatch):
    ends = []

    class Ending(Single):
        def end_job(self, failed, alone):
            ends.append((failed, alone, [tape.launches for tape in tapes]))

    monkeypatch.setattr(Sgd, "_epoch_totals", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError) as held:
        make_case("logistic", 23, 3).fit(comm=Ending(), device="cuda", solver=gs.SGD(4, s=1))
    assert ends == [(True, True, [None])]
    assert any(entry.name == "step" for entry in held.traceback)


class Group:
    """Of NCCL's."""

    def __init__(self, name, log):
        self.shutdown, self.abort = lambda: log.append(f"destroy {name}"), lambda: log.append(f"abort {name}")
        self.rank, self.size = lambda: 0, lambda: 4


@pytest.fixture
def nccl(monkeypatch):
    """A world with two groups split from it, and a log of what is done to them."""
    log = []
    monkeypatch.setattr(dist, "get_backend_config", lambda _: "cuda:nccl")
    monkeypatch.setattr(transport.torch.cuda, "is_available", lambda: True)
    root = Group("world", log)
    transport._subgroups[root] = {(0, 1): Group("team", log), (0, 2): Group("across", log)}
    return root, log


def test_split_groups_are_destroyed_once_on_success(nccl):
    root, log = nccl
    transport._started.add(root)
    for _ in range(2):
        with ending_job_on_failure(transport.Torch.of(root)):
            pass
    assert log == ["destroy team", "destroy across"]


@pytest.mark.parametrize(
    ("error", "is_ours", "ends_world"),
    [
        (MemoryError, True, True),
        (KeyboardInterrupt, False, False),
        (TimeoutError, False, False),
        (InputError, True, False),
    ],
)
def test_a_failure_aborts_our_groups_and_never_the_users(error, is_ours, ends_world, nccl):
    """An error of ours reaches every rank, and they still report it through the world."""
    root, log = nccl
    if is_ours:
        transport._started.add(root)
    with pytest.raises(error), ending_job_on_failure(transport.Torch.of(root)):
        raise error
    assert sorted(log) == ["abort across", "abort team", *["abort world"] * ends_world]


@pytest.mark.parametrize("crashed", [False, True])
def test_our_world_ends_with_the_process(crashed, nccl, monkeypatch):
    root, log = nccl
    transport._started.add(root)
    registry = {"is_initialized": lambda: True, "destroy_process_group": root.shutdown}
    fake = SimpleNamespace(group=SimpleNamespace(WORLD=root), get_backend_config=dist.get_backend_config, **registry)
    monkeypatch.setattr(transport, "dist", fake)
    monkeypatch.setattr(transport, "sys", SimpleNamespace(**{"last_value": OSError()} if crashed else {}))
    transport._end_nccl_world()
    assert (sorted(log) if crashed else log) == (
        ["abort across", "abort team", "abort world"]
        if crashed
        else ["destroy team", "destroy across", "destroy world"]
    )


class Queueing(CudaStepper):
    """Its device finishes a chunk once it has been asked so many times."""

    def __init__(self, looks=0):
        self.known, self.looks = set(), looks

    def replay(self, key, origin, rate, gram, work):
        if key not in self.known:
            self.known.add(key)
            work(gram)

    def mark(self):
        answers = iter([False] * self.looks)
        self.finished = finished = threading.Event()
        return lambda: next(answers, True) and not finished.set()


class Pair(Single):
    size, recordable = 2, True

    def __init__(self):
        self.interrupted = threading.Event()
        self.interrupt = self.interrupted.set


@pytest.fixture
def soon(monkeypatch):
    monkeypatch.setattr(watchdog, "DEADLINE_SECONDS", 0.02)
    monkeypatch.setattr(watchdog, "_LOOKS", 10)


def test_a_stuck_replay_is_interrupted_and_its_result_refused(soon):
    team, across = Pair(), Pair()
    replays = Replays(Queueing(looks=1000), Counting(team, Traffic()), Counting(across, Traffic()), 0)
    replays.run("chunk", 0, 0.1, None, lambda _: None)
    assert team.interrupted.wait(30)
    assert across.interrupted.wait(30)
    with pytest.raises(TimeoutError, match="finished no chunk of SGD"):
        replays.check()
    replays.close()


def test_neither_a_long_queue_that_moves_nor_an_empty_one_is_stuck(soon):
    stepper, team = Queueing(looks=8), Pair()
    replays = Replays(stepper, Counting(team, Traffic()), Single(), 0)
    for _ in range(2):
        for _ in range(6):
            replays.run("chunk", 0, 0.1, None, lambda _: None)
        assert stepper.finished.wait(30)
        time.sleep(0.1)
    replays.close()
    assert not team.interrupted.is_set()
    assert "gramstep watchdog" not in [thread.name for thread in threading.enumerate()]


def test_an_epoch_whose_sums_were_aborted_is_an_error(monkeypatch):
    def unload(stepper, real=CudaStepper.unload):
        monkeypatch.setattr(Replays, "check", Mock(side_effect=TimeoutError))
        return real(stepper)

    monkeypatch.setattr(CudaStepper, "unload", unload)
    with pytest.raises(TimeoutError):
        make_case("logistic", 8, 3).fit(device="cuda", solver=gs.SGD(4, s=1, epochs=1))


def test_replayed_messages_are_counted():
    team = Counting(Pair(), traffic := Traffic())
    replays = Replays(Queueing(), team, Single(), 0)
    for _ in range(3):
        replays.run("chunk", 0, 0.1, None, lambda _: team.allreduce(memoryview(bytes(8))))
    replays.close()
    assert (traffic.collectives, traffic.bytes_sent) == (3, 24)
