"""The GPU tests and then the GPU benchmark, within eight minutes, with no install and no network.

Each worker is a pytest process that loads this file as a plugin. It takes the next test that no other has taken, so a
test that hangs holds up only itself, and it prints each outcome at once, so being killed loses nothing.
"""

import argparse
import contextlib
import faulthandler
import os
import signal
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NEEDED = ["ml_dtypes", "numba", "numpy", "pytest", "scipy", "sklearn", "threadpoolctl", "torch", "triton"]
NEEDED += ["filelock", "platformdirs", "psutil"]
SECONDS = 470
MOST_WORKERS = 8  # each holds a CUDA context, and compiling is what they share out
NEEDS_NO_GPU = "tests/backends/cuda/test_compilation.py"


def pytest_runtestloop(session):
    if session.testsfailed:  # a file could not be collected, perhaps only here, so the numbers may not agree
        return True
    for number, item in enumerate(session.items):
        try:
            Path(os.environ["GPU_CHECK_TAKEN"], str(number)).touch(exist_ok=False)
        except FileExistsError:
            continue
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
    return True


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        log(f"{report.outcome.upper()} {report.nodeid} ({report.duration:.1f} s)\n{report.longreprtext}".rstrip())


def pytest_collectreport(report):
    if report.failed:
        log(f"FAILED to collect {report.nodeid}\n{report.longreprtext}")


def pytest_sessionstart():
    faulthandler.register(signal.SIGTERM, int(os.environ["GPU_CHECK_LOG"]), chain=True)


def log(text):
    """Past pytest's capture, in one write, so that the workers' lines do not mix."""
    os.write(int(os.environ["GPU_CHECK_LOG"]), f"{text}\n".encode())


def stage(name, seconds, arguments, workers=1):
    """Whether each of the workers, running Python with these arguments, succeeded in time."""
    print(f"== {name}", flush=True)
    paths = [*(str(ROOT / folder) for folder in ("src", "tests", "benchmarks")), os.environ.get("PYTHONPATH")]
    deadline, log_file = time.monotonic() + seconds, os.dup(sys.stdout.fileno())
    with tempfile.TemporaryDirectory() as taken:
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "GPU_CHECK_TAKEN": taken,
            "GPU_CHECK_LOG": str(log_file),
        }
        options = {"cwd": ROOT, "env": environment, "pass_fds": [log_file], "start_new_session": True}
        children = [subprocess.Popen([sys.executable, *arguments], **options) for _ in range(workers)]
        try:
            return not any([child.wait(max(deadline - time.monotonic(), 0)) for child in children])  # noqa: C419
        except subprocess.TimeoutExpired:
            print(f"== {name}: stopped after {seconds:.0f} s", flush=True)
            return False
        finally:
            for child in children:
                end(child)


def end(child):
    """SIGTERM makes a worker print where it is."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if child.poll() is None:
            os.killpg(child.pid, number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(2)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tests", default="tests/backends/cuda", help="the folder of tests")
    parser.add_argument("--test-seconds", type=float, default=290, help="the time that they may take")
    parser.add_argument("--no-benchmark", action="store_true")
    options, deadline = parser.parse_args(), time.monotonic() + SECONDS
    if missing := [name for name in NEEDED if find_spec(name) is None]:
        sys.exit(f"gpu-check needs these packages, which {sys.executable} cannot import: {', '.join(missing)}")
    if os.environ.get("TRITON_INTERPRET") != "1":
        import torch

        if not torch.cuda.is_available():
            sys.exit(
                f"torch {torch.__version__} finds no GPU. To test this script without one, set TRITON_INTERPRET=1."
            )
    # The project's own pytest settings and fixtures need plugins that may not be here.
    settings = ["-c", os.devnull, f"--rootdir={options.tests}", f"--confcutdir={options.tests}", "-W", "error"]
    plugins = ["-p", "gpu_check", "-p", "no:cacheprovider"]
    pytest = ["-m", "pytest", *settings, *plugins, "-qq", "--no-summary", "--tb=short", f"--ignore={NEEDS_NO_GPU}"]
    workers = max(2, min(MOST_WORKERS, os.cpu_count() // 2))
    outcomes = {"tests": stage("tests", options.test_seconds, [*pytest, options.tests], workers)}
    if not options.no_benchmark:
        outcomes["benchmark"] = stage("benchmark", deadline - time.monotonic(), ["benchmarks/gpu.py"])
    print("== " + "; ".join(f"{name} {'passed' if passed else 'FAILED'}" for name, passed in outcomes.items()))
    sys.exit(not all(outcomes.values()))


if __name__ == "__main__":
    main()
