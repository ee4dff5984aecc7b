import re
import sys
from pathlib import Path

import pytest
from support import in_test_all, isolated, run

from gramstep.backends.cuda.device import INTERPRETED

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"


@pytest.mark.skipif(not INTERPRETED, reason="on a GPU, gpu-check runs the benchmark itself")
def test_the_benchmark_runs_and_claims_nothing():
    problems = "narrow", "Poisson", "one rank", *in_test_all("probe", "sparse fit", "lasso path")
    done = isolated(sys.executable, BENCHMARKS / "gpu.py", "--problems", *problems, timeout=220)
    assert done.returncode == 0, done.stdout + done.stderr
    _, *lines = done.stdout.splitlines()
    assert {re.match(r"\(no measurement\) \w+, (.*?):", line)[1] for line in lines} == set(problems)
    assert not re.search("MISSED|: met", done.stdout)
    # Ours and two of PyTorch's, on each whole fit: each is an independent check of the others' optimum.
    gaps = list(map(float, re.findall(r"to a gap of (\S+)$", done.stdout, re.MULTILINE)))
    assert len(gaps) == 3 * len({"narrow", "probe"}.intersection(problems))
    assert all(-1e-8 <= gap <= 1e-4 for gap in gaps)


def test_the_check_keeps_the_tracebacks_of_a_failing_and_a_hanging_test(tmp_path):
    """With two workers, the last tests run only if those that were lost are replaced."""
    (tmp_path / "test_planted.py").write_text(
        "import os, time\n"
        "def test_hangs(): time.sleep(600)\n"
        "def test_crashes(): os.abort()\n"
        "def test_fails(): raise ZeroDivisionError('planted')\n"
        "def test_passes(): pass\n"
    )
    (tmp_path / "test_unreadable.py").write_text("import no_such_module")
    options = "--tests", tmp_path, "--seconds-each", 2, "--no-benchmark"
    done = run(sys.executable, BENCHMARKS / "gpu_check.py", *options, env={"OUT": str(tmp_path)})
    assert done.returncode == 1
    assert "ZeroDivisionError: planted" in done.stdout
    for line, name in [(2, "test_hangs"), (3, "test_crashes")]:
        assert f"line {line} in {name}" in done.stdout
        assert f"FAILED test_planted.py::{name}: it hung or crashed" in done.stdout
    assert "FAILED to collect test_unreadable.py" in done.stdout
    assert done.stdout.count("PASSED test_planted.py::test_passes") == 1
    assert (tmp_path / "gpu-check.log").read_text() == done.stdout
