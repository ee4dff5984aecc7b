import sys
from pathlib import Path

import pytest
from support import run

from gramstep.backends.cuda.device import INTERPRETED


@pytest.mark.skipif(not INTERPRETED, reason="on a GPU, gpu-check runs the benchmark itself")
def test_the_benchmark_runs_and_claims_nothing():
    done = run(sys.executable, Path(__file__).parents[3] / "benchmarks" / "gpu.py", "--problems", "poisson")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("(no measurement)") == 5


def test_the_check_keeps_the_tracebacks_of_a_failing_and_a_hanging_test(tmp_path):
    (tmp_path / "test_planted.py").write_text(
        "import time\n"
        "def test_hangs(): time.sleep(600)\n"
        "def test_fails(): raise ZeroDivisionError('planted')\n"
        "def test_passes(): pass\n"
    )
    check = Path(__file__).parents[3] / "benchmarks" / "gpu_check.py"
    done = run(sys.executable, check, "--tests", tmp_path, "--test-seconds", 8, "--no-benchmark")
    assert done.returncode == 1
    assert "ZeroDivisionError: planted" in done.stdout
    assert "line 2 in test_hangs" in done.stdout
    assert done.stdout.count("PASSED test_planted.py::test_passes") == 1
