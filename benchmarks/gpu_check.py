"""The GPU tests and then the GPU benchmark, within ten minutes, with no install and no network.

Each worker is a pytest process that loads this file as a plugin. It takes the next test that no other has taken, and
prints each outcome at once, so being killed loses nothing. A worker that hangs, crashes or spoils its CUDA context is
replaced. All that is printed also goes to gpu-check.log, in $OUT if that is set.
"""

import argparse
import contextlib
import faulthandler
import hashlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NEEDED = ["ml_dtypes", "numba", "numpy", "pytest", "scipy", "sklearn", "threadpoolctl", "torch", "triton"]
NEEDED += ["filelock", "narwhals", "pandas", "platformdirs", "psutil", "pyarrow", "safetensors"]
SECONDS, TESTS_SECONDS = 560, 270
TEST_SECONDS = 150  # of one test, which may wait while another worker compiles the CPU's kernels
PART_SECONDS = {"fits": 130, "pass": 50, "sgd": 90, "nccl": 40, "others": SECONDS}  # in order of importance
REHEARSED = ["fits", "pass", "sgd", "others"]  # beside the tests, so that their kernels are compiled in good time
MOST_WORKERS = 12  # each holds a CUDA context, and compiling is what they share out
NEEDS_NO_GPU = "tests/backends/cuda/test_compilation.py"


def pytest_runtestloop(session):
    folder, seconds = Path(os.environ["GPU_CHECK_TAKEN"]), float(os.environ["GPU_CHECK_SECONDS"])
    for item in session.items:
        try:
            with open(folder / hashlib.sha1(item.nodeid.encode()).hexdigest(), "x") as claim:
                claim.write(item.nodeid)
        except FileExistsError:
            continue
        faulthandler.dump_traceback_later(seconds, file=int(os.environ["GPU_CHECK_LOG"]), exit=True)
        failures = session.testsfailed
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        spoiled = session.testsfailed > failures and not gpu_works()
        faulthandler.cancel_dump_traceback_later()
        Path(claim.name).write_text("")
        if spoiled:
            os._exit(1)
    (folder / "all").touch()
    return True


def gpu_works():
    """After an illegal access, every later call of the process fails."""
    torch = sys.modules.get("torch")
    try:
        if torch and torch.cuda.is_initialized():
            torch.ones(1, device="cuda").item()
    except RuntimeError:
        return False
    return True


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        log(f"{report.outcome.upper()} {report.nodeid} ({report.duration:.1f} s)\n{report.longreprtext}".rstrip())


def pytest_collectreport(report):
    if report.failed:
        log(f"FAILED to collect {report.nodeid}\n{report.longreprtext}")


def pytest_sessionstart():
    faulthandler.enable(int(os.environ["GPU_CHECK_LOG"]))
    faulthandler.register(signal.SIGTERM, int(os.environ["GPU_CHECK_LOG"]), chain=True)


def log(text):
    """Past pytest's capture, in one write, so that the workers' lines do not mix."""
    os.write(int(os.environ["GPU_CHECK_LOG"]), f"{text}\n".encode())


class Check:
    """Starts the processes, and copies what they write to the terminal and to the file."""

    def __init__(self, file):
        reading, self._log = os.pipe()
        self._children = []
        self._copying = threading.Thread(target=self._copy, args=(reading, file), daemon=True)
        self._copying.start()

    def _copy(self, reading, file):
        with open(reading, errors="replace") as lines, open(file, "w", buffering=1) as kept:
            for line in lines:
                kept.write(line)
                print(line, end="", flush=True)

    def say(self, text):
        os.write(self._log, f"{text}\n".encode())

    def start(self, arguments, quiet=False, **variables):
        paths = [*(str(ROOT / folder) for folder in ("src", "tests", "benchmarks")), os.environ.get("PYTHONPATH")]
        variables |= {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "GPU_CHECK_LOG": str(self._log)}
        output = subprocess.DEVNULL if quiet else self._log
        options = {"stdout": output, "stderr": output, "pass_fds": [self._log], "start_new_session": True}
        child = subprocess.Popen([sys.executable, *arguments], cwd=ROOT, env=os.environ | variables, **options)
        self._children.append(child)
        return child

    def end_all(self):
        """SIGTERM makes each print where it is."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            running, deadline = [child for child in self._children if child.poll() is None], time.monotonic() + 3
            for child in running:
                os.killpg(child.pid, number)
            for child in running:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(max(deadline - time.monotonic(), 0))

    def close(self):
        self.end_all()
        os.close(self._log)
        self._copying.join(3)


def run_tests(check, tests, seconds, seconds_each):
    """Whether every test was run, and none failed."""
    # The project's own pytest settings and fixtures need plugins that may not be here.
    settings = ["-c", os.devnull, f"--rootdir={tests}", f"--confcutdir={tests}", "-W", "error"]
    plugins = ["-p", "gpu_check", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
    pytest = ["-m", "pytest", *settings, *plugins, "-qq", "--no-summary", "--tb=short", f"--ignore={NEEDS_NO_GPU}"]
    deadline, passed = time.monotonic() + seconds, True
    with tempfile.TemporaryDirectory() as taken:
        variables = {"GPU_CHECK_TAKEN": taken, "GPU_CHECK_SECONDS": str(seconds_each)}
        start = partial(check.start, [*pytest, tests], PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **variables)
        workers = [start() for _ in range(max(2, min(MOST_WORKERS, os.cpu_count() * 3 // 4)))]
        replaced = 0
        while workers and time.monotonic() < deadline:
            time.sleep(0.1)
            for worker in [worker for worker in workers if worker.poll() is not None]:
                workers.remove(worker)
                passed &= worker.returncode == 0
                claims = os.listdir(taken)
                if "all" not in claims and replaced < len(claims):  # or one that cannot start would do so for ever
                    workers.append(start())
                    replaced += 1
        check.end_all()
        for unfinished in filter(None, map(Path.read_text, Path(taken).iterdir())):
            check.say(f"FAILED {unfinished}: it hung or crashed, or time ran out; its stack is above")
        if not (complete := Path(taken, "all").exists()):
            check.say(f"== tests: some were never started, in {seconds:.0f} s")
    return passed and complete and not workers


def run_part(check, part, seconds):
    """Of the benchmark, in a process of its own, so that neither a hang nor a spoiled context costs the others."""
    if seconds <= 0:
        check.say(f"== {part}: no time is left")
        return False
    try:
        return check.start(["benchmarks/gpu.py", "--parts", part]).wait(seconds) == 0
    except subprocess.TimeoutExpired:
        check.end_all()
        check.say(f"== {part}: stopped after {seconds:.0f} s")
        return False


def refuse_if_unable():
    if missing := [name for name in NEEDED if find_spec(name) is None]:
        sys.exit(f"gpu-check needs these packages, which {sys.executable} cannot import: {', '.join(missing)}")
    if os.environ.get("TRITON_INTERPRET") != "1":
        import torch

        if not torch.cuda.is_available():
            sys.exit(f"torch {torch.__version__} finds no GPU. To try this script without one, set TRITON_INTERPRET=1.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tests", default="tests/backends/cuda", help="the folder of tests")
    parser.add_argument("--test-seconds", type=float, default=TESTS_SECONDS, help="the time that they may take")
    parser.add_argument("--seconds-each", type=float, default=TEST_SECONDS, help="after which a test has hung")
    parser.add_argument("--no-benchmark", action="store_true")
    options, began = parser.parse_args(), time.monotonic()
    refuse_if_unable()
    file, parts = Path(os.environ.get("OUT") or ROOT, "gpu-check.log"), {} if options.no_benchmark else PART_SECONDS
    with contextlib.closing(Check(file)) as check:
        for part in filter(parts.__contains__, REHEARSED):
            check.start(["benchmarks/gpu.py", "--rehearse", "--parts", part], quiet=True)
        check.say("== tests")
        passed = {"tests": run_tests(check, options.tests, options.test_seconds, options.seconds_each)}
        for part, seconds in parts.items():
            check.say(f"== {part}, at {time.monotonic() - began:.0f} s")
            passed[part] = run_part(check, part, min(seconds, began + SECONDS - time.monotonic()))
        stages = "; ".join(f"{name} {'passed' if ran_well else 'FAILED'}" for name, ran_well in passed.items())
        check.say(f"== {stages}; {time.monotonic() - began:.0f} s in all")
    sys.exit(not all(passed.values()))


if __name__ == "__main__":
    main()
