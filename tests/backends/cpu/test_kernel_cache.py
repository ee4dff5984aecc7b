"""The kernel cache, seen from new processes that each run a tiny kernel."""

import errno
import platform
import shutil
import sys
from pathlib import Path

import grimp
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import in_test_all, run

import gramstep

PACKAGE = Path(gramstep.__file__).parent
OLD_PROCESSOR = {"NUMBA_CPU_NAME": "nehalem", "NUMBA_CPU_FEATURES": ""}
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="compiles for an old x86 processor")

TINY = """
from gramstep.backends.cpu import jit

jit.before_compiling.append(lambda: print("compiled"))

@jit.kernel
def triple(x):
    return 3 * x
"""


@pytest.fixture
def python(tmp_path):
    """Runs a program that can import `tiny`, and returns the words that it prints."""
    (tmp_path / "tiny.py").write_text(TINY)

    def words(program="from tiny import triple; print(triple(2))", **env):
        (tmp_path / "program.py").write_text(program)
        folders = {"GRAMSTEP_CACHE": str(tmp_path / "cache"), "XDG_CACHE_HOME": str(tmp_path / "home")}
        done = run(sys.executable, "-B", "-W", "error", tmp_path / "program.py", env=folders | env)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return words


def stored(tmp_path):
    return sorted(path for path in (tmp_path / "cache").rglob("*.*") if path.is_file() and path.suffix != ".lock")


def test_a_program_is_told_once_that_kernels_are_being_compiled(tmp_path):
    (tmp_path / "tiny.py").write_text(TINY + "triple(2), triple(0.5)")
    first, later = (run(sys.executable, tmp_path / "tiny.py", env={"GRAMSTEP_CACHE": str(tmp_path)}) for _ in range(2))
    assert (first.stderr.count("is compiling"), later.stderr) == (1, "")


def test_each_damaged_file_is_replaced(python, tmp_path):
    program = "from tiny import triple; print(*map(triple, (2, 0.5, 1j, True)))"
    answers = ["6", "1.5", "3j", "3"]
    assert python(program) == ["compiled", *answers]
    paths = stored(tmp_path)
    sound = [path.read_bytes() for path in paths]
    one_bit = bytearray(sound[2])
    one_bit[one_bit.find(b"\x7fELF") + 80] ^= 1  # in the machine code, where unpickling notices nothing
    damaged = [b"", sound[1][:-9], one_bit, sound[0]]
    for path, content in zip(paths, damaged, strict=False):
        path.write_bytes(content)
    assert python(program) == ["compiled", *answers]
    assert [path.read_bytes() != content for path, content in zip(paths, damaged, strict=True)] == [True] * 4
    assert python(program) == answers


def test_kernels_that_call_kernels_and_closures_are_kept_apart(python):
    program = """
from tiny import jit, triple

def plus(term):
    return jit.kernel(lambda x: triple(x) + term)

print(plus(1)(2), plus(2)(2))
"""
    assert python(program) == ["compiled", "7", "8"]
    assert python(program) == ["7", "8"]


@on_x86
def test_another_processor_neither_reads_nor_writes_our_files(python, tmp_path):
    python()
    ours = {path: path.read_bytes() for path in stored(tmp_path)}
    assert python(**OLD_PROCESSOR) == ["compiled", "6"]
    assert {path: path.read_bytes() for path in ours} == ours


@pytest.fixture
def copy(tmp_path):
    """Of the package, beside the programs, so that they import it and a test may edit it."""
    return shutil.copytree(PACKAGE, tmp_path / "gramstep", ignore=shutil.ignore_patterns("__pycache__"))


def test_an_edit_two_imports_away_is_seen_and_an_unrelated_one_is_not(python, copy):
    (copy / "data/near.py").write_text("from gramstep.core import (\n    far,\n)\nFACTOR = far.FACTOR")
    program = """
from tiny import jit
from gramstep.data.near import FACTOR
print(jit.kernel(lambda x: FACTOR * x)(2))
"""
    for factor in (3, 40):
        (copy / "core/far.py").write_text(f"FACTOR = {factor}")
        assert python(program) == ["compiled", str(2 * factor)]
    (copy / "cli/train.py").write_text("")
    assert python(program) == ["80"]


def test_an_edit_to_a_loss_that_no_kernel_imports_is_seen(python, copy):
    program = """
from gramstep.backends.cpu.losses import compiled
from gramstep.objective.new import loss

def template(z):
    return loss_function(z)

print(compiled(template, "float64(float64)", loss).ctypes(2.0))
"""
    for factor in (3, 40):
        (copy / "objective/new.py").write_text(f"def loss(z):\n    return {factor} * z")
        assert python(program) == [str(2.0 * factor)]


def test_code_that_is_running_is_not_stored_under_the_key_of_its_upgrade(python, copy):
    (copy / "core/far.py").write_text("FACTOR = 3")
    program = """
import pathlib
from tiny import jit
from gramstep.core import far

FACTOR = far.FACTOR
scaled = jit.kernel(lambda x: FACTOR * x)
pathlib.Path(far.__file__).write_text("FACTOR = 40")
print(scaled(2))
"""
    assert python(program) == ["compiled", "6"]
    assert python(program) == ["compiled", "80"]


def test_the_key_covers_all_that_a_real_parser_finds_imported():
    from gramstep.backends.cpu.kernel_cache import sources_of

    def file(module):
        stem = PACKAGE.joinpath(*module.split(".")[1:])
        return stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")

    graph = grimp.build_graph("gramstep", cache_dir=None)
    for module in graph.modules:
        imported = graph.find_modules_directly_imported_by(module) - {"gramstep"}
        assert set(map(file, imported)) <= sources_of([file(module)]), module


TRY_THE_LOCK = """
import fcntl, socket
from tiny import jit, triple

def show_lock(kernel="triple"):
    with open(jit.cache_folder() / f"{kernel}-{socket.gethostname()}.lock", "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            print("free")
        except BlockingIOError:
            print("held")
"""


@pytest.mark.parametrize("error", ["KeyboardInterrupt", *in_test_all("MemoryError")])
def test_an_interrupted_compilation_releases_the_lock(error, python):
    program = f"""
def interrupt():
    show_lock()
    raise {error}

jit.before_compiling[:] = [interrupt]
try:
    triple(2)
except {error}:
    show_lock()
jit.before_compiling[:] = [show_lock]
print(triple(2))
show_lock()
"""
    assert python(TRY_THE_LOCK + program) == ["held", "free", "held", "6", "free"]


def test_a_typing_error_in_a_callee_releases_the_lock(python):
    program = """
from numba import TypingError
try:
    jit.kernel(lambda x: triple(None))(2)
except TypingError:
    show_lock("lambda")
"""
    assert python(TRY_THE_LOCK + program) == ["compiled", "free"]


def test_a_lock_that_is_never_released_only_delays(python):
    program = """
from gramstep.backends.cpu import kernel_cache
kernel_cache._LOCK_SECONDS = 0.1
with open(jit.cache_folder() / f"triple-{socket.gethostname()}.lock", "ab") as suspended:
    fcntl.flock(suspended, fcntl.LOCK_EX)
    print(triple(2))
"""
    assert python(TRY_THE_LOCK + program) == ["compiled", "6"]


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS], ids=["NFS", "Lustre"])
def test_a_file_system_without_locks_still_caches(code, python, tmp_path):
    program = f"""
import fcntl

def refuse(*_):
    raise OSError({code}, "no locks")

fcntl.flock = refuse
from tiny import triple
print(triple(2))
"""
    assert python(program) == ["compiled", "6"]
    assert stored(tmp_path)


def test_a_cache_deleted_during_a_run_is_made_again(python, tmp_path):
    program = "import shutil, tiny; shutil.rmtree(tiny.jit.cache_folder().parent); print(tiny.triple(2))"
    assert python(program) == ["compiled", "6"]
    assert stored(tmp_path)


def test_folders_are_tried_in_order_and_none_is_needed(python, tmp_path):
    blocked = str(tmp_path / "tiny.py" / "below a file")
    assert python(GRAMSTEP_CACHE=blocked) == ["compiled", "6"]
    assert len(list(tmp_path.glob("home/gramstep/**/*.nbc"))) == 1
    assert python(GRAMSTEP_CACHE=blocked, XDG_CACHE_HOME=blocked) == ["6"]


def test_a_user_with_no_home_has_a_cache(python, tmp_path):
    program = "import pwd; pwd.getpwuid = {}.__getitem__; import tiny; print(tiny.triple(2))"
    assert python(program, HOME="", XDG_CACHE_HOME="") == ["compiled", "6"]
    assert stored(tmp_path)


CONVERSIONS = """
import pathlib
import numpy as np
from gramstep.backends.cpu.intrinsics import LANES, add_to, bits, load, read, write
from gramstep.backends.cpu.jit import kernel

@kernel
def convert(halves, scalars, vectors, singles, rounded):
    for i in range(len(halves)):
        scalars[i] = read(halves, i, scalars)
    for i in range(0, len(halves), LANES):
        add_to(vectors, i, load(halves, i, vectors))
    for i in range(len(singles)):
        write(rounded, i, singles[i])

path = pathlib.Path(__file__).with_name("numbers.npz")
with np.load(path) as given:
    halves, singles = given["halves"], given["singles"]
scalars, vectors, rounded = np.zeros(len(halves)), np.zeros(len(halves), "f"), np.zeros(len(singles), "e")
convert(bits(halves), scalars, vectors, singles, bits(rounded))
np.savez(path, scalars=scalars, vectors=vectors, rounded=rounded)
"""


@np.errstate(all="ignore")
@pytest.mark.parametrize("processor", [{}, pytest.param(OLD_PROCESSOR, marks=on_x86)], ids=["ours", "without F16C"])
def test_fp16_is_converted_as_numpy_does(processor, python, tmp_path):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    # Every tie between two fp16 has at most 11 bits of fraction, so it is here, between its two neighbours.
    ties = np.arange(1 << 20, dtype=np.uint32) << 12
    singles = np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)
    np.savez(tmp_path / "numbers.npz", halves=halves, singles=singles)
    python(CONVERSIONS, **processor)
    with np.load(tmp_path / "numbers.npz") as got:
        assert_array_equal(got["scalars"], halves.astype(float))
        assert_array_equal(got["vectors"], halves.astype(np.float32))
        assert_array_equal(got["rounded"], singles.astype(np.float16))
        assert_array_equal(np.signbit(got["rounded"][singles == 0]), [False, True])
